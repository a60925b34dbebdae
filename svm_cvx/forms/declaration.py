"""The `Declaration` that `declare` hands to users."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp

from svm_cvx.data.arrays import Array
from svm_cvx.forms import changes
from svm_cvx.forms.display.changed import describe_change
from svm_cvx.forms.display.formula import Formula
from svm_cvx.model.instance import Instance
from svm_cvx.pickling import Pickled
from svm_cvx.problems.base import Problem


@dataclass(frozen=True, kw_only=True)
class Original:
    """The parts of a declaration before any change."""

    objective: cp.Minimize | cp.Maximize
    variables: dict[str, cp.Variable]  # which keep their names, even if a change drops one
    constraints: dict[str, cp.Constraint]


@dataclass(frozen=True, kw_only=True)
class Source:
    """What a declaration was declared from."""

    problem: Problem
    instance: Instance  # on the rows that have a cost
    form: str
    original: Original
    describe: Callable[[], Formula]  # the original
    factor: Array | None  # of a kernel's K, whose rows stand for the features where there is a w


@dataclass(frozen=True, eq=False, repr=False)
class Declaration(Pickled):
    """One form of a problem, written out in CVXPY. It prints as mathematics.

    Attributes
    ----------
    program : cvxpy.Problem
        The textbook problem in the user's units. Rows of weight zero are left out.
    variables, constraints : dict
        Its parts by name. The names depend on the model, and never on the data.
    margins : cvxpy.Expression or None
        Each row's y (x.w + b), to build changes from. The dual has no w and b, and so none.
        For regression these are the residuals y - (x.w + b), and for one class x.w.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> primal = svm_cvx.declare(problem, "primal")
    >>> list(primal.variables)
    ['w', 'b', 'slack']
    >>> print(primal)
    minimise    ½‖w‖² + Σᵢ cᵢ ξᵢ
    subject to  yᵢ(xᵢ·w + b) ≥ 1 − ξᵢ   [margin]
                ξᵢ ≥ 0                  [slack]
    over        w ∈ ℝ, b ∈ ℝ, ξ ∈ ℝ⁴
    where       cᵢ = 1
    >>> slack = primal.variables["slack"]
    >>> wider = primal.replace(constraints={"margin": primal.margins >= 1.1 - slack})
    >>> solution = svm_cvx.solve(wider)
    >>> solution.status, solution.w.round(4)
    ('checked', array([1.1]))
    """

    program: cp.Problem
    variables: dict[str, cp.Variable]
    constraints: dict[str, cp.Constraint]
    margins: cp.Expression | None
    _source: Source

    def replace(
        self, objective: Any = None, constraints: Mapping[str, cp.Constraint | None] | None = None
    ) -> "Declaration":
        """Return a changed copy over the same variables, for `solve` and `compare`.

        `objective` is a `cp.Minimize`, a `cp.Maximize`, or an expression in the present sense. In
        `constraints` a known name replaces, a new name adds, and `None` removes.
        """
        new_objective = changes.changed_objective(self.program.objective, objective)
        named = changes.changed_constraints(self.constraints, constraints)
        program = cp.Problem(new_objective, list(named.values()))
        variables = changes.variables_in(program, self.variables, self._source.original.variables)
        return Declaration(program, variables, named, self.margins, self._source)

    def to_latex(self) -> str:
        """Return the form as an `aligned` environment, for a display in amsmath and amssymb."""
        return self._describe().to_latex()

    def __repr__(self) -> str:
        return self._describe().to_text()

    def _repr_latex_(self) -> str:
        return f"$$\n{self.to_latex()}\n$$"

    def _describe(self) -> Formula:
        source = self._source
        if is_unchanged(self):
            return source.describe()
        objective = self.program.objective
        return describe_change(
            source.describe(),
            objective=None if objective is source.original.objective else objective,
            constraints=dict.fromkeys(self.constraints) | new_constraints(self),
            variables=self.variables,
            margins=self.margins if source.instance.is_classifier else None,  # they have symbols
        )


def source_of(declaration: Declaration) -> Source:
    """Return the problem and the form behind a declaration."""
    return declaration._source  # noqa: SLF001 (this module's own class)


def new_constraints(declaration: Declaration) -> dict[str, cp.Constraint]:
    """Return the constraints that a change added or replaced."""
    original = source_of(declaration).original.constraints
    named = declaration.constraints.items()
    return {name: part for name, part in named if part is not original.get(name)}


def is_unchanged(declaration: Declaration) -> bool:
    """Say whether it is still what `declare` gave."""
    original = source_of(declaration).original
    has_all = declaration.constraints.keys() == original.constraints.keys()
    is_same_objective = declaration.program.objective is original.objective
    return has_all and is_same_objective and not new_constraints(declaration)
