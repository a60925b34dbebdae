"""`Declaration.margins` and `Declaration.replace`."""

import cvxpy as cp
import numpy as np
import pytest

from svm_cvx import InvalidProblemError, SVCProblem, declare
from tests.support import LINE, SIGNS, blobs

PROBLEM = SVCProblem(LINE, SIGNS)


@pytest.mark.parametrize("form", ["primal", "hinge"])
@pytest.mark.parametrize("intercept", [True, False])
def test_margins_are_those_of_the_rows_with_a_cost(form, intercept):
    problem = PROBLEM.replace(fit_intercept=intercept, sample_weight=[1, 0, 1, 1])
    declaration = declare(problem, form)
    declaration.variables["w"].value = [2.0]
    if intercept:
        declaration.variables["b"].value = -1.0
    expected = [1, 5, 9] if intercept else [0, 6, 10]
    np.testing.assert_allclose(declaration.margins.value, expected)


def test_the_dual_has_no_margins():
    assert declare(PROBLEM, "dual").margins is None


def test_a_name_replaces_adds_or_removes_and_the_original_stays():
    primal = declare(PROBLEM, "primal")
    w, t = primal.variables["w"], cp.Variable(name="t")
    changes = {"margin": primal.margins >= 1, "cap": w <= t, "slack": None}
    changed = primal.replace(objective=cp.sum_squares(w) + t, constraints=changes)
    assert list(changed.constraints) == ["margin", "cap"]
    assert list(changed.variables) == ["w", "b", "t"]
    assert changed.program.solve("CLARABEL") == pytest.approx(2)
    assert list(primal.constraints) == ["margin", "slack"]
    assert primal.program.solve("CLARABEL") == pytest.approx(0.5)


def test_a_bare_expression_keeps_the_sense():
    dual = declare(PROBLEM, "dual")
    doubled = dual.replace(objective=2 * dual.program.objective.expr)
    assert doubled.program.solve("CLARABEL") == pytest.approx(1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda w: {"objective": -cp.norm(w)}, "objective is not convex"),
        (lambda w: {"objective": cp.Maximize(cp.norm(w))}, "objective is not convex"),
        (lambda w: {"objective": "small"}, "real CVXPY scalar"),
        (lambda w: {"objective": np.nan * w[0]}, "NaN"),
        (lambda w: {"constraints": {"far": cp.norm(w) >= 1}}, "'far' is not convex"),
        (lambda w: {"constraints": {"truth": True}}, "'truth' is True"),
        (lambda w: {"constraints": {"slak": None}}, "no constraint 'slak'"),
        (lambda w: {"constraints": [w >= 0]}, "must be a dict"),
        (lambda w: {"objective": cp.Variable(name="z", integer=True)}, "'z' takes whole numbers"),
    ],
)
def test_a_bad_change_is_refused_by_name(change, cause):
    primal = declare(PROBLEM, "primal")
    with pytest.raises(InvalidProblemError, match=cause):
        primal.replace(**change(primal.variables["w"]))


def test_a_changed_declaration_prints_what_it_now_is():
    problem = SVCProblem(*blobs(6, 5), constraints=lambda w, b: {"old": np.arange(5) @ w <= 1})
    primal = declare(problem, "primal")
    w = primal.variables["w"]
    changes = {"margin": primal.margins - cp.norm(w) >= 1, "slack": None}
    changed = primal.replace(objective=np.ones(5) @ w, constraints=changes)
    assert str(changed).splitlines() == [
        "minimise    a₂·w",
        "subject to  Y X w + y b − ‖w‖ ≥ 1   [margin]",  # noqa: RUF001
        "            a₁·w ≤ 1                [old]",
        "over        w ∈ ℝ⁵, b ∈ ℝ",  # noqa: RUF001
        "where       cᵢ = 1",
        "            a₁ ∈ ℝ⁵                 [constant]",
        "            a₂ ∈ ℝ⁵                 [constant]",
    ]
