"""An answer whose certificate fits in the time, where that of the solver's own would not.

Scoring n rows against the support vectors can take far longer than a time limit. A nu model has
nu n of them from its first step. Then an even sample of them stands for all, and the certificate
takes a lower bound that needs no kernel value.
"""

import math
from dataclasses import replace

import numpy as np

from svm_cvx.core.answer import Answer
from svm_cvx.core.program import Program
from svm_cvx.solvers.entry import GRACE, TIME_LIMIT, Settings


def within_time(program: Program, answer: Answer, settings: Settings, *, spent: float) -> Answer:
    """Return the answer, or a thinner one. Work of `spent` seconds is worth as many to prove."""
    used = np.flatnonzero(answer.alpha)
    seconds = len(used) * program.gram.seconds_for_a_row
    allowed = max(settings.seconds_left, 0.0) + max(GRACE, spent)
    if seconds <= allowed:
        return answer

    settings.ledger.is_late = True
    stride = math.ceil(seconds / GRACE)
    alpha = np.zeros(len(answer.alpha))
    for group in program.sign_groups:
        own = group[answer.alpha[group] > 0]
        kept = own[::stride]
        if len(kept):
            alpha[kept] = answer.alpha[kept] * (answer.alpha[own].sum() / answer.alpha[kept].sum())
    return replace(answer, alpha=alpha, is_thinned=True, status=TIME_LIMIT)
