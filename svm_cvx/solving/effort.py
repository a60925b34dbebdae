"""Whether a further attempt is worth starting, given that not all of its work can be stopped."""

from svm_cvx.runtime import clock
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.transforms import Plan
from svm_cvx.solving.routes import Route

_MOST_WORK = 6e11  # multiplications, some minutes' worth, however much time there is
_ITERATIONS = 30  # of a general solver, each with a factorisation
_WORK_PER_ENTRY = 5_000  # multiplications that take as long as CVXPY does to compile one entry


def is_affordable(plan: Plan, route: Route, settings: Settings) -> bool:
    """Estimate the work that the plan would do without a look at the clock, and judge it."""
    program = route.program
    n = route.rows_seen if plan.collapse else program.rows.n
    side = min(n, program.features.width(program.rows))
    factoring = side**3 / 6
    if plan.solver.scaled:  # a general solver
        row_entries = side
        if program.rows.in_memory and not program.features.kernel:
            row_entries = program.rows.entries // program.rows.n
        forming = n * row_entries * min(row_entries, side) / 2
        work = _ITERATIONS * (forming + factoring) + _WORK_PER_ENTRY * n * row_entries
    else:  # a native solver stops between steps, but may first need a factor of K
        work = factoring if program.features.kernel and plan.solver.explicit_features else 0.0
    return work <= min(clock.work_until(settings.deadline), _MOST_WORK)
