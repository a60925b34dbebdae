"""`CertifiedSVC` and `CertifiedNuSVC`: several binary problems, and the votes among them."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from svm_cvx.core.loss_interface import Loss
from svm_cvx.data import inputs
from svm_cvx.data.arrays import Array, is_lazy
from svm_cvx.errors import InvalidProblemError
from svm_cvx.estimators.base import CertifiedEstimator, Training, training_of
from svm_cvx.estimators.multiclass import (
    JOINT,
    MULTILABEL,
    Ballot,
    Fit,
    calibrated,
    probabilities,
)


def _has_probabilities(classifier: "CertifiedClassifier") -> bool:
    is_calibrated = (
        hasattr(classifier, "_training") and training_of(classifier).sigmoids is not None
    )
    if not is_calibrated and getattr(classifier, "loss", None) != "logistic":
        raise AttributeError(
            'predict_proba needs loss="logistic". For any other loss, wrap the classifier in '
            "scikit-learn's CalibratedClassifierCV."
        )
    return True


class CertifiedClassifier(ClassifierMixin, CertifiedEstimator):  # type: ignore[misc]
    """An estimator with a problem for each pair of classes, for each class, or for all."""

    multiclass: str
    decision_function_shape: str
    break_ties: bool
    classes_: Array
    class_weight_: Array | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve each binary problem, and warn of any that is not certified."""
        check_decision_rule(self)
        return self._fit(X, y, sample_weight)

    def decision_function(self, X: Any) -> Array:
        """Return the scores, shaped as `SVC` shapes them."""
        check_is_fitted(self)
        if self._solved.scheme != "ovo":
            return self._scores(X)
        if len(self.classes_) == 2:
            return self._scores(X)[:, 0]
        if self.decision_function_shape == "ovo":
            return self._scores(X, np.negative)
        return self._scores(X, self._solved.ballot.class_scores)

    def predict(self, X: Any) -> Array:
        """Return the class with the most votes or the highest score, or each label's 0 or 1."""
        check_is_fitted(self)
        check_decision_rule(self)
        if self._solved.scheme == MULTILABEL:
            return (self._scores(X) > 0).astype(int)
        return np.asarray(
            self.classes_[self._scores(X, partial(_winners, self, self._solved.ballot))]
        )

    def is_proved(self, X: Any) -> Array:
        """Say, for each row, whether every exact optimum gives it the label that `predict` does.

        With several labels for a row, there is a column for each. It rests on
        `Solution.score_bounds`, and so is False wherever those are infinite.
        """
        chunks = self._enclosed(X)
        if self._solved.scheme == MULTILABEL:
            return np.concatenate([np.where(s > 0, low > 0, high < 0) for s, low, high in chunks])
        return np.concatenate([vote(self, self._solved.ballot, *chunk)[1] for chunk in chunks])

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, under the logistic loss or after `--calibrate`.

        The logistic loss gives 1 / (1 + exp(-score)). The probabilities of pairs are coupled as in
        `SVC`, and those against the rest are scaled to add up to 1. Near a boundary the likeliest
        class may not be the predicted one.
        """
        check_is_fitted(self)
        if (sigmoids := self._training.sigmoids) is None:
            classes, scheme = len(self.classes_), self._solved.scheme
            return self._scores(X, lambda scores: probabilities(scores, classes, scheme))
        return calibrated(self.decision_function(X), sigmoids)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, also for labels of StringDType, on which scikit-learn fails."""
        return float(super().score(X, inputs.with_python_strings(y), sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.takes_several_labels
        return tags

    def _set_fit(self, fit: Fit, training: Training, shape: tuple[int, int]) -> None:
        assert fit.classes is not None
        super()._set_fit(fit, training, shape)
        self.classes_ = fit.classes
        self.class_weight_ = fit.class_weight

    @property
    def later_wins_at_zero(self) -> bool:
        """Whether `predict` gives a pair whose score is exactly zero to its later class."""
        return False

    def _scores(self, X: Any, then: Callable[[Array], Array] = np.asarray) -> Array:
        """Return what `then` makes of a column of scores for each binary problem."""
        X = self._checked_rows(X)
        rows = X if is_lazy(X) else inputs.as_matrix(X)
        fit = self._solved
        if not fit.results[0].rho:
            return fit.scorer.scores(rows, then)
        factors = fit.factors
        return fit.scorer.scores(rows, lambda scores: then(scores * factors))


def vote(
    classifier: CertifiedClassifier, ballot: Ballot, scores: Array, lower: Array, upper: Array
) -> tuple[Array, Array]:
    """Return each row's class by position, and whether all scores within the bounds give it."""
    winners = _winners(classifier, ballot, scores)
    return winners, ballot.is_sure(winners, lower, upper, break_ties=classifier.break_ties)


def _winners(classifier: CertifiedClassifier, ballot: Ballot, scores: Array) -> Array:
    if classifier.later_wins_at_zero:
        scores = 1.0 * (scores >= 0)
    return ballot.winners(scores, break_ties=classifier.break_ties)


def check_decision_rule(classifier: CertifiedClassifier) -> None:
    """Check the three parameters that say how the problems' scores become a class."""
    shapes = (classifier.multiclass, classifier.decision_function_shape)
    schemes = ("ovo", "ovr", JOINT) if hasattr(classifier, "C") else ("ovo", "ovr")
    inputs.require_among("multiclass", classifier.multiclass, schemes)
    inputs.require_among("decision_function_shape", shapes[1], ("ovo", "ovr"))
    if shapes[0] != "ovo" and shapes[1] == "ovo":
        raise InvalidProblemError(
            'decision_function_shape="ovo" gives scores for pairs, which need multiclass="ovo".'
        )
    if inputs.as_flag("break_ties", classifier.break_ties) and shapes != ("ovo", "ovr"):
        raise InvalidProblemError(
            "break_ties must be False here. It settles a tie in the votes of pairs by each class's "
            f'score, so it needs multiclass="ovo" and decision_function_shape="ovr", not {shapes}.'
        )


@dataclass(eq=False, repr=False)
class CertifiedSVC(CertifiedClassifier):
    """A support vector classifier with a certificate for each of its binary problems.

    Parameters
    ----------
    C, fit_intercept, class_weight, loss, kernel, gamma, degree, coef0, l1_ratio
        As in `SVCProblem`. Gamma and class weights are resolved on all rows, as in `SVC`.
    constraints, penalty, score_constraints, score_penalty
        As in `SVCProblem`. Each binary problem gets them, with its own rows and variables.
    form, solver, tol, time_limit, reduce, polish, solver_options, verbose
        As in `solve`, for each binary problem.
    multiclass : "ovo", "ovr" or "crammer_singer"
        One problem for each pair of classes, as in `SVC`; one for each class against the rest; or
        one `MulticlassProblem` for all. A y with a column of 0 and 1 for each of several labels has
        one problem for each column.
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
        As in `SVC`. Without pairs, `coef_`, `dual_coef_` and `intercept_` have a row for each
        class. `coef_` and `intercept_` are read-only.
    fit_status_ : int
        0 if every problem is certified, and 1 otherwise.

    Examples
    --------
    >>> model = svm_cvx.CertifiedSVC().fit([[0], [1], [3], [5], [9]], list("aabbc"))
    >>> model.predict([[4]]), [solution.status for solution in model.solutions_]
    (array(['b'], dtype='<U1'), ['certified', 'certified', 'certified'])
    """

    takes_several_labels = True

    C: float = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    class_weight: Any = None
    loss: str | Loss | Callable[..., Any] = "hinge"
    kernel: str | Callable[..., Any] = "linear"
    gamma: str | float = "scale"
    degree: int = 3
    coef0: float = 0.0
    l1_ratio: float = 0.0
    constraints: Callable[..., Any] | None = None
    penalty: Callable[..., Any] | None = None
    score_constraints: Callable[..., Any] | None = None
    score_penalty: Callable[..., Any] | None = None
    form: str = "auto"
    solver: str = "auto"
    tol: float = 1e-06
    time_limit: float | None = None
    reduce: bool | Literal["auto"] = "auto"
    polish: bool = True
    solver_options: Mapping[str, Any] | None = None
    verbose: bool | int = False
    multiclass: str = "ovo"
    decision_function_shape: str = "ovr"
    n_jobs: int | None = None
    break_ties: bool = False


@dataclass(eq=False, repr=False)
class CertifiedNuSVC(CertifiedClassifier):
    """A nu-support vector classifier with a certificate for each of its binary problems.

    As in `NuSVC`, each problem's scores and coefficients are divided by its rho, which puts the
    margins at 1. `solutions_` holds the certified answers, from before that division.

    Parameters
    ----------
    nu, class_weight, kernel, gamma, degree, coef0
        As in `NuSVCProblem`. Every binary problem must admit this nu.
    form, solver, tol, time_limit, reduce, polish, solver_options, verbose
        As in `solve`, for each binary problem.
    multiclass, decision_function_shape, n_jobs, break_ties
        As in `CertifiedSVC`, whose attributes it has too. There is no joint nu model.

    Examples
    --------
    >>> model = svm_cvx.CertifiedNuSVC(nu=0.25).fit([[0], [1], [3], [5]], list("aabb"))
    >>> model.decision_function([[1], [3]]).round(6)
    array([-1.,  1.])
    """

    nu: float = 0.5
    _: KW_ONLY
    class_weight: Any = None
    kernel: str | Callable[..., Any] = "linear"
    gamma: str | float = "scale"
    degree: int = 3
    coef0: float = 0.0
    form: str = "auto"
    solver: str = "auto"
    tol: float = 1e-06
    time_limit: float | None = None
    reduce: bool | Literal["auto"] = "auto"
    polish: bool = True
    solver_options: Mapping[str, Any] | None = None
    verbose: bool | int = False
    multiclass: str = "ovo"
    decision_function_shape: str = "ovr"
    n_jobs: int | None = None
    break_ties: bool = False
