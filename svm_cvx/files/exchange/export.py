"""`export_model`."""

import warnings
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from svm_cvx.data import inputs
from svm_cvx.errors import InvalidProblemError, UncertifiedWarning, UnsupportedError
from svm_cvx.files.exchange import libsvm_writing
from svm_cvx.files.models.steps import Steps, steps_of
from svm_cvx.files.replacing import replacing
from svm_cvx.solving.advice import warn_if_uncertified


def export_model(model: Any, path: str | Path, *, format: str) -> list[Path]:
    """Write a fitted model for another system, and return the files that were written.

    What the format cannot hold is refused, and no file is then touched. The certificate stays
    behind, so keep the model itself with `save_model`.

    Parameters
    ----------
    model
        An estimator of this package, or a Pipeline as `save_model` takes it.
    path : str or Path
    format : "libsvm" or "onnx"
        LIBSVM's model file has any scaling beside it in a range file for `svm-scale`, whose name
        is `path` with ".range" added. That of an earlier export is removed if this one has none.
        ONNX has all steps inside, and needs the extra "onnx".

    Examples
    --------
    >>> model = svm_cvx.CertifiedSVC().fit([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> [file] = svm_cvx.export_model(model, "line.model", format="libsvm")
    >>> file.read_text().splitlines()[:2]
    ['svm_type c_svc', 'kernel_type linear']
    """
    inputs.require_among("format", format, ("libsvm", "onnx"))
    steps = steps_of(model, "export_model")
    contents = (_for_libsvm if format == "libsvm" else _for_onnx)(steps, Path(path))
    if steps.estimator.fit_status_:
        solutions = getattr(steps.estimator, "solutions_", ())
        if not solutions:  # it was saved without its proof, or its coefficients were changed
            warnings.warn("The model is not certified.", UncertifiedWarning, stacklevel=2)
        for solution in solutions:
            warn_if_uncertified(solution, stacklevel=3)
    ranges = range_path(Path(path))
    try:
        is_stale = ranges not in contents and _is_of_an_earlier_export(ranges, Path(path))
        with ExitStack() as stack:
            for target, content in contents.items():
                stack.enter_context(replacing(target)).write(content)
        if is_stale:
            ranges.unlink()
    except OSError as error:
        raise InvalidProblemError(f"Cannot write {path}: {error.strerror}") from error
    return list(contents)


def range_path(path: Path) -> Path:
    """Return where the scaling of the LIBSVM model at `path` is written."""
    return Path(f"{path}.range")


def _is_of_an_earlier_export(ranges: Path, model: Path) -> bool:
    """Tell our own range file from one that the user made with svm-scale, and needs."""
    if not (model.is_file() and ranges.is_file()):
        return False
    return libsvm_writing.is_our_range_text(ranges.read_text(encoding="latin-1"))


def _for_libsvm(steps: Steps, path: Path) -> dict[Path, bytes]:
    expansion = libsvm_writing.expansion_of(steps)
    texts = {path: libsvm_writing.model_text(expansion, libsvm_writing.first_index_of(steps))}
    if steps.scaler:
        texts[range_path(path)] = libsvm_writing.range_text(steps)
    return {target: text.encode() for target, text in texts.items()}


def _for_onnx(steps: Steps, path: Path) -> dict[Path, bytes]:
    try:
        import_module("skl2onnx")  # which imports onnx, and fails beside some scikit-learn releases
    except ImportError as error:
        raise UnsupportedError(
            f"ONNX needs skl2onnx, which could not be imported: {error}. Install svm_cvx with the "
            'extra "onnx", which chooses versions that work together.'
        ) from error
    from svm_cvx.files.exchange.onnx_writing import onnx_model

    return {path: onnx_model(steps).SerializeToString()}
