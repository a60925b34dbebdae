"""Which problem an estimator states. It is given by name, so that predicting needs no CVXPY."""

from typing import ClassVar


class StatesProblem:
    """The part of an estimator that names its problem class."""

    _problem_name: ClassVar[str]


def problem_name_of(estimator: StatesProblem) -> str:
    """Return the name of the problem class that an estimator states."""
    return estimator._problem_name  # noqa: SLF001 (this module's own class)
