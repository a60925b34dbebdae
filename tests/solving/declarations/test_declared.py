"""`solve` and `compare` on a declaration."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.lin_ops import lin_utils
from cvxpy.reductions.solvers.conic_solvers.scs_conif import SCS

import svm_cvx
from svm_cvx import SVCProblem, UnsupportedError, declare, solve
from tests.support import LINE, OVERLAP, SIGNS, blobs, solved_at_once

X, Y = blobs(60, 4)
NEW_ROWS, _ = blobs(20, 4, seed=1)
PROBLEM = SVCProblem(X, Y)


def robust(radius=0.2):
    primal = declare(PROBLEM, "primal")
    w, _, slack = primal.variables.values()
    return primal.replace(constraints={"margin": primal.margins - radius * cp.norm(w) >= 1 - slack})


@pytest.mark.parametrize("solver", ["auto", "clarabel", "ecos", "scs"])
def test_the_robust_svm_is_certified_at_the_optimum_of_plain_cvxpy(solver):
    w, b = cp.Variable(4), cp.Variable()
    loss = cp.sum(cp.pos(1 - (Y[:, None] * X) @ w - Y * b + 0.2 * cp.norm(w)))
    optimum = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + loss)).solve("CLARABEL")
    solution = solve(robust(), solver=solver)
    assert (solution.status, solution.form) == ("certified", "primal")
    assert solution.objective == pytest.approx(optimum, rel=1e-6)
    np.testing.assert_allclose(solution.w, w.value, atol=1e-3)
    np.testing.assert_allclose(solution.margins, Y * (X @ solution.w + solution.b))


def test_its_certificate_is_a_proof_that_survives_a_pickle():
    solution = pickle.loads(pickle.dumps(solve(declare(PROBLEM, "dual"))))
    proof, known = solution.certificate, solve(PROBLEM, tol=1e-10).certificate
    assert (solution.status, proof.holds, proof.independent) == ("certified", True, True)
    assert proof.dual_objective <= known.primal_objective
    assert proof.primal_objective >= known.dual_objective


@pytest.mark.parametrize("form", ["primal", "hinge", "dual"])
@pytest.mark.parametrize(
    "model",
    [
        {},
        {"kernel": "rbf"},
        {"kernel": "poly", "degree": 2, "coef0": 1.0},
        {"loss": "squared_hinge", "fit_intercept": False},
        {"l1_ratio": 0.5, "constraints": lambda w, b: [w <= 0.5]},
    ],
)
def test_an_unchanged_declaration_predicts_as_the_certified_answer(form, model):
    labels = np.where(Y > 0, "yes", "no")
    problem = SVCProblem(X, labels, sample_weight=np.arange(60) % 3, **model)
    certified, declared = solve(problem, tol=1e-9), solve(declare(problem, form), tol=1e-8)
    scores = certified.decision_function(NEW_ROWS)
    np.testing.assert_allclose(declared.decision_function(NEW_ROWS), scores, atol=1e-4)
    np.testing.assert_allclose(declared.margins, certified.margins, atol=1e-4)
    np.testing.assert_allclose(declared.alpha, certified.alpha, atol=1e-3)
    assert list(declared.predict(NEW_ROWS)) == list(certified.predict(NEW_ROWS))


def test_a_kernel_model_follows_a_changed_objective():
    """Doubling the penalty is halving C, and then the margins' multipliers do not give w."""
    problem = SVCProblem(X, Y, kernel="rbf")
    primal = declare(problem, "primal")
    w, _, slack = primal.variables.values()
    changed = solve(primal.replace(objective=cp.sum_squares(w) + cp.sum(slack)), tol=1e-8)
    expected = solve(problem.replace(C=0.5), tol=1e-9).decision_function(NEW_ROWS)
    np.testing.assert_allclose(changed.decision_function(NEW_ROWS), expected, atol=1e-3)


def test_solve_gives_the_variables_values_and_compare_does_not():
    primal = declare(SVCProblem(LINE, SIGNS), "primal")
    t = cp.Variable(name="t", nonneg=True)
    changed = primal.replace(
        primal.program.objective.expr + t, {"high": primal.variables["w"] >= 3 - t}
    )
    assert svm_cvx.compare(changed).agree
    assert t.value is None
    solution = solve(changed)
    assert t.value == pytest.approx(2, abs=1e-4)
    assert solution.multipliers["high"] == pytest.approx([1], abs=1e-4)


def test_an_optimal_that_is_not_is_uncertified():
    with pytest.warns(svm_cvx.UncertifiedWarning, match="scs said 'optimal'"):
        solution = solve(robust(), solver="scs", solver_options={"eps_abs": 0.1, "eps_rel": 0.1})
    assert solution.status == "uncertified"
    assert solution.objective != pytest.approx(solve(robust()).objective, rel=1e-5)


@pytest.mark.parametrize("solver", ["piqp", "highs"])
def test_the_product_that_cvxpy_bounds_wrongly_is_solved_rightly(solver):
    hinge = declare(PROBLEM, "hinge")
    w, b, _ = hinge.variables.values()
    objective = cp.sum_squares(w) / 2 + cp.sum(cp.pos(1 - cp.multiply(Y, X @ w + b)))
    solution = solve(hinge.replace(objective, {"margins": None}), solver=solver, tol=1e-5)
    assert solution.objective == pytest.approx(solve(PROBLEM).objective, rel=1e-6)


def test_a_registered_cvxpy_solver_runs_it_if_it_has_the_cones():
    class Mine(SCS):
        def name(self):
            return "MINE"

    def options(tol, time_limit):
        return {"eps": tol / 1e3}

    svm_cvx.register_solver("flat", "CLARABEL")
    svm_cvx.register_solver("mine", Mine(), cones=["second-order"], options=options)
    svm_cvx.register_solver("function", lambda *_: {})
    table = svm_cvx.compare(robust()).table.set_index("solver")
    assert set(table.index) - {"ecos"} == {"clarabel", "scs", "mine"}
    assert set(table["status"]) == {"certified"}
    with pytest.raises(UnsupportedError, match="second-order cone"):
        solve(robust(), solver="flat")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"solver": "ipm"}, "needs a CVXPY solver"),
        ({"solver": "libsvm"}, "needs a CVXPY solver"),
        ({"form": "dual"}, "is the primal form"),
        ({"reduce": True}, "cannot be collapsed"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(options, cause):
    with pytest.raises(UnsupportedError, match=cause):
        solve(robust(), **options)


def test_what_cannot_be_checked_or_cannot_predict_is_refused():
    with pytest.raises(UnsupportedError, match="0/1 loss is not convex"):
        solve(declare(SVCProblem(LINE, SIGNS, loss="zero_one"), "primal"))
    primal = declare(PROBLEM, "primal")
    with pytest.raises(svm_cvx.InvalidProblemError, match="no longer uses w"):
        solve(primal.replace(cp.sum(primal.variables["slack"]), {"margin": None}))
    with pytest.raises(svm_cvx.InvalidProblemError, match="'cap' has no value"):
        solve(primal.replace(constraints={"c": primal.variables["w"] <= cp.Parameter(name="cap")}))


@pytest.mark.parametrize("solver", ["auto", "scs"])
def test_an_infeasible_one_says_so(solver):
    primal = declare(SVCProblem(OVERLAP, SIGNS), "primal")
    with pytest.raises(svm_cvx.InfeasibleError, match="infeasible"):
        solve(primal.replace(constraints={"slack": primal.variables["slack"] == 0}), solver=solver)


def test_a_solvers_word_alone_raises_no_infeasible_error():
    primal = declare(SVCProblem(LINE, SIGNS), "primal")
    far = primal.replace(constraints={"far": cp.log(primal.variables["w"]) >= 40})
    with pytest.raises(svm_cvx.SolverFailedError, match="not proved"):
        solve(far, solver="clarabel")


def test_an_unbounded_one_says_so():
    primal = declare(PROBLEM, "primal")
    with pytest.raises(svm_cvx.SolverFailedError, match="unbounded, and that is proved"):
        solve(
            primal.replace(
                cp.sum(primal.variables["slack"]), {"slack": None, "b": primal.variables["w"] >= 0}
            )
        )


def test_a_comparison_agrees_only_where_a_row_is_certified():
    comparison = svm_cvx.compare(robust())
    assert comparison.agree
    assert "3 of 3 rows are certified" in repr(comparison)
    loose = {"scs": {"eps_abs": 0.1, "eps_rel": 0.1}}
    assert not svm_cvx.compare(robust(), solvers=["scs"], solver_options=loose).agree


def test_a_solution_with_no_alpha_pickles_and_can_be_a_start():
    hinge = declare(PROBLEM, "hinge")
    objective = cp.sum_squares(hinge.variables["w"]) / 2 + cp.sum(cp.pos(1 - hinge.margins))
    solution = pickle.loads(pickle.dumps(solve(hinge.replace(objective, {"margins": None}))))
    assert np.isnan(solution.alpha).all()
    assert solved_at_once(PROBLEM, start=solution).objective == pytest.approx(solution.objective)


def test_a_process_that_unpickles_one_gives_none_of_its_numbers_again(monkeypatch):
    declaration = robust()
    stored = pickle.dumps(declaration)
    monkeypatch.setattr(lin_utils.ID_COUNTER, "count", declaration.variables["w"].id)
    loaded = pickle.loads(stored)
    assert cp.Variable().id > max(constraint.id for constraint in loaded.constraints.values())
