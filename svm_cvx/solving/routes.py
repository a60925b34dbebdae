"""The one place where the 0/1 loss parts from the convex ones."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np

from svm_cvx.certificate.evaluation import Evaluation, evaluate_given, kernel_rounding_is_at_fault
from svm_cvx.certificate.infeasibility.refusals import require_separable
from svm_cvx.certificate.zero import require_nonzero_w
from svm_cvx.core.answer import Answer
from svm_cvx.core.losses import ZeroOne
from svm_cvx.core.program import Program
from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError
from svm_cvx.forms.display import describe_form
from svm_cvx.forms.extensions import build_form
from svm_cvx.forms.form import Form
from svm_cvx.forms.formula import Formula
from svm_cvx.runtime import clock
from svm_cvx.solvers.entry import Ledger, NoPointError, Settings
from svm_cvx.solvers.transforms import Plan, run_solver
from svm_cvx.solving.collapse import Reduction
from svm_cvx.solving.columns import WorkingSet
from svm_cvx.solving.plan import should_collapse
from svm_cvx.solving.polish import polish, rescale
from svm_cvx.solving.projection import project_and_evaluate
from svm_cvx.solving.zero_one.form import describe_zero_one, tightened_form
from svm_cvx.solving.zero_one.search import DEFAULT_SECONDS, evaluate_count, solve_zero_one

_NEEDS_W = "Pass w: for this problem it does not follow from alpha."


class Route(ABC):
    """How a problem is declared, solved and certified."""

    default_seconds: float

    def __init__(self, program: Program) -> None:
        self.program = program
        self.rows_seen = program.rows.once.n  # by the last solver

    @abstractmethod
    def declare(self, name: str) -> tuple[Form, Callable[[], Formula]]:
        """Return a form, and what writes its formula."""

    @abstractmethod
    def solve(self, plan: Plan, settings: Settings, *, polished: bool) -> Evaluation:
        """Return the plan's best answer, or raise `NoPointError`."""

    @abstractmethod
    def evaluate(self, answer: Answer, tol: float) -> Evaluation:
        """Certify an answer just as it is."""

    def mend_and_evaluate(self, answer: Answer, tol: float) -> Evaluation:
        """Certify an answer of our own, which may first be moved onto its constraints."""
        return self.evaluate(answer, tol)

    @property
    def first_estimate(self) -> Array:
        """The best (w, b), for centred rows, that is known without any solver."""
        return np.zeros(self.program.rows.d + 1)

    @abstractmethod
    def require_certifiable(self, given: Collection[str]) -> None:
        """Refuse the parts of an answer, by name, unless the rest can be derived from them."""

    @property
    def derives_intercept(self) -> bool:
        """Whether the best b for a given w follows from the margins."""
        return False


class ConvexRoute(Route):
    """Collapse, run, lift and polish. Work that does not depend on the solver is done once."""

    default_seconds = math.inf

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._reduction: Reduction | None = None
        self._working_set: WorkingSet | None = None
        self._may_be_separable = False

    def declare(self, name: str) -> tuple[Form, Callable[[], Formula]]:
        form = build_form(self.program, name)
        return form, partial(describe_form, form, self.program)

    def solve(self, plan: Plan, settings: Settings, *, polished: bool) -> Evaluation:
        program = self.program
        self.rows_seen = program.rows.once.n
        if plan.working_set:
            self._working_set = self._working_set or WorkingSet(program, settings)
            return self._working_set.solve(
                partial(self._solve_part, plan, polished=polished), settings
            )
        if plan.collapse:
            self._reduction = self._reduction or Reduction(program, settings, polished=polished)
            try:
                return self._reduction.solve(plan, settings)
            finally:
                self.rows_seen = self._reduction.terms_seen
        if not self._may_be_separable:
            require_separable(program, settings.deadline)
            self._may_be_separable = True
        if plan.solver.prepare:
            program = self.program = plan.solver.prepare(program, settings)
        answer = run_solver(program, plan, settings)

        began = clock.now()
        own = evaluation = self.mend_and_evaluate(answer, settings.tol)
        require_nonzero_w(program, own.answer, own.certificate)
        if kernel_rounding_is_at_fault(own) and not settings.expired:
            evaluation = self._overcome_rounding(own, settings.tol, polished=polished)
        settings.ledger.certificate_seconds += clock.now() - began
        if not polished:
            return evaluation
        own = evaluation if evaluation.answer is own.answer else own
        return polish(self.program, evaluation, settings).polished_from(own)

    def _solve_part(
        self, plan: Plan, part: Program, settings: Settings, *, polished: bool
    ) -> Evaluation:
        """Solve on a working set of columns, which may be few enough for a collapse."""
        if reason := plan.solver.objection(part):
            raise NoPointError(f"it cannot solve {reason}")
        route = ConvexRoute(part)
        collapse = plan.collapse or should_collapse(part, "auto")
        on_part = replace(plan, working_set=False, collapse=collapse)
        evaluation = route.solve(on_part, settings, polished=polished)
        self.rows_seen = route.rows_seen
        return evaluation

    def _overcome_rounding(
        self, evaluation: Evaluation, tol: float, *, polished: bool
    ) -> Evaluation:
        """Lengthen the answer or, failing that, go on with the kernel's slow and precise form."""
        if polished and (lengthened := rescale(self.program, evaluation, tol)).certificate.holds:
            return lengthened
        features = self.program.features.precise(self.program.rows)
        self.program = replace(self.program, features=features)
        return self.mend_and_evaluate(evaluation.answer, tol)

    def evaluate(self, answer: Answer, tol: float) -> Evaluation:
        return evaluate_given(self.program, answer, tol)

    def mend_and_evaluate(self, answer: Answer, tol: float) -> Evaluation:
        return project_and_evaluate(self.program, answer, tol)

    @property
    def first_estimate(self) -> Array:
        reduction = self._reduction or self._working_set
        return reduction.start.z if reduction else super().first_estimate

    def require_certifiable(self, given: Collection[str]) -> None:
        program = self.program
        if program.features.kernel:
            if "alpha" not in given and "w" not in given:
                raise InvalidProblemError("Pass alpha.")
        elif "w" not in given:
            if program.beyond_rows or not program.penalty.l2:
                raise InvalidProblemError(_NEEDS_W)
            if "alpha" not in given:
                raise InvalidProblemError("Pass w or alpha, or both.")

    @property
    def derives_intercept(self) -> bool:
        constraints = self.program.constraints
        return not (constraints and constraints.involve_b)


class ZeroOneRoute(Route):
    """A heuristic, then a mixed-integer search."""

    default_seconds = DEFAULT_SECONDS

    def declare(self, name: str) -> tuple[Form, Callable[[], Formula]]:
        form = tightened_form(self.program)
        return form, partial(describe_zero_one, form, self.program)

    def solve(self, plan: Plan, settings: Settings, *, polished: bool) -> Evaluation:
        # The heuristic's own solves are of other problems, and are neither traced nor counted.
        unheard = replace(settings, listener=None, ledger=Ledger())
        return solve_zero_one(self.program, plan, unheard)

    def evaluate(self, answer: Answer, tol: float) -> Evaluation:
        return evaluate_count(self.program, answer, tol)

    def require_certifiable(self, given: Collection[str]) -> None:
        if "w" not in given:
            raise InvalidProblemError(_NEEDS_W)
        if "alpha" in given or "slack" in given:
            raise InvalidProblemError(
                "The 0/1 loss has no alpha or slack to certify. Pass w and b."
            )


def route_of(program: Program) -> Route:
    """Return a fresh route for this problem."""
    return ZeroOneRoute(program) if isinstance(program.loss, ZeroOne) else ConvexRoute(program)
