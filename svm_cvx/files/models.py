"""`save_model` and `load_model`. The keys written here are the file format: see docs/files.md."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from svm_cvx.certificate.report import Certificate, Residuals
from svm_cvx.errors import InvalidProblemError
from svm_cvx.estimator import CertifiedSVC
from svm_cvx.files.archive import read_archive, write_archive
from svm_cvx.files.dataset import Encoding
from svm_cvx.model import kernels
from svm_cvx.model.predictor import Predictor
from svm_cvx.pipeline.solution import Attempt, Solution

_KERNELS: dict[str, Any] = {
    "rbf": kernels.Gaussian,
    "poly": kernels.Polynomial,
    "laplacian": kernels.Laplacian,
    "precomputed": kernels.Precomputed,
}
_CLASSIFIER = (
    *("classes_", "class_weight_", "n_features_in_", "feature_names_in_", "shape_fit_"),
    *("support_", "n_support_", "dual_coef_", "support_vectors_", "_rows", "_sample_weight"),
)
_SCALER = ("mean_", "var_", "scale_", "n_samples_seen_", "n_features_in_", "feature_names_in_")
_SOLUTION = (
    *("w", "b", "alpha", "form", "solver", "solver_status", "seconds"),
    *("_margins", "_costs", "_kinked", "_reported"),
)
_PREDICTOR = ("classes", "columns", "feature_names", "weights", "b", "centre", "references")


def save_model(model: Any, path: str | Path) -> None:
    """Save a fitted `CertifiedSVC`, or a Pipeline of a StandardScaler and one.

    The file has no pickle in it, and replaces an earlier one only once it is complete. A model
    that holds Python code (a kernel function, constraints, a loss of your own) is refused.

    Examples
    --------
    >>> model = svm_cvx.CertifiedSVC().fit([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> svm_cvx.save_model(model, "line.svm")
    >>> svm_cvx.load_model("line.svm").predict([[4]])
    array([1])
    """
    steps = model.steps if isinstance(model, Pipeline) else [("", model)]
    classifier = steps[-1][1]
    scalers = [step for _, step in steps[:-1]]
    if not isinstance(classifier, CertifiedSVC) or [type(s) for s in scalers] not in (
        [],
        [StandardScaler],
    ):
        raise InvalidProblemError(
            "save_model takes a CertifiedSVC, alone or after a StandardScaler."
        )
    if not hasattr(classifier, "solutions_"):
        raise InvalidProblemError("The model is not fitted. Call fit before save_model.")
    parameters = classifier.get_params(deep=False)
    for name in ("kernel", "loss", "constraints"):
        if not isinstance(parameters[name], str | None):
            raise InvalidProblemError(
                f"The model's {name} is a Python callable or object, and a model file holds no "
                "code. Use pickle or cloudpickle for this model."
            )
    if isinstance(parameters["class_weight"], dict):  # JSON would turn the labels into text
        parameters["class_weight"] = list(parameters["class_weight"].items())
    content = {
        "steps": [name for name, _ in steps] if isinstance(model, Pipeline) else None,
        "scaler": [_pick(s, _SCALER) | {"parameters": s.get_params()} for s in scalers],
        "classifier": _pick(classifier, _CLASSIFIER) | {"parameters": parameters},
        "encoding": classifier._encoding and _describe_encoding(classifier._encoding),
        "solutions": [_describe(solution) for solution in classifier.solutions_],
    }
    try:
        write_archive(content, Path(path))
    except (OSError, InvalidProblemError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidProblemError(
            f"Cannot write {path}, and any earlier file is intact: {cause}"
        ) from error


def load_model(path: str | Path) -> Any:
    """Load what `save_model` or `svm-cvx fit` wrote: a `CertifiedSVC`, or a Pipeline ending in one.

    Its certificates are as recorded when it was fitted; `svm-cvx verify` recomputes them.

    Examples
    --------
    >>> svm_cvx.save_model(svm_cvx.CertifiedSVC(C=2).fit([[0], [1]], [0, 1]), "pair.svm")
    >>> svm_cvx.load_model("pair.svm")
    CertifiedSVC(C=2)
    """
    try:
        return _build(read_archive(Path(path)))
    except (InvalidProblemError, FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InvalidProblemError(
            f"Cannot load {path}: {getattr(error, 'strerror', error)}"
        ) from error
    except Exception as error:  # damage can surface as almost any error of zip, JSON or NumPy
        raise InvalidProblemError(
            f"Cannot load {path}: it is damaged, or is not an svm_cvx model file ({error})."
        ) from error


def _pick(source: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name.strip("_"): getattr(source, name) for name in names if hasattr(source, name)}


def _unpick(stored: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """Undo `_pick`. Only feature names may be absent."""
    wanted = [n for n in names if n != "feature_names_in_" or "feature_names_in" in stored]
    return {name: stored[name.strip("_")] for name in wanted}


def _describe_encoding(encoding: Encoding) -> dict[str, Any]:
    return asdict(encoding) | {"features": list(encoding.features.items())}


def _describe(solution: Solution) -> dict[str, Any]:
    predictor, proof = solution._predictor, solution.certificate
    kernel = predictor.kernel
    name = next((name for name, kind in _KERNELS.items() if type(kernel) is kind), None)
    return _pick(solution, _SOLUTION) | {
        "b_interval": solution.b_interval,
        "certificate": vars(proof),
        "attempts": [asdict(attempt) for attempt in solution.attempts],
        "predictor": _pick(predictor, _PREDICTOR) | {"kernel": name and [name, vars(kernel)]},
    }


def _solution(stored: dict[str, Any]) -> Solution:
    proof, kernel = stored["certificate"], stored["predictor"]["kernel"]
    proof |= {"kkt": Residuals(proof["kkt"]), "worst_rows": tuple(proof["worst_rows"])}
    scoring = _unpick(stored["predictor"], _PREDICTOR)
    scoring["feature_names"] = scoring["feature_names"] and tuple(scoring["feature_names"])
    return Solution(
        certificate=Certificate(**proof),
        attempts=tuple(Attempt(**attempt) for attempt in stored["attempts"]),
        b_interval=tuple(stored["b_interval"]),
        multipliers={},
        _predictor=Predictor(**scoring, kernel=kernel and _KERNELS[kernel[0]](**kernel[1])),
        **_unpick(stored, _SOLUTION),
    )


def _build(content: dict[str, Any]) -> Any:
    parameters, encoding = content["classifier"]["parameters"], content["encoding"]
    if isinstance(parameters["class_weight"], list):
        parameters["class_weight"] = dict(parameters["class_weight"])
    classifier = CertifiedSVC(**parameters)
    classifier.__dict__.update(_unpick(content["classifier"], _CLASSIFIER))
    classifier.shape_fit_ = tuple(classifier.shape_fit_)
    classifier.solutions_ = [_solution(stored) for stored in content["solutions"]]
    classifier._encoding = encoding and Encoding(
        **encoding | {"features": dict(encoding["features"])}
    )
    if not np.isfinite(classifier.intercept_).all():
        raise ValueError("an intercept is not finite")
    steps = [classifier]
    for stored in content["scaler"]:
        steps.insert(0, StandardScaler(**stored["parameters"]))
        steps[0].__dict__.update(_unpick(stored, _SCALER))
    return (
        Pipeline(list(zip(content["steps"], steps, strict=True)))
        if content["steps"]
        else classifier
    )
