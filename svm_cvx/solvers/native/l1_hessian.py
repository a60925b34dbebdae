"""Minimising an `L1Model` with its Hessian at hand, which is indifferent to conditioning.

While no weight changes sign, the L1 term is linear and the signs are bounds. That is the problem
that `smo` solves on each block, by coordinate steps and Newton steps in turn.
"""

from functools import partial

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.model.terms import Block, Terms
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.native.l1_model import L1Model
from svm_cvx.solvers.native.smo_block import BlockSolver, Box

_ACCURACY = 1e-3  # of the worst violation; more digits cost little beside the Hessian
_STEPS = 100_000  # of the block solver, which is enough for several of its Newton steps
_STEPS_PER_WEIGHT = 1_000  # on top of those; some tens are usual
_ORTHANTS = 4  # that one step may visit; the next step changes any further signs


def minimise_with_hessian(model: L1Model, terms: Terms, settings: Settings) -> Array:
    """Return a better z."""
    size = len(model.columns) + model.fit_intercept
    hessian = terms.total(partial(_block_hessian, model.columns), model.curvatures)[:size, :size]
    hessian.flat[:: size + 1] += model.own[:size]
    # In these units the Hessian's diagonal is 1.
    units = 1 / np.sqrt(hessian.diagonal())
    hessian *= units
    hessian *= units[:, None]
    # The block solver's tolerances are absolute, so the worst violation is made about 1 too.
    worst = (model.violations[:size] * units).max()
    start = model.z[:size] / units / worst
    slopes = model.gradient[:size] * units / worst
    is_weight = np.arange(size) < len(model.columns)
    l1 = model.l1 * units * is_weight / worst

    solver = BlockSolver(settings, sums=0, steps=_STEPS + _STEPS_PER_WEIGHT * size)
    step = np.zeros(size)
    signs = np.zeros(size)
    for _ in range(_ORTHANTS):
        previous = signs
        signs = is_weight * np.where(step != -start, np.sign(start + step), -np.sign(slopes))
        if previous.any() and not ((signs != previous) & (np.abs(slopes) > l1)).any():
            break
        box = Box(
            low=np.where(is_weight & (signs >= 0), -start, -np.inf),
            high=np.where(is_weight & (signs <= 0), -start, np.inf),
            beta=step,
            gradient=-slopes - l1 * signs,
        )
        solver.solve(hessian, box, _ACCURACY, finish=True)
        slopes = -box.gradient - l1 * signs

    z = model.z.copy()
    z[:size] = (start + step) * worst * units
    return np.asarray(z)


def _block_hessian(columns: Array, block: Block, curvatures: Array) -> Array:
    if not arrays.is_sparse(block.X) or 2 * len(columns) <= block.X.shape[1]:
        return arrays.weighted_gram(arrays.take_columns(block.X, columns), curvatures)
    # Copying most of a sparse X would cost more than the columns that are not needed.
    with_b = np.append(columns, -1)
    return np.asarray(arrays.weighted_gram(block.X, curvatures)[np.ix_(with_b, with_b)])
