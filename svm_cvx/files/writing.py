"""A fitted model as the content of a file. docs/model-files.md defines every key."""

import math
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from svm_cvx.certificate.report import Certificate
from svm_cvx.errors import InvalidProblemError
from svm_cvx.estimators.base import CertifiedEstimator, training_of
from svm_cvx.estimators.svc import CertifiedSVC
from svm_cvx.files.dataset import Encoding
from svm_cvx.files.steps import Steps
from svm_cvx.files.version_1 import MODELS, PARAMETERS
from svm_cvx.kernels import functions as kernels
from svm_cvx.model.predictor import Predictor
from svm_cvx.pipeline.row_views import BoundaryView, RowView, TubeView
from svm_cvx.pipeline.solution import Attempt, Solution, record_of

Entry = dict[str, Any]


def describe(steps: Steps) -> Entry:
    """Return the content."""
    estimator = steps.estimator
    encoding = training_of(estimator).encoding
    content = {
        "version": _oldest_version(steps),
        "steps": steps.names,
        "scaler": [] if steps.scaler is None else [_scaler(steps.scaler)],
        "classifier": _estimator(estimator),
        "encoding": encoding and _encoding(encoding),
        "solutions": [_solution(solution) for solution in estimator.solutions_],
    }
    if steps.imputer is not None:
        content["imputer"] = _feature_names(steps.imputer) | {"means": steps.imputer.statistics_}
    if isinstance(estimator, CertifiedSVC):
        return content
    return content | {"model": next(k for k, kind in MODELS.items() if isinstance(estimator, kind))}


def _oldest_version(steps: Steps) -> int:
    """Return the oldest version whose readers know everything that this model holds."""
    estimator = steps.estimator
    if steps.imputer is not None:
        return 4
    if not isinstance(estimator, CertifiedSVC):
        return 3
    return 2 if any(s.monomial_weights is not None for s in estimator.solutions_) else 1


def _scaler(scaler: StandardScaler) -> Entry:
    return _feature_names(scaler) | {
        "parameters": {
            "copy": scaler.copy,
            "with_mean": scaler.with_mean,
            "with_std": scaler.with_std,
        },
        "mean": scaler.mean_,
        "var": scaler.var_,
        "scale": scaler.scale_,
        "n_samples_seen": scaler.n_samples_seen_,
        "n_features_in": scaler.n_features_in_,
    }


def _estimator(estimator: CertifiedEstimator) -> Entry:
    if isinstance(estimator, CertifiedSVC):
        parameters = {name: getattr(estimator, name) for name in PARAMETERS}
        if estimator.break_ties:
            parameters["break_ties"] = True
    else:
        parameters = estimator.get_params(deep=False)
    if isinstance(parameters.get("class_weight"), dict):  # JSON would turn the labels into text
        parameters["class_weight"] = list(parameters["class_weight"].items())
    return _feature_names(estimator) | {
        "parameters": parameters,
        "classes": getattr(estimator, "classes_", None),
        "class_weight": getattr(estimator, "class_weight_", None),
        "n_features_in": estimator.n_features_in_,
        "shape_fit": estimator.shape_fit_,
        "support": estimator.support_,
        "n_support": estimator.n_support_,
        "dual_coef": estimator.dual_coef_,
        "support_vectors": estimator.support_vectors_,
        "rows": training_of(estimator).rows,
        "sample_weight": training_of(estimator).sample_weight,
    }


def _feature_names(step: Any) -> Entry:
    names = getattr(step, "feature_names_in_", None)
    return {} if names is None else {"feature_names_in": names}


def _encoding(encoding: Encoding) -> Entry:
    return {
        "features": list(encoding.features.items()),
        "columns": encoding.columns,
        "label": encoding.label,
        "named": encoding.named,
        "text_label": encoding.text_label,
        "first_index": encoding.first_index,
    }


def _solution(solution: Solution) -> Entry:
    record = record_of(solution)
    labels = {} if record.signs is None else {"signs": record.signs.astype(np.int8)}
    has_credit = any(not math.isnan(attempt.solver_gap) for attempt in solution.attempts)
    credit = {"credit": list(map(_credit, solution.attempts))} if has_credit else {}
    return (
        labels
        | credit
        | _view(record.view)
        | {
            "w": solution.w,
            "b": solution.b,
            "alpha": solution.alpha,
            "form": solution.form,
            "solver": solution.solver,
            "solver_status": solution.solver_status,
            "seconds": solution.seconds,
            "margins": solution.margins,
            "costs": record.costs,
            "kinked": record.piecewise_linear,
            "reported": record.reported,
            "b_interval": solution.b_interval,
            "certificate": _certificate(solution.certificate),
            "attempts": [_attempt(attempt) for attempt in solution.attempts],
            "predictor": _predictor(record.predictor),
        }
    )


def _view(view: RowView) -> Entry:
    if isinstance(view, TubeView):
        tube = {"y": view.y, "epsilon": view.epsilon, "quantile": view.quantile}
        return {"tube": tube | {"spread": view.spread}}
    if isinstance(view, BoundaryView):
        return {"boundary": view.rho}
    return {} if view.rho is None else {"rho": view.rho}


def _certificate(certificate: Certificate) -> Entry:
    return {
        "primal_objective": certificate.primal_objective,
        "dual_objective": certificate.dual_objective,
        "relative_gap": certificate.relative_gap,
        "holds": certificate.holds,
        "kkt": dict(certificate.kkt),
        "w_distance_bound": certificate.w_distance_bound,
        "independent": certificate.independent,
        "tol": certificate.tol,
        "worst_rows": certificate.worst_rows,
    }


def _attempt(attempt: Attempt) -> Entry:
    return {
        "form": attempt.form,
        "solver": attempt.solver,
        "status": attempt.status,
        "solver_status": attempt.solver_status,
        "relative_gap": attempt.relative_gap,
        "rows": attempt.rows,
        "seconds": attempt.seconds,
        "unit_scale": attempt.unit_scale,
    }


def _credit(attempt: Attempt) -> Entry:
    """These stand apart, since release 0.1.0 refuses an attempt with a key that it lacks."""
    return {
        "solver_gap": attempt.solver_gap,
        "iterations": attempt.iterations,
        "polished": attempt.polished,
    }


def _predictor(predictor: Predictor) -> Entry:
    monomials = predictor.monomials
    return ({"monomials": _kernel(monomials.kernel)} if monomials else {}) | {
        "classes": predictor.classes,
        "columns": predictor.columns,
        "feature_names": predictor.feature_names,
        "weights": predictor.weights,
        "b": predictor.b,
        "centre": predictor.centre,
        "references": predictor.references,
        "kernel": _kernel(predictor.kernel),
    }


def _kernel(kernel: kernels.Kernel | None) -> tuple[str, Entry] | None:
    match kernel:
        case None:
            return None
        case kernels.Gaussian():
            return "rbf", {"gamma": kernel.gamma, "centre": kernel.centre}
        case kernels.Polynomial():
            return "poly", {"gamma": kernel.gamma, "degree": kernel.degree, "coef0": kernel.coef0}
        case kernels.Laplacian():
            return "laplacian", {"gamma": kernel.gamma}
        case kernels.Precomputed():
            return "precomputed", {}
    raise InvalidProblemError("it was fitted with a callable kernel, and a file holds no code.")
