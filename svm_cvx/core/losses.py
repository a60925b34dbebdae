"""The two parts of an objective: the losses, each of which is one class, and the penalty."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.core.conic import EXPONENTIAL, INTEGER, cones_of
from svm_cvx.core.constraints.translation import as_stated
from svm_cvx.core.loss_interface import Loss
from svm_cvx.core.terms import CLASS_TARGET, Block, Targets
from svm_cvx.data.arrays import EPS, TINY, Array, Numbers
from svm_cvx.errors import InvalidProblemError

_BELOW_ONE = float(np.nextafter(1.0, 0.0))  # keeps ln(1 - u) finite at u = 1
_VALUE_ERROR = 16 * EPS  # of a built-in loss's value, in whose few operations nothing cancels
_TRIAL_ROWS = 3  # on which a loss that is a function is first checked
_USAGE = "Write loss=lambda m: cp.pos(1 - m), or any other convex function of each entry."


class TermLoss(ABC):
    """What the package asks of every loss, convex or not."""

    name: str
    piecewise_linear = False  # whether it is straight on each side, so that terms can be merged
    default_seconds = math.inf  # that a solve may take

    @property
    @abstractmethod
    def cones(self) -> frozenset[str]:
        """What a solver needs beyond quadratic programs."""

    @abstractmethod
    def value(self, margins: Array) -> Array:
        """Return the loss of a classifier's rows."""

    def form_objection(self, form: str) -> str | None:
        """Say why this loss does not have a form, if it does not."""
        if form == "hinge":
            return f"the {self.name} loss is not a function of the hinge"
        return None

    def size_objection(self, n: int) -> str | None:
        """Say why this loss cannot take so many rows, if it cannot."""
        return None


class ConvexLoss(TermLoss, Loss):
    """A `Loss` as it applies to terms.

    A subclass that defines only the methods of `Loss` is a function of the margin itself, and so
    suits only a classifier's terms.
    """

    longest_b_step = 1.0  # in margins, for Newton's method, where the loss may have no curvature
    most_curvature = math.inf  # its largest second derivative, if that is known

    @cached_property
    def cones(self) -> frozenset[str]:
        x = cp.Variable(2)
        return cones_of(cp.sum(self.expression(x) - self.dual_expression(x)), [x >= 0])

    @property
    def argument(self) -> str | Loss:
        """What to pass to `SVCProblem` for this loss."""
        return self

    @property
    def for_proof(self) -> "ConvexLoss":
        """The loss as the certificate evaluates it, with no formula of a user's taken on trust."""
        return self

    def values(self, margins: Array, targets: Targets) -> Array:
        """Return each term's loss, before its cost."""
        return self.value(margins)

    def value_bounds(self, margins: Array, targets: Targets) -> tuple[Array, Array]:
        """Bound `values` from below and from above."""
        values = self.values(margins, targets)
        return (1 - _VALUE_ERROR) * values, (1 + _VALUE_ERROR) * values + TINY

    def slopes(self, margins: Array, targets: Targets) -> Array:
        """Return the first derivative of `values` in the margin."""
        return self.derivative(margins)

    def curvatures(self, margins: Array, targets: Targets) -> Array:
        """Return the second derivative of `values` in the margin."""
        return self.second_derivative(margins)

    def paid(self, block: Block, margins: Array) -> Array:
        """Return what each term adds to P."""
        paid = block.weigh(self.values(margins, block.targets))
        return paid if block.slacks is None else paid * block.sharing.leaders(paid)

    def dual_terms(self, block: Block, alpha: Array) -> Array:
        """Return what each term adds to D, for an alpha within its range."""
        u = block.per_cost(alpha)
        return block.weigh(self.dual(np.minimum(u, self.dual_limit)))

    def dual_size(self, block: Block, alpha: Array, dual_terms: Array) -> Numbers:
        """Return the size that rounding in the sum of the dual terms is relative to."""
        return block.programs.sum(np.abs(dual_terms) + np.abs(block.targets) * alpha)

    def ceilings(self, costs: Array) -> Array:
        """Return the largest alpha that each term may have."""
        if self.dual_limit == np.inf:
            return np.where(costs > 0, np.inf, 0.0)
        return costs if self.dual_limit == 1 else self.dual_limit * costs

    def clip(self, block: Block, alpha: Array) -> Array:
        """Return the nearest alpha within its range."""
        return np.asarray(np.minimum(np.maximum(alpha, 0.0), self.ceilings(block.costs)))

    # These four have other answers only for the hard margin.

    def feasible_scale(self, block: Block, margins: Array) -> float:
        """Return what (w, b) must be multiplied by for the loss to be finite."""
        return 1.0

    def allowed_slack(self, slack: Array | None, block: Block) -> Array | None:
        """Return the slacks that count, given those of an answer."""
        return slack

    def may_fall_short(self, mask: Array) -> Array:
        """Return those of the marked terms that can lie inside the margin."""
        return mask

    def finite_costs(self, costs: Array) -> Array:
        """Return finite numbers in proportion to the costs."""
        return costs


class SlackLoss(ConvexLoss):
    """A function of the slack max(0, r), where r = target - margin. It has all three forms.

    Each is the largest u r - q u^2 / 2 over 0 <= u <= dual_limit, for a number q of its own.
    """

    cones = frozenset[str]()

    @abstractmethod
    def slack_cost(self, slack: cp.Expression) -> cp.Expression:
        """Return the loss as an expression of a non-negative slack."""

    def form_objection(self, form: str) -> str | None:
        return None

    def value(self, margins: Array) -> Array:
        return self.values(margins, CLASS_TARGET)

    def derivative(self, margins: Array) -> Array:
        return self.slopes(margins, CLASS_TARGET)

    def second_derivative(self, margins: Array) -> Array:
        return self.curvatures(margins, CLASS_TARGET)

    def expression(self, margins: cp.Expression) -> cp.Expression:
        return self.slack_cost(cp.pos(CLASS_TARGET - margins))


class Hinge(SlackLoss):
    """max(0, r), for which q = 0."""

    name = "hinge"
    piecewise_linear = True

    @property
    def argument(self) -> str | Loss:
        return self.name

    def values(self, margins: Array, targets: Targets) -> Array:
        return np.asarray(np.maximum(targets - margins, 0.0))

    def slopes(self, margins: Array, targets: Targets) -> Array:
        return np.asarray(-1.0 * (margins < targets))

    def curvatures(self, margins: Array, targets: Targets) -> Array:
        return np.zeros_like(margins)

    def dual(self, u: Array) -> Array:
        return u

    def dual_terms(self, block: Block, alpha: Array) -> Array:
        return np.asarray(block.targets * alpha)

    def dual_size(self, block: Block, alpha: Array, dual_terms: Array) -> Numbers:
        return block.programs.sum(np.abs(dual_terms))

    def slack_cost(self, slack: cp.Expression) -> cp.Expression:
        return slack

    def dual_expression(self, u: cp.Expression) -> cp.Expression:
        return u


class HardMargin(Hinge):
    """The hinge at an infinite cost: zero where the margin is met, and infinite elsewhere.

    Its targets are positive, so a separating hyperplane meets them all once it is long enough.
    """

    def form_objection(self, form: str) -> str | None:
        return "the hard margin has no loss term" if form == "hinge" else None

    def paid(self, block: Block, margins: Array) -> Array:
        """Return zeros, which is right once (w, b) is multiplied by `feasible_scale`."""
        return np.zeros_like(margins)

    def feasible_scale(self, block: Block, margins: Array) -> float:
        smallest = np.min(margins / block.targets, where=block.costs > 0, initial=1.0)
        with np.errstate(divide="ignore", over="ignore"):
            return float(1 / np.abs(np.maximum(smallest, 0.0)))

    def allowed_slack(self, slack: Array | None, block: Block) -> Array | None:
        return np.zeros_like(block.signs)

    def may_fall_short(self, mask: Array) -> Array:
        return np.zeros_like(mask)

    def finite_costs(self, costs: Array) -> Array:
        return np.asarray(1.0 * (costs > 0))


class SquaredHinge(SlackLoss):
    """max(0, r) squared, for which q = 1/2."""

    name = "squared_hinge"
    most_curvature = 2.0
    dual_limit = np.inf

    def values(self, margins: Array, targets: Targets) -> Array:
        return np.asarray(np.maximum(targets - margins, 0.0) ** 2)

    def slopes(self, margins: Array, targets: Targets) -> Array:
        return np.asarray(2 * np.minimum(margins - targets, 0.0))

    def curvatures(self, margins: Array, targets: Targets) -> Array:
        return np.asarray(2.0 * (margins < targets))

    def dual(self, u: Array) -> Array:
        return np.asarray(u - u**2 / 4)

    def dual_terms(self, block: Block, alpha: Array) -> Array:
        u = block.per_cost(alpha)
        return block.weigh(block.targets * u - u**2 / 4)

    def slack_cost(self, slack: cp.Expression) -> cp.Expression:
        return cp.square(slack)

    def dual_expression(self, u: cp.Expression) -> cp.Expression:
        return u - cp.square(u) / 4


class EpsilonInsensitive(Hinge):
    """max(0, |residual| - epsilon), which is the hinge on each of a row's two terms."""

    name = "epsilon_insensitive"


class SquaredEpsilonInsensitive(SquaredHinge):
    """The square of that."""

    name = "squared_epsilon_insensitive"
    longest_b_step = np.inf  # the targets may be far off, and any slope comes with curvature


class Logistic(ConvexLoss):
    """ln(1 + exp(-m))."""

    name = "logistic"
    most_curvature = 0.25
    cones = frozenset({EXPONENTIAL})

    def value(self, margins: Array) -> Array:
        return np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0.0)

    def derivative(self, margins: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(-1 / (1 + np.exp(margins)))

    def second_derivative(self, margins: Array) -> Array:
        tail = np.exp(-np.abs(margins))
        return np.asarray(tail / (1 + tail) ** 2)

    def dual(self, u: Array) -> Array:
        # log1p keeps the digits of a tiny u, which 1 - u would lose.
        return np.asarray(_entropy(u) - (1 - u) * np.log1p(-np.minimum(u, _BELOW_ONE)))

    def expression(self, margins: cp.Expression) -> cp.Expression:
        return cp.logistic(-margins)

    def dual_expression(self, u: cp.Expression) -> cp.Expression:
        return cp.entr(u) + cp.entr(1 - u)


class Exponential(ConvexLoss):
    """exp(-m)."""

    name = "exponential"
    dual_limit = np.inf
    cones = frozenset({EXPONENTIAL})

    def value(self, margins: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(-margins)

    def derivative(self, margins: Array) -> Array:
        return -self.value(margins)

    def second_derivative(self, margins: Array) -> Array:
        return self.value(margins)

    def dual(self, u: Array) -> Array:
        return u + _entropy(u)

    def expression(self, margins: cp.Expression) -> cp.Expression:
        return cp.exp(-margins)

    def dual_expression(self, u: cp.Expression) -> cp.Expression:
        return u + cp.entr(u)


class ZeroOne(TermLoss):
    """1 where the margin is below 1, and else 0. It is not convex, and has no dual."""

    name = "zero_one"
    cones = frozenset({INTEGER})
    max_rows = 2_000  # its form holds the distance between every two rows
    default_seconds = 60.0  # the search can take years, so it always has a limit

    def value(self, margins: Array) -> Array:
        return 1.0 * ~(margins >= CLASS_TARGET)

    def form_objection(self, form: str) -> str | None:
        return "the 0/1 loss is not convex" if form == "dual" else super().form_objection(form)

    def size_objection(self, n: int) -> str | None:
        if n <= self.max_rows:
            return None
        return (
            f"The 0/1 loss is limited to {self.max_rows:,} rows, and there are {n:,}. Use a sample "
            'of them, or ⟦loss="hinge"⟧.'
        )


class WrittenLoss(TermLoss):
    """A function of the user's, from margins to a convex CVXPY expression. It has no other formula.

    It need not fall as the margin grows, so its problem is solved and proved as a cone program.
    """

    def __init__(self, function: Callable[[cp.Expression], Any]) -> None:
        self.function = function
        self.name = getattr(function, "__name__", "custom").replace("<lambda>", "custom")
        self.expression(cp.Variable(_TRIAL_ROWS))

    @cached_property
    def cones(self) -> frozenset[str]:
        return cones_of(cp.sum(self.expression(cp.Variable(_TRIAL_ROWS))), [])

    def value(self, margins: Array) -> Array:
        return np.asarray(self.function(cp.Constant(margins)).value, float)

    def expression(self, margins: cp.Expression) -> cp.Expression:
        """Call the function, and check what it returns."""
        try:
            paid = self.function(margins)
        except Exception as error:
            raise InvalidProblemError(f"The loss function failed: {error}. {_USAGE}") from error
        if not isinstance(paid, cp.Expression):
            fault = f"returned {paid!r}, not a CVXPY expression"
        elif paid.shape != margins.shape:
            fault = f"must have one entry for each margin, not the shape {paid.shape}"
        elif paid.parameters() or any(v is not margins for v in paid.variables()):
            fault = "may hold no variable or parameter of its own"
        elif paid.is_complex() or not (paid := as_stated("The loss", paid)).is_convex():
            fault = "is not a real convex function by CVXPY's rules"
        else:
            return paid
        raise InvalidProblemError(f"The loss {fault}. {_USAGE}")


LOSSES: dict[str, TermLoss] = {
    loss.name: loss for loss in (Hinge(), SquaredHinge(), Logistic(), Exponential(), ZeroOne())
}


REGRESSION_LOSSES: dict[str, SlackLoss] = {
    loss.name: loss for loss in (EpsilonInsensitive(), SquaredEpsilonInsensitive())
}


def _entropy(u: Array) -> Array:
    return -u * np.log(np.maximum(u, TINY))


@dataclass(frozen=True, kw_only=True)
class Penalty:
    """The elastic net R(w) = (1 - l1)/2 |w|^2 + l1 |w|_1, where l1 is 0 for the usual SVM."""

    l1: float = 0.0

    @property
    def l2(self) -> float:
        return 1.0 - self.l1

    def value(self, w: Array) -> Numbers:
        return self.l2 / 2 * np.vecdot(w, w) + (self.l1 * np.abs(w).sum() if self.l1 else 0.0)

    def expression(self, w: cp.Expression) -> cp.Expression:
        if not self.l1:
            return cp.sum_squares(w) / 2
        if not self.l2:
            return cp.norm1(w)
        return self.l2 / 2 * cp.sum_squares(w) + self.l1 * cp.norm1(w)

    def threshold(self, v: Array) -> Array:
        """Move each entry towards zero by `l1`, stopping there."""
        return v - np.clip(v, -self.l1, self.l1) if self.l1 else v

    def conjugate(self, v: Array) -> Numbers:
        """Return R*(v), the largest v.w - R(w), for l1 < 1."""
        excess = self.threshold(v)
        return np.vecdot(excess, excess) / (2 * self.l2)

    def gap(self, w: Array, v: Array, objective: float) -> float:
        """Estimate what the penalty adds to P - D, which is R(w) + R*(v) - v.w.

        For pure L1, R* is infinite once an entry of v exceeds 1. Shrinking alpha until none does
        costs that share of the objective.
        """
        if self.l2:
            return float(self.value(w) + self.conjugate(v) - v @ w)
        shrinkage = 1 - 1 / np.abs(v).max(initial=1.0)
        return float(abs(self.value(w) - v @ w) + shrinkage * objective)

    def stationarity(self, w: Array, v: Array) -> Numbers:
        """Measure how far v is from being a subgradient of R at w; it is |w - v| without L1."""
        residual = (1 + self.l2) * w - self.threshold(w + v)
        return np.sqrt(np.vecdot(residual, residual))
