"""The fits of a search: for one gamma and one fold, every C from the smallest up."""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from svm_cvx.data import clock
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InfeasibleError, SolverFailedError
from svm_cvx.estimators.base import adopt
from svm_cvx.estimators.fitting import solve_options
from svm_cvx.estimators.multiclass import Fit, sides_of
from svm_cvx.estimators.scores import Ballot, Scorer
from svm_cvx.estimators.splitting import LabelledRows
from svm_cvx.estimators.svc import CertifiedSVC
from svm_cvx.estimators.svr import CertifiedRegressor
from svm_cvx.kernels.arguments import resolve_gamma
from svm_cvx.kernels.gram import Gram
from svm_cvx.pipeline.solution import Solution, record_of
from svm_cvx.pipeline.solve import solve_quietly
from svm_cvx.problems.base import Problem
from svm_cvx.tuning.grid import Gamma
from svm_cvx.tuning.held_out import Responses
from svm_cvx.tuning.metrics import Metrics
from svm_cvx.tuning.target_rows import TargetRows

Tunable = CertifiedSVC | CertifiedRegressor  # the estimators that have a C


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

    X: Matrix
    y: Array
    weights: Array
    given_X: Any
    feature_names: Array | None


class Trials:
    """Runs the fits. If they come in `serial`, the folds of one gamma share its kernel values."""

    def __init__(
        self,
        estimator: Tunable,
        data: SearchData,
        Cs: list[float],
        metrics: Metrics,
        *,
        serial: bool,
        pooled: bool,
    ) -> None:
        self._pooled = pooled
        self._estimator = estimator
        self._data = data
        self._Cs = sorted(set(Cs))
        self._metrics = metrics
        self._options = solve_options(estimator)
        self._serial = serial
        self._shared: dict[Gamma, LabelledRows | TargetRows] = {}  # at most the latest

    def run(self, gamma: Gamma, train: Array, test: Array) -> dict[float, Trial]:
        """Fit and score each C. Every binary problem starts from its solution at the C before."""
        data = self._data
        train = train[data.weights[train] > 0]
        if gamma == "scale":
            gamma = resolve_gamma(gamma, data.X[train], data.weights[train])
        table = self._table(gamma)
        split = table.split(train)
        kept = list(split.problems) if table.can_keep(train) else None
        ballot = None
        if self._metrics.is_accuracy and self._estimator.kernel != "precomputed":
            assert split.classes is not None
            ballot = Ballot(sides_of(self._estimator.multiclass, split.classes))

        trials = {}
        fit = None
        for C in self._Cs:
            began = clock.now()
            try:
                rows, solutions = self._solve(kept or table.split(train).problems, C, fit)
            except (InfeasibleError, SolverFailedError) as error:
                trials[C] = self._failed(error, clock.now() - began)
                continue
            fit = Fit(
                classes=split.classes,
                class_weight=split.class_weight,
                rows=rows,
                solutions=solutions,
            )
            fitted = clock.now()
            if ballot:
                scores, responses = self._by_votes(table.gram, fit, ballot, train, test)
            else:
                scores, responses = self._by_scorers(self._with(C=C, gamma=gamma), fit, train, test)
            trials[C] = Trial(
                scores=scores,
                responses=responses if self._pooled else None,
                certified=all(solution.certificate.holds for solution in solutions),
                fit_seconds=fitted - began,
                score_seconds=clock.now() - fitted,
            )
        return trials

    def scores_of(self, trials: list[Trial], held_out: Array) -> list[float]:
        """Return a cell's score by each metric, given its trials and all their test rows."""
        by_fold = np.array([trial.scores for trial in trials])
        responses = [trial.responses for trial in trials if trial.responses]
        if len(responses) < len(trials):  # the folds are large, or a fit failed and scores NaN
            return list(by_fold.mean(axis=0))
        data = self._data
        X = _safe_indexing(data.given_X, held_out)
        return self._metrics.pooled(responses, by_fold, X, data.y[held_out], data.weights[held_out])

    def _table(self, gamma: Gamma) -> LabelledRows | TargetRows:
        if gamma in self._shared:
            return self._shared[gamma]
        self._shared.clear()
        data = self._data
        kind = LabelledRows if isinstance(self._estimator, CertifiedSVC) else TargetRows
        table = kind(self._with(C=self._Cs[0], gamma=gamma), data.X, data.y, data.weights)
        table.share_all_values()
        if self._serial:
            self._shared[gamma] = table
        return table

    def _with(self, *, C: float, gamma: Gamma) -> Tunable:
        candidate = copy.copy(self._estimator)
        candidate.C = C
        if gamma is not None:
            candidate.gamma = gamma
        return candidate

    def _solve(
        self, problems: Iterable[tuple[Array | None, Problem]], C: float, last: Fit | None
    ) -> tuple[list[Array | None], list[Solution]]:
        rows = []
        solutions = []
        for number, (index, problem) in enumerate(problems):
            start = last.solutions[number] if last else None
            rows.append(index)
            solutions.append(solve_quietly(problem.replace(C=C), start=start, **self._options))
        return rows, solutions

    def _failed(self, error: Exception, seconds: float) -> Trial:
        return Trial(
            scores=[math.nan] * len(self._metrics.scorers),
            certified=False,
            fit_seconds=seconds,
            score_seconds=0.0,
            failure=str(error),
        )

    def _by_votes(
        self, gram: Gram | None, fit: Fit, ballot: Ballot, train: Array, test: Array
    ) -> tuple[list[float], Responses | None]:
        """Count the right predictions here, since a scorer takes longer than a small fit."""
        data = self._data
        assert fit.classes is not None
        cache = gram and gram.cache
        if cache and all(solution.monomial_weights is None for solution in fit.solutions):
            scores = np.empty((len(test), len(fit.solutions)))
            for number, (rows, solution) in enumerate(zip(fit.rows, fit.solutions, strict=True)):
                support = (train if rows is None else train[rows])[solution.alpha != 0]
                weights = record_of(solution).predictor.weights
                scores[:, number] = weights @ cache.block(support, test) + solution.b
        else:
            sides = sides_of(self._estimator.multiclass, fit.classes)
            scores = Scorer(fit.solutions, fit.rows, sides).scores(data.X[test])
        predicted = fit.classes[ballot.winners(scores, break_ties=self._estimator.break_ties)]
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
        return self._metrics.of_fold(
            candidate, X_test, data.y[test], data.weights[test], pooled=self._pooled
        )
