"""Getting a command's data: from a file, a Dask cluster or the bundled demonstration."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from svm_cvx.cli import tasks
from svm_cvx.cli.options import ColumnOptions, FileOptions, ModelOptions, read_options
from svm_cvx.cli.output import say, working
from svm_cvx.cli.wording import in_flags
from svm_cvx.data.arrays import Matrix
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.files.tables.dataset import Dataset, Encoding, Known, ReadOptions
from svm_cvx.files.tables.read import read_file

_CONNECT_SECONDS = 10  # a mistyped address should fail soon


def opened_for(
    model: ModelOptions,
    path: Path | None,
    columns: ColumnOptions,
    layout: FileOptions,
    scheduler: str | None = None,
    *,
    group: str | None = None,
) -> AbstractContextManager[Dataset]:
    """Open the training data of a model that the options state."""
    options = tasks.for_task(model, replace(read_options(columns, layout), group=group))
    if path is None:
        given = _given(options) + (["scheduler"] if scheduler else [])
        return nullcontext(_demonstration(given, model.task))
    return opened(path, options, Known(precomputed=model.kernel == "precomputed"), scheduler)


def options_for(known: Known, layout: FileOptions) -> ReadOptions:
    """Return how to read a file for a saved model, which imputes if it did so in training."""
    options = read_options(layout)
    imputes = "missing" not in layout.typed and known.means is not None
    return replace(options, missing="impute") if imputes else options


@contextmanager
def opened(
    path: Path, options: ReadOptions, known: Known, scheduler: str | None = None
) -> Iterator[Dataset]:
    """Yield the data, and keep any Dask client open while it is used."""
    with nullcontext() if scheduler is None else _connect(scheduler):
        if scheduler is None:
            with working("Reading"):
                data = read_file(path, options, known)
        else:
            from svm_cvx.files.tables.parquet import read_lazy_parquet

            data = read_lazy_parquet(path, options, known)
        for note in data.notes:
            say(in_flags(note), aside=True)
        yield data


def named_columns(data: Dataset, names: list[str]) -> Matrix:
    """Return these features, in this order."""
    positions = {name: j for j, name in enumerate(data.feature_names)}
    if absent := [name for name in names if name not in positions]:
        raise InvalidProblemError(
            f"The file lacks the features {absent} that the model needs. Its last column is taken "
            "as the label."
        )
    return data.X[:, [positions[name] for name in names]]


def _given(options: ReadOptions) -> list[str]:
    """Return the options that the user gave. Only the command itself asks for no label."""
    return [name for name in options.given() if name != "label" or options.label is not False]


def _demonstration(given: list[str], task: str | None) -> Dataset:
    from sklearn.datasets import load_breast_cancer, load_diabetes
    from sklearn.preprocessing import StandardScaler

    if given:
        raise InvalidProblemError(f"The argument {given[0]} needs a FILE to apply to.")
    name = "diabetes" if task == "regress" else "breast cancer"
    say(f"No FILE given: using scikit-learn's {name} data, standardised.", aside=True)
    bundle = load_diabetes() if task == "regress" else load_breast_cancer()
    X = StandardScaler().fit_transform(bundle.data)
    encoding = Encoding(features=dict.fromkeys(bundle.feature_names))
    return Dataset(X=X, y=bundle.target, rows=None, notes=(), _encoding=encoding)


def _connect(scheduler: str) -> Any:
    if not find_spec("distributed"):
        raise UnsupportedError('--scheduler needs Dask. Install svm_cvx with the extra "dask".')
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
