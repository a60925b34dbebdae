"""The errors and the warning that svm_cvx raises."""


class SVMError(Exception):
    """Base class of every error that svm_cvx raises on purpose."""


class InvalidProblemError(SVMError, ValueError):
    """The data, an argument or a file is not valid."""


class UnsupportedError(SVMError):
    """This solver, form or option cannot take this problem; the message says what can."""


class InfeasibleError(SVMError):
    """No hyperplane satisfies the constraints."""


class NotSeparableError(InfeasibleError):
    """The hard margin was asked of classes whose convex hulls meet."""


class SolverFailedError(SVMError):
    """No solver returned a point at all."""


class UncertifiedWarning(UserWarning):
    """An answer was returned whose certificate does not hold."""
