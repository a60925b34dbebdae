"""`CertifiedSVR` and `CertifiedNuSVR`: the scikit-learn regressors."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

from sklearn.base import RegressorMixin

from svm_cvx.data.arrays import Array
from svm_cvx.estimators.base import CertifiedEstimator


class CertifiedRegressor(RegressorMixin, CertifiedEstimator):  # type: ignore[misc]
    """What the two share."""

    C: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve the problem, and warn if the answer is not certified."""
        return self._fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """Return the fitted value of each row."""
        return self._only_score(X)


@dataclass(eq=False, repr=False)
class CertifiedSVR(CertifiedRegressor):
    """A support vector regressor with a certificate.

    Parameters
    ----------
    C, epsilon, quantile, loss, fit_intercept, l1_ratio
        As in `SVRProblem`.
    constraints, penalty, score_constraints, score_penalty
        The same.
    kernel, gamma, degree, coef0
        The same. The default kernel is linear, where that of `SVR` is "rbf".
    form, solver, tol, time_limit, reduce, polish, solver_options, verbose
        As in `solve`.

    Attributes
    ----------
    solutions_ : list of Solution
        The one solution.
    coef_, dual_coef_, intercept_, n_support_, support_, support_vectors_
        As in `SVR`.
    fit_status_ : int
        0 if the solution is certified, and 1 otherwise.

    Examples
    --------
    >>> model = svm_cvx.CertifiedSVR(C=10, epsilon=0.5).fit([[0], [1], [2]], [0, 2, 4])
    >>> model.predict([[3]]).round(6), model.solutions_[0].status
    (array([5.]), 'certified')
    """

    C: float = 1.0
    _: KW_ONLY
    epsilon: float | Literal["auto"] = "auto"
    quantile: float = 0.5
    loss: str | Callable[..., Any] = "epsilon_insensitive"
    fit_intercept: bool = True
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


@dataclass(eq=False, repr=False)
class CertifiedNuSVR(CertifiedRegressor):
    """A regressor that finds the width of its own tube, with a certificate.

    Parameters
    ----------
    nu, C, kernel, gamma, degree, coef0
        As in `NuSVRProblem`. The default kernel is linear, where that of `NuSVR` is "rbf".
    form, solver, tol, time_limit, reduce, polish, solver_options, verbose
        As in `solve`.

    Attributes
    ----------
    solutions_ : list of Solution
        The one solution.
    coef_, dual_coef_, intercept_, n_support_, support_, support_vectors_
        As in `NuSVR`.
    fit_status_ : int
        0 if the solution is certified, and 1 otherwise.

    Examples
    --------
    >>> model = svm_cvx.CertifiedNuSVR(C=10).fit([[0], [0], [2], [2]], [0, 1, 4, 5])
    >>> model.predict([[1]]).round(6), round(model.solutions_[0].epsilon, 6)
    (array([2.5]), 0.5)
    """

    nu: float = 0.5
    C: float = 1.0
    _: KW_ONLY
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
