"""`save_model` and `load_model`."""

from pathlib import Path
from typing import Any

from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.archive import read_archive, write_archive
from svm_cvx.files.schema.model_file import build_model, describe_model
from svm_cvx.files.steps import steps_of


def save_model(model: Any, path: str | Path) -> None:
    """Save a fitted estimator of this package, or a Pipeline that ends in one.

    Before it may stand a `SimpleImputer` that fills in means, one of scikit-learn's column-wise
    scalers, or both. A `CalibratedClassifierCV(..., ensemble=False)` may stand around them.

    The file has no pickle in it, and replaces an earlier one only once it is complete. A model
    that holds Python code (a kernel, constraints, a penalty or a loss of your own) is refused.
    A kernel model's file holds its support vectors, and a linear model's holds no row of X.

    Examples
    --------
    >>> model = svm_cvx.CertifiedSVC().fit([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> svm_cvx.save_model(model, "line.svm")
    >>> svm_cvx.load_model("line.svm").predict([[4]])
    array([1])
    """
    steps = steps_of(model, "save_model")
    parameters = steps.estimator.get_params(deep=False)
    for name in ("kernel", "loss", "constraints", "penalty"):
        if not isinstance(parameters.get(name), str | None):
            raise InvalidProblemError(
                f"The model's {name} is a Python callable or object, and a model file holds no "
                "code. Use pickle or cloudpickle for this model."
            )
    try:
        write_archive(describe_model(steps), Path(path))
    except (OSError, InvalidProblemError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidProblemError(
            f"Cannot write {path}, and any earlier file is intact: {cause}"
        ) from error


def load_model(path: str | Path) -> Any:
    """Load what `save_model` or `svm-cvx fit` wrote: an estimator, or a Pipeline ending in one.

    Its certificates are as recorded when it was fitted; `svm-cvx verify` recomputes them.

    Examples
    --------
    >>> svm_cvx.save_model(svm_cvx.CertifiedSVC(C=2).fit([[0], [1]], [0, 1]), "pair.svm")
    >>> svm_cvx.load_model("pair.svm")
    CertifiedSVC(C=2)
    """
    try:
        return build_model(read_archive(Path(path)))
    except (InvalidProblemError, FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InvalidProblemError(
            f"Cannot load {path}: {getattr(error, 'strerror', error)}"
        ) from error
    except Exception as error:  # damage can surface as almost any error of zip, JSON or NumPy
        raise InvalidProblemError(
            f"Cannot load {path}: it is damaged, or is not an svm_cvx model file ({error})."
        ) from error
