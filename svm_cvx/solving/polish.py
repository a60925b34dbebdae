"""The polish: an exact solve near the answer, then a slight rescaling, then a rebalanced alpha.

If one entry may exceed 1 by some share, the lower bound loses that share of the whole objective.
In a column of large numbers, rounding alone does that. But such a column's weight is tiny, so
drawing its entry of v back from 1 costs the bound next to nothing.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from svm_cvx.certificate.dual_point import feasible_dual_point
from svm_cvx.certificate.evaluation import Evaluation, best_of
from svm_cvx.core.answer import Answer
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block
from svm_cvx.core.totals import best_offsets
from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, Array, power_of_two_near
from svm_cvx.runtime import clock
from svm_cvx.solvers.active_set import (
    Kinks,
    Quadratic,
    constraint_kinks,
    join_kinks,
    l1_kinks,
    solve_active_sets,
)
from svm_cvx.solvers.entry import NoPointError, Settings
from svm_cvx.solvers.linear_systems import MAX_HESSIAN_COLUMNS, Cholesky, NormalEquations
from svm_cvx.solvers.newton.solver import NEWTON
from svm_cvx.solvers.transforms import Plan, in_units, run_solver
from svm_cvx.solving.projection import project_and_evaluate

_CERTIFIED_CANDIDATES = 3  # an answer that holds already is not worth a longer search
_EXACT = 1e-9  # an answer whose KKT residuals are all below this has its active set solved already
_GOOD_ENOUGH = 100  # an error this many times below both tol and the solver's ends the search
# From a few roundings up to a share that would cost more than any usual tolerance.
_LENGTHENINGS = np.append(0.0, np.geomspace(1e-15, 1e-3, 25))

# Budgets in multiplications.
_CHEAP = 3e6  # about a millisecond, for an answer that is certified already
_AFFORDABLE = 3e10  # some seconds, for one that is not
_KERNEL_FACTOR = 10  # more with a kernel, whose solve was dearer too
_PASSES = 30  # over X, which the candidates and their certificates take

_CONSTANT = 1e-14  # a column this much smaller than a row holds only rounding error
_L1_DAMPING = 1e-6  # of a typical term's curvature, for a weight that has none of its own
_B_DAMPING = 1e-4  # of the curvature that a weight would have in b's place
_KERNEL_SETS = 5  # active sets to try; each costs two products with K
_CHOLESKY_SPEED = 10  # a factorisation takes the cube of its side, over this, in multiplications
_RIDGE = 1e-12  # of K's diagonal; it makes K definite, and refinement then removes its effect
_REFINEMENTS = 3  # each removes several digits of the ridge's effect
_NOTHING_TO_GAIN = 1e-12  # a certificate error at which Newton's method has nothing left to gain
_NEWTON_TOL = 1e-13  # so that it goes on until it stalls

_ROOM = 100 * EPS  # of the size of an entry's terms, which is a few times its least allowance
_NEAR = 1e-3  # an entry this near to 1 is held where it is, so that it is not pushed over


@np.errstate(all="ignore")
def polish(program: Program, evaluation: Evaluation, settings: Settings) -> Evaluation:
    """Return the best of the answer and its refinements, by their certificates."""
    if settings.expired:  # each refinement would cost a certificate
        return evaluation
    tol = settings.tol
    if not evaluation.certificate.holds and program.alpha_total is not None:
        offsets = best_offsets(program, evaluation.answer, evaluation.margins)
        moved = project_and_evaluate(program, replace(offsets.answer, slack=None), tol)
        evaluation = best_of(evaluation, moved)
    if not evaluation.certificate.holds:  # at a large C, rounding alone may be the cause
        lengthened = rescale(program, evaluation, tol)
        lengthened = leave_room(program, lengthened, settings)
        evaluation = lengthened if lengthened.certificate.holds else evaluation
    if evaluation.certificate.holds and max(evaluation.certificate.kkt.values()) < _EXACT:
        return evaluation
    best = evaluation
    most = _CERTIFIED_CANDIDATES if evaluation.certificate.holds else None
    goal = min(tol, evaluation.error) / _GOOD_ENOUGH
    with suppress(np.linalg.LinAlgError, NoPointError):
        for answer in islice(refinements(program, evaluation, settings), most):
            candidate = rescale(program, project_and_evaluate(program, answer, tol), tol)
            best = _combine(program, best, candidate, tol)
            if settings.expired:
                return best
            if candidate.error < goal:
                break
    best = leave_room(program, rescale(program, best, tol), settings)
    return _rebalance(program, best, tol)


@np.errstate(all="ignore")
def rescale(program: Program, evaluation: Evaluation, tol: float) -> Evaluation:
    """Lengthen (w, b) slightly, so that terms on the margin do not pay C times a rounding error.

    That raises every margin only in a classifier.
    """
    if not program.is_classifier or not tol < evaluation.error < math.inf:
        return evaluation
    answer = evaluation.answer
    loss = program.convex_loss
    # Besides the certificate's allowance, a rescaled w and b are themselves rounded.
    error = evaluation.margin_error + 2 * EPS * abs(answer.b)
    if answer.w is not None:
        error += EPS * float(np.abs(answer.w) @ np.abs(program.rows.centre))

    def paid_at_each_factor(block: Block, margins: Array) -> Array:
        lowest = margins - error
        return np.array([loss.paid(block, (1 + share) * lowest).sum() for share in _LENGTHENINGS])

    paid = program.terms.total(paid_at_each_factor, evaluation.margins, read_X=False)
    share = _LENGTHENINGS[np.argmin(paid + (1 + _LENGTHENINGS) ** 2 * evaluation.penalty)]
    if not share:
        return evaluation
    return best_of(evaluation, project_and_evaluate(program, answer.rescaled(1 + share), tol))


def _combine(program: Program, first: Evaluation, second: Evaluation, tol: float) -> Evaluation:
    """Return the better answer or, if neither holds, one's hyperplane with the other's alpha."""
    best = best_of(first, second)
    upper = min(first, second, key=lambda evaluation: evaluation.certificate.primal_objective)
    lower = max(first, second, key=lambda evaluation: evaluation.certificate.dual_objective)
    if best.certificate.holds or upper is lower or upper.answer.w is None:
        return best
    mixed = replace(upper.answer, alpha=lower.answer.alpha, multipliers=lower.answer.multipliers)
    return best_of(best, project_and_evaluate(program, mixed, tol))


def _rebalance(program: Program, evaluation: Evaluation, tol: float) -> Evaluation:
    """Where the gap is closed but alpha is infeasible, take the alpha that gave the lower bound.

    If a constraint alone holds w in place, alpha is all rounding error, and balances no better.
    """
    if evaluation.certificate.holds or not evaluation.certificate.relative_gap <= tol:
        return evaluation
    answer = evaluation.answer
    dual = feasible_dual_point(program, answer)
    alpha = program.terms.map(dual.alpha, answer.alpha, read_X=False)
    multipliers = dict(answer.multipliers)
    if program.constraints:
        multipliers |= program.constraints.unpack(dual.multipliers)
    balanced = replace(answer, alpha=alpha, multipliers=multipliers)
    return best_of(evaluation, project_and_evaluate(program, balanced, tol))


def refinements(program: Program, evaluation: Evaluation, settings: Settings) -> Iterator[Answer]:
    """Yield candidates, or none where they would cost more than they are worth."""
    budget = _CHEAP if evaluation.certificate.holds else _AFFORDABLE
    if program.features.kernel:
        budget *= _KERNEL_FACTOR
        solve_hinge = _kernel_hinge
    elif program.rows.in_memory and _PASSES * program.rows.entries <= budget:
        solve_hinge = _linear_hinge
    else:
        return
    budget = min(budget, clock.work_until(settings.deadline))
    if program.loss.piecewise_linear:
        unit = power_of_two_near(program.task.unit_at(evaluation.answer))
        restated = in_units(program, unit)
        answer = restated.enter(evaluation.answer)
        assert answer
        evaluation = replace(evaluation, answer=answer, margins=evaluation.margins / unit)
        yield from map(restated.restore, solve_hinge(restated.program, evaluation, budget))
    else:
        yield from _more_newton(program, evaluation, budget, settings)


def _alpha_and_unit(program: Program, answer: Answer) -> tuple[Array, Array]:
    """Return alpha within its range, and the change in it that is worth 1 in a margin."""
    alpha = np.clip(answer.alpha, 0.0, program.costs)
    return alpha, np.minimum(program.costs, alpha.max() or 1.0)


def _linear_hinge(program: Program, evaluation: Evaluation, budget: float) -> Iterator[Answer]:
    """Solve for the terms on the margin, while the others stay at their bounds."""
    answer = evaluation.answer
    terms = program.terms
    alpha, unit = _alpha_and_unit(program, answer)
    trial = alpha + unit * (terms.targets - evaluation.margins)
    free = int(np.count_nonzero((trial > 0) & (trial < program.costs)))
    if program.penalty.l1:  # a weight of zero is a free kink too
        free += int(np.count_nonzero(answer.weights == 0))
    if program.beyond_rows or free * min(free, terms.d) * terms.d > budget:
        return

    used = np.flatnonzero(program.costs)
    block = terms.as_block(arrays.compact(program.X)).take(used)
    on_terms = Kinks(
        A=replace(block, X=arrays.centred(block.X, terms.centre)).margin_matrix(),
        target=np.full(len(used), block.targets),
        low=np.zeros(len(used)),
        high=block.costs,
        unit=unit[used],
        multipliers=alpha[used],
    )
    model, kinks = _linear_system(program, answer, on_terms)
    constraints = program.centred_constraints
    for z, found in solve_active_sets(model, kinks):
        if program.alpha_total is not None:
            answer = replace(answer, level=z[-1])
            z = z[:-1]
        alpha = terms.scatter(used, np.clip(found[: len(used)], 0.0, block.costs))
        others = found[len(used) :]
        multipliers = constraints.unpack(others[: len(constraints.h)]) if constraints else {}
        exact = replace(answer, w=z[:-1], b=z[-1], alpha=alpha, slack=None, multipliers=multipliers)
        yield exact.uncentred(terms.centre)


def _linear_system(program: Program, answer: Answer, on_terms: Kinks) -> tuple[Quadratic, Kinks]:
    """Return the ridge as a quadratic, and the kinks of the terms, the constraints and L1."""
    penalty = program.penalty
    column_scale = program.terms.column_scale
    row_length = float(np.linalg.norm(column_scale)) or 1.0
    column_scale = np.where(column_scale > _CONSTANT * row_length, column_scale, row_length)
    column_scale = np.append(column_scale, 1.0)
    typical_alpha = float(np.median(on_terms.unit))

    parts = [on_terms]
    v = on_terms.multipliers @ on_terms.A
    if constraints := program.centred_constraints:
        packed = constraints.pack(answer.multipliers)
        parts.append(
            constraint_kinks(constraints, packed, column_scale, typical_alpha=typical_alpha)
        )
        v = v - packed @ constraints.G
    if penalty.l1:
        parts.append(l1_kinks(penalty, answer.weights, v[:-1], column_scale))

    z = answer.point(program.rows.centre)
    curvature = np.append(np.full(program.rows.d, penalty.l2), 0.0)
    damping = np.where(curvature > 0, 0.0, _L1_DAMPING * typical_alpha * column_scale**2)
    if penalty.l2:
        damping[-1] = _B_DAMPING * penalty.l2 / row_length**2 or damping[-1]
    level_damping = damping[-1]
    if not program.fit_intercept:
        damping[-1] = np.inf
    model = Quadratic(z=z, gradient=curvature * z, hessian=curvature, damping=damping)
    kinks = join_kinks(parts)
    if program.alpha_total is None:
        return model, kinks
    # The level is one more unknown after b, which lowers every margin.
    model = Quadratic(
        z=np.append(z, answer.level),
        gradient=np.append(model.gradient, -program.alpha_total),
        hessian=np.append(curvature, 0.0),
        damping=np.append(damping, level_damping),
    )
    return model, replace(kinks, A=arrays.with_columns(kinks.A, -np.ones(len(kinks.target))))


def _kernel_hinge(program: Program, evaluation: Evaluation, budget: float) -> Iterator[Answer]:
    """Do the same with a kernel, where the unknowns are the free multipliers, b and any level."""
    gram = program.features.gram(program.rows)
    block = program.terms.as_block()
    signs = block.signs
    alpha, unit = _alpha_and_unit(program, evaluation.answer)
    b = evaluation.answer.b
    level = evaluation.answer.level
    sums, totals = _sums_to_keep(program)
    margins = evaluation.margins
    if len(alpha) * np.count_nonzero(alpha) > budget:
        return

    seen = set()
    for _ in range(_KERNEL_SETS):
        trial = alpha + unit * block.shortfalls(margins)
        at_cost = (trial >= block.costs) & (block.costs > 0)
        at_zero = (trial <= 0) | (block.costs == 0)
        free = np.flatnonzero(~at_cost & ~at_zero)
        active_set = at_cost.tobytes(), at_zero.tobytes()
        if len(free) ** 3 / _CHOLESKY_SPEED > budget or active_set in seen:
            return
        seen.add(active_set)
        beta = signs * np.where(at_cost, block.costs, np.where(at_zero, 0.0, alpha))

        if len(free):
            wanted_scores = (signs * (block.targets + level))[free]
            score_errors = wanted_scores - gram.product(beta, free) - b
            lacks = totals - sums @ beta
            change, shifts = _onto_margin(gram.block(free), score_errors, sums[:, free], lacks)
            beta[free] += change
            if program.fit_intercept:
                b += shifts[0]
            if program.alpha_total is not None:
                level -= shifts[-1]
        alpha = beta * signs
        margins = signs * (gram.product(beta) + b) - level
        clipped = np.clip(alpha, 0.0, block.costs)
        yield replace(evaluation.answer, b=b, level=level, alpha=clipped, slack=None)


def _sums_to_keep(program: Program) -> tuple[Array, Array]:
    """Return the equations on beta = alpha s: the balance, from b, and the total, from a level."""
    sums = np.array([np.ones(program.terms.n), program.signs])
    totals = np.array([0.0, program.alpha_total or 0.0])
    present = [program.fit_intercept, program.alpha_total is not None]
    return sums[present], totals[present]


def _onto_margin(K: Array, errors: Array, sums: Array, lacks: Array) -> tuple[Array, Array]:
    """Solve K change + sums' shifts = errors, together with sums change = lacks."""
    size = K.diagonal().max() or 1.0
    # K can be singular in just the directions that the sums fix. Adding their squares mends that.
    system = K + size * (sums.T @ sums)
    system.flat[:: len(K) + 1] += _RIDGE * size
    cholesky = Cholesky(system)
    from_shifts = np.array([cholesky.solve(row) for row in sums]).reshape(sums.shape)
    inverse = np.linalg.pinv(from_shifts @ sums.T)  # singular if the free terms have one sign
    change = np.zeros(len(K))
    shifts = np.zeros(len(sums))
    for _ in range(_REFINEMENTS):
        left = lacks - sums @ change
        more = cholesky.solve(errors - K @ change + (size * left - shifts) @ sums)
        more_shifts = inverse @ (sums @ more - left)
        change += more - more_shifts @ from_shifts
        shifts += more_shifts
    return change, shifts


def _more_newton(
    program: Program, evaluation: Evaluation, budget: float, settings: Settings
) -> Iterator[Answer]:
    """For a smooth loss, Newton's method is the exact solve."""
    answer = evaluation.answer
    n = program.rows.n
    width = program.features.width(program.rows)
    is_affordable = n * width * min(n, width) <= budget
    if not is_affordable or evaluation.error < _NOTHING_TO_GAIN or NEWTON.objection(program):
        return
    tighter = Settings(tol=_NEWTON_TOL, deadline=settings.deadline, start=answer)
    exact = run_solver(program, Plan(form="primal", solver=NEWTON), tighter)
    yield replace(exact, status=answer.status, reported=answer.reported)


def leave_room(program: Program, evaluation: Evaluation, settings: Settings) -> Evaluation:
    """Move alpha the least that balances it and draws v back, and keep that if it proves more."""
    is_pure_l1 = not program.penalty.l2 and not program.constraints
    if evaluation.certificate.holds or not is_pure_l1 or not program.rows.in_memory:
        return evaluation
    loss = program.convex_loss
    block = program.terms.as_block(program.X)
    alpha = loss.clip(block, evaluation.answer.alpha)
    v, v_size = program.terms.total(_v_and_size, alpha)
    limits = np.maximum(1 - _ROOM * v_size, 0.0)
    columns = np.flatnonzero(np.abs(v) > limits - _NEAR)
    work = len(alpha) * len(columns) ** 2
    if not 0 < len(columns) <= MAX_HESSIAN_COLUMNS or work > clock.work_until(settings.deadline):
        return evaluation

    X = arrays.centred(arrays.take_columns(program.X, columns), program.rows.centre[columns])
    block = replace(block, X=X)
    wanted = np.append(np.clip(v, -limits, limits)[columns], 0.0)
    # Each alpha moves in proportion to its distance from its bounds.
    freedom = np.minimum(alpha, loss.ceilings(block.costs) - alpha)
    equations = NormalEquations(arrays.weighted_gram(X, freedom), program.fit_intercept)
    for _ in range(_REFINEMENTS):
        shift = equations.solve(wanted - block.combine(alpha))
        alpha = loss.clip(block, alpha + freedom * block.margins(shift[:-1], shift[-1]))
    moved = replace(evaluation.answer, alpha=alpha)
    return best_of(evaluation, project_and_evaluate(program, moved, settings.tol))


def _v_and_size(block: Block, alpha: Array) -> Array:
    return np.array([block.combine(alpha)[:-1], arrays.weighted_sum(abs(block.X), alpha)])
