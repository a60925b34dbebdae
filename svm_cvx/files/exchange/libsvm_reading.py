"""Reading a model file of LIBSVM's svm-train. Each error names its line."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.files.exchange.expansion import Expansion
from svm_cvx.files.exchange.libsvm_writing import KERNEL_TYPES
from svm_cvx.files.tables.libsvm import MAX_INDEX

_KINDS = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
_KERNELS = {theirs: ours for ours, theirs in KERNEL_TYPES.items()}
_PARAMETERS = {"poly": ("degree", "gamma", "coef0"), "rbf": ("gamma",)}
_KEYS = (
    *("svm_type", "kernel_type", "degree", "gamma", "coef0"),
    *("nr_class", "total_sv", "rho", "label", "nr_sv"),
    *("probA", "probB", "prob_density_marks"),  # of -b 1, which leaves the model as it is
)
_QUOTED_CHARACTERS = 30  # of a faulty word


@dataclass(frozen=True, kw_only=True)
class LibsvmModel:
    """A model file's content. Column j of a vector is the file's feature j, counted from 0."""

    expansion: Expansion
    lines: list[int]  # of the support vectors


@dataclass(frozen=True)
class _Line:
    number: int
    words: list[str]

    def fault(self, what: str) -> InvalidProblemError:
        return InvalidProblemError(f"line {self.number} {what}")

    def parse(self, word: str, kind: Callable[[str], Any]) -> Any:
        """Return one of this line's words as a finite int or float."""
        try:
            if math.isfinite(value := kind(word)):
                return value
        except (ValueError, OverflowError):
            pass
        wanted = "a whole number" if kind is int else "a number"
        raise self.fault(f"has {word[:_QUOTED_CHARACTERS]!r} where {wanted} should be.")


class _Header:
    """The lines above the support vectors, by their first words."""

    def __init__(self, lines: list[_Line]) -> None:
        self._lines: dict[str, _Line] = {}
        for position, line in enumerate(lines):
            key = line.words[0]
            if key == "SV":
                self.end = line
                self.length = position + 1
                return
            if key not in _KEYS:
                raise line.fault(
                    f"starts with {key[:_QUOTED_CHARACTERS]!r}, which is no key of svm-train's "
                    "model files."
                )
            if self._lines.setdefault(key, line) is not line:
                raise line.fault(f"repeats {key}.")
        raise InvalidProblemError(f"it ends at line {len(lines) and lines[-1].number}, before SV.")

    def line(self, key: str) -> _Line:
        if key not in self._lines:
            raise self.end.fault(f"ends the header, which lacks {key}.")
        return self._lines[key]

    def choice(self, key: str, choices: tuple[str, ...]) -> str:
        line = self.line(key)
        if len(line.words) != 2 or line.words[1] not in choices:
            raise line.fault(f"needs a {key} that is one of: {', '.join(choices)}.")
        return line.words[1]

    def numbers(self, key: str, kind: Callable[[str], Any], count: int = 1) -> list[Any]:
        line = self.line(key)
        if len(line.words) != 1 + count:
            raise line.fault(f"has {len(line.words) - 1} values of {key}, and needs {count}.")
        return [line.parse(word, kind) for word in line.words[1:]]


def read_libsvm_model(path: Path) -> LibsvmModel:
    """Read the file."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        lines = [_Line(number, line.split()) for number, line in enumerate(text.split("\n"), 1)]
        return _model([line for line in lines if line.words])
    except (InvalidProblemError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidProblemError(f"Cannot read {path} as a LIBSVM model: {cause}") from error


def _model(lines: list[_Line]) -> LibsvmModel:
    header = _Header(lines)
    kind = header.choice("svm_type", _KINDS)
    kernel = _KERNELS.get(header.choice("kernel_type", (*_KERNELS, "sigmoid")))
    if kernel is None:
        raise UnsupportedError("The sigmoid kernel is indefinite, so there is no optimum to audit.")
    parameters = {
        name: header.numbers(name, int if name == "degree" else float)[0]
        for name in _PARAMETERS.get(kernel, ())
    }
    [count] = header.numbers("nr_class", int)
    if count < 2 or (count > 2 and not kind.endswith("svc")):
        raise header.line("nr_class").fault(f"gives {count} classes, which {kind} cannot have.")
    rho = header.numbers("rho", float, math.comb(count, 2))
    [total] = header.numbers("total_sv", int)
    body = lines[header.length :]
    if len(body) != total:
        raise header.line("total_sv").fault(
            f"promises {total} support vectors, but {len(body)} follow, up to line "
            f"{lines[-1].number}."
        )
    classes, class_counts = _classes(header, count, total) if kind.endswith("svc") else (None, None)
    coefficients, vectors = _vectors(body, count - 1)
    if kernel == "precomputed":
        vectors = _as_columns(vectors, body)
    expansion = Expansion(
        kind=kind,
        kernel=kernel,
        parameters=parameters,
        vectors=vectors,
        coefficients=coefficients,
        intercepts=-np.array(rho),
        classes=classes,
        class_counts=class_counts,
    )
    return LibsvmModel(expansion=expansion, lines=[line.number for line in body])


def _classes(header: _Header, count: int, total: int) -> tuple[Array, Array]:
    labels = header.numbers("label", int, count)
    if len(set(labels)) < count:
        raise header.line("label").fault("repeats a label.")
    counts = header.numbers("nr_sv", int, count)
    if min(counts) < 0 or sum(counts) != total:
        raise header.line("nr_sv").fault(f"needs counts that add up to total_sv, which is {total}.")
    return np.array(labels), np.array(counts)


def _vectors(body: list[_Line], slots: int) -> tuple[Array, Matrix]:
    """Return the coefficients, of which each line starts with `slots`, and the vectors."""
    coefficients = np.zeros((slots, len(body)))
    indices: list[int] = []
    values: list[float] = []
    starts = [0]
    for position, line in enumerate(body):
        if len(line.words) < slots:
            raise line.fault(f"needs {slots} coefficients before its features.")
        coefficients[:, position] = [line.parse(word, float) for word in line.words[:slots]]
        previous = -1
        for pair in line.words[slots:]:
            before, colon, after = pair.partition(":")
            if not colon:
                raise line.fault(f"has {pair[:_QUOTED_CHARACTERS]!r} where index:value should be.")
            index = line.parse(before, int)
            if not previous < index <= MAX_INDEX:
                raise line.fault(f"has the index {index} out of order, or out of range.")
            indices.append(index)
            values.append(line.parse(after, float))
            previous = index
        starts.append(len(indices))
    shape = (len(body), 1 + max(indices, default=0))
    return coefficients, sp.csr_array((values, indices, starts), shape, dtype=float)


def _as_columns(vectors: Matrix, body: list[_Line]) -> Matrix:
    """Turn each 0:n of a precomputed kernel into a 1 in the column of training row n."""
    numbers = vectors[:, [0]].toarray().ravel()
    for line, number in zip(body, numbers, strict=True):
        if not 1 <= number <= MAX_INDEX or number % 1:
            raise line.fault("needs 0:n, where n is the number of a training row.")
    columns = numbers.astype(int) - 1
    shape = (len(body), 1 + columns.max(initial=0))
    return sp.csr_array((np.ones(len(body)), (np.arange(len(body)), columns)), shape)
