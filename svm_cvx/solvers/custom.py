"""Registry entries for the user's own solvers."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from svm_cvx.model.answer import Answer
from svm_cvx.model.constraints.auxiliary import fresh_copies
from svm_cvx.model.given_answer import checked_parts
from svm_cvx.model.instance import Instance
from svm_cvx.model.losses import HardMargin
from svm_cvx.problems.svc import SVCProblem
from svm_cvx.solvers.entry import OPTIMAL, NoPointError, Settings


@dataclass(frozen=True)
class FunctionRun:
    """Hands the problem to a plain function, as an `SVCProblem` with the linear kernel."""

    function: Callable[..., Mapping[str, Any]]

    def __call__(self, instance: Instance, form: str, settings: Settings) -> Answer:
        seconds = max(settings.seconds_left, 0.0) if settings.deadline < math.inf else None
        result = self.function(_as_problem(instance), settings.tol, seconds, **settings.options)
        if not isinstance(result, Mapping) or not {"w", "alpha"} <= result.keys():
            raise NoPointError('the function must return a dict with "w", "alpha" and "b"')
        given = dict(result)
        status = str(given.pop("status", OPTIMAL))
        reported = float(given.pop("objective", math.nan))
        defaults = {"b": 0.0, "multipliers": instance.zero_multipliers()}
        parts: dict[str, Any] = defaults | checked_parts(instance, **given)
        return Answer(**parts, status=status, reported=reported)


def no_options(tol: float, seconds: float | None) -> dict[str, Any]:
    """Leave a CVXPY solver at its defaults."""
    return {}


def _as_problem(instance: Instance) -> SVCProblem:
    costs: dict[str, Any] = {"C": 1.0, "sample_weight": instance.costs}
    if isinstance(instance.loss, HardMargin):
        costs = {"C": math.inf}
    constraints = instance.constraints
    own: dict[str, Any] = {}
    if constraints:
        u = fresh_copies(constraints.u)
        own["constraints"] = partial(constraints.at, u=u) if constraints.named else None
        own["penalty"] = (
            None if constraints.penalty is None else partial(constraints.penalty_at, u=u)
        )
    return SVCProblem(
        instance.X,
        instance.signs,
        **costs,
        fit_intercept=instance.fit_intercept,
        loss=instance.convex_loss.argument,
        l1_ratio=instance.penalty.l1,
        **own,
    )
