"""A fitted model as the content of a version 1 file. docs/model-files.md defines every key."""

import math
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from svm_cvx.certificate.report import Certificate
from svm_cvx.errors import InvalidProblemError
from svm_cvx.estimators.svc import CertifiedSVC, training_of
from svm_cvx.files.dataset import Encoding
from svm_cvx.files.version_1 import PARAMETERS
from svm_cvx.kernels import functions as kernels
from svm_cvx.model.predictor import Predictor
from svm_cvx.pipeline.solution import Attempt, Solution, record_of

Entry = dict[str, Any]


def describe(
    classifier: CertifiedSVC, scaler: StandardScaler | None, steps: list[str] | None
) -> Entry:
    """Return the content. `steps` names a Pipeline's steps."""
    encoding = training_of(classifier).encoding
    # A reader of version 1 would not know monomials, so only a file that has them says 2.
    has_monomials = any(s.monomial_weights is not None for s in classifier.solutions_)
    return {
        "version": 2 if has_monomials else 1,
        "steps": steps,
        "scaler": [] if scaler is None else [_scaler(scaler)],
        "classifier": _classifier(classifier),
        "encoding": encoding and _encoding(encoding),
        "solutions": [_solution(solution) for solution in classifier.solutions_],
    }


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


def _classifier(classifier: CertifiedSVC) -> Entry:
    parameters = {name: getattr(classifier, name) for name in PARAMETERS}
    if classifier.break_ties:
        parameters["break_ties"] = True
    if isinstance(classifier.class_weight, dict):  # JSON would turn the labels into text
        parameters["class_weight"] = list(classifier.class_weight.items())
    return _feature_names(classifier) | {
        "parameters": parameters,
        "classes": classifier.classes_,
        "class_weight": classifier.class_weight_,
        "n_features_in": classifier.n_features_in_,
        "shape_fit": classifier.shape_fit_,
        "support": classifier.support_,
        "n_support": classifier.n_support_,
        "dual_coef": classifier.dual_coef_,
        "support_vectors": classifier.support_vectors_,
        "rows": training_of(classifier).rows,
        "sample_weight": training_of(classifier).sample_weight,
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
