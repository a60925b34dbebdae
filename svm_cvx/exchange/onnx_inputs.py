"""The part of an ONNX graph that turns its inputs into the features that the estimator saw."""

from typing import Any

import numpy as np
import pandas as pd

from svm_cvx.errors import UnsupportedError
from svm_cvx.estimators.base import training_of
from svm_cvx.exchange.onnx_graph import OPSET, OUTPUTS, ROWS, Graph, described
from svm_cvx.files.categories import codes_of, usual_spellings, with_and_without_decimals
from svm_cvx.files.dataset import Encoding
from svm_cvx.files.spelling import MISSING, numbers_among
from svm_cvx.files.steps import Steps

_UNSEEN = -1  # the code of a text that is no category
_GAP = -2


def features(graph: Graph, steps: Steps) -> tuple[list[Any], str]:
    """Return the descriptions of the inputs, and the features after encoding, filling and scaling.

    A model of a table takes that table's columns, unless they are only numbers without names.
    """
    encoding = training_of(steps.estimator).encoding or Encoding()
    width = steps.estimator.n_features_in_
    if encoding.named or encoding.dates or any(encoding.features.values()):
        columns = [_column(graph, name, encoding) for name in encoding.features]
        inputs = [description for description, _ in columns]
        X = graph.apply("Concat", *(part for _, part in columns), axis=1)
    else:
        inputs = [described("X", float, [ROWS, width])]
        X = _without_marks(graph, "X", encoding)
    if steps.imputer:
        # skl2onnx would use the operator Imputer, which holds only single precision.
        is_number = graph.apply("Equal", X, X)  # NaN alone differs from itself
        X = graph.apply("Where", is_number, X, steps.imputer.statistics_.astype(float))
    return inputs, _scaled(graph, X, steps.scaler, width) if steps.scaler else X


def _column(graph: Graph, column: str, encoding: Encoding) -> tuple[Any, str]:
    """Return the description of a column's input, and its features."""
    name = column
    while name in OUTPUTS or (name != column and name in encoding.features):
        name += "_"
    categories = encoding.features[column]
    if categories is None:
        description = described(name, float, [ROWS, encoding.lengths.get(column, 1)])
        if column in encoding.dates:
            description.doc_string = "Days since 1970-01-01 in UTC"
            return description, name
        return description, _without_marks(graph, name, encoding)

    codes = _codes(column, categories, encoding)
    code = graph.apply(
        "LabelEncoder",
        name,
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=_UNSEEN,
    )
    ones = graph.apply("Where", graph.apply("Equal", code, np.arange(len(categories))), 1.0, 0.0)
    with_gaps = graph.apply("Where", graph.apply("Equal", code, np.int64(_GAP)), np.nan, ones)
    return described(name, object, [ROWS, 1]), with_gaps


def _codes(column: str, categories: list[str], encoding: Encoding) -> dict[str, int]:
    """Return the code of each usual spelling. ONNX cannot fold case without the system's locale."""
    seen = [*categories, *encoding.spellings.get(column, ())]
    usual = [spelling for text in seen for spelling in usual_spellings(text)]
    found = zip(usual, codes_of(pd.Series(usual), categories).tolist(), strict=True)
    codes = dict.fromkeys(MISSING, _GAP)
    codes |= {text: code for text, code in found if text not in MISSING or text in seen}
    codes |= {text: _GAP for mark in encoding.na_values for text in with_and_without_decimals(mark)}
    padded = {spaced: code for text, code in codes.items() for spaced in (f" {text}", f"{text} ")}
    return padded | codes


def _without_marks(graph: Graph, numbers: str, encoding: Encoding) -> str:
    for mark in numbers_among(encoding.na_values):
        numbers = graph.apply("Where", graph.apply("Equal", numbers, mark), np.nan, numbers)
    return numbers


def _scaled(graph: Graph, X: str, scaler: Any, width: int) -> str:
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import DoubleTensorType

    if hasattr(scaler, "quantiles_") and not np.ptp(scaler.quantiles_, axis=0).all():
        raise UnsupportedError(
            "skl2onnx gives a constant column other quantiles than scikit-learn does. Leave that "
            "column out."
        )
    inputs = [("X", DoubleTensorType([None, width]))]
    try:
        converted = convert_sklearn(scaler, initial_types=inputs, target_opset=OPSET)
    except (RuntimeError, NotImplementedError) as error:
        raise UnsupportedError(
            f"skl2onnx cannot write {scaler!r} in double precision: {error}"
        ) from error
    scaled = graph.include(converted, X)
    if hasattr(scaler, "max_abs_") and scaler.clip:  # which skl2onnx overlooks
        scaled = graph.apply("Clip", scaled, -1.0, 1.0)
    return scaled
