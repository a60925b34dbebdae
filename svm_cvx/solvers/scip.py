"""SCIP, for mixed-integer forms."""

import math
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.core.answer import Answer
from svm_cvx.core.conic import INTEGER, run_program
from svm_cvx.core.losses import TermLoss
from svm_cvx.core.program import Program
from svm_cvx.forms.reading import read_hyperplane
from svm_cvx.solvers.entry import Settings, Solver

FEASIBILITY_TOLERANCE = 1e-8  # SCIP's own 1e-6 would use up the whole gap

_GAP_SHARE = 0.1  # of the certificate's tolerance, which leaves the rest for the refit
_SECONDS = (1e-2, 1e9)  # its time limit must be finite, and should not be zero

# Cuts and restarts cost more than they prune on these small, weak relaxations.
_PARAMETERS = {
    "numerics/feastol": FEASIBILITY_TOLERANCE,
    "separating/maxroundsroot": 5,
    "separating/aggregation/freq": -1,
    "separating/gomory/freq": -1,
    "presolving/maxrestarts": 0,
    "heuristics/mpec/freq": -1,
    "nlp/disable": True,
}


def run(program: Program, form: str, settings: Settings) -> Answer:
    """Search the form of `settings.declare` for a better answer than `settings.start`.

    The slack of the result is 1 on the rows that SCIP dropped, and absent if it found no answer.
    Its `bound` is SCIP's own.
    """
    assert settings.start is not None and settings.declare is not None
    declared = settings.declare(program)
    results: list[Any] = []

    def options() -> dict[str, Any]:
        limits = {
            "limits/time": float(np.clip(settings.seconds_left, *_SECONDS)),
            "limits/gap": _GAP_SHARE * settings.tol,
        }
        return {"scip_params": limits | _PARAMETERS | dict(settings.options)}

    def keep(raw: Any) -> Any:
        results.append(raw)
        return raw

    status = run_program(declared.program, cp.SCIP, options, keep)
    model = results[0]["model"]
    if model.getStatus() == "userinterrupt":
        raise KeyboardInterrupt
    # The start is feasible, so "infeasible" is a numerical failure and proves nothing.
    bound = model.getDualbound() if model.getStatus() != "infeasible" else 0.0
    if status not in cp.settings.SOLUTION_PRESENT:
        return replace(
            settings.start, slack=None, status=model.getStatus(), reported=math.nan, bound=bound
        )
    w, b = read_hyperplane(declared)
    return Answer(
        w=w,
        b=b,
        alpha=np.zeros(program.terms.n),
        slack=np.round(declared.variables["dropped"].value),
        status=model.getStatus(),
        reported=model.getPrimalbound(),
        bound=bound,
    )


def _needs_integers(loss: TermLoss) -> bool:
    return INTEGER in loss.cones


ENTRY = Solver(
    name="scip",
    run=run,
    forms=("primal",),
    takes_loss=_needs_integers,
    cones=frozenset({INTEGER}),
    takes_l1=False,
    takes_constraints=False,
    takes_penalty=False,
    option_names=None,
    module="pyscipopt",
    install='pip install pyscipopt (the extra "mip")',
)
