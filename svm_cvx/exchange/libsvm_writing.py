"""LIBSVM's model file, and the range file of its svm-scale. Numbers keep all their digits."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from svm_cvx.errors import UnsupportedError
from svm_cvx.estimators.base import training_of
from svm_cvx.exchange.expansion import Expansion
from svm_cvx.files.steps import Steps

# By our name for each. LIBSVM also has the sigmoid, which is indefinite.
KERNEL_TYPES = {
    "linear": "linear",
    "poly": "polynomial",
    "rbf": "rbf",
    "precomputed": "precomputed",
}
_LABELS = np.iinfo(np.int32)  # LIBSVM keeps a label in an int of C


def require_expressible(steps: Steps, expansion: Expansion) -> None:
    """Refuse, by name, what the format cannot hold."""
    if obstacle := next(_obstacles(steps, expansion), None):
        raise UnsupportedError(f'A LIBSVM model cannot hold {obstacle}. Use format="onnx".')


def first_index_of(steps: Steps) -> int:
    """Return the number of the first feature, which is 1 unless the training file's was 0."""
    encoding = training_of(steps.estimator).encoding
    return 1 if encoding is None or encoding.first_index is None else int(encoding.first_index)


def model_text(expansion: Expansion, first_index: int) -> str:
    """Return the model file."""
    lines = [f"svm_type {expansion.kind}", f"kernel_type {KERNEL_TYPES[expansion.kernel]}"]
    for name, value in expansion.parameters.items():
        lines.append(f"{name} {int(value) if name == 'degree' else float(value)}")
    lines.append(f"nr_class {2 if expansion.classes is None else len(expansion.classes)}")
    lines.append(f"total_sv {expansion.vectors.shape[0]}")
    lines.append(f"rho {_spaced((-expansion.intercepts).tolist())}")
    if expansion.classes is not None and expansion.class_counts is not None:
        lines.append(f"label {_spaced(map(int, expansion.classes))}")
        lines.append(f"nr_sv {_spaced(expansion.class_counts.tolist())}")
    lines.append("SV")

    vectors = sp.csr_array(expansion.vectors).sorted_indices()
    for number, coefficients in enumerate(expansion.coefficients.T.tolist()):
        stored = slice(vectors.indptr[number], vectors.indptr[number + 1])
        columns = vectors.indices[stored].tolist()
        if expansion.kernel == "precomputed":
            pairs = [f"0:{columns[0] + 1}"]
        else:
            values = vectors.data[stored].tolist()
            pairs = [f"{first_index + j}:{x}" for j, x in zip(columns, values, strict=True)]
        lines.append(_spaced([*coefficients, *pairs]))
    return "\n".join(lines) + "\n"


def range_text(steps: Steps) -> str:
    """Return the range file. To take the mean to 0 and mean + scale to 1 is to standardise."""
    means, scales = steps.scaling()
    ends = zip(means.tolist(), (means + scales).tolist(), strict=True)
    ranges = [f"{index} {low} {high}" for index, (low, high) in enumerate(ends, start=1)]
    return "\n".join(["x", "0 1", *ranges]) + "\n"


def _obstacles(steps: Steps, expansion: Expansion) -> Iterator[str]:
    if expansion.kernel not in KERNEL_TYPES:
        yield f"the {expansion.kernel} kernel"
    if steps.imputer:
        yield "the imputer of missing cells"
    if steps.scaler and (first_index_of(steps) == 0 or expansion.kernel == "precomputed"):
        yield "the scaling of a feature 0 or of a precomputed kernel, which svm-scale lacks"
    if expansion.classes is None:
        return
    if expansion.class_counts is None:
        yield 'classes against the rest (multiclass="ovr"), since it votes by pairs'
    if len(expansion.classes) > 2 and steps.estimator.break_ties:
        yield "break_ties, since it gives a tie to the first class"
    for label in expansion.classes.tolist():
        if not _is_whole(label):
            yield f"the label {label!r}, since its labels are whole numbers of 32 bits"


def _is_whole(label: Any) -> bool:
    """Say whether a label is an integer, or the text of one."""
    try:
        whole = int(label)
    except (TypeError, ValueError):
        return False
    return label in (whole, str(whole)) and _LABELS.min <= whole <= _LABELS.max


def _spaced(items: Iterable[Any]) -> str:
    return " ".join(map(str, items))
