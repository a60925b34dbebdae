"""The feasible alpha from which `smo` starts."""

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance

_DUST = 1e-10  # of the largest alpha; an interior-point method leaves this where zero belongs


def first_alpha(instance: Instance, start: Answer | None) -> Array:
    """Return the start's alpha, or zero, made feasible."""
    signs = instance.signs
    costs = instance.costs
    if start is None and instance.alpha_total is None:
        return np.zeros(len(signs))
    alpha = np.clip(start.alpha, 0.0, costs) if start else np.zeros(len(signs))
    alpha[alpha < _DUST * arrays.largest(alpha)] = 0.0
    if instance.alpha_total is not None:
        for group in instance.sign_groups:
            _change_sum(alpha, costs, group, instance.total_by_sign - alpha[group].sum())
    elif instance.fit_intercept:
        imbalance = float(alpha @ signs)
        _change_sum(alpha, costs, np.flatnonzero(signs * imbalance > 0), -abs(imbalance))
    return np.asarray(alpha)


def _change_sum(alpha: Array, costs: Array, among: Array, change: float) -> None:
    """Change the sum through a few terms, so that the others stay at their bounds.

    From zero, both terms of a regression's row rise together, which leaves w at zero.
    """
    shares = alpha[among] / costs[among]
    if change < 0:
        order = among[np.argsort(shares, kind="stable")]
        alpha[order] = np.clip(np.cumsum(alpha[order]) + change, 0.0, alpha[order])
    else:
        order = among[np.argsort(-shares, kind="stable")]
        room = costs[order] - alpha[order]
        alpha[order] = costs[order] - np.clip(np.cumsum(room) - change, 0.0, room)
