"""The numerical problem that forms, solvers and the certificate work on."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import cvxpy as cp
import numpy as np

from svm_cvx.data.arrays import Array, Matrix, RowVector
from svm_cvx.data.rows import Rows, in_memory
from svm_cvx.model.answer import Answer
from svm_cvx.model.constraints.system import Constraints
from svm_cvx.model.features import Features, LinearFeatures, MonomialFeatures
from svm_cvx.model.penalty import Penalty
from svm_cvx.model.tasks import CLASSIFICATION, Task
from svm_cvx.model.term_loss import ConvexLoss, TermLoss
from svm_cvx.model.terms import Block, Terms

_SMALLEST_WEIGHT = 1e-150  # the square of its inverse is still finite


@dataclass(frozen=True, kw_only=True)
class Instance:
    """Minimise the penalty plus the loss of every term, under the constraints.

    This is a public problem with every argument resolved. Collapsed and scaled problems are
    instances too, so every solver runs on them unchanged.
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
    def on_monomials(self) -> "Instance":
        """The same problem as a linear one, for a polynomial kernel that has monomials."""
        monomials = self.features.monomials
        assert monomials
        written_out = self.with_rows(monomials.of(self.X), costs=self.costs)
        return replace(written_out, features=MonomialFeatures(monomials, self.X))

    def as_answered(self, answer: Answer) -> "Instance":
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

    def with_terms(self, block: Block, *, repeated: bool = False) -> "Instance":
        """Return the same model, with linear features, on other terms.

        If their rows are `repeated`, the second half of them is the first again.
        """
        rows = in_memory(block.X, block.costs, may_centre=self.fit_intercept, repeated=repeated)
        terms = Terms(rows=rows, signs=block.signs, targets=block.targets, costs=block.costs)
        return replace(self, terms=terms, features=LinearFeatures())

    def with_rows(self, X: Matrix, *, costs: Array) -> "Instance":
        """Return the same signs and targets with other rows and costs."""
        return self.with_terms(
            replace(self.terms.as_block(X), costs=costs), repeated=bool(self.rows.repeats)
        )

    def subset(self, index: Array) -> "Instance":
        """Return the same model on some of the terms, which are all those of their rows."""
        block = self.terms.as_block(self.X).take(index)
        part = self.with_terms(block, repeated=bool(self.rows.repeats))
        return replace(part, features=self.features.subset(index), task=self.task.subset(index))

    def with_explicit_features(self) -> "Instance":
        """Return the problem as a linear one. For a kernel, its rows are a factor of K."""
        terms = self.features.explicit(self.terms, self.fit_intercept)
        return (
            self if terms is self.terms else replace(self, terms=terms, features=LinearFeatures())
        )
