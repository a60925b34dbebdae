"""Reading a model out of a solved declaration, and finding how much of it can be known.

The same model can be typed in endless ways, so it is judged by what it computes.

A dual holds its model in its multipliers. At the optimum, whatever ties the rows' alphas together
pulls on each with a force: its multiplier times its gradient. In the textbook dual that force on a
term of sign s is its margin,

    s (x.w + b) + lift

where w comes from the constraint "v" or from the kernel, b from "balance" and the lift, E beta,
from "total". The force does not depend on how a constraint is written. So it is added up here,
taken apart in the same way, and divided by the factor on the objective.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality

from svm_cvx.core.answer import Answer
from svm_cvx.core.conic import involves
from svm_cvx.core.constraints.translation import affine_parts
from svm_cvx.core.constraints.violations import is_affine
from svm_cvx.core.problem import program_of
from svm_cvx.core.program import alpha_that_gives
from svm_cvx.core.solution import Known
from svm_cvx.data.arrays import Array
from svm_cvx.forms.reading import alpha_of, beta_of
from svm_cvx.solving.declarations.declaration import (
    Declaration,
    is_unchanged,
    new_constraints,
    source_of,
)
from svm_cvx.solving.intercept import clear_of, has_room

Point = dict[int, Any]  # values, by the number of their variable

PROBES = 4  # random points; two formulas that differ agree at so many only by a miracle
_SAME = 1e-9  # two ways to write one formula differ by rounding, which is far less
_SOLVED = 1e-6  # how well a solver meets a constraint, as a share of its terms

_BOX = ("lower", "upper", "lower_star", "upper_star")
_NOISE = 1e-6  # of the largest force; a constraint that does not bind still pulls about this much
_ROUNDING = 1e-12  # of the objective's values, in a difference between them

# The parts of a primal or a hinge form that have an entry for each row.
_ROW_VARIABLES = ("slack", "slack_star", "margins", "residuals")
_ON_MARGINS = ("margin", "margins", "residuals", "above", "below")
_ROW_CONSTRAINTS = (*_ON_MARGINS, "slack", "slack_star")

_ON_BOUNDARY = 1e-6  # of rho; a solver that passes the check leaves such rows no further outside


class Probe:
    """Evaluates the parts of a declaration, and leaves its variables as they are."""

    def __init__(self, declaration: Declaration, solved: Mapping[int, Any]) -> None:
        self.declaration = declaration
        self.solved = solved
        self.random = np.random.default_rng(0)
        source = source_of(declaration)
        self.original = source.original
        assert source.program, "only a problem of ours has a model to read"
        self.program = source.program

    @np.errstate(all="ignore")
    def value(self, expression: Any, point: Point) -> Array:
        """Return an expression's value. A variable that the point lacks is 0."""
        constants = {
            id(v): cp.Constant(point.get(v.id, np.zeros(v.shape))) for v in expression.variables()
        }
        try:
            return np.asarray(expression.tree_copy(constants).value, float)
        except ValueError:  # CVXPY's refusal of a constant that is outside a function's domain
            return np.full(expression.shape, np.nan)

    def cost(self, point: Point, objective: Any = None) -> float:
        """Return the declaration's objective, or another, as something to minimise."""
        objective = objective or self.declaration.program.objective
        value = float(self.value(objective.expr, point).item())
        return value if isinstance(objective, cp.Minimize) else -value

    def objective_scale(self, varied: list[cp.Variable] | None = None) -> float | None:
        """Return the factor on the original objective, if in these variables that is all it is."""
        objective = self.declaration.program.objective
        if objective is self.original.objective:
            return 1.0
        if varied is None:
            varied = [*objective.variables(), *self.original.objective.variables()]
        if not varied:
            return 1.0
        points = [
            dict(self.solved) | {v.id: self._inner(v) for v in varied} for _ in range(PROBES + 1)
        ]
        found = np.array([self.cost(point) for point in points])
        expected = np.array([self.cost(point, self.original.objective) for point in points])
        scale = common_factor(np.diff(found), np.diff(expected))
        return scale if scale and scale > 0 else None

    def _inner(self, variable: cp.Variable) -> Array:
        """Return a random value of the usual size. An alpha stays where every dual term exists."""
        size = np.abs(self.solved.get(variable.id, 0.0)).max() or 1.0
        if variable is self.original.variables.get("alpha"):
            size = min(size, self.program.convex_loss.ceilings(self.program.costs).min())
        return np.asarray(size * self.random.uniform(0.1, 0.9, variable.shape))


def common_factor(found: Array, expected: Array) -> float | None:
    """Return the one number that `expected` must be multiplied by to give `found`, if any does."""
    if not (np.isfinite(found).all() and np.isfinite(expected).all() and expected.any()):
        return None
    factor = float(found @ expected / (expected @ expected))
    is_common = np.abs(found - factor * expected).max() <= _SAME * np.abs(found).max()
    return factor if is_common else None


def scores_are_plain(probe: Probe) -> bool:
    """Say whether a changed primal or hinge form still scores a row as x.w + b, or x.w - rho."""
    declaration = probe.declaration
    added = new_constraints(declaration).values()
    parts = [c.expr if isinstance(c, Inequality | Equality) else c for c in added]
    if declaration.program.objective is not probe.original.objective:
        parts.append(declaration.program.objective)
    return not parts or all(map(_RowTerms(probe).are_plain, parts))


class _RowTerms:
    """Finds the expressions that have an entry for each row, and compares them with the scores."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._rows = probe.program.rows.n
        self._is_one_class = probe.program.model.predicts_by_beta
        own = probe.original.variables
        self._offset = own.get("rho" if self._is_one_class else "b")
        self._by_row = own.get("margins", own.get("residuals"))
        self._model = [v for v in (own["w"], self._offset, self._by_row) if v is not None]
        present = probe.declaration.variables.values()
        # A user's variable with an entry for each row is a slack of their own.
        self._foreign = [
            v for v in present if v.size != self._rows and not involves(v, own.values())
        ]
        self._has_offset = self._offset is not None and any(v is self._offset for v in present)
        self._points = [self._random_model() for _ in range(2)]

    def are_plain(self, node: Any) -> bool:
        """Say whether every such expression within this one follows the scores."""
        if not involves(node, self._model):
            return True
        if isinstance(node, cp.Expression):
            if node.size < self._rows and node.is_affine():  # such as a bound on w, or fairness
                return True
            if node.size == self._rows and (factors := self._factors(node)) is not None:
                return self._adds_no_score(node, factors)
        reads_rows = any(
            part.ndim == 2 and self._rows in part.shape and not part.variables()
            for part in node.args
        )
        if reads_rows or node is self._by_row:
            return False
        return all(map(self.are_plain, node.args))

    def _random_model(self) -> tuple[Array, float]:
        probe = self._probe
        w = probe.original.variables["w"]
        weights = probe.random.normal(size=w.shape)
        size = np.abs(self._odd(probe.declaration.margins, (weights, 0.0))).mean() or 1.0
        return weights, float(size * probe.random.normal() * self._has_offset)

    def _point(self, model: tuple[Array, float], sign: float) -> Point:
        weights, offset = model
        point: Point = {self._probe.original.variables["w"].id: sign * weights}
        if self._offset is not None:
            point[self._offset.id] = sign * offset
        if self._by_row is not None:
            point[self._by_row.id] = self._probe.value(self._probe.declaration.margins, point)
        return point

    def _odd(self, node: Any, model: tuple[Array, float]) -> Array:
        """Return the part that changes sign with the model, which no norm and no target does."""
        ahead, behind = (self._probe.value(node, self._point(model, sign)) for sign in (1, -1))
        change = np.ravel(ahead - behind)
        return np.where(np.abs(change) > _SAME * np.abs(ahead).ravel(), change / 2, 0.0)

    def _factors(self, node: Any) -> Array | None:
        """Return what each row's margin is multiplied by here, if nothing else happens to it."""
        probe = self._probe
        plain = np.array([self._odd(probe.declaration.margins, model) for model in self._points])
        found = np.array([self._odd(node, model) for model in self._points])
        if self._is_one_class:  # with no label to go by, any other term could be part of the rule
            plain -= np.array([[offset] for _, offset in self._points])
            found = np.array([probe.value(node, self._point(m, 1)).ravel() for m in self._points])
        squares = (plain**2).sum(axis=0)
        factors = (found * plain).sum(axis=0) / np.where(squares, squares, 1.0)
        if not (np.abs(found - factors * plain) <= _SOLVED * np.abs(found).max(axis=0)).all():
            return None
        labels = probe.program.signs[: self._rows]
        return factors if _has_one_sign(factors) or _has_one_sign(factors * labels) else None

    def _adds_no_score(self, node: Any, factors: Array) -> bool:
        """A slack or a radius moves all the margins one way, and a further feature does not."""
        probe = self._probe
        if not involves(node, self._foreign):
            return True
        if self._is_one_class or (self._offset is not None and not self._has_offset):
            return False
        solved = {v.id: probe.solved[v.id] for v in self._foreign}
        effect = np.ravel(probe.value(node, solved) - probe.value(node, {}))
        return _has_one_sign(
            effect * np.where(factors < 0, -1, 1), _SOLVED * probe.program.model.unit
        )


def _has_one_sign(values: Array, noise: float = 0.0) -> bool:
    return bool((values >= -noise).all() or (values <= noise).all())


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


@dataclass(frozen=True, kw_only=True)
class Reading:
    """An answer, how much of the plain model's account holds for it, and its own slacks if any."""

    answer: Answer
    known: Known
    slack: Array | None = None


def read_declared(declaration: Declaration, values: Any) -> tuple[Reading, Array]:
    """Return what CVXPY's `Solution` of the program says, and the margins, for all the rows."""
    source = source_of(declaration)
    whole = program_of(source.problem)
    probe = Probe(declaration, values.primal_vars)
    primal = {name: values.primal_vars[v.id] for name, v in declaration.variables.items()}
    duals = {name: _dual(values, c) for name, c in declaration.constraints.items()}
    read = _from_dual if source.form == "dual" else _from_primal
    reading = read(probe, primal, duals)

    b = reading.answer.b - whole.model.offset  # the declaration has the user's own y
    answer = replace(reading.answer, b=b)
    alpha = whole.terms.scatter(np.flatnonzero(whole.costs), answer.alpha)
    answer = replace(answer, alpha=alpha, multipliers=duals)
    if whole.totals:
        margins = whole.margins_at(answer)
    else:  # a beta is then by how much a change has widened a regression's tube
        margins = whole.margins_at(replace(answer, beta=np.zeros(0))) + answer.beta.sum()
    if whole.model.predicts_by_beta and reading.known != "nothing":
        on_or_inside = margins >= -_ON_BOUNDARY * abs(answer.beta[0])
        if reading.known == "all":
            on_or_inside |= has_room(whole, answer, margins)
        lowered = clear_of(whole, answer, margins, on_or_inside)
        margins = margins + (answer.beta - lowered.beta)
        answer = lowered

    slack = None
    if reading.slack is not None:
        slack = np.zeros(whole.rows.n)
        slack[np.flatnonzero(source.problem.costs)] = reading.slack
    return Reading(answer=answer, known=reading.known, slack=slack), margins


def _dual(values: Any, constraint: Any) -> Any:
    multiplier = values.dual_vars.get(constraint.id, np.nan)
    return np.asarray(multiplier)[()] if not isinstance(multiplier, list) else multiplier


def _from_primal(probe: Probe, primal: dict[str, Any], duals: dict[str, Any]) -> Reading:
    """Take alpha from the constraint on the margins. Where that is gone, alpha is unknown."""
    source = source_of(probe.declaration)
    program = probe.program
    own = {name: value for name, value in primal.items() if name in source.original.variables}
    alpha = alpha_of({}, {name: duals[name] for name in _ON_MARGINS if name in duals})
    if isinstance(alpha, list) or np.shape(alpha) != (program.terms.n,):
        alpha = np.full(program.terms.n, 0.0 if program.features.kernel else np.nan)

    known: Known = "scores" if scores_are_plain(probe) else "nothing"
    if known == "scores" and (scale := _scale_of_plain_rows(probe)):
        known = "all"
        alpha = alpha / scale
    answer = Answer(
        w=own["w"], b=float(own.get("b", 0.0)), alpha=alpha, beta=beta_of(program, own, {})
    )
    if source.factor is not None:  # the objective may have changed, so alpha need not give this w
        alpha = alpha_that_gives(answer.weights, alpha, program.signs, source.factor)
        answer = replace(answer, w=None, alpha=alpha)

    slacks = [name for name in ("slack", "slack_star") if name in source.original.variables]
    has_own_slack = known != "all" and slacks and all(name in own for name in slacks)
    slack = np.maximum(np.sum([own[name] for name in slacks], axis=0), 0) if has_own_slack else None
    return Reading(answer=answer, known=known, slack=slack)


def _scale_of_plain_rows(probe: Probe) -> float | None:
    """Return the factor on the objective, if each row is still held and charged as it was."""
    declaration = probe.declaration
    source = source_of(declaration)
    original = source.original
    if is_unchanged(declaration):
        return 1.0
    added = new_constraints(declaration)
    for name in original.constraints.keys() & _ROW_CONSTRAINTS:
        if name in added or name not in declaration.constraints:
            return None
    if source.factor is not None:  # alpha must give w, so nothing else may pull on w
        return None if added else probe.objective_scale()
    by_row = [original.variables[name] for name in original.variables.keys() & _ROW_VARIABLES]
    if any(involves(constraint, by_row) for constraint in added.values()):
        return None
    return probe.objective_scale(by_row)


def _from_dual(probe: Probe, primal: dict[str, Any], duals: dict[str, Any]) -> Reading:
    program = probe.program
    alpha = primal["alpha"] if program.model.y is None else alpha_of(primal, duals)
    alpha = np.pad(alpha, (0, program.terms.n - len(alpha)))  # a change may have dropped alpha*
    has_kernel = bool(program.features.kernel)
    prices = prices_in(probe, duals)
    if prices is None:
        w = None if has_kernel else np.full(program.rows.d, np.nan)
        beta = np.full(len(program.g), np.nan)
        return Reading(answer=Answer(w=w, b=np.nan, alpha=alpha, beta=beta), known="nothing")

    direction = program.totals.direction if program.totals else 1.0
    beta = np.array([] if program.model.targets_are_one else [direction * prices.lift])
    answer = Answer(w=None, b=prices.b, alpha=alpha, beta=beta)
    if has_kernel:
        answer = replace(answer, alpha=prices.on_alpha * alpha)
    else:
        answer = replace(
            answer, w=prices.w + prices.on_alpha * (alpha * program.signs) @ program.terms.X
        )
    return Reading(answer=answer, known="all" if prices.rows_are_plain else "scores")
