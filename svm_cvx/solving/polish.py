"""The polish: an exact solve near the answer, then a slight rescaling, then a rebalanced alpha."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import islice

import numpy as np
import scipy.sparse as sp

from svm_cvx.certificate.conic.proof import without_small_entries
from svm_cvx.certificate.dual_point import feasible_dual_point
from svm_cvx.certificate.evaluation import (
    Evaluation,
    best_of,
    evaluate,
    is_exact,
    project_and_evaluate,
)
from svm_cvx.certificate.joint import feasible_alpha
from svm_cvx.core.answer import Answer
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block, Segments
from svm_cvx.core.totals import best_offsets
from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, Array, Matrix, power_of_two_near
from svm_cvx.runtime import clock
from svm_cvx.solvers.active_set import (
    InMultipliers,
    Kinks,
    Quadratic,
    constraint_kinks,
    join_kinks,
    l1_kinks,
    solve_active_sets,
)
from svm_cvx.solvers.entry import NoPointError, Settings
from svm_cvx.solvers.linear_systems import MAX_HESSIAN_COLUMNS, NormalEquations
from svm_cvx.solvers.newton.solver import NEWTON
from svm_cvx.solvers.transforms import (
    Plan,
    in_units,
    on_counted_rows,
    on_explicit_features,
    on_rivals,
    run_solver,
)

_CERTIFIED_CANDIDATES = 3  # an answer that holds already is not worth a longer search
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
_HIDING = 0.1  # of tol; rounding of this size in a score may hide the exact solution
_KERNEL_SETS = 5  # active sets to try; each costs two products with K
_REFINEMENTS = 3  # the first move is large beside the room, and so is its own rounding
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
    if not evaluation.certificate.holds and program.totals and program.is_standard:
        offsets = best_offsets(program, evaluation.answer, evaluation.margins)
        moved = project_and_evaluate(program, replace(offsets.answer, slack=None), tol)
        evaluation = best_of(evaluation, moved)
    if not evaluation.certificate.holds:  # at a large C, rounding alone may be the cause
        lengthened = rescale(program, evaluation, tol)
        lengthened = leave_room(program, lengthened, settings)
        evaluation = lengthened if lengthened.certificate.holds else evaluation
    if evaluation.certificate.holds and is_exact(evaluation.certificate.kkt):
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
    if not program.model.targets_are_one or not tol < evaluation.error < math.inf:
        return evaluation
    answer = evaluation.answer
    loss = program.convex_loss
    # Besides the certificate's allowance, a rescaled w and b are themselves rounded.
    error = evaluation.margin_error + 2 * EPS * np.abs(answer.b).max()
    if answer.w is not None:
        error += EPS * np.max(np.abs(answer.w) @ np.abs(program.rows.centre))

    def paid_at_each_factor(block: Block, margins: Array) -> Array:
        lowest = margins - error
        return np.array([loss.paid(block, (1 + share) * lowest).sum() for share in _LENGTHENINGS])

    paid = program.terms.total(paid_at_each_factor, evaluation.margins, read_X=False)
    share = _LENGTHENINGS[np.argmin(paid + (1 + _LENGTHENINGS) ** 2 * evaluation.penalty)]
    if not share:
        return evaluation
    return best_of(evaluation, project_and_evaluate(program, answer.rescaled(1 + share), tol))


def without_traces(program: Program, evaluation: Evaluation) -> Evaluation:
    """Make the weights that a user's penalty drops exactly zero, if the certificate still holds."""
    certificate = evaluation.certificate
    if not (program.nonaffine_part and certificate.holds):
        return evaluation
    w = evaluation.answer.weights
    # A weight acts through the margins, and through the penalties.
    through_penalty = 1 / math.sqrt(abs(certificate.primal_objective) or 1.0)
    units = 1 / np.hypot(program.terms.column_scale / program.model.unit, through_penalty)
    for sparse in without_small_entries(w, units):
        b = evaluation.answer.b + float((w - sparse) @ program.rows.centre)
        zeroed = evaluate(
            program, replace(evaluation.answer, w=sparse, b=b, slack=None), certificate.tol
        )
        if zeroed.certificate.holds:
            return replace(zeroed, unpolished=evaluation.unpolished)
    return evaluation


def _combine(program: Program, first: Evaluation, second: Evaluation, tol: float) -> Evaluation:
    """Return the better answer or, if neither holds, one's hyperplane with the other's alpha."""
    best = best_of(first, second)
    upper = min(first, second, key=lambda evaluation: evaluation.certificate.primal_objective)
    lower = max(first, second, key=lambda evaluation: evaluation.certificate.dual_objective)
    if best.certificate.holds or not best.has_proof or upper is lower or upper.answer.w is None:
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
    if program.is_joint:
        balanced = replace(answer, alpha=feasible_alpha(program, answer.alpha))
        return best_of(evaluation, project_and_evaluate(program, balanced, tol))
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
    if program.is_joint:
        solve_hinge = _joint_hinge
    elif program.features.kernel:
        budget *= _KERNEL_FACTOR
        solve_hinge = _kernel_hinge
    elif program.rows.in_memory and _PASSES * program.terms.rows.entries <= budget:
        solve_hinge = _linear_hinge
    else:
        return
    budget = min(budget, clock.work_until(settings.deadline))
    if program.loss.piecewise_linear:
        unit = power_of_two_near(program.model.unit_at(evaluation.answer))
        restated = in_units(program, unit)
        answer = restated.enter(evaluation.answer)
        assert answer
        margins, error = evaluation.margins / unit, evaluation.margin_error / unit
        evaluation = replace(evaluation, answer=answer, margins=margins, margin_error=error)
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
    trial = alpha - unit * terms.as_block().distances(evaluation.margins)
    free = int(np.count_nonzero((trial > 0) & (trial < program.costs)))
    if program.penalty.l1:  # a weight of zero is a free kink too
        free += int(np.count_nonzero(answer.weights == 0))
    if program.nonaffine_part or free * min(free, terms.d) * terms.d > budget:
        return

    used = np.flatnonzero(program.costs)
    block = terms.as_block(arrays.compact(program.terms.X)).take(used)
    A = replace(block, X=arrays.centred(block.X, terms.centre)).margin_matrix()
    A = A if block.E is None else arrays.with_columns(A, block.E)
    on_terms = _kinks_of(block, A, alpha[used], unit[used], _clearance(program, evaluation))
    in_full = np.zeros(len(used))
    if block.slacks is not None:
        on_terms, T, in_full = _unshared(on_terms, block.sharing)
    model, kinks = _linear_system(program, answer, on_terms, linear_term=-in_full @ A)

    d = terms.d
    constraints = program.centred_constraints
    for z, found in solve_active_sets(model, kinks, kinks.A @ model.z):
        own, others = np.split(found, [len(used)])
        own = own if block.slacks is None else in_full + own @ T
        yield replace(
            answer,
            w=z[:d],
            b=z[d],
            beta=z[d + 1 :],
            alpha=terms.scatter(used, np.clip(own, 0.0, block.costs)),
            slack=None,
            multipliers=constraints.unpack(others[: len(constraints.h)]) if constraints else {},
        ).uncentred(terms.centre)


def _linear_system(
    program: Program, answer: Answer, on_terms: Kinks, linear_term: Array
) -> tuple[Quadratic, Kinks]:
    """Return the smooth part over z = (w, b, beta), and the kinks of terms, constraints and L1."""
    penalty = program.penalty
    d = program.rows.d
    column_scale = program.terms.column_scale
    row_length = float(np.linalg.norm(column_scale)) or 1.0
    column_scale = np.where(column_scale > _CONSTANT * row_length, column_scale, row_length)
    column_scale = np.append(column_scale, np.ones(1 + len(program.g)))
    typical_alpha = float(np.median(on_terms.unit))

    parts = [on_terms]
    v = on_terms.multipliers @ on_terms.A - linear_term
    if constraints := program.centred_constraints:
        packed = constraints.pack(answer.multipliers)
        parts.append(
            constraint_kinks(constraints, packed, column_scale, typical_alpha=typical_alpha)
        )
        v = v - packed @ constraints.G
    if penalty.l1:
        parts.append(l1_kinks(penalty, answer.weights, v[:d], column_scale))

    z = np.append(answer.point(program.rows.centre), answer.beta)
    curvature = np.append(np.full(d, penalty.l2), np.zeros(len(z) - d))
    damping = np.where(curvature > 0, 0.0, _L1_DAMPING * typical_alpha * column_scale**2)
    if penalty.l2:
        damping[d:] = _B_DAMPING * penalty.l2 / row_length**2 or damping[d]
    if not program.fit_intercept:
        damping[d] = np.inf
    gradient = curvature * z + np.append(np.zeros(d + 1), program.g) + linear_term
    return Quadratic(z=z, gradient=gradient, hessian=curvature, damping=damping), join_kinks(parts)


def _kernel_hinge(program: Program, evaluation: Evaluation, budget: float) -> Iterator[Answer]:
    """Do the same with a kernel, where the unknowns are the free multipliers, b and beta."""
    answer = evaluation.answer
    terms = program.terms
    alpha, unit = _alpha_and_unit(program, answer)
    if len(alpha) * np.count_nonzero(alpha) > budget:
        return
    if terms.slacks is not None:
        explicit = on_explicit_features(program)
        entered = replace(evaluation, answer=explicit.enter(answer) or answer)
        yield from map(explicit.restore, _linear_hinge(explicit.program, entered, budget))
        return

    gram = program.gram
    rounding = gram.score_rounding(alpha)
    if not evaluation.certificate.holds and rounding > _HIDING * evaluation.certificate.tol:
        gram = program.with_finest_kernel().gram
    first = int(not program.fit_intercept)  # of the unknowns (b, beta)
    columns = np.column_stack([terms.signs] if terms.E is None else [terms.signs, terms.E])
    clearance = _clearance(program, evaluation)
    kinks = _kinks_of(terms.as_block(), columns[:, first:], alpha, unit, clearance)
    model = InMultipliers(
        z=np.append(answer.b, answer.beta)[first:],
        g=np.append(0.0, program.g)[first:],
        gram=gram,
        signs=program.signs,
        budget=budget,
    )
    for z, alpha in islice(solve_active_sets(model, kinks, evaluation.margins), _KERNEL_SETS):
        b = 0.0 if first else z[0]
        clipped = np.clip(alpha, 0.0, terms.costs)
        yield replace(answer, b=b, beta=z[1 - first :], alpha=clipped, slack=None)


def _joint_hinge(program: Program, evaluation: Evaluation, budget: float) -> Iterator[Answer]:
    """Do the same for the joint model, on its terms written out."""
    if _PASSES * math.prod(program.written_shape) > budget:
        return
    answer = evaluation.answer
    way_back = []
    for transform in (on_counted_rows, on_explicit_features, on_rivals):
        if transform is not on_explicit_features or program.features.kernel:
            transformed = transform(program)
            program = transformed.program
            answer = transformed.enter(answer) or answer
            way_back.append(transformed.restore)
    written = replace(evaluation, answer=answer, margins=program.margins_at(answer))
    for found in _linear_hinge(program, written, budget):
        yield reduce(lambda answer, restore: restore(answer), reversed(way_back), found)


def _clearance(program: Program, evaluation: Evaluation) -> float:
    """Say how far past its target to put a term, so that it does not pay C times its rounding.

    A classifier needs none, since `rescale` does the same for it afterwards.
    """
    if evaluation.certificate.holds or program.model.targets_are_one:
        return 0.0
    return 2 * evaluation.margin_error  # for the allowance, and for the error itself


def _kinks_of(block: Block, A: Matrix, alpha: Array, unit: Array, clearance: float) -> Kinks:
    return Kinks(
        A=A,
        target=np.full(len(alpha), block.targets + clearance),
        low=np.zeros(len(alpha)),
        high=block.costs,
        unit=unit,
        multipliers=alpha,
    )


def _unshared(kinks: Kinks, runs: Segments) -> tuple[Kinks, Matrix, Array]:
    """Give each term a kink of its own, in the place of a slack that it shares.

    A slack is the largest of zero and its terms' shortfalls. Near an answer, one of those with the
    most multiplier surely is that largest, so it is paid in full and the others are measured from
    it. If it is a term, the zero takes its place among them. Returns the kinks, the matrix T that
    made their rows, and what each term is paid in full: alpha is that plus T' times the
    multipliers.
    """
    alpha = kinks.multipliers
    mu = kinks.high - runs.spread(runs.sum(alpha))
    leads = runs.leaders(alpha) & (alpha > mu)
    membership = sp.csr_array((np.ones(len(alpha)), (np.arange(len(alpha)), runs.owners)))
    T = sp.diags_array(1.0 * ~leads) - membership @ membership.T @ sp.diags_array(1.0 * leads)
    multipliers = np.where(leads, np.maximum(mu, 0.0), alpha)
    own = replace(kinks, A=T @ kinks.A, target=T @ kinks.target, multipliers=multipliers)
    return own, T, kinks.high * leads


def _more_newton(
    program: Program, evaluation: Evaluation, budget: float, settings: Settings
) -> Iterator[Answer]:
    """For a smooth loss, Newton's method is the exact solve."""
    answer = evaluation.answer
    n = program.terms.n
    width = program.width
    is_affordable = n * width * min(n, width) <= budget
    if not is_affordable or evaluation.error < _NOTHING_TO_GAIN or NEWTON.objection(program):
        return
    tighter = Settings(tol=_NEWTON_TOL, deadline=settings.deadline, start=answer)
    exact = run_solver(program, Plan(form="primal", solver=NEWTON), tighter)
    yield replace(exact, status=answer.status, reported=answer.reported)


def leave_room(program: Program, evaluation: Evaluation, settings: Settings) -> Evaluation:
    """Move alpha the least that balances it and draws v back, and keep that if it proves more.

    Under pure L1, an entry of v that may exceed 1 by some share costs the lower bound that share of
    the whole objective. In a column of large numbers, rounding alone does that. But such a column's
    weight is tiny, so drawing its entry back from 1 costs the bound next to nothing.
    """
    is_pure_l1 = not program.penalty.l2 and not program.constraints and program.is_standard
    if evaluation.certificate.holds or not is_pure_l1 or not program.rows.in_memory:
        return evaluation
    loss = program.convex_loss
    block = program.terms.as_block(program.terms.X)
    alpha = loss.clip(block, evaluation.answer.alpha)
    v, v_size = program.terms.total(_v_and_size, alpha)
    limits = np.maximum(1 - _ROOM * v_size, 0.0)
    columns = np.flatnonzero(np.abs(v) > limits - _NEAR)
    work = len(alpha) * len(columns) ** 2
    if not 0 < len(columns) <= MAX_HESSIAN_COLUMNS or work > clock.work_until(settings.deadline):
        return evaluation

    X = arrays.centred(arrays.take_columns(program.terms.X, columns), program.rows.centre[columns])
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
