"""Look for a false claim among random hostile problems: python benchmarks/soak.py [--count N].

The problems are classifiers or, with --suite family, regression, the nu models and one class.
With --suite batches they are the pairs of a fit on several classes, which are solved together.
With --suite joint they are Crammer and Singer's model of all classes.
With --suite optima they are all of those, and the claims are the bounds on the optimum itself.
With --suite cones they are programs in plain CVXPY, and badly scaled declarations.
Each problem is solved, and each answer is also disturbed and certified again. Every bound and
every error is then held against something independent. It exits 1 on a false claim or a crash.
"""

import re
import sys
import time
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
import soak_batches
import soak_cones
import soak_family
import soak_joint
import soak_optima
import soak_problems
from resumable import parser_for, run_cases
from soak_oracles import outside, plain_cvxpy, plain_nu_answer, witness_holds, zero_one_optimum
from soak_problems import Case

import svm_cvx
from svm_cvx import Certificate, Solution, SVCProblem
from svm_cvx.certificate.constrained.feasible_point import hard_margin_rows, onto_constraints
from svm_cvx.certificate.joint import feasible_alpha
from svm_cvx.core.answer import Answer
from svm_cvx.core.problem import program_of
from svm_cvx.core.program import stated_answer
from svm_cvx.data.centring import shift_intercept
from svm_cvx.solving.exact_check import exact_certificate

SUITES = {
    "classifier": soak_problems,
    "family": soak_family,
    "batches": soak_batches,
    "cones": soak_cones,
    "joint": soak_joint,
    "optima": soak_optima,
}

_TIME_LIMIT = 10.0
_EVALUATED = 1e-11  # the rounding in an objective that plain CVXPY evaluates
_SOLVED = 1e-4  # how far plain CVXPY's objective may be above the optimum


def main() -> None:
    """Run the problems that the CSV file lacks, and print each family's shares."""
    parser = parser_for(__doc__, "soak")
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--suite", choices=SUITES, default="classifier")
    arguments = parser.parse_args()
    output = arguments.output
    if output == parser.get_default("output"):  # the suites use the same seeds
        output = output.with_stem(f"soak-{arguments.suite}")
    seeds = range(arguments.first, arguments.first + arguments.count)
    table = run_cases(partial(run_case, suite=arguments.suite), seeds, output, arguments.jobs)
    print(summary(table, arguments.suite).to_string())
    faults = table.dropna(subset="fault")
    for row in faults.itertuples():
        print(f"Seed {row.case} ({row.family}): {row.fault}")
    print(f"{len(table):,} problems, {len(faults)} with a false claim or a crash.")
    sys.exit(1 if len(faults) else 0)


def summary(table: pd.DataFrame, suite: str) -> pd.DataFrame:
    """Count each family's outcomes. The share leaves out those with no optimum or a zero one."""
    outcomes = ["certified", "uncertified", "no point", "no solution", "zero optimum"]
    counts = pd.crosstab(table["family"], table["outcome"], margins=suite == "optima")
    if suite == "optima":  # whose outcomes say what was claimed
        return counts
    counts = counts.reindex(index=list(SUITES[suite].FAMILIES), columns=outcomes, fill_value=0)
    counts.loc["all"] = counts.sum()
    share = counts["certified"] / counts[outcomes[:3]].sum(axis=1)
    return counts.assign(share=share.map("{:.1%}".format))


def run_case(seed: int, suite: str = "classifier") -> dict[str, Any]:
    """Solve one problem and judge what is claimed of it."""
    began = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        family, case = SUITES[suite].make_case(seed)
        try:
            if suite == "optima":
                outcome, faults = soak_optima.judge(case, np.random.default_rng([seed, 1]))
            elif isinstance(case, soak_batches.Classes):
                outcome, faults = _judge_batch(case)
            elif isinstance(case, soak_cones.Case):
                outcome, faults = soak_cones.judge(case, np.random.default_rng([seed, 1]))
            else:
                outcome, faults = _judge(case, np.random.default_rng([seed, 1]))
        except Exception as error:
            outcome, faults = "crash", [f"{type(error).__name__}: {error}"]
    seconds = round(time.perf_counter() - began, 3)
    return {"family": family, "outcome": outcome, "fault": "; ".join(faults), "seconds": seconds}


def _judge(case: Case, rng: np.random.Generator) -> tuple[str, list[str]]:
    problem = solved = case.problem()
    if case.chunk_rows:
        import dask.array as da

        solved = problem.replace(X=da.from_array(case.X, (case.chunk_rows, -1)))
    try:
        solution = svm_cvx.solve(solved, time_limit=_TIME_LIMIT, **case.options)
    except svm_cvx.NotSeparableError as error:
        holds = witness_holds(
            problem, error.witness, getattr(program_of(problem).features.kernel, "gamma", 1.0)
        )
        return "no solution", [] if holds else ["the witness does not hold"]
    except svm_cvx.InfeasibleError:
        false = case.feasible or (case.feasible is None and _has_feasible_point(problem))
        return "no solution", ["it is feasible"] if false else []
    except svm_cvx.InvalidProblemError as error:
        if not (claim := re.search(r"w is zero.* at most (\S+)\. ", str(error))):
            raise
        return "no solution", list(_against_short_w(problem, float(claim[1])))
    except svm_cvx.SolverFailedError:
        return "no point", []

    has_b = getattr(problem, "fit_intercept", True)
    is_zero_one = case.model.get("loss") == "zero_one"
    answers = [_parts(solution), _disturbed(_parts(solution), has_b, rng)]
    if is_zero_one:
        answers[1] = {"w": answers[1]["w"], "b": answers[1]["b"]}
    if (case.reference or case.plain_penalty) and (problem.penalty or problem.constraints):
        # The own part takes its units from the answer, and zero suggests none.
        answers.append(answers[0] | {"w": np.zeros_like(solution.w), "b": 0.0})
    proofs = [solution.certificate, *(svm_cvx.certify(problem, **other) for other in answers[1:])]
    if case.feasible is False:
        faults = ["it is infeasible" for proof in proofs if proof.primal_objective < np.inf]
    elif is_zero_one:
        optimum = zero_one_optimum(problem)
        faults = [fault for proof in proofs for fault in outside(proof, optimum, optimum)]
    elif case.reference:
        faults = list(_against_plain_cvxpy(case.reference, case.factor, proofs))
    elif case.plain_penalty:
        faults = list(_against_known_points(problem, case.plain_penalty, answers, proofs))
    else:
        faults = list(_against_exact_check(problem, answers, proofs, solution))
    return solution.status, faults


def _judge_batch(case: soak_batches.Classes) -> tuple[str, list[str]]:
    """Hold each solution of the fit against the exact check, on its own problem alone."""
    model = case.fitted()
    faults = [
        fault
        for problem, solution in zip(case.problems(), model.solutions_, strict=True)
        for fault in _against_exact_check(problem, [_parts(solution)], [solution.certificate])
    ]
    return "uncertified" if model.fit_status_ else "certified", faults


def _parts(solution: Solution) -> dict[str, Any]:
    alpha = np.asarray(solution.alpha)
    w = solution.monomial_weights if solution.w is None else solution.w
    return {"w": w, "b": solution.b, "alpha": alpha, "multipliers": solution.multipliers}


def _disturbed(answer: dict[str, Any], intercept: bool, rng: np.random.Generator) -> dict[str, Any]:
    """Change every part by a random share, and sometimes deny the constraints any price."""
    share = 10 ** rng.uniform(-16, 0)

    def shaken(values: Any) -> Any:
        return None if values is None else values * (1 + share * rng.normal(size=np.shape(values)))

    price = rng.choice([0.0, 1.0])
    return {
        "w": shaken(answer["w"]),
        "b": shaken(answer["b"])
        + intercept * share * rng.normal(size=np.shape(answer["b"]) or None),
        "alpha": shaken(answer["alpha"]),
        "multipliers": {name: price * shaken(v) for name, v in answer["multipliers"].items()},
    }


def _against_exact_check(
    problem: SVCProblem,
    answers: list[dict[str, Any]],
    proofs: list[Certificate],
    solution: Solution | None = None,
) -> Iterator[str]:
    exacts = [svm_cvx.certify(problem, **answer, exact=True) for answer in answers]
    if solution and len((program := program_of(problem)).g):
        # `certify` derives rho anew, and the solution's certificate is of its own.
        exacts[0] = exact_certificate(program, stated_answer(program, solution), proofs[0])
    for answer, proof, exact in zip(answers, proofs, exacts, strict=True):
        if proof.holds and not (exact.holds or _holds_at_its_own_point(problem, answer)):
            yield f"the exact gap is {exact.relative_gap:.1e}"
        # Both evaluate the same points, so each allowance must cover its own rounding. Under
        # constraints each finds its own feasible point, and only the optimum links them.
        at_least = exact.primal_objective
        if program_of(problem).constraints:
            at_least = max(other.dual_objective for other in exacts)
        at_most = exact.dual_objective
        if program_of(problem).is_joint and problem.fit_intercept:
            # Each balances alpha in its own way, so the exact check starts from the certificate's.
            balanced = {"alpha": feasible_alpha(program_of(problem), answer["alpha"])}
            at_most = svm_cvx.certify(problem, **answer | balanced, exact=True).dual_objective
        yield from outside(proof, at_least, at_most)


def _holds_at_its_own_point(problem: SVCProblem, answer: dict[str, Any]) -> bool:
    """Repeat the exact check at the feasible point that the certificate took P from.

    The two repair an infeasible answer differently, and the exact check's point may be the worse.
    """
    program = program_of(problem)
    if not program.constraints:
        return False
    internal = program.model.internal(Answer(**answer))
    point = onto_constraints(program, internal, hard_margin_rows(program, internal)[0])
    if point is None:
        return False
    w = point.middle[:-1]
    b = shift_intercept(point.middle[-1], w, -program.rows.centre) + program.model.offset
    return svm_cvx.certify(problem, **answer | {"w": w, "b": b}, exact=True).holds


def _against_plain_cvxpy(case: Case, factor: float, proofs: list[Certificate]) -> Iterator[str]:
    found = plain_cvxpy(SVCProblem(case.X, case.y, **case.model))
    if found is None:
        yield "plain CVXPY found no point to judge by"
        return
    objective = factor * found[2]
    size = abs(objective)  # a penalty may make it negative
    for proof in proofs:
        yield from outside(proof, objective - _SOLVED * size, objective + _EVALUATED * size)


def _against_known_points(
    problem: SVCProblem, penalty: Any, answers: list[dict[str, Any]], proofs: list[Certificate]
) -> Iterator[str]:
    """Evaluate each answer by the exact check and the plain penalty. No lower bound may be more."""
    bare = problem.replace(penalty=None, constraints=None)
    objectives = []
    for answer in answers:
        point = {name: answer[name] for name in ("w", "b", "alpha")}
        rest = svm_cvx.certify(bare, **point, exact=True).primal_objective
        own = penalty(cp.Constant(answer["w"]), cp.Constant(answer["b"])).value
        objectives.append(np.nan_to_num(rest + own, nan=np.inf, posinf=np.inf))
    least = min(objectives)
    for proof, objective in zip(proofs, objectives, strict=True):
        yield from outside(proof, -np.inf, least + _EVALUATED * abs(least))
        if proof.holds and objective - proof.primal_objective > proof.tol * abs(objective):
            yield f"the answer's own objective is {objective!r}, not {proof.primal_objective!r}"


def _against_short_w(problem: Any, length: float) -> Iterator[str]:
    """The optimum is minus half w's squared length, so no point may have a lower objective."""
    answer = plain_nu_answer(problem)
    if (
        answer
        and svm_cvx.certify(problem, **answer, exact=True).primal_objective < -(length**2) / 2
    ):
        yield f"the optimal w is longer than {length:g}"


def _has_feasible_point(problem: SVCProblem) -> bool:
    """Say whether the exact check finds one, starting from plain CVXPY's answer or from zero."""
    n, d = problem.X.shape
    w, b, _ = plain_cvxpy(problem) or (np.zeros(d), 0.0, None)
    proof = svm_cvx.certify(problem, w=w, b=b, alpha=np.zeros(n), exact=True)
    return proof.primal_objective < np.inf


if __name__ == "__main__":
    main()
