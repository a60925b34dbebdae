"""scikit-learn's seven support vector machines, with a proof: `from svm_cvx import svm`.

Each has the signature, the defaults, the model and the fitted attributes of its namesake in
`sklearn.svm`, and `solutions_` besides. It only says which of our own estimators states that model.

Examples
--------
>>> from svm_cvx.svm import SVC
>>> SVC().fit([[0], [1], [3], [5]], [0, 0, 1, 1]).solutions_[0].status
'certified'
"""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.utils import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from svm_cvx.core.scoring import Predictor, finite_scores
from svm_cvx.core.solution import Solution
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix, is_lazy
from svm_cvx.data.widened import Widened
from svm_cvx.errors import InvalidProblemError, NotKnownError
from svm_cvx.estimators.base import CertifiedEstimator, Stated, Training, checked_rows
from svm_cvx.estimators.classifiers import CertifiedClassifier, CertifiedNuSVC, CertifiedSVC
from svm_cvx.estimators.multiclass import JOINT, MULTILABEL, Fit, OwnClassWeights
from svm_cvx.estimators.one_class import CertifiedOneClassSVM, OutlierDetector
from svm_cvx.estimators.regressors import CertifiedNuSVR, CertifiedRegressor, CertifiedSVR
from svm_cvx.kernels.functions import KERNELS_WITH_GAMMA, resolve_gamma

__all__ = ["SVC", "SVR", "LinearSVC", "LinearSVR", "NuSVC", "NuSVR", "OneClassSVM"]

_GAPS = (1e-10, 1e-6)  # that `tol` may ask for; the allowances for rounding can fill a smaller one
_HARD_TUBE_COSTS = (1e3, 1e6, 1e9, 1e12)  # times the targets' range


class _Namesake(CertifiedEstimator):
    """What all seven share."""

    tol: float

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, solve: Callable[..., Fit] | None = None
    ) -> Self:
        X, y, sample_weight = (v.compute() if is_lazy(v) else v for v in (X, y, sample_weight))
        return super()._fit(X, y, sample_weight, solve)

    @property
    def _gap(self) -> float:
        return float(np.clip(inputs.as_number("tol", self.tol, 0), *_GAPS))

    def _iterations(self) -> Array:
        """Count each problem's steps. One that needed none counts the look that showed it."""
        solutions = (result.solution for result in self._solved.results)
        counts = [sum(a.iterations or 0 for a in solution.attempts) for solution in solutions]
        return np.maximum(counts, 1).astype(np.int32)

    @property
    def n_iter_(self) -> Any:
        check_is_fitted(self)
        return int(self._iterations().max())


def _weights_of(sample_weight: Any, n: int) -> Array | None:
    """LIBSVM and LIBLINEAR drop a row of negative weight. One number stands for every row's."""
    if sample_weight is None:
        return None
    weights = np.full(n, sample_weight) if np.isscalar(sample_weight) else sample_weight
    return np.maximum(inputs.as_vector("sample_weight", weights, n), 0.0)


def _class_weights(class_weight: Any, y: Array, sample_weight: Array | None) -> dict[Any, float]:
    """Return each class's weight as scikit-learn finds it."""
    classes = inputs.distinct(y)
    if not (class_weight in (None, "balanced") or isinstance(class_weight, dict)):
        raise InvalidProblemError(
            f'⟦class_weight⟧ must be None, "balanced" or a dict by label, not {class_weight!r}.'
        )
    with np.errstate(divide="ignore", invalid="ignore"):  # a class of no weight is left out
        factors = compute_class_weight(
            class_weight, classes=classes, y=y, sample_weight=sample_weight
        )
    usable = np.where(np.isfinite(factors) | (class_weight != "balanced"), factors, 0.0)
    return {
        label: inputs.as_number(f"class_weight[{label!r}]", factor, 0, closed=True)
        for label, factor in zip(classes.tolist(), usable.tolist(), strict=True)
    }


def _with_class_weights(weights: Array | None, y: Array, by_class: dict[Any, float]) -> Array:
    factors = np.array(list(by_class.values()))[inputs.distinct(y).searchsorted(y)]
    return np.asarray(factors if weights is None else weights * factors)


def _as_sparse(values: Matrix) -> Matrix:
    """Return the kind of sparse matrix that scikit-learn is set to give."""
    gives_arrays = get_config().get("sparse_interface") == "sparray"
    return (sp.csr_array if gives_arrays else sp.csr_matrix)(values)


class _WithKernel(_Namesake):
    """One of the five that LIBSVM solves. After a sparse fit, its coefficients are sparse."""

    gamma: str | float
    degree: int
    coef0: float
    _certified: ClassVar[type[CertifiedEstimator]]
    _same: ClassVar[tuple[str, ...]]  # the further parameters that it has in common with that

    def _as_stated(self, X: Matrix, y: Any, sample_weight: Any) -> Stated:
        if self.kernel == "sigmoid":
            raise InvalidProblemError(
                "The sigmoid kernel is not positive semidefinite, so its problem has no optimum to "
                'prove. Use ⟦kernel="rbf"⟧, which it resembles where it works at all.'
            )
        gamma = self.gamma
        if isinstance(gamma, str) and gamma == "scale" and self.kernel in KERNELS_WITH_GAMMA:
            gamma = resolve_gamma(gamma, inputs.as_matrix(X), None)  # in which weights have no say
        same = {name: vars(self)[name] for name in ("kernel", "degree", "coef0", *self._same)}
        estimator = self._certified(gamma=gamma, tol=self._gap, **same)
        return Stated(estimator, X, y, _weights_of(sample_weight, X.shape[0]))

    def _as_shown(self, values: Matrix) -> Matrix:
        return _as_sparse(values) if self._training.is_sparse else values

    def _checked_rows(self, X: Any) -> Matrix:
        check_is_fitted(self)
        if sp.issparse(X) and not (self._training.is_sparse or callable(self.kernel)):
            raise InvalidProblemError(
                f"X is sparse, but this {type(self).__name__} was fitted on dense rows. Pass "
                "X.toarray()."
            )
        return super()._checked_rows(X)


class _KernelClassifier(_WithKernel, CertifiedClassifier):
    """What SVC and NuSVC share."""

    multiclass = "ovo"
    probability: Any
    class_weight: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve each pair of classes, and warn of any that is not certified."""
        if self.probability != "deprecated":
            fact = "The probability parameter is deprecated in scikit-learn"
            if self.probability:
                raise InvalidProblemError(
                    f"{fact}, and what it fits has no proof. For probabilities, use "
                    f"CalibratedClassifierCV({type(self).__name__}(), ensemble=False)."
                )
            warnings.warn(f"{fact}. Leave it out.", FutureWarning, stacklevel=2)
        inputs.require_among(
            "decision_function_shape", self.decision_function_shape, ("ovo", "ovr")
        )
        return self._fit(X, y, sample_weight)

    @property
    def n_iter_(self) -> Array:
        check_is_fitted(self)
        return self._iterations()

    @property
    def later_wins_at_zero(self) -> bool:
        """It does in LIBSVM's vote, which decides unless ties are broken by the classes' scores."""
        return not self.break_ties or len(getattr(self, "classes_", ())) == 2

    def _as_stated(self, X: Matrix, y: Any, sample_weight: Any) -> Stated:
        stated = super()._as_stated(X, y, sample_weight)
        if self.class_weight is None:
            return stated
        by_class = _class_weights(self.class_weight, y, None)
        stated.estimator.class_weight = {label: weight or 1.0 for label, weight in by_class.items()}
        counts = {label: float(weight > 0) for label, weight in by_class.items()}
        return stated._replace(sample_weight=_with_class_weights(stated.sample_weight, y, counts))


@dataclass(eq=False, repr=False, kw_only=True)
class SVC(_KernelClassifier):
    """`sklearn.svm.SVC`, with a certificate for each pair of classes in `solutions_`.

    Examples
    --------
    >>> from svm_cvx.svm import SVC
    >>> model = SVC().fit([[0], [1], [3], [5]], list("aabb"))
    >>> model.predict([[4]]), model.solutions_[0].status
    (array(['b'], dtype='<U1'), 'certified')
    """

    _certified = CertifiedSVC
    _same = ("C",)

    C: float = 1.0
    kernel: str | Callable[..., Any] = "rbf"
    degree: int = 3
    gamma: str | float = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    probability: Any = "deprecated"
    tol: float = 1e-3
    cache_size: float = 200
    class_weight: Any = None
    verbose: bool | int = False
    max_iter: int = -1
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None


@dataclass(eq=False, repr=False, kw_only=True)
class NuSVC(_KernelClassifier):
    """`sklearn.svm.NuSVC`, with `solutions_`. It applies `class_weight`, which LIBSVM overlooks.

    Examples
    --------
    >>> from svm_cvx.svm import NuSVC
    >>> NuSVC().fit([[0], [1], [3], [5]], list("aabb")).predict([[4]])
    array(['b'], dtype='<U1')
    """

    _certified = CertifiedNuSVC
    _same = ("nu",)

    nu: float = 0.5
    kernel: str | Callable[..., Any] = "rbf"
    degree: int = 3
    gamma: str | float = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    probability: Any = "deprecated"
    tol: float = 1e-3
    cache_size: float = 200
    class_weight: Any = None
    verbose: bool | int = False
    max_iter: int = -1
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None


@dataclass(eq=False, repr=False, kw_only=True)
class SVR(_WithKernel, CertifiedRegressor):
    """`sklearn.svm.SVR`, with `solutions_`. An infinite C is met by one at which no row pays.

    Examples
    --------
    >>> from svm_cvx.svm import SVR
    >>> SVR(kernel="linear", C=10, epsilon=0.5).fit([[0], [1], [2]], [0, 2, 4]).coef_.round(6)
    array([[1.5]])
    """

    _certified = CertifiedSVR
    _same = ("C", "epsilon")

    kernel: str | Callable[..., Any] = "rbf"
    degree: int = 3
    gamma: str | float = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    C: float = 1.0
    epsilon: float = 0.1
    shrinking: bool = True
    cache_size: float = 200
    verbose: bool | int = False
    max_iter: int = -1

    def _as_stated(self, X: Matrix, y: Any, sample_weight: Any) -> Stated:
        stated = super()._as_stated(X, y, sample_weight)
        if math.inf != self.C:
            return stated
        from svm_cvx.estimators.fitting import solve_all

        # Once no alpha is near its cost, a larger C has the same optimum.
        for multiple in _HARD_TUBE_COSTS:
            stated.estimator.C = multiple * (float(np.ptp(y)) or 1.0)
            [result] = solve_all(*stated).results
            if (2 * np.abs(result.alpha) <= result.costs).all():
                return stated
        raise InvalidProblemError(
            f"⟦C=inf⟧ asks for a tube that holds every row, and none was found up to C = "
            f"{stated.estimator.C:.0e}. Use a finite C, or a larger ⟦epsilon⟧."
        )


@dataclass(eq=False, repr=False, kw_only=True)
class NuSVR(_WithKernel, CertifiedRegressor):
    """`sklearn.svm.NuSVR`, with `solutions_`.

    Examples
    --------
    >>> from svm_cvx.svm import NuSVR
    >>> NuSVR(kernel="linear", C=10).fit([[0], [0], [2], [2]], [0, 1, 4, 5]).coef_.round(6)
    array([[2.]])
    """

    _certified = CertifiedNuSVR
    _same = ("nu", "C")

    nu: float = 0.5
    C: float = 1.0
    kernel: str | Callable[..., Any] = "rbf"
    degree: int = 3
    gamma: str | float = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    tol: float = 1e-3
    cache_size: float = 200
    verbose: bool | int = False
    max_iter: int = -1


@dataclass(eq=False, repr=False, kw_only=True)
class OneClassSVM(_WithKernel, OutlierDetector):
    """`sklearn.svm.OneClassSVM`, with `solutions_`. A training row on the boundary is an inlier.

    Examples
    --------
    >>> from svm_cvx.svm import OneClassSVM
    >>> OneClassSVM(nu=0.2).fit([[0], [1], [2], [3], [4]]).predict([[2], [40]])
    array([ 1, -1])
    """

    _certified = CertifiedOneClassSVM
    _same = ("nu",)

    kernel: str | Callable[..., Any] = "rbf"
    degree: int = 3
    gamma: str | float = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    nu: float = 0.5
    shrinking: bool = True
    cache_size: float = 200
    verbose: bool | int = False
    max_iter: int = -1


class _Linear(_Namesake):
    """One of the two that LIBLINEAR solves, whose intercept is the weight of a constant column.

    It predicts with `coef_` and `intercept_`, which may be changed. It keeps no row of X, and of
    its solutions no margins.
    """

    kernel = "linear"
    keeps_rows = False
    fit_intercept: bool
    intercept_scaling: float

    @cached_property
    def coef_(self) -> Array:
        """Fitting sets this attribute, and so may you."""
        raise AttributeError(f"This {type(self).__name__} is not fitted, and so has no coef_.")

    @cached_property
    def intercept_(self) -> Any:
        raise AttributeError(f"This {type(self).__name__} is not fitted, and so has no intercept_.")

    @property
    def solutions_(self) -> list[Solution]:
        if self._changed():
            raise NotKnownError(
                "coef_ or intercept_ was changed, so the solutions and their proofs are no longer "
                "those of this model. Fit it again."
            )
        return super().solutions_

    @property
    def fit_status_(self) -> int:
        return int(super().fit_status_ or bool(self._changed()))

    def _with_constant(self, X: Matrix, constant: float) -> Matrix:
        if not constant:
            return X
        if arrays.is_sparse(X):
            return arrays.with_columns(sp.csr_array(X), np.full(X.shape[0], constant))
        return Widened(X.given if isinstance(X, Widened) else X, constant)

    def _constant(self) -> float:
        if not inputs.as_flag("fit_intercept", self.fit_intercept):
            return 0.0
        return inputs.as_number("intercept_scaling", self.intercept_scaling, 0)

    def _set_fit(self, fit: Fit, training: Training, shape: tuple[int, int]) -> None:
        super()._set_fit(fit, training, shape)
        self.coef_, self.intercept_ = self._proved_coefficients()

    def _proved_coefficients(self) -> tuple[Array, Any]:
        constant = self._training.constant
        w = np.array([predictor.weights for predictor in self._solved.predictors])
        coef = w[:, :-1].copy() if constant else w
        has_classes = self._solved.classes is not None
        return coef if has_classes else coef[0], constant * w[:, -1] if constant else 0.0

    def _assigned(self) -> dict[str, Any]:
        return self._changed() | ({"coef_": self.coef_} if sp.issparse(self.coef_) else {})

    def _changed(self) -> dict[str, Any]:
        check_is_fitted(self)
        proved = zip(("coef_", "intercept_"), self._proved_coefficients(), strict=True)
        return {
            name: vars(self)[name]
            for name, value in proved
            if not np.array_equal(arrays.dense(vars(self)[name]), value)
        }

    def _predictors(self) -> list[Predictor]:
        coef = np.atleast_2d(arrays.dense(self.coef_)).astype(float)
        columns = coef.shape[1]
        shared: dict[str, Any] = {"columns": columns, "centre": np.zeros(columns)}
        shared |= {"classes": getattr(self, "classes_", None), "feature_names": None}
        intercepts = np.broadcast_to(self.intercept_, len(coef)).tolist()
        return [Predictor(weights=w, b=b, **shared) for w, b in zip(coef, intercepts, strict=True)]

    def _scores(self, X: Any, then: Callable[[Array], Array] = np.asarray) -> Array:
        check_is_fitted(self)
        coef = self.coef_ if arrays.is_sparse(self.coef_) else np.atleast_2d(self.coef_)
        return then(finite_scores(arrays.dense(self._rows(X) @ coef.T) + self.intercept_))

    def _enclosed(self, X: Any) -> Iterator[Array]:
        self.solutions_  # noqa: B018 (which explains itself if the coefficients were changed)
        return self._solved.enclosed(self._with_constant(self._rows(X), self._training.constant))

    def _rows(self, X: Any) -> Matrix:
        return inputs.as_matrix(checked_rows(self, X.compute() if is_lazy(X) else X))


@dataclass(eq=False, repr=False)
class LinearSVC(_Linear, CertifiedClassifier):
    """`sklearn.svm.LinearSVC`, with `solutions_`. It also takes a y with a column for each label.

    A solution's w ends with the weight of the column that holds `intercept_scaling`.

    Examples
    --------
    >>> from svm_cvx.svm import LinearSVC
    >>> model = LinearSVC().fit([[0], [1], [3], [5], [9]], list("aabbc"))
    >>> model.coef_.shape, [solution.status for solution in model.solutions_]
    ((3, 1), ['certified', 'certified', 'certified'])
    """

    multiclass = "ovr"  # for prediction, in which the joint model does not differ
    decision_function_shape = "ovr"
    break_ties = False
    takes_several_labels = True

    penalty: str = "l2"
    loss: str = "squared_hinge"
    _: KW_ONLY
    dual: str | bool = "auto"
    tol: float = 1e-4
    C: float = 1.0
    multi_class: str = "ovr"
    fit_intercept: bool = True
    intercept_scaling: float = 1
    class_weight: Any = None
    verbose: bool | int = 0
    random_state: Any = None
    max_iter: int = 1000

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix."""
        check_is_fitted(self)
        self.coef_ = _as_sparse(self.coef_)
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array."""
        check_is_fitted(self)
        self.coef_ = arrays.dense(self.coef_)
        return self

    def decision_function(self, X: Any) -> Array:
        """Return a score for each class, or one for two classes."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        """Return the class with the highest score, or each label's 0 or 1."""
        scores = self.decision_function(X)
        if "_solved" in vars(self) and self._solved.scheme == MULTILABEL:
            return (scores > 0).astype(int)
        return np.asarray(
            self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else 1 * (scores > 0)]
        )

    def _as_stated(self, X: Matrix, y: Any, sample_weight: Any) -> Stated:
        inputs.require_among("penalty", self.penalty, ("l1", "l2"))
        inputs.require_among("loss", self.loss, ("hinge", "squared_hinge"))
        inputs.require_among("multi_class", self.multi_class, ("ovr", JOINT))
        if (self.multi_class, self.penalty) == (JOINT, "l1"):
            raise InvalidProblemError(
                'The joint model has no L1 penalty. Use penalty="l2", or multi_class="ovr".'
            )
        weights = _weights_of(sample_weight, X.shape[0])
        estimator = CertifiedSVC(
            inputs.as_number("C", self.C, 0),
            loss="hinge" if self.multi_class == JOINT else self.loss,
            l1_ratio=float(self.penalty == "l1"),
            fit_intercept=False,
            multiclass=self.multi_class,
            tol=self._gap,
        )
        if y.ndim == 2:
            estimator.class_weight = self.class_weight
        elif self.class_weight is not None:
            by_class = _class_weights(self.class_weight, y, weights)
            if self.multi_class == "ovr" and len(by_class) > 2:
                estimator.class_weight = OwnClassWeights(by_class)
            else:
                weights = _with_class_weights(weights, y, by_class)
        return Stated(estimator, self._with_constant(X, self._constant()), y, weights)


@dataclass(eq=False, repr=False, kw_only=True)
class LinearSVR(_Linear, CertifiedRegressor):
    """`sklearn.svm.LinearSVR`, with `solutions_`, whose w ends as in `LinearSVC`.

    Examples
    --------
    >>> from svm_cvx.svm import LinearSVR
    >>> LinearSVR(C=100).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(6)
    array([7.])
    """

    epsilon: float = 0.0
    tol: float = 1e-4
    C: float = 1.0
    loss: str = "epsilon_insensitive"
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    dual: str | bool = "auto"
    verbose: bool | int = 0
    random_state: Any = None
    max_iter: int = 1000

    def predict(self, X: Any) -> Array:
        """Return the fitted value of each row."""
        return self._scores(X)[:, 0]

    def _as_stated(self, X: Matrix, y: Any, sample_weight: Any) -> Stated:
        losses = ("epsilon_insensitive", "squared_epsilon_insensitive")
        inputs.require_among("loss", self.loss, losses)
        epsilon = inputs.as_number("epsilon", self.epsilon, 0, closed=True)
        estimator = CertifiedSVR(
            self.C, epsilon=epsilon, loss=self.loss, fit_intercept=False, tol=self._gap
        )
        return Stated(
            estimator,
            self._with_constant(X, self._constant()),
            y,
            _weights_of(sample_weight, X.shape[0]),
        )
