"""The user's constraints on w and b, split into affine rows and nonlinear ones."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.lin_ops.lin_utils import get_id

from svm_cvx.data import arrays
from svm_cvx.data.arrays import TINY, Array, Matrix
from svm_cvx.model.answer import Multipliers
from svm_cvx.model.constraints.rescaling import rescaled
from svm_cvx.model.constraints.violations import domain_of, is_affine, measure

_UNEQUAL = (0.5, 1.5)  # the range of a typical w, whose differences must not look like zero


@dataclass(frozen=True, kw_only=True)
class Constraints:
    """Named CVXPY constraints over the placeholders `w` and `b`.

    The affine ones are also held as rows of ``G (w, b) <= h``, with equality where `equality`
    is true; `spans` says which rows belong to which name. The last rows hold the affine domains
    of the nonlinear ones, such as x >= 0 for 1 / x, and have no multipliers of their own. `owners`
    names the constraint behind every row.
    """

    w: cp.Variable
    b: cp.Variable
    named: dict[str, cp.Constraint]
    G: Matrix
    h: Array
    equality: Array
    spans: dict[str, slice]
    owners: list[str]
    cones: frozenset[str]

    @property
    def nonlinear(self) -> list[str]:
        return [name for name in self.named if name not in self.spans]

    @property
    def on_b(self) -> Array:
        """The coefficient of b in each affine row."""
        return np.asarray(self.G[:, [-1]].toarray().ravel())

    @property
    def nonlinear_in_b(self) -> bool:
        return any(v is self.b for name in self.nonlinear for v in self.named[name].variables())

    def at(self, w: Any, b: Any) -> dict[str, cp.Constraint]:
        """Return fresh copies of the constraints, with these expressions for w and b."""
        return dict(zip(self.named, self._placed(list(self.named.values()), w, b), strict=True))

    def moved(self, centre: Array, scale: float = 1.0) -> "Constraints":
        """Return the constraints for the problem whose rows are scale * (x - centre)."""
        if scale == 1 and not centre.any():
            return self
        w = cp.Variable(self.w.shape)
        b = cp.Variable()
        on_b = sp.csr_array(self.G[:, [-1]])
        on_w = scale * (self.G[:, :-1] - on_b @ sp.csr_array(centre[None, :]))
        named = self.at(scale * w, b - (scale * centre) @ w if centre.any() else b)
        return replace(self, w=w, b=b, named=named, G=sp.hstack([on_w, on_b], format="csr"))

    def rescaled(self, weight: float) -> tuple["Constraints", Multipliers]:
        """Return the constraints with values near 1, and what each entry was divided by.

        `weight` is the size that an entry of w is expected to have.
        """
        w = cp.Variable(self.w.shape)
        b = cp.Variable()
        w.value = weight * np.random.default_rng(0).uniform(*_UNEQUAL, w.size)
        b.value = 1.0
        G, h, _ = self._rescaled_rows(w, b)
        named, divisors = self.rescaled_at(w, b)
        return replace(self, w=w, b=b, named=named, G=G, h=h), divisors

    def rescaled_at(self, w: Any, b: Any) -> tuple[dict[str, cp.Constraint], Multipliers]:
        """Do as `at` does, for a solver: near the values of w and b, every value is near 1.

        The affine constraints are written from G and h, which is what the certificate reads.
        """
        G, h, sizes = self._rescaled_rows(w, b)
        named = self.at(w, b)
        divisors = self.unpack(sizes)
        for name in self.nonlinear:
            named[name], divisors[name] = rescaled(named[name])
        for name, span in self.spans.items():
            excess = G[span, :-1] @ w + G[span, [-1]].toarray().ravel() * b - h[span]
            excess = cp.reshape(excess, named[name].shape, order="F")
            named[name] = excess == 0 if self.equality[span].any() else excess <= 0
        return named, divisors

    def _rescaled_rows(self, w: Any, b: Any) -> tuple[Matrix, Array, Array]:
        """Return G and h with each row divided by a power of two near its size, and those."""
        sizes = abs(self.G) @ np.abs(np.append(w.value, b.value)) + np.abs(self.h)
        sizes = 2.0 ** np.round(np.log2(np.where(sizes > 0, sizes, 1.0)))
        return arrays.scale_rows(self.G, 1 / sizes), self.h / sizes, sizes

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
        return dict.fromkeys(self.nonlinear, 0.0) | self.unpack(np.zeros(len(self.h)))

    def affine_violations(self, z: Array) -> tuple[Array, Array]:
        """Return by how much z = (w, b) breaks each affine row, and the size of its terms."""
        excess = self.G @ z - self.h
        violation = np.where(self.equality, np.abs(excess), np.maximum(excess, 0.0))
        return violation, abs(self.G) @ np.abs(z) + np.abs(self.h)

    @np.errstate(invalid="ignore", over="ignore")
    def worst_violation(self, z: Array) -> float:
        """Return the largest violation, relative to its constraint's own terms."""
        measures = [self.affine_violations(z), *self.measure_nonlinear(z)]
        ratios = [np.ravel(excess / np.maximum(size, TINY)) for excess, size in measures]
        finite_or_not = np.nan_to_num(np.concatenate(ratios), nan=np.inf, posinf=np.inf)
        return float(finite_or_not.max(initial=0.0))

    @cached_property
    def _nonlinear_parts(self) -> list[cp.Constraint]:
        """The nonlinear constraints, and those parts of their domains that are not rows of G."""
        nonlinear = [self.named[name] for name in self.nonlinear]
        domains = [part for constraint in nonlinear for part in domain_of(constraint)]
        return nonlinear + [part for part in domains if not is_affine(part)]

    def measure_nonlinear(self, z: Array) -> list[tuple[Array, Array]]:
        """Return by how much z breaks each nonlinear constraint, and the size of its terms."""
        if not self.nonlinear:
            return []
        if not np.isfinite(z).all():
            return [(np.array(np.inf), np.array(1.0))]
        return list(map(measure, self._placed(self._nonlinear_parts, z[:-1], z[-1])))

    def _placed(self, constraints: list[cp.Constraint], w: Any, b: Any) -> list[cp.Constraint]:
        swap = {
            id(self.w): cp.Expression.cast_to_const(w),
            id(self.b): cp.Expression.cast_to_const(b),
        }
        copies = [constraint.tree_copy(dict(swap)) for constraint in constraints]
        for copy in copies:
            copy.constr_id = get_id()
        return copies
