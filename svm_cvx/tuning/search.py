"""`CertifiedSearchCV`: a grid search over C and gamma in which every fit is certified."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.utils import get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from svm_cvx.data import clock, inputs
from svm_cvx.data.arrays import Array, is_lazy
from svm_cvx.errors import InvalidProblemError, UncertifiedWarning, UnsupportedError
from svm_cvx.estimators.base import CertifiedEstimator
from svm_cvx.estimators.classifier import check_decision_rule
from svm_cvx.estimators.objects import as_precomputed, compares_objects
from svm_cvx.estimators.svc import CertifiedSVC
from svm_cvx.estimators.svr import CertifiedNuSVR
from svm_cvx.estimators.validation import checked_training_data
from svm_cvx.model.losses import EpsilonInsensitive
from svm_cvx.pickling import Pickled
from svm_cvx.pipeline.jobs import is_serial, run_jobs
from svm_cvx.tuning.folds import (
    Fold,
    are_pooled,
    make_folds,
    require_count_to_shuffle,
    usable_folds,
)
from svm_cvx.tuning.grid import (
    DEFAULT_COSTS,
    Gamma,
    checked_costs,
    checked_gammas,
    costs_for_targets,
)
from svm_cvx.tuning.metrics import SINGLE, Metrics
from svm_cvx.tuning.results import tabulate
from svm_cvx.tuning.trials import SearchData, Trial, Trials, Tunable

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


class CertifiedSearchCV(Pickled, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """Choose C and gamma by cross-validation, with a certificate for every fit.

    It gives what `GridSearchCV` would, but the folds share their kernel values, and each C starts
    from the solution at the one before.

    Parameters
    ----------
    estimator : CertifiedSVC, CertifiedSVR or CertifiedNuSVR
        Its other parameters hold in every fit.
    Cs : list of float, optional
        By default 2^-5, 2^-3, ..., 2^15. Under the epsilon-insensitive loss they are moved to suit
        very small or very large targets.
    gammas : list of float, "scale" or "auto", optional
        By default 2^-15, 2^-13, ..., 2^3 for a kernel that has a gamma. Other kernels take none.
    cv : int, scikit-learn splitter, or list of (train, test) rows
        A number of folds is shuffled, stratifies any classes, and keeps each of the `groups` in one
        fold. As many folds as rows is leave-one-out, whose predictions are scored together.
    scoring : scorer or its name, or a list or dict of them, optional
        By default the accuracy, or for regression R². Sample weights count in the scores too.
        For a name such as "f1", the second of two classes is the positive one.
    refit : bool, str or function
        Whether to fit the best cell on all rows. With several metrics it names the one that
        decides. A function gets `cv_results_`, and returns the position of the best cell.
    n_jobs : int, optional
        How many folds to run at once, through joblib.
    random_state : int, RandomState or None
        Shuffles the rows into a number of folds. Any other `cv` has its own order.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, n_splits_, scorer_, refit_time_
        As in `GridSearchCV`. Of several best cells, the first in the order of `Cs` wins.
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

    def __init__(
        self,
        estimator: Tunable,
        *,
        Cs: Iterable[float] | None = None,
        gammas: Iterable[float | str] | None = None,
        cv: Any = 5,
        scoring: Any = None,
        refit: bool | str | Callable[[dict[str, Any]], int] = True,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.Cs = Cs
        self.gammas = gammas
        self.cv = cv
        self.scoring = scoring
        self.refit = refit
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None
    ) -> "CertifiedSearchCV":
        """Score every cell on every fold, and warn if any fit is not certified."""
        estimator = _checked_estimator(self.estimator)
        gammas = checked_gammas(self.gammas, estimator.kernel)
        has_classes = isinstance(estimator, CertifiedSVC)
        if self.random_state not in (0, None):
            require_count_to_shuffle(self.cv)
        stated = estimator
        rows = X
        if compares_objects(estimator, X):
            stated, rows = as_precomputed(estimator, X)
        data = self._checked_data(rows, y, sample_weight)
        Cs = _default_costs(estimator, data) if self.Cs is None else checked_costs(self.Cs)
        classes = inputs.distinct(data.y[data.weights > 0]) if has_classes else None
        metrics = Metrics(self.scoring, weighted=sample_weight is not None, classes=classes)
        deciding = self._deciding_metric(metrics)
        folds = make_folds(
            self.cv,
            data.X,
            data.y,
            has_classes=has_classes,
            groups=groups,
            shuffle=True,
            random_state=self.random_state,
        )
        folds = usable_folds(folds, data.y, data.weights, has_classes=has_classes)

        runner = Trials(
            stated, data, Cs, metrics, serial=is_serial(self.n_jobs), pooled=are_pooled(folds)
        )
        trials = self._run(runner, Cs, gammas, folds)
        cells = [{"C": C} | ({} if g is None else {"gamma": g}) for C in Cs for g in gammas]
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
            self.best_estimator_ = estimator.set_params(**self.best_params_)
            self.best_estimator_.fit(X, y, sample_weight)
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
        matrix, labels = checked_training_data(self, X, y)
        if is_classifier(self) and len(inputs.distinct(labels)) < 2:
            inputs.two_classes(labels)  # which explains that one class is too few
        return SearchData(
            X=inputs.as_matrix(matrix),
            y=labels,
            weights=inputs.as_weights(sample_weight, len(labels)),
            given_X=indexable(X)[0],
            feature_names=getattr(self, "feature_names_in_", None),
        )

    def _run(
        self, runner: Trials, Cs: list[float], gammas: list[Gamma], folds: list[Fold]
    ) -> list[list[Trial]]:
        """Return, for each cell, its trial on each fold."""
        tasks = [(gamma, *fold) for gamma in gammas for fold in folds]
        paths = run_jobs(runner.run, tasks, self.n_jobs, len(tasks))
        by_gamma = [paths[start : start + len(folds)] for start in range(0, len(paths), len(folds))]
        return [[path[C] for path in by_fold] for C in Cs for by_fold in by_gamma]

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


def _default_costs(estimator: Tunable, data: SearchData) -> list[float]:
    if isinstance(estimator, CertifiedNuSVR) or estimator.loss == EpsilonInsensitive.name:
        return costs_for_targets(inputs.as_targets(data.y, len(data.y)), data.weights)
    return list(DEFAULT_COSTS)


def _checked_estimator(estimator: Any) -> Tunable:
    if not isinstance(estimator, Tunable):
        advice = "To scale the rows first, make the search the last step of a pipeline."
        if isinstance(estimator, CertifiedEstimator):
            advice = "It has no C to choose. To choose nu, use GridSearchCV."
        raise InvalidProblemError(
            "The estimator must be a CertifiedSVC, CertifiedSVR or CertifiedNuSVR, not "
            f"{type(estimator).__name__}. {advice}"
        )
    if isinstance(estimator, CertifiedSVC):
        check_decision_rule(estimator)
    return clone(estimator)  # type: ignore[no-any-return]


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
