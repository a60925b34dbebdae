"""The benchmark's data: generated, bundled with scikit-learn, or read from $SVM_CVX_DATA."""

import gzip
import os
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize, scale

import svm_cvx

_TABLES = {"magic": "csv/magic04.data.gz", "skin": "csv/Skin_NonSkin.txt.gz"}
_BUNDLED = {
    "iris": load_iris,
    "wine": load_wine,
    "cancer": load_breast_cancer,
    "digits": load_digits,
}
_DEBIAN_FASHION = "/usr/share/datasets/fashion-mnist"  # from the package dataset-fashion-mnist


def is_available(name: str) -> bool:
    """Say whether this data set is generated, bundled, or in a folder that is there."""
    if name.startswith("fashion"):
        return _fashion_folder().is_dir()
    needs_no_file = name in _BUNDLED or name.startswith(
        ("gaussian", "cancer", "classes", "embeddings")
    )
    return needs_no_file or "SVM_CVX_DATA" in os.environ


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
    if name.startswith("shuttle-"):  # one class against the rest, on the raw columns
        data = svm_cvx.read_data(folder / "csv/shuttle.csv.gz")
        return np.ascontiguousarray(data.X), np.where(data.y == name.split("-")[1], 1.0, -1.0)
    data = svm_cvx.read_data(folder / _TABLES.get(name, f"libsvm/{name.removesuffix('-raw')}.gz"))
    X, y = data.X, np.asarray(data.y)
    if name == "colon-cancer":
        X = np.ascontiguousarray(scale(X.toarray()))
    if name in _TABLES:
        X = np.ascontiguousarray(scale(X))
    if name == "news20":
        X = TfidfTransformer().fit_transform(X).sorted_indices()
    if name.startswith("news20"):
        y = y <= 10
    return X, np.where(y == np.unique(y)[1], 1.0, -1.0)


def load_everyday(name: str) -> tuple[Any, Any]:
    """Return standardised rows, unless they are sparse, and all their classes as numbers.

    letter-2000 is the first rows, and skin-100000 and spam-2000 are seeded samples, since those two
    files are sorted by class. classes-100 has five rows each.
    """
    if name.startswith("gaussian") or name in ("magic", "a9a", "w8a"):
        return load(name)
    name, _, count = name.partition("-")
    if name == "classes":
        y = np.arange(int(count)).repeat(5)
        return np.random.default_rng(0).standard_normal((len(y), 10)), y
    if name == "skin":
        X, y = load(name)
        rows = np.random.default_rng(0).permutation(len(y))[: int(count)]
        return X[rows], y[rows]
    if name in _BUNDLED:
        X, y = _BUNDLED[name](return_X_y=True)
    elif name == "fashion":
        X, y = _fashion()
    elif name == "svmguide1":
        data = svm_cvx.read_data(Path(os.environ["SVM_CVX_DATA"], "libsvm/svmguide1.gz"))
        X, y = data.X.toarray(), data.y
    else:
        data = svm_cvx.read_data(Path(os.environ["SVM_CVX_DATA"], f"csv/{name}.csv.gz"))
        rows = np.arange(len(data.y))
        if name == "spam" and count:
            rows = np.random.default_rng(0).permutation(rows)
        rows = rows[: int(count) if count else None]
        X, y = data.X[rows], data.y[rows]
    _, labels = np.unique(y, return_inverse=True)
    return np.ascontiguousarray(scale(X.astype(float))), labels


def load_classes(name: str) -> tuple[Any, Any]:
    """Return rows as people give them to `LinearSVC`, and all their classes.

    news20 is tf-idf and news20-raw word counts, fashion-pixels has entries from 0 to 1, and
    embeddings-10000 is generated.
    """
    if name.startswith("embeddings"):
        return _embeddings(int(name.split("-")[1]))
    if name == "fashion-pixels":
        X, y = _fashion()
        return X / 255, y
    if not name.startswith("news20"):
        return load_everyday(name)
    data = svm_cvx.read_data(Path(os.environ["SVM_CVX_DATA"], "libsvm/news20.gz"))
    X = data.X if name == "news20-raw" else TfidfTransformer().fit_transform(data.X)
    X = sp.csr_array(X.sorted_indices())
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)  # for LIBLINEAR
    return X, np.asarray(data.y)


def _embeddings(n: int, d: int = 768, classes: int = 100) -> tuple[Any, Any]:
    """Unit rows in float32 that share one direction, and whose variances fall as 1 / rank."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=n)
    rotation = np.linalg.qr(rng.normal(size=(d, d)))[0]
    means = 0.35 * rng.normal(size=(classes, d)) + 0.6 * rng.normal(size=d)
    X = (means[y] + rng.normal(size=(n, d))) / np.sqrt(np.arange(1, d + 1)) @ rotation
    return normalize(X).astype(np.float32), y


def load_family(name: str) -> tuple[Any, Any]:
    """Return standardised rows, and labels or standardised targets.

    diamonds-10000 is a seeded sample of that many rows, and diamonds-dollars keeps its prices.
    """
    if name in ("svmguide1", "cancer"):
        return load_everyday(name)
    name, _, variant = name.partition("-")
    if name == "gaussian":
        X, signs = load(f"gaussian-{variant}")
        return X, scale(X[:, 0] + signs)
    data = svm_cvx.read_data(Path(os.environ["SVM_CVX_DATA"], f"csv/{name}.csv.gz"))
    X, y = data.X, data.y.astype(float)
    if variant.isdecimal():
        rows = np.random.default_rng(0).permutation(len(y))[: int(variant)]
        X, y = X[rows], y[rows]
    return np.ascontiguousarray(scale(X)), y if variant == "dollars" else scale(y)


def _fashion() -> tuple[Any, Any]:
    y = _read_idx("t10k-labels-idx1-ubyte.gz", header_bytes=8)
    return _read_idx("t10k-images-idx3-ubyte.gz", header_bytes=16).reshape(len(y), -1), y


def _fashion_folder() -> Path:
    return Path(os.environ.get("FASHION_MNIST", _DEBIAN_FASHION))


def _read_idx(name: str, *, header_bytes: int) -> Any:
    content = gzip.decompress((_fashion_folder() / name).read_bytes())
    return np.frombuffer(content, np.uint8, offset=header_bytes)
