"""Programs that are solved and certified together get what each would get on its own."""

import gc
import pickle
import weakref
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.svm import SVC

import svm_cvx
from svm_cvx import CertifiedSearchCV, CertifiedSVC, SVCProblem, UncertifiedWarning, certify, solve
from svm_cvx.certificate.evaluation import evaluate, prove
from svm_cvx.core.answer import Answer
from svm_cvx.estimators.fitting import batch_of
from svm_cvx.models.svc import member_of
from svm_cvx.solvers.registry import SOLVERS
from svm_cvx.solving import batch
from tests.support import calls_of

X, Y = make_classification(
    150, 6, n_informative=5, n_redundant=0, n_classes=5, n_clusters_per_class=1, random_state=0
)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(Y))
PAIRS = list(combinations(range(5), 2))
CASES = {
    "rbf": (X, {"kernel": "rbf", "gamma": 0.2}),
    "rbf, small C": (X, {"kernel": "rbf", "gamma": 0.2, "C": 0.01}),
    "laplacian, no intercept": (X, {"kernel": "laplacian", "gamma": 0.2, "fit_intercept": False}),
    "linear": (X, {}),
    "linear, small C": (X, {"C": 1e-4}),
    "linear, far from the origin": (X + 1e4, {}),
    "linear, sparse": (sp.csr_array(X * (X > 0)), {}),
}


def problems(rows, model, weights=None):
    for pair in PAIRS:
        own = np.flatnonzero(np.isin(Y, pair))
        own_weights = None if weights is None else weights[own]
        yield SVCProblem(rows[own], Y[own], sample_weight=own_weights, **model)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("case", CASES)
def test_a_stack_gives_each_pair_its_own_solution_and_bounds(case, weights, monkeypatch):
    rows, model = CASES[case]
    alone = calls_of(monkeypatch, batch, "_solve_alone")
    solutions = CertifiedSVC(**model).fit(rows, Y, weights).solutions_
    assert not alone

    for problem, found in zip(problems(rows, model, weights), solutions, strict=True):
        expected = solve(problem)
        assert found.status == "certified"
        assert found.b == pytest.approx(expected.b, rel=1e-7, abs=1e-8)
        assert found.b_interval == pytest.approx(expected.b_interval, rel=1e-7, abs=1e-8)
        np.testing.assert_allclose(found.margins, expected.margins, atol=1e-8)
        np.testing.assert_allclose(
            found.decision_function(rows), expected.decision_function(rows), atol=1e-7
        )
        assert found.table[["label", "role"]].equals(expected.table[["label", "role"]])
        assert list(found.support) == list(expected.support)
        assert (found.attempts[0].solver, found.attempts[0].rows) == ("smo", len(found.alpha))

        point = {"w": found.w, "b": found.b, "alpha": found.alpha}
        single = certify(problem, **point)
        exact = certify(problem, **point, exact=True)
        proof = found.certificate
        assert exact.holds
        assert proof.dual_objective <= exact.dual_objective <= exact.primal_objective
        assert exact.primal_objective <= proof.primal_objective
        assert proof.primal_objective == pytest.approx(single.primal_objective, rel=1e-10)
        assert proof.dual_objective == pytest.approx(single.dual_objective, rel=1e-10)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("case", CASES)
def test_any_answer_to_a_stack_is_judged_as_its_parts_are(case, seed):
    """Half of the programs get a spoilt answer, which must fail there and nowhere else."""
    rows, model = CASES[case]
    estimator = CertifiedSVC(**model).fit(rows, Y, WEIGHTS)
    stack = batch_of(estimator, rows, Y, WEIGHTS)[1].part(tuple(range(len(PAIRS))))
    rng = np.random.default_rng(seed)
    is_spoilt = rng.permutation(len(PAIRS)) % 2 == 1
    answers = []
    for solution, spoilt in zip(estimator.solutions_, is_spoilt, strict=True):
        noise = (
            spoilt * rng.normal(size=len(solution.alpha)) * solution.alpha.max() * 0.1 ** (seed % 3)
        )
        alpha = solution.alpha + noise
        if spoilt and seed == 5:
            alpha[0] = np.nan
        b = solution.b + spoilt * stack.fit_intercept * rng.normal()
        answers.append(Answer(w=solution.w, b=b, alpha=alpha))
    together = Answer(
        w=None if stack.features.kernel else np.array([answer.w for answer in answers]),
        b=np.array([answer.b for answer in answers]),
        alpha=np.concatenate([answer.alpha for answer in answers]),
    )

    proofs = prove(stack, together, 1e-6)
    assert list(proofs.errors <= 1e-6) == list(~is_spoilt)
    programs = stack.terms.programs
    for number, answer in enumerate(answers):
        single = evaluate(member_of(stack, number), answer, 1e-6).certificate
        size = programs.sizes[number]
        worst_rows = proofs.diagnosis.worst_rows(programs.starts[number], size, size)
        stacked = proofs.certificate(number, worst_rows)
        assert (stacked.holds, stacked.worst_rows) == (single.holds, single.worst_rows)
        assert stacked.primal_objective == pytest.approx(single.primal_objective, rel=1e-10)
        assert stacked.dual_objective == pytest.approx(single.dual_objective, rel=1e-10)
        assert stacked.kkt["dual_feasibility"] == pytest.approx(single.kkt["dual_feasibility"])
        for name in ("complementarity_margin", "complementarity_slack", "stationarity_b"):
            assert stacked.kkt[name] == pytest.approx(single.kkt[name], abs=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_stack_charges_each_program_the_allowances_of_a_single_one(kernel):
    """At an exact answer the gap is all allowance, so a missing one would show here."""
    model = {"kernel": kernel, "gamma": 0.2}
    estimator = CertifiedSVC(**model).fit(X, Y)
    stack = batch_of(estimator, X, Y, None)[1].part(tuple(range(len(PAIRS))))
    for number, found in enumerate(estimator.solutions_):
        answer = Answer(w=found.w, b=found.b, alpha=found.alpha)
        single = evaluate(member_of(stack, number), answer, 1e-6).certificate
        assert found.certificate.relative_gap == pytest.approx(single.relative_gap, rel=0.02, abs=0)


def test_only_the_programs_that_fail_go_on(monkeypatch):
    smo = SOLVERS["smo"]

    def careless(program, form, settings):
        answer = smo.run(program, form, settings)
        return replace(answer, b=answer.b + 50 * (np.arange(len(PAIRS)) == 3))

    SOLVERS["smo"] = replace(smo, run=careless)
    solutions = CertifiedSVC(kernel="rbf", polish=False).fit(X, Y).solutions_
    tried = [[attempt.solver for attempt in solution.attempts] for solution in solutions]
    assert tried == [["smo"]] * 3 + [["smo", "ipm"]] + [["smo"]] * 6
    assert solutions[3].attempts[0].status == "uncertified"
    assert {solution.status for solution in solutions} == {"certified"}
    assert list(solutions[3].predict(X[Y == 4][:3])) == [4, 4, 4]


def test_a_named_solver_that_falls_short_in_a_stack_says_so():
    model = CertifiedSVC(
        100, kernel="rbf", solver="smo", solver_options={"max_steps": 1}, polish=False
    )
    wide = np.random.default_rng(0).normal(size=(420, 2)), np.arange(420) % 3
    with pytest.warns(UncertifiedWarning, match="iteration_limit"):
        model.fit(*wide)
    assert model.fit_status_ == 1


def test_small_and_large_programs_and_rows_of_no_weight_mix():
    rows, y = make_classification(
        700, 6, n_informative=5, n_redundant=0, n_classes=4, weights=[0.7, 0.1, 0.1], random_state=0
    )
    y[:20] = 4
    weights = np.ones(700)
    weights[np.flatnonzero(y == 1)[0]] = 0
    model = CertifiedSVC(kernel="rbf", gamma=0.2, decision_function_shape="ovo").fit(
        rows, y, weights
    )
    peer = SVC(gamma=0.2, tol=1e-9, decision_function_shape="ovo").fit(
        rows[weights > 0], y[weights > 0]
    )
    np.testing.assert_allclose(
        model.decision_function(rows), peer.decision_function(rows), atol=1e-4
    )


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_the_folds_of_a_search_are_one_stack(kernel, monkeypatch):
    stacks = calls_of(monkeypatch, batch, "_solve_stack")
    folds = StratifiedKFold(3)
    gammas = [0.1] if kernel == "rbf" else None
    ours = CertifiedSearchCV(
        CertifiedSVC(kernel=kernel), Cs=[0.1, 1], gammas=gammas, cv=folds, refit=False
    )
    theirs = GridSearchCV(SVC(kernel=kernel, gamma=0.1, tol=1e-9), {"C": [0.1, 1]}, cv=folds)
    ours.fit(X, Y)
    assert len(stacks) == 2
    for name in ("split0_test_score", "split1_test_score", "split2_test_score"):
        np.testing.assert_allclose(ours.cv_results_[name], theirs.fit(X, Y).cv_results_[name])


def test_solutions_are_built_on_demand_and_once(monkeypatch):
    built = calls_of(monkeypatch, batch, "make_solution")
    model = CertifiedSVC(kernel="rbf").fit(X, Y)
    predicted = model.predict(X)
    assert (model.fit_status_, len(built)) == (0, 0)
    assert model.solutions_[0] is model.solutions_[0]
    assert len(built) == len(PAIRS)
    assert list(pickle.loads(pickle.dumps(model)).predict(X)) == list(predicted)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_fit_keeps_neither_its_stack_nor_the_callers_rows(kernel, monkeypatch):
    stacks = []
    stacked = batch.stacked

    def watched(*arguments, **more):
        stack = stacked(*arguments, **more)
        stacks.extend([weakref.ref(stack.features.K), weakref.ref(stack.rows)])
        return stack

    monkeypatch.setattr(batch, "stacked", watched)
    rows = X.copy()
    model = CertifiedSVC(kernel=kernel).fit(rows, Y)
    rows[:] = 0
    gc.collect()
    assert [held() for held in stacks] == [None, None]
    expected = CertifiedSVC(kernel=kernel).fit(X, Y)
    np.testing.assert_array_equal(model.decision_function(X), expected.decision_function(X))


def test_a_named_solver_is_judged_by_the_pairs_and_not_by_all_rows(monkeypatch):
    monkeypatch.setattr("svm_cvx.core.program.MAX_FACTORED_ROWS", 500)
    X = np.random.default_rng(0).normal(size=(600, 2))
    model = svm_cvx.CertifiedSVC(kernel="rbf", solver="ipm").fit(X, np.arange(600) % 3)
    assert [solution.status for solution in model.solutions_] == ["certified"] * 3
