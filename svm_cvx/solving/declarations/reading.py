"""Reading a model out of a solved declaration, and finding how much of it can be known."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svm_cvx.core.answer import Answer
from svm_cvx.core.identifiers import involves
from svm_cvx.core.problem import program_of
from svm_cvx.core.program import alpha_that_gives
from svm_cvx.core.solution import Known
from svm_cvx.data.arrays import Array
from svm_cvx.forms.reading import alpha_of, beta_of
from svm_cvx.solving.boundary import clear_of, has_room
from svm_cvx.solving.declarations.declaration import (
    Declaration,
    is_unchanged,
    new_constraints,
    source_of,
)
from svm_cvx.solving.declarations.dual_prices import prices_in
from svm_cvx.solving.declarations.probing import Probe, scores_are_plain

# The parts of a primal or a hinge form that have an entry for each row.
_ROW_VARIABLES = ("slack", "slack_star", "margins", "residuals")
_ON_MARGINS = ("margin", "margins", "residuals", "above", "below")
_ROW_CONSTRAINTS = (*_ON_MARGINS, "slack", "slack_star")

_ON_BOUNDARY = 1e-6  # of rho; a solver that passes the check leaves such rows no further outside


@dataclass(frozen=True, kw_only=True)
class Reading:
    """An answer, how much of the plain model's account holds for it, and its own slacks if any."""

    answer: Answer
    known: Known
    slack: Array | None = None


def read_declared(declaration: Declaration, values: Any) -> tuple[Reading, Array]:
    """Return what CVXPY's `Solution` of the program says, and the margins, for all the rows."""
    source = source_of(declaration)
    whole = program_of(source.problem)
    probe = Probe(declaration, values.primal_vars)
    primal = {name: values.primal_vars[v.id] for name, v in declaration.variables.items()}
    duals = {name: _dual(values, c) for name, c in declaration.constraints.items()}
    read = _from_dual if source.form == "dual" else _from_primal
    reading = read(probe, primal, duals)

    answer = reading.answer
    answer = replace(
        answer, b=answer.b - whole.model.offset
    )  # the declaration has the user's own y
    alpha = whole.terms.scatter(np.flatnonzero(whole.costs), answer.alpha)
    answer = replace(answer, alpha=alpha, multipliers=duals)
    if whole.totals:
        margins = whole.margins_at(answer)
    else:  # a beta is then by how much a change has widened a regression's tube
        margins = whole.margins_at(replace(answer, beta=np.zeros(0))) + answer.beta.sum()
    if whole.model.predicts_by_beta and reading.known != "nothing":
        on_or_inside = margins >= -_ON_BOUNDARY * abs(answer.beta[0])
        if reading.known == "all":
            on_or_inside |= has_room(whole, answer, margins)
        lowered = clear_of(whole, answer, margins, on_or_inside)
        margins = margins + (answer.beta - lowered.beta)
        answer = lowered

    slack = None
    if reading.slack is not None:
        slack = np.zeros(whole.rows.n)
        slack[np.flatnonzero(source.problem.costs)] = reading.slack
    return Reading(answer=answer, known=reading.known, slack=slack), margins


def _dual(values: Any, constraint: Any) -> Any:
    multiplier = values.dual_vars.get(constraint.id, np.nan)
    return np.asarray(multiplier)[()] if not isinstance(multiplier, list) else multiplier


def _from_primal(probe: Probe, primal: dict[str, Any], duals: dict[str, Any]) -> Reading:
    """Take alpha from the constraint on the margins. Where that is gone, alpha is unknown."""
    source = source_of(probe.declaration)
    program = source.program
    own = {name: value for name, value in primal.items() if name in source.original.variables}
    alpha = alpha_of({}, {name: duals[name] for name in _ON_MARGINS if name in duals})
    if isinstance(alpha, list) or np.shape(alpha) != (program.terms.n,):
        alpha = np.full(program.terms.n, 0.0 if program.features.kernel else np.nan)

    known: Known = "scores" if scores_are_plain(probe) else "nothing"
    if known == "scores" and (scale := _scale_of_plain_rows(probe)):
        known = "all"
        alpha = alpha / scale
    answer = Answer(
        w=own["w"], b=float(own.get("b", 0.0)), alpha=alpha, beta=beta_of(program, own, {})
    )
    if source.factor is not None:  # the objective may have changed, so alpha need not give this w
        alpha = alpha_that_gives(answer.weights, alpha, program.signs, source.factor)
        answer = replace(answer, w=None, alpha=alpha)

    slacks = [name for name in ("slack", "slack_star") if name in source.original.variables]
    has_own_slack = known != "all" and slacks and all(name in own for name in slacks)
    slack = np.maximum(np.sum([own[name] for name in slacks], axis=0), 0) if has_own_slack else None
    return Reading(answer=answer, known=known, slack=slack)


def _scale_of_plain_rows(probe: Probe) -> float | None:
    """Return the factor on the objective, if each row is still held and charged as it was."""
    declaration = probe.declaration
    source = source_of(declaration)
    original = source.original
    if is_unchanged(declaration):
        return 1.0
    added = new_constraints(declaration)
    for name in original.constraints.keys() & _ROW_CONSTRAINTS:
        if name in added or name not in declaration.constraints:
            return None
    if source.factor is not None:  # alpha must give w, so nothing else may pull on w
        return None if added else probe.objective_scale()
    by_row = [original.variables[name] for name in original.variables.keys() & _ROW_VARIABLES]
    if any(involves(constraint, by_row) for constraint in added.values()):
        return None
    return probe.objective_scale(by_row)


def _from_dual(probe: Probe, primal: dict[str, Any], duals: dict[str, Any]) -> Reading:
    program = source_of(probe.declaration).program
    alpha = primal["alpha"] if program.model.y is None else alpha_of(primal, duals)
    alpha = np.pad(alpha, (0, program.terms.n - len(alpha)))  # a change may have dropped alpha*
    has_kernel = bool(program.features.kernel)
    prices = prices_in(probe, duals)
    if prices is None:
        w = None if has_kernel else np.full(program.rows.d, np.nan)
        beta = np.full(len(program.g), np.nan)
        return Reading(answer=Answer(w=w, b=np.nan, alpha=alpha, beta=beta), known="nothing")

    direction = program.totals.direction if program.totals else 1.0
    beta = np.array([] if program.model.targets_are_one else [direction * prices.lift])
    answer = Answer(w=None, b=prices.b, alpha=alpha, beta=beta)
    if has_kernel:
        answer = replace(answer, alpha=prices.on_alpha * alpha)
    else:
        answer = replace(
            answer, w=prices.w + prices.on_alpha * (alpha * program.signs) @ program.terms.X
        )
    return Reading(answer=answer, known="all" if prices.rows_are_plain else "scores")
