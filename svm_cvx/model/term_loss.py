"""What the package asks of a loss, so that no other module needs to know which one it is."""

from abc import ABC, abstractmethod
from functools import cached_property

import cvxpy as cp
import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.model.cones import cones_of
from svm_cvx.model.loss_interface import Loss
from svm_cvx.model.terms import CLASS_TARGET, Block, Targets


class TermLoss(ABC):
    """What the package asks of every loss, convex or not."""

    name: str
    piecewise_linear = False  # whether it is straight on each side, so that terms can be merged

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

    def slopes(self, margins: Array, targets: Targets) -> Array:
        """Return the first derivative of `values` in the margin."""
        return self.derivative(margins)

    def curvatures(self, margins: Array, targets: Targets) -> Array:
        """Return the second derivative of `values` in the margin."""
        return self.second_derivative(margins)

    def paid(self, block: Block, margins: Array) -> Array:
        """Return what each term adds to P."""
        return block.weigh(self.values(margins, block.targets))

    def dual_terms(self, block: Block, alpha: Array) -> Array:
        """Return what each term adds to D, for an alpha within its range."""
        u = block.per_cost(alpha)
        return block.weigh(self.dual(np.minimum(u, self.dual_limit)))

    def dual_size(self, block: Block, alpha: Array, dual_terms: Array) -> float:
        """Return the size that rounding in the sum of the dual terms is relative to."""
        return float(np.abs(dual_terms).sum() + (np.abs(block.targets) * alpha).sum())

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
