"""The program: what forms, solvers and the certificate work on.

An answer is *stated* as users see it: with one alpha for each row, and the b that predicts. The
core sees it *in terms*. For a classifier the two are the same.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, cast

import cvxpy as cp
import numpy as np

from svm_cvx.core.answer import Answer
from svm_cvx.core.constraints.system import Constraints
from svm_cvx.core.features import Features, LinearFeatures, MonomialFeatures
from svm_cvx.core.losses import ConvexLoss, TermLoss
from svm_cvx.core.penalty import Penalty
from svm_cvx.core.solution import BoundaryView, RowView, Solution, TubeView, answer_of
from svm_cvx.core.terms import Block, Terms
from svm_cvx.data.arrays import Array, Matrix, RowVector
from svm_cvx.data.rows import Rows, end_to_end, in_memory
from svm_cvx.errors import InvalidProblemError, UnsupportedError

CLASSIFICATION = "SVCProblem"

_SMALLEST_WEIGHT = 1e-150  # the square of its inverse is still finite

FORMS = ("primal", "hinge", "dual")


@dataclass(frozen=True, kw_only=True)
class Task:
    """Two classes, with a margin of 1. The other models are subclasses."""

    problem_name: ClassVar[str] = CLASSIFICATION
    level_name: ClassVar[str] = ""
    total_is_limit: ClassVar[bool] = False  # whether alpha may add up to less than its total

    unit: float = 1.0  # a power of two near the size of a shortfall that matters
    nu: float | None = None  # as the user gave it

    def unit_at(self, answer: Answer) -> float:
        """Return that size, as well as this answer shows it."""
        return self.unit

    def in_terms(self, stated: Answer) -> Answer:
        """Return a stated answer as the core takes it."""
        return stated

    def stated(self, answer: Answer) -> Answer:
        """Return an answer as users see it."""
        return answer

    def as_it_will_be_stated(self, answer: Answer) -> Answer:
        """Return the answer in terms, with whatever stating it would change, changed already."""
        return answer

    def subset(self, index: Array) -> "Task":
        """Return the task of some terms, among which every row has all of its own or none."""
        return self

    def merged(self) -> "Task":
        """Return the task of terms that a collapse has chosen and merged."""
        return self

    def in_units(self, unit: float) -> "Task":
        """Return the task whose margins are these divided by `unit`."""
        return replace(self, unit=1.0)


@dataclass(frozen=True, kw_only=True)
class NuClassification(Task):
    """Two classes with targets of 0. The level is the margin rho."""

    problem_name = "NuSVCProblem"
    level_name = "rho"

    def unit_at(self, answer: Answer) -> float:
        return abs(answer.level) if 0 < abs(answer.level) < math.inf else self.unit


@dataclass(frozen=True, kw_only=True)
class OneClass(NuClassification):
    """The same with positive signs alone and no intercept. Users see b = -rho."""

    problem_name = "OneClassProblem"

    def in_terms(self, stated: Answer) -> Answer:
        return replace(stated, b=0.0, level=-stated.b)

    def stated(self, answer: Answer) -> Answer:
        return replace(answer, b=-answer.level)


@dataclass(frozen=True, kw_only=True)
class LooseTerms(Task):
    """What a collapse leaves of regression: terms that no longer come in pairs."""

    problem_name = "collapsed regression"
    level_name = "epsilon"


@dataclass(frozen=True, kw_only=True)
class Regression(Task):
    """For n rows, n terms that pay above the tube and then n that pay below it.

    The terms see y - offset, and so b - offset too. A stated alpha is that of a row's first term
    less that of its second.
    """

    problem_name = "SVRProblem"

    y: RowVector
    epsilon: float
    quantile: float
    offset: float
    lowest: float  # of y, among the rows that have a cost
    highest: float

    def in_terms(self, stated: Answer) -> Answer:
        alpha = stated.alpha if stated.alpha is None else by_side(stated.alpha)
        b = stated.b - self.offset
        was_rounded = stated.b_was_rounded or b + self.offset != stated.b
        return replace(stated, b=b, alpha=alpha, b_was_rounded=bool(was_rounded))

    def stated(self, answer: Answer) -> Answer:
        n = len(self.y)
        alpha = answer.alpha[:n] - answer.alpha[n:]
        return replace(answer, b=answer.b + self.offset, alpha=alpha)

    def as_it_will_be_stated(self, answer: Answer) -> Answer:
        return self.in_terms(self.stated(answer))

    def subset(self, index: Array) -> Task:
        return replace(self, y=self.y[index[: len(index) // 2]])

    def merged(self) -> Task:
        return LooseTerms(unit=self.unit)

    def in_units(self, unit: float) -> Task:
        lengths = ("y", "epsilon", "offset", "lowest", "highest")
        return replace(self, unit=1.0, **{name: getattr(self, name) / unit for name in lengths})

    def half_width(self, answer: Answer) -> float:
        """Return the epsilon of this answer's tube."""
        return self.epsilon - answer.level


@dataclass(frozen=True, kw_only=True)
class NuRegression(Regression):
    """The same with `epsilon` at 0. The level is minus the tube's own epsilon, and not positive."""

    problem_name = "NuSVRProblem"
    level_name = "epsilon"
    total_is_limit = True

    def as_it_will_be_stated(self, answer: Answer) -> Answer:
        return replace(super().as_it_will_be_stated(answer), level=min(answer.level, 0.0))


def by_side(signed: RowVector) -> RowVector:
    """Return the positive part of each entry, and then the negative part of each."""
    return end_to_end(np.maximum(signed, 0.0), np.maximum(-signed, 0.0))


@dataclass(frozen=True, kw_only=True)
class Program:
    """Minimise the penalty plus the loss of every term, under the constraints.

    This is a public problem with every argument resolved. Collapsed and scaled problems are
    programs too, so every solver runs on them unchanged.
    """

    terms: Terms
    loss: TermLoss
    fit_intercept: bool
    penalty: Penalty = field(default_factory=Penalty)
    features: Features = field(default_factory=LinearFeatures)
    constraints: Constraints | None = None  # which hold a penalty of the user's own, too
    task: Task = field(default_factory=Task)
    alpha_total: float | None = None  # nu times the rows' total cost, in a nu model
    C: float = 1.0  # the factor of every cost that the user stated apart from the weights

    @property
    def rows(self) -> Rows:
        return self.terms.rows

    @property
    def X(self) -> Matrix:
        return self.rows.X

    @property
    def signs(self) -> Array:
        return np.asarray(self.terms.signs)

    @property
    def costs(self) -> Array:
        return np.asarray(self.terms.costs)

    @property
    def convex_loss(self) -> ConvexLoss:
        """The loss, for code that the 0/1 loss never reaches."""
        return cast(ConvexLoss, self.loss)

    @property
    def ridge_only(self) -> bool:
        """Whether w meets only half its squared length: no other penalty, and no constraint."""
        return not self.penalty.l1 and self.constraints is None

    @property
    def own_penalty(self) -> cp.Expression | None:
        return self.constraints.penalty if self.constraints else None

    @property
    def beyond_rows(self) -> str | None:
        """Name a part of the user's own that is not an affine row on (w, b), if there is one."""
        return self.constraints.beyond_rows if self.constraints else None

    @property
    def least_objective(self) -> float:
        """The lower bound that needs no proof: 0, unless rho or a penalty can make P negative."""
        if self.total_is_prescribed:
            return -np.inf
        return 0.0 if self.own_penalty is None or self.own_penalty.is_nonneg() else -np.inf

    @property
    def is_classifier(self) -> bool:
        """Whether this is an `SVCProblem`, every target of which is 1."""
        return self.task.problem_name == CLASSIFICATION

    @property
    def total_is_prescribed(self) -> bool:
        """Whether alpha must add up to just `alpha_total`, so that shrinking it is no repair."""
        return self.alpha_total is not None and not self.task.total_is_limit

    @property
    def total_by_sign(self) -> float:
        """What the alpha of each sign adds up to, in a nu model. One class has only one sign."""
        assert self.alpha_total is not None
        return self.alpha_total / 2 if self.fit_intercept else self.alpha_total

    @cached_property
    def sign_groups(self) -> list[Array]:
        """The numbers of the terms of each sign that has any, the negative first."""
        groups = np.flatnonzero(self.signs < 0), np.flatnonzero(self.signs > 0)
        return [group for group in groups if len(group)]

    @cached_property
    def cones(self) -> frozenset[str]:
        return self.loss.cones | (self.constraints.cones if self.constraints else frozenset())

    @cached_property
    def row_length(self) -> float:
        """A typical length of a row."""
        return self.rows.sampled_length or float(np.linalg.norm(self.terms.column_scale)) or 1.0

    @cached_property
    def centred_constraints(self) -> Constraints | None:
        """The constraints for an intercept that goes with the centred rows."""
        return self.constraints and self.constraints.moved(self.rows.centre)

    @cached_property
    def on_monomials(self) -> "Program":
        """The same problem as a linear one, for a polynomial kernel that has monomials."""
        monomials = self.features.monomials
        assert monomials
        written_out = self.with_rows(monomials.of(self.X), costs=self.costs)
        return replace(written_out, features=MonomialFeatures(monomials, self.X))

    def as_answered(self, answer: Answer) -> "Program":
        """Return the problem that an answer is stated for. A kernel's w is on its monomials."""
        return self.on_monomials if self.features.kernel and answer.w is not None else self

    def units_near(self, w: Array) -> Array:
        """Return changes in (w, b), for centred rows, that are each about as large in effect.

        A weight acts through the margins by its column's scale, and through the penalty, so its
        unit is finite even for a constant column. Each is a power of two, or 0 for a fixed b.
        """
        largest = float(np.abs(w).max()) or 1.0
        through_penalty = 1 / max(largest, _SMALLEST_WEIGHT)
        sensitivity = np.hypot(self.terms.column_scale / self.task.unit, through_penalty)
        w_units = 2.0 ** -np.round(np.log2(sensitivity))
        return np.append(w_units, self.fit_intercept * self.task.unit)

    def margins_at(self, answer: Answer) -> RowVector:
        """Return each term's margin, less any level. This is no proof, and has no allowance."""
        if answer.w is not None:
            return self.as_answered(answer).terms.margins(answer.w, answer.b) - answer.level
        scores = self.features.gram(self.rows).product(answer.alpha * self.signs) + answer.b
        return self.signs * scores - answer.level

    def v_of(self, answer: Answer) -> Array:
        """Return v: the sum of alpha s x over the centred rows, less G' times the multipliers."""
        combined = self.terms.total(Block.combine, answer.alpha)
        if constraints := self.centred_constraints:
            combined = combined - constraints.pack(answer.multipliers) @ constraints.G
        return np.asarray(combined[:-1])

    def zero_multipliers(self) -> dict[str, Any]:
        """Return multipliers of zero for every constraint."""
        return self.constraints.zero_multipliers() if self.constraints else {}

    def with_terms(self, block: Block, *, repeated: bool = False) -> "Program":
        """Return the same model, with linear features, on other terms.

        If their rows are `repeated`, the second half of them is the first again.
        """
        rows = in_memory(block.X, block.costs, may_centre=self.fit_intercept, repeated=repeated)
        terms = Terms(rows=rows, signs=block.signs, targets=block.targets, costs=block.costs)
        return replace(self, terms=terms, features=LinearFeatures())

    def with_rows(self, X: Matrix, *, costs: Array) -> "Program":
        """Return the same signs and targets with other rows and costs."""
        return self.with_terms(
            replace(self.terms.as_block(X), costs=costs), repeated=bool(self.rows.repeats)
        )

    def subset(self, index: Array) -> "Program":
        """Return the same model on some of the terms, which are all those of their rows."""
        block = self.terms.as_block(self.X).take(index)
        part = self.with_terms(block, repeated=bool(self.rows.repeats))
        return replace(part, features=self.features.subset(index), task=self.task.subset(index))

    def with_explicit_features(self) -> "Program":
        """Return the problem as a linear one. For a kernel, its rows are a factor of K."""
        terms = self.features.explicit(self.terms, self.fit_intercept)
        return (
            self if terms is self.terms else replace(self, terms=terms, features=LinearFeatures())
        )


def forms_of(program: Program) -> list[str]:
    """Return the forms that this problem has."""
    return [form for form in FORMS if _objection(program, form) is None]


def require_form(program: Program, form: str) -> None:
    """Refuse a form that is unknown or that this problem does not have."""
    if not isinstance(form, str) or form not in FORMS:
        raise InvalidProblemError(f"Unknown form {form!r}. The forms are {', '.join(FORMS)}.")
    if reason := _objection(program, form):
        raise UnsupportedError(
            f"There is no {form} form here: {reason}. Use {' or '.join(forms_of(program))}."
        )
    if refusal := program.loss.size_objection(program.rows.n):
        raise UnsupportedError(refusal)


def _objection(program: Program, form: str) -> str | None:
    if form == "dual" and program.constraints and program.constraints.nonlinear:
        return f"constraint {program.constraints.nonlinear[0]!r} is not affine"
    if form == "dual" and program.beyond_rows:
        return f"no formula gives the dual of {program.beyond_rows}"
    return program.loss.form_objection(form)


def view_of(task: Task, answer: Answer) -> RowView:
    """Return the view of an answer to this task."""
    if isinstance(task, Regression):
        epsilon = float(task.half_width(answer))
        return TubeView(y=task.y, epsilon=epsilon, quantile=task.quantile, spread=task.unit)
    if isinstance(task, OneClass):
        return BoundaryView(rho=float(answer.level))
    return RowView(rho=float(answer.level) if isinstance(task, NuClassification) else None)


def row_margins(task: Task, targets: Any, answer: Answer, margins: RowVector) -> RowVector:
    """Return the rows' margins as users see them, given the terms' margins less the level."""
    if not isinstance(task, Regression):
        return margins + answer.level if answer.level else margins
    n = len(task.y)
    return targets[:n] - margins[:n] + task.half_width(answer)


def level_for(program: "Program", solution: Solution) -> float:
    """Return a solution's rho, or minus its epsilon, if this program has a level."""
    if program.alpha_total is None:
        return 0.0
    return (solution.rho or 0.0) - (solution.epsilon or 0.0)


def answer_in_terms(program: "Program", solution: Solution) -> Answer:
    """Return the point of a solution as the core takes it."""
    stated = replace(answer_of(solution), level=level_for(program, solution))
    return program.task.in_terms(stated)
