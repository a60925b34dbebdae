"""Exact solves near an answer, one for each kind of problem. Each yields candidates to certify."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from svm_cvx.certificate.evaluation import Evaluation
from svm_cvx.data import arrays, clock
from svm_cvx.data.arrays import Array
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.units import in_units, power_of_two_near
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.native import newton
from svm_cvx.solvers.native.kinks import (
    Kinks,
    Quadratic,
    constraint_kinks,
    join_kinks,
    l1_kinks,
    solve_active_sets,
)
from svm_cvx.solvers.native.normal_equations import Cholesky
from svm_cvx.solvers.run import Plan, run_solver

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
_EXACT = 1e-12  # a certificate error at which Newton's method has nothing left to gain
_NEWTON_TOL = 1e-13  # so that it goes on until it stalls


def refinements(instance: Instance, evaluation: Evaluation, settings: Settings) -> Iterator[Answer]:
    """Yield candidates, or none where they would cost more than they are worth."""
    budget = _CHEAP if evaluation.certificate.holds else _AFFORDABLE
    if instance.features.kernel:
        budget *= _KERNEL_FACTOR
        solve_hinge = _kernel_hinge
    elif instance.rows.in_memory and _PASSES * instance.rows.entries <= budget:
        solve_hinge = _linear_hinge
    else:
        return
    budget = min(budget, clock.work_until(settings.deadline))
    if instance.loss.piecewise_linear:
        units = in_units(instance, power_of_two_near(instance.task.unit_at(evaluation.answer)))
        if units.unit != 1:
            answer = units.enter(evaluation.answer)
            evaluation = replace(evaluation, answer=answer, margins=evaluation.margins / units.unit)
        yield from map(units.restore, solve_hinge(units.instance, evaluation, budget))
    else:
        yield from _more_newton(instance, evaluation, budget, settings)


def _alpha_and_unit(instance: Instance, answer: Answer) -> tuple[Array, Array]:
    """Return alpha within its range, and the change in it that is worth 1 in a margin."""
    alpha = np.clip(answer.alpha, 0.0, instance.costs)
    return alpha, np.minimum(instance.costs, alpha.max() or 1.0)


def _linear_hinge(instance: Instance, evaluation: Evaluation, budget: float) -> Iterator[Answer]:
    """Solve for the terms on the margin, while the others stay at their bounds."""
    answer = evaluation.answer
    terms = instance.terms
    alpha, unit = _alpha_and_unit(instance, answer)
    trial = alpha + unit * (terms.targets - evaluation.margins)
    free = int(np.count_nonzero((trial > 0) & (trial < instance.costs)))
    if instance.penalty.l1:  # a weight of zero is a free kink too
        free += int(np.count_nonzero(answer.weights == 0))
    if instance.beyond_rows or free * min(free, terms.d) * terms.d > budget:
        return

    used = np.flatnonzero(instance.costs)
    block = terms.as_block(arrays.compact(instance.X)).take(used)
    on_terms = Kinks(
        A=replace(block, X=arrays.centred(block.X, terms.centre)).margin_matrix(),
        target=np.full(len(used), block.targets),
        low=np.zeros(len(used)),
        high=block.costs,
        unit=unit[used],
        multipliers=alpha[used],
    )
    model, kinks = _linear_system(instance, answer, on_terms)
    constraints = instance.centred_constraints
    for z, found in solve_active_sets(model, kinks):
        if instance.alpha_total is not None:
            answer = replace(answer, level=z[-1])
            z = z[:-1]
        alpha = terms.scatter(used, np.clip(found[: len(used)], 0.0, block.costs))
        others = found[len(used) :]
        multipliers = constraints.unpack(others[: len(constraints.h)]) if constraints else {}
        exact = replace(answer, w=z[:-1], b=z[-1], alpha=alpha, slack=None, multipliers=multipliers)
        yield exact.uncentred(terms.centre)


def _linear_system(instance: Instance, answer: Answer, on_terms: Kinks) -> tuple[Quadratic, Kinks]:
    """Return the ridge as a quadratic, and the kinks of the terms, the constraints and L1."""
    penalty = instance.penalty
    column_scale = instance.terms.column_scale
    row_length = float(np.linalg.norm(column_scale)) or 1.0
    column_scale = np.where(column_scale > _CONSTANT * row_length, column_scale, row_length)
    column_scale = np.append(column_scale, 1.0)
    typical_alpha = float(np.median(on_terms.unit))

    parts = [on_terms]
    v = on_terms.multipliers @ on_terms.A
    if constraints := instance.centred_constraints:
        packed = constraints.pack(answer.multipliers)
        parts.append(
            constraint_kinks(constraints, packed, column_scale, typical_alpha=typical_alpha)
        )
        v = v - packed @ constraints.G
    if penalty.l1:
        parts.append(l1_kinks(penalty, answer.weights, v[:-1], column_scale))

    z = answer.point(instance.rows.centre)
    curvature = np.append(np.full(instance.rows.d, penalty.l2), 0.0)
    damping = np.where(curvature > 0, 0.0, _L1_DAMPING * typical_alpha * column_scale**2)
    if penalty.l2:
        damping[-1] = _B_DAMPING * penalty.l2 / row_length**2 or damping[-1]
    level_damping = damping[-1]
    if not instance.fit_intercept:
        damping[-1] = np.inf
    model = Quadratic(z=z, gradient=curvature * z, hessian=curvature, damping=damping)
    kinks = join_kinks(parts)
    if instance.alpha_total is None:
        return model, kinks
    # The level is one more unknown after b, which lowers every margin.
    model = Quadratic(
        z=np.append(z, answer.level),
        gradient=np.append(model.gradient, -instance.alpha_total),
        hessian=np.append(curvature, 0.0),
        damping=np.append(damping, level_damping),
    )
    return model, replace(kinks, A=arrays.with_columns(kinks.A, -np.ones(len(kinks.target))))


def _kernel_hinge(instance: Instance, evaluation: Evaluation, budget: float) -> Iterator[Answer]:
    """Do the same with a kernel, where the unknowns are the free multipliers, b and any level."""
    gram = instance.features.gram(instance.rows)
    block = instance.terms.as_block()
    signs = block.signs
    alpha, unit = _alpha_and_unit(instance, evaluation.answer)
    b = evaluation.answer.b
    level = evaluation.answer.level
    sums, totals = _sums_to_keep(instance)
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
            if instance.fit_intercept:
                b += shifts[0]
            if instance.alpha_total is not None:
                level -= shifts[-1]
        alpha = beta * signs
        margins = signs * (gram.product(beta) + b) - level
        clipped = np.clip(alpha, 0.0, block.costs)
        yield replace(evaluation.answer, b=b, level=level, alpha=clipped, slack=None)


def _sums_to_keep(instance: Instance) -> tuple[Array, Array]:
    """Return the equations on beta = alpha s: the balance, from b, and the total, from a level."""
    sums = np.array([np.ones(instance.terms.n), instance.signs])
    totals = np.array([0.0, instance.alpha_total or 0.0])
    present = [instance.fit_intercept, instance.alpha_total is not None]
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
    instance: Instance, evaluation: Evaluation, budget: float, settings: Settings
) -> Iterator[Answer]:
    """For a smooth loss, Newton's method is the exact solve."""
    answer = evaluation.answer
    n = instance.rows.n
    width = instance.features.width(instance.rows)
    is_affordable = n * width * min(n, width) <= budget
    if not is_affordable or evaluation.error < _EXACT or newton.ENTRY.objection(instance):
        return
    tighter = Settings(tol=_NEWTON_TOL, deadline=settings.deadline, start=answer)
    exact = run_solver(instance, Plan(form="primal", solver=newton.ENTRY), tighter)
    yield replace(exact, status=answer.status, reported=answer.reported)
