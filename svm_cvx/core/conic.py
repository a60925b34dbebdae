"""CVXPY's side: running a problem step by step, its cones, and the numbers of its variables.

CVXPY tells variables and constraints apart by a number, and each process counts from 1. So a new
variable could get the number of one that was unpickled, and the two would silently become one.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.lin_ops import lin_utils
from cvxpy.reductions.solvers.conic_solvers import clarabel_conif

from svm_cvx.runtime.parallel import interruptible

# It sees the solver's raw result, and returns what CVXPY should see.
Inspect = Callable[[Any], Any]

_SHORTEST_LIMIT = 0.05  # seconds, in which a small program ends anyway

SECOND_ORDER = "second-order"
EXPONENTIAL = "exponential"
POWER = "power"
SEMIDEFINITE = "semidefinite"
INTEGER = "integer"


class _Clarabel(clarabel_conif.CLARABEL):  # type: ignore[misc]
    """Clarabel, given every power cone as several of three dimensions.

    CVXPY cannot compile a program with general power cones of different sizes.
    """

    SUPPORTED_CONSTRAINTS = tuple(
        kind for kind in clarabel_conif.CLARABEL.SUPPORTED_CONSTRAINTS if kind is not cp.PowConeND
    )

    def name(self) -> str:
        return "Clarabel"  # CVXPY keeps the name in capitals for its own class

    def __str__(self) -> str:
        return self.name()

    def solve_via_data(
        self, data: Any, warm_start: bool, verbose: bool, solver_opts: Any, solver_cache: Any = None
    ) -> Any:
        """Keep matrices whole, since multipliers that it completes from pieces are too rough."""
        options = {"chordal_decomposition_enable": False, **solver_opts}
        try:
            return super().solve_via_data(data, warm_start, verbose, options, solver_cache)
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # Rust's, which cannot be imported
                raise
        failed = as_solved(np.zeros(len(data["c"])), np.zeros(len(data["b"])))
        failed.status = "NumericalError"
        return failed


CLARABEL = _Clarabel()


def run_program(
    program: cp.Problem,
    solver: Any,
    options: Callable[[], dict[str, Any]],
    inspect: Inspect | None = None,
    compiling: AbstractContextManager[None] | None = None,
) -> str:
    """Solve `program` from cold and return its status; the variables get values if there are any.

    `options` is called after compiling, so that a time limit can allow for that. `compiling` is
    entered for that step alone.
    """
    with compiling or nullcontext():
        data, chain, inverse = program.get_problem_data(solver, solver_opts=options())
    solve = partial(chain.solve_via_data, program, data, warm_start=False, solver_opts=options())
    raw = interruptible(solve)
    solution = chain.invert(inspect(raw) if inspect else raw, inverse)
    if solution.status in cp.settings.SOLUTION_PRESENT:
        program.unpack(solution)
    return str(solution.status)


def run_small(
    program: cp.Problem,
    tol: float = 1e-10,
    *,
    seconds: float = math.inf,
    inspect: Inspect | None = None,
) -> str:
    """Solve a helper program, which holds no rows of X."""
    options = {"tol_gap_abs": tol, "tol_gap_rel": tol, "tol_feas": tol}
    options["time_limit"] = max(seconds, _SHORTEST_LIMIT)
    return run_program(program, CLARABEL, options.copy, inspect)


def as_solved(x: Any, y: Any, value: float = 0.0) -> SimpleNamespace:
    """Return Clarabel's raw result for an optimum at these unknowns and multipliers."""
    return SimpleNamespace(status="Solved", x=x, z=y, obj_val=value, solve_time=0.0, iterations=0)


def cones_of(objective: cp.Expression | float, constraints: list[cp.Constraint]) -> frozenset[str]:
    """Ask CVXPY which cones it needs to minimise `objective` under `constraints`."""
    program = cp.Problem(cp.Minimize(objective), constraints)
    if program.is_qp():
        return frozenset()
    sizes = program.get_problem_data(CLARABEL)[0]["dims"]
    used = {
        SECOND_ORDER: sizes.soc,
        EXPONENTIAL: sizes.exp,
        POWER: sizes.p3d,
        SEMIDEFINITE: sizes.psd,
    }
    return frozenset(cone for cone, size in used.items() if size)


def involves(part: Any, variables: Iterable[cp.Variable]) -> bool:
    """Say whether an expression or a constraint has any of these variables, by their numbers."""
    return not {v.id for v in variables}.isdisjoint(v.id for v in part.variables())


def count_on_past(parts: Iterable[Any]) -> None:
    """Make sure that no new object gets a number that these expressions or constraints use."""
    highest = max((item.id for part in parts for item in _numbered(part)), default=0)
    lin_utils.ID_COUNTER.count = max(lin_utils.ID_COUNTER.count, highest + 1)


def is_mistaken_for_another(variable: cp.Variable, parts: Iterable[Any]) -> bool:
    """Say whether another object in these parts has the variable's number."""
    items = (item for part in parts for item in _numbered(part))
    return any(item.id == variable.id and item is not variable for item in items)


def _numbered(part: Any) -> Iterator[Any]:
    if isinstance(part, cp.Variable | cp.Parameter | cp.Constraint):
        yield part
    for argument in part.args:
        yield from _numbered(argument)
