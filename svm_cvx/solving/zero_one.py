"""Solving the 0/1 loss: a heuristic first answer, the mixed-integer search, a refit, a recount.

Each answer here carries its own 0/1 objective as `reported`.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from svm_cvx.certificate.evaluation import Evaluation, evaluate_count
from svm_cvx.certificate.rounding import trusted_bound
from svm_cvx.core.answer import Answer
from svm_cvx.core.losses import HardMargin, Hinge
from svm_cvx.core.program import Program
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.forms.zero_one import tightened_form
from svm_cvx.solvers import ipm
from svm_cvx.solvers.entry import Ledger, Settings
from svm_cvx.solvers.scip import FEASIBILITY_TOLERANCE
from svm_cvx.solvers.transforms import Plan, run_solver

_SEARCH_SHARE = 0.8  # of the time; the heuristic has the rest
_OBJECTIVE = 16.0  # large enough that SCIP's absolute 1e-8 is a small part of a gap of 1e-6
_RESCALE = 16.0  # an objective that falls by this factor is searched again in its own units
# Shares by which an answer is lengthened, so that rounding leaves no row just below the margin.
_LENGTHENINGS = (1e-13, 1e-10, 1e-8, 1e-6)

_SAMPLES = 60  # hinge fits to try; each is tiny beside the search that it can shorten
_COST_FACTORS = (0.1, 1.0, 10.0)  # taken in turn; the first fit with each uses all rows
_ROWS_PER_UNKNOWN = 4  # at most, in a sample; a small one is likely to miss the outliers
_ROUGH_TOL = 1e-3  # only the direction of a hinge fit is used
_REFIT_TOL = 1e-11  # a refit is the answer, so it is taken as far as `ipm` goes
_CLEARANCE = 1 + 1e-12  # keeps a refit's rows above the margin, in spite of rounding


@np.errstate(all="ignore")
def solve_zero_one(program: Program, plan: Plan, settings: Settings) -> Evaluation:
    """Return the best hyperplane found, with the solver's lower bound."""
    # The heuristic's own solves are of other problems, and are neither traced nor counted.
    settings = replace(settings, listener=None, ledger=Ledger())
    X = arrays.dense(program.rows.X)
    centre = X.mean(axis=0) * program.fit_intercept
    centred = program.with_rows(X - centre)
    earlier = settings.deadline - _SEARCH_SHARE * settings.seconds_left
    best = first_answer(centred, replace(settings, deadline=earlier))

    claims, found = _search(centred, best, plan, settings)
    # A far better answer means that the problem was not of order 1 after all.
    while found and found.reported < best.reported / _RESCALE and not settings.expired:
        best = found
        claims, found = _search(centred, best, plan, settings)

    evaluations = []
    for candidate in (found, best) if found else (best,):
        for share in _LENGTHENINGS:
            longer = candidate.rescaled(1 + share).uncentred(centre)
            answer = replace(claims, w=longer.w, b=longer.b, alpha=longer.alpha)
            evaluations.append(evaluate_count(program, answer, settings.tol))
    return min(evaluations, key=lambda evaluation: evaluation.certificate.primal_objective)


def _search(
    program: Program, best: Answer, plan: Plan, settings: Settings
) -> tuple[Answer, Answer | None]:
    """Return the solver's claims, and the refitted answer if it found one.

    Its tolerances are absolute, so it gets the same problem in units where the best objective so
    far is near `_OBJECTIVE`: X times s and the costs over s squared divide P by s squared.
    """
    factor = 2.0 ** np.round(np.log2(best.reported / _OBJECTIVE) / 2)
    square = factor**2
    # No row that costs more than the best objective is dropped, so its cost may be capped.
    costs = np.minimum(program.costs, 2 * best.reported)
    scaled = program.with_rows(factor * program.rows.X, costs=costs / square)
    start = replace(best, w=best.weights / factor, reported=best.reported / square)
    declare = partial(tightened_form, known=start.reported)

    found = run_solver(scaled, plan, replace(settings, start=start, declare=declare))
    bound = square * trusted_bound(found.bound, FEASIBILITY_TOLERANCE)
    claims = replace(found, bound=bound, reported=square * found.reported)
    return claims, None if found.slack is None else refit(program, found.slack == 0)


def first_answer(program: Program, settings: Settings) -> Answer:
    """Try the directions of hinge fits to all rows and to samples, each improved by refits."""
    generator = np.random.default_rng(0)
    counted = np.flatnonzero(program.costs)
    largest_sample = min(len(counted), _ROWS_PER_UNKNOWN * (program.rows.d + 1))
    best = _constant_answer(program)
    tried = set()
    for number in range(_SAMPLES):
        if number and settings.expired:
            break
        is_whole = number < len(_COST_FACTORS)
        size = len(counted) if is_whole else generator.integers(2, largest_sample + 1)
        part = program.subset(generator.choice(counted, size, replace=False))
        if program.fit_intercept and not np.ptp(part.signs):
            continue
        part = part.with_rows(
            part.rows.X, costs=part.costs * _COST_FACTORS[number % len(_COST_FACTORS)]
        )
        w = ipm.run(replace(part, loss=Hinge()), "primal", Settings(tol=_ROUGH_TOL)).weights

        while (kept := _best_band(program, w)).tobytes() not in tried:
            tried.add(kept.tobytes())
            answer = refit(program, kept)
            best = min(best, answer, key=lambda answer: answer.reported)
            w = answer.weights
    return best


def refit(program: Program, kept: Array) -> Answer:
    """Return the widest margin that keeps these rows."""
    index = np.flatnonzero(kept & (program.costs > 0))
    signs = program.signs[index]
    answer = Answer(w=np.zeros(program.rows.d), b=0.0, alpha=np.zeros(program.terms.n))
    if len(index) and program.fit_intercept and not np.ptp(signs):
        answer = replace(answer, b=float(signs[0]))
    elif len(index):
        part = program.subset(index)
        part = replace(
            part.with_rows(part.rows.X, costs=np.full(len(index), np.inf)), loss=HardMargin()
        )
        widest = ipm.run(part, "primal", Settings(tol=_REFIT_TOL))
        smallest = part.terms.margins(widest.weights, widest.b).min()
        if smallest > 0:
            alpha = program.terms.scatter(index, widest.alpha)
            answer = Answer(w=widest.w, b=widest.b, alpha=alpha).rescaled(_CLEARANCE / smallest)
    paid = program.costs @ program.loss.value(program.terms.margins(answer.weights, answer.b))
    return replace(answer, reported=program.penalty.value(answer.weights) + float(paid))


def _constant_answer(program: Program) -> Answer:
    """Return w = 0, which with an intercept can keep the costlier class."""
    if not program.fit_intercept:
        return refit(program, np.zeros(program.terms.n, bool))
    answers = [refit(program, program.signs == sign) for sign in (-1, 1)]
    return min(answers, key=lambda answer: answer.reported)


def _best_band(program: Program, w: Array) -> Array:
    """Choose the best length and intercept for the direction w, and return the rows it keeps."""
    margins = program.signs * (program.rows.X @ w)
    costs = program.costs
    if not program.fit_intercept:  # put each row on the margin in turn
        lost = _cost_below(margins, costs)
        objectives = np.where(margins > 0, w @ w / (2 * margins**2), np.inf) + lost
        return np.asarray((margins >= margins[objectives.argmin()]) & (margins > 0))

    # Put each pair of a positive and a negative row on the two margins.
    positive = program.signs > 0
    upper = margins[positive]
    lower = margins[~positive]
    lost = np.add.outer(_cost_below(upper, costs[positive]), _cost_below(lower, costs[~positive]))
    widths = np.add.outer(upper, lower)
    objectives = np.where(widths > 0, 2 * (w @ w) / widths**2, np.inf) + lost
    i, j = np.unravel_index(objectives.argmin(), objectives.shape)
    return np.asarray((margins >= np.where(positive, upper[i], lower[j])) & (widths[i, j] > 0))


def _cost_below(margins: Array, costs: Array) -> Array:
    """Return, for each row, the total cost of the rows with a smaller margin."""
    return np.asarray((margins < margins[:, None]) @ costs)
