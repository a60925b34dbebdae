"""A solution, its certificate and its attempts as plain data, and back."""

from typing import Any

import numpy as np

from svm_cvx.core.scoring import INLIER_LABELS, Predictor
from svm_cvx.core.solution import (
    Attempt,
    BoundaryView,
    Certificate,
    JointView,
    Record,
    Residuals,
    RowView,
    Solution,
    TubeView,
    Vicinity,
    answer_of,
    joint_coefficients,
    record_of,
    rows_with_alpha,
)
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array
from svm_cvx.kernels import functions as kernels
from svm_cvx.kernels.monomials import monomials_of

Entry = dict[str, Any]

UNKNOWN = -2  # in the place of a row's label, if a release that kept none first stored the model

_NO_INTERCEPT = {"b": [0.0, 0.0]}  # one object, which the pickle of many classes holds once

# These keys are public attributes, and so have the same names in the objects.
_CERTIFICATE = (
    *("primal_objective", "dual_objective", "relative_gap", "holds"),
    *("w_distance_bound", "independent", "tol"),
)
_ATTEMPT = (
    *("form", "solver", "status", "solver_status", "relative_gap", "rows", "seconds"),
    *("unit_scale", "solver_gap", "iterations", "polished", "extras"),
)
# By the name in a file: the class, and its parameters.
_KERNELS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "rbf": (kernels.Gaussian, ("gamma",)),
    "poly": (kernels.Polynomial, ("gamma", "degree", "coef0")),
    "laplacian": (kernels.Laplacian, ("gamma",)),
    "precomputed": (kernels.Precomputed, ()),
    "function": (kernels.Function, ("function",)),
}


def describe_certificate(certificate: Certificate) -> Entry:
    """Return its entry."""
    attributes = vars(certificate)
    return {name: attributes[name] for name in _CERTIFICATE} | {
        "kkt": dict(certificate.kkt),
        "worst_rows": list(certificate.worst_rows),
        **({"diagonal_shift": shift} if (shift := certificate.diagonal_shift) else {}),
        "exact": attributes["_exact"],
        "has_bounds": attributes["_has_bounds"],
    }


def build_certificate(entry: Entry) -> Certificate:
    """Return the certificate of an entry."""
    return Certificate(
        **{name: entry[name] for name in _CERTIFICATE},
        kkt=Residuals(entry["kkt"]),
        diagonal_shift=entry.get("diagonal_shift", 0.0),
        worst_rows=tuple(entry["worst_rows"]),
        _exact=entry["exact"],
        _has_bounds=entry.get("has_bounds", True),
    )


def describe_attempt(attempt: Attempt) -> Entry:
    """Return its entry."""
    return {name: getattr(attempt, name) for name in _ATTEMPT}


def build_attempt(entry: Entry) -> Attempt:
    """Return the attempt of an entry."""
    return Attempt(**{name: entry[name] for name in _ATTEMPT})


def describe_solution(solution: Solution) -> Entry:
    """Return its entry, which holds all that it needs. Vectors on Dask are brought into memory."""
    record = record_of(solution)
    view = record.view
    sources = [(a.form, a.solver, a.solver_status) for a in solution.attempts]
    return {
        **_describe_rows(record),
        **_describe_features(record.predictor, solution.alpha),
        "costs": np.asarray(record.costs),
        "piecewise_linear": record.piecewise_linear,
        "w": answer_of(solution).w,
        "b": solution.b,
        "alpha": np.asarray(solution.alpha),
        "rho": None if isinstance(view, BoundaryView) else view.rho,
        "margins": _in_memory(record.margins),
        "slack": record.slack,
        "known": record.known,
        "multipliers": dict(solution.multipliers),
        "b_interval": list(solution.b_interval),
        "vicinity": _describe_vicinity(record.vicinity),
        "certificate": describe_certificate(solution.certificate),
        "attempts": list(map(describe_attempt, solution.attempts)),
        "chosen": sources.index((solution.form, solution.solver, solution.solver_status)),
        "reported": record.reported,
        "advice": record.advice,
        "seconds": solution.seconds,
        "history": solution.history,
    }


def build_solution(entry: Entry) -> Solution:
    """Return the solution of an entry."""
    alpha = entry["alpha"]
    by_row = (vector for vector in (entry["margins"], entry["costs"]) if vector is not None)
    if any(np.shape(vector) != alpha.shape[:1] for vector in by_row):
        raise ValueError("its vectors differ in length")
    signs = _signs(entry)
    used = rows_with_alpha(alpha)
    if alpha.ndim == 2:
        weights = joint_coefficients(alpha[used], entry["labels"][used])
    else:
        weights = alpha[used] * signs[used]
    attempts = tuple(map(build_attempt, entry["attempts"]))
    chosen = attempts[entry["chosen"]]
    low, high = entry["b_interval"]
    return Solution(
        w=entry["w"] if entry["kernel"] is None else None,
        b=entry["b"],
        alpha=alpha,
        certificate=build_certificate(entry["certificate"]),
        form=chosen.form,
        solver=chosen.solver,
        solver_status=chosen.solver_status,
        attempts=attempts,
        seconds=entry["seconds"],
        b_interval=(low, high),
        multipliers=entry["multipliers"],
        history=entry["history"],
        _record=Record(
            margins=entry["margins"],
            costs=entry["costs"],
            signs=signs,
            piecewise_linear=entry["piecewise_linear"],
            predictor=build_predictor(entry, used, weights),
            reported=entry["reported"],
            advice=entry["advice"],
            view=_build_view(entry),
            vicinity=_build_vicinity(entry),
            known=entry["known"],
            slack=entry["slack"],
        ),
    )


def _describe_vicinity(vicinity: Vicinity) -> Entry:
    """A key is left out if nothing is proved. Under L1 few weights stay open, so those stand."""
    if not vicinity.b.any() and vicinity.w is None and vicinity.zero_weights is None:
        return _NO_INTERCEPT
    entry = {
        key: ends.tolist()
        for key in ("b", "rho")
        if np.isfinite(ends := getattr(vicinity, key)).any()
    }
    if vicinity.w is not None:
        entry["w"] = vicinity.w
    if vicinity.zero_weights is not None:
        entry["open_weights"] = np.flatnonzero(~vicinity.zero_weights)
    return entry


def _build_vicinity(solution: Entry) -> Vicinity:
    entry = solution.get("vicinity", {})  # which earlier releases did not prove
    vicinity = Vicinity(
        **{key: np.array(entry[key], float) for key in ("b", "rho", "w") if key in entry}
    )
    if "open_weights" not in entry:
        return vicinity
    is_zero = np.ones(len(solution["w"]), bool)
    is_zero[entry["open_weights"]] = False
    return vicinity._replace(zero_weights=is_zero)


def _in_memory(vector: Any) -> Array | None:
    return None if vector is None else np.asarray(vector)


def _describe_rows(record: Record) -> Entry:
    """Classes have labels, regression has a tube, and one class has neither."""
    view = record.view
    entry: Entry = {"classes": None, "labels": None, "tube": None}
    if isinstance(view, TubeView):
        sizes = {"epsilon": view.epsilon, "quantile": view.quantile, "spread": view.spread}
        return entry | {"tube": {"targets": _in_memory(view.y), **sizes}}
    if isinstance(view, BoundaryView):
        return entry
    if isinstance(view, JointView):
        return entry | {"classes": record.predictor.classes, "labels": view.labels}
    signs = np.asarray(record.signs)
    labels = np.where(signs == 0, UNKNOWN, signs > 0).astype(np.int8)
    return entry | {"classes": record.predictor.classes, "labels": labels}


def _describe_features(predictor: Predictor, alpha: Array) -> Entry:
    kernel = predictor.monomials.kernel if predictor.monomials else predictor.kernel
    centre = predictor.centre if predictor.centre.any() else None
    names = predictor.feature_names
    vectors = None if isinstance(kernel, kernels.Precomputed) else predictor.references
    further = {}
    if vectors is not None and (own := len(rows_with_alpha(alpha))) < len(predictor.weights):
        further = {"further": {"vectors": vectors[own:], "weights": predictor.weights[own:]}}
        vectors = vectors[:own]
    return further | {
        "columns": predictor.columns,
        "column_names": None if names is None else list(names),
        "kernel": None if kernel is None else _describe_kernel(kernel),
        "centre": kernel.centre if isinstance(kernel, kernels.Gaussian) else centre,
        "vectors": vectors,
    }


def _describe_kernel(kernel: kernels.Kernel) -> Entry:
    name = next(name for name, (kind, _) in _KERNELS.items() if isinstance(kernel, kind))
    _, parameters = _KERNELS[name]
    return {"name": name} | {parameter: getattr(kernel, parameter) for parameter in parameters}


def _signs(entry: Entry) -> Array:
    labels = entry["labels"]
    if labels is None or entry["alpha"].ndim == 2:
        return np.ones(len(entry["alpha"]))
    return np.where(labels == UNKNOWN, 0.0, 2.0 * labels - 1.0)


def _build_view(entry: Entry) -> RowView:
    if tube := entry["tube"]:
        sizes = {name: tube[name] for name in ("epsilon", "quantile", "spread")}
        return TubeView(y=tube["targets"], **sizes)
    if entry["classes"] is None:
        return BoundaryView(rho=-entry["b"])
    if entry["alpha"].ndim == 2:
        return JointView(labels=entry["labels"])
    return RowView(rho=entry["rho"])


def build_predictor(entry: Entry, used: Any, weights: Any) -> Predictor:
    """Return the predictor of an entry. A kernel's has these weights, on the rows `used`."""
    columns = entry["columns"]
    names = entry["column_names"]
    is_one_class = entry["classes"] is None and entry["tube"] is None
    shared: dict[str, Any] = {
        "classes": INLIER_LABELS if is_one_class else entry["classes"],
        "columns": columns,
        "feature_names": None if names is None else tuple(names),
        "b": entry["b"],
    }
    kernel = None if entry["kernel"] is None else _build_kernel(entry["kernel"], entry["centre"])
    if kernel and entry["w"] is None:
        references = used
        if not isinstance(kernel, kernels.Precomputed):
            references = inputs.as_matrix(entry["vectors"])
            if references.shape != (len(used), columns):
                raise ValueError("its support vectors are not those of its alpha")
        if further := entry.get("further"):
            weights = np.append(weights, further["weights"])
            references = arrays.stack([references, further["vectors"]])
        return Predictor(
            weights=weights,
            centre=np.zeros(columns),
            kernel=kernel,
            references=references,
            **shared,
        )

    monomials = monomials_of(kernel, columns)
    width = monomials.count if monomials else columns
    if np.shape(entry["w"]) != (*np.shape(entry["b"]), width) or (kernel and not monomials):
        raise ValueError("its weights are not those of its features")
    centre = np.zeros(width) if entry["centre"] is None else entry["centre"]
    return Predictor(weights=entry["w"], centre=centre, monomials=monomials, **shared)


def _build_kernel(entry: Entry, centre: Array | None) -> kernels.Kernel:
    kind, parameters = _KERNELS[entry["name"]]
    arguments = {parameter: entry[parameter] for parameter in parameters}
    if kind is kernels.Gaussian:
        arguments["centre"] = centre
    return kind(**arguments)  # type: ignore[no-any-return]
