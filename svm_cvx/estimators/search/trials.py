"""The fits of a search: for one family of cells and one fold, every C from the smallest up."""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from svm_cvx.core.problem import Problem, program_in
from svm_cvx.core.solution import Solution, record_of
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InfeasibleError, InvalidProblemError, SolverFailedError
from svm_cvx.estimators.base import adopt
from svm_cvx.estimators.classifiers import CertifiedClassifier
from svm_cvx.estimators.fitting import LabelledRows, TargetRows
from svm_cvx.estimators.multiclass import Fit, sides_of
from svm_cvx.estimators.scores import Ballot, Scorer
from svm_cvx.estimators.search.grid import Family, Preparation, Tunable
from svm_cvx.estimators.search.metrics import Metrics, Responses
from svm_cvx.kernels.functions import KERNELS_WITH_GAMMA, resolve_gamma
from svm_cvx.kernels.gram import Gram
from svm_cvx.runtime import clock
from svm_cvx.solving.solve import solve_quietly

_NO_MODEL = (InfeasibleError, SolverFailedError)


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
    pipeline: Any = None  # whose fitted steps made X of `given_X`


class Trials:
    """Runs the fits. If they come in `serial`, the folds of one family share its kernel values."""

    def __init__(self, data: SearchData, metrics: Metrics, *, serial: bool, pooled: bool) -> None:
        self._pooled = pooled
        self._data = data
        self._metrics = metrics
        self._serial = serial
        self._shared: dict[Any, LabelledRows | TargetRows] = {}  # at most the latest

    def run_after_steps(
        self, preparation: Preparation, train: Array, test: Array
    ) -> dict[int, Trial]:
        """Fit a pipeline's steps on the training rows alone, and then run each family on them."""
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
        runner = Trials(prepared, self._metrics, serial=False, pooled=self._pooled)
        fold = np.split(np.arange(len(both)), [len(train)])
        runs = (runner.run(family, *fold) for family in preparation.families.values())
        return {number: trial for run in runs for number, trial in run.items()}

    def run(self, family: Family, train: Array, test: Array) -> dict[int, Trial]:
        """Fit and score each cell. A binary problem starts from its solution at the C before."""
        data = self._data
        train = train[data.weights[train] > 0]
        estimator = copy.copy(family.estimator)
        if estimator.gamma == "scale" and estimator.kernel in KERNELS_WITH_GAMMA:
            estimator.gamma = resolve_gamma("scale", data.X[train], data.weights[train])
        Cs = sorted(set(family.Cs.values()), key=lambda C: C or 0.0)
        table = self._table(family, _with_cost(estimator, Cs[0]))
        # A nu may not suit a fold's classes, just as a hard margin may not.
        no_model = _NO_MODEL if Cs[0] else (*_NO_MODEL, InvalidProblemError)

        trials = {}
        fit = None
        kept = None
        for C in Cs:
            began = clock.now()
            try:
                if not kept:
                    split = table.split(train)
                    kept = list(split.problems) if table.can_keep(train) else None
                rows, solutions = _solve(kept or split.problems, C, fit, family.options)
            except no_model as error:
                trials[C] = self._failed(error, clock.now() - began)
                continue
            fit = Fit(
                classes=split.classes,
                class_weight=split.class_weight,
                rows=rows,
                solutions=solutions,
            )
            fitted = clock.now()
            if self._metrics.is_accuracy and estimator.kernel != "precomputed":
                scores, responses = self._by_votes(estimator, table.gram, fit, train, test)
            else:
                scores, responses = self._by_scorers(_with_cost(estimator, C), fit, train, test)
            trials[C] = Trial(
                scores=scores,
                responses=responses if self._pooled else None,
                certified=all(solution.certificate.holds for solution in solutions),
                fit_seconds=fitted - began,
                score_seconds=clock.now() - fitted,
            )
        return {number: trials[C] for number, C in family.Cs.items()}

    def scores_of(self, trials: list[Trial], held_out: Array) -> list[float]:
        """Return a cell's score by each metric, given its trials and all their test rows."""
        by_fold = np.array([trial.scores for trial in trials])
        responses = [trial.responses for trial in trials if trial.responses]
        if len(responses) < len(trials):  # the folds are large, or a fit failed and scores NaN
            return list(by_fold.mean(axis=0))
        data = self._data
        X = _safe_indexing(data.given_X, held_out)
        return self._metrics.pooled(responses, by_fold, X, data.y[held_out], data.weights[held_out])

    def _table(self, family: Family, estimator: Tunable) -> LabelledRows | TargetRows:
        key = (id(family), estimator.gamma)  # since each fold has its own gamma="scale"
        if key in self._shared:
            return self._shared[key]
        self._shared.clear()
        data = self._data
        kind = LabelledRows if isinstance(estimator, CertifiedClassifier) else TargetRows
        table = kind(estimator, data.X, data.y, data.weights)
        table.share_all_values()
        if self._serial:
            self._shared[key] = table
        return table

    def _failed(self, error: Exception, seconds: float) -> Trial:
        return Trial(
            scores=[math.nan] * len(self._metrics.scorers),
            certified=False,
            fit_seconds=seconds,
            score_seconds=0.0,
            failure=str(error),
        )

    def _by_votes(
        self, classifier: Tunable, gram: Gram | None, fit: Fit, train: Array, test: Array
    ) -> tuple[list[float], Responses | None]:
        """Count the right predictions here, since a scorer takes longer than a small fit."""
        data = self._data
        assert fit.classes is not None
        sides = sides_of(classifier.multiclass, fit.classes)
        cache = gram and gram.cache
        if cache and all(solution.monomial_weights is None for solution in fit.solutions):
            scores = np.empty((len(test), len(fit.solutions)))
            for number, (rows, solution) in enumerate(zip(fit.rows, fit.solutions, strict=True)):
                support = (train if rows is None else train[rows])[solution.alpha != 0]
                weights = record_of(solution).predictor.weights
                scores[:, number] = weights @ cache.block(support, test) + solution.b
        else:
            scores = Scorer(fit.solutions, fit.rows, sides).scores(data.X[test])
        predicted = fit.classes[Ballot(sides).winners(scores, break_ties=classifier.break_ties)]
        weights = data.weights[test]
        accuracy = float(weights[predicted == data.y[test]].sum() / weights.sum())
        return [accuracy], Responses(by_method={"predict": predicted}, class_count=len(fit.classes))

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


def _with_cost(estimator: Tunable, C: float | None) -> Tunable:
    candidate = copy.copy(estimator)
    if C is not None:
        candidate.C = C
    return candidate


def _solve(
    problems: Iterable[tuple[Array | None, Problem]],
    C: float | None,
    last: Fit | None,
    options: dict[str, Any],
) -> tuple[list[Array | None], list[Solution]]:
    rows = []
    solutions = []
    for number, (index, problem) in enumerate(problems):
        start = last.solutions[number] if last else None
        program = program_in(problem)
        stated = program if C is None else program.model.at_cost(program, C)
        rows.append(index)
        solutions.append(solve_quietly(stated, start=start, **options))
    return rows, solutions
