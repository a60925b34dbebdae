"""What came of one attempt."""

import math
from dataclasses import dataclass

from svm_cvx.certificate.evaluation import Evaluation
from svm_cvx.certificate.report import status_of
from svm_cvx.pipeline.routes import Route
from svm_cvx.pipeline.solution import Attempt
from svm_cvx.solvers.run import Plan


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A plan, its record, and its answer as the route certified it."""

    plan: Plan
    route: Route
    attempt: Attempt
    evaluation: Evaluation | None  # None if no point came back

    @property
    def error(self) -> float:
        return self.evaluation.error if self.evaluation else math.inf

    @property
    def objective(self) -> float:
        return self.evaluation.certificate.primal_objective if self.evaluation else math.inf


def rank(outcome: Outcome) -> tuple[float, float]:
    """Order answers by their certificate error and, where no lower bound is known, by objective."""
    return outcome.error, outcome.objective


def attempt_of(plan: Plan, evaluation: Evaluation | None, *, rows: int, seconds: float) -> Attempt:
    """Return the record that users see."""
    return Attempt(
        form=plan.form,
        solver=plan.solver.name,
        status=status_of(evaluation.certificate) if evaluation else "failed",
        solver_status=evaluation.answer.status if evaluation else "",
        relative_gap=evaluation.certificate.relative_gap if evaluation else math.nan,
        rows=rows,
        seconds=seconds,
        unit_scale=plan.unit_scale,
    )
