"""`CertifiedSVC`: the scikit-learn classifier."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from svm_cvx.data import inputs
from svm_cvx.data.arrays import Array, Matrix, is_lazy
from svm_cvx.errors import InvalidProblemError
from svm_cvx.estimators.multiclass import (
    Fit,
    no_support_vectors,
    orientation_of,
    sides_of,
    support_vectors,
)
from svm_cvx.estimators.scores import Ballot, Scorer
from svm_cvx.estimators.validation import checked_rows, checked_training_data
from svm_cvx.model.loss_interface import Loss
from svm_cvx.pipeline.advice import warn_if_uncertified


@dataclass(frozen=True, kw_only=True)
class Training:
    """What a fitted classifier remembers, so that it can be saved and verified."""

    rows: list[Array | None]  # of each binary problem; None for all rows
    sample_weight: Any
    encoding: Any = None  # how a file's columns became features, if it was fitted on one


class CertifiedSVC(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A support vector classifier with a certificate for each of its binary problems.

    Parameters
    ----------
    C, fit_intercept, class_weight, loss, kernel, gamma, degree, coef0, l1_ratio
        As in `SVCProblem`. Gamma and class weights are resolved on all rows, as in `SVC`.
    constraints, penalty
        As in `SVCProblem`. Each binary problem gets them, with auxiliary variables of its own.
    form, solver, tol, time_limit, reduce, polish, solver_options
        As in `solve`, for each binary problem.
    multiclass : "ovo" or "ovr"
        One problem for each pair of classes, as in `SVC`, or for each class against the rest.
    decision_function_shape : "ovr" or "ovo"
        As in `SVC`: a score for each class, or for each pair.
    n_jobs : int, optional
        How many binary problems to solve at once, through joblib.
    break_ties : bool
        As in `SVC`: whether a tie in votes goes to the class with the highest score, and not to the
        first of them.

    Attributes
    ----------
    solutions_ : list of Solution
        One per binary problem. In a pair, the later class is the positive one.
    classes_, class_weight_, coef_, dual_coef_, intercept_, n_support_, support_, support_vectors_
        As in `SVC`. With "ovr", `coef_`, `dual_coef_` and `intercept_` have a row for each class.
    fit_status_ : int
        0 if every problem is certified, and 1 otherwise.

    Examples
    --------
    >>> model = svm_cvx.CertifiedSVC().fit([[0], [1], [3], [5], [9]], list("aabbc"))
    >>> model.predict([[4]]), [solution.status for solution in model.solutions_]
    (array(['b'], dtype='<U1'), ['certified', 'certified', 'certified'])
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        fit_intercept: bool = True,
        class_weight: Any = None,
        loss: str | Loss = "hinge",
        kernel: str | Callable[..., Any] = "linear",
        gamma: str | float = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        l1_ratio: float = 0.0,
        constraints: Callable[..., Any] | None = None,
        penalty: Callable[..., Any] | None = None,
        form: str = "auto",
        solver: str = "auto",
        tol: float = 1e-6,
        time_limit: float | None = None,
        reduce: bool | Literal["auto"] = "auto",
        polish: bool = True,
        solver_options: Mapping[str, Any] | None = None,
        multiclass: str = "ovo",
        decision_function_shape: str = "ovr",
        n_jobs: int | None = None,
        break_ties: bool = False,
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.loss = loss
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.l1_ratio = l1_ratio
        self.constraints = constraints
        self.penalty = penalty
        self.form = form
        self.solver = solver
        self.tol = tol
        self.time_limit = time_limit
        self.reduce = reduce
        self.polish = polish
        self.solver_options = solver_options
        self.multiclass = multiclass
        self.decision_function_shape = decision_function_shape
        self.n_jobs = n_jobs
        self.break_ties = break_ties

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "CertifiedSVC":
        """Solve each binary problem, and warn of any that is not certified."""
        from svm_cvx.estimators.fitting import solve_all

        check_decision_rule(self)
        if not is_lazy(X):
            X, y = checked_training_data(self, X, y)
        fit = solve_all(self, X, y, sample_weight)
        for solution in fit.solutions:
            warn_if_uncertified(solution, stacklevel=3)
        adopt(self, fit, X, y, sample_weight)
        return self

    def decision_function(self, X: Any) -> Array:
        """Return the scores, shaped as `SVC` shapes them."""
        scores = self._scores(X)
        if len(self.classes_) == 2:
            return scores[:, 0]
        if self.decision_function_shape == "ovo":
            return -scores
        return self._ballot.class_scores(scores)

    def predict(self, X: Any) -> Array:
        """Return the class with the most votes, or with "ovr" the highest score."""
        scores = self._scores(X)
        check_decision_rule(self)
        return np.asarray(self.classes_[self._ballot.winners(scores, break_ties=self.break_ties)])

    @property
    def coef_(self) -> Array:
        if not self.kernel == "linear":
            raise AttributeError("coef_ exists only for the linear kernel.")
        check_is_fitted(self)
        return np.asarray(
            orientation_of(self) * np.array([solution.w for solution in self.solutions_])
        )

    @property
    def intercept_(self) -> Array:
        check_is_fitted(self)
        return np.asarray(
            orientation_of(self) * np.array([solution.b for solution in self.solutions_])
        )

    @property
    def fit_status_(self) -> int:
        check_is_fitted(self)
        return int(not all(solution.certificate.holds for solution in self.solutions_))

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is derived from the solutions."""
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name not in ("_scorer", "_ballot")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open a pickle. One from release 0.1.0 has the parts of `Training` as attributes."""
        if "_rows" in state:
            state["_training"] = Training(
                rows=state.pop("_rows"),
                sample_weight=state.pop("_sample_weight"),
                encoding=state.pop("_encoding"),
            )
        super().__setstate__({"break_ties": False, "penalty": None} | state)
        if "_training" in state:
            self._set_training(state["_training"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = True
        return tags

    def _scores(self, X: Any) -> Array:
        """Return a column of scores for each binary problem."""
        check_is_fitted(self)
        return self._scorer.scores(X if is_lazy(X) else checked_rows(self, X))

    def _set_training(self, training: Training) -> None:
        sides = sides_of(self.multiclass, self.classes_)
        self._training = training
        self._scorer = Scorer(self.solutions_, training.rows, sides)
        self._ballot = Ballot(sides)


def check_decision_rule(classifier: CertifiedSVC) -> None:
    """Check the three parameters that say how the problems' scores become a class."""
    shapes = (classifier.multiclass, classifier.decision_function_shape)
    if shapes not in (("ovo", "ovr"), ("ovo", "ovo"), ("ovr", "ovr")):
        raise InvalidProblemError(
            'multiclass and decision_function_shape must each be "ovo" or "ovr", and scores '
            f'for pairs need multiclass="ovo". They are {shapes}.'
        )
    if inputs.as_flag("break_ties", classifier.break_ties) and shapes != ("ovo", "ovr"):
        raise InvalidProblemError(
            "break_ties settles a tie in the votes of pairs by each class's score, so it needs "
            f'multiclass="ovo" and decision_function_shape="ovr". They are {shapes}.'
        )


def adopt(classifier: CertifiedSVC, fit: Fit, X: Matrix, y: Any, sample_weight: Any) -> None:
    """Give a classifier its fitted attributes."""
    classifier.classes_ = fit.classes
    classifier.class_weight_ = fit.class_weight
    classifier.solutions_ = fit.solutions
    classifier.n_features_in_ = X.shape[1]
    classifier.shape_fit_ = (len(fit.solutions[0].alpha) if is_lazy(X) else X.shape[0], X.shape[1])
    if sample_weight is not None and not is_lazy(sample_weight):
        sample_weight = np.array(sample_weight, dtype=float)  # the caller's may change
    set_training(classifier, Training(rows=fit.rows, sample_weight=sample_weight))

    # On Dask the support vectors may be most of X, and stay where they are.
    if is_lazy(X):
        vectors = no_support_vectors(X.shape[1])
    else:
        vectors = support_vectors(classifier, fit.rows, X, y)
    classifier.support_ = vectors.numbers
    classifier.n_support_ = vectors.class_counts
    classifier.dual_coef_ = vectors.coefficients
    classifier.support_vectors_ = vectors.rows


def training_of(classifier: CertifiedSVC) -> Training:
    """Return what a fitted classifier remembers of its training."""
    return classifier._training  # noqa: SLF001 (this module's own class)


def set_training(classifier: CertifiedSVC, training: Training) -> None:
    """Replace that, as when a classifier is read from a file."""
    classifier._set_training(training)  # noqa: SLF001 (this module's own class)
