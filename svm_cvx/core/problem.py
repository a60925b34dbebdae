"""What every problem class shares: it is checked once, frozen, and copied with changes."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, Self, TypeVar

from svm_cvx.core.program import Program
from svm_cvx.data.arrays import Matrix, RowVector
from svm_cvx.data.rows import TrainingRows
from svm_cvx.errors import InvalidProblemError
from svm_cvx.pickling import Pickled


class Problem(Pickled, ABC):
    """A model on its data, stated but not yet solved. Its public fields are its arguments."""

    X: Matrix
    sample_weight: RowVector | None
    kernel: str | Callable[..., Any]
    gamma: str | float
    degree: int
    coef0: float
    _data: TrainingRows
    _program: Program

    @property
    def costs(self) -> RowVector:
        return self._program.terms.costs

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some arguments changed."""
        arguments = arguments_of(type(self), vars(self))
        if unknown := sorted(changes.keys() - arguments.keys()):
            raise InvalidProblemError(
                f"{type(self).__name__} has no argument {unknown[0]!r}. It has "
                f"{', '.join(arguments)}."
            )
        # A path over C need not check the data or the kernel again.
        if changes.keys() == {"C"} and (quick := self._at_cost(changes["C"])):
            return quick
        changed = type(self)(**(arguments | changes))
        if "X" not in changes:
            name_features(changed, self._data.feature_names)
        return changed

    def __repr__(self) -> str:
        program = self._program
        rows = program.rows.once
        kernel = self.kernel if isinstance(self.kernel, str) else "callable"
        parts = [f"{rows.n:,} x {rows.d:,}", *self._main_arguments(), f"kernel={kernel!r}"]
        if not getattr(self, "fit_intercept", True):
            parts.append("fit_intercept=False")
        if program.penalty.l1:
            parts.append(f"l1_ratio={program.penalty.l1:g}")
        if program.constraints and program.constraints.stated:
            parts.append(f"constraints={program.constraints.stated}")
        if (penalty := getattr(self, "penalty", None)) is not None:
            parts.append(f"penalty={getattr(penalty, '__name__', 'callable')}")
        return f"{type(self).__name__}({', '.join(parts)})"

    @abstractmethod
    def _main_arguments(self) -> list[str]:
        """Write the arguments that `repr` always shows."""

    def _at_cost(self, C: Any) -> Self | None:
        """Return the same problem at another C, if that needs no other check."""
        return None


_P = TypeVar("_P", bound=Problem)


def program_of(problem: Problem) -> Program:
    """Return the numerical problem behind the user's."""
    if not isinstance(problem, Problem):
        raise InvalidProblemError(
            f"Expected an SVCProblem or another problem, not {type(problem).__name__}. Make one: "
            "SVCProblem(X, y)."
        )
    return problem._program  # noqa: SLF001 (this module's own class)


def data_of(problem: Problem) -> Any:
    """Return a problem's checked data, which for two classes is a `TrainingData`."""
    return problem._data  # noqa: SLF001 (this module's own class)


def argument_names(kind: type[Any]) -> list[str]:
    """Return the arguments of a problem class."""
    return [field.name for field in fields(kind) if not field.name.startswith("_")]


def arguments_of(kind: type[Problem], attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments among a problem's attributes, with "auto" for those that it chose."""
    arguments = {name: attributes[name] for name in argument_names(kind)}
    return arguments | dict.fromkeys(attributes.get("_chosen", ()), "auto")


def with_attributes(problem: _P, **attributes: Any) -> _P:
    """Return a copy with other attributes, which nothing checks."""
    changed = copy.copy(problem)
    vars(changed).update(attributes)
    return changed


def name_features(problem: Problem, names: tuple[Any, ...] | None) -> None:
    """Restore the column names, which `problem.X` no longer has."""
    vars(problem)["_data"] = replace(data_of(problem), feature_names=names)
