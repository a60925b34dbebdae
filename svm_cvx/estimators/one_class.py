"""`CertifiedOneClassSVM`: the scikit-learn outlier detector."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import OutlierMixin

from svm_cvx.data.arrays import Array
from svm_cvx.estimators.base import CertifiedEstimator


class OutlierDetector(OutlierMixin, CertifiedEstimator):  # type: ignore[misc]
    """An estimator of one class."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Solve the problem, and warn if the answer is not certified. A pipeline may pass a y."""
        return self._fit(X, None, sample_weight)

    def decision_function(self, X: Any) -> Array:
        """Return each row's score, which is negative for an outlier."""
        return self._only_score(X)

    def score_samples(self, X: Any) -> Array:
        """Return the same before rho is subtracted."""
        return np.asarray(self.decision_function(X) + self.offset_)

    def predict(self, X: Any) -> Array:
        """Return 1 for an inlier and -1 for an outlier."""
        return np.where(self.decision_function(X) > 0, 1, -1)

    def is_proved(self, X: Any) -> Array:
        """Say, for each row, whether every exact optimum gives it the label that `predict` does."""
        scores, lower, upper = np.concatenate(list(self._enclosed(X)), axis=1)[:, :, 0]
        return np.asarray(np.where(scores > 0, lower > 0, upper < 0))

    @property
    def offset_(self) -> Array:
        return -self.intercept_


@dataclass(eq=False, repr=False)
class CertifiedOneClassSVM(OutlierDetector):
    """A one-class support vector machine with a certificate.

    Parameters
    ----------
    nu, kernel, gamma, degree, coef0
        As in `OneClassProblem`.
    form, solver, tol, time_limit, reduce, polish, solver_options, verbose
        As in `solve`.

    Attributes
    ----------
    solutions_ : list of Solution
        The one solution.
    coef_, dual_coef_, intercept_, n_support_, offset_, support_, support_vectors_
        As in `OneClassSVM`.
    fit_status_ : int
        0 if the solution is certified, and 1 otherwise.

    Examples
    --------
    >>> model = svm_cvx.CertifiedOneClassSVM(nu=0.2).fit([[0], [1], [2], [3], [4]])
    >>> model.predict([[2], [40]])
    array([ 1, -1])
    """

    nu: float = 0.5
    _: KW_ONLY
    kernel: str | Callable[..., Any] = "rbf"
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
