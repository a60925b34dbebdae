"""The soak's regression, nu and one-class problems. Each is a function of its seed alone."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.random import Generator
from soak_problems import Case, blobs, hostile, kernel_arguments, pick, small_shape

from svm_cvx import NuSVCProblem, NuSVRProblem, OneClassProblem, SVRProblem

_LOSSES = ("epsilon_insensitive", "epsilon_insensitive", "squared_epsilon_insensitive")


def make_case(seed: int) -> tuple[str, Case]:
    """Return the family's name and the problem."""
    family = _SCHEDULE[seed % len(_SCHEDULE)]
    return family, FAMILIES[family][0](np.random.default_rng(seed))


def _weights(rng: Generator, n: int) -> Any:
    weights = rng.lognormal(0, 2, n) * ((rng.random(n) < 0.8) | (np.arange(n) < 2))
    return pick(rng, None, None, weights)


def _targets(rng: Generator, X: Any) -> tuple[Any, float]:
    """Return targets with ties, outliers, units and an offset, and their unit."""
    n, d = X.shape
    y = X @ rng.normal(size=d) / math.sqrt(d) + pick(rng, 1, 1, 0.1, 0.01) * rng.standard_t(3, n)
    if rng.random() < 0.15:
        y = y.round()
    if rng.random() < 0.1:
        y[rng.integers(n)] *= 1e4
    if rng.random() < 0.03:
        y[:] = y[0]
    unit = 10 ** (rng.uniform(-1, 1) * pick(rng, 0, 1, 6))
    offset = pick(rng, 0, 0, 1, -1) * 10 ** rng.uniform(0, 9)
    return unit * (y + offset), unit


def _tube(rng: Generator, n: int, unit: float) -> dict[str, Any]:
    loss = pick(rng, *_LOSSES)
    return {
        "C": 10 ** rng.uniform(-3, 3) * (1 if "squared" in loss else pick(rng, unit, unit, 1)),
        "epsilon": unit * pick(rng, 0, 0.1, 0.1, 1, 30),
        "quantile": pick(rng, 0.5, 0.5, rng.uniform(0.01, 0.99)),
        "loss": loss,
        "fit_intercept": bool(rng.random() < 0.8),
        "sample_weight": _weights(rng, n),
    }


def _shape(rng: Generator, long: bool) -> tuple[int, int]:
    return (int(rng.integers(300, 1_200)), int(rng.integers(1, 6))) if long else small_shape(rng)


def _features(rng: Generator, kernel: bool) -> dict[str, Any]:
    return kernel_arguments(rng) if kernel else {"kernel": "linear"}


def _options(rng: Generator, long: bool) -> dict[str, Any]:
    """Name the collapse for a long table, and sometimes a solver or a form."""
    if long:
        return {"reduce": True} | pick(rng, {}, {}, {"solver": "clarabel"})
    named = {"solver": "clarabel", "form": pick(rng, "primal", "hinge", "dual")}
    return pick(rng, *[{}] * 9, named)


def _regression(
    rng: Generator, *, kernel: bool = False, l1: bool = False, long: bool = False
) -> Case:
    X = rng.normal(size=_shape(rng, long))
    y, unit = _targets(rng, X)
    model = _tube(rng, len(y), unit) | _features(rng, kernel)
    if l1:
        model["l1_ratio"] = pick(rng, 0.1, 0.7, 1.0, 1.0)
    if long:
        model["loss"] = "epsilon_insensitive"
    return Case(kind=SVRProblem, X=hostile(rng, X), y=y, model=model, options=_options(rng, long))


def _on_dask(rng: Generator) -> Case:
    case = _regression(rng, long=True, l1=rng.random() < 0.2)
    X = case.X if isinstance(case.X, np.ndarray) else case.X.toarray()
    model = case.model | {"loss": pick(rng, *_LOSSES)}
    return replace(case, X=X, model=model, options={}, chunk_rows=len(X) // 2 + 1)


def _constrained(rng: Generator) -> Case:
    """Affine constraints that a known point meets with room to spare."""
    X = rng.normal(size=small_shape(rng))
    y, unit = _targets(rng, X)
    model = _tube(rng, len(y), unit)
    G = rng.normal(size=(int(rng.integers(1, 4)), X.shape[1]))
    on_b = rng.normal(size=len(G)) * (model["fit_intercept"] and rng.random() < 0.4)
    h = on_b * np.median(y) + unit * rng.uniform(0.01, 1, len(G))
    model["constraints"] = lambda w, b: [G @ w + on_b * b <= h]
    return Case(kind=SVRProblem, X=hostile(rng, X), y=y, model=model)


def _penalised(rng: Generator) -> Case:
    X = rng.normal(size=small_shape(rng))
    y, unit = _targets(rng, X)
    strength = unit * 10 ** rng.uniform(-2, 2)
    middle = float(np.median(y))
    penalty = pick(
        rng,
        lambda w, b: strength * cp.norm(w),
        lambda w, b: strength * cp.norm(w - unit, "inf"),
        lambda w, b: cp.sum_squares(w - unit) + strength * cp.abs(b - middle),
    )
    model = _tube(rng, len(y), unit) | {"penalty": penalty}
    X = hostile(rng, X) if rng.random() < 0.5 else X
    return Case(kind=SVRProblem, X=X, y=y, model=model, plain_penalty=penalty)


def _nu(rng: Generator, largest: float = 1.0) -> float:
    return largest * pick(rng, 1.0, 0.5, *rng.uniform(0.2, 1, 3), 10 ** rng.uniform(-3, 0))


def _nu_model(rng: Generator, kind: Any, *, kernel: bool = False, long: bool = False) -> Case:
    n, d = _shape(rng, long)
    weights = _weights(rng, n)
    model = {"sample_weight": weights, "nu": _nu(rng)} | _features(rng, kernel)
    X, y = blobs(rng, n, d, pick(rng, 0.5, 1, 5))
    if kind is NuSVCProblem:
        totals = np.bincount(y > 0, weights)
        model["nu"] = min(_nu(rng, 2 * totals.min() / totals.sum()), 1.0)
    elif kind is NuSVRProblem:
        y, unit = _targets(rng, X)
        model["C"] = 10 ** rng.uniform(-3, 3) * pick(rng, unit, unit, 1)
    else:
        X, y = X + pick(rng, 0, 2, 2, 10), None
    return Case(kind=kind, X=hostile(rng, X), y=y, model=model, options=_options(rng, long))


def _nu_collapse(rng: Generator) -> Case:
    return _nu_model(rng, pick(rng, NuSVCProblem, NuSVRProblem, OneClassProblem), long=True)


# Each family's maker, and how many of a hundred problems it gives.
FAMILIES: dict[str, tuple[Callable[[Generator], Case], int]] = {
    "regression": (_regression, 13),
    "regression, l1": (partial(_regression, l1=True), 7),
    "regression, kernel": (partial(_regression, kernel=True), 11),
    "regression, constraints": (_constrained, 6),
    "regression, own penalty": (_penalised, 4),
    "regression, collapse": (partial(_regression, long=True), 4),
    "regression, Dask": (_on_dask, 1),
    "nu-SVC": (partial(_nu_model, kind=NuSVCProblem), 8),
    "nu-SVC, kernel": (partial(_nu_model, kind=NuSVCProblem, kernel=True), 8),
    "nu-SVR": (partial(_nu_model, kind=NuSVRProblem), 8),
    "nu-SVR, kernel": (partial(_nu_model, kind=NuSVRProblem, kernel=True), 8),
    "one class": (partial(_nu_model, kind=OneClassProblem), 8),
    "one class, kernel": (partial(_nu_model, kind=OneClassProblem, kernel=True), 8),
    "nu models, collapse": (_nu_collapse, 6),
}
_SCHEDULE = [name for name, (_, count) in FAMILIES.items() for _ in range(count)]
