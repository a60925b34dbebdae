"""How far apart two answers to one problem are."""

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.pipeline.packaging import row_signs
from svm_cvx.pipeline.solution import Solution, answer_of, record_of


@np.errstate(all="ignore")
def weight_distance(instance: Instance, answer: Answer, margins: Array, other: Solution) -> float:
    """Return the distance between two w, which with a kernel is in feature space.

    The first answer and its margins are stated ones, as a solution's are.
    """
    other_w = answer_of(other).w
    if answer.w is not None and other_w is not None:
        return float(np.linalg.norm(answer.w - other_w))
    # K (alpha y) is each row's x.w, so this needs no kernel values.
    signs = row_signs(instance)
    view = record_of(other).view
    other_products = view.products(record_of(other).margins, signs, other.b)
    changes = view.products(margins, signs, answer.b) - other_products
    square = (signs * (answer.alpha - other.alpha)) @ changes
    return float(np.sqrt(max(square, 0.0)))
