"""Solving a batch: programs over the same rows, such as pairs of classes and folds.

Small programs whose first attempt is by the same solver make a *stack*, which that solver and the
certificate take as one program. So do linear programs of any size on the very same rows. Any that
is not then finished goes on to the polish and the other attempts on its own, as the rest do from
the start.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, groupby
from operator import call, itemgetter
from typing import Any, NamedTuple

import numpy as np

from svm_cvx.certificate.evaluation import Evaluation, Proofs, is_exact, prove
from svm_cvx.certificate.infeasibility.refusals import require_consistent
from svm_cvx.certificate.vicinity import intercept_changes, vicinity_at
from svm_cvx.certificate.zero import flat_fit
from svm_cvx.core.answer import Answer
from svm_cvx.core.losses import Hinge
from svm_cvx.core.problem import Problem, program_in, program_of
from svm_cvx.core.program import Program
from svm_cvx.core.scoring import Predictor, Reach
from svm_cvx.core.solution import (
    CERTIFIED,
    Attempt,
    Certificate,
    Record,
    Result,
    Solution,
    Vicinity,
    marks_of_support,
    status_of,
)
from svm_cvx.core.terms import CLASS_TARGET, Segments
from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, Array, Matrix
from svm_cvx.errors import InvalidProblemError, NotSeparableError, marked
from svm_cvx.kernels.gram import rows_that_fit
from svm_cvx.models.svc import member_of, sharing_rows, stacked
from svm_cvx.runtime import clock
from svm_cvx.runtime.parallel import one_blas_thread, run_jobs
from svm_cvx.solvers import smo
from svm_cvx.solvers.entry import Ledger, NoPointError, Settings
from svm_cvx.solvers.smo_state import FEW_FREE
from svm_cvx.solvers.transforms import Plan, run_solver
from svm_cvx.solving.advice import advice_on, advice_without_point, no_point_error
from svm_cvx.solving.attempts import (
    Outcome,
    Workbench,
    make_record,
    make_solution,
    outcome_of,
    package,
)
from svm_cvx.solving.history import History
from svm_cvx.solving.intercept import Interval, centred, centred_stack
from svm_cvx.solving.plan import has_few_monomials, plan_on_shared_rows
from svm_cvx.solving.polish import without_traces
from svm_cvx.solving.programs.solve import solve_stated
from svm_cvx.solving.request import Request, Start, carried_over
from svm_cvx.solving.stand_in import choose, flat_outcome

_THREADED_ENTRIES = 20_000_000  # from here on, passes over X outweigh the small BLAS calls
# A stack ends at either of these. A larger one saves no more of Python's time, and leaves the
# other threads without work.
_STACK_ENTRIES = 2**21  # 16 MB of rows and vectors
_STACK_VALUES = 3e7  # of its programs' K
# A stack that shares its rows may have so many times their entries in its vectors, up to 256 MB.
_SHARING_MULTIPLE = 3
_SHARING_ENTRIES = 2**25
_VECTORS = 20  # that a program holds, with an entry for each term
_WEIGHT_VECTORS = 8  # and with an entry for each column

# A stack's certificate computes its kernel values again, where a program alone keeps them.
_STACKED_ROWS = 2_000
_STACKED_PRODUCTS = 7e7  # in a program's K, of which that takes as long as being alone would

_LONGEST = 0.1  # of tol; a margin that is short by more is not so by rounding
_FEW_ROWS = 500  # the plan for so few suits any part of them; so does a kernel's, for any number

THREADED_VALUES = 500_000  # in the K of one task, from which Python's lock leaves room for threads


class Member(NamedTuple):
    """One program of a batch: its rows, or None for all, and a classifier's labels and weights."""

    rows: Array | None
    signs: Any = None
    weights: Any = None
    classes: Any = None


def fields_of(members: list[Member]) -> list[list[Any]]:
    """Return a list for each field, without the object for each member that `zip` would make."""
    return [list(map(itemgetter(place), members)) for place in range(len(Member._fields))]


@dataclass(frozen=True, kw_only=True)
class Batch:
    """`state` builds a member's program, and nothing is built before it is needed.

    If every member is a classifier's program `whole` with other rows and labels, they can be
    stacked. With `kept`, what has been built serves again at another C.
    """

    members: list[Member]
    state: Callable[[Member], Problem | Program]
    n: int  # rows, in all
    whole: Program | None = None
    may_use_threads: bool = False
    C: float | None = None  # in the place of the programs' own
    kept: dict[tuple[int, ...], Program] | None = None

    @classmethod
    def of(cls, problem: Problem) -> "Batch":
        """Return the batch of one problem."""
        return cls(
            members=[Member(None)], state=lambda member: problem, n=program_of(problem).rows.n
        )

    @cached_property
    def sizes(self) -> Array:
        """The rows of each member."""
        return np.array(
            [self.n if member.rows is None else len(member.rows) for member in self.members]
        )

    def part(self, numbers: tuple[int, ...], *, shared: bool = False) -> Problem | Program:
        """Return one member, or the stack of several, which may hold their `shared` rows once."""
        part: Problem | Program | None = self.kept.get(numbers) if self.kept else None
        if part is None:
            members = [self.members[number] for number in numbers]
            part = self.state(members[0]) if len(members) == 1 else self._stack(members, shared)
        if self.kept is None and self.C is None:
            return part
        program = program_in(part)
        if self.kept is not None:
            self.kept[numbers] = program
        return program if self.C is None else program.model.at_cost(program, self.C)

    def groups(self, request: Request) -> list[tuple[tuple[int, ...], Plan | None]]:
        """Return the numbers of the members that are solved together, with their first plan."""

        def alone(numbers: Iterable[int]) -> list[tuple[tuple[int, ...], Plan | None]]:
            return [((number,), None) for number in numbers]

        count = len(self.members)
        if not self.whole or count == 1 or request.trace or request.time_limit is not None:
            return alone(range(count))  # a trace and a time limit are each program's own

        is_small = may_stack(self.whole, self.sizes, request)
        is_for_smo = is_small.all() and self.whole.loss.piecewise_linear and request.is_automatic
        if not is_for_smo and (shared := self._sharing_rows(request)):
            return shared
        if not self.whole.costs.all():
            is_small &= [member.weights.all() for member in self.members]
        small = is_small.nonzero()[0]
        sizes = self.sizes[small]
        plan = self._plan_of_stack(small[sizes.argmax()], request) if len(small) > 1 else None
        if plan is None:
            return alone(range(count))

        entries = entries_held(self.whole.rows.stored, sizes)
        shares = np.maximum(entries / _STACK_ENTRIES, sizes**2 / _STACK_VALUES).cumsum()
        stacks = [small]
        if shares[-1] > 1:
            stacks = np.split(small, np.diff(shares // 1).nonzero()[0] + 1)
        others = alone((~is_small).nonzero()[0].tolist())
        return [(tuple(numbers.tolist()), plan) for numbers in stacks] + others

    def _sharing_rows(self, request: Request) -> list[tuple[tuple[int, ...], Plan | None]]:
        """Return the groups of members that have the very same rows, if those suit a stack."""
        runs = [list(run) for _, run in groupby(range(len(self.members)), self._identity_of_rows)]
        if not self.whole or min(map(len, runs)) == 1:
            return []
        program = self.whole if self.C is None else self.whole.model.at_cost(self.whole, self.C)
        plan = plan_on_shared_rows(program, request.form, request.solver, request.reduce)
        if plan is None:
            return []
        entries = _VECTORS * program.rows.n + _WEIGHT_VECTORS * program.rows.d  # of each program
        room = np.clip(_SHARING_MULTIPLE * program.rows.entries, _STACK_ENTRIES, _SHARING_ENTRIES)
        most = max(room // entries, 3)  # so that an even split leaves none alone
        stacks = (part for run in runs for part in np.array_split(run, math.ceil(len(run) / most)))
        return [(tuple(numbers.tolist()), plan) for numbers in stacks]

    def _identity_of_rows(self, number: int) -> int:
        return id(self.members[number].rows)

    def _plan_of_stack(self, largest: int, request: Request) -> Plan | None:
        """Return the first plan of the largest member, if it suits a stack."""
        program = self.whole
        assert program
        has_plain_kernel = program.features.kernel and not program.features.monomials
        is_left_to_us = request.is_automatic and request.form == "auto"
        if program.rows.n > _FEW_ROWS and not (has_plain_kernel and is_left_to_us):
            program = program_in(self.part((int(largest),)))
        if self.C is not None and self.C != program.C:
            program = program.model.at_cost(program, self.C)
        if type(program.loss) is not Hinge:  # the hard margin must first be shown to be feasible
            return None
        if has_few_monomials(program):  # whether to use them depends on each member's own rows
            return None
        plan = next(request.plans(program))
        is_direct = not (plan.collapse or plan.working_set)
        return plan if plan.solver.takes_stacks and is_direct else None

    def _stack(self, members: list[Member], shared: bool) -> Program:
        whole = self.whole
        assert whole
        rows, signs, weights, classes = fields_of(members)
        labels = {
            "signs": np.concatenate(signs),
            "weights": np.concatenate(weights),
            "classes": arrays.read_only(np.array(classes)),
        }
        if shared:
            return sharing_rows(whole if rows[0] is None else whole.subset(rows[0]), **labels)
        every_row = np.arange(whole.rows.n)
        numbers = np.concatenate([every_row if own is None else own for own in rows])
        return stacked(whole, numbers, Segments(np.array(list(map(len, signs)))), **labels)


def may_stack(whole: Program, sizes: Array, request: Request) -> Array:
    """Mark the programs on so many of these rows that are small enough for a stack."""
    K = whole.features.K
    width = 1 if K and K.is_table else arrays.stored(whole.rows.stored) / whole.rows.n
    most_rows = min(_STACKED_ROWS, rows_that_fit(request.options))
    return np.asarray((sizes <= most_rows) & (sizes**2 * width <= _STACKED_PRODUCTS))


def entries_held(X: Matrix, sizes: Array) -> Array:
    """Estimate the numbers that programs on so many rows of X hold."""
    n, d = X.shape
    return np.asarray(sizes * (arrays.stored(X) // n + _VECTORS) + d)


def solve_batch(
    batch: Batch,
    request: Request,
    starts: list[Start] | None = None,
    *,
    n_jobs: int | None = None,
    is_reported: bool = False,
) -> list[Result]:
    """Solve and certify every member, from any earlier results of similar ones."""
    groups = batch.groups(request)

    def task(numbers: tuple[int, ...], plan: Plan | None) -> tuple[Any, ...]:
        own_starts = [starts[number] for number in numbers] if starts else []
        if len(numbers) > 1:
            assert plan
            stack = batch.part(numbers, shared=not plan.solver.takes_stacks)
            return _solve_stack, stack, request, own_starts, plan
        rows = batch.members[numbers[0]].rows
        return _solve_member, batch.part(numbers), request, own_starts, rows, batch.n

    results: list[Any] = [None] * len(batch.members)
    members, _ = zip(*groups, strict=True)
    is_native = request.is_automatic and batch.may_use_threads
    threaded = is_native and (batch.sizes**2).sum() > THREADED_VALUES * len(groups)
    counts = list(map(len, members)) if is_reported else None
    solved = run_jobs(call, groups, counts, n_jobs, threaded=threaded, prepare=task)
    for number, result in zip(chain(*members), chain.from_iterable(solved), strict=True):
        results[number] = result
    return results


def _solve_member(
    stated: Problem | Program,
    request: Request,
    starts: list[Start],
    rows: Array | None,
    total: int,
) -> list[Result]:
    """Solve a program on its own. An error speaks of its `rows` among so many, and its classes."""
    program = program_in(stated)
    if program.is_written:
        return [Result(solve_stated(program, request))]
    start = starts[0].hint(program) if starts else None
    try:
        return [_solve_alone(program, request, request.plans(program), start)]
    except NotSeparableError as error:
        if rows is not None:
            error.witness = np.bincount(rows, error.witness, total)
        raise
    except InvalidProblemError as error:
        if rows is None or not program.may_vanish:
            raise
        first, second = np.asarray(program.model.classes).tolist()
        raise InvalidProblemError(
            f"For the classes {first!r} and {second!r}: {marked(error)}"
        ) from error


def _solve_alone(
    program: Program, request: Request, plans: Iterable[Plan], start: Answer | None
) -> Result:
    began = clock.now()
    settings = request.settings(program, start)
    automatic = request.is_automatic
    history = History(began) if request.trace else None
    solution, outcomes = solve_by_plans(
        program, plans, settings, began=began, automatic=automatic, history=history
    )
    if solution:
        return Result(solution)
    last = outcomes[-1]
    advice = "The fault is in the registered function, or in what it returned."
    if not last.plan.solver.is_function:
        advice = advice_without_point(program, settings, automatic=automatic)
    cause = last.failure.__cause__ if last.failure else None
    raise no_point_error([outcome.attempt for outcome in outcomes], advice) from cause


def solve_by_plans(
    program: Program,
    plans: Iterable[Plan],
    settings: Settings,
    *,
    began: float,
    estimate: bool = True,
    automatic: bool = False,
    history: History | None = None,
) -> tuple[Solution | None, list[Outcome]]:
    """Return the best solution, if any, and what came of each attempt."""
    bench = Workbench(program, history)
    entries = program.terms.n * program.width
    with nullcontext() if entries > _THREADED_ENTRIES else one_blas_thread():
        if program.constraints:
            require_consistent(program, settings.deadline)
        flat = flat_fit(program) if settings.polish and program.model.y_range else None
        if flat and automatic:  # which leaves nothing to solve
            outcomes = [flat_outcome(program, next(iter(plans)), flat, settings.tol)]
        else:
            outcomes = bench.try_plans(plans, settings)
        if flat and outcomes[-1].attempt.status != CERTIFIED:
            outcomes.append(flat_outcome(program, outcomes[0].plan, flat, settings.tol))

    chosen: Outcome | None = outcomes[-1]
    if outcomes[-1].attempt.status != CERTIFIED:
        chosen = choose(bench, outcomes, settings, automatic=automatic, estimate=estimate)
    if not (chosen and chosen.evaluation):
        return None, outcomes

    solved = bench.for_plan(chosen.plan).program
    advise = partial(advice_on, program, settings=settings, automatic=automatic)
    return _finished(program, solved, chosen, outcomes, advise, began, history), outcomes


def solution_at(program: Program, evaluation: Evaluation, source: str, began: float) -> Solution:
    """Return the solution of an answer to the dual that no solver gave, named by its source."""
    plan = Plan(form="dual", solver=replace(smo.ENTRY, name=source))
    outcome = outcome_of(plan, evaluation, Ledger(rows=program.rows.n), seconds=clock.now() - began)
    solved = program.as_answered(evaluation.answer)
    return _finished(program, solved, outcome, [outcome], lambda certificate: "", began, None)


def _finished(
    program: Program,
    solved: Program,
    chosen: Outcome,
    outcomes: list[Outcome],
    advise: Callable[[Certificate], str],
    began: float,
    history: History | None,
) -> Solution:
    """Settle the chosen answer to `solved`, and prove what its gap tells of the optima."""
    best = chosen.evaluation
    assert best
    best, b_interval = centred(solved, without_traces(solved, best) if solved.constraints else best)
    advice = "" if best.certificate.holds else advise(best.certificate)
    return package(
        program,
        best,
        chosen,
        outcomes,
        {"advice": advice, "vicinity": vicinity_at(solved, best)},
        b_interval=b_interval,
        history=history.table(best.certificate) if history else None,
        seconds=clock.now() - began,
    )


def _solve_stack(stack: Program, request: Request, starts: list[Start], plan: Plan) -> list[Result]:
    """Make the first attempt on all of a stack's programs, and go on with those that need more."""
    began = clock.now()
    settings = request.settings(stack, _start_of(stack, starts) if starts else None)
    count = len(stack.terms.programs.sizes)

    with one_blas_thread():
        try:
            found = run_solver(stack, plan, settings)
        except NoPointError:  # one program's overflow must not cost the others their answers
            members = (member_of(stack, number) for number in range(count))
            return [_solve_alone(own, request, request.plans(own), None) for own in members]
        first = prove(stack, found, request.tol)
        is_finished = first.errors <= request.tol
        if request.polish and plan.solver.takes_stacks:  # the others are too large to gain by it
            first, is_finished = _polished_stack(stack, first, is_finished)
        proofs, b_intervals = centred_stack(stack, first)
    if proofs is not first:
        is_finished &= proofs.errors <= request.tol

    solved = _solved_stack(stack, proofs, b_intervals, plan, settings.ledger, began)

    def go_on(number: int) -> Result:
        """Take the solver's answer as that of this member's own first attempt."""

        def answered(program: Program, form: str, own: Settings) -> Answer:
            own.ledger.count(solved.iterations[number])
            answer = _answer_of(found, number, solved.span(number))
            return replace(answer, alpha=answer.alpha[member.costs > 0])  # a solver gets no others

        member = member_of(stack, number)
        later = (own for own in request.plans(member) if replace(own, options=plan.options) != plan)
        made = replace(plan, solver=replace(plan.solver, run=answered))
        start = starts[number].hint(member) if starts else None
        return _solve_alone(member, request, chain([made], later), start)

    return [
        _InStack(solved, k) if done else go_on(k) for k, done in enumerate(is_finished.tolist())
    ]


def _polished_stack(stack: Program, proofs: Proofs, holds: Array) -> tuple[Proofs, Array]:
    """Do what is cheap of the polish. Returns the proofs, and which programs need no more."""
    is_finished = holds & is_exact(proofs.diagnosis.kkt)
    if is_finished.all():
        return proofs, is_finished
    programs = stack.terms.programs
    answer = proofs.answer
    has_room = answer.alpha < stack.costs
    is_finished |= holds & (programs.sum(has_room & (answer.alpha > 0)) > FEW_FREE)

    # At a large C, the terms on the margin pay C times a rounding error unless w is lengthened.
    shortfalls = programs.largest(has_room * (CLASS_TARGET - proofs.bounds.margins))
    shares = shortfalls + 2 * (proofs.diagnosis.margin_error + EPS * (1 + np.abs(answer.b)))
    is_lengthened = ~is_finished & (shortfalls < _LONGEST * proofs.tol) & (shares < proofs.tol)
    if not is_lengthened.any():
        return proofs, is_finished
    factors = 1 + shares * is_lengthened
    if answer.w is None:
        longer = replace(answer, alpha=answer.alpha * programs.spread(factors))
    else:
        longer = replace(answer, w=answer.w * factors[:, None])
    proofs = prove(stack, replace(longer, b=answer.b * factors), proofs.tol)
    return proofs, (is_finished | is_lengthened) & (proofs.errors <= proofs.tol)


def _start_of(stack: Program, starts: list[Start]) -> Answer:
    """Return the earlier results of a stack's programs as one start."""
    alpha = np.concatenate([start.alpha for start in starts])
    old_costs = np.concatenate([start.costs for start in starts])
    if stack.loss.piecewise_linear:  # for no other loss is the cost a bound
        alpha = carried_over(alpha, old_costs, stack.costs)
    return Answer(w=None, b=0.0, alpha=alpha)


@dataclass(frozen=True, kw_only=True)
class _SolvedStack:
    """What is kept of a stack. Its vectors have the entries of all the programs, end to end."""

    proofs: Proofs
    record: Record
    is_support: Array
    b: list[float]
    has_kernel: bool
    starts: list[int]  # of each program's rows, and the end of the last
    references: Segments  # where each one's support vectors lie among those of the predictor
    b_intervals: Array
    b_changes: Array  # to any optimum: the least and the greatest, in a row for each program
    attempt: tuple[str, str]  # its form and its solver
    iterations: list[int]
    seconds: float  # for each program

    def span(self, number: int) -> slice:
        return slice(self.starts[number], self.starts[number + 1])


def _solved_stack(
    stack: Program, proofs: Proofs, b_intervals: Interval, plan: Plan, ledger: Ledger, began: float
) -> _SolvedStack:
    """Keep what its programs' solutions will need, which is neither its rows nor its K."""
    alpha = proofs.answer.alpha
    programs = stack.terms.programs
    record = make_record(stack, proofs.answer, proofs.bounds.margins)
    largest = programs.spread(programs.largest(alpha))
    return _SolvedStack(
        proofs=proofs,
        record=record,
        is_support=marks_of_support(record, alpha, largest),
        b=proofs.answer.b.tolist(),
        has_kernel=stack.features.kernel is not None,
        starts=[*programs.starts.tolist(), len(alpha)],
        references=programs.among(np.flatnonzero(alpha)),
        b_intervals=np.transpose(b_intervals),
        b_changes=intercept_changes(stack, proofs),
        attempt=(plan.form, plan.solver.name),
        iterations=ledger.by_program,
        seconds=(clock.now() - began) / len(programs.sizes),
    )


class _InStack(Result):
    """The result of a program that was finished in its stack."""

    certified = True
    rho = None

    def __init__(self, stack: _SolvedStack, number: int) -> None:
        self._stack = stack
        self._number = number
        span = stack.span(number)
        self.alpha = stack.proofs.answer.alpha[span]
        self.costs = stack.record.costs[span]
        self.is_support = stack.is_support[span]
        self.b = stack.b[number]
        self.has_kernel = stack.has_kernel

    @property
    def reaches(self) -> list[Reach]:
        distance = self._stack.proofs.distances[self._number]
        return [Reach(distance, None, *self._stack.b_changes[self._number])]

    @cached_property
    def predictor(self) -> Predictor:
        number = self._number
        of_all = self._stack.record.predictor
        first = self._stack.references.starts[number]
        last = first + self._stack.references.sizes[number]
        return replace(
            of_all,
            classes=np.asarray(of_all.classes)[number],
            b=float(of_all.b[number]),
            weights=of_all.weights[first:last] if of_all.kernel else of_all.weights[number],
            references=of_all.kernel and arrays.row_range(of_all.references, first, last),
        )

    @cached_property
    def solution(self) -> Solution:  # type: ignore[override]
        stack = self._stack
        number = self._number
        span = stack.span(number)
        rows = len(self.alpha)
        answer = _answer_of(stack.proofs.answer, number, span)
        worst_rows = stack.proofs.diagnosis.worst_rows(span.start, rows, rows)
        certificate = stack.proofs.certificate(number, worst_rows)
        record = replace(
            stack.record,
            margins=stack.record.margins[span],
            costs=self.costs,
            signs=stack.record.signs[span],
            predictor=self.predictor,
            reported=answer.reported,
            vicinity=Vicinity(b=stack.b_changes[number]),
        )
        form, solver = stack.attempt
        attempt = Attempt(
            form=form,
            solver=solver,
            status=status_of(certificate),
            solver_status=answer.status,
            relative_gap=certificate.relative_gap,
            solver_gap=certificate.relative_gap,
            rows=rows,
            seconds=stack.seconds,
            iterations=stack.iterations[number],
        )
        return make_solution(
            answer,
            certificate,
            record,
            attempt,
            attempts=(attempt,),
            seconds=stack.seconds,
            b_interval=tuple(stack.b_intervals[number].tolist()),
        )


def _answer_of(stacked: Answer, number: int, span: slice) -> Answer:
    """Return one program's part of the answer to a stack."""
    return Answer(
        w=None if stacked.w is None else stacked.w[number],
        b=float(stacked.b[number]),
        alpha=stacked.alpha[span],
        status=stacked.status[number],
        reported=float(stacked.reported[number]),
    )
