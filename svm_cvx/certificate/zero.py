"""The two ways in which an optimum can be zero, where no relative gap can be small.

A regression's is zero if a flat tube holds every row. That is a model, and is proved in exact
arithmetic. That of nu-SVC or one class is zero if w is. That is no model, and is refused.
"""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from svm_cvx.certificate.dual_point import feasible_dual_point
from svm_cvx.core.answer import Answer
from svm_cvx.core.program import Program
from svm_cvx.core.solution import Certificate
from svm_cvx.core.terms import Block
from svm_cvx.errors import InvalidProblemError

_VANISHED = 1e-9  # of what an entry of v could be; rounding leaves a gap near 1e-6 for a w so short
# Where the hulls only touch, v falls as the root of a solver's accuracy, and gets no further.
_FADED = 1e-6


def attains_zero(program: Program, answer: Answer) -> bool:
    """Say whether P is exactly 0 at this answer, and so optimal."""
    model = program.model
    if not model.y_range or answer.beta.any() or answer.b_was_rounded:
        return False
    b = answer.b + model.offset
    if (answer.alpha if answer.w is None else answer.w).any() or not math.isfinite(b):
        return False
    lowest, highest = map(Fraction, model.y_range)
    reach = Fraction(model.epsilon)
    holds_all = highest - reach <= Fraction(b) <= lowest + reach
    return holds_all and (not program.constraints or _is_free(program, b))


def flat_fit(program: Program) -> Answer | None:
    """Return an answer with w = 0 at which P is exactly 0, if one is found."""
    model = program.model
    if not model.y_range:
        return None
    lowest, highest = model.y_range
    tube_width = 2 * model.epsilon
    if highest - lowest > 2 * tube_width:  # far beyond what rounding could explain
        return None

    middle = lowest + (highest - lowest) / 2
    for b in (middle, 0.0) if program.fit_intercept else (0.0,):
        w = None if program.features.kernel else np.zeros(program.rows.d)
        flat = model.internal(Answer(w=w, b=b, alpha=None, beta=np.zeros(len(program.g))))
        flat = replace(flat, alpha=program.terms.zeros(), multipliers=program.zero_multipliers())
        if attains_zero(program, flat):
            return flat
    return None


def require_nonzero_w(
    program: Program, answer: Answer, certificate: Certificate, *, tried_all: bool = False
) -> None:
    """Raise if the lower bound shows that the optimal w is zero, or too short to tell from it.

    The optimum is minus half the squared length of that w, so D bounds the length, and a negative P
    shows that it is not zero. Once a solve has `tried_all` its attempts, a looser bound will do.
    """
    if not program.may_vanish or certificate.primal_objective < 0:
        return
    length = math.sqrt(max(-2 * certificate.dual_objective, 0.0))
    if not _has_vanished(program.as_answered(answer), answer, length, tried_all):
        return
    raise InvalidProblemError(
        f"The optimal w is zero, or too short to tell from zero: its length is at most "
        f"{_rounded_up(length):.2g}. {program.model.without_margin}"
    )


def _has_vanished(program: Program, answer: Answer, length: float, tried_all: bool) -> bool:
    assert program.totals
    if program.features.kernel:  # which gives only the square of the length
        sizes = program.gram.sizes[program.costs > 0]
        return bool(length <= _FADED * program.totals.total * np.median(sizes))
    # Columns can differ in their units, so each entry of v is judged by its own.
    alpha = feasible_dual_point(program, answer).alpha(program.terms.as_block(), answer.alpha)
    v = program.terms.total(Block.combine, alpha)[:-1]
    share = _FADED if tried_all else _VANISHED
    return bool((np.abs(v) <= share * program.totals.total * program.terms.column_scale).all())


def _rounded_up(length: float) -> float:
    """Raise a bound by more than printing it to two digits can lower it."""
    return 1.05 * length


def _is_free(program: Program, b: float) -> bool:
    """Say whether w = 0 and this b meet the constraints, at no penalty."""
    constraints = program.constraints
    assert constraints
    if constraints.u or program.least_objective < 0:
        return False
    for slope, limit, equal in zip(
        constraints.on_b, constraints.h, constraints.equality, strict=True
    ):
        excess = Fraction(slope) * Fraction(b) - Fraction(limit)
        if excess > 0 or (equal and excess):
            return False
    z = np.append(np.zeros(program.rows.d), b)
    if any(not (excess <= 0).all() for excess, _ in constraints.measure_nonlinear(z)):
        return False
    if constraints.penalty is None:
        return True
    return bool(constraints.penalty_at(z[:-1], b).value == 0)
