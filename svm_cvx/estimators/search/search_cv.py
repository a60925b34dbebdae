"""`CertifiedSearchCV`: a grid search in which every fit is certified."""

import numbers
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier
from sklearn.utils import get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import _num_samples, check_is_fitted, validate_data

from svm_cvx.core.losses import EpsilonInsensitive
from svm_cvx.data import inputs
from svm_cvx.data.arrays import Array, is_lazy
from svm_cvx.errors import InvalidProblemError, UncertifiedWarning, UnsupportedError
from svm_cvx.estimators.base import (
    KnownToSkl2onnx,
    checked_training_data,
    compares_objects,
    kernel_values,
)
from svm_cvx.estimators.classifiers import CertifiedClassifier
from svm_cvx.estimators.regressors import CertifiedNuSVR
from svm_cvx.estimators.search.folds import (
    Fold,
    make_folds,
    require_count_to_shuffle,
    usable_folds,
)
from svm_cvx.estimators.search.grid import (
    DEFAULT_COSTS,
    Family,
    Preparation,
    Tunable,
    cells_of,
    costs_for_targets,
    has_steps,
    last_step,
    prefix_of,
    preparations_of,
    weights_for,
    with_cell,
    without_noise,
)
from svm_cvx.estimators.search.metrics import SINGLE, Metrics
from svm_cvx.estimators.search.trials import SearchData, Trial, Trials
from svm_cvx.kernels.definiteness import Definiteness
from svm_cvx.kernels.functions import Precomputed
from svm_cvx.kernels.gram import make_gram
from svm_cvx.pickling import Pickled
from svm_cvx.runtime import clock
from svm_cvx.runtime.parallel import is_serial, run_jobs
from svm_cvx.runtime.progress import showing_progress

_INHERITED_TAGS = (
    "input_tags",
    "target_tags",
    "estimator_type",
    "classifier_tags",
    "regressor_tags",
)


def _refits(search: "CertifiedSearchCV") -> bool:
    if not search.refit:
        raise AttributeError("With refit=False there is no model. Fit one with best_params_.")
    return True


def _refits_with(method: str) -> Callable[["CertifiedSearchCV"], bool]:
    return lambda search: _refits(search) and hasattr(search.estimator, method)


def _refits_a_classifier(search: "CertifiedSearchCV") -> bool:
    return _refits(search) and is_classifier(search.estimator)


@dataclass(eq=False, repr=False)
class CertifiedSearchCV(Pickled, KnownToSkl2onnx, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """Choose C, gamma and more by cross-validation, with a certificate for every fit.

    It gives what `GridSearchCV` would, but the fits share their kernel values, and each C starts
    from the solution at the one before.

    Parameters
    ----------
    estimator : one of our classifiers or regressors, or a Pipeline that ends in one
        Its other parameters hold in every fit. A Pipeline's steps are fitted once for each fold, on
        that fold's training rows alone.
    Cs : list of float, optional
        By default 2^-5, 2^-3, ..., 2^15. Under the epsilon-insensitive loss they are moved to suit
        very small or very large targets.
    gammas : list of float, "scale" or "auto", optional
        By default 2^-15, 2^-13, ..., 2^3 for a kernel that has a gamma. Other kernels take none.
    grid : dict of lists, or a list of them, optional
        Further parameters to search, such as {"epsilon": [0.01, 0.1]}. They are named as in
        `GridSearchCV`, and so with the step's name first in a Pipeline.
    cv : int, scikit-learn splitter, or list of (train, test) rows
        A number of folds is shuffled, stratifies any classes, and keeps each of the `groups` in one
        fold. As many folds as rows is leave-one-out, whose predictions are scored together.
    scoring : scorer or its name, or a list or dict of them, optional
        By default the accuracy, or for regression R². Sample weights count in the scores too,
        but not in a Pipeline's other steps.
        For a name such as "f1", the second of two classes is the positive one.
    refit : bool, str or function
        Whether to fit the best cell on all rows. With several metrics it names the one that
        decides. A function gets `cv_results_`, and returns the position of the best cell.
    n_jobs : int, optional
        How many folds to run at once, through joblib.
    random_state : int, RandomState or None
        Shuffles the rows into a number of folds. Any other `cv` has its own order.
    verbose : bool
        Whether to print a line of progress each second, to standard error.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, n_splits_, scorer_, refit_time_
        As in `GridSearchCV`. Of several best cells, the first wins.
    cv_results_ : dict
        As in `GridSearchCV`. Its `n_uncertified` counts, for each cell, the folds whose fit was not
        certified. A fit that finds no model, as under a hard margin, counts there and scores NaN.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [4], [5], [6], [8], [9], [10]], list("aaabbbaaa")
    >>> model = svm_cvx.CertifiedSVC(kernel="rbf")
    >>> search = svm_cvx.CertifiedSearchCV(model, Cs=[0.01, 10], gammas=[0.001, 0.2], cv=3)
    >>> search.fit(X, y).best_params_, search.best_score_
    ({'C': 10.0, 'gamma': 0.2}, 1.0)
    """

    estimator: Any
    _: KW_ONLY
    Cs: Iterable[float] | None = None
    gammas: Iterable[float | str] | None = None
    grid: Any = None
    cv: Any = 5
    scoring: Any = None
    refit: bool | str | Callable[[dict[str, Any]], int] = True
    n_jobs: int | None = None
    random_state: Any = 0
    verbose: bool | int = False

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None
    ) -> "CertifiedSearchCV":
        """Score every cell on every fold, and warn if any fit is not certified."""
        estimator = last_step(self.estimator)
        has_classes = isinstance(estimator, CertifiedClassifier)
        if self.random_state not in (0, None):
            require_count_to_shuffle(self.cv)
        stated = self.estimator
        rows = X
        if not has_steps(stated) and compares_objects(estimator, X):
            stated = with_cell(stated, {f"{prefix_of(stated)}kernel": "precomputed"})
            rows = kernel_values(estimator.kernel, X, X)
        data = self._checked_data(rows, y, sample_weight)
        classes = inputs.distinct(data.y[data.weights > 0]) if has_classes else None
        metrics = Metrics(self.scoring, weighted=sample_weight is not None, classes=classes)
        deciding = self._deciding_metric(metrics)
        folds = make_folds(
            self.cv,
            data.given_X,
            data.y,
            has_classes=has_classes,
            groups=groups,
            shuffle=True,
            random_state=self.random_state,
        )
        folds = usable_folds(folds, data.y, data.weights, has_classes=has_classes)

        cells = cells_of(stated, self.Cs, self.gammas, self.grid, _default_costs(estimator, data))
        if rows is not X and any(f"{prefix_of(stated)}kernel" in cell for cell in cells):
            raise UnsupportedError("grid cannot vary the kernel of samples that are not numbers.")
        if estimator.kernel == "precomputed" and data.X is not None:
            data = replace(data, known=_checked_once(data, folds))
        runner = Trials(data, metrics, folds, serial=is_serial(self.n_jobs))
        with showing_progress(self.verbose) if self.verbose else nullcontext():
            trials = self._run(runner, preparations_of(stated, cells), folds)
        held_out = np.concatenate([test for _, test in folds])
        overall = np.array([runner.scores_of(by_fold, held_out) for by_fold in trials])
        results = tabulate(cells, trials, overall, list(metrics.scorers))
        _report_shortfalls(results, trials, deciding)

        self.cv_results_ = results
        self.n_splits_ = len(folds)
        self.__dict__.pop("classes_", None)  # from an earlier fit with another estimator
        if has_classes:
            self.classes_ = classes
        self.scorer_ = metrics.scorers if metrics.are_named else metrics.scorers[SINGLE]
        self._metric = deciding or next(iter(metrics.scorers))
        self._choose(deciding)
        if self.refit:
            began = clock.now()
            self.best_estimator_ = with_cell(self.estimator, self.best_params_)
            self.best_estimator_.fit(X, y, **weights_for(self.estimator, sample_weight))
            self.refit_time_ = clock.now() - began
        return self

    @available_if(_refits)  # type: ignore[untyped-decorator]
    def predict(self, X: Any) -> Array:
        """Return the best estimator's predictions."""
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_.predict(X)  # type: ignore[no-any-return]

    @available_if(_refits_with("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Array:
        """Return the best estimator's scores."""
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_.decision_function(X)  # type: ignore[no-any-return]

    @available_if(_refits_with("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Return the best estimator's probabilities, which the logistic loss has."""
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_.predict_proba(X)  # type: ignore[no-any-return]

    @available_if(_refits_a_classifier)  # type: ignore[untyped-decorator]
    def is_proved(self, X: Any) -> Array:
        """Say whether every exact optimum of the best estimator gives each row its label."""
        check_is_fitted(self, "best_estimator_")
        model = self.best_estimator_
        rows = model[:-1].transform(X) if has_steps(model) else X
        return last_step(model).is_proved(rows)

    @available_if(_refits)  # type: ignore[untyped-decorator]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the best estimator by the metric that chose it."""
        check_is_fitted(self, "best_estimator_")
        scorer = self.scorer_[self._metric] if isinstance(self.scorer_, dict) else self.scorer_
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(scorer(self.best_estimator_, X, inputs.with_python_strings(y), **weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inner = get_tags(self.estimator)
        for name in _INHERITED_TAGS:
            setattr(tags, name, getattr(inner, name))
        if tags.classifier_tags:
            tags.classifier_tags = replace(tags.classifier_tags, multi_label=False)
        return tags

    def _deciding_metric(self, metrics: Metrics) -> str | None:
        """Return the name of the metric that picks the best cell, if one does."""
        if callable(self.refit):
            return None
        if not metrics.are_named:
            inputs.as_flag("With one metric, refit", self.refit)
            return SINGLE
        if self.refit is not False and self.refit not in metrics.scorers:
            raise InvalidProblemError(
                f"With several metrics, refit must be False or one of {list(metrics.scorers)}."
            )
        return str(self.refit) if self.refit else None

    def _checked_data(self, X: Any, y: Any, sample_weight: Any) -> SearchData:
        if is_lazy(X):
            raise UnsupportedError("A search needs the rows in memory. Search on a sample of them.")
        given_X = indexable(X)[0]
        if has_steps(self.estimator):  # only they know what X may hold
            stand_in = np.zeros((_num_samples(given_X), 1))
            matrix, labels = None, checked_training_data(self, stand_in, y)[1]
            del self.n_features_in_
            validate_data(self, given_X, skip_check_array=True)
        else:
            matrix, labels = checked_training_data(self, X, y)
        if is_classifier(self) and len(inputs.distinct(labels)) < 2:
            inputs.two_classes(labels)  # which explains that one class is too few
        return SearchData(
            X=None if matrix is None else inputs.as_matrix(matrix),
            y=labels,
            weights=inputs.as_weights(sample_weight, len(labels)),
            given_X=given_X,
            feature_names=getattr(self, "feature_names_in_", None),
        )

    def _run(
        self, runner: Trials, preparations: list[Preparation], folds: list[Fold]
    ) -> list[list[Trial]]:
        """Return, for each cell, its trial on each fold."""
        families = [family for each in preparations for family in each.families.values()]
        work: Callable[..., list[dict[int, Trial]]] = runner.run
        tasks: list[tuple[Family | Preparation, list[Fold]]]
        if has_steps(self.estimator):
            if any(family.estimator.kernel == "precomputed" for family in families):
                raise UnsupportedError("No step can stand before a precomputed kernel in a search.")
            work = runner.run_after_steps
            tasks = [(preparation, [fold]) for preparation in preparations for fold in folds]
        else:
            tasks = [
                (family, some) for family in families for some in runner.together(family, folds)
            ]

        by_cell = defaultdict(list)
        counts = [len(some) for _, some in tasks]
        threaded = not has_steps(self.estimator) and all(map(runner.suits_threads, families))
        runs = run_jobs(work, tasks, counts, self.n_jobs, threaded=threaded)
        for trials in chain.from_iterable(runs):
            for number, trial in trials.items():
                by_cell[number].append(trial)
        return [by_cell[number] for number in sorted(by_cell)]

    def _choose(self, deciding: str | None) -> None:
        results = self.cv_results_
        for name in ("best_index_", "best_params_", "best_score_", "best_estimator_"):
            self.__dict__.pop(name, None)  # from an earlier fit with other settings
        if deciding:
            self.best_index_ = int(results[f"rank_test_{deciding}"].argmin())
            self.best_score_ = float(results[f"mean_test_{deciding}"][self.best_index_])
        elif callable(self.refit):
            self.best_index_ = self.refit(results)
        else:
            return
        self.best_params_ = results["params"][self.best_index_]


def metric_of(search: CertifiedSearchCV) -> str:
    """Return the name under which `cv_results_` holds a fitted search's main metric."""
    check_is_fitted(search, "cv_results_")
    return search._metric  # noqa: SLF001 (this module's own class)


def _checked_once(data: SearchData, folds: list[Fold]) -> Definiteness | None:
    """Check a precomputed kernel for all the folds. If it is refused, a part may still pass."""
    try:
        K = make_gram(Precomputed(), data.X, data.weights)
    except (InvalidProblemError, UnsupportedError):
        return None
    repeats = max(np.bincount(train % K.n_rows).max() for train, _ in folds)
    return Definiteness(shift=repeats * K.shift, eigenvalue_bound=repeats * K.eigenvalue_bound)


def _default_costs(estimator: Tunable, data: SearchData) -> list[float]:
    if (
        isinstance(estimator, CertifiedNuSVR)
        or getattr(estimator, "loss", None) == EpsilonInsensitive.name
    ):
        return costs_for_targets(inputs.as_targets(data.y, len(data.y)), data.weights)
    return list(DEFAULT_COSTS)


def _report_shortfalls(
    results: dict[str, Any], trials: list[list[Trial]], deciding: str | None
) -> None:
    """Raise if no cell has a score, and warn of fits that are not certified."""
    failure = next((trial.failure for row in trials for trial in row if trial.failure), "")
    if deciding and np.isnan(results[f"mean_test_{deciding}"]).all():
        cause = failure or "The metric is undefined on some fold. Use fewer folds, or another."
        raise InvalidProblemError(f"No cell of the grid has a score on every fold. {cause}")
    if count := results["n_uncertified"].sum():
        warnings.warn(
            f"{count:,} of {sum(map(len, trials)):,} fits are not certified, and the column "
            f"n_uncertified of the results shows where. {failure}".rstrip(),
            UncertifiedWarning,
            stacklevel=3,
        )


def tabulate(
    cells: list[dict[str, Any]], trials: list[list[Trial]], overall: Array, metrics: list[str]
) -> dict[str, Any]:
    """Return the columns, given each cell's parameters, its trial on each fold and its scores."""
    results: dict[str, Any] = {}
    results |= _spread("fit_time", np.array([[t.fit_seconds for t in row] for row in trials]))
    results |= _spread("score_time", np.array([[t.score_seconds for t in row] for row in trials]))
    for name in sorted({name for cell in cells for name in cell}):
        results[f"param_{name}"] = _column(cells, name)
    results["params"] = cells

    scores = np.array([[trial.scores for trial in row] for row in trials])
    for number, metric in enumerate(metrics):
        by_fold = scores[:, :, number]
        results |= {f"split{k}_test_{metric}": column for k, column in enumerate(by_fold.T)}
        results |= _spread(f"test_{metric}", by_fold)
        results[f"mean_test_{metric}"] = overall[:, number]
        results[f"rank_test_{metric}"] = _ranks(overall[:, number])
    results["n_uncertified"] = np.array([sum(not t.certified for t in row) for row in trials])
    return results


def _column(cells: list[dict[str, Any]], name: str) -> Array:
    """Return a parameter's values, masked for the cells that lack it."""
    values = {number: cell[name] for number, cell in enumerate(cells) if name in cell}
    are_numbers = all(isinstance(value, numbers.Real) for value in values.values())
    column: Array = np.ma.masked_all(
        len(cells), np.array([*values.values()]).dtype if are_numbers else object
    )
    for number, value in values.items():
        column[number] = value
    return column


def _spread(name: str, by_fold: Array) -> dict[str, Array]:
    return {f"mean_{name}": by_fold.mean(axis=1), f"std_{name}": by_fold.std(axis=1)}


def _ranks(means: Array) -> Array:
    """Rank from 1, with NaN last."""
    losses = np.where(np.isnan(means), np.inf, -without_noise(means))
    return np.asarray(rankdata(losses, method="min"), np.int32)
