"""What came of one attempt."""

import math
from dataclasses import dataclass
from typing import Any

from svm_cvx.certificate.evaluation import Evaluation
from svm_cvx.certificate.report import status_of
from svm_cvx.pipeline.routes import Route
from svm_cvx.pipeline.solution import Attempt
from svm_cvx.solvers.entry import NoPointError
from svm_cvx.solvers.ledger import Ledger
from svm_cvx.solvers.run import Plan


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A plan, its record, and its answer as the route certified it."""

    plan: Plan
    route: Route
    attempt: Attempt
    evaluation: Evaluation | None  # None if no point came back
    ledger: Ledger
    failure: NoPointError | None = None  # which says why, and has any exception as its cause

    @property
    def error(self) -> float:
        return self.evaluation.error if self.evaluation else math.inf

    @property
    def objective(self) -> float:
        return self.evaluation.certificate.primal_objective if self.evaluation else math.inf


def attempt_of(
    plan: Plan, result: Evaluation | NoPointError, ledger: Ledger, *, rows: int, seconds: float
) -> Attempt:
    """Return the record that users see."""
    facts: dict[str, Any]
    if isinstance(result, NoPointError):
        facts = {"status": "failed", "solver_status": str(result), "relative_gap": math.nan}
    else:
        own = (result.unpolished or result).certificate
        facts = {
            "status": status_of(result.certificate),
            "solver_status": result.answer.status,
            "relative_gap": result.certificate.relative_gap,
            "solver_gap": own.relative_gap,
            "polished": result.unpolished is not None and not own.holds,
        }
    return Attempt(
        form=plan.form,
        solver=plan.solver.name,
        rows=rows,
        seconds=seconds,
        unit_scale=plan.unit_scale,
        iterations=ledger.iterations,
        extras=ledger.extras,
        **facts,
    )
