"""The soak's check of `score_bounds`, `w_bounds` and `is_proved`, on the other suites' problems.

Each problem is solved far more tightly than by default. What looser and disturbed answers claim of
every optimum must then hold of that one, at both ends of its range of intercepts.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import soak_batches
import soak_family
import soak_joint
import soak_problems
from soak_problems import Case, pick

import svm_cvx
from svm_cvx import Solution
from svm_cvx.certificate.evaluation import project_and_evaluate
from svm_cvx.core.problem import program_of
from svm_cvx.core.program import internal_answer
from svm_cvx.data.arrays import dense
from svm_cvx.solving.batch import solution_at

_SUITES = {
    "classifier": soak_problems,
    "regression, nu and one class": soak_family,
    "joint": soak_joint,
    "many classes": soak_batches,
}
_SCHEDULE = [list(_SUITES)[place] for place in (0, 0, 0, 0, 1, 1, 1, 2, 3, 3)]

_TIGHT = 1e-11
_TIME_LIMIT = 2.0
_ROWS = 40  # of each kind, at which the bounds are judged
_DISTURBANCES = 3
_TRACE = 1e3  # times the tight gap; an L1 weight of this size is no trace of the solver's

NO_OPTIMUM, NO_CLAIM, JUDGED = "no optimum", "no finite bound", "judged"


def make_case(seed: int) -> tuple[str, Any]:
    """Return the suite's name and one of its problems."""
    name = _SCHEDULE[seed % len(_SCHEDULE)]
    return name, _SUITES[name].make_case(int(np.random.default_rng(seed).integers(2**31)))[1]


def judge(case: Any, rng: np.random.Generator) -> tuple[str, list[str]]:
    """Return whether anything was claimed, and the claims that are false."""
    if isinstance(case, soak_batches.Classes):
        return _judge_labels(case, rng)
    problem = case.problem()
    if case.model.get("loss") == "zero_one":
        return NO_CLAIM, []
    try:
        tight = svm_cvx.solve(problem, tol=_TIGHT, time_limit=_TIME_LIMIT)
    except svm_cvx.SVMError:
        return NO_OPTIMUM, []
    Z = problem.X if problem.kernel == "precomputed" else _rows_to_judge(problem.X, rng)
    solutions = list(_looser(case, tight, rng))
    faults = [fault for loose in solutions for fault in _false_claims(loose, tight, Z)]
    claims = [(*s.score_bounds(Z), *(s.w_bounds or ())) for s in solutions]
    has_claim = any(np.isfinite(bound).any() for bounds in claims for bound in bounds)
    return JUDGED if has_claim else NO_CLAIM, faults


def _rows_to_judge(X: Any, rng: np.random.Generator) -> Any:
    """Return training rows, and rows on the lines between them, some of which are far outside."""
    first, second = (dense(X[rng.integers(X.shape[0], size=_ROWS)]).astype(float) for _ in range(2))
    shares = rng.normal(size=(_ROWS, 1)) * 10 ** rng.uniform(-1, 2, (_ROWS, 1))
    return np.vstack([first, first + shares * (second - first)])


def _looser(case: Case, tight: Solution, rng: np.random.Generator) -> Iterator[Solution]:
    """Yield solves at the default tolerance and at a loose one, and then disturbed answers."""
    problem = case.problem()
    solved = problem
    if case.chunk_rows:
        import dask.array as da

        solved = problem.replace(X=da.from_array(case.X, (case.chunk_rows, -1)))
    for options in ({}, {"tol": 10 ** rng.uniform(-4, -0.3), "polish": False}):
        with suppress(svm_cvx.SVMError):
            yield svm_cvx.solve(solved, time_limit=_TIME_LIMIT, **case.options | options)

    program = program_of(problem)
    if program.is_written or program.nonaffine_part:  # whose every certificate is a solve
        return
    answer = internal_answer(program, tight)
    for _ in range(_DISTURBANCES):
        share = 10 ** rng.uniform(-12, -0.5)

        def shaken(values: Any, share: float = share) -> Any:
            if values is None or rng.random() < 0.3:  # one wrong part makes the sharpest test
                return values
            return values * (1 + share * rng.normal(size=np.shape(values)))

        shift = program.fit_intercept * share * rng.normal(size=np.shape(answer.b) or None)
        parts = {name: shaken(getattr(answer, name)) for name in ("w", "alpha", "beta")}
        disturbed = replace(answer, **parts, b=answer.b + shift * program.model.unit)
        yield solution_at(program, project_and_evaluate(program, disturbed, _TIGHT), "soak", 0.0)


@np.errstate(invalid="ignore")
def _false_claims(loose: Solution, tight: Solution, Z: Any) -> Iterator[str]:
    lower, upper = loose.score_bounds(Z)
    scores = tight.decision_function(Z)
    least, most = tight.score_bounds(Z)
    low, high = (scores + (end - tight.b) for end in tight.b_interval)
    if np.ndim(tight.b):  # the joint model's bounds are for intercepts that have the loose sum
        shift = loose.b.mean() - tight.b.mean()
        shift_error = 8 * np.finfo(float).eps * (np.abs(loose.b) + np.abs(tight.b)).sum()
        lower, upper = lower - shift - shift_error, upper - shift + shift_error
    # The tight answer is no exact optimum either, but its own bounds say how near it is.
    doubt = np.abs(low - least) + np.abs(most - high)
    if ((lower > low + doubt) | (upper < high - doubt) | (lower > most) | (upper < least)).any():
        yield "a score of the optimum is outside its bounds"
    if loose.w_bounds is None or tight.w is None:
        return
    lower, upper = loose.w_bounds
    proof = tight.certificate
    doubt = proof.w_distance_bound
    if doubt == math.inf:
        doubt = _TRACE * (proof.primal_objective - proof.dual_objective)
    if ((lower > tight.w + doubt) | (upper < tight.w - doubt)).any():
        yield "a weight of the optimum is outside its bounds"


def _judge_labels(case: soak_batches.Classes, rng: np.random.Generator) -> tuple[str, list[str]]:
    """Hold the labels that loose fits prove, and their problems' bounds, against a tight fit."""
    rule = {"break_ties": case.multiclass == "ovo" and pick(rng, False, True)}

    def fitted(**options: Any) -> Any:
        return replace(case, model=case.model | rule | options).fitted()

    tight = replace(case, model=case.model | rule | {"tol": 1e-9}, solver="auto").fitted()
    Z = _rows_to_judge(case.X, rng)
    faults = []
    has_claim = False
    for loose in (fitted(), fitted(tol=10 ** rng.uniform(-4, -0.3), polish=False)):
        is_proved = loose.is_proved(Z)
        has_claim |= is_proved.any()
        if (is_proved & (loose.predict(Z) != tight.predict(Z))).any() and not tight.fit_status_:
            faults.append("a proved label is not the optimum's")
        for pair in zip(loose.solutions_, tight.solutions_, strict=True):
            faults += _false_claims(*pair, Z)
    return JUDGED if has_claim else NO_CLAIM, faults
