"""Which solvers can take a `Declaration`, and the arguments that do not apply to one."""

from collections.abc import Iterable

from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.forms.declaration import Declaration, source_of
from svm_cvx.model.cones import cones_of
from svm_cvx.pipeline.plan import Reduce, require_valid_reduce
from svm_cvx.solvers.entry import Solver
from svm_cvx.solvers.registry import SOLVERS, find_solver

_AUTOMATIC = ("clarabel", "piqp", "ecos", "scs")  # the interior-point solvers come first


def require_solvable(declaration: Declaration, forms: Iterable[str], reduce: Reduce) -> None:
    """Refuse a declaration that gives no model or cannot be checked, and options that it lacks."""
    own_form = source_of(declaration).form
    program = declaration.program
    if other := [form for form in forms if form != own_form]:
        raise UnsupportedError(
            f"This declaration is the {own_form} form, and cannot be solved as the {other[0]}."
        )
    require_valid_reduce(reduce)
    if reduce is True:
        raise UnsupportedError(
            "A declaration cannot be collapsed, since its rows may have changed. If only the part "
            "in w and b did, use SVCProblem(penalty=..., constraints=...)."
        )
    if program.is_mixed_integer():
        raise UnsupportedError(
            "The 0/1 loss is not convex, so its declaration has no KKT conditions to check. Use "
            "solve(problem), or declaration.program.solve()."
        )
    needed = "alpha" if own_form == "dual" else "w"
    if needed not in declaration.variables:
        raise InvalidProblemError(f"The declaration no longer uses {needed}, so it gives no model.")
    if unset := [parameter.name() for parameter in program.parameters() if parameter.value is None]:
        raise InvalidProblemError(f"The parameter {unset[0]!r} has no value. Give it one.")


class DeclaredSolvers:
    """The registry, as it looks to one declaration."""

    def __init__(self, declaration: Declaration) -> None:
        self._form = source_of(declaration).form
        objective = declaration.program.objective
        to_minimise = objective.expr if objective.NAME == "minimize" else -objective.expr
        self._cones = cones_of(to_minimise, declaration.program.constraints)

    def able(self) -> list[Solver]:
        """Return the installed solvers that can take it."""
        return [
            entry for entry in SOLVERS.values() if entry.installed and not self.objection(entry)
        ]

    def automatic(self) -> list[Solver]:
        """Return those that "auto" tries, in order."""
        by_name = {entry.name: entry for entry in self.able()}
        return [by_name[name] for name in _AUTOMATIC if name in by_name]

    def named(self, solver: str | Solver) -> Solver:
        """Return this solver, or refuse it and name those that can."""
        entry = find_solver(solver)
        if reason := self.objection(entry):
            able = ", ".join(sorted(other.name for other in self.able()))
            raise UnsupportedError(
                f"{entry.name} cannot solve {reason}. Installed solvers that can: {able}."
            )
        return entry

    def objection(self, entry: Solver) -> str | None:
        """Name what this solver cannot take, if anything."""
        if not entry.takes_declarations:
            return "a declaration, which needs a CVXPY solver that takes one"
        if self._form not in entry.forms:
            return f"the {self._form} form, only the {' or '.join(entry.forms)}"
        if missing := self._cones - (entry.cones or frozenset()):
            return f"this declaration, which needs the {min(missing)} cone"
        return None
