"""Reading the exact zeros of an L1 penalty off an answer that has them only to a tolerance."""

from dataclasses import replace

import numpy as np

from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance

_NEGLIGIBLE = 1e-8  # of the largest effect, which is about a general solver's accuracy
_SMALL_EFFECT = 1e-3  # a weight that moves a margin by more is never taken for zero
_DOMINANCE = 10.0  # of the two factors whose product should vanish, the weight is this much smaller


def zero_weights(instance: Instance, answer: Answer) -> Answer:
    """Zero the weights that complementarity says are zero: those with |v_j| < l1_ratio."""
    w = answer.weights
    if instance.constraints:  # a weight that moves no margin may still be needed by a constraint
        effect = np.abs(w) / instance.units_near(w)[:-1]
    else:
        effect = np.abs(w) * instance.terms.column_scale

    if instance.beyond_rows:  # its share of v is not known
        is_zero = effect <= _NEGLIGIBLE * effect.max()
    else:
        depth_in_box = 1 - np.abs(instance.v_of(answer)) / instance.penalty.l1
        is_zero = (effect < depth_in_box / _DOMINANCE) & (effect < _SMALL_EFFECT)
    sparse = np.where(is_zero, 0.0, w)
    return replace(answer, w=sparse, b=answer.b + float((w - sparse) @ instance.rows.centre))
