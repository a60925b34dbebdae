"""The errors and the warning that svm_cvx raises."""

from typing import Any


class SVMError(Exception):
    """Base class of every error that svm_cvx raises on purpose."""


class InvalidProblemError(SVMError, ValueError):
    """The data, an argument or a file is not valid."""


class RowsChangedError(InvalidProblemError):
    """Lazy data gave other rows on a later pass. No solver is at fault, and no other can help."""


class UnsupportedError(SVMError):
    """This solver, form or option cannot take this problem; the message says what can."""


class NotKnownError(UnsupportedError, AttributeError):
    """A changed declaration's solution was asked for what only the plain model has."""


class InfeasibleError(SVMError):
    """No hyperplane satisfies the constraints."""


class NotSeparableError(InfeasibleError):
    """The hard margin was asked of classes whose convex hulls meet.

    Attributes
    ----------
    witness : array
        A weight for each row. Each class's weights add up to 1, and the two weighted means are the
        same point, in the kernel's feature space. Without an intercept all the weights add up to
        1, and the weighted sum of y x is zero. An exact witness is proved to lie beside it.
    """

    witness: Any = None


class SolverFailedError(SVMError):
    """No solver returned a point at all."""


class UncertifiedWarning(UserWarning):
    """An answer was returned whose certificate does not hold."""
