"""The attempts on one cone program: which solvers can take it, and what each attempt does."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP

from svm_cvx.certificate.conic.proof import Proof, prove, shortfalls
from svm_cvx.certificate.evaluation import Evaluation
from svm_cvx.core.answer import Answer
from svm_cvx.core.cone_program import Compiled, ConePoint, ConeProgram
from svm_cvx.core.cone_scaling import Scaled, with_room
from svm_cvx.core.conic import count_on_past
from svm_cvx.core.program import FORMS, require_known_form
from svm_cvx.core.recognition import NOT_SVM_SHAPED, Shape, recognise
from svm_cvx.core.solution import Solution
from svm_cvx.errors import UnsupportedError
from svm_cvx.forms.recognised import point_of, shape_form
from svm_cvx.runtime import clock
from svm_cvx.solvers import ipm
from svm_cvx.solvers.cvxpy_solvers import CvxpyRun
from svm_cvx.solvers.entry import NoPointError, Settings, Solver
from svm_cvx.solvers.registry import SOLVERS, find_solver
from svm_cvx.solvers.transforms import Plan, crashes_as_failures
from svm_cvx.solving.advice import advice_on_cones
from svm_cvx.solving.attempts import Outcome
from svm_cvx.solving.history import History
from svm_cvx.solving.plan import Reduce, require_valid_reduce
from svm_cvx.solving.programs.native import Native
from svm_cvx.solving.programs.statements import AS_WRITTEN, Stated, statement_of

_AUTOMATIC = ("ipm", "clarabel", "piqp", "ecos", "scs")  # the interior-point solvers come first
_LOOSER = 10.0  # of tol, for the first solve, since a large program stalls on further digits
_TIGHTER = 1e-2  # of tol, for the later solves
_ROOM = 0.2  # of the gap that is asked for, which the last one may spend on each bound


@dataclass(frozen=True, kw_only=True)
class Proved(Evaluation):
    """A point of the cone program with its proof. The answer holds only the solver's claims."""

    proof: Proof

    @property
    def rank(self) -> tuple[float, float]:
        """What tells the better of two answers, even if neither has both bounds."""
        return self.error, max(self.certificate.kkt.values())


class ConicWorkbench:
    """Carries out plans on one statement, which is compiled once."""

    def __init__(self, stated: Stated, reduce: Reduce = "auto") -> None:
        require_valid_reduce(reduce)
        self.statement = statement_of(stated)
        problem = self.statement.problem
        count_on_past([problem.objective, *problem.constraints])  # which may have been unpickled
        self.compiled = Compiled(problem)
        self._reduce = reduce
        if reduce is True and not self.shape:
            raise UnsupportedError(
                f"This {self.statement.noun} cannot be collapsed, since it {NOT_SVM_SHAPED}. Use "
                '⟦reduce="auto"⟧.'
            )

    @cached_property
    def shape(self) -> Shape | None:
        return recognise(self.compiled.program)

    @property
    def forms(self) -> list[str]:
        """Its own form, and then those of a recognised shape."""
        statement = self.statement
        return [statement.form, *(FORMS if statement.has_shape_forms and self.shape else ())]

    def plans(self, form: str, solver: str | Solver) -> list[Plan]:
        """Return the attempts of a solve, in order."""
        forms = self.forms if form == "auto" else [form]
        if solver != "auto":
            return self.cells(forms, [find_solver(solver)])[:1]
        by_name: dict[str, Plan] = {}
        for plan in self.cells(forms, None):
            by_name.setdefault(plan.solver.name, plan)
        plans = [by_name[name] for name in _AUTOMATIC if name in by_name]
        if clarabel := by_name.get("clarabel"):
            # It scales rows and columns itself, and that serves better wherever it is enough.
            plans.insert(plans.index(clarabel), replace(clarabel, unit_scale=False))
        return plans

    def cells(self, forms: list[str] | None, named: Iterable[Solver] | None) -> list[Plan]:
        """Return a plan for each form and solver. A named one that cannot take part is refused."""
        for form in forms or ():
            self._require_form(form)
        forms = forms or self.forms
        installed = [entry for entry in SOLVERS.values() if entry.installed]
        able = [e for e in installed if not all(self._objection(e, form) for form in forms)]
        for entry in named or ():
            if all(reasons := [self._objection(entry, form) for form in forms]):
                raise UnsupportedError(
                    f"{entry.name} cannot solve {reasons[0]}. Installed solvers that can: "
                    f"{', '.join(sorted(other.name for other in able))}."
                )
        return [
            self._plan(form, entry)
            for form in forms
            for entry in named or able
            if not self._objection(entry, form)
        ]

    def solve(self, plan: Plan, settings: Settings) -> Proved:
        """Return the plan's best answer, or raise `NoPointError`. No variable gets a value."""
        settings.ledger.rows = self.statement.rows or len(self.compiled.program.c)
        with crashes_as_failures(settings):
            if plan.solver.run is ipm.run:
                return self._natively(plan, settings)
            return self._on_cvxpy_solver(plan, settings)

    def solution(
        self,
        chosen: Outcome,
        outcomes: list[Outcome],
        settings: Settings,
        *,
        began: float,
        trace: bool = False,
    ) -> tuple[Solution, Any]:
        """Return the `Solution` of an attempt that has a point, and CVXPY's."""
        found = chosen.evaluation
        assert isinstance(found, Proved)
        values = self.compiled.values(found.proof.point)
        history = History(began, [outcome.ledger for outcome in outcomes]) if trace else None
        solution = self.statement.solution(
            values,
            found,
            chosen,
            outcomes,
            advice=""
            if found.certificate.holds
            else advice_on_cones(self.compiled.program, found.proof, settings),
            seconds=clock.now() - began,
            history=history.table(found.certificate) if history else None,
        )
        return solution, values

    @cached_property
    def _native(self) -> Native:
        assert self.shape
        return Native(self.shape)

    def _plan(self, form: str, entry: Solver) -> Plan:
        if entry.run is ipm.run:
            return Plan(
                form=form, solver=entry, collapse=self._native.should_collapse(self._reduce)
            )
        return Plan(form=form, solver=entry, unit_scale=True)

    def _require_form(self, form: str) -> None:
        statement = self.statement
        if form in self.forms:
            return
        require_known_form(form)
        if statement.has_shape_forms:
            raise UnsupportedError(f"This program has no {form} form, since it {NOT_SVM_SHAPED}.")
        raise UnsupportedError(
            f"This {statement.noun} is the {statement.form} form, and cannot be solved as the "
            f"{form}."
        )

    def _objection(self, entry: Solver, form: str) -> str | None:
        """Name what this solver cannot take, if anything."""
        noun = self.statement.noun
        if entry.run is ipm.run and self.shape:
            is_primal = form == "primal" or len(self.forms) == 1
            return None if is_primal else f"the {form} form, only the primal"
        if not entry.takes_declarations:
            return f"this {noun}, which needs a CVXPY solver that takes one"
        if self._reduce is True:
            return f"a collapsed {noun}"
        if form not in (AS_WRITTEN, *entry.forms):
            return f"the {form} form, only the {' or '.join(entry.forms)}"
        if missing := self.compiled.program.needs - (entry.cones or frozenset()):
            return f"this {noun}, which needs the {min(missing)} cone"
        return None

    def _natively(self, plan: Plan, settings: Settings) -> Proved:
        """The polish costs as much as the solve, so it waits until the proof asks for it."""
        with settings.ledger.building():
            native = self._native

        def attempt(polish: bool) -> Proved:
            point, answer = native.solve(plan.collapse, replace(settings, polish=polish))
            return self._proved(point, answer.status, settings)

        own = attempt(False)
        if own.certificate.holds or settings.expired or not settings.polish:
            return own
        return _better(own, attempt(True))

    def _on_cvxpy_solver(self, plan: Plan, settings: Settings) -> Proved:
        """The polish solves again: in the answer's units, then more tightly, then with room."""
        run = plan.solver.run
        assert isinstance(run, CvxpyRun)
        compiled, form = self.compiled, None
        with settings.ledger.building():
            if plan.form != self.statement.form:
                assert self.shape
                form = shape_form(self.shape, plan.form)
                compiled = Compiled(form.program)
            units = compiled.program.balanced_units if plan.unit_scale else None
        program = compiled.program

        def attempt(
            solved: ConeProgram, units: Any, size: float, own: Settings, in_y: Any = 0.0
        ) -> tuple[ConePoint, Proved]:
            with settings.ledger.building():
                scaled = Scaled(solved, units, size=size, squares=_takes_squares(run.solver))
            status = run.run(scaled.problem, own)
            point = scaled.point()
            point = original = replace(point, y=point.y + in_y)
            if not np.isfinite(np.append(point.x, point.y)).all():
                raise NoPointError(f"{status}, but not finite")
            if form and self.shape:
                original = point_of(self.shape, form, compiled.values(point))
            return point, self._proved(original, status, settings)

        first = replace(settings, tol=_LOOSER * settings.tol) if settings.polish else settings
        point, best = attempt(program, units, math.inf, first)
        tighter = replace(settings, tol=_TIGHTER * settings.tol)
        for own, share in ((settings, 0.0), (tighter, 0.0), (tighter, _ROOM)):
            if best.certificate.holds or settings.expired or not settings.polish:
                break
            units = program.units_at(point.x)
            size = abs(program.value(point.x))
            # Room is made only on the side whose bound fell short, since the other may have none.
            cost = share * settings.tol * size
            is_primal_short, is_dual_short = shortfalls(self.compiled.program, best.proof)
            roomy, in_y = with_room(
                program, point, units, primal=cost * is_primal_short, dual=cost * is_dual_short
            )
            with suppress(NoPointError):
                point, again = attempt(roomy, units, size, own, in_y)
                best = _better(best, again)
        return best

    def _proved(self, point: ConePoint, status: str, settings: Settings) -> Proved:
        began = clock.now()
        proof = prove(self.compiled, point, settings.tol, self.statement.sparse)
        settings.ledger.certificate_seconds += clock.now() - began
        reported = self.compiled.sense * self.compiled.program.value(point.x)
        return Proved(
            answer=Answer(w=None, b=math.nan, alpha=None, status=status, reported=reported),
            certificate=proof.certificate,
            margins=None,
            penalty=math.nan,
            proof=proof,
        )


def _better(own: Proved, polished: Proved) -> Proved:
    return replace(polished, unpolished=own.unpolished or own) if polished.rank < own.rank else own


def _takes_squares(solver: Any) -> bool:
    """Say whether a CVXPY solver, or the one of this name, takes a quadratic objective."""
    if isinstance(solver, str):
        solver = SOLVER_MAP_QP.get(solver) or SOLVER_MAP_CONIC[solver]
    return bool(solver.supports_quad_obj())
