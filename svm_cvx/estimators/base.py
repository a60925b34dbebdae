"""What the estimators share: checking their input, fitting, and the fitted attributes."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from svm_cvx.core.scoring import Predictor
from svm_cvx.core.solution import Solution
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix, is_lazy
from svm_cvx.data.inputs import require_lossless
from svm_cvx.data.widened import Widened
from svm_cvx.errors import InvalidProblemError, UncertifiedWarning, marked
from svm_cvx.estimators.entries import Entry
from svm_cvx.estimators.multiclass import (
    Fit,
    SupportVectors,
    no_support_vectors,
    support_vectors,
)
from svm_cvx.estimators.pooling import (
    entry_of,
    fit_of,
    vectors_at,
    without_margins,
)
from svm_cvx.pickling import Pickled
from svm_cvx.runtime.progress import showing_progress
from svm_cvx.solving.advice import warn_if_uncertified

# Our own check of finite entries follows, and names the row and the column.
_AS_MATRIX = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": False}
_DISCRETE = "biuU"  # the kinds of NumPy array that hold flags, whole numbers and text


class UncertifiedFitWarning(UncertifiedWarning, ConvergenceWarning):  # type: ignore[misc]
    """The warning of an estimator, which scikit-learn's own filters know too."""


class Stated(NamedTuple):
    """An estimator whose parameters are those of its problems, and the data that they get."""

    estimator: Any
    X: Matrix
    y: Any
    sample_weight: Any


@dataclass(frozen=True, kw_only=True)
class Training:
    """What a fitted estimator remembers, so that it can be saved and verified."""

    sample_weight: Any
    encoding: Any = None  # how a file's columns became features, if it was fitted on one
    objects: Any = None  # the samples, if they are not rows of numbers
    lists_support: bool = True  # on Dask the support vectors may be most of X, and stay there
    is_sparse: bool = False
    constant: float = 0.0  # of a last column that its problems had beside X's, if they had one
    extent: Array | None = None  # of the support vectors, if the model's file left them out
    sigmoids: Array | None = None  # the slopes and the intercepts of a calibration


class KnownToSkl2onnx:
    """The three methods that skl2onnx asks of an estimator which it does not know."""

    def onnx_parser(self) -> Any:
        """Tell skl2onnx the outputs."""
        from svm_cvx.files.exchange.skl2onnx_converter import parser_of

        return parser_of(self)

    def onnx_shape_calculator(self) -> Any:
        """Tell skl2onnx that the parser has stated the shapes."""
        return lambda operator: None

    def onnx_converter(self) -> Any:
        """Give skl2onnx what writes the graph."""
        from svm_cvx.files.exchange.skl2onnx_converter import convert

        return convert


class CertifiedEstimator(Pickled, KnownToSkl2onnx, BaseEstimator):  # type: ignore[misc]
    """An estimator of one problem. A classifier overrides what several problems change."""

    takes_several_labels = False
    keeps_rows = True  # the support vectors, and each row's margins

    kernel: str | Callable[..., Any]
    verbose: bool | int = False  # as an estimator from an old pickle has it
    shape_fit_: tuple[int, int]
    n_features_in_: int
    feature_names_in_: Array
    _training: Training
    _solved: Fit

    @property
    def solutions_(self) -> list[Solution]:
        check_is_fitted(self)
        return self._solved.solutions

    # A small fit sets these four. A large one derives each when it is first asked for.

    @cached_property
    def support_(self) -> Array:
        return self._support().numbers

    @cached_property
    def n_support_(self) -> Array:
        return self._support().class_counts

    @cached_property
    def dual_coef_(self) -> Matrix:
        check_is_fitted(self)
        if self._rests_on_further_rows():
            raise AttributeError(
                "This model also rests on the rows at which its scores were constrained or "
                "penalised, so coefficients on X's rows do not state it. Use decision_function or "
                "predict."
            )
        return self._as_shown(self._support().coefficients)

    @cached_property
    def support_vectors_(self) -> Matrix:
        support = self.support_
        entry = self._solved.entry
        assert entry, "a fit that is not pooled sets this attribute"
        if entry["vectors"]:
            return self._as_shown(vectors_at(entry["vectors"], support))
        if entry["kernel"]:  # a precomputed one, whose rows scikit-learn does not keep either
            return np.zeros((0, 0))
        if not self._training.lists_support:
            return np.zeros((0, self.n_features_in_))
        raise AttributeError(
            "A linear model's file holds no row of the data, and so no support_vectors_. They are "
            "X[model.support_], for the rows X that it was fitted on."
        )

    @property
    def coef_(self) -> Matrix:
        if not self.kernel == "linear":
            raise AttributeError("coef_ exists only for the linear kernel.")
        check_is_fitted(self)
        fit = self._solved
        weights = np.array([predictor.weights for predictor in fit.predictors])
        coef = self._as_shown(fit.orientation * fit.factors[:, None] * weights)
        (coef.data if sp.issparse(coef) else coef).flags.writeable = False  # no write would count
        return coef

    @property
    def intercept_(self) -> Array:
        check_is_fitted(self)
        fit = self._solved
        intercepts = np.ravel([result.b for result in fit.results])
        return np.asarray(arrays.read_only(fit.orientation * fit.factors * intercepts))

    @property
    def fit_status_(self) -> int:
        check_is_fitted(self)
        return int(not all(result.certified for result in self._solved.results))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = True
        return tags

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, solve: Callable[..., Fit] | None = None
    ) -> Self:
        """Solve each problem, and warn of any that is not certified."""
        from svm_cvx.estimators.fitting import solve_all

        objects = copy.copy(X) if compares_objects(self, X) else None
        stated = self
        if objects is not None:
            stated, X = as_precomputed(self, objects)
        if is_lazy(X):
            check_lazy_features(self, X, reset=True)
        else:
            X, y = _checked_for_fit(self, X, y)
        with showing_progress(self.verbose) if self.verbose else nullcontext():
            fit = (solve or solve_all)(*stated._as_stated(X, y, sample_weight))  # noqa: SLF001 (a copy of self)
        for result in fit.results:
            if not result.certified:
                warn_if_uncertified(result.solution, stacklevel=4, category=UncertifiedFitWarning)
        self._adopt(fit, X, y, sample_weight)
        if objects is not None:
            self._training = replace(self._training, objects=objects)
            self.support_vectors_ = np.zeros((0, 0))  # as with a precomputed kernel
        return self

    def _as_stated(self, X: Matrix, y: Any, sample_weight: Any) -> Stated:
        """Return what states the problems, given checked data."""
        return Stated(self, X, y, sample_weight)

    def _constant(self) -> float:
        """Return what a last column holds, if the problems have one beside X's."""
        return 0.0

    def _as_shown(self, values: Matrix) -> Matrix:
        """Return coefficients or support vectors as users get them."""
        return values

    def _assigned(self) -> dict[str, Any]:
        """Return the fitted attributes that a user has changed, and that prediction follows."""
        return {}

    def _predictors(self) -> list[Predictor]:
        """Return what gives each score, before any factor."""
        return self._solved.predictors

    def _adopt(self, fit: Fit, X: Matrix, y: Any, sample_weight: Any, *, pool: bool = True) -> None:
        if sample_weight is not None and not is_lazy(sample_weight):
            sample_weight = np.array(sample_weight, dtype=float)  # the caller's may change
        if is_lazy(X):
            training = Training(sample_weight=sample_weight, lists_support=False)
            self._set_fit(fit, training, (len(fit.results[0].alpha), X.shape[1]))
            self._show(no_support_vectors(classes=1 if fit.classes is None else 2))
            self.support_vectors_ = np.zeros((0, X.shape[1]))
            return
        training = Training(
            sample_weight=sample_weight, is_sparse=arrays.is_sparse(X), constant=self._constant()
        )
        labels = y if fit.classes is None or y.ndim == 2 else fit.classes.searchsorted(y)
        has_vectors = self.keeps_rows and self.kernel != "precomputed"
        if self.keeps_rows and not (pool and fit.is_worth_pooling(X.shape[0])):
            self._set_fit(fit, training, X.shape)
            self._show(_support_of(fit, labels))
            rows = X[self.support_] if has_vectors else np.zeros((0, 0))
            self.support_vectors_ = self._as_shown(rows)
            return

        entry = entry_of(fit, (X.shape[0], X.shape[1] + bool(training.constant)))
        entry["vectors"] = None
        if has_vectors:
            support = _support_of(fit, labels).numbers
            numbers = np.unique(np.concatenate([support, *fit.used]))
            given = X.given if isinstance(X, Widened) else X
            entry["vectors"] = {"numbers": numbers, "rows": given[numbers]}
        self._set_fit(
            fit_of(entry if self.keeps_rows else without_margins(entry)), training, X.shape
        )

    def _set_fit(self, fit: Fit, training: Training, shape: tuple[int, int]) -> None:
        """Set the attributes that need no row of X, and forget those of an earlier fit."""
        self._solved = fit
        self._training = training
        self.shape_fit_ = shape
        self.n_features_in_ = shape[1]
        for name in ("support_", "n_support_", "dual_coef_", "support_vectors_"):
            self.__dict__.pop(name, None)

    def _show(self, support: SupportVectors) -> None:
        self.support_ = support.numbers
        self.n_support_ = support.class_counts
        if not self._rests_on_further_rows():
            self.dual_coef_ = self._as_shown(support.coefficients)

    def _support(self) -> SupportVectors:
        check_is_fitted(self)
        fit = self._solved
        if not self.keeps_rows:
            raise AttributeError(f"A {type(self).__name__} keeps no support vectors.")
        if not self._training.lists_support:
            return no_support_vectors(classes=1 if fit.classes is None else 2)
        assert fit.entry, "a fit that is not pooled sets these attributes"
        fit.results[0].solution  # noqa: B018 (which explains itself if the proof was not saved)
        return _support_of(fit, fit.entry["labels"])

    def _rests_on_further_rows(self) -> bool:
        if not (getattr(self, "score_constraints", None) or getattr(self, "score_penalty", None)):
            return False  # which spares every other fit the building of each result's predictor
        return any(
            result.has_kernel and len(result.predictor.weights) > np.count_nonzero(result.alpha)
            for result in self._solved.results
        )

    def _checked_rows(self, X: Any) -> Matrix:
        check_is_fitted(self)
        if self._training.objects is not None:
            return kernel_values(self.kernel, X, self._training.objects)
        if not is_lazy(X):
            return checked_rows(self, X)
        # A model that was fitted on a Dask frame picks the columns of another by their names.
        if self._solved.results[0].predictor.feature_names is None:
            check_lazy_features(self, X, reset=False)
        return X

    def _enclosed(self, X: Any) -> Iterator[Array]:
        """Yield, for each chunk of rows, its scores and the bounds on any exact optimum's."""
        X = self._checked_rows(X)
        fit = self._solved
        return fit.enclosed(
            fit.results[0].predictor.checked(X) if is_lazy(X) else inputs.as_matrix(X)
        )

    def _only_score(self, X: Any) -> Array:
        X = self._checked_rows(X)
        return np.asarray(self._solved.only_predictor.decision_function(X))


def _support_of(fit: Fit, labels: Any) -> SupportVectors:
    if fit.classes is not None:
        return support_vectors(fit, labels)
    solution = fit.results[0].solution
    support = solution.support.astype(np.int32)
    return SupportVectors(
        numbers=support,
        class_counts=np.array([len(support)], np.int32),
        coefficients=solution.alpha[None, support],
    )


def extent_of(rows: Matrix) -> Array:
    """Return the power of two above each column's entries, which gives away none of them."""
    fractions, exponents = np.frexp(arrays.column_maxima(rows))
    return np.asarray(np.ldexp(np.ceil(fractions), exponents))


def adopt(estimator: CertifiedEstimator, fit: Fit, X: Matrix, y: Any, sample_weight: Any) -> None:
    """Give an estimator its fitted attributes, for as long as a scorer needs them."""
    estimator._adopt(fit, X, y, sample_weight, pool=False)  # noqa: SLF001 (this module's own class)


def fit_by(
    estimator: CertifiedEstimator, solve: Callable[..., Fit], X: Any, y: Any, weights: Any
) -> None:
    """Fit an estimator, whose problems this function solves in the place of `solve_all`."""
    estimator._fit(X, y, weights, solve)  # noqa: SLF001 (this module's own class)


def enclosed_by(estimator: CertifiedEstimator, X: Any) -> Iterator[Array]:
    """Yield, for each chunk of rows, its scores and the bounds on any exact optimum's."""
    return estimator._enclosed(X)  # noqa: SLF001 (this module's own class)


def restore(estimator: CertifiedEstimator, entry: Entry, training: Training) -> None:
    """Give an estimator the fit of an entry."""
    shape = (entry["rows"], entry["columns"] - bool(training.constant))
    estimator._set_fit(fit_of(entry), training, shape)  # noqa: SLF001 (this module's own class)


def solved_by(estimator: CertifiedEstimator) -> Fit:
    """Return a fitted estimator's problems, with their results."""
    return estimator._solved  # noqa: SLF001 (this module's own class)


def predictors_of(estimator: CertifiedEstimator) -> list[Predictor]:
    """Return what gives each of a fitted estimator's scores, before any factor."""
    return estimator._predictors()  # noqa: SLF001 (this module's own class)


def assigned_to(estimator: CertifiedEstimator) -> dict[str, Any]:
    """Return the fitted attributes that a user has changed, and that prediction follows."""
    return estimator._assigned()  # noqa: SLF001 (this module's own class)


def stated_for(estimator: CertifiedEstimator, X: Matrix, y: Any) -> Stated:
    """Return what states a fitted estimator's problems again, on its training data."""
    weights = training_of(estimator).sample_weight
    return estimator._as_stated(X, y, weights)  # noqa: SLF001 (this module's own class)


def training_of(estimator: CertifiedEstimator) -> Training:
    """Return what a fitted estimator remembers of its training."""
    return estimator._training  # noqa: SLF001 (this module's own class)


def remember(estimator: CertifiedEstimator, **facts: Any) -> None:
    """Note more of its training, such as the `encoding` of the file that it was fitted on."""
    training = replace(training_of(estimator), **facts)
    estimator._training = training  # noqa: SLF001 (this module's own class)


def _checked_for_fit(estimator: CertifiedEstimator, X: Any, y: Any) -> tuple[Matrix, Any]:
    """Do what `checked_training_data` does, but keep float32 rows and a y of several labels."""
    is_single = type(X) is np.ndarray and X.dtype == np.float32 and X.ndim == 2 and X.size > 0
    may_stay = is_single and estimator.kernel == "linear" and isinstance(estimator, ClassifierMixin)
    dtype = np.float32 if may_stay else np.float64
    if (
        estimator.takes_several_labels
        and len(shape := getattr(y, "shape", None) or _shape_of(y)) == 2
        and shape[1] > 1
    ):
        with _our_errors():
            matrix, tags = validate_data(
                estimator, X, y, multi_output=True, **_AS_MATRIX | {"dtype": dtype}
            )
        require_lossless(X)
        y = arrays.dense(tags)
        if not np.isin(y, (0, 1)).all():
            raise InvalidProblemError(
                f"y has {y.shape[1]} columns, so each must be a label that a row has (1) or lacks "
                "(0). For one class in each row, pass a vector."
            )
        y = y.astype(np.int8)
    else:
        matrix, y = checked_training_data(estimator, X, y, dtype)
    return Widened(matrix) if may_stay else matrix, y


def _shape_of(y: Any) -> tuple[int, ...]:
    """Return the shape of a list of lists, from its first entry."""
    is_nested = (
        isinstance(y, list | tuple) and len(y) and isinstance(y[0], list | tuple | np.ndarray)
    )
    return (len(y), np.size(y[0])) if is_nested else ()


def checked_training_data(
    estimator: Any, X: Any, y: Any, dtype: type = np.float64
) -> tuple[Matrix, Array]:
    """Return X and y as arrays, and record the features on the estimator. One class has no y."""
    if not (isinstance(estimator, ClassifierMixin) or is_classifier(estimator)):
        return _checked_without_classes(estimator, X, y)
    y = inputs.with_python_strings(y)
    is_ready = _is_matrix(X) and type(y) is np.ndarray and y.shape == X.shape[:1]
    is_ready = is_ready and y.dtype.kind in _DISCRETE
    if is_ready and 2 * len(inputs.distinct(y)) <= len(y):
        return _recorded(estimator, X), y
    with _our_errors():
        matrix, labels = validate_data(estimator, X, y, **_AS_MATRIX | {"dtype": dtype})
        # This refuses continuous labels, and warns where most rows have a class of their own.
        if labels.dtype.kind not in _DISCRETE or 2 * len(inputs.distinct(labels)) > len(labels):
            check_classification_targets(labels)
    require_lossless(X)
    return matrix, labels


def checked_rows(estimator: Any, X: Any) -> Matrix:
    """Return X as an array, if it has the features that the estimator was fitted on."""
    has_names = hasattr(estimator, "feature_names_in_")
    if _is_matrix(X) and X.shape[1] == getattr(estimator, "n_features_in_", None) and not has_names:
        return X
    with _our_errors():
        return validate_data(
            estimator, X, reset=False, skip_check_array=_is_matrix(X), **_AS_MATRIX
        )


def check_lazy_features(estimator: Any, X: Any, *, reset: bool) -> None:
    """Record or compare the features of a Dask collection, without computing its rows."""
    if hasattr(X, "columns"):
        from dask.dataframe.utils import make_meta

        X = make_meta(X)
    with _our_errors():
        validate_data(estimator, X, reset=reset, skip_check_array=True)


def _checked_without_classes(estimator: Any, X: Any, y: Any) -> tuple[Matrix, Any]:
    if _is_matrix(X) and type(y) is np.ndarray and y.ndim == 1:
        return _recorded(estimator, X), inputs.as_targets(y, len(X))
    with _our_errors():
        matrix = X if _is_matrix(X) else check_array(X, input_name="X", **_AS_MATRIX)
        validate_data(estimator, X, y, skip_check_array=True)
        targets = y if y is None else inputs.as_targets(_as_column(y), matrix.shape[0])
    require_lossless(X)
    return matrix, targets


def _recorded(estimator: Any, X: Array) -> Array:
    """Note that the features are those of a plain array, as `validate_data` would."""
    estimator.n_features_in_ = X.shape[1]
    vars(estimator).pop("feature_names_in_", None)
    return X


def _is_matrix(X: Any) -> bool:
    """Say whether X needs no validation, which would cost as much as solving a small problem."""
    return type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size > 0


def _as_column(y: Any) -> Any:
    """Flatten a column with scikit-learn's warning. Text is left for our own error to name."""
    y = np.asarray(y)
    return column_or_1d(y, warn=True) if y.ndim != 1 else y


@contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InvalidProblemError(marked(error)) from error


def compares_objects(estimator: Any, X: Any) -> bool:
    """Say whether the estimator has a kernel function, and X holds anything but numbers."""
    if not callable(estimator.kernel) or sp.issparse(X) or is_lazy(X):
        return False
    try:
        numbers = np.asarray(X, dtype=float)
    except (TypeError, ValueError):
        return True
    # Strings of digits, such as "0110", convert as well.
    return numbers.ndim == 1 and np.asarray(X).dtype.kind not in "biuf"


def as_precomputed(estimator: Any, samples: Any) -> tuple[Any, Matrix]:
    """Return a copy of the estimator that takes the kernel's values, and those values.

    So the solvers never see the objects that a kernel function compares.
    """
    stand_in = copy.copy(estimator)
    stand_in.kernel = "precomputed"
    return stand_in, kernel_values(estimator.kernel, samples, samples)


def kernel_values(kernel: Any, samples: Any, training_samples: Any) -> Matrix:
    """Return a row of values for each sample, with a column for each training sample."""
    values = kernel(samples, training_samples)
    shape = (len(samples), len(training_samples))
    if np.shape(values) != shape:
        raise InvalidProblemError(
            f"The kernel function must return a matrix of shape {shape}, not {np.shape(values)}."
        )
    return inputs.as_matrix(values)
