"""`compare` is a check on the certificate too, so a false certificate must make it disagree."""

from dataclasses import replace

import pytest

import svm_cvx
from svm_cvx.certificate import evaluation as settle
from svm_cvx.certificate.evaluation import evaluate
from tests.support import LINE, SIGNS

PROBLEM = svm_cvx.SVCProblem(LINE, SIGNS)


def compared_with_a_false_certificate(monkeypatch, **claims):
    def wrong(problem, tol, time_limit):
        return {"w": [2.0], "b": -4.0, "alpha": [0, 0.5, 0.5, 0], "status": "wrong"}

    def credulous(program, answer, tol):
        judged = evaluate(program, answer, tol)
        if answer.status != "wrong":
            return judged
        return replace(judged, certificate=replace(judged.certificate, **claims))

    svm_cvx.register_solver("wrong", wrong)
    monkeypatch.setattr(settle, "evaluate", credulous)
    return svm_cvx.compare(PROBLEM, forms=["primal"], solvers=["piqp", "wrong"])


@pytest.mark.parametrize(
    ("claims", "verdict"),
    [
        ({}, "agree: the optimum is 0.5"),
        ({"dual_objective": 2.0}, "lower bound exceeds another's upper bound"),
        ({"holds": True, "w_distance_bound": 1e-3}, "w differs between piqp and wrong"),
    ],
)
def test_the_verdict(claims, verdict, monkeypatch):
    comparison = compared_with_a_false_certificate(monkeypatch, **claims)
    assert comparison.agree == (not claims)
    assert verdict in repr(comparison)
