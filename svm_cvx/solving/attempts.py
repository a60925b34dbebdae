"""The one loop over attempts, what an attempt on a program does, and the `Solution` it gives."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from svm_cvx.certificate.evaluation import (
    Evaluation,
    best_of,
    evaluate_given,
    is_exact,
    kernel_rounding_is_at_fault,
    project_and_evaluate,
)
from svm_cvx.certificate.infeasibility.refusals import require_separable
from svm_cvx.certificate.zero import require_nonzero_w
from svm_cvx.core.answer import Answer
from svm_cvx.core.losses import ConvexLoss, HardMargin
from svm_cvx.core.program import Program
from svm_cvx.core.scoring import Predictor
from svm_cvx.core.solution import (
    CERTIFIED,
    Attempt,
    Certificate,
    Record,
    Solution,
    rows_with_alpha,
    status_of,
)
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, RowVector
from svm_cvx.runtime import clock
from svm_cvx.runtime.parallel import is_reported
from svm_cvx.runtime.progress import follow
from svm_cvx.solvers.entry import Ledger, NoPointError, Settings
from svm_cvx.solvers.transforms import Plan, run_solver
from svm_cvx.solving.collapse import Reduction
from svm_cvx.solving.columns import WorkingSet
from svm_cvx.solving.derivation import from_alpha
from svm_cvx.solving.history import History
from svm_cvx.solving.intercept import with_boundary_inside
from svm_cvx.solving.plan import is_affordable, make_plans, should_collapse
from svm_cvx.solving.polish import polish, rescale
from svm_cvx.solving.thinning import within_time
from svm_cvx.solving.zero_one import solve_zero_one

_TIGHTER = 0.1  # of tol, for a solve of our own, so that its gap hardly counts against an answer
_TIGHTEST = 1e-9  # but no tighter than this unless tol is, since rounding would defeat it
_LEAST_SECONDS = 10.0  # for that solve, however short the time limit of the solver is
_ROOM_FOR_BOUNDARY = 0.01  # of tol; placing the boundary widens a gap by a few times


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What came of one attempt. With no point, `failure` says why and has any cause."""

    plan: Plan
    attempt: Attempt
    ledger: Ledger
    evaluation: Evaluation | None = None
    failure: NoPointError | None = None

    @property
    def error(self) -> float:
        return self.evaluation.error if self.evaluation else math.inf

    @property
    def objective(self) -> float:
        return self.evaluation.certificate.primal_objective if self.evaluation else math.inf


def try_in_turn(
    plans: Iterable[Plan], solve: Callable[[Plan, Settings], Evaluation], settings: Settings
) -> Iterator[Outcome]:
    """Yield what comes of each plan, until one passes or the time is up."""
    for plan in plans:
        began = clock.now()
        own = replace(settings, ledger=Ledger())
        if is_reported():
            follow(partial(own.ledger.progress, plan.solver.name))
        result: Evaluation | NoPointError
        try:
            result = solve(plan, own)
        except NoPointError as error:
            result = error
        outcome = outcome_of(plan, result, own.ledger, seconds=clock.now() - began)
        settings.ledger.is_late = own.ledger.is_late
        yield outcome
        if outcome.attempt.status == CERTIFIED or settings.expired:
            return


def outcome_of(
    plan: Plan, result: Evaluation | NoPointError, ledger: Ledger, *, seconds: float
) -> Outcome:
    """Return an outcome, with the record that users see."""
    record = partial(
        Attempt,
        form=plan.form,
        solver=plan.solver.name,
        rows=ledger.rows,
        seconds=seconds,
        unit_scale=plan.unit_scale,
        iterations=ledger.iterations,
        extras=ledger.extras,
    )
    if isinstance(result, NoPointError):
        attempt = record(status="failed", solver_status=str(result), relative_gap=math.nan)
        return Outcome(plan=plan, attempt=attempt, ledger=ledger, failure=result)

    own = (result.unpolished or result).certificate
    attempt = record(
        status=status_of(result.certificate),
        solver_status=result.answer.status,
        relative_gap=result.certificate.relative_gap,
        solver_gap=own.relative_gap,
        polished=result.unpolished is not None and not own.holds,
    )
    return Outcome(plan=plan, attempt=attempt, ledger=ledger, evaluation=result)


class Workbench:
    """Carries out plans on one program. Work that does not depend on the solver is done once."""

    def __init__(self, program: Program, history: History | None = None) -> None:
        self.program = program  # which may gain a cache, or a more precise kernel
        self._history = history
        self._rows_seen = program.rows.n  # by the last solver
        self._reduction: Reduction | None = None
        self._working_set: WorkingSet | None = None
        self._may_be_separable = not isinstance(program.loss, HardMargin)

    def try_plans(self, plans: Iterable[Plan], settings: Settings) -> list[Outcome]:
        """Try the first plan, and then those that are worth starting."""

        def affordable() -> Iterator[Plan]:
            for number, plan in enumerate(plans):
                if not number or self.for_plan(plan).can_afford(plan, settings):
                    yield plan

        lender = partial(_optimal_multipliers, tol=settings.tol, deadline=settings.deadline)
        settings = replace(settings, find_multipliers=lender, derive=from_alpha)
        return list(try_in_turn(affordable(), self.solve, settings))

    def for_plan(self, plan: Plan) -> "Workbench":
        """Return the workbench of the program that a plan solves: this one, or its monomials."""
        return self._on_monomials if plan.monomials else self

    def can_afford(self, plan: Plan, settings: Settings) -> bool:
        """Say whether a further attempt is worth starting, since some of its work cannot stop."""
        return is_affordable(plan, self.program, self._rows_seen, settings)

    def solve(self, plan: Plan, settings: Settings) -> Evaluation:
        """Return the plan's best answer, or raise `NoPointError`."""
        if plan.monomials:
            start = settings.start if settings.start and settings.start.w is not None else None
            on_rows = replace(plan, monomials=False)
            return self._on_monomials.solve(on_rows, replace(settings, start=start))

        ledger = settings.ledger
        history = self._history or (History(clock.now()) if plan.solver.needs_listener else None)
        try:
            if history is None:
                return self._solve_and_place(plan, settings)
            listener = history.listener(plan.solver.name, ledger, self._judge(settings.tol))
            return history.run(
                partial(self._solve_and_place, plan, replace(settings, listener=listener))
            )
        finally:
            self._rows_seen = ledger.rows

    @property
    def first_estimate(self) -> Array:
        """The best (w, b), for centred rows, that is known without any solver."""
        reduction = self._reduction or self._working_set
        return reduction.start.z if reduction else np.zeros(self.program.rows.d + 1)

    @cached_property
    def _on_monomials(self) -> "Workbench":
        return Workbench(self.program.on_monomials, self._history)

    def _judge(self, tol: float) -> Callable[[Answer], Evaluation]:
        return lambda answer: project_and_evaluate(self.program, answer, tol)

    def _solve_and_place(self, plan: Plan, settings: Settings) -> Evaluation:
        found = self._solve(plan, settings)
        if self.program.model.predicts_by_beta:
            return self._with_boundary_inside(plan, settings, found)
        return found

    def _solve(self, plan: Plan, settings: Settings) -> Evaluation:
        program = self.program
        settings.ledger.rows = program.rows.n
        if not isinstance(program.loss, ConvexLoss):
            return solve_zero_one(program, plan, settings)
        if plan.working_set:
            self._working_set = self._working_set or WorkingSet(program, settings)
            return self._working_set.solve(partial(self._solve_part, plan), settings)
        if plan.collapse:
            self._reduction = self._reduction or Reduction(program, settings)
            return self._reduction.solve(plan, settings)

        if not self._may_be_separable:
            require_separable(program, settings.deadline)
            self._may_be_separable = True
        if plan.solver.prepare:
            self.program = plan.solver.prepare(program, settings)
        seconds = settings.seconds_left
        answer = run_solver(self.program, plan, settings)
        if seconds < math.inf and answer.w is None:
            spent = seconds - settings.seconds_left
            answer = within_time(self.program, answer, settings, spent=spent)
        return self._certified(answer, settings)

    def _solve_part(self, plan: Plan, part: Program, settings: Settings) -> Evaluation:
        """Solve on a working set of columns, which may be few enough for a collapse."""
        if reason := plan.solver.objection(part):
            raise NoPointError(f"it cannot solve {reason}")
        collapse = plan.collapse or should_collapse(part, "auto")
        return Workbench(part).solve(replace(plan, working_set=False, collapse=collapse), settings)

    def _certified(self, answer: Answer, settings: Settings) -> Evaluation:
        """Certify a solver's answer, and polish it if that could help."""
        began = clock.now()
        own = evaluation = project_and_evaluate(self.program, answer, settings.tol)
        if self.program.may_vanish:
            require_nonzero_w(self.program, own.answer, own.certificate)
        if kernel_rounding_is_at_fault(own) and not settings.expired:
            evaluation = self._overcome_rounding(own, settings)
        settings.ledger.certificate_seconds += clock.now() - began
        is_final = evaluation is own and own.certificate.holds and is_exact(own.certificate.kkt)
        if is_final or not settings.polish:
            return evaluation
        own = evaluation if evaluation.answer is own.answer else own
        return polish(self.program, evaluation, settings).polished_from(own)

    def _overcome_rounding(self, evaluation: Evaluation, settings: Settings) -> Evaluation:
        """Lengthen the answer or, failing that, go on with the kernel's slow and precise form."""
        if settings.polish:
            lengthened = rescale(self.program, evaluation, settings.tol)
            if lengthened.certificate.holds:
                return lengthened
        self.program = self.program.with_precise_kernel()
        return project_and_evaluate(self.program, evaluation.answer, settings.tol)

    def _with_boundary_inside(
        self, plan: Plan, settings: Settings, found: Evaluation
    ) -> Evaluation:
        """Certify the one-class model that will predict. If the gap has no room for it, go on."""

        def placed(evaluation: Evaluation) -> Evaluation:
            began = clock.now()
            answer = with_boundary_inside(self.program, evaluation)
            inside = evaluate_given(self.program, answer, settings.tol)
            settings.ledger.certificate_seconds += clock.now() - began
            return replace(inside, unpolished=evaluation.unpolished)

        first = placed(found)
        if first.certificate.holds or not found.certificate.holds or settings.expired:
            return first
        closer = replace(settings, tol=_ROOM_FOR_BOUNDARY * settings.tol, start=found.answer)
        return best_of(first, placed(self._solve(plan, closer)))


def _optimal_multipliers(program: Program, *, tol: float, deadline: float) -> Answer:
    """Solve the problem ourselves, off the clock, for the alpha that gives the best lower bound."""
    began = clock.now()
    settings = Settings(tol=tighter(tol), deadline=max(deadline, began + _LEAST_SECONDS))
    outcomes = Workbench(program).try_plans(make_plans(program, "auto", "auto", "auto"), settings)
    found = [outcome.evaluation for outcome in outcomes if outcome.evaluation]
    alpha = np.zeros(program.is_own.shape) if program.is_joint else program.terms.zeros()
    multipliers = program.zero_multipliers()
    if found:
        best = max(found, key=lambda evaluation: evaluation.certificate.dual_objective)
        alpha = best.answer.alpha
        multipliers = dict(best.answer.multipliers)
    clock.forget_since(began)
    return Answer(w=None, b=0.0, alpha=alpha, multipliers=multipliers, borrowed_alpha=True)


def tighter(tol: float) -> float:
    """Return the tolerance of a solve whose multipliers will judge another's answer."""
    return max(_TIGHTER * tol, min(tol, _TIGHTEST))


def make_record(
    program: Program,
    answer: Answer,
    margins: RowVector,
    predictor: Predictor | None = None,
    **more: Any,
) -> Record:
    """Return what a solution keeps, which is no training row but a kernel's support vectors."""
    model = program.model
    return Record(
        margins=model.row_margins(program, answer, margins),
        costs=model.row_costs(program),
        signs=program.row_signs,
        piecewise_linear=program.loss.piecewise_linear and not program.is_written,
        predictor=predictor or predictor_of(program, model.stated(answer)),
        reported=answer.reported,
        view=model.view(answer),
        **more,
    )


def make_solution(
    stated: Answer, certificate: Certificate, record: Record, chosen: Attempt, **more: Any
) -> Solution:
    """Package an answer, given the attempt that found it and the rest of a solution's fields."""
    predictor = record.predictor
    return Solution(
        w=None if predictor.kernel or predictor.monomials else stated.w,
        b=stated.b if np.ndim(stated.b) else float(stated.b),
        alpha=stated.alpha,
        certificate=certificate,
        form=chosen.form,
        solver=chosen.solver,
        solver_status=chosen.solver_status,
        multipliers=stated.multipliers,
        _record=record,
        **more,
    )


def package(
    program: Program,
    evaluation: Evaluation,
    chosen: Outcome,
    outcomes: list[Outcome],
    record: dict[str, Any],
    **more: Any,
) -> Solution:
    """Return the `Solution` of one program. `record` holds further fields of its `Record`."""
    stated = program.model.stated(evaluation.answer)
    implied = program.constraints.implied if program.constraints else ()
    multipliers = {name: m for name, m in stated.multipliers.items() if name not in implied}
    return make_solution(
        replace(stated, multipliers=multipliers) if implied else stated,
        evaluation.certificate,
        make_record(program, evaluation.answer, evaluation.margins, **record),
        chosen.attempt,
        attempts=tuple([outcome.attempt for outcome in outcomes]),
        **more,
    )


def predictor_of(program: Program, answer: Answer) -> Predictor:
    """Return what scores new rows for this stated answer."""
    answered = program.as_answered(answer)
    kernel = answered.features.kernel
    if kernel:
        used = rows_with_alpha(answer.alpha)
        weights = program.coefficients(answer.alpha)[used]
        references = arrays.take(kernel.references(program.rows.X), used)
    else:
        weights = answer.weights
        references = None
    return Predictor(
        classes=program.model.classes,
        columns=program.rows.d,
        feature_names=program.model.feature_names,
        weights=weights,
        b=answer.b,
        centre=answered.rows.centre,
        kernel=kernel,
        references=references,
        monomials=None if kernel else program.features.monomials,
    )
