"""The benchmark's data: generated, bundled with scikit-learn, or read from $SVM_CVX_DATA."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import scale

import svm_cvx

_TABLES = {"magic": "csv/magic04.data.gz", "skin": "csv/Skin_NonSkin.txt.gz"}


def needs_files(name: str) -> bool:
    """Say whether this data set comes from the data folder."""
    return not name.startswith(("gaussian", "cancer"))


def gaussian(n: int, d: int, seed: Any = 0) -> tuple[Any, Any]:
    """Two overlapping unit Gaussians whose means are 2 apart."""
    rng = np.random.default_rng(seed)
    y = rng.choice([-1.0, 1.0], n)
    X = rng.standard_normal((n, d))
    X += y[:, None] / np.sqrt(d)
    return X, y


def load(name: str) -> tuple[Any, Any]:
    """Return X and labels of -1 and +1. Generated data is named like gaussian-20000x50."""
    if name.startswith("gaussian"):
        n, d = map(int, name.split("-")[1].split("x"))
        return gaussian(n, d)
    if name.startswith("cancer"):
        X, y = load_breast_cancer(return_X_y=True)
        return X if name == "cancer-raw" else scale(X), 2.0 * y - 1
    folder = Path(os.environ["SVM_CVX_DATA"])
    if name.startswith("n60"):
        table = np.loadtxt(folder / "zero-one" / name, skiprows=2)
        return table[:, 1:], table[:, 0]
    data = svm_cvx.read_data(folder / _TABLES.get(name, f"libsvm/{name}.gz"))
    X, y = data.X, np.asarray(data.y)
    if name in _TABLES:
        X = np.ascontiguousarray(scale(X))
    if name == "news20":
        X, y = TfidfTransformer().fit_transform(X).sorted_indices(), y <= 10
    return X, np.where(y == np.unique(y)[1], 1.0, -1.0)
