"""The penalty R(w) = (1 - r)/2 |w|^2 + r |w|_1, with r = l1_ratio, and its conjugate."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from svm_cvx.data.arrays import Array


@dataclass(frozen=True, kw_only=True)
class Penalty:
    """The elastic net; `l1` is 0 for the usual SVM."""

    l1: float = 0.0

    @property
    def l2(self) -> float:
        return 1.0 - self.l1

    def value(self, w: Array) -> float:
        return float(self.l2 / 2 * (w @ w) + (self.l1 * np.abs(w).sum() if self.l1 else 0.0))

    def expression(self, w: cp.Expression) -> cp.Expression:
        if not self.l1:
            return cp.sum_squares(w) / 2
        if not self.l2:
            return cp.norm1(w)
        return self.l2 / 2 * cp.sum_squares(w) + self.l1 * cp.norm1(w)

    def threshold(self, v: Array) -> Array:
        """Move each entry towards zero by `l1`, stopping there."""
        return v - np.clip(v, -self.l1, self.l1) if self.l1 else v

    def conjugate(self, v: Array) -> float:
        """Return R*(v), the largest v.w - R(w), for l1 < 1."""
        excess = self.threshold(v)
        return float(excess @ excess) / (2 * self.l2)

    def gap(self, w: Array, v: Array, objective: float) -> float:
        """Estimate what the penalty adds to P - D, which is R(w) + R*(v) - v.w.

        For pure L1, R* is infinite once an entry of v exceeds 1. Shrinking alpha until none does
        costs that share of the objective.
        """
        if self.l2:
            return self.value(w) + self.conjugate(v) - float(v @ w)
        shrinkage = 1 - 1 / np.abs(v).max(initial=1.0)
        return float(abs(self.value(w) - v @ w) + shrinkage * objective)

    def stationarity(self, w: Array, v: Array) -> float:
        """Measure how far v is from being a subgradient of R at w; it is |w - v| without L1."""
        return float(np.linalg.norm((1 + self.l2) * w - self.threshold(w + v)))
