"""Getting a command's data: from a file, a Dask cluster or the bundled demonstration."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from svm_cvx.cli.output import say
from svm_cvx.cli.progress import working
from svm_cvx.data import inputs
from svm_cvx.data.arrays import Matrix, is_lazy
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.files.dataset import Dataset, Encoding, ReadOptions, option
from svm_cvx.files.read import read_data

_CONSTANT = 1e-14  # a deviation below this share of the mean is only its rounding
_CONNECT_SECONDS = 10  # a mistyped address should fail soon


@contextmanager
def opened(
    path: Path | None,
    options: ReadOptions,
    scheduler: str | None = None,
    like: Any = None,
    *,
    task: str | None = None,
) -> Iterator[Dataset]:
    """Yield the data, and keep any Dask client open while it is used."""
    if path is None:
        yield _demonstration(_given(options) + (["scheduler"] if scheduler else []), task)
    elif scheduler is None:
        with working("Reading"):
            data = read_data(path, **vars(options), like=like)
        for note in data.notes:
            say(note, aside=True)
        yield data
    else:
        if not find_spec("distributed"):
            raise UnsupportedError('--scheduler needs Dask. Install svm_cvx with the extra "dask".')
        from svm_cvx.files.lazy import read_lazy_parquet

        with _connect(scheduler):
            yield read_lazy_parquet(path, options, like and model_encoding(like))


def named_columns(data: Dataset, names: list[str]) -> Matrix:
    """Return these features, in this order."""
    positions = {name: j for j, name in enumerate(data.feature_names)}
    if absent := [name for name in names if name not in positions]:
        raise InvalidProblemError(
            f"The file lacks the features {absent} that the model needs. Its last column is taken "
            "as the label."
        )
    return data.X[:, [positions[name] for name in names]]


def fit_scaler(X: Matrix) -> Any:
    """Return a StandardScaler for X. Sparse data is scaled but not centred, so it stays sparse."""
    from sklearn.preprocessing import StandardScaler

    if not is_lazy(X):
        return StandardScaler(with_mean=not sp.issparse(X)).fit(inputs.as_matrix(X))
    from svm_cvx.data.dask_graphs import column_moments

    scaler = StandardScaler().fit(np.zeros((1, X.shape[1])))
    scaler.mean_, scaler.var_ = column_moments(X)
    constant = np.sqrt(scaler.var_) <= _CONSTANT * np.abs(scaler.mean_)
    scaler.scale_ = np.where(constant, 1, np.sqrt(scaler.var_))
    scaler.n_samples_seen_ = X.shape[0]
    return scaler


def rescale(scaler: Any, X: Matrix) -> Matrix:
    """Apply a scaler, if there is one."""
    if scaler is None:
        return X
    if is_lazy(X):
        mean = scaler.mean_ if scaler.with_mean else 0.0
        scale = scaler.scale_ if scaler.with_std else 1.0
        return X.map_blocks(lambda block: (block - mean) / scale)
    return scaler.transform(X.toarray() if sp.issparse(X) and scaler.with_mean else X)


def split_model(model: Any) -> tuple[Any, Any]:
    """Return a saved model's scaler, or None, and its estimator."""
    steps = [step for _, step in model.steps] if hasattr(model, "steps") else [model]
    return steps[0] if len(steps) > 1 else None, steps[-1]


def model_encoding(model: Any) -> Any:
    """Return how a saved model's training file was read, or None if it was fitted in Python."""
    from svm_cvx.estimators.base import training_of

    _, estimator = split_model(model)
    return training_of(estimator).encoding


def _given(options: ReadOptions) -> list[str]:
    """Return the options that the user gave. Only the command itself asks for no label."""
    return [name for name in options.given() if name != "label" or options.label is not False]


def _demonstration(given: list[str], task: str | None) -> Dataset:
    from sklearn.datasets import load_breast_cancer, load_diabetes

    if given:
        raise InvalidProblemError(f"{option(given[0])} needs a FILE to apply to.")
    name = "diabetes" if task == "regress" else "breast cancer"
    say(f"No FILE given: using scikit-learn's {name} data, standardised.", aside=True)
    bundle = load_diabetes() if task == "regress" else load_breast_cancer()
    X = rescale(fit_scaler(bundle.data), bundle.data)
    encoding = Encoding(features=dict.fromkeys(bundle.feature_names))
    return Dataset(X=X, y=bundle.target, rows=None, notes=(), _encoding=encoding)


def _connect(scheduler: str) -> Any:
    import dask
    from distributed import Client

    if scheduler == "threads":
        return dask.config.set(scheduler="threads")
    try:
        return Client(scheduler, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InvalidProblemError(
            f"Cannot reach a Dask scheduler at {scheduler}: {error}"
        ) from error
