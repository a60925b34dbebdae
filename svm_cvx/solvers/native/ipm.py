"""`ipm`: an interior-point method for the hinge loss, with or without L1.

This file chooses the coordinates. ipm_iteration.py takes the steps, and ipm_system.py solves them.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from svm_cvx.data import arrays, clock
from svm_cvx.data.arrays import Array
from svm_cvx.kernels.gram import factorise
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.terms import Block
from svm_cvx.solvers.entry import ITERATION_LIMIT, Settings, Solver, hinge_only
from svm_cvx.solvers.native.ipm_iteration import iterate
from svm_cvx.solvers.native.reflection import gathering_offsets
from svm_cvx.solvers.scaling import fully_centred

MAX_SIDE = 5_000  # of the matrix that each iteration factors

_QR_SPEED = 4  # its matrix products make QR this many times as fast as a plain loop
_DENSE_WORK = 1e7  # multiplications in a dense step that cost less than SciPy's sparse calls


@np.errstate(all="ignore")
def run(instance: Instance, form: str, settings: Settings) -> Answer:
    """Solve the problem, in the span of the rows if they are fewer than the columns."""
    X = arrays.compact(instance.X)
    n, d = X.shape
    if d <= n and n * d * d <= _DENSE_WORK:
        X = arrays.dense(X)
    X, centre = fully_centred(instance, X)
    block = instance.terms.as_block(X)
    settings = settings.reporting_through(lambda answer: answer.uncentred(centre))

    if d <= n or instance.penalty.l1:  # no rotation of w would keep its L1 norm
        start = settings.start.point(centre) if settings.start else None
        answer = _on_columns(instance, block, start, settings)
        if settings.start and answer.status == ITERATION_LIMIT:  # a poor start can jam it
            answer = _on_columns(instance, block, None, settings)
    elif isinstance(X, np.ndarray) and n * n * d / _QR_SPEED <= clock.work_until(settings.deadline):
        # QR keeps the digits that X X' would lose, but takes five times as long and cannot stop.
        basis, coordinates = np.linalg.qr(X.T)
        in_span = replace(block, X=coordinates.T)
        answer = _in_coordinates(instance, in_span, None, settings, lambda a: basis @ a.weights)
    else:
        in_span = replace(block, X=factorise(arrays.dense(X @ X.T)))
        answer = _in_coordinates(
            instance, in_span, None, settings, lambda a: block.combine(a.alpha)[:-1]
        )
    return answer.uncentred(centre)


def _on_columns(
    instance: Instance, block: Block, start: Array | None, settings: Settings
) -> Answer:
    """Iterate on the columns as they are, or reflected if they could not be centred."""
    may_reflect = not instance.fit_intercept and isinstance(block.X, np.ndarray)
    reflect = gathering_offsets(block.X) if may_reflect and instance.ridge_only else None
    if reflect is None:
        return iterate(instance, block, start, settings)
    if start is not None:
        start = np.append(reflect(start[:-1]), start[-1])
    reflected = replace(block, X=reflect(block.X))
    return _in_coordinates(instance, reflected, start, settings, lambda a: reflect(a.weights))


def _in_coordinates(
    instance: Instance,
    block: Block,
    start: Array | None,
    settings: Settings,
    weights_of: Callable[[Answer], Array],
) -> Answer:
    """Iterate on rows in other coordinates. `weights_of` gives an answer's w in the first ones."""

    def restore(answer: Answer) -> Answer:
        return replace(answer, w=weights_of(answer))

    return restore(iterate(instance, block, start, settings.reporting_through(restore)))


def _too_large(instance: Instance) -> str | None:
    if min(instance.rows.n, instance.rows.d) > MAX_SIDE:
        return f"a problem with more than {MAX_SIDE:,} of both rows and columns"
    return None


ENTRY = Solver(
    name="ipm",
    run=run,
    forms=("primal",),
    takes_loss=hinge_only,
    takes_constraints=False,
    takes_penalty=False,
    own_objection=_too_large,
)
