"""Deriving the w and the b that someone's answer leaves out."""

from collections.abc import Collection
from dataclasses import replace

from svm_cvx.certificate.evaluation import evaluate_given
from svm_cvx.core.answer import Answer
from svm_cvx.core.losses import ConvexLoss
from svm_cvx.core.program import Program
from svm_cvx.core.totals import best_offsets
from svm_cvx.errors import InvalidProblemError
from svm_cvx.runtime import clock
from svm_cvx.solving.intercept import best_intercept


def require_enough(program: Program, given: Collection[str]) -> None:
    """Refuse the parts of an answer, by name, unless the rest can be derived from them."""
    is_convex = isinstance(program.loss, ConvexLoss)
    follows_from_alpha = is_convex and program.penalty.l2 and not program.nonaffine_part
    if "w" not in given and not follows_from_alpha:
        raise InvalidProblemError("Pass w: for this problem it does not follow from alpha.")
    if "w" not in given and "alpha" not in given:
        raise InvalidProblemError(
            "Pass alpha." if program.features.kernel else "Pass w or alpha, or both."
        )
    if not is_convex and ("alpha" in given or "slack" in given):
        raise InvalidProblemError("The 0/1 loss has no alpha or slack to certify. Pass w and b.")


def b_follows_from_w(program: Program) -> bool:
    """The best b for a w follows from the margins, unless something else holds b."""
    is_held = program.is_joint or (program.constraints and program.constraints.involve_b)
    return isinstance(program.loss, ConvexLoss) and not is_held


def derived(program: Program, answer: Answer, given: Collection[str], tol: float) -> Answer:
    """Give an internal answer the w of its alpha and the best b, unless those are `given`."""
    if "w" not in given and not program.features.kernel:
        # The Lagrangian is stationary at this w.
        stationary = program.penalty.threshold(program.v_of(answer)) / program.penalty.l2
        answer = replace(answer, w=stationary)
    if "b" in given:
        return answer
    if program.totals:
        return best_offsets(program, answer, program.margins_at(answer)).answer
    if not (program.fit_intercept and b_follows_from_w(program)):
        return answer
    margins = evaluate_given(program, replace(answer, b=0.0), tol).margins
    return replace(answer, b=best_intercept(program, margins), b_was_rounded=False)


def from_alpha(program: Program, answer: Answer, given: Collection[str], tol: float) -> Answer:
    """Do the same, off the clock, for a registered function that gave no w."""
    began = clock.now()
    require_enough(program, given)
    if "b" not in given and program.fit_intercept and not b_follows_from_w(program):
        raise InvalidProblemError("Pass b: for this problem it does not follow from alpha.")
    answer = derived(program, answer, given, tol)
    clock.forget_since(began)
    return answer
