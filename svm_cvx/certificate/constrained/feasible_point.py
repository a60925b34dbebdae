"""A point near the answer that meets affine constraints and any hard margin, and its loss."""

import math

import numpy as np

from svm_cvx.certificate import rounding
from svm_cvx.certificate.bounds import shifts_of
from svm_cvx.certificate.constrained import allowances
from svm_cvx.certificate.constrained.existence import MAX_ENTRIES
from svm_cvx.certificate.constrained.polyhedron import Enclosure, onto_polyhedron
from svm_cvx.core.answer import Answer
from svm_cvx.core.constraints.translation import AffineRows
from svm_cvx.core.losses import HardMargin
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, RowVector
from svm_cvx.data.centring import shift_intercept

_NEAR_MARGIN = 0.01  # terms of a hard margin up to this distance from it count as constraints


def hard_margin_rows(program: Program, answer: Answer) -> tuple[AffineRows | None, RowVector]:
    """Return the terms near a hard margin as rows on (w, b), and a mark on each of them."""
    terms = program.terms
    if not isinstance(program.loss, HardMargin):
        return None, None

    def is_near(block: Block, margins: Array) -> Array:
        return np.asarray(~(margins >= block.targets + _NEAR_MARGIN) & (block.costs > 0))

    near = terms.map(is_near, terms.margins(answer.weights, answer.b), read_X=False)
    count = terms.total(lambda _, near: int(near.sum()), near, read_X=False)
    if count * terms.d > MAX_ENTRIES and not terms.rows.in_memory:
        return None, None
    block, _ = terms.originals(near)
    rows = AffineRows(
        G=-block.margin_matrix(program.fit_intercept),
        h=-block.targets,
        equality=np.zeros(count, bool),
        owners=["margin"] * count,
    )
    return rows, near


def onto_constraints(program: Program, answer: Answer, hard: AffineRows | None) -> Enclosure | None:
    """Move (w, b) onto all those rows, if possible without the weights that are zero."""
    assert program.constraints
    rows = program.constraints.all_rows
    rows = rows.joined(hard) if hard else rows
    z = np.append(answer.weights, answer.b)
    units = program.units_near(answer.weights)
    may_move = np.append(answer.weights != 0, True)
    point = onto_polyhedron(rows, z, units * may_move, program.rows.centre)
    return (
        point if point or may_move.all() else onto_polyhedron(rows, z, units, program.rows.centre)
    )


def paid_within(program: Program, point: Enclosure, is_met: RowVector) -> float:
    """Bound the loss in a box around (w, b), for centred rows. Terms marked `is_met` pay 0."""
    loss = program.convex_loss
    w, b = point.middle[:-1], point.middle[-1]
    stated_b = shift_intercept(b, w, -program.rows.centre)
    shifts = shifts_of(program, Answer(w=w, b=stated_b, alpha=None))

    def total_paid(block: Block, is_met: Array | None) -> float:
        magnitudes = arrays.magnitudes(block.X)
        change = allowances.largest_change(magnitudes @ point.radii[:-1] + point.radii[-1])
        lowest = block.margins(w, b) - rounding.margin_errors(magnitudes, w, b) - change
        if shifts:
            _, errors = shifts.net(block, lowest, np.zeros_like(lowest))
            lowest -= errors
        if is_met is not None:
            lowest = np.where(is_met, np.inf, lowest)
        is_feasible = loss.feasible_scale(block, lowest) == 1
        return loss.for_proof.paid(block, lowest).sum() if is_feasible else math.inf

    return float(program.terms.total(total_paid, is_met))
