"""`Loss`: what a user defines to bring a loss of their own."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from svm_cvx.data.arrays import Array

if TYPE_CHECKING:
    import cvxpy as cp


class Loss(ABC):
    """A loss of the margin. Subclass it to solve and certify with a loss of your own.

    The loss must be convex, non-negative, non-increasing and differentiable. Its dual term is
    ``dual(u) = min over m of value(m) + u m`` for ``0 <= u <= dual_limit``. `SVCProblem` checks
    the methods against each other on a grid. The certificate is about `expression`, and takes both
    of its bounds from that method's values.

    Attributes
    ----------
    name : str
        What messages and tables call the loss.
    dual_limit : float
        The steepest slope of the loss, and so the largest alpha / cost. May be `math.inf`.

    Examples
    --------
    >>> sorted(svm_cvx.Loss.__abstractmethods__)
    ['derivative', 'dual', 'dual_expression', 'expression', 'second_derivative', 'value']
    """

    name: str = "custom"
    dual_limit: float = 1.0

    @abstractmethod
    def value(self, margins: Array) -> Array:
        """Return the loss at each margin."""

    @abstractmethod
    def derivative(self, margins: Array) -> Array:
        """Return the slope at each margin."""

    @abstractmethod
    def second_derivative(self, margins: Array) -> Array:
        """Return the curvature at each margin; at a jump, either side's."""

    @abstractmethod
    def dual(self, u: Array) -> Array:
        """Return the dual term at each u = alpha / cost."""

    @abstractmethod
    def expression(self, margins: "cp.Expression") -> "cp.Expression":
        """Return `value` as a convex CVXPY expression, entry by entry."""

    @abstractmethod
    def dual_expression(self, u: "cp.Expression") -> "cp.Expression":
        """Return `dual` as a concave CVXPY expression, entry by entry."""
