"""The allowances for rounding in the two bounds. docs/rounding.md derives each function.

All rest on Higham's bound for a sum in any order: k roundings change it by at most about
k eps / 2 times the sum of its terms' sizes. Most charge a whole eps for each rounding, which covers
the terms of second order and the rounding of the allowance itself.
"""

from typing import Any

import numpy as np

from svm_cvx.core.terms import ONE, Segments
from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, EXTENDED_EPS, Array, Matrix, Numbers
from svm_cvx.kernels.values import TILE_COLUMNS

_SINGLE_OPERATIONS = 8  # roundings outside a sum: a loss's formula, a cost, the last few additions
_SCIP_EPSILON = 1e-9  # SCIP takes numbers that agree to this share for equal


def sum_error(longest_sum: Numbers, constraints: int) -> Numbers:
    """Bound the relative error of a sum over the terms, and of the balance of alpha with it."""
    return 2 * (longest_sum + constraints + _SINGLE_OPERATIONS) * EPS


def balance_error(imbalance: float, alpha_sum: float, longest_sum: int) -> float:
    """Bound by what share the heavier sign's alpha must still shrink for an exact balance.

    `imbalance` is the sum of alpha s, taken in extended precision.
    """
    measured = abs(imbalance) / alpha_sum if alpha_sum else 0.0
    return 3 * (measured + longest_sum * EXTENDED_EPS) + EPS  # the last is for centring x


def norm_factor(d: int) -> float:
    """Return the factor that raises a computed R(w) or R*(v) above the true one."""
    return 1 + (d + _SINGLE_OPERATIONS) * EPS


def margin_errors(magnitudes: Matrix, w: Array, b: Numbers, programs: Segments = ONE) -> Array:
    """Bound the error of each margin, given |X| for the centred rows."""
    used = (w != 0).sum(axis=-1)  # a weight of zero rounds nothing
    products = np.minimum(arrays.longest_row(magnitudes), used)
    roundings = products + 3  # centring x, shifting b, and adding b
    sizes = programs.products(magnitudes, np.abs(w)) + programs.spread(abs(b))
    return np.asarray(programs.spread(roundings * EPS) * sizes)


def class_score_errors(magnitudes: Matrix, w: Array, b: Array) -> Array:
    """Do the same for each score of the joint model, whose w has a row for each class."""
    roundings = arrays.longest_row(magnitudes) + 3
    return np.asarray(roundings * EPS * (magnitudes @ np.abs(w).T + np.abs(b)))


def target_errors(targets: Array, epsilon: float) -> Array:
    """Bound the error of each target s (y - offset) - epsilon of a regression."""
    return np.asarray(2 * EPS * (np.abs(targets) + epsilon))


def offset_errors(net_margins: Array, shifted_b: float) -> Array:
    """Bound what adding beta to a margin, and taking the targets' offset from b, can change."""
    return np.asarray(2 * EPS * (np.abs(net_margins) + abs(shifted_b)))


def mass_to_move(missed: float, total: float, n: int) -> float:
    """Bound how much alpha must still move, in all, to meet its prescribed totals exactly.

    `missed` is by how much it misses the computed totals, summed in extended precision.
    """
    return 2 * (missed + (n * EXTENDED_EPS + _SINGLE_OPERATIONS * EPS) * total)


def moved_mass_effect(mass: float, largest_score: float, largest_size: float) -> float:
    """Bound what moving that much alpha adds to the squared length of v, with a kernel."""
    return 2 * mass * largest_score + (mass * largest_size) ** 2


def flow_to_cancel(imbalance: float, total: float, n: int, classes: int) -> float:
    """Bound how much of a joint alpha must go, in all, so that each class balances exactly.

    `imbalance` is the sum of the classes' excesses in size, taken in extended precision. Half of it
    flows along paths, each of fewer steps than there are classes.
    """
    return classes * (imbalance / 2 + 2 * (n + classes) * EXTENDED_EPS * total)


def squared_after_moving(v_squared: float, mass: float, longest_row: float) -> float:
    """Bound the squared length of a joint v, once that much alpha is gone from two classes each."""
    return float(
        (1 + _SINGLE_OPERATIONS * EPS) * np.square(np.sqrt(v_squared) + 2 * mass * longest_row)
    )


def entry_errors(centred_sizes: Array, offset_sizes: Any, entry_error: float) -> Array:
    """Bound what rounded entries change in a sum of products with them.

    An entry errs by a share of its size before centring. The two arguments are the sum's size in
    the centred entries, and in the centre.
    """
    return np.asarray(entry_error * (centred_sizes + offset_sizes))


def largest_v(v: Array, v_size: Array, error: Numbers) -> Array:
    """Bound |v|, entry by entry, given the sizes of its terms and the sum's relative error."""
    return np.asarray(np.abs(v) + np.asarray(error)[..., None] * v_size)


def largest_extended_v(v: Array, v_size: Array, balance: float, longest_sum: int) -> Array:
    """Bound |v| where it was summed in extended precision, and then rounded to float64."""
    return largest_v((1 + EPS) * v, v_size, balance + longest_sum * EXTENDED_EPS)


def kernel_score_errors(
    weight_sizes: Array, errors: Array, sizes: Array, precision: Any, programs: Segments = ONE
) -> Array:
    """Bound the error of each entry of K weights, for each row of |weights|.

    `errors` and `sizes` are the Gram matrix's.
    """
    n: Numbers = len(sizes) if programs is ONE else programs.sizes
    additions = np.minimum(n, TILE_COLUMNS) + n // TILE_COLUMNS + 2  # within a tile, then across
    summing = (additions + 1) * (EPS if precision is np.float64 else EXTENDED_EPS) / 2
    in_values = programs.spread(programs.dot(weight_sizes, errors)) * errors
    in_sums = programs.spread(summing * programs.dot(weight_sizes, sizes)) * sizes
    return np.asarray(in_values + in_sums)


def narrowing_errors(scores: Array) -> Array:
    """Bound what rounding scores from extended precision to float64 changes."""
    return np.asarray(EPS * np.abs(scores))


def kernel_margin_errors(score_errors: Array, margins: Array) -> Array:
    """Bound the error of each margin, once b has been added to its score."""
    return np.asarray(score_errors + 2 * EPS * np.abs(margins))


def largest_squared_norm(
    *,
    weights: Array,
    scores: Array,
    score_errors: Array,
    sizes: Array,
    error: Numbers,
    eigenvalue_bound: float,
    programs: Segments,
) -> Array:
    """Bound u' K u for each row u of `weights`, given the computed scores K u and `sum_error`."""
    weight_sizes = np.abs(weights)
    computed = programs.dot(weights, scores)
    in_scores = score_errors + 2 * programs.spread(error) * np.abs(scores)
    first_order = programs.dot(weight_sizes, in_scores)
    second_order = (error * programs.dot(weight_sizes, sizes)) ** 2
    indefinite = 2 * eigenvalue_bound * programs.dot(weights, weights)
    return np.asarray(computed + first_order + second_order + indefinite)


def longest_squared(alpha: Array, sizes: Array, mass: float, error: float) -> float:
    """Bound the squared length of v without any kernel value, even after moving that much alpha."""
    return float((1 + 4 * error) * (alpha @ sizes + mass * sizes.max()) ** 2)


def count_factor(n: int, d: int) -> float:
    """Return the factor that raises a computed 0/1 objective above the true one."""
    return 1 + (n + d) * EPS


def trusted_bound(bound: float, tolerance: float) -> float:
    """Lower SCIP's bound, on a problem whose objective is of order 1, by its tolerances."""
    return max(bound * (1 - _SCIP_EPSILON) - tolerance, 0.0)


def least_slopes(alpha: Array, costs: Array, error: Numbers, mass: float) -> Array:
    """Bound cost - alpha and alpha from below, at the exactly feasible alpha that gave D."""
    doubt = error * alpha + mass
    return np.asarray(np.maximum([costs - alpha - doubt, alpha - doubt], 0.0))


def least_rises(in_loss: Array, in_alpha: Array, error: Numbers) -> Array:
    """Bound the sum of a change in cost * loss and one in alpha * margin from below."""
    return np.asarray(in_loss + in_alpha - 2 * error * (np.abs(in_loss) + np.abs(in_alpha)))


def missed_slopes(v: Array, slopes: Array) -> Array:
    """Bound the distance from each entry of v to the penalty's slope, which was rounded."""
    return np.asarray(np.abs(v - slopes) + _SINGLE_OPERATIONS * EPS * np.abs(slopes))


def left_by_inverse(G: Array, M: Array, sizes: Array) -> Array:
    """Bound |I - G M| times these sizes, where the entries of M were rounded once."""
    computed = np.abs(np.eye(len(G)) - G @ M) @ sizes
    return np.asarray(computed + (len(M) + 3) * EPS * (np.abs(G) @ (np.abs(M) @ sizes)))
