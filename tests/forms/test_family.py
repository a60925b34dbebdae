"""The declarations of the other models: what they print, and what they solve to."""

import cvxpy as cp
import numpy as np
import pytest

from svm_cvx import declare, solve
from tests.family import KINDS, RBF, assert_brackets, plain_optimum, problem_of, some_weights

FORMS = ("primal", "hinge", "dual")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("model", [{}, RBF])
def test_a_declaration_is_the_model_in_the_users_units(kind, form, model):
    problem = problem_of(kind, 30, sample_weight=some_weights(30), **model)
    optimum, scores = plain_optimum(problem)
    declaration = declare(problem, form)
    solution = solve(declaration)
    assert solution.status == "certified"
    assert declaration.program.value == pytest.approx(optimum, rel=1e-6)
    np.testing.assert_allclose(solution.decision_function(problem.X), scores, atol=1e-3)
    np.testing.assert_allclose(solution.slack, solve(problem).slack, atol=1e-3)
    if form != "dual":
        counted = problem.costs > 0
        np.testing.assert_allclose(declaration.margins.value, solution.margins[counted], atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "form", "model", "lines"),
    [
        ("svr", "primal", {}, ["½‖w‖² + Σᵢ cᵢ (ξᵢ + ξᵢ*)", "yᵢ − (xᵢ·w + b) ≤ ε + ξᵢ ", "ε = 0.3"]),
        ("svr", "hinge", {}, ["Σᵢ cᵢ max(0, |rᵢ| − ε)", "rᵢ = yᵢ − (xᵢ·w + b)"]),
        ("svr", "dual", {}, ["Σᵢ yᵢ (αᵢ − αᵢ*) − ε Σᵢ (αᵢ + αᵢ*) − ½‖v‖²", "Σᵢ (αᵢ − αᵢ*) = 0"]),
        ("svr", "dual", RBF, ["(αᵢ − αᵢ*)(αⱼ − αⱼ*) k(xᵢ, xⱼ)", "α ∈ ℝ⁵⁰, α* ∈ ℝ⁵⁰\n"]),
        ("svr", "dual", {"quantile": 0.9}, ["αᵢ* ≤ cᵢ*", "cᵢ = 1.26", "cᵢ* = 0.14"]),
        (
            "svr",
            "dual",
            {"l1_ratio": 1.0, "constraints": lambda w, b: [b <= 1]},
            ["= g·λ", "vⱼ ≤ 1"],
        ),
        ("squared", "primal", {"fit_intercept": False}, ["(ξᵢ² + (ξᵢ*)²)", "yᵢ − (xᵢ·w) ≤"]),
        ("squared", "dual", {}, ["Σᵢ (αᵢ²/cᵢ + (αᵢ*)²/cᵢ)/4"]),
        ("nu_svr", "primal", {}, ["+ ν ε Σᵢ cᵢ + Σᵢ", "ε ≥ 0", "ν = 0.4"]),
        ("nu_svr", "dual", {}, ["Σᵢ (αᵢ + αᵢ*) ≤ ν Σᵢ cᵢ"]),
        ("nu_svc", "primal", {}, ["− ν ρ Σᵢ cᵢ + Σᵢ cᵢ ξᵢ", "yᵢ(xᵢ·w + b) ≥ ρ − ξᵢ"]),
        ("nu_svc", "dual", {}, ["maximise    −½‖v‖²", "Σᵢ αᵢ = ν Σᵢ cᵢ"]),
        ("one_class", "hinge", RBF, ["max(0, ρ − mᵢ)", "mᵢ = φ(xᵢ)·w "]),
        ("one_class", "dual", RBF, ["−½ Σᵢ Σⱼ αᵢ αⱼ k(xᵢ, xⱼ)"]),
    ],
)
def test_it_prints_as_in_the_textbook(kind, form, model, lines):
    declaration = declare(problem_of(kind, **model), form)
    for line in lines:
        assert line in str(declaration)
    assert declaration.to_latex().isascii()


def test_the_star_is_raised_in_latex():
    assert r"\alpha_{i}^{*}" in declare(problem_of("svr"), "dual").to_latex()


def test_a_changed_regression_is_solved_and_printed():
    problem = problem_of("svr")
    primal = declare(problem, "primal")
    changed = primal.replace(constraints={"band": cp.abs(primal.margins) <= 2.2})
    assert np.abs(solve(changed).margins).max() == pytest.approx(2.2, abs=1e-5)
    assert "[band]" in str(changed)
    assert "Y X w" not in str(changed)


def test_a_variable_of_the_users_may_be_called_epsilon():
    def penalty(w, b):
        epsilon = cp.Variable(name="epsilon")
        return cp.sum_squares(w - epsilon) + cp.square(epsilon - 1)

    problem = problem_of("svr", penalty=penalty)
    assert_brackets(solve(problem).certificate, plain_optimum(problem)[0])
