"""The peers and registered functions, on the other models."""

import pytest

from svm_cvx import UnsupportedError, register_solver, solve
from tests.family import KINDS, RBF, assert_brackets, plain_optimum, problem_of, some_weights


@pytest.mark.parametrize("kind", ["svr", "nu_svr", "nu_svc", "one_class"])
@pytest.mark.parametrize("model", [{}, RBF])
def test_libsvm_solves_the_same_problem(kind, model):
    problem = problem_of(kind, sample_weight=some_weights(50), **model)
    solution = solve(problem, solver="libsvm", polish=False, tol=1e-5)
    assert_brackets(solution.certificate, plain_optimum(problem)[0])


@pytest.mark.parametrize("kind", ["svr", "squared"])
def test_liblinear_solves_regression_without_an_intercept(kind):
    problem = problem_of(kind, fit_intercept=False, sample_weight=some_weights(50))
    solution = solve(problem, solver="liblinear", polish=False, tol=1e-5)
    assert_brackets(solution.certificate, plain_optimum(problem)[0])


@pytest.mark.parametrize(
    ("solver", "kind", "model", "reason"),
    [
        ("libsvm", "svr", {"quantile": 0.9}, "a quantile"),
        ("liblinear", "svr", {"l1_ratio": 1.0, "fit_intercept": False}, "regression with L1"),
        ("liblinear", "one_class", {}, "a OneClassProblem"),
        ("cd", "nu_svc", {}, "a NuSVCProblem"),
    ],
)
def test_a_solver_refuses_by_name_what_it_would_get_wrong(solver, kind, model, reason):
    with pytest.raises(UnsupportedError, match=f"{solver} cannot solve {reason}"):
        solve(problem_of(kind, **model), solver=solver)


@pytest.mark.parametrize("kind", KINDS)
def test_a_function_gets_another_problem_only_if_it_asks(kind):
    problem = problem_of(kind)
    register_solver("mine", lambda problem, tol, time_limit: {})
    with pytest.raises(UnsupportedError, match=type(problem).__name__):
        solve(problem, solver="mine")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("keys", ["w b", "w b alpha slack"])
@pytest.mark.parametrize(("n", "model"), [(50, RBF), (3000, {})])
def test_a_function_that_asks_gets_that_class(kind, keys, n, model):
    tilt = {"quantile": 0.7} if kind in ("svr", "squared") else {}
    problem = problem_of(kind, n, sample_weight=some_weights(n), **model, **tilt)

    def mine(given, tol, time_limit):
        assert type(given) is type(problem)
        solution = solve(given, tol=1e-9, solver="newton" if kind == "squared" else "ipm")
        return {key: getattr(solution, key) for key in keys.split()}

    register_solver("mine", mine, problems=[type(problem)])
    solution = solve(problem, solver="mine", polish=False)
    assert_brackets(solution.certificate, solve(problem, tol=1e-8).objective)


def test_a_collapsed_regression_is_not_handed_to_other_code():
    with pytest.raises(UnsupportedError, match="no longer has whole rows"):
        solve(problem_of("svr"), solver="libsvm", reduce=True)
