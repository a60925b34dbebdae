"""What the two classifiers share: several binary problems, and the votes among them."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from svm_cvx.data import inputs
from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError
from svm_cvx.estimators.base import CertifiedEstimator, Training, training_of
from svm_cvx.estimators.multiclass import Fit, orientation_of, score_factor, sides_in
from svm_cvx.estimators.probabilities import calibrated, probabilities
from svm_cvx.estimators.scores import Ballot, Scorer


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
    """An estimator with a problem for each pair of classes, or for each class."""

    multiclass: str
    decision_function_shape: str
    break_ties: bool
    classes_: Array
    class_weight_: Array | None
    _scorer: Scorer
    _ballot: Ballot

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve each binary problem, and warn of any that is not certified."""
        check_decision_rule(self)
        return self._fit(X, y, sample_weight)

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

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, under the logistic loss or after `--calibrate`.

        The logistic loss gives 1 / (1 + exp(-score)). The probabilities of pairs are coupled as in
        `SVC`, and those against the rest are scaled to add up to 1. Near a boundary the likeliest
        class may not be the predicted one.
        """
        check_is_fitted(self)
        if (sigmoids := self._training.sigmoids) is None:
            return probabilities(self._scores(X), len(self.classes_), self.multiclass)
        return calibrated(self.decision_function(X), sigmoids)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, also for labels of StringDType, on which scikit-learn fails."""
        return float(super().score(X, inputs.with_python_strings(y), sample_weight))

    def _set_fit(
        self, fit: Fit, training: Training, labels: Array | None, shape: tuple[int, int]
    ) -> None:
        assert fit.classes is not None
        super()._set_fit(fit, training, labels, shape)
        self.classes_ = fit.classes
        self.class_weight_ = fit.class_weight
        sides = sides_in(fit.rows, fit.classes)
        self._scorer = Scorer(fit.solutions, fit.rows, sides)
        self._ballot = Ballot(sides)

    def _coefficient_factors(self) -> Array:
        orientation = orientation_of(self._training.rows)
        return np.array([orientation * score_factor(solution) for solution in self.solutions_])

    def _scores(self, X: Any) -> Array:
        """Return a column of scores for each binary problem."""
        X = self._checked_rows(X)
        return self._scorer.scores(X)


def check_decision_rule(classifier: CertifiedClassifier) -> None:
    """Check the three parameters that say how the problems' scores become a class."""
    shapes = (classifier.multiclass, classifier.decision_function_shape)
    for name, shape in zip(("multiclass", "decision_function_shape"), shapes, strict=True):
        if shape not in ("ovo", "ovr"):
            raise InvalidProblemError(f'{name} must be "ovo" or "ovr", not {shape!r}.')
    if shapes == ("ovr", "ovo"):
        raise InvalidProblemError(
            'decision_function_shape="ovo" gives scores for pairs, which need multiclass="ovo".'
        )
    if inputs.as_flag("break_ties", classifier.break_ties) and shapes != ("ovo", "ovr"):
        raise InvalidProblemError(
            "break_ties settles a tie in the votes of pairs by each class's score, so it needs "
            f'multiclass="ovo" and decision_function_shape="ovr". They are {shapes}.'
        )
