"""`solve`, `certify`, `declare`, `compare` and `benchmark` on programs in plain CVXPY."""

import math
import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import svm_cvx
from svm_cvx import InvalidProblemError, UnsupportedError, certify, solve
from tests.support import blobs, cancer, solved_at_once

X, Y = blobs(80, 4)


def svm(loss=lambda m, w: cp.pos(1 - m), constraints=lambda w: [], rows=X, y=Y, penalty=None):
    w, b = cp.Variable(rows.shape[1], name="w"), cp.Variable(name="b")
    paid = cp.sum(loss(cp.multiply(y, rows @ w + b), w))
    penalty = penalty(w) if penalty else cp.sum_squares(w) / 2
    return cp.Problem(cp.Minimize(penalty + paid), constraints(w))


def robust():
    return svm(lambda m, w: cp.pos(1 - m + 0.2 * cp.norm(w)))


def in_slacks():
    w, b, slack = cp.Variable(4), cp.Variable(), cp.Variable(80, nonneg=True)
    objective = cp.Maximize(3 - cp.sum_squares(w) - 2 * cp.sum(slack))
    return cp.Problem(objective, [cp.multiply(Y, X @ w + b) >= 1 - slack])


def crammer_singer():
    W, b, own = cp.Variable((4, 3)), cp.Variable((1, 3)), np.eye(3)[np.arange(80) % 3]
    scores = (X + own @ np.eye(3, 4)) @ W + b
    paid = cp.max(scores + 1 - own, axis=1) - cp.sum(cp.multiply(own, scores), axis=1)
    return cp.Problem(cp.Minimize(cp.sum_squares(W) / 2 + cp.sum(paid)))


def by_hand():
    """Yield programs on each kind of cone, with their optima."""
    x, M = cp.Variable(2), cp.Variable((2, 2), symmetric=True)
    yield cp.Problem(cp.Minimize(x[0] + 2 * x[1]), [x >= 0, 3 * cp.sum(x) == 1]), 1 / 3
    yield cp.Problem(cp.Minimize(cp.sum_squares(x - 1) + 1)), 1
    yield cp.Problem(cp.Maximize(cp.sum(x)), [cp.norm(x) <= 1]), math.sqrt(2)
    yield cp.Problem(cp.Maximize(cp.sum(cp.entr(x))), [cp.sum(x) == 1]), math.log(2)
    yield cp.Problem(cp.Minimize(cp.log_sum_exp(x) - x[0] / 2 - x[1] / 2)), math.log(2)
    yield cp.Problem(cp.Maximize(x[1]), [cp.PowCone3D(x[0], 1, x[1], 0.3), x[0] <= 2]), 2**0.3
    yield cp.Problem(cp.Minimize(cp.trace(M)), [M >> 0, M[0, 1] == 3]), 6
    yield cp.Problem(cp.Maximize(cp.log_det(M)), [cp.trace(M) <= 6]), math.log(9)


SHAPED = {
    "hinge": svm,
    "slacks, maximised": in_slacks,
    "pinball": lambda: svm(lambda m, w: cp.maximum(1 - m, (m - 1) / 2)),
    "three pieces": lambda: svm(lambda m, w: cp.maximum(0, 1 - m, 1 - 3 * m)),
    "elastic net": lambda: svm(penalty=lambda w: cp.sum_squares(w) + 3 * cp.norm1(w)),
    "L1 alone": lambda: svm(penalty=lambda w: 3 * cp.norm1(w)),
    "a full matrix": lambda: svm(penalty=lambda w: cp.quad_form(w, np.eye(4) + 1)),
    "a linear term": lambda: svm(penalty=lambda w: cp.sum_squares(w - 2)),
    "constraints": lambda: svm(constraints=lambda w: [w[0] <= 0.1, cp.sum(w) == 1]),
    "sparse rows": lambda: svm(rows=sp.csr_array(X * (np.abs(X) > 1.5))),
    "Crammer and Singer": crammer_singer,
}


@pytest.mark.parametrize(("program", "optimum"), list(by_hand()))
def test_the_bounds_hold_an_optimum_by_hand(program, optimum):
    solution = solve(program)
    assert program.status == "optimal"
    assert solution.objective == pytest.approx(optimum, rel=1e-6)
    assert program.value == pytest.approx(optimum, rel=1e-6)
    for proof in (solution.certificate, certify(program), certify(program, exact=True)):
        assert proof.holds
        assert proof.independent
        assert proof.dual_objective - 1e-15 <= optimum <= proof.primal_objective + 1e-15


@pytest.mark.parametrize("name", SHAPED)
def test_a_shaped_program_goes_to_ipm_and_gets_the_values_that_cvxpy_gives(name):
    program, plain = SHAPED[name](), SHAPED[name]()
    solution = solved_at_once(program)
    assert solution.solver == "ipm"
    assert solution.objective == pytest.approx(plain.solve("CLARABEL"), rel=1e-6)
    assert program.objective.value == pytest.approx(plain.value, rel=1e-6)
    assert program.variables()[0].value == pytest.approx(plain.variables()[0].value, abs=1e-3)
    for ours, theirs in zip(program.constraints, plain.constraints, strict=True):
        assert ours.dual_value == pytest.approx(theirs.dual_value, abs=1e-3)


@pytest.mark.parametrize("name", SHAPED)
def test_its_three_forms_have_its_optimum_and_agree(name):
    program = SHAPED[name]()
    sense = 1 if isinstance(program.objective, cp.Minimize) else -1
    optimum = sense * program.solve("CLARABEL")
    for form in ("primal", "hinge", "dual"):
        declared = svm_cvx.declare(program, form)
        assert str(declared).startswith("maximise" if form == "dual" else "minimise")
        assert declared.to_latex().isascii()
        assert declared.program.solve("CLARABEL") == pytest.approx(optimum, rel=1e-6)
    comparison = svm_cvx.compare(program, solvers=["ipm", "clarabel"], polish=True)
    assert comparison.agree
    assert set(comparison.table["form"]) == {"cone", "primal", "hinge", "dual"}
    assert set(comparison.table["status"]) == {"certified"}


def test_a_form_of_a_program_can_be_pickled_changed_and_solved():
    primal = pickle.loads(pickle.dumps(svm_cvx.declare(svm(), "primal")))
    short = primal.replace(constraints={"short": cp.norm(primal.variables["w"]) <= 0.5})
    expected = svm(constraints=lambda w: [cp.norm(w) <= 0.5]).solve("CLARABEL")
    assert solve(short).objective == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("loss", [lambda m, w: cp.pos(1 - m), lambda m, w: cp.abs(1 - m)])
@pytest.mark.parametrize("constraints", [lambda w: [], lambda w: [w[0] <= 0.1, cp.sum(w) == 1]])
def test_a_large_one_is_collapsed_unless_that_is_turned_off(loss, constraints):
    rows, y = blobs(30_000, 3)
    program = svm(loss, constraints, rows, y)
    small, whole = solved_at_once(program), solved_at_once(program, reduce=False)
    assert small.attempts[0].rows < 15_000 < whole.attempts[0].rows
    assert small.objective == pytest.approx(whole.objective, rel=2e-6)


def test_a_comparison_collapses_only_if_asked_to():
    program = svm(rows=blobs(600, 2)[0], y=blobs(600, 2)[1])
    rows = [
        svm_cvx.compare(program, solvers="ipm", reduce=r).table["rows"][0] for r in (True, False)
    ]
    assert rows[0] < rows[1] == 600


def test_any_other_goes_to_a_solver_and_has_no_forms():
    program = robust()
    solution = solved_at_once(program)
    assert (solution.form, solution.solver) == ("cone", "clarabel")
    assert solution.objective == pytest.approx(robust().solve("CLARABEL"), rel=1e-6)
    for refused in (
        lambda: svm_cvx.declare(program, "dual"),
        lambda: solve(program, form="dual"),
        lambda: solve(program, reduce=True),
    ):
        with pytest.raises(UnsupportedError, match="maxima of affine pieces"):
            refused()
    with pytest.raises(UnsupportedError, match=r"osqp cannot solve .* second-order"):
        solve(program, solver="osqp")


def test_a_coefficient_that_is_only_rounding_defines_no_variable():
    program = svm()
    w, b = program.variables()
    program = cp.Problem(program.objective, [cp.sum(w) + 1e-16 * b == 0])
    assert solved_at_once(program).objective == pytest.approx(program.solve("CLARABEL"), rel=1e-6)


def test_certify_judges_the_values_that_the_variables_hold():
    program = robust()
    with pytest.raises(InvalidProblemError, match="'w' has no finite value"):
        certify(program)
    optimum = program.solve("CLARABEL")
    assert certify(program).holds
    w = program.var_dict["w"]
    w.value = held = 1.1 * w.value
    proof = certify(program)
    assert not proof.holds
    assert proof.primal_objective == pytest.approx(program.objective.value, rel=1e-7)
    assert proof.dual_objective == pytest.approx(optimum, rel=1e-6)
    assert (w.value == held).all()
    with pytest.raises(InvalidProblemError, match="leave out w"):
        certify(program, w=held)


@pytest.mark.parametrize("exact", [False, True])
def test_an_infeasible_point_with_a_low_objective_is_not_certified(exact):
    x = cp.Variable(2, value=[0.999, 1.0])
    proof = certify(cp.Problem(cp.Minimize(cp.sum(x)), [x >= 1]), exact=exact)
    assert not proof.holds
    assert proof.dual_objective <= 2 <= proof.primal_objective


def test_a_solver_that_says_optimal_too_soon_is_caught():
    program, loose = robust(), {"eps_abs": 0.01, "eps_rel": 0.01}
    with pytest.warns(svm_cvx.UncertifiedWarning, match="scs said 'optimal'"):
        solution = solve(program, solver="scs", solver_options=loose)
    proof = solution.certificate
    assert program.status == "optimal_inaccurate"
    assert proof.dual_objective <= robust().solve("CLARABEL") <= proof.primal_objective


def test_what_cannot_be_proved_keeps_its_answer_and_says_why():
    x = cp.Variable(2)
    with pytest.warns(svm_cvx.UncertifiedWarning, match="optimum is 0 or nearly so"):
        solution = solve(cp.Problem(cp.Minimize(cp.norm(3 * x - 1))))
    assert x.value == pytest.approx(1 / 3)
    assert set(solution.certificate.kkt) >= {"stationarity", "primal_feasibility"}

    with pytest.warns(svm_cvx.UncertifiedWarning, match="exactly feasible point"):
        solve(cp.Problem(cp.Minimize(cp.sum(x)), [x[0] == 0.1, x[1] == 0.2, cp.sum(x) == 0.3]))
    assert x.value == pytest.approx([0.1, 0.2])


def test_optima_along_a_ray_are_no_obstacle():
    """CVXPY writes the sorted L1 norm with unknowns that can all move at no cost."""
    rows, y = blobs(100, 25)
    program = svm(rows=rows, y=y, penalty=lambda w: cp.dotsort(cp.abs(w), np.linspace(0.1, 2, 25)))
    assert solve(program).objective == pytest.approx(program.solve("CLARABEL"), rel=1e-6)


def test_numbers_that_overflow_give_one_warning():
    with pytest.warns(svm_cvx.UncertifiedWarning) as caught:
        solve(svm(rows=1e200 * X), time_limit=1)
    assert len(caught) == 1


def refused_programs():
    x = cp.Variable(2, name="x")
    yield cp.Problem(cp.Maximize(cp.norm(x))), "objective is not convex"
    yield cp.Problem(cp.Minimize(0), [x >= 0, cp.norm(x) >= 1]), "Constraint 1, .* is not convex"
    yield (
        cp.Problem(cp.Minimize(cp.Variable(name="k", integer=True))),
        "'k' has the attribute integer",
    )
    yield (
        cp.Problem(cp.Minimize(cp.Variable(name="k", boolean=True))),
        "'k' has the attribute boolean",
    )
    yield cp.Problem(cp.Minimize(cp.norm(x - cp.Parameter(name="mu")))), "'mu' has no value"
    yield cp.Problem(cp.Minimize(cp.sum(cp.loggamma(x)))), "loggamma"
    yield cp.Problem(cp.Minimize(cp.pnorm(x - 1, 1.23456789))), "exponent that CVXPY rounds"
    yield cp.Problem(cp.Minimize(cp.quad_form(x, cp.psd_wrap(1 - np.eye(2))))), "not convex"
    yield cp.Problem(cp.Minimize(cp.norm(x - [np.nan, 1]))), "NaN"


@pytest.mark.parametrize(("program", "cause"), list(refused_programs()))
@pytest.mark.parametrize("use", [solve, certify, svm_cvx.compare])
def test_a_bad_program_is_refused_by_name(program, cause, use):
    with pytest.raises((InvalidProblemError, UnsupportedError), match=cause):
        use(program)


def test_a_parameter_is_read_at_each_solve():
    x, target = cp.Variable(), cp.Parameter()
    program = cp.Problem(cp.Minimize(cp.abs(x)), [x >= target])
    for target.value in (2.0, 5.0):
        assert solve(program).objective == pytest.approx(target.value)


def test_no_optimum_says_whether_that_is_proved():
    x = cp.Variable(2)
    with pytest.raises(svm_cvx.InfeasibleError, match="infeasible, and that is proved"):
        solve(cp.Problem(cp.Minimize(x[0]), [cp.norm(x) <= 1, x[1] >= 2]))
    with pytest.raises(svm_cvx.InfeasibleError, match="that is proved"):
        solve(svm(constraints=lambda w: [w >= 1, cp.sum(w) <= 1]))
    with pytest.raises(svm_cvx.SolverFailedError, match="unbounded, and that is proved"):
        solve(cp.Problem(cp.Minimize(x[0] + cp.square(x[1])), [x[0] <= 1]))
    with pytest.raises(svm_cvx.SolverFailedError, match=r"seems to be unbounded.* not proved"):
        solve(
            cp.Problem(cp.Minimize(x[0]), [x[0] <= 0, cp.norm(x[1:] - 0.1) <= 0, 3 * x[1] == 0.3])
        )


def test_dropped_groups_are_exactly_zero():
    rows, labels = cancer()
    groups = [slice(j, None, 10) for j in range(10)]

    def lasso(w, b=None):
        return 30 * sum(cp.norm(w[group]) for group in groups)

    plain, program = (
        svm(rows=rows, y=2 * labels - 1, penalty=lambda w: lasso(w) + cp.sum_squares(w) / 2)
        for _ in range(2)
    )
    plain.solve("CLARABEL")
    solve(program)
    is_used = np.abs(plain.var_dict["w"].value) > 1e-5
    assert 0 < is_used.sum() < 30
    for w in (
        program.var_dict["w"].value,
        solve(svm_cvx.SVCProblem(rows, labels, penalty=lasso)).w,
    ):
        assert ((w != 0) == is_used).all()


def test_its_solution_has_no_model_and_can_be_pickled():
    solution = solve(svm(constraints=lambda w: [w[0] <= 0.1]), trace=True)
    opened = pickle.loads(pickle.dumps(solution))
    assert opened.certificate == solution.certificate
    assert opened.multipliers["constraint_0"] == solution.multipliers["constraint_0"] > 0
    assert len(opened.history)
    for item in (solution, opened):
        assert "certified" in repr(item)
        with pytest.raises(UnsupportedError, match="variables"):
            item.predict(X)


def test_a_benchmark_takes_programs_and_leaves_their_variables_alone():
    programs = {"hinge": svm(), "robust": robust()}
    study = svm_cvx.benchmark(programs, solvers=["clarabel", "ecos"], repeats=1)
    assert set(study.table["problem"]) == set(programs)
    assert (study.table["status"] == "certified").all()
    assert programs["hinge"].var_dict["w"].value is None
