"""A solver that the user registered: what it says that it takes, and how a function is run."""

import copy
import inspect
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from svm_cvx.core.answer import Answer
from svm_cvx.core.constraints.auxiliary import fresh_copies
from svm_cvx.core.custom_loss import CustomLoss
from svm_cvx.core.given_answer import checked_parts, completed
from svm_cvx.core.loss_interface import Loss
from svm_cvx.core.losses import LOSSES, REGRESSION_LOSSES, ConvexLoss, HardMargin, TermLoss
from svm_cvx.core.problem import Problem, argument_names
from svm_cvx.core.program import Program
from svm_cvx.data import arrays, inputs
from svm_cvx.errors import InvalidProblemError
from svm_cvx.kernels.definiteness import Definiteness
from svm_cvx.kernels.functions import Precomputed
from svm_cvx.kernels.gram import MAX_FACTORED_ROWS
from svm_cvx.models.table import MODELS
from svm_cvx.pickling import public_class
from svm_cvx.solvers.entry import NO_STATUS, NoPointError, Settings

_POINT = ("w", "b", "alpha", "slack", "multipliers")
_CLAIMS = ("status", "objective", "iterations")

HARD_MARGIN = "hard_margin"
ELASTIC_NETS = ("l2", "l1", "elastic_net")  # an l1_ratio of 0, of 1, and in between
OWN_PENALTY = "own"
CONSTRAINTS = "constraints"
PENALTIES = (*ELASTIC_NETS, OWN_PENALTY, CONSTRAINTS)
PROBLEMS = (*(model.problem for model in MODELS), "MulticlassProblem")
DECLARATION = "Declaration"

_CONVEX = [name for name, loss in LOSSES.items() if isinstance(loss, ConvexLoss)]


@dataclass(frozen=True)
class FunctionRun:
    """Hands the problem to a plain function, as a public one with the linear kernel or with K."""

    function: Callable[..., Mapping[str, Any]]

    def __call__(self, program: Program, form: str, settings: Settings) -> Answer:
        options = dict(settings.options)
        if self.asks_for_K:  # on the clock, as a solver's own kernel values are
            X = program.rows.X
            K = program.features.K.matrix if program.features.K else arrays.dot_products(X, X)
            options["K"] = arrays.read_only(K)
        with settings.ledger.building():
            problem = _as_problem(program)
            reader = _Reader(program, settings)
            if settings.listener and "callback" in self._parameters:
                options.setdefault("callback", reader.callback)
        seconds = max(settings.seconds_left, 0.0) if settings.deadline < math.inf else None
        return reader.result(self.function(problem, settings.tol, seconds, **options))

    @property
    def asks_for_K(self) -> bool:
        return "K" in self._parameters

    @property
    def needs_callback(self) -> bool:
        """A function with a default for it keeps that default unless someone listens."""
        parameter = self._parameters.get("callback")
        return parameter is not None and parameter.default is parameter.empty

    @property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        try:
            return inspect.signature(self.function).parameters
        except ValueError:  # a compiled function may have no signature
            return {}


class _Reader:
    """Turns what the function reports and returns into answers."""

    def __init__(self, program: Program, settings: Settings) -> None:
        self._program = program
        self._settings = settings
        self._counted = 0  # iterations

    def callback(
        self, w: Any = None, b: Any = None, alpha: Any = None, *, iteration: int | None = None
    ) -> bool:
        """Report an iterate, and hear if it is certified. Without `iteration`, a call is one."""
        steps = 1 if iteration is None else self._steps_until("iteration", iteration)
        self._counted += steps
        return self._settings.report(partial(self._answer, w=w, b=b, alpha=alpha), steps)

    def result(self, returned: Any) -> Answer:
        """Check the function's dict, and book what is not a part of its point."""
        if not isinstance(returned, Mapping) or all(
            returned.get(k) is None for k in ("w", "alpha")
        ):
            raise NoPointError('the function must return a dict with "w" and "b", or with "alpha"')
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
        program = self._program
        parts = copy.deepcopy(checked_parts(program, **given))  # the function may change its own
        stated = replace(Answer(w=None, b=0.0, alpha=None), **parts)
        answer = program.model.internal(stated)
        if "alpha" in parts:
            lent: dict[str, Any] = {"multipliers": program.zero_multipliers()}
        else:
            optimal = self._optimal_multipliers
            lent = {"alpha": optimal.alpha, "multipliers": optimal.multipliers}
        lent = {name: part for name, part in lent.items() if name not in parts}
        answer = replace(answer, **lent, borrowed_alpha="alpha" not in parts)
        if "w" not in parts:
            assert self._settings.derive
            answer = self._settings.derive(program, answer, parts, self._settings.tol)
        return completed(program, answer)

    @cached_property
    def _optimal_multipliers(self) -> Answer:
        return self._settings.optimal_multipliers(self._program)


def no_options(tol: float, seconds: float | None) -> dict[str, Any]:
    """Leave a CVXPY solver at its defaults."""
    return {}


def _as_problem(program: Program) -> Problem:
    C = program.C
    weights = None if math.isinf(C) else program.row_costs / C
    arguments: dict[str, Any] = {
        "X": program.rows.X,
        "C": C,
        "sample_weight": None if weights is None or (weights == 1).all() else weights,
        "kernel": "linear",
        "loss": program.convex_loss.argument,
        "fit_intercept": program.fit_intercept,
        "l1_ratio": program.penalty.l1,
        **program.model.arguments(program),
    }
    if constraints := program.constraints:
        u = fresh_copies(constraints.u)
        if constraints.named:
            arguments["constraints"] = partial(constraints.at, u=u)
        if constraints.penalty is not None:
            arguments["penalty"] = partial(constraints.penalty_at, u=u)
    if K := program.features.K:  # which has been checked
        known = Definiteness(shift=0.0, eigenvalue_bound=K.eigenvalue_bound)
        arguments |= {"X": K.matrix, "kernel": Precomputed(known)}
    kind: type[Problem] = public_class(program.model.name)
    problem = kind(**{name: arguments[name] for name in argument_names(kind) if name in arguments})
    if K:
        vars(problem)["kernel"] = "precomputed"
    return problem


@dataclass(frozen=True, kw_only=True)
class Scope:
    """`losses` holds names and subclasses of `Loss`, or is None for every convex loss."""

    losses: tuple[str | type[Loss], ...] | None
    penalties: tuple[str, ...]
    problems: tuple[str, ...]
    takes_intercept: bool = True
    holds_K: bool = False

    def takes_loss(self, loss: TermLoss) -> bool:
        """Say whether the loss is among those declared."""
        if self.losses is None:
            return isinstance(loss, ConvexLoss)
        if isinstance(loss, CustomLoss):
            classes = tuple(item for item in self.losses if isinstance(item, type))
            return isinstance(loss.argument, classes)
        return (HARD_MARGIN if isinstance(loss, HardMargin) else loss.name) in self.losses

    def objection(self, program: Program) -> str | None:
        """Name what else in the problem was not declared, if anything."""
        if (kind := program.model.name) not in self.problems:
            return f"{'an' if kind.startswith('S') else 'a'} {kind}"
        if program.fit_intercept and not self.takes_intercept:
            return "a problem with an intercept; use ⟦fit_intercept=False⟧"
        if self.holds_K and program.rows.n > MAX_FACTORED_ROWS:
            return (
                f"{program.rows.n:,} rows, since the limit for a dense K is {MAX_FACTORED_ROWS:,}"
            )
        l1_ratio = program.penalty.l1
        name = {0.0: "l2", 1.0: "l1"}.get(l1_ratio, "elastic_net")
        if name not in self.penalties:
            return f"the {name} penalty (⟦l1_ratio={l1_ratio:g}⟧)"
        return None


def checked_scope(losses: Any, penalties: Any, problems: Any, *, is_function: bool) -> Scope:
    """Check the declarations. A function that makes none takes no penalty of the user's own."""
    usual_penalties = [name for name in PENALTIES if not (is_function and name == OWN_PENALTY)]
    possible = [*PROBLEMS] if is_function else [*PROBLEMS, DECLARATION]
    usual_problems = ["SVCProblem"] if is_function else possible
    problems = usual_problems if problems is None else _listed("problems", problems)
    return Scope(
        losses=None if losses is None else tuple(map(_checked_loss, _listed("losses", losses))),
        penalties=among(
            "penalties",
            usual_penalties if penalties is None else _listed("penalties", penalties),
            PENALTIES,
        ),
        problems=among("problems", [getattr(p, "__name__", p) for p in problems], possible),
    )


def among(argument: str, given: Iterable[str], known: Iterable[str]) -> tuple[str, ...]:
    """Return the names that were given, if all are known."""
    chosen = (given,) if isinstance(given, str) else tuple(given)
    if not all(name in tuple(known) for name in chosen):
        raise InvalidProblemError(f"{argument} must be among {', '.join(known)}, not {given!r}.")
    return chosen


def _listed(argument: str, given: Any) -> list[Any]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not items:
        raise InvalidProblemError(f"{argument} is empty. Name some, or leave it out.")
    return items


def _checked_loss(loss: Any) -> str | type[Loss]:
    if isinstance(loss, Loss):
        return type(loss)
    if isinstance(loss, type) and issubclass(loss, Loss):
        return loss
    return among(
        "losses, besides subclasses of Loss,", [loss], [*_CONVEX, HARD_MARGIN, *REGRESSION_LOSSES]
    )[0]
