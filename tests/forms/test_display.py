"""A declaration prints the problem that it really is. The expected lines are written by hand."""

import math
import re

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from matplotlib.mathtext import MathTextParser

from svm_cvx import SVCProblem, declare
from svm_cvx.forms.notation import Notation
from tests.halved import Halved
from tests.support import LINE, MODELS, SIGNS, blobs

A = np.arange(6.0)


def lines(declaration):
    return [" ".join(line[12:].split()) for line in str(declaration).splitlines()]


def constrained(constraint, name="c"):
    problem = SVCProblem(*blobs(12, 6), constraints=lambda w, b: {name: constraint(w, b)})
    return declare(problem, "primal")


def assert_typesets(declaration):
    """matplotlib has a parser of its own for TeX, which knows formulas but no environments."""
    first, *rows, last = declaration.to_latex().splitlines()
    assert (first, last) == (r"\begin{aligned}", r"\end{aligned}")
    assert len(rows) == len(str(declaration).splitlines())
    for row in rows:
        assert row.isascii()
        formula = re.sub(r"(?<!\\)&", "", row.removesuffix(r" \\"))
        formula = re.sub(r"\\([lg]e) ", r"\\\1q ", formula).replace(r"\&", "")
        assert MathTextParser("path").parse(f"${formula}$").width > 0


@pytest.mark.parametrize(
    ("form", "model", "line"),
    [
        ("hinge", {}, "½‖w‖² + Σᵢ cᵢ max(0, 1 − mᵢ)"),
        ("dual", {}, "Σᵢ αᵢ − ½‖v‖²"),
        ("primal", {"C": math.inf}, "½‖w‖²"),
        ("primal", {"C": math.inf, "fit_intercept": False}, "yᵢ(xᵢ·w) ≥ 1 [margin]"),
        ("primal", {"C": 2, "sample_weight": [0, 1, 2, 3]}, "2 ≤ cᵢ ≤ 6"),
        ("primal", {"loss": "squared_hinge"}, "½‖w‖² + Σᵢ cᵢ ξᵢ²"),
        ("dual", {"loss": "squared_hinge"}, "Σᵢ cᵢ (uᵢ − uᵢ²/4) − ½‖v‖²"),
        ("primal", {"loss": "logistic"}, "½‖w‖² + Σᵢ cᵢ ln(1 + exp(−mᵢ))"),
        ("primal", {"loss": "exponential", "l1_ratio": 1}, "‖w‖₁ + Σᵢ cᵢ exp(−mᵢ)"),
        ("primal", {"loss": Halved()}, "½‖w‖² + Σᵢ cᵢ ln(1 + exp(−mᵢ))/2"),
        ("dual", {"loss": Halved()}, "αᵢ ≤ 0.5 cᵢ [upper]"),
        ("primal", {"loss": "zero_one"}, "yᵢ(xᵢ·w + b) ≥ 1 − Mᵢ zᵢ [margin]"),
        ("primal", {"l1_ratio": 0.2}, "0.4‖w‖² + 0.2‖w‖₁ + Σᵢ cᵢ ξᵢ"),
        ("dual", {"l1_ratio": 0.2}, "Σᵢ αᵢ − ‖e‖²/1.6"),
        ("dual", {"l1_ratio": 1}, "vⱼ ≥ −1 [v_lower]"),
        ("dual", {"kernel": "rbf"}, "Σᵢ αᵢ − ½ Σᵢ Σⱼ αᵢ αⱼ yᵢ yⱼ k(xᵢ, xⱼ)"),
        ("dual", {"kernel": "rbf", "gamma": 2}, "k(x, z) = exp(−2‖x − z‖²)"),
        ("hinge", {"kernel": "poly", "gamma": 2, "coef0": 1}, "φ(x)·φ(z) = (2 x·z + 1)³"),
        ("dual", {"kernel": np.inner}, "k(x, z) [the given kernel]"),
        ("dual", {"constraints": lambda w, b: [b <= 1]}, "Σᵢ αᵢ yᵢ = g·λ [balance]"),
        ("dual", {"constraints": lambda w, b: [w <= 1]}, "w ≤ 1 [constraint_0]"),
    ],
)
def test_the_model_shows(form, model, line):
    declaration = declare(SVCProblem(LINE, SIGNS, **model), form)
    assert line in lines(declaration)
    assert_typesets(declaration)


@pytest.mark.parametrize(
    ("constraint", "text"),
    [
        (lambda w, b: w >= 0, "w ≥ 0"),
        (lambda w, b: w[:3] - 2 * w[-1] <= -b, "w[0:3] − 2 w[5] ≤ −b"),
        (lambda w, b: w[::-1] / 3 - (w - 1) <= w, "w[5::−1]/3 − (w − 1) ≤ w"),
        (lambda w, b: w[[0, 2]] == [1, 2.5], "w[[0, 2]] = (1, 2.5)"),
        (lambda w, b: cp.vstack([w, w])[[0, 1], [5, 2]] <= 1, "vstack(w, w)[[0, 1], [5, 2]] ≤ 1"),
        (lambda w, b: cp.abs(1j * w + b) <= 1, "|(0+1j) w + b| ≤ 1"),
        (lambda w, b: A @ w + b <= 1e-7, "a₁·w + b ≤ 1e-07"),
        (lambda w, b: sp.eye_array(6) @ (w + 1) >= 0, "A₁ (w + 1) ≥ 0"),
        (lambda w, b: cp.sum_squares(w - A) <= A @ w, "‖w − a₁‖² ≤ a₁·w"),
        (lambda w, b: cp.multiply(A, w) <= cp.sqrt(b), "a₁ ∘ w ≤ b^(0.5)"),
        (lambda w, b: cp.norm(w) + cp.norm1(w) + cp.abs(b) <= 2, "‖w‖ + ‖w‖₁ + |b| ≤ 2"),
        (lambda w, b: cp.pnorm(w, 1.5) <= 2, "pnorm(w, p = 1.5) ≤ 2"),
        (lambda w, b: cp.quad_form(w, np.eye(6)) <= 2, "wᵀ A₁ w ≤ 2"),
        (lambda w, b: cp.sum_largest(w, 2) <= 2, "sum_largest(w, k = 2) ≤ 2"),
        (lambda w, b: cp.diag(w) >> 0, "diag_vec(w, k = 0) ⪰ 0"),
    ],
)
def test_a_constraint_shows(constraint, text):
    declaration = constrained(constraint)
    assert f"{text} [c]" in lines(declaration)
    assert_typesets(declaration)


@pytest.mark.parametrize("model", MODELS)
def test_every_constraint_is_printed_under_its_name(model):
    problem = SVCProblem(LINE, SIGNS, **MODELS[model])
    forms = problem._program.forms
    assert forms
    for form in forms:
        declaration = declare(problem, form)
        constraints = str(declaration).split("\nover")[0]
        assert re.findall(r"\[(.*)\]$", constraints, re.MULTILINE) == list(declaration.constraints)


def test_a_notebook_gets_the_latex():
    declaration = declare(SVCProblem(LINE, SIGNS), "dual")
    assert r"\sum_{i} \alpha_{i} y_{i} = 0" in declaration.to_latex()
    assert declaration._repr_latex_() == f"$$\n{declaration.to_latex()}\n$$"


def test_a_users_name_stays_text():
    declaration = constrained(lambda w, b: b <= 1, "5% $x_1$ }\\input{a}\n&")
    assert declaration.to_latex().count("\n") == 7
    assert (
        r"\text{[5}\%\text{ }\$\text{x}\_\text{1}\$\text{ }\}\backslash \text{input}\{\text{a}\}"
        r"\text{ }\&\text{]}"
    ) in declaration.to_latex()


def test_a_deeply_nested_constraint_is_written_once():
    def nested(w, b):
        for _ in range(40):
            b = cp.exp(b)
        return b <= 1

    assert "exp(" * 40 + "b" in Notation().constraint(nested(None, cp.Variable(name="b")))
