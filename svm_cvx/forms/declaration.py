"""The `Declaration` that `declare` hands to users."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cvxpy as cp

from svm_cvx.errors import InvalidProblemError
from svm_cvx.forms import changes
from svm_cvx.forms.display.changed import describe_change
from svm_cvx.forms.display.formula import Formula
from svm_cvx.model.identifiers import IdentifierGuard
from svm_cvx.model.instance import Instance
from svm_cvx.problems.base import Problem


@dataclass(frozen=True, kw_only=True)
class Source:
    """What a declaration was declared from."""

    problem: Problem
    instance: Instance  # on the rows that have a cost
    form: str
    variables: dict[str, cp.Variable]  # which keep their names, even if a change drops one
    guard: IdentifierGuard = field(default_factory=IdentifierGuard)


@dataclass(frozen=True, eq=False, repr=False)
class Declaration:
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
    _describe: Callable[[], Formula]
    margins: cp.Expression | None = field(default=None, kw_only=True)
    _source: Source | None = field(default=None, kw_only=True)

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
        variables = changes.variables_in(program, self.variables, source_of(self).variables)
        is_classifier = source_of(self).instance.is_classifier  # whose margins have symbols
        describe = partial(
            describe_change,
            self._describe,
            objective=None if objective is None else new_objective,
            constraints={n: None if c is self.constraints.get(n) else c for n, c in named.items()},
            variables=variables,
            margins=self.margins if is_classifier else None,
        )
        return Declaration(
            program, variables, named, describe, margins=self.margins, _source=self._source
        )

    def to_latex(self) -> str:
        """Return the form as an `aligned` environment, for a display in amsmath and amssymb."""
        return self._describe().to_latex()

    def __repr__(self) -> str:
        return self._describe().to_text()

    def _repr_latex_(self) -> str:
        return f"$$\n{self.to_latex()}\n$$"


def source_of(declaration: Declaration) -> Source:
    """Return the problem and the form behind a declaration."""
    source = declaration._source  # noqa: SLF001 (this module's own class)
    if source is None:
        raise InvalidProblemError("This declaration has no problem. Make it with declare.")
    return source
