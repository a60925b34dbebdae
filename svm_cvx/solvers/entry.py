"""What a solver is, what it declares that it can solve, what it is told, and what it spends."""

import importlib.metadata
import importlib.util
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from svm_cvx.core.answer import Answer
from svm_cvx.core.form import Form
from svm_cvx.core.losses import LOSSES, ConvexLoss, HardMargin, TermLoss
from svm_cvx.core.program import FORMS, Program
from svm_cvx.errors import MarkedError
from svm_cvx.runtime import clock
from svm_cvx.runtime.parallel import stop_if_abandoned

OPTIMAL = "optimal"
TIME_LIMIT = "time_limit"
ITERATION_LIMIT = "iteration_limit"
STALLED = "stalled"
NO_STATUS = ""  # of a solver that said nothing

GRACE = 1.0  # seconds past the deadline that a certificate may take

_MOST_WRITTEN = 2e8  # terms times weights of a joint model, beyond which a step takes many seconds

# It gets a function that builds the present point, and whether that is the last of a run. It says
# whether a point has reached the tolerance.
Listener = Callable[[Callable[[], Answer], bool], bool]

# Looking for modules each time would be a tenth of a small solve. Missing ones are looked for
# again, so that a solver installed from a running notebook is found.
_FOUND: set[str] = set()


@dataclass(kw_only=True, slots=True)
class Ledger:
    """`iterations` is None unless the solver counts them."""

    iterations: int | None = None
    by_program: list[int] = field(default_factory=list)  # the same, in a stack
    gap: float = math.nan  # the solver's own estimate of the relative gap, to show its progress
    is_late: bool = False  # whether the time that is left is needed for the certificate
    rows: int = 0  # that the solver last saw
    build_seconds: float = 0.0  # on stating the problem as the solver takes it
    certificate_seconds: float = 0.0  # on the first proof, unless a collapse steers by it
    extras: dict[str, Any] = field(default_factory=dict)  # that a registered function returned

    def count(self, iterations: int | None) -> None:
        """Add some iterations."""
        if iterations is not None:
            self.iterations = (self.iterations or 0) + int(iterations)

    def progress(self, solver: str) -> str:
        """Say how far that solver has come."""
        steps = f" at iteration {self.iterations:,}" if self.iterations else ""
        return solver + steps + (f" with a gap of about {self.gap:.0e}" if self.gap >= 0 else "")

    @contextmanager
    def building(self) -> Iterator[None]:
        """Book the time of a block of code as building."""
        began = clock.now()
        try:
            yield
        finally:
            self.build_seconds += clock.now() - began


class NoPointError(MarkedError):
    """The solver ended without a point. The message is its status."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`tol` is the certificate's; a solver aims below it. `start` is only a hint."""

    tol: float
    deadline: float = math.inf  # on the clock of `clock.now`
    polish: bool = True
    start: Answer | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    declare: Callable[[Program], Form] | None = None  # for a form that is not one of the three
    ledger: Ledger = field(default_factory=Ledger)
    listener: Listener | None = None  # if the solve is traced or raced, or the solver asks for one
    find_multipliers: Callable[[Program], Answer] | None = None
    derive: Callable[..., Answer] | None = None  # the w and the b of an answer that has only alpha

    def report(self, point: Callable[[], Answer], iterations: int = 1) -> bool:
        """Count iterations, and show any listener their point. Says whether that is certified."""
        self.ledger.count(iterations)
        return bool(self.listener and self.listener(point, False))

    def reporting_through(self, restore: Callable[[Answer], Answer]) -> "Settings":
        """Return the settings for a changed problem, whose points `restore` brings back."""
        if (listener := self.listener) is None:
            return self
        return replace(self, listener=lambda point, last: listener(lambda: restore(point()), last))

    def optimal_multipliers(self, program: Program) -> Answer:
        """Return an answer that lends its alpha to a solver that has none. It takes no time."""
        assert self.find_multipliers
        return self.find_multipliers(program)

    @property
    def seconds_left(self) -> float:
        return self.deadline - clock.now() if self.deadline < math.inf else math.inf

    @property
    def expired(self) -> bool:
        stop_if_abandoned()
        return self.deadline < math.inf and (self.ledger.is_late or self.deadline <= clock.now())


def any_convex(loss: TermLoss) -> bool:
    """Accept every loss but the 0/1 loss."""
    return isinstance(loss, ConvexLoss)


def hinge_only(loss: TermLoss) -> bool:
    """Accept the hinge and the hard margin."""
    return loss.piecewise_linear


def smooth_only(loss: TermLoss) -> bool:
    """Accept the differentiable losses."""
    return any_convex(loss) and not hinge_only(loss)


@dataclass(frozen=True, kw_only=True)
class Solver:
    """One registry entry."""

    name: str
    run: Callable[[Program, str, Settings], Answer]
    prepare: Callable[[Program, Settings], Program] | None = None  # adds a cache that it needs
    forms: tuple[str, ...] = FORMS
    takes_loss: Callable[[TermLoss], bool] = any_convex
    cones: frozenset[str] | None = None  # None: it needs no conic model of the problem
    takes_l1: bool = True
    takes_constraints: bool = True
    takes_penalty: bool = True  # one of the user's own
    takes_totals: bool = True  # as the nu models have
    takes_any_program: bool = False  # with any E, or with terms that share a slack
    takes_joint: bool = False  # the model of all classes at once
    takes_stacks: bool = False  # of small programs, each with its own block of K
    takes_declarations: bool = False
    is_function: bool = False  # that the user registered
    needs_listener: bool = False  # to tell it when it has reached the tolerance
    is_peer: bool = False  # another library, which runs only where it is named
    explicit_features: bool = True  # whether a kernel reaches it as a factor of K
    scaled: bool = False  # whether the problem is centred and scaled for it
    streams: bool = False  # whether it takes Dask rows
    option_names: frozenset[str] | None = frozenset()  # None: the solver checks them itself
    most_of_both: float = math.inf  # rows and columns; it takes any number of one or the other
    own_objection: Callable[[Program], str | None] | None = None
    module: str = "svm_cvx"
    distribution: str | None = None  # if it is not named after the module
    install: str = ""

    @property
    def installed(self) -> bool:
        if self.module not in _FOUND and importlib.util.find_spec(self.module):
            _FOUND.add(self.module)
        return self.module in _FOUND

    @property
    def is_foreign(self) -> bool:
        """Whether it is someone else's code, which takes whole rows and knows nothing of terms."""
        return self.is_function or self.is_peer

    @property
    def version(self) -> str:
        try:
            return importlib.metadata.version(self.distribution or self.module)
        except importlib.metadata.PackageNotFoundError:
            return ""

    @property
    def losses(self) -> list[str]:
        """The built-in losses that it solves."""
        return [name for name, loss in LOSSES.items() if not self._loss_objection(loss)]

    def objection(self, program: Program) -> str | None:
        """Name what this solver cannot take in the problem, if anything."""
        if reason := self._loss_objection(program.loss):
            return reason
        if not (program.is_standard or self.takes_any_program):
            return "terms that share a slack, or several variables without a penalty"
        is_joint = program.is_joint
        if (program.totals and not self.takes_totals) or (is_joint and not self.takes_joint):
            return f"a {program.model.name}"
        if is_joint and self.takes_any_program:  # so it gets a term for each rival of each row
            terms, weights = program.written_shape
            if weights > self.most_of_both or terms * weights > _MOST_WRITTEN:
                return f"a joint model of {terms:,} terms and {weights:,} weights"
        if not program.rows.in_memory and self.is_foreign and program.terms.n > program.rows.n:
            return "regression on Dask data"
        constraints = program.constraints
        if constraints and constraints.penalty is not None and not self.takes_penalty:
            return "a problem with a penalty of your own"
        if constraints and constraints.named and not self.takes_constraints:
            return "a problem with constraints"
        if program.penalty.l1 and not self.takes_l1:
            return "a problem with ⟦l1_ratio⟧"
        if self.cones is not None and (missing := program.cones - self.cones):
            if program.own_penalty is not None:
                return f"this model, whose penalty or constraints need the {min(missing)} cone"
            return f"these constraints, which need the {min(missing)} cone"
        if self.explicit_features and (reason := program.features.explicit_objection()):
            return reason
        # Only the hinge collapses into something that fits in memory.
        if not (program.rows.in_memory or program.loss.piecewise_linear or self.streams):
            return f"the {program.loss.name} loss on Dask data"
        if min(program.terms.n, program.terms.d) > self.most_of_both:
            return f"a problem with more than {self.most_of_both:,} of both rows and columns"
        return self.own_objection(program) if self.own_objection else None

    def _loss_objection(self, loss: TermLoss) -> str | None:
        if not self.takes_loss(loss):
            is_hard = isinstance(loss, HardMargin)
            return (
                "the hinge loss at ⟦C=inf⟧ (the hard margin)"
                if is_hard
                else f"the {loss.name} loss"
            )
        if self.cones is not None and (missing := loss.cones - self.cones):
            return f"the {loss.name} loss, which needs the {min(missing)} cone"
        return None
