"""`certify`: the certificate for anyone's answer."""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.certificate.evaluation import evaluate_given
from svm_cvx.core.answer import Answer
from svm_cvx.core.given_answer import checked_parts, completed
from svm_cvx.core.problem import Problem, program_of
from svm_cvx.core.program import Program
from svm_cvx.core.solution import Certificate, answer_of
from svm_cvx.data import arrays, inputs
from svm_cvx.errors import InfeasibleError, InvalidProblemError
from svm_cvx.solving.attempts import tighter
from svm_cvx.solving.declarations.declaration import Declaration
from svm_cvx.solving.derivation import b_follows_from_w, derived, require_enough
from svm_cvx.solving.exact_check import (
    exact_certificate,
    exact_cone_certificate,
    require_cones_provable,
    require_provable,
)
from svm_cvx.solving.programs.solve import judge
from svm_cvx.solving.programs.statements import Written
from svm_cvx.solving.programs.workbench import ConicWorkbench
from svm_cvx.solving.solve import solve_quietly


def certify(
    problem: Problem | Declaration | cp.Problem,
    *,
    w: Any = None,
    b: Any = None,
    alpha: Any = None,
    slack: Any = None,
    multipliers: Any = None,
    tol: float = 1e-6,
    exact: bool = False,
) -> Certificate:
    """Certify an answer from anywhere. What is given is taken as it is; the rest is derived.

    A missing w comes from alpha, a missing b is the best for that w, and missing slacks come from
    the margins. Missing multipliers come from solving the problem, since any feasible ones give a
    true bound and the optimal ones give the tightest. With everything given, no solver runs,
    except to propose multipliers for what you wrote in CVXPY.

    Parameters
    ----------
    problem : SVCProblem or another problem, or a program
        A program, which is a `cvxpy.Problem` or a `Declaration`, is judged at the values that its
        variables hold, and takes none of the parts below.
        A `MulticlassProblem` takes them as its `Solution` has them. Its missing b is the optimum's.
        A nu model is judged at the best rho or epsilon for the answer. One class has b = -rho.
    w, b, alpha, slack : optional
        At least w or alpha; with a kernel, alpha. Row-wise parts have one entry per row. For a
        polynomial kernel, w may be given as `Solution.monomial_weights`.
    multipliers : dict, optional
        For the problem's constraints, by name.
    tol : float
    exact : bool
        Whether to compute both bounds again, by a separate implementation in ball arithmetic. It
        needs the extra "exact". It refuses the 0/1 loss, a `Loss` or a kernel of your own, Dask
        data, and a problem that would take it more than some minutes.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> svm_cvx.certify(problem, w=[1], b=-2, alpha=[0, 0.5, 0.5, 0]).holds
    True
    >>> svm_cvx.certify(problem, w=[1], b=-1.5).holds
    False
    """
    tol = inputs.as_number("tol", tol, 0, 1)
    exact = inputs.as_flag("exact", exact)
    parts = {"w": w, "b": b, "alpha": alpha, "slack": slack, "multipliers": multipliers}
    if isinstance(problem, Declaration | cp.Problem):
        bench = ConicWorkbench(problem)
        return _of_values(bench, _held_by(bench.compiled.variables, parts), tol, exact=exact)
    program = program_of(problem)
    given = checked_parts(program, **parts)
    if program.is_written or (exact and program.nonaffine_part):
        return _as_cone_program(program, given, tol, exact=exact)
    if exact:
        require_provable(program)
    require_enough(program, given)
    if program.is_joint and not program.fit_intercept:
        b = given["b"] = np.zeros(program.is_own.shape[1])

    lacks_multipliers = alpha is None or (program.zero_multipliers() and multipliers is None)
    model = program.model
    if lacks_multipliers or (b is None and not b_follows_from_w(program)):
        stated = replace(_optimum(problem, tol), **given)
    else:
        stated = replace(Answer(w=None, b=0.0, alpha=None), **given)
    answer = derived(program, model.internal(stated), given, tol)
    evaluation = evaluate_given(program, completed(program, answer), tol)
    if not exact:
        return evaluation.certificate
    stated = model.stated(evaluation.answer)
    stated = replace(stated, b=given.get("b", stated.b))
    return exact_certificate(program, stated, evaluation.certificate)


def _held_by(variables: list[cp.Variable], parts: dict[str, Any]) -> list[tuple[cp.Variable, Any]]:
    if passed := [name for name, part in parts.items() if part is not None]:
        raise InvalidProblemError(
            "A program is judged at the values of its variables. Set those, and leave out "
            f"{passed[0]}."
        )
    for variable in variables:
        if variable.value is None or not np.isfinite(arrays.dense(variable.value)).all():
            raise InvalidProblemError(
                f"The variable {variable.name()!r} has no finite value. Solve the program first, "
                "or set it."
            )
    return [(variable, variable.value) for variable in variables]


def _as_cone_program(
    program: Program, given: dict[str, Any], tol: float, *, exact: bool
) -> Certificate:
    program.rows.require_in_memory(
        "The exact check cannot take Dask data; bring the rows into memory."
    )
    bench = ConicWorkbench(program)
    assert isinstance(bench.statement, Written)
    certificate = _of_values(bench, bench.statement.given(given), tol, exact=exact)
    return bench.statement.with_distance(certificate)


def _of_values(
    bench: ConicWorkbench, values: list[tuple[cp.Variable, Any]], tol: float, *, exact: bool
) -> Certificate:
    if exact:
        require_cones_provable(bench.compiled)
    proof = judge(bench, values, tol)
    return exact_cone_certificate(bench.compiled, proof) if exact else proof.certificate


def _optimum(problem: Problem, tol: float) -> Answer:
    """Return our own answer, whose multipliers give a tight lower bound."""
    try:
        solution = solve_quietly(problem, tol=tighter(tol))
    except InfeasibleError:
        program = program_of(problem)
        zeros = program.terms.zeros()[: program.rows.n]
        return Answer(w=None, b=0.0, alpha=zeros, multipliers=program.zero_multipliers())
    return replace(answer_of(solution), bound=solution.certificate.dual_objective)
