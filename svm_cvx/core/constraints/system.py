"""What the user wrote in CVXPY: constraints on w and b, a penalty, and the variables they share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.lin_ops.lin_utils import get_id

from svm_cvx.core.answer import Multipliers
from svm_cvx.core.conic import involves
from svm_cvx.core.constraints import auxiliary
from svm_cvx.core.constraints.rescaling import rescaled, rescaled_inside
from svm_cvx.core.constraints.translation import AffineRows, moved_rows, with_zero_columns
from svm_cvx.core.constraints.violations import domain_of, is_affine, measure
from svm_cvx.data import arrays
from svm_cvx.data.arrays import TINY, Array, Matrix

Auxiliary = Sequence[Any]  # a value or an expression for each auxiliary variable


@dataclass(frozen=True, kw_only=True)
class Constraints:
    """Named CVXPY constraints and an optional `penalty`, over the placeholders `w`, `b` and `u`.

    The constraints that are affine in w and b alone are also held as rows of ``G (w, b) <= h``,
    with equality where `equality` is true; `spans` says which rows belong to which name. The last
    rows hold the affine domains of everything else, such as x >= 0 for 1 / x, and have no
    multipliers of their own. `owners` names what is behind every row.

    `u` are the auxiliary variables, and `lifted` the affine rows that hold one, on (w, u, b).
    """

    w: cp.Variable
    b: cp.Variable
    u: tuple[cp.Variable, ...]
    named: dict[str, cp.Constraint]
    implied: frozenset[str]  # the names that stand for a variable's attributes, such as nonneg
    penalty: cp.Expression | None
    G: Matrix
    h: Array
    equality: Array
    spans: dict[str, slice]
    owners: list[str]
    lifted: AffineRows
    cones: frozenset[str]

    @property
    def stated(self) -> list[str]:
        """The names of the constraints that the user wrote out."""
        return [name for name in self.named if name not in self.implied]

    @property
    def general(self) -> list[str]:
        """The names of those that are not rows of G: nonlinear, or with an auxiliary variable."""
        return [name for name in self.named if name not in self.spans]

    @property
    def nonlinear(self) -> list[str]:
        return [name for name in self.general if not is_affine(self.named[name])]

    @property
    def nonaffine_part(self) -> str | None:
        """Name what G and h leave out, if anything. It has no dual in closed form."""
        if self.penalty is not None:
            return "a penalty of your own"
        if self.nonlinear:
            return f"the constraint {self.nonlinear[0]!r}, which is not affine"
        if self.general:
            return f"the constraint {self.general[0]!r}, which has an auxiliary variable"
        return None

    @property
    def on_b(self) -> Array:
        """The coefficient of b in each affine row."""
        return np.asarray(self.G[:, [-1]].toarray().ravel())

    @property
    def b_in_penalty(self) -> bool:
        return self.penalty is not None and involves(self.penalty, [self.b])

    @property
    def b_in_nonaffine(self) -> bool:
        """Whether the penalty or a general constraint holds b."""
        return self.b_in_penalty or any(involves(self.named[n], [self.b]) for n in self.general)

    @property
    def all_rows(self) -> AffineRows:
        """Every affine row, on (w, u, b)."""
        G = with_zero_columns(self.G, sum(variable.size for variable in self.u))
        rows = AffineRows(G=G, h=self.h, equality=self.equality, owners=self.owners)
        return rows.joined(self.lifted) if self.u else rows

    def at(self, w: Any, b: Any, u: Auxiliary = ()) -> dict[str, cp.Constraint]:
        """Return fresh copies of the constraints, with these expressions for w, b and u."""
        return dict(zip(self.named, self.placed(list(self.named.values()), w, b, u), strict=True))

    def penalty_at(self, w: Any, b: Any, u: Auxiliary = ()) -> cp.Expression:
        """Return the penalty in the same way, or zero if there is none."""
        if self.penalty is None:
            return cp.Constant(0.0)
        return self.penalty.tree_copy(self._swap(w, b, u))

    def placed(
        self, constraints: list[cp.Constraint], w: Any, b: Any, u: Auxiliary = ()
    ) -> list[cp.Constraint]:
        """Do as `at` does, for any constraints over the placeholders."""
        swap = self._swap(w, b, u)
        copies = [constraint.tree_copy(dict(swap)) for constraint in constraints]
        for copy in copies:
            copy.constr_id = get_id()
        return copies

    @property
    def involve_b(self) -> bool:
        """Whether any constraint, or the penalty, holds the intercept."""
        return bool(self.b_in_nonaffine or self.on_b.any())

    def moved(self, centre: Array, scale: float = 1.0) -> "Constraints":
        """Return all this for the problem with rows scale * (x - centre), and P / scale^2."""
        if scale == 1 and not centre.any():
            return self
        w = cp.Variable(self.w.shape)
        b = cp.Variable()
        former = (scale * w, b - (scale * centre) @ w if centre.any() else b, self.u)
        return replace(
            self,
            w=w,
            b=b,
            named=self.at(*former),
            penalty=None if self.penalty is None else self.penalty_at(*former) * scale**-2,
            G=moved_rows(self.G, centre, scale),
            lifted=replace(self.lifted, G=moved_rows(self.lifted.G, centre, scale)),
        )

    def in_units(self, unit: float, size: float) -> "Constraints":
        """Return all this for the problem in (w, b) / unit, whose objective is P / size."""
        w = cp.Variable(self.w.shape)
        b = cp.Variable()
        former = (unit * w, unit * b, self.u)
        columns = np.full(self.lifted.G.shape[1], unit)
        columns[self.w.size : -1] = 1.0  # those of the auxiliary variables
        return replace(
            self,
            w=w,
            b=b,
            named=self.at(*former),
            penalty=None if self.penalty is None else self.penalty_at(*former) / size,
            G=unit * self.G,
            lifted=replace(self.lifted, G=self.lifted.G @ sp.diags_array(columns)),
        )

    def rescaled(self, weight: float, size: float = 1.0) -> tuple["Constraints", Multipliers]:
        """Return all this with values near 1, and what each constraint was divided by.

        `weight` is the size that an entry of w is expected to have, and `size` the objective's.
        """
        w = cp.Variable(self.w.shape)
        b = cp.Variable()
        w.value = weight * auxiliary.typical(w.shape, np.random.default_rng(0))
        b.value = auxiliary.TYPICAL_B
        units = self.auxiliary_units(w.value, b.value, size)
        scaled_u = auxiliary.fresh_copies(self.u)
        u = [unit * variable for unit, variable in zip(units, scaled_u, strict=True)]
        G, h, _ = self._rescaled_rows(w, b)
        named, divisors = self.rescaled_at(w, b, u)
        penalty = None if self.penalty is None else rescaled_inside(self.penalty_at(w, b, u))
        columns = np.concatenate([np.ones(w.size), self.by_entry(units), [1.0]])
        lifted = replace(self.lifted, G=self.lifted.G @ sp.diags_array(columns))
        parts = {"named": named, "penalty": penalty, "G": G, "h": h, "lifted": lifted}
        return replace(self, w=w, b=b, u=tuple(scaled_u), **parts), divisors

    def rescaled_at(
        self, w: Any, b: Any, u: Auxiliary = ()
    ) -> tuple[dict[str, cp.Constraint], Multipliers]:
        """Do as `at` does, for a solver: near the values of w, b and u, every value is near 1.

        The affine constraints are written from G and h, which is what the certificate reads.
        """
        G, h, sizes = self._rescaled_rows(w, b)
        named = self.at(w, b, u)
        divisors = self.unpack(sizes)
        for name in self.general:
            named[name], divisors[name] = rescaled(named[name])
        for name, span in self.spans.items():
            excess = G[span, :-1] @ w + G[span, [-1]].toarray().ravel() * b - h[span]
            excess = cp.reshape(excess, named[name].shape, order="F")
            named[name] = excess == 0 if self.equality[span].any() else excess <= 0
        return named, divisors

    def _rescaled_rows(self, w: Any, b: Any) -> tuple[Matrix, Array, Array]:
        """Return G and h with each row divided by a power of two near its size, and those."""
        sizes = abs(self.G) @ np.abs(np.append(w.value, b.value)) + np.abs(self.h)
        sizes = arrays.powers_of_two(np.where(sizes > 0, sizes, 1.0))
        return arrays.scale_rows(self.G, 1 / sizes), self.h / sizes, sizes

    def auxiliary_units(self, w: Array, b: float, size: float) -> list[float]:
        """Return the size of each auxiliary variable, beside a typical w, b and objective."""
        if not self.u:
            return []
        u = auxiliary.fresh_copies(self.u)
        point = (cp.Variable(w.shape, value=w), cp.Variable(value=b), u)
        constraints = self.placed([self.named[name] for name in self.general], *point)
        return auxiliary.natural_units(u, constraints, self.penalty_at(*point), size)

    def auxiliary_in(self, units: Sequence[float]) -> list[cp.Expression]:
        """Return new auxiliary variables for a solver, each its unit times an unknown near 1."""
        unknowns = auxiliary.fresh_copies(self.u)
        return [unit * unknown for unit, unknown in zip(units, unknowns, strict=True)]

    def by_entry(self, units: Sequence[float]) -> Array:
        """Repeat each auxiliary variable's unit for all its entries."""
        return np.repeat(np.array(units, float), np.array([v.size for v in self.u], int))

    def pack(self, multipliers: Multipliers) -> Array:
        """Return one multiplier for each affine row."""
        parts = [np.ravel(multipliers[name], order="F") for name in self.spans]
        return np.concatenate([*parts, np.zeros(len(self.h) - sum(map(len, parts)))])

    def unpack(self, packed: Array) -> dict[str, Any]:
        """Return the affine rows' multipliers by name, each in its constraint's shape."""
        return {
            name: packed[span].reshape(self.named[name].shape, order="F")[()]
            for name, span in self.spans.items()
        }

    def zero_multipliers(self) -> dict[str, Any]:
        """Return multipliers of zero for every constraint."""
        return dict.fromkeys(self.general, 0.0) | self.unpack(np.zeros(len(self.h)))

    def affine_violations(self, z: Array) -> tuple[Array, Array]:
        """Return by how much z = (w, b) breaks each affine row, and the size of its terms."""
        excess = self.G @ z - self.h
        violation = np.where(self.equality, np.abs(excess), np.maximum(excess, 0.0))
        return violation, abs(self.G) @ np.abs(z) + np.abs(self.h)

    @np.errstate(invalid="ignore", over="ignore")
    def worst_violation(self, z: Array) -> float:
        """Return the largest relative violation of the constraints on z = (w, b) alone."""
        measures = [self.affine_violations(z), *self.measure_nonlinear(z)]
        ratios = [np.ravel(excess / np.maximum(size, TINY)) for excess, size in measures]
        finite_or_not = np.nan_to_num(np.concatenate(ratios), nan=np.inf, posinf=np.inf)
        return float(finite_or_not.max(initial=0.0))

    def measure_nonlinear(self, z: Array) -> list[tuple[Array, Array]]:
        """Return by how much z = (w, b) breaks each nonlinear condition, and its terms' size."""
        if self._nonlinear_parts and not np.isfinite(z).all():
            return [(np.array(np.inf), np.array(1.0))]
        return list(map(measure, self.placed(self._nonlinear_parts, z[:-1], z[-1], self.u)))

    @cached_property
    def _nonlinear_parts(self) -> list[cp.Constraint]:
        """The constraints and the domains that are not affine, and hold no auxiliary variable."""
        parts = [self.named[name] for name in self.nonlinear]
        if self.penalty is not None:
            parts += [part for part in self.penalty.domain if not is_affine(part)]
        parts += [inner for part in parts for inner in domain_of(part) if not is_affine(inner)]
        return [part for part in parts if not involves(part, self.u)]

    def _swap(self, w: Any, b: Any, u: Auxiliary) -> dict[int, cp.Expression]:
        pairs = zip([self.w, self.b, *self.u], [w, b, *u], strict=True)
        return {id(old): cp.Expression.cast_to_const(new) for old, new in pairs}
