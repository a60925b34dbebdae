"""The program, which is what forms, solvers and the certificate work on, and the model behind it.

With the shortfalls r = t - A w - s b - E beta of its terms, a program has the two objectives

    P = R(w) + g.beta + sum of c loss(r)
    D = t.alpha - sum of c loss*(alpha / c) - R*(A' alpha),   where s.alpha = 0 and E' alpha = g

Neither b nor beta has a penalty. The rho of a nu model is a beta, and so is an epsilon that is
found. b has a place of its own since centring moves it, and since users' constraints name it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import filterfalse
from typing import Any, ClassVar, Self, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.core.answer import Answer
from svm_cvx.core.constraints.system import Constraints
from svm_cvx.core.form import Form, Symbols
from svm_cvx.core.losses import ConvexLoss, Penalty, TermLoss, WrittenLoss
from svm_cvx.core.scores import Scored
from svm_cvx.core.solution import RowView, Solution, answer_of, joint_coefficients
from svm_cvx.core.terms import Block, Terms, terms_of
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix, RowVector
from svm_cvx.data.rows import MemoryRows, Rows
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.kernels.functions import Kernel, Polynomial
from svm_cvx.kernels.gram import MAX_FACTORED_ROWS, Gram, linear_gram
from svm_cvx.kernels.monomials import Monomials, monomials_of

_LEAST_DIRECTION = 1e-7  # of a factor's longest; its square is K's own rounding

_VISIBLE = 1e-11  # of a margin; less rounding moves no gap that a usual tolerance could see

FORMS = ("primal", "hinge", "dual")
_SMALLEST_WEIGHT = 1e-150  # the square of its inverse is still finite


@dataclass(frozen=True, kw_only=True)
class Features:
    """The space that w lives in. With a kernel an answer is (alpha, b), and w is implied."""

    kernel: Kernel | None = None  # as the user named it
    K: Gram | None = None  # of the data's rows; only a stack keeps one without a kernel
    # If the rows are rounded monomials: which ones, and of which rows.
    written_out: Monomials | None = None
    X: Matrix = None
    scored: Scored | None = None  # if a kernel model has terms on its scores

    @cached_property
    def monomials(self) -> Monomials | None:
        """A polynomial kernel's, if they can be computed."""
        if not (self.K and isinstance(self.kernel, Polynomial)):
            return None
        found = monomials_of(self.kernel, self.K.X.shape[1])
        return found if found and found.stay_in_range(self.K.X) else None

    @property
    def entry_error(self) -> float:
        """The share by which an entry of the rows may differ from the true one."""
        return self.written_out.error if self.written_out else 0.0

    def subset(self, rows: Array) -> "Features":
        """Return the features of some of the rows."""
        X = None if self.X is None else arrays.take(self.X, rows)
        return replace(self, K=self.K.subset(rows) if self.K and self.kernel else None, X=X)

    def explicit_objection(self) -> str | None:
        """Say why the features cannot be written out, if they cannot."""
        if not self.K or len(self.K.sizes) <= MAX_FACTORED_ROWS:
            return None
        return (
            f"a kernel on {len(self.K.sizes):,} rows, since the limit for a dense Gram matrix is "
            f"{MAX_FACTORED_ROWS:,} rows"
        )


def alpha_that_gives(w: Array, alpha: Array, signs: Array, factor: Array) -> Array:
    """Return the nearest alpha for which the sum of alpha s times the rows of K's factor is w."""
    lack = w - (alpha * signs) @ factor
    return np.asarray(alpha + signs * np.linalg.lstsq(factor.T, lack, _LEAST_DIRECTION)[0])


@dataclass(frozen=True, kw_only=True)
class Model(ABC):
    """What a program's terms stand for. Each file in models/ says where its own model differs.

    An answer is *stated* as users see it: with one alpha for each row, and the b that predicts.
    The core sees the *internal* one. For a classifier the two are the same.
    """

    name: ClassVar[str]  # of its problem class
    beta_name: ClassVar[str] = "beta"
    targets_are_one: ClassVar[bool] = (
        False  # then a longer (w, b) can only help a term near its kink
    )
    predicts_by_beta: ClassVar[bool] = False  # whether beta is the threshold of its predictions
    without_margin: ClassVar[str] = ""  # why its optimal w may be zero, and what to do then

    unit: float = 1.0  # a power of two near the size of a shortfall that matters
    nu: float | None = None  # as the user gave it
    weights: RowVector = None  # of the rows
    classes: Array | None = None
    labels: Any = None  # the position of each row's class, if one program holds all the classes
    class_factors: Array | None = None  # by which each class's weights were multiplied
    feature_names: tuple[Any, ...] | None = None

    # If the targets are s (y - offset) - epsilon, and so rounded, a proof needs these.
    y: RowVector = None
    epsilon: float = 0.0
    offset: float = 0.0
    y_range: tuple[float, float] | None = None  # among the rows that have a cost

    @abstractmethod
    def form(self, program: "Program", name: str) -> Form:
        """Declare a textbook form, with the program's loss, the ridge and an intercept."""

    def symbols(self, program: "Program", form: Form, score: str) -> Symbols:
        """Say how a form prints, given how the score of a row does."""
        return Symbols()

    def margins(self, program: "Program", X: Matrix, w: cp.Expression, b: Any) -> cp.Expression:
        """Return each row's margin, as users see it, for a declaration."""
        return sp.diags_array(program.signs) @ X @ w + program.signs * b

    def arguments(self, program: "Program") -> dict[str, Any]:
        """Return the y and the parameters that state this very program in a public problem."""
        if not program.totals:
            return {"y": program.signs}
        # This is not the user's nu if a collapse has dropped some rows.
        nu = min(program.totals.total / float(program.row_costs.sum()), 1.0)
        return {"y": program.signs, "nu": nu}

    def view(self, answer: Answer) -> RowView:
        """Return the words in which a solution speaks of its rows."""
        return RowView()

    def row_margins(self, program: "Program", answer: Answer, margins: RowVector) -> RowVector:
        """Return the rows' margins as users see them, given those of the terms."""
        return margins

    def row_costs(self, program: "Program") -> RowVector:
        """Return the rows' costs as users see them."""
        return program.terms.costs

    def unit_at(self, answer: Answer) -> float:
        """Return the size of a shortfall that matters, as well as this answer shows it."""
        return self.unit

    def internal(self, stated: Answer) -> Answer:
        """Return a stated answer as the core takes it."""
        return stated

    def stated(self, answer: Answer) -> Answer:
        """Return an answer as users see it."""
        return answer

    def at_cost(self, program: "Program", C: float) -> "Program":
        """Return the same program at another C."""
        raise UnsupportedError(f"A {self.name} has no C.")

    def subset(self, rows: Array) -> Self:
        """Return the model of some of the rows."""
        by_row = {name: arrays.pick(vars(self)[name], rows) for name in ("weights", "y", "labels")}
        return replace(self, **by_row)

    def merged(self) -> "Model":
        """Return the model of terms that a collapse has chosen and merged."""
        return self

    def in_units(self, unit: float) -> Self:
        """Return the model whose margins are these divided by `unit`."""
        return replace(self, unit=1.0)


@dataclass(frozen=True, kw_only=True)
class Totals:
    """What E' alpha = g says if one beta moves all margins alike: alpha has a total.

    With an intercept, the balance then gives each sign half of it.
    """

    direction: float  # E's one value, which is 1 or -1
    total: float
    by_sign: float
    is_limit: bool  # whether alpha may add up to less, since beta may not be negative


@dataclass(frozen=True, kw_only=True)
class Program:
    """A public problem with every argument resolved, or anything that a transform makes of one."""

    terms: Terms
    loss: TermLoss
    fit_intercept: bool
    model: Model
    g: Array = field(default_factory=partial(np.zeros, 0))  # an entry for each column of E
    beta_is_nonnegative: bool = False  # a solver may ignore this only where it does not bind
    penalty: Penalty = field(default_factory=Penalty)
    features: Features = field(default_factory=Features)
    constraints: Constraints | None = None  # which hold a penalty of the user's own, too
    C: float = 1.0  # the factor of every cost that the user stated apart from the weights

    # These follow from the rest.
    rows: Rows = field(init=False)  # of the data, however many terms each one has
    totals: Totals | None = field(init=False)
    # Whether each term has its own slack, and E is absent or only sets totals. The certificate
    # proves such a program, and every built-in model is one.
    is_standard: bool = field(init=False)
    # Whether no formula gives its bounds, so it is solved and proved as a cone program.
    is_written: bool = field(init=False)
    # Whether it holds all classes. Then w has a row, and alpha a column, for each of them.
    is_joint: bool = field(init=False)
    # The name of a part of the user's own that is not an affine row on (w, b), if there is one.
    nonaffine_part: str | None = field(init=False)
    least_objective: float = field(init=False)  # the lower bound that needs no proof
    may_vanish: bool = field(init=False)  # whether every target is 0, so that w may be too

    def __post_init__(self) -> None:
        terms = self.terms
        totals = None if terms.E is None else self._totals_of(terms.E)
        falls = self.g < 0 if self.beta_is_nonnegative else self.g != 0
        penalty = self.constraints.penalty if self.constraints else None
        can_fall = bool(np.count_nonzero(falls)) or (
            penalty is not None and not penalty.is_nonneg()
        )
        vars(self).update(
            rows=terms.rows.source,
            totals=totals,
            is_standard=terms.slacks is None and (terms.E is None or totals is not None),
            is_written=isinstance(self.loss, WrittenLoss) or self.features.scored is not None,
            is_joint=self.model.labels is not None,
            nonaffine_part=self.constraints.nonaffine_part if self.constraints else None,
            least_objective=-np.inf if can_fall else 0.0,
            may_vanish=can_fall and totals is not None and not np.any(terms.targets),
        )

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

    @cached_property
    def is_own(self) -> Array:
        """For the joint model, whether each class is each row's own."""
        classes = np.arange(len(cast(Array, self.model.classes)))
        return np.asarray(self.model.labels[:, None] == classes)

    @property
    def own_penalty(self) -> cp.Expression | None:
        return self.constraints.penalty if self.constraints else None

    @property
    def row_costs(self) -> Array:
        """The mean cost of each row's terms."""
        return np.asarray(self.terms.by_row(self.costs).mean(axis=0))

    @property
    def row_signs(self) -> RowVector:
        """What each row's stated alpha is multiplied by in w: the sign of its first term."""
        signs = self.terms.signs
        return signs if self.terms.n == self.rows.n else signs[: self.rows.n]

    @property
    def width(self) -> int:
        """How many columns the features can need."""
        return self.rows.n if self.features.kernel else self.rows.d

    @property
    def written_shape(self) -> tuple[int, int]:
        """The terms and the weights, where a joint model has a term for each rival of each row."""
        if not self.is_joint:
            return self.terms.n, self.width
        classes = self.is_own.shape[1]
        return self.terms.n * (classes - 1), self.width * classes

    @property
    def gram(self) -> Gram:
        """The dot products of the terms' centred features."""
        K = self.features.K or linear_gram(arrays.centred(self.rows.X, self.rows.centre))
        return K if self.terms.n == self.rows.n else K.repeated(self.terms.rows.copies)

    @cached_property
    def sign_groups(self) -> list[Array]:
        """The numbers of the terms of each sign that has any, the negative first."""
        groups = np.flatnonzero(self.signs < 0), np.flatnonzero(self.signs > 0)
        return [group for group in groups if len(group)]

    @cached_property
    def cones(self) -> frozenset[str]:
        return self.loss.cones | (self.constraints.cones if self.constraints else frozenset())

    @cached_property
    def forms(self) -> list[str]:
        """The forms that this program has."""
        return list(filterfalse(self._form_objection, FORMS))

    def require_form(self, form: str) -> None:
        """Refuse a form that is unknown or that this program does not have."""
        require_known_form(form)
        if form not in self.forms:
            raise UnsupportedError(
                f"There is no {form} form here: {self._form_objection(form)}. Use "
                f"{' or '.join(self.forms)}."
            )
        if refusal := self.loss.size_objection(self.terms.n):
            raise UnsupportedError(refusal)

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
        written_out = self.with_rows(monomials.of(self.rows.X))
        return replace(written_out, features=Features(written_out=monomials, X=self.rows.X))

    def coefficients(self, alpha: Array) -> Array:
        """Return what each row is multiplied by in w, at a stated alpha."""
        if self.is_joint:
            return joint_coefficients(alpha, self.model.labels)
        return np.asarray(alpha * self.row_signs)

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
        sensitivity = np.hypot(self.terms.column_scale / self.model.unit, through_penalty)
        w_units = 1 / arrays.powers_of_two(sensitivity)
        return np.append(w_units, self.fit_intercept * self.model.unit)

    def as_stored(self, answer: Answer) -> Answer:
        """Return an answer with whatever stating it to the user would change, changed already."""
        if self.beta_is_nonnegative:
            answer = replace(answer, beta=np.maximum(answer.beta, 0.0))
        if self.terms.n == self.rows.n:
            return answer
        return self.model.internal(self.model.stated(answer))

    def from_beta(self, answer: Answer) -> Any:
        """Return E beta, which is what beta adds to each margin."""
        return self.terms.E @ answer.beta if len(answer.beta) else 0.0

    def margins_at(self, answer: Answer) -> RowVector:
        """Return each term's margin. This is no proof, and has no allowance."""
        if answer.w is not None:
            margins = self.as_answered(answer).terms.margins(answer.w, answer.b)
        else:
            margins = self._kernel_margins(answer)
        return margins + self.from_beta(answer)

    def with_w(self, answer: Answer) -> Answer:
        """Complete an answer (alpha, b) that was found from `gram` alone."""
        if self.features.kernel:
            return answer

        def sum_rows(block: Block, alpha: Array) -> Array:
            return block.programs.weighted_sums(block.X, alpha * block.signs)

        w = self.terms.total(sum_rows, answer.alpha)
        return replace(answer, w=w).uncentred(self.rows.centre)

    def v_of(self, answer: Answer) -> Array:
        """Return v: the sum of alpha s x over the centred rows, less G' times the multipliers."""
        if self.is_joint:
            centred = arrays.centred(self.rows.stored, self.rows.centre)
            return np.asarray(self.coefficients(answer.alpha).T @ centred)
        combined = self.terms.total(Block.combine, answer.alpha)
        if constraints := self.centred_constraints:
            combined = combined - constraints.pack(answer.multipliers) @ constraints.G
        return np.asarray(combined[:-1])

    def zero_multipliers(self) -> dict[str, Any]:
        """Return multipliers of zero for every constraint."""
        return self.constraints.zero_multipliers() if self.constraints else {}

    def with_terms(self, block: Block) -> "Program":
        """Return the same model, with linear features, on terms that each have their own row."""
        rows = MemoryRows(block.X, weights=block.costs, may_centre=self.fit_intercept)
        return replace(self, terms=terms_of(block, rows), features=Features())

    def with_rows(self, X: Matrix, *, costs: Array | None = None) -> "Program":
        """Return the same terms on other rows of data, with linear features and any other costs."""
        block = replace(self.terms.as_block(), costs=self.costs if costs is None else costs)
        return replace(self, terms=self._over(X, block, self.fit_intercept), features=Features())

    def subset(self, rows: Array) -> "Program":
        """Return the same program on some of the data's rows."""
        block = self.terms.as_block().take(self.terms.of_rows(rows))
        may_centre = self.fit_intercept and not self.features.kernel
        return replace(
            self,
            terms=self._over(arrays.take(self.rows.stored, rows), block, may_centre),
            features=self.features.subset(rows),
            model=self.model.subset(rows),
        )

    def with_gram(self, K: Gram) -> "Program":
        """Return the same program, with another way to the values of its kernel."""
        return replace(self, features=replace(self.features, K=K))

    def with_precise_kernel(self) -> "Program":
        """Return the same program, with its kernel in the form that rounds least."""
        assert self.features.K
        return self.with_gram(self.features.K.precise)

    def with_finest_kernel(self) -> "Program":
        """Do the same, with its values in extended precision if there are few of them."""
        assert self.features.K
        return self.with_gram(self.features.K.finest)

    def with_explicit_features(self) -> "Program":
        """Return the problem as a linear one. For a kernel, its rows are a factor of K."""
        return self.with_rows(self.features.K.factor) if self.features.K else self

    def _kernel_margins(self, answer: Answer) -> Array:
        """A rho is read off these, so where they are tiny they are as fine as a certificate's."""
        gram = self.gram
        coef = answer.alpha * self.signs
        scores = gram.product(coef) + answer.b
        if self.totals and gram.score_rounding(coef) > _VISIBLE * np.median(np.abs(scores)):
            finest = self.with_finest_kernel().gram
            if finest.extended is not None:
                scores = finest.product(coef) + answer.b
        return np.asarray(self.signs * scores)

    def _over(self, X: Matrix, block: Block, may_centre: bool) -> Terms:
        rows = MemoryRows(X, weights=block.costs[: X.shape[0]], may_centre=may_centre)
        return terms_of(block, rows.repeated(self.terms.rows.copies))

    def _totals_of(self, E: Array) -> Totals | None:
        direction = float(E[0, 0])
        total = float(self.g[0] * direction)
        if E.shape[1] > 1 or abs(direction) != 1 or np.ptp(E) or not total > 0:
            return None
        return Totals(
            direction=direction,
            total=total,
            by_sign=total / 2 if self.fit_intercept else total,
            is_limit=self.beta_is_nonnegative,
        )

    def _form_objection(self, form: str) -> str | None:
        constraints = self.constraints
        if form != "primal" and self.is_written:
            return (
                "a loss that is a function, or a kernel with terms on its scores, has only a primal"
            )
        if form == "dual" and constraints and constraints.nonlinear:
            return f"constraint {constraints.nonlinear[0]!r} is not affine"
        if form == "dual" and constraints and constraints.nonaffine_part:
            return f"no formula gives the dual of {constraints.nonaffine_part}"
        return self.loss.form_objection(form)


def require_known_form(form: Any) -> None:
    """Refuse a name that is not that of a form."""
    if not isinstance(form, str) or form not in FORMS:
        raise InvalidProblemError(f"Unknown form {form!r}. The forms are {', '.join(FORMS)}.")


def internal_answer(program: Program, solution: Solution) -> Answer:
    """Return the point of a solution as the core takes it."""
    return program.model.internal(stated_answer(program, solution))


def stated_answer(program: Program, solution: Solution) -> Answer:
    """Return the point of a solution, with its rho or its epsilon if the program has a beta."""
    beta = [getattr(solution, program.model.beta_name) or 0.0 for _ in program.g]
    return replace(answer_of(solution), beta=np.array(beta))
