"""Running a function that the user registered as a solver."""

import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from svm_cvx.data import arrays, inputs
from svm_cvx.errors import InvalidProblemError
from svm_cvx.forms.textbook import nu_of, row_costs
from svm_cvx.model.answer import Answer
from svm_cvx.model.constraints.auxiliary import fresh_copies
from svm_cvx.model.given_answer import checked_parts, completed
from svm_cvx.model.instance import Instance
from svm_cvx.model.tasks import OneClass, Regression
from svm_cvx.problems.base import Problem
from svm_cvx.problems.nu import NuSVCProblem, OneClassProblem
from svm_cvx.problems.svc import SVCProblem
from svm_cvx.problems.svr import NuSVRProblem, SVRProblem
from svm_cvx.solvers.entry import NO_STATUS, NoPointError, Settings

_POINT = ("w", "b", "alpha", "slack", "multipliers")
_CLAIMS = ("status", "objective", "iterations")


@dataclass(frozen=True)
class FunctionRun:
    """Hands the problem to a plain function, as a public one with the linear kernel."""

    function: Callable[..., Mapping[str, Any]]

    def __call__(self, instance: Instance, form: str, settings: Settings) -> Answer:
        with settings.ledger.building():
            problem = _as_problem(instance)
            reader = _Reader(instance, settings)
            options = dict(settings.options)
            if self._takes_callback(tracing=settings.listener is not None):
                options.setdefault("callback", reader.callback)
        seconds = max(settings.seconds_left, 0.0) if settings.deadline < math.inf else None
        return reader.result(self.function(problem, settings.tol, seconds, **options))

    def _takes_callback(self, *, tracing: bool) -> bool:
        """A function with a default for it keeps that default unless someone listens."""
        try:
            parameter = inspect.signature(self.function).parameters.get("callback")
        except ValueError:  # a compiled function may have no signature
            return False
        return parameter is not None and (tracing or parameter.default is parameter.empty)


class _Reader:
    """Turns what the function reports and returns into answers."""

    def __init__(self, instance: Instance, settings: Settings) -> None:
        self._instance = instance
        self._settings = settings
        self._counted = 0  # iterations

    def callback(
        self, w: Any, b: Any = 0.0, alpha: Any = None, *, iteration: int | None = None
    ) -> None:
        """Report an iterate. Without `iteration`, each call counts as one."""
        steps = 1 if iteration is None else self._steps_until("iteration", iteration)
        self._counted += steps
        self._settings.report(partial(self._answer, w=w, b=b, alpha=alpha), steps)

    def result(self, returned: Any) -> Answer:
        """Check the function's dict, and book what is not a part of its point."""
        if not isinstance(returned, Mapping) or returned.get("w") is None:
            raise NoPointError('the function must return a dict with "w" and "b"')
        ledger = self._settings.ledger
        ledger.extras = {key: returned[key] for key in returned if key not in _POINT + _CLAIMS}
        if returned.get("iterations") is not None:
            ledger.count(self._steps_until("iterations", returned["iterations"]))
        answer = self._answer(**{key: returned.get(key) for key in _POINT})
        status = returned.get("status")
        claimed = returned.get("objective")
        return replace(
            answer,
            status=NO_STATUS if status is None else str(status),
            reported=math.nan if claimed is None else float(claimed),
        )

    def _steps_until(self, name: str, iteration: Any) -> int:
        if not isinstance(iteration, numbers.Integral):
            raise InvalidProblemError(f"{name} must be a whole number, not {iteration!r}.")
        return int(inputs.as_number(name, iteration, 0, closed=True)) - self._counted

    def _answer(self, **given: Any) -> Answer:
        parts: dict[str, Any] = {"b": 0.0} | checked_parts(self._instance, **given)
        parts["w"] = arrays.dense(parts["w"]).copy()  # the function may go on to change its own
        instance = self._instance
        stated = replace(Answer(w=None, b=0.0, alpha=None), **parts)
        answer = instance.task.in_terms(stated)
        if "alpha" in parts:
            lent: dict[str, Any] = {"multipliers": instance.zero_multipliers()}
        else:
            optimal = self._optimal_multipliers
            lent = {"alpha": optimal.alpha, "multipliers": optimal.multipliers}
        lent = {name: part for name, part in lent.items() if name not in parts}
        return completed(instance, replace(answer, **lent, borrowed_alpha="alpha" not in parts))

    @cached_property
    def _optimal_multipliers(self) -> Answer:
        return self._settings.optimal_multipliers(self._instance)


def no_options(tol: float, seconds: float | None) -> dict[str, Any]:
    """Leave a CVXPY solver at its defaults."""
    return {}


def _as_problem(instance: Instance) -> Problem:
    task = instance.task
    X = instance.rows.once.X
    C = instance.C
    weights = None if math.isinf(C) else row_costs(instance) / C
    if weights is not None and (weights == 1).all():
        weights = None
    if instance.alpha_total is not None:
        nu = nu_of(instance)
        if isinstance(task, Regression):
            return NuSVRProblem(X, task.y, nu, C, sample_weight=weights)
        if isinstance(task, OneClass):
            return OneClassProblem(X, nu, sample_weight=weights, kernel="linear")
        return NuSVCProblem(X, instance.signs, nu, sample_weight=weights)

    arguments: dict[str, Any] = {"C": C, "sample_weight": weights}
    arguments |= {"fit_intercept": instance.fit_intercept, "l1_ratio": instance.penalty.l1}
    if constraints := instance.constraints:
        u = fresh_copies(constraints.u)
        if constraints.named:
            arguments["constraints"] = partial(constraints.at, u=u)
        if constraints.penalty is not None:
            arguments["penalty"] = partial(constraints.penalty_at, u=u)
    if isinstance(task, Regression):
        tube: dict[str, Any] = {"epsilon": task.epsilon, "quantile": task.quantile}
        return SVRProblem(X, task.y, **tube, loss=instance.loss.name, **arguments)
    return SVCProblem(X, instance.signs, loss=instance.convex_loss.argument, **arguments)
