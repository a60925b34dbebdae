"""The solvers by name, in the order in which they are listed."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import cvxpy as cp
from cvxpy.reductions.solvers.solver import Solver as CvxpySolver

from svm_cvx.core.program import FORMS
from svm_cvx.data import inputs
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.solvers import cd, custom, cvxpy_solvers, ipm, joint, peers, scip, smo
from svm_cvx.solvers.custom import FunctionRun, no_options
from svm_cvx.solvers.cvxpy_solvers import ALL_CONES, CvxpyRun
from svm_cvx.solvers.entry import Solver
from svm_cvx.solvers.newton.solver import NEWTON

if TYPE_CHECKING:
    import pandas as pd

_RESERVED = [*cvxpy_solvers.ENTRIES, scip.ENTRY, ipm.ENTRY, NEWTON, cd.ENTRY, smo.ENTRY]
_BUILT_IN = [*_RESERVED, joint.ENTRY, *peers.ENTRIES]

SOLVERS = {entry.name: entry for entry in _BUILT_IN}


def register_solver(
    name: str,
    solver: Any = None,
    *,
    forms: Iterable[str] | None = None,
    cones: Iterable[str] = (),
    options: Callable[[float, float | None], dict[str, Any]] | None = None,
    losses: Iterable[Any] | None = None,
    penalties: Iterable[str] | None = None,
    problems: Iterable[Any] | None = None,
    fit_intercept: bool = True,
) -> None:
    """Add a solver, for `solve`, `compare` and everything built on them.

    Its answers are certified like any other's. Registering your own name again replaces it, and so
    does registering "joint", "libsvm" or "liblinear".

    Parameters
    ----------
    name : str
    solver : str, CVXPY solver or function, optional
        The name of an installed CVXPY solver (by default `name`), an instance of one, or
        ``function(problem, tol, time_limit, **solver_options)``. The function gets a
        problem with the linear kernel, and returns a dict with ``"w"`` and ``"b"``, with
        ``"alpha"``, or with all three. It may add ``"slack"``, ``"multipliers"``, ``"status"``,
        ``"objective"``, ``"iterations"`` and keys of its own. If it has a parameter ``K``, it gets
        the rows' Gram matrix there. If it has a parameter ``callback``, a trace and `benchmark`
        pass it ``callback(w=None, b=None, alpha=None, *, iteration=None)``, to call with its
        iterates. That returns True for one that has reached `tol`.
    forms : list of str, optional
        The forms that it solves: by default all for a CVXPY solver, and the primal for a function.
    cones : list of str
        What it can do beyond quadratic programs: "second-order", "exponential", "power",
        "semidefinite". A function that declares `losses` or `penalties` needs none.
    options : function, optional
        For a CVXPY solver, maps ``(tol, time_limit)`` to a dict of its options.
    losses : list, optional
        Names of convex losses, "hard_margin", and subclasses of `Loss`. By default, all that its
        cones allow.
    penalties : list of str, optional
        Among "l2", "l1", "elastic_net", "own" (the argument `penalty`) and "constraints". By
        default all, but a function gets "own" only if it asks.
    problems : list of classes, optional
        Among the six problem classes and, for a CVXPY solver, `Declaration`. By default a CVXPY
        solver takes all, and a function only `SVCProblem`.
    fit_intercept : bool
        False declares that it solves only problems without an intercept.

    Examples
    --------
    >>> svm_cvx.register_solver(
    ...     "loose_scs", "SCS", options=lambda tol, time_limit: {"eps_abs": 1e-2, "eps_rel": 1e-2}
    ... )
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> svm_cvx.solve(problem, solver="loose_scs").solver
    'loose_scs'
    """
    if not isinstance(name, str) or name.lower() in ("", "auto", *(s.name for s in _RESERVED)):
        raise InvalidProblemError(f"{name!r} cannot name a new solver. Choose a name of your own.")
    solver = name if solver is None else solver
    run: CvxpyRun | FunctionRun
    if isinstance(solver, str):
        if solver.upper() not in cp.installed_solvers():
            raise UnsupportedError(
                f"CVXPY has no installed solver {solver!r}. It has "
                f"{', '.join(cp.installed_solvers())}."
            )
        run = CvxpyRun(solver=solver.upper(), options=options or no_options)
    elif isinstance(solver, CvxpySolver):
        run = CvxpyRun(solver=solver, options=options or no_options)
    elif callable(solver) and options is None:
        run = FunctionRun(solver)
    else:
        raise InvalidProblemError(
            "solver must be a CVXPY solver, its name, or a function. A function gets tol and "
            "time_limit itself, and so takes no options."
        )
    is_function = isinstance(run, FunctionRun)
    declared = custom.checked_scope(losses, penalties, problems, is_function=is_function)
    holds_K = isinstance(run, FunctionRun) and run.asks_for_K
    takes_intercept = inputs.as_flag("fit_intercept", fit_intercept)
    declared = replace(declared, takes_intercept=takes_intercept, holds_K=holds_K)
    cones = frozenset(custom.among("cones", cones, ALL_CONES))
    speaks_for_itself = is_function and not cones and (losses is not None or penalties is not None)
    usual_forms = ("primal",) if is_function else FORMS
    SOLVERS[name.lower()] = Solver(
        name=name.lower(),
        run=run,
        forms=custom.among("forms", forms, FORMS) if forms else usual_forms,
        cones=None if speaks_for_itself else cones,
        takes_loss=declared.takes_loss,
        takes_l1=not {"l1", "elastic_net"}.isdisjoint(declared.penalties),
        takes_constraints=custom.CONSTRAINTS in declared.penalties,
        takes_penalty=custom.OWN_PENALTY in declared.penalties,
        takes_declarations=custom.DECLARATION in declared.problems,
        takes_joint=True,
        own_objection=declared.objection,
        is_function=is_function,
        needs_listener=isinstance(run, FunctionRun) and run.needs_callback,
        explicit_features=not holds_K,
        scaled=not is_function,
        option_names=None,
    )


def list_solvers() -> "pd.DataFrame":
    """Return the registry as a table: what is installed, and what each solver can take.

    Examples
    --------
    >>> svm_cvx.list_solvers().set_index("solver").loc["osqp", "losses"]
    'hinge, squared_hinge'
    """
    import pandas as pd

    return pd.DataFrame(
        {
            "solver": entry.name,
            "installed": entry.installed,
            "version": entry.version if entry in _BUILT_IN else "",
            "forms": ", ".join(entry.forms),
            "losses": ", ".join(entry.losses),
            "kernels": entry.name != "scip" and entry is not peers.LIBLINEAR,
            "l1": entry.takes_l1,
            "constraints": _constraints(entry),
            "penalty": entry.takes_penalty,
            "install": "" if entry.installed else entry.install,
        }
        for entry in SOLVERS.values()
    )


def find_solver(solver: str | Solver) -> Solver:
    """Return an installed solver. An entry passes through, so that workers need no registry."""
    if isinstance(solver, Solver):
        return solver
    if not isinstance(solver, str) or solver.lower() not in SOLVERS:
        raise InvalidProblemError(
            f"Unknown solver {solver!r}. Use one of {', '.join(SOLVERS)}, or add it with "
            "register_solver."
        )
    entry = SOLVERS[solver.lower()]
    if not entry.installed:
        raise UnsupportedError(f"{entry.name} is not installed. Install it with {entry.install}.")
    return entry


def _constraints(entry: Solver) -> str:
    if not entry.takes_constraints:
        return "none"
    return "convex" if entry.cones is None or entry.cones else "piecewise linear"
