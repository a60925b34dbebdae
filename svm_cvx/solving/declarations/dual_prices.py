"""w and b from a solved dual, however its objective and its constraints are signed and scaled.

At the optimum, whatever ties the rows' alphas together pulls on each with a force: its multiplier
times its gradient. In the textbook dual that force on a term of sign s is its margin,

    s (x.w + b) + lift

where w comes from the constraint "v" or from the kernel, b from "balance" and the lift from
"total". The force does not depend on how a constraint is written. So it is added up here, taken
apart in the same way, and divided by the factor on the objective.
"""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.core.constraints.translation import affine_parts
from svm_cvx.core.constraints.violations import is_affine
from svm_cvx.core.identifiers import involves
from svm_cvx.data.arrays import Array
from svm_cvx.solving.declarations.declaration import new_constraints
from svm_cvx.solving.declarations.probing import PROBES, Point, Probe, common_factor

_BOX = ("lower", "upper", "lower_star", "upper_star")
_NOISE = 1e-6  # of the largest force; a constraint that does not bind still pulls about this much
_ROUNDING = 1e-12  # of the objective's values, in a difference between them


@dataclass(frozen=True, kw_only=True)
class Prices:
    """The model is w plus `on_alpha` times the sum of alpha s x."""

    w: Array
    on_alpha: float
    b: float
    lift: float  # of every margin
    rows_are_plain: bool  # whether each alpha still has its own box and its own term


@dataclass(kw_only=True)
class _Forces:
    """What the constraints add up to."""

    on_terms: Array
    on_v: Array
    ties_v: bool = False  # whether any constraint holds both v and alpha
    bounds_a_row: bool = False  # whether a new one holds the alpha of a single row


def prices_in(probe: Probe, multipliers: dict[str, Any]) -> Prices | None:
    """Return the model, or None if the forces are not those of any w and b."""
    program = probe.program
    declaration = probe.declaration
    alphas = [v for name, v in probe.original.variables.items() if name.startswith("alpha")]
    if not all(involves(declaration.program, [alpha]) for alpha in alphas):
        return None
    forces = _forces(probe, alphas, multipliers)
    plain_scale = probe.objective_scale()
    scale = plain_scale or _linear_scale(probe, alphas)
    curvature = plain_scale * bool(program.features.kernel) if plain_scale else None
    if scale and not plain_scale:
        curvature = _curvature(probe, alphas)
    if forces is None or scale is None or curvature is None:
        return None
    if not (forces.ties_v or curvature) or (curvature and not program.ridge_only):
        return None

    w = -forces.on_v
    signs = program.signs
    rest = forces.on_terms - (signs * (program.terms.X @ w) if forces.ties_v else 0.0)
    positive = rest[signs > 0].mean()
    negative = rest[signs < 0].mean() if (signs < 0).any() else positive
    b = (positive - negative) / 2
    lift = (positive + negative) / 2
    noise = _NOISE * max(np.abs(forces.on_terms).max(), scale * program.model.unit)
    if not np.abs(rest - (signs * b + lift)).max() <= noise:
        return None

    moves_the_margin = not program.totals and abs(lift) > noise
    box = probe.original.constraints.keys() & _BOX
    has_its_box = box <= declaration.constraints.keys() - new_constraints(declaration).keys()
    is_plain = bool(plain_scale) and has_its_box and not forces.bounds_a_row
    return Prices(
        w=w / scale,
        on_alpha=curvature / scale,
        b=float(b / scale) if program.fit_intercept or abs(b) > noise else 0.0,
        lift=float(lift / scale) if program.totals or moves_the_margin else 0.0,
        rows_are_plain=is_plain and not moves_the_margin,
    )


def _forces(probe: Probe, alphas: list[cp.Variable], multipliers: dict[str, Any]) -> _Forces | None:
    """Add up the forces of all but the bounds on single rows, which belong to the loss."""
    program = probe.program
    terms = program.terms.n
    rows = program.rows.n
    v = [probe.original.variables["v"]] if "v" in probe.original.variables else []
    forces = _Forces(on_terms=np.zeros(terms), on_v=np.zeros(program.rows.d))
    for name, constraint in probe.declaration.constraints.items():
        is_own_box = name in _BOX and constraint is probe.original.constraints.get(name)
        if is_own_box or not involves(constraint, alphas):
            continue
        if not is_affine(constraint):
            return None
        G = _gradients(name, constraint, [*alphas, *v])
        prices = np.ravel(multipliers[name], order="F")
        prices = -prices if isinstance(constraint, cp.NonNeg) else prices
        if involves(constraint, v):
            forces.ties_v = True
            forces.on_v += prices @ G[:, terms : terms + program.rows.d]
        else:
            on_rows: Any = sum(abs(G[:, start : start + rows]) for start in range(0, terms, rows))
            is_shared = np.ravel((on_rows != 0).sum(axis=1)) >= min(2, rows)
            forces.bounds_a_row |= not is_shared.all()
            prices = prices * is_shared
        forces.on_terms += prices @ G[:, :terms]
    return forces


def _gradients(name: str, constraint: Any, first: list[cp.Variable]) -> Any:
    """Return an affine constraint's matrix, with the columns of these variables first."""
    variables = list({v.id: v for v in (*first, *constraint.variables())}.values())
    twins = {id(v): cp.Variable(v.shape) for v in variables}  # reading it gives them values
    G, _ = affine_parts(name, constraint.expr.tree_copy(dict(twins)), list(twins.values()))
    return G


def _linear_scale(probe: Probe, alphas: list[cp.Variable]) -> float | None:
    """Return the factor on the linear term: on a margin of 1, or on a regression's targets."""
    y = probe.program.model.y
    rows = probe.program.rows.n
    if y is not None:
        steps = probe.random.normal(size=(PROBES, rows))
        directions = np.hstack([steps, -steps])  # along which epsilon's term cancels
        expected = 2 * steps @ y
    elif not probe.program.totals:
        directions = np.ones((1, rows))
        expected = np.array([float(rows)])
    else:
        return None  # it has no linear term
    size = _alpha_size(probe, alphas)
    slopes = [
        probe.cost(_point(alphas, -size * step)) - probe.cost(_point(alphas, size * step))
        for step in directions
    ]
    scale = common_factor(np.array(slopes) / (2 * size), expected)
    return scale if scale and scale > 0 else None


def _curvature(probe: Probe, alphas: list[cp.Variable]) -> float | None:
    """Return the factor on K in the objective, from how the alphas of different rows interact."""
    program = probe.program
    terms = program.terms.n
    rows = program.rows.n
    size = _alpha_size(probe, alphas)
    values = []
    expected = []
    for _ in range(PROBES):
        alpha = size * probe.random.uniform(size=terms)
        first = alpha * np.resize(probe.random.permutation(rows) % 2, terms)
        second = alpha - first
        values.append([probe.cost(_point(alphas, a)) for a in (alpha, 0 * alpha, first, second)])
        expected.append((first * program.signs) @ _scores_of(probe, second))
    interactions = np.array(values) @ [1, 1, -1, -1]
    if np.abs(interactions).max() <= _ROUNDING * np.abs(values).max():
        return 0.0
    curvature = common_factor(interactions, np.array(expected))
    return curvature if curvature and curvature > 0 else None


def _scores_of(probe: Probe, alpha: Array) -> Array:
    """Return K (alpha s), for the rows as they are."""
    program = probe.program
    weights = alpha * program.signs
    if program.features.kernel:
        return program.gram.product(weights)
    return np.asarray(program.terms.X @ (weights @ program.terms.X))


def _alpha_size(probe: Probe, alphas: list[cp.Variable]) -> float:
    return max(float(np.abs(probe.solved[alpha.id]).max()) for alpha in alphas) or 1.0


def _point(alphas: list[cp.Variable], by_term: Array) -> Point:
    return {v.id: part for v, part in zip(alphas, np.split(by_term, len(alphas)), strict=True)}
