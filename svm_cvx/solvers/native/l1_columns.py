"""Minimising an `L1Model` by coordinate descent on the columns of X, without forming its Hessian.

This is the inner loop of newGLMNET, by Yuan, Ho and Lin. As in skglm, by Bertrand et al., every few
epochs are followed by Anderson's extrapolation.
"""

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.native.l1_model import L1Model

_MEMORY = 5  # epochs that one extrapolation combines; more make its system singular
_FEWEST_EPOCHS = 6  # which cost about what the rest of a Newton step does
_REGULARISATION = 1e-10  # of that system's trace


class Columns:
    """A copy of X, stored column by column."""

    def __init__(self, X: Matrix) -> None:
        n, d = X.shape
        if arrays.is_sparse(X):
            by_column = X.tocsc()
            self._storage = by_column.data, by_column.indices, by_column.indptr
        else:
            self._storage = X.ravel(order="F"), None, n * np.arange(d + 1)
        self._random = np.random.default_rng(0)

    def minimise(
        self, model: L1Model, accuracy: float, most_epochs: int, settings: Settings
    ) -> tuple[Array, bool]:
        """Return a better z, and whether no weight violates by more than `accuracy` there."""
        from svm_cvx.solvers.native.l1_loops import epoch

        weights, b_curvature = self._weights(model)
        w = model.z[:-1].copy()
        scores = np.zeros(len(model.curvatures))
        history: list[tuple[Array, Array]] = []
        worst = np.inf
        for number in range(1, most_epochs + 1):
            if len(history) > _MEMORY:
                w, scores = _extrapolated(model, weights, history)
                history = []
            if not history:
                order = self._random.permutation(len(w))
            worst = epoch(*self._storage, weights, order, model.curvatures, model.l1, w, scores)
            if (worst <= accuracy and number >= _FEWEST_EPOCHS) or settings.expired:
                break
            history.append((w.copy(), scores.copy()))

        b = model.z[-1] - model.gradient[-1] / b_curvature - weights["mean"] @ (w - model.z[:-1])
        return np.append(w, b), worst <= accuracy

    def _weights(self, model: L1Model) -> tuple[Array, float]:
        """Return each weight's numbers once b is eliminated, and the curvature in b."""
        from svm_cvx.solvers.native.l1_loops import WEIGHT, moments

        sums, squares = moments(*self._storage, model.columns, model.curvatures)
        b_curvature = model.curvatures.sum() + model.own[-1]
        weights = np.empty(len(sums), WEIGHT)
        weights["column"] = model.columns
        weights["start"] = model.z[:-1]
        weights["own"] = model.own[:-1]
        weights["mean"] = model.fit_intercept * sums / b_curvature
        weights["slope"] = model.gradient[:-1] - weights["mean"] * model.gradient[-1]
        weights["curvature"] = np.maximum(squares - weights["mean"] * sums, 0.0) + model.own[:-1]
        return weights, b_curvature


def _extrapolated(
    model: L1Model, weights: Array, history: list[tuple[Array, Array]]
) -> tuple[Array, Array]:
    """Return the mixture of the epochs whose moves cancel best, unless the last is better."""
    ws, scores = map(np.array, zip(*history, strict=True))
    moves = np.diff(ws, axis=0)
    system = moves @ moves.T
    system += _REGULARISATION * system.trace() * np.eye(len(system))
    shares = np.linalg.solve(system, np.ones(len(system)))
    shares /= shares.sum()

    def value(point: tuple[Array, Array]) -> float:
        w, point_scores = point
        step = w - weights["start"]
        centred = point_scores - weights["mean"] @ step
        square = model.curvatures @ centred**2 + weights["own"] @ step**2
        l1_change = (np.abs(w) - np.abs(weights["start"])).sum()
        return float(weights["slope"] @ step + square / 2 + model.l1 * l1_change)

    return min(history[-1], (shares @ ws[1:], shares @ scores[1:]), key=value)
