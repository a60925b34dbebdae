"""How far apart two answers to one problem are."""

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.model.answer import Answer
from svm_cvx.pipeline.solution import Solution, answer_of


@np.errstate(all="ignore")
def weight_distance(signs: Array, answer: Answer, margins: Array, other: Solution) -> float:
    """Return the distance between two answers' w, which with a kernel is in feature space."""
    other_w = answer_of(other).w
    if answer.w is not None and other_w is not None:
        return float(np.linalg.norm(answer.w - other_w))
    # K (alpha y) is the score less b, so this needs no kernel values.
    scores = signs * (margins - other.margins) - (answer.b - other.b)
    square = (signs * (answer.alpha - other.alpha)) @ scores
    return float(np.sqrt(max(square, 0.0)))
