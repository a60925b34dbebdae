"""What a changed declaration means, found from its values at a few points.

The same model can be typed in endless ways, so it is judged by what it computes.
"""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality

from svm_cvx.core.identifiers import involves
from svm_cvx.data.arrays import Array
from svm_cvx.solving.declarations.declaration import Declaration, new_constraints, source_of

Point = dict[int, Any]  # values, by the number of their variable

PROBES = 4  # random points; two formulas that differ agree at so many only by a miracle
_SAME = 1e-9  # two ways to write one formula differ by rounding, which is far less
_SOLVED = 1e-6  # how well a solver meets a constraint, as a share of its terms


class Probe:
    """Evaluates the parts of a declaration, and leaves its variables as they are."""

    def __init__(self, declaration: Declaration, solved: Mapping[int, Any]) -> None:
        self.declaration = declaration
        self.solved = solved
        self.random = np.random.default_rng(0)
        source = source_of(declaration)
        self.original = source.original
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
