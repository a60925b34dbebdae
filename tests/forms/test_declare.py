import math

import cvxpy as cp
import numpy as np
import pytest

import svm_cvx
from svm_cvx import SVCProblem, declare
from tests.support import LINE, MODELS, OVERLAP, SIGNS, blobs


@pytest.mark.parametrize("form", ["primal", "hinge", "dual"])
def test_forms_are_in_the_users_units(form):
    declaration = declare(SVCProblem(OVERLAP + 10, SIGNS, 2), form)
    assert declaration.program.solve("CLARABEL") == pytest.approx(6.5)
    assert isinstance(declaration.program.objective, cp.Maximize) == (form == "dual")
    assert {*declaration.variables.values()} <= {*declaration.program.variables()}
    assert list(declaration.constraints.values()) == declaration.program.constraints
    if form == "dual":
        assert declaration.constraints["balance"].dual_value == pytest.approx(-11, abs=1e-4)
    else:
        assert declaration.variables["b"].value == pytest.approx(-11, abs=1e-4)


@pytest.mark.parametrize("solver", ["HIGHS", "PIQP"])
def test_the_hinge_form_survives_bound_propagation(solver):
    program = declare(SVCProblem([[-1], [1]], [0, 1]), "hinge").program
    assert program.solve(solver) == pytest.approx(0.5, abs=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        {"kernel": "rbf"},
        {"loss": "logistic"},
        {"l1_ratio": 1},
        {"sample_weight": np.arange(60) % 2},
    ],
)
def test_strong_duality(model):
    problem = SVCProblem(*blobs(), **model)
    primal, dual = (declare(problem, form).program.solve("CLARABEL") for form in ("primal", "dual"))
    assert primal == pytest.approx(dual, rel=1e-6)


def test_forms_that_do_not_exist_are_refused():
    with pytest.raises(svm_cvx.UnsupportedError, match="primal or dual"):
        declare(SVCProblem(LINE, SIGNS, math.inf), "hinge")
    with pytest.raises(svm_cvx.InvalidProblemError, match="Unknown form"):
        declare(SVCProblem(LINE, SIGNS), "lagrangian")
    assert declare(SVCProblem(LINE, SIGNS, loss="zero_one"), "primal").program.is_mixed_integer()


@pytest.mark.parametrize("model", MODELS)
def test_the_names_do_not_depend_on_the_shape_of_the_data(model):
    tall, wide = (SVCProblem(*blobs(*shape), **MODELS[model]) for shape in [(30, 3), (6, 40)])
    for form in tall._program.forms:
        first, second = declare(tall, form), declare(wide, form)
        assert list(first.variables) == list(second.variables)
        assert list(first.constraints) == list(second.constraints)


@pytest.mark.parametrize("shape", [(30, 3), (5, 40)])
def test_the_multiplier_of_v_is_w(shape):
    problem = SVCProblem(*blobs(*shape))
    dual = declare(problem, "dual")
    dual.program.solve("CLARABEL")
    np.testing.assert_allclose(
        dual.constraints["v"].dual_value, svm_cvx.solve(problem).w, atol=1e-4
    )


def test_a_users_constraint_may_take_a_name_from_another_form():
    problem = SVCProblem(
        LINE, SIGNS, constraints=lambda w, b: {"margins": w <= 0.5, "margin": b <= 9}
    )
    for form in ("primal", "hinge"):
        solution = svm_cvx.solve(problem, form=form, solver="clarabel", polish=False)
        assert solution.objective == pytest.approx(1.125)
