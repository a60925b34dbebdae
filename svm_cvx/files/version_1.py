"""The reader of format version 1, and of versions 2 to 4, which only add keys to it.

docs/model-files.md defines every key. Users have files with these keys, so the quoted names never
change. What they are read into may.
"""

import math
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from svm_cvx.certificate.report import Certificate, Residuals
from svm_cvx.estimators.base import CertifiedEstimator, Training, set_training
from svm_cvx.estimators.classifier import CertifiedClassifier
from svm_cvx.estimators.nu_svc import CertifiedNuSVC
from svm_cvx.estimators.one_class import CertifiedOneClassSVM
from svm_cvx.estimators.svc import CertifiedSVC
from svm_cvx.estimators.svr import CertifiedNuSVR, CertifiedSVR
from svm_cvx.files.dataset import Encoding
from svm_cvx.files.steps import imputer_with
from svm_cvx.kernels import functions as kernels
from svm_cvx.kernels.monomials import Monomials, monomials_of
from svm_cvx.model.predictor import Predictor
from svm_cvx.pipeline.row_views import BoundaryView, RowView, TubeView
from svm_cvx.pipeline.solution import Attempt, Record, Solution

Entry = dict[str, Any]

# These are public arguments of CertifiedSVC, which keep their names.
PARAMETERS = (
    *("C", "fit_intercept", "class_weight", "loss", "l1_ratio", "constraints"),
    *("kernel", "gamma", "degree", "coef0", "multiclass", "decision_function_shape"),
    *("form", "solver", "tol", "time_limit", "reduce", "polish", "solver_options", "n_jobs"),
)
# The models of version 3. A file that names none holds a CertifiedSVC.
MODELS: dict[str, Any] = {
    "svr": CertifiedSVR,
    "nu_svc": CertifiedNuSVC,
    "nu_svr": CertifiedNuSVR,
    "one_class": CertifiedOneClassSVM,
}


def build(content: Entry) -> Any:
    """Return the estimator, or the Pipeline that ends in it."""
    estimator = _estimator(content["classifier"], content.get("model"))
    estimator.solutions_ = [_solution(stored) for stored in content["solutions"]]
    # Release 0.1.0 kept the names of a Dask frame's columns only in the predictor.
    names = content["solutions"][0]["predictor"]["feature_names"]
    are_text = bool(names) and all(isinstance(name, str) for name in names)
    if are_text and "feature_names_in" not in content["classifier"]:
        estimator.feature_names_in_ = np.array(names, dtype=object)
    training = Training(
        rows=content["classifier"]["rows"],
        sample_weight=content["classifier"]["sample_weight"],
        encoding=content["encoding"] and _encoding(content["encoding"]),
    )
    set_training(estimator, training)
    steps = [*map(_scaler, content["scaler"]), estimator]
    if "imputer" in content:
        steps.insert(0, _imputer(content["imputer"]))
    if not content["steps"] and len(steps) == 1:
        return estimator
    return Pipeline(list(zip(content["steps"], steps, strict=True)))


def _imputer(stored: Entry) -> Any:
    if not np.isfinite(stored["means"]).all():
        raise ValueError("a mean is not finite")
    imputer = imputer_with(stored["means"])
    _name_features(imputer, stored | {"n_features_in": len(stored["means"])})
    return imputer


def _scaler(stored: Entry) -> StandardScaler:
    options = stored["parameters"]
    scaler = StandardScaler(
        copy=options["copy"], with_mean=options["with_mean"], with_std=options["with_std"]
    )
    scaler.mean_ = stored["mean"]
    scaler.var_ = stored["var"]
    scaler.scale_ = stored["scale"]
    scaler.n_samples_seen_ = stored["n_samples_seen"]
    _name_features(scaler, stored)
    return scaler


def _estimator(stored: Entry, model: str | None) -> CertifiedEstimator:
    parameters = dict(stored["parameters"])
    if model is None:
        break_ties = parameters.get("break_ties", False)
        parameters = {name: parameters[name] for name in PARAMETERS} | {"break_ties": break_ties}
    if isinstance(parameters.get("class_weight"), list):
        parameters["class_weight"] = dict(parameters["class_weight"])
    estimator: CertifiedEstimator = (MODELS[model] if model else CertifiedSVC)(**parameters)
    if isinstance(estimator, CertifiedClassifier):
        estimator.classes_ = stored["classes"]
        estimator.class_weight_ = stored["class_weight"]
    estimator.shape_fit_ = tuple(stored["shape_fit"])
    estimator.support_ = stored["support"]
    estimator.n_support_ = stored["n_support"]
    estimator.dual_coef_ = stored["dual_coef"]
    estimator.support_vectors_ = stored["support_vectors"]
    _name_features(estimator, stored)
    return estimator


def _name_features(step: Any, stored: Entry) -> None:
    step.n_features_in_ = stored["n_features_in"]
    if "feature_names_in" in stored:
        step.feature_names_in_ = stored["feature_names_in"]


def _encoding(stored: Entry) -> Encoding:
    return Encoding(
        features=dict(stored["features"]),
        columns=stored["columns"],
        label=stored["label"],
        named=stored["named"],
        text_label=stored["text_label"],
        first_index=stored["first_index"],
    )


def _solution(stored: Entry) -> Solution:
    _require_one_model(stored)
    credits = stored.get("credit", [{}] * len(stored["attempts"]))
    low, high = stored["b_interval"]
    return Solution(
        w=stored["w"],
        b=stored["b"],
        alpha=stored["alpha"],
        certificate=_certificate(stored["certificate"]),
        form=stored["form"],
        solver=stored["solver"],
        solver_status=stored["solver_status"],
        attempts=tuple(map(_attempt, stored["attempts"], credits)),
        seconds=stored["seconds"],
        b_interval=(low, high),
        multipliers={},
        _record=Record(
            rows=len(stored["margins"]),
            margins=stored["margins"],
            costs=stored["costs"],
            signs=stored.get("signs"),
            piecewise_linear=stored["kinked"],
            predictor=_predictor(stored["predictor"]),
            reported=stored["reported"],
            view=_view(stored),
        ),
    )


def _view(stored: Entry) -> RowView:
    if tube := stored.get("tube"):
        return TubeView(
            y=tube["y"], epsilon=tube["epsilon"], quantile=tube["quantile"], spread=tube["spread"]
        )
    if "boundary" in stored:
        return BoundaryView(rho=stored["boundary"])
    return RowView(rho=stored.get("rho"))


def _require_one_model(stored: Entry) -> None:
    """The point is stored for the proof and again for prediction, and the two must be the same."""
    predictor = stored["predictor"]
    alpha = stored["alpha"]
    if not np.isfinite(stored["b"]):
        raise ValueError("an intercept is not finite")
    if "monomials" in predictor:  # their weights are stored only once
        same = stored["w"] is None and predictor["kernel"] is None
    elif predictor["kernel"] is None:
        same = np.array_equal(predictor["weights"], stored["w"])
    else:  # the signs are the labels, which only the training data can confirm
        same = np.array_equal(np.abs(predictor["weights"]), np.abs(alpha[alpha != 0]))
    if not same or predictor["b"] != stored["b"]:
        raise ValueError("it would predict with other weights than those of its certificate")


def _certificate(stored: Entry) -> Certificate:
    return Certificate(
        primal_objective=stored["primal_objective"],
        dual_objective=stored["dual_objective"],
        relative_gap=stored["relative_gap"],
        holds=stored["holds"],
        kkt=Residuals(stored["kkt"]),
        w_distance_bound=stored["w_distance_bound"],
        independent=stored["independent"],
        tol=stored["tol"],
        worst_rows=tuple(stored["worst_rows"]),
    )


def _attempt(stored: Entry, credit: Entry) -> Attempt:
    return Attempt(
        form=stored["form"],
        solver=stored["solver"],
        status=stored["status"],
        solver_status=stored["solver_status"],
        relative_gap=stored["relative_gap"],
        rows=stored["rows"],
        seconds=stored["seconds"],
        unit_scale=stored["unit_scale"],
        solver_gap=credit.get("solver_gap", math.nan),
        iterations=credit.get("iterations"),
        polished=credit.get("polished", False),
    )


def _predictor(stored: Entry) -> Predictor:
    names = stored["feature_names"]
    return Predictor(
        classes=stored["classes"],
        columns=stored["columns"],
        feature_names=None if names is None else tuple(names),
        weights=stored["weights"],
        b=stored["b"],
        centre=stored["centre"],
        kernel=_kernel(stored["kernel"]),
        references=stored["references"],
        monomials=_monomials(stored) if "monomials" in stored else None,
    )


def _monomials(stored: Entry) -> Monomials:
    monomials = monomials_of(_kernel(stored["monomials"]), stored["columns"])
    if not monomials or not np.shape(stored["weights"]) == (monomials.count,):
        raise ValueError("its weights are not those of its monomials")
    return monomials


def _kernel(stored: list[Any] | None) -> kernels.Kernel | None:
    match stored:
        case None:
            return None
        case ["rbf", {"gamma": gamma, "centre": centre}]:
            return kernels.Gaussian(gamma=gamma, centre=centre)
        case ["poly", {"gamma": gamma, "degree": degree, "coef0": coef0}]:
            return kernels.Polynomial(gamma=gamma, degree=degree, coef0=coef0)
        case ["laplacian", {"gamma": gamma}]:
            return kernels.Laplacian(gamma=gamma)
        case ["precomputed", {}]:
            return kernels.Precomputed()
    raise ValueError("its kernel is unknown")
