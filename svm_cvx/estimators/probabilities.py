"""Each class's probability, from log odds: the logistic loss's scores, or calibrated ones."""

from itertools import combinations

import numpy as np
from scipy.special import expit, log_expit, softmax

from svm_cvx.data.arrays import Array

LEAST_OF_A_PAIR = 1e-7  # LIBSVM's floor on a pair's probability, which keeps the coupling regular
_ENTRIES_AT_ONCE = 2**22  # of the rows' linear systems; 32 MB


def probabilities(scores: Array, classes: int, multiclass: str) -> Array:
    """Return a column for each class, given a column of scores for each binary problem."""
    if classes == 2:
        return np.asarray(expit(scores * [-1, 1]))
    if multiclass == "ovr":
        return np.asarray(softmax(log_expit(scores), axis=1))
    step = 1 + _ENTRIES_AT_ONCE // classes**2
    return np.vstack([_coupled(scores[i : i + step], classes) for i in range(0, len(scores), step)])


def calibrated(scores: Array, sigmoids: Array) -> Array:
    """Apply Platt's sigmoids to the one score of two classes, or to the score of each of more."""
    slopes, intercepts = sigmoids
    log_odds = -(slopes * scores.reshape(len(scores), len(slopes)) + intercepts)
    return probabilities(log_odds, max(len(slopes), 2), "ovr")


def _coupled(scores: Array, classes: int) -> Array:
    """Find the p that best agrees with the pairs, by method 2 of Wu, Lin and Weng (2004).

    If r_ij is the probability of class i in the pair (i, j), then p minimises the sum of
    (r_ji p_i - r_ij p_j)² subject to sum(p) = 1. Its optimality conditions are a linear system.
    """
    system = np.zeros((len(scores), classes + 1, classes + 1))
    for score, (i, j) in zip(scores.T, combinations(range(classes), 2), strict=True):
        r_ji = np.clip(expit(score), LEAST_OF_A_PAIR, 1 - LEAST_OF_A_PAIR)
        r_ij = 1 - r_ji
        system[:, i, i] += r_ji**2
        system[:, j, j] += r_ij**2
        system[:, i, j] = system[:, j, i] = -r_ji * r_ij
    system[:, :-1, -1] = system[:, -1, :-1] = 1
    right_side = np.append(np.zeros(classes), 1.0)
    p = np.linalg.solve(system, right_side)[:, :-1]
    return np.asarray(np.clip(p, 0, 1))  # which only rounding can leave
