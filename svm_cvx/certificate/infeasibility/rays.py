"""The witnesses that a cone program has no optimum. Each is a feasible point of another program.

No x has c - A x in the cones if some y in the dual cones has A'y = 0 and y.c < 0. The objective
falls for ever, from any feasible point, along a d with -A d in the cones, P d = 0 and q.d < 0.

A solver is content with a small A'y, and so calls log(w) >= 40 infeasible, where w need only be
large. Its ray counts only once an exact one is shown to lie beside it.
"""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.certificate.conic.upper import feasible_point
from svm_cvx.certificate.constrained.polyhedron import onto_polyhedron
from svm_cvx.core.cone_program import Compiled, ConeProgram
from svm_cvx.core.cone_scaling import Scaled, proposal
from svm_cvx.core.cones import Zero
from svm_cvx.core.conic import as_solved, run_small
from svm_cvx.core.constraints.system import Constraints
from svm_cvx.core.constraints.translation import AffineRows
from svm_cvx.data.arrays import Array, powers_of_two

# Shares of a ray's largest entry that may stand for zero. The fewest entries are the quickest.
_NOISE = (1e-4, 1e-7, 1e-10, 1e-13)
_TOLERANCE = 1e-12  # Clarabel's usual 1e-8 leaves a ray too rough to have an exact one near


def has_dual_ray(constraints: Constraints) -> bool:
    """Say whether the user's constraints are proved to leave no point."""
    problem = cp.Problem(cp.Minimize(0), list(constraints.named.values()))
    return is_infeasible(Compiled(problem).program)


def is_infeasible(program: ConeProgram) -> bool:
    """Say the same of a cone program."""
    program = program.minimising(np.zeros(len(program.q)))
    units = program.balanced_units
    scaled = Scaled(program, units)

    def as_point(raw: Any) -> Any:
        """CVXPY passes on only an optimum, so the ray poses as the multipliers of one."""
        is_ray = "PrimalInfeasible" in str(raw.status)
        return as_solved(np.zeros(len(raw.x)), np.array(raw.z) * is_ray)

    run_small(scaled.problem, _TOLERANCE, inspect=as_point)
    ray = scaled.point().y
    sizes = np.abs(ray) * program.row_sizes(units)
    return any(_has_exact_ray(program, ray * (sizes > noise * sizes.max())) for noise in _NOISE)


@np.errstate(all="ignore")
def _has_exact_ray(program: ConeProgram, y: Array) -> bool:
    """Look near y for one with its zeros, A'y = 0 and y.c <= half its own, and test its cones."""
    limit = float(y @ program.c) / 2
    if not limit < 0:
        return False
    G = sp.vstack([program.A.T, sp.csr_array(program.c[None])], format="csr")
    h = np.append(np.zeros(len(program.q)), limit)
    rows = AffineRows(G=G, h=h, equality=h == 0, owners=[])
    sizes = np.bincount(program.owners, np.abs(y))[program.owners]
    found = onto_polyhedron(rows, y, np.where(y == 0, 0.0, powers_of_two(sizes)))
    return found is not None and all(
        cones.dual_contains(found.middle[cones.rows], found.radii[cones.rows]).all()
        for cones in program.cones
    )


def is_unbounded(program: ConeProgram) -> bool:
    """Say whether the objective is proved to have no lower bound."""
    nothing = np.zeros(len(program.q))
    curved = program.P[np.flatnonzero(np.diff(program.P.indptr))]
    directions = replace(program, c=np.zeros(len(program.c))).with_rows(
        program.q[None], -np.ones(1)
    )
    directions = directions.with_rows(curved, np.zeros(curved.shape[0]), Zero)
    return all(_is_feasible(part.minimising(nothing)) for part in (directions, program))


def _is_feasible(program: ConeProgram) -> bool:
    found = proposal(program, program.balanced_units)
    if found is None:
        return False
    return feasible_point(program, found.x, program.units_at(found.x)) is not None
