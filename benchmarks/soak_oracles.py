"""What the soak holds claims against, where the exact check does not apply."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from flint import fmpq, fmpq_mat
from sklearn.metrics.pairwise import pairwise_kernels

import svm_cvx
from svm_cvx.core.problem import program_of

# Each tolerance is below the room of 1e-7 that the reference problems keep inside a constraint.
_SOLVERS = [
    ("CLARABEL", {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}),
    ("CLARABEL", {"tol_feas": 1e-9}),
    ("CLARABEL", {"tol_feas": 1e-9, "max_step_fraction": 0.8, "min_switch_step_length": 1e-3}),
    ("SCS", {"eps": 1e-9, "max_iters": 1_000_000}),
]
_LOSSES = {
    "hinge": lambda margins: cp.pos(1 - margins),
    "squared_hinge": lambda margins: cp.square(cp.pos(1 - margins)),
    "logistic": lambda margins: cp.logistic(-margins),
    "exponential": lambda margins: cp.exp(-margins),
}


def rational(values: Any) -> Any:
    """Return floats as an array of the rationals that they are."""
    values = values.toarray() if sp.issparse(values) else np.asarray(values, float)
    return np.frompyfunc(lambda value: fmpq(*value.as_integer_ratio()), 1, 1)(values)


def plain_cvxpy(problem: svm_cvx.SVCProblem) -> tuple[Any, float, float] | None:
    """Solve the textbook model. Return w, b and the objective, if that point is feasible."""
    used = problem.costs > 0
    X, y, costs = problem.X[used], problem.signs[used], problem.costs[used]
    w, b = cp.Variable(X.shape[1]), cp.Variable() if problem.fit_intercept else cp.Constant(0.0)
    margins = sp.diags_array(y) @ X @ w + y * b
    objective = (1 - problem.l1_ratio) / 2 * cp.sum_squares(w) + problem.l1_ratio * cp.norm1(w)
    if problem.penalty:
        objective += problem.penalty(w, b)
    constraints = problem.constraints(w, b) if problem.constraints else []
    if math.isinf(problem.C):
        constraints = [*constraints, margins >= 1]
    else:
        loss = _LOSSES[problem.loss] if isinstance(problem.loss, str) else problem.loss.expression
        objective += costs @ loss(margins)
    program = cp.Problem(cp.Minimize(objective), constraints)
    for solver, options in _SOLVERS:
        with suppress(cp.SolverError):
            program.solve(solver, warm_start=False, **options)
            if program.status == cp.OPTIMAL:
                _meet_equalities(w, constraints)
                return w.value, float(b.value), float(objective.value)
    return None


def plain_nu_answer(problem: Any) -> dict[str, Any] | None:
    """Solve the dual of nu-SVC or one class as a textbook has it, for an answer to try."""
    signs = getattr(problem, "signs", None)
    y = np.ones(len(problem.costs)) if signs is None else signs
    kernel = program_of(problem).features.kernel
    features = problem.X
    if kernel:
        arguments = {"gamma": kernel.gamma, "degree": problem.degree, "coef0": problem.coef0}
        K = pairwise_kernels(problem.X, metric=problem.kernel, filter_params=True, **arguments)
        values, vectors = np.linalg.eigh(K)
        features = vectors * np.sqrt(np.maximum(values, 0))
    alpha = cp.Variable(len(y))
    v = (sp.diags_array(y) @ features).T @ alpha
    constraints = [
        alpha >= 0,
        alpha <= problem.costs,
        cp.sum(alpha) == problem.nu * problem.costs.sum(),
    ]
    if signs is not None:
        constraints.append(y @ alpha == 0)
    with suppress(cp.SolverError):
        cp.Problem(cp.Minimize(cp.norm(v)), constraints).solve("CLARABEL")
    return None if alpha.value is None else {"alpha": alpha.value}


def _meet_equalities(w: cp.Variable, constraints: list[cp.Constraint]) -> None:
    """Step onto each scalar equality, which leaves no room, and which a solver misses by 1e-9."""
    for constraint in constraints:
        if isinstance(constraint, cp.constraints.Equality):
            normal = constraint.expr.grad[w]
            normal = np.ravel(normal.toarray() if sp.issparse(normal) else normal)
            w.value = w.value - normal * constraint.expr.value / (normal @ normal or 1.0)


def zero_one_optimum(problem: svm_cvx.SVCProblem) -> Fraction:
    """Try the widest margin through every set of up to d + 1 rows, in rational arithmetic."""
    n, d = problem.X.shape
    columns = np.column_stack([problem.X, np.ones(n)])[:, : d + problem.fit_intercept]
    A, costs = rational(columns * problem.signs[:, None]), rational(problem.costs)
    width = A.shape[1]
    curvature = np.diag([1] * d + [0] * problem.fit_intercept)
    best = costs.sum()  # at w = 0 and b = 0
    for size in range(1, width + 1):
        for active in map(list, itertools.combinations(range(n), size)):
            system = np.block([[curvature, A[active].T], [A[active], np.zeros((size, size), int)]])
            try:
                solved = fmpq_mat(system.tolist()).solve(fmpq_mat([[0]] * width + [[1]] * size))
            except ZeroDivisionError:  # a smaller set gives the same hyperplane
                continue
            z = np.array(solved.entries()[:width])
            best = min(best, z[:d] @ z[:d] / 2 + costs[A @ z < 1].sum())
    return Fraction(int(best.p), int(best.q))


def witness_holds(problem: svm_cvx.SVCProblem, witness: Any, gamma: float) -> bool:
    """Check that the weights are within 1e-3 of ones that put a point exactly in both hulls."""
    support = np.flatnonzero(witness)
    weights, signs = witness[support], problem.signs[support]
    totals = [weights[signs == sign].sum() for sign in (-1, 1)]
    normalised = np.allclose(totals, 1) if problem.fit_intercept else np.isclose(sum(totals), 1)
    if not normalised or (weights < 0).any() or not problem.costs[support].all():
        return False
    X = rational(problem.X[support])
    if problem.kernel == "linear":
        equations = X.T
    elif problem.kernel == "poly":  # a sum of features vanishes just where K maps it to zero
        equations = (
            X @ X.T * rational([gamma])[0] + rational([problem.coef0])[0]
        ) ** problem.degree
    else:  # these kernels' features are independent for distinct rows
        equations = (X[:, None] == X).all(axis=2).astype(int)
    equations = np.vstack([equations, np.full(len(support), int(problem.fit_intercept))])
    echelon, rank = fmpq_mat((equations * rational(signs)).tolist()).rref()
    if not rank:
        return True
    E, u = fmpq_mat(echelon.tolist()[:rank]), fmpq_mat([[value] for value in rational(weights)])
    nearest = u - E.transpose() * (E * E.transpose()).solve(E * u)
    exact = np.array([float(value) for value in nearest.entries()])
    return bool(min(nearest.entries()) >= 0 and np.abs(exact - weights).max() < 1e-3)


def outside(proof: svm_cvx.Certificate, lower: Any, upper: Any) -> Iterator[str]:
    """Hold a certificate against an interval that is known to contain the optimum."""
    if proof.dual_objective > upper:
        yield f"lower bound {proof.dual_objective!r} exceeds {float(upper)!r}"
    if proof.primal_objective < lower:
        yield f"upper bound {proof.primal_objective!r} is below {float(lower)!r}"
