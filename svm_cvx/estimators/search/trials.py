"""The fits of a search: for one family of cells and some folds, every C from the smallest up."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from threading import get_ident
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from svm_cvx.core.solution import Result
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InfeasibleError, InvalidProblemError, SolverFailedError, marked
from svm_cvx.estimators.base import Stated, adopt
from svm_cvx.estimators.classifiers import CertifiedClassifier
from svm_cvx.estimators.fitting import (
    LabelledRows,
    SharedRows,
    Split,
    TargetRows,
    gains_from_threads,
    parts_need_no_check,
)
from svm_cvx.estimators.multiclass import Ballot, Fit, sides_of
from svm_cvx.estimators.search.folds import Fold, are_pooled
from svm_cvx.estimators.search.grid import Family, Preparation, Tunable
from svm_cvx.estimators.search.held_out import held_out_scorer
from svm_cvx.estimators.search.metrics import Metrics, Responses
from svm_cvx.estimators.search.shared_folds import (
    SharedFolds,
    differs_only_by_its_row,
    has_a_lone_row,
    has_own_gamma,
)
from svm_cvx.kernels.definiteness import Definiteness
from svm_cvx.kernels.functions import resolve_gamma
from svm_cvx.kernels.gram import rows_that_fit
from svm_cvx.runtime import clock
from svm_cvx.solving.batch import THREADED_VALUES, entries_held, solve_batch
from svm_cvx.solving.request import Start

_NO_MODEL = (InfeasibleError, SolverFailedError)
_TOGETHER_VALUES = 2_000_000  # in the K of a fold's programs; more make Python's time negligible


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One fit on one fold. A fit that found no model has scores of NaN."""

    scores: list[float]  # one for each metric
    certified: bool
    fit_seconds: float
    score_seconds: float
    failure: str = ""
    responses: Responses | None = None  # kept where the folds are scored together


@dataclass(frozen=True, kw_only=True)
class SearchData:
    """The checked data of a search. A scorer gets its rows from `given_X`, the user's own."""

    X: Matrix  # None until a fold's steps have prepared the rows
    y: Array
    weights: Array
    given_X: Any
    feature_names: Array | None = None
    known: Definiteness | None = None  # of a precomputed X
    pipeline: Any = None  # whose fitted steps made X of `given_X`


class Trials:
    """Runs the fits. If they come in `serial`, the folds of one family share its kernel values."""

    def __init__(
        self, data: SearchData, metrics: Metrics, folds: list[Fold], *, serial: bool
    ) -> None:
        """`folds` are all those of the search."""
        self._folds = folds
        self._pooled = are_pooled(folds)
        self._leaves_one_out = (
            data.pipeline is None and self._pooled and _leave_one_row_out(folds, len(data.y))
        )
        self._data = data
        self._metrics = metrics
        self._serial = serial
        self._shared: dict[int, tuple[Any, SharedRows]] = {}  # each thread's latest, with its key

    def run_after_steps(
        self, preparation: Preparation, folds: list[Fold]
    ) -> list[dict[int, Trial]]:
        """Fit a pipeline's steps on the training rows alone, and then run each family on them."""
        [(train, test)] = folds
        data = self._data
        pipeline = clone(preparation.model)
        steps = pipeline[:-1]
        X_train = steps.fit_transform(_safe_indexing(data.given_X, train), data.y[train])
        X_test = steps.transform(_safe_indexing(data.given_X, test))
        pipeline.steps[:-1] = steps.steps  # which are copies if the pipeline caches them
        both = np.concatenate([train, test])
        prepared = SearchData(
            X=arrays.stack([inputs.as_matrix(X_train), inputs.as_matrix(X_test)]),
            y=data.y[both],
            weights=data.weights[both],
            given_X=_safe_indexing(data.given_X, both),
            feature_names=np.array(X_train.columns, object)
            if hasattr(X_train, "columns")
            else None,
            pipeline=pipeline,
        )
        runner = Trials(prepared, self._metrics, self._folds, serial=False)
        fold = (np.arange(len(train)), np.arange(len(train), len(both)))
        runs = (runner.run(family, [fold])[0] for family in preparation.families.values())
        return [{number: trial for run in runs for number, trial in run.items()}]

    def suits_threads(self, family: Family) -> bool:
        """Say whether its fits run only our own code, and enough of that outside Python's lock."""
        is_ours = self._metrics.are_built_in and gains_from_threads(family.estimator, self._data.X)
        is_large = len(self._data.y) ** 2 > THREADED_VALUES
        return is_ours and is_large and family.request.is_automatic

    def together(self, family: Family, folds: list[Fold]) -> list[list[Fold]]:
        """Group the folds whose programs are small enough to gain from being one batch.

        Those must share their kernel, and have a model for sure, since a failure ends a batch.
        """
        if self._shares_folds(family):
            return [folds]
        estimator = family.estimator
        has_model = _has_a_model(family) and parts_need_no_check(estimator)
        may_stack = isinstance(estimator, CertifiedClassifier) and not has_own_gamma(estimator)
        if not (self._serial and has_model and may_stack):
            return [[fold] for fold in folds]

        _, counts = np.unique(self._data.y[folds[0][0]], return_counts=True)
        sides = sides_of(estimator.multiclass, counts)
        sizes = np.array([counts.sum() if k is None else counts[k] + counts[j] for k, j in sides])
        room = rows_that_fit(family.request.options) ** 2 // 2  # the other folds may be larger
        is_small = (sizes**2).sum() < _TOGETHER_VALUES
        fitting = room // entries_held(self._data.X, sizes).sum() if is_small else 1
        step = max(fitting, 1)
        return [folds[first : first + step] for first in range(0, len(folds), step)]

    def run(self, family: Family, folds: list[Fold]) -> list[dict[int, Trial]]:
        """Fit and score each cell on each fold. A fit starts from its answer at the C before."""
        if self._shares_folds(family):
            return self._run_shared(family, folds)
        data = self._data
        folds = [(train[data.weights[train] > 0], test) for train, test in folds]
        estimator = copy.copy(family.estimator)
        if has_own_gamma(estimator):
            [(train, _)] = folds
            estimator.gamma = resolve_gamma("scale", data.X[train], data.weights[train])
        Cs = sorted(set(family.Cs.values()), key=lambda C: C or 0.0)
        table = self._table(family, _with_cost(estimator, Cs[0]))
        # A nu may not suit a fold's classes, just as a hard margin may not.
        no_model = _NO_MODEL if Cs[0] else (*_NO_MODEL, InvalidProblemError)

        trials: dict[float | None, list[Trial]] = {}
        batch = None
        results: list[Result] = []
        for C in Cs:
            began = clock.now()
            try:
                if batch is None:
                    splits = [table.split(train) for train, _ in folds]
                    members = [member for split in splits for member in split.members]
                    batch = table.batch(members)
                    voters = list(map(partial(self._voter, estimator, table), splits, folds))
                    if table.can_keep(members):
                        batch = replace(batch, kept={})
                results = solve_batch(
                    replace(batch, C=C), family.request, list(map(Start, results))
                )
            except no_model as error:
                trials[C] = [self._failed(error, clock.now() - began)] * len(folds)
                continue
            seconds = (clock.now() - began) / len(folds)
            remaining = iter(results)
            fits = [split.solved(list(islice(remaining, len(split.members)))) for split in splits]
            trials[C] = [
                self._scored(estimator, C, *each, seconds)
                for each in zip(voters, fits, folds, strict=True)
            ]
        return [{cell: trials[C][k] for cell, C in family.Cs.items()} for k in range(len(folds))]

    def scores_of(self, trials: list[Trial], held_out: Array) -> list[float]:
        """Return a cell's score by each metric, given its trials and all their test rows."""
        by_fold = np.array([trial.scores for trial in trials])
        responses = [trial.responses for trial in trials if trial.responses]
        if len(responses) < len(trials):  # the folds are large, or a fit failed and scores NaN
            return list(by_fold.mean(axis=0))
        data = self._data
        X = _safe_indexing(data.given_X, held_out)
        return self._metrics.pooled(responses, by_fold, X, data.y[held_out], data.weights[held_out])

    def _shares_folds(self, family: Family) -> bool:
        """Say whether this is leave-one-out, and most of its fits can be spared."""
        estimator = family.estimator
        data = self._data
        if not (
            self._leaves_one_out and self._metrics.need_only_predictions and _has_a_model(family)
        ):
            return False
        if isinstance(estimator, CertifiedClassifier) and has_a_lone_row(data.y, data.weights):
            return False
        is_checked = estimator.kernel == "precomputed" and data.known is not None
        return differs_only_by_its_row(estimator) and (is_checked or parts_need_no_check(estimator))

    def _run_shared(self, family: Family, folds: list[Fold]) -> list[dict[int, Trial]]:
        data = self._data
        Cs = sorted({C for C in family.Cs.values() if C})
        estimator = _with_cost(family.estimator, Cs[0])
        shared = SharedFolds(Stated(estimator, data.X, data.y, data.weights), estimator)
        rows = np.concatenate([test for _, test in folds]).tolist()
        trials = {}
        for C in Cs:
            began = clock.now()
            predictions, is_certified = shared.predictions(C)
            seconds = (clock.now() - began) / len(rows)
            trials[C] = [self._of_row(predictions, row, is_certified[row], seconds) for row in rows]
        return [
            {cell: trials[C][k] for cell, C in family.Cs.items() if C} for k in range(len(rows))
        ]

    def _of_row(self, predictions: Array, row: int, certified: bool, fit_seconds: float) -> Trial:
        began = clock.now()
        own = slice(row, row + 1)
        scores, responses = self._metrics.of_predictions(
            predictions[own], self._data.y[own], self._data.weights[own]
        )
        return Trial(
            scores=scores,
            responses=responses,
            certified=certified,
            fit_seconds=fit_seconds,
            score_seconds=clock.now() - began,
        )

    def _table(self, family: Family, estimator: Tunable) -> SharedRows:
        key = (id(family), estimator.gamma)  # since each fold has its own gamma="scale"
        latest, table = self._shared.pop(get_ident(), (None, None))
        if table is None or latest != key:
            data = self._data
            kind = LabelledRows if isinstance(estimator, CertifiedClassifier) else TargetRows
            known = data.known if estimator.kernel == "precomputed" else None
            table = kind(estimator, data.X, data.y, data.weights, known)
            table.share_all_values()
        if self._serial:
            self._shared[get_ident()] = key, table
        return table

    def _scored(
        self,
        estimator: Tunable,
        C: float | None,
        voter: Callable[[Fit], Array] | None,
        fit: Fit,
        fold: Fold,
        fit_seconds: float,
    ) -> Trial:
        began = clock.now()
        if voter:
            assert fit.classes is not None
            _, test = fold
            held_out = (self._data.y[test], self._data.weights[test])
            scores, responses = self._metrics.of_predictions(fit.classes[voter(fit)], *held_out)
        else:
            scores, responses = self._by_scorers(_with_cost(estimator, C), fit, *fold)
        return Trial(
            scores=scores,
            responses=responses if self._pooled else None,
            certified=all(result.certified for result in fit.results),
            fit_seconds=fit_seconds,
            score_seconds=clock.now() - began,
        )

    def _failed(self, error: Exception, seconds: float) -> Trial:
        return Trial(
            scores=[math.nan] * len(self._metrics.scorers),
            certified=False,
            fit_seconds=seconds,
            score_seconds=0.0,
            failure=marked(error),
        )

    def _voter(
        self, classifier: Tunable, table: SharedRows, split: Split, fold: Fold
    ) -> Callable[[Fit], Array] | None:
        """Return what gives the held-out rows' classes, by position, if accuracy is the metric."""
        if not self._metrics.is_accuracy:
            return None
        train, test = fold
        assert split.classes is not None
        ballot = Ballot(sides_of(split.scheme, split.classes))
        winners = partial(ballot.winners, break_ties=classifier.break_ties)
        shared = held_out_scorer(table.K, split, test, table.cached_rows)

        def vote(fit: Fit) -> Array:
            if shared and all(result.has_kernel for result in fit.results):
                return winners(shared.scores(fit.results))
            X = self._data.X[test]
            is_precomputed = classifier.kernel == "precomputed"
            return fit.scorer.scores(
                arrays.take_columns(X, train) if is_precomputed else X, winners
            )

        return vote

    def _by_scorers(
        self, candidate: Tunable, fit: Fit, train: Array, test: Array
    ) -> tuple[list[float], Responses | None]:
        data = self._data
        if candidate.kernel == "precomputed":
            X_train = data.X[train][:, train]
            X_test = data.X[test][:, train]
        else:
            X_train = data.X[train]
            X_test = _safe_indexing(data.given_X, test)
            if data.feature_names is not None:
                candidate.feature_names_in_ = data.feature_names
        adopt(candidate, fit, X_train, data.y[train], data.weights[train])
        model = candidate
        if data.pipeline is not None:
            *steps, (name, _) = data.pipeline.steps
            model = Pipeline([*steps, (name, candidate)])
        return self._metrics.of_fold(
            model, X_test, data.y[test], data.weights[test], pooled=self._pooled
        )


def _has_a_model(family: Family) -> bool:
    """Say whether each of its fits is sure to give one."""
    return family.request.is_automatic and not {None, math.inf} & {*family.Cs.values()}


def _with_cost(estimator: Tunable, C: float | None) -> Tunable:
    candidate = copy.copy(estimator)
    if C is not None:
        candidate.C = C
    return candidate


def _leave_one_row_out(folds: list[Fold], n: int) -> bool:
    """Say whether each fold tests one row, and trains once on every other."""
    every_row = np.arange(n)
    return all(
        len(test) == 1 and np.array_equal(np.sort(train), arrays.without(every_row, test[0]))
        for train, test in folds
    )
