"""A model as an ONNX graph of doubles.

It is made of core operators, since ONNX's own SVM operators hold only single precision.
"""

import json
from typing import Any

import numpy as np
from onnx import TensorProto, helper

import svm_cvx
from svm_cvx.data.arrays import Array, dense
from svm_cvx.errors import UnsupportedError
from svm_cvx.estimators.base import training_of
from svm_cvx.estimators.scores import CONFIDENCE_DIVISOR
from svm_cvx.exchange.expansion import Expansion
from svm_cvx.exchange.onnx_graph import Graph, described
from svm_cvx.files.steps import Steps

_OPSET = 17  # that of 2022, which every current runtime has
_IR_VERSION = 8  # which goes with it
_MOST_NUMBERS = 250_000_000  # doubles within the 2 GiB that one file can hold
_ROWS = "rows"
_COLUMN_AXIS = np.array([1])


def onnx_model(steps: Steps, expansion: Expansion) -> Any:
    """Return the model, whose input is X and whose outputs are the prediction and the scores."""
    count, width = expansion.vectors.shape
    problems = len(expansion.intercepts)
    if count * (width * (expansion.kernel != "precomputed") + problems) > _MOST_NUMBERS:
        raise UnsupportedError(
            f"An ONNX file cannot hold {count:,} dense vectors of {width:,} features, since it is "
            'limited to 2 GiB. Use format="libsvm", which is sparse.'
        )
    graph = Graph()
    X = _prepared(graph, "X", steps)
    scores = graph.apply("Add", _weighted_sums(graph, X, expansion), expansion.intercepts)
    outputs = _outputs(graph, scores, steps.estimator, expansion)
    model = helper.make_model(
        graph.finish(expansion.kind, [described("X", float, [_ROWS, width])], outputs),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="svm_cvx",
        producer_version=svm_cvx.__version__,
    )
    if names := _feature_names(steps):
        helper.set_model_props(model, {"feature_names": json.dumps(names)})
    return model


def _prepared(graph: Graph, X: str, steps: Steps) -> str:
    if steps.imputer:
        is_number = graph.apply("Equal", X, X)  # NaN alone differs from itself
        X = graph.apply("Where", is_number, X, steps.imputer.statistics_.astype(float))
    if steps.scaler:
        means, scales = steps.scaling()
        X = graph.apply("Div", graph.apply("Sub", X, means), scales)
    return X


def _weighted_sums(graph: Graph, X: str, expansion: Expansion) -> str:
    weights = expansion.weights()
    if expansion.kernel in ("linear", "precomputed"):
        return graph.apply("MatMul", X, dense(weights @ expansion.vectors).T)
    kernels: dict[str, Any] = {"poly": _polynomial, "rbf": _gaussian, "laplacian": _laplacian}
    kernel = kernels[expansion.kernel]
    parameters = {name: float(value) for name, value in expansion.parameters.items()}
    values = kernel(graph, X, dense(expansion.vectors), **parameters)
    return graph.apply("MatMul", values, dense(weights).T)


def _polynomial(
    graph: Graph, X: str, V: Array, *, gamma: float, coef0: float, degree: float
) -> str:
    """(gamma x.v + coef0) ** degree."""
    products = graph.apply("MatMul", X, gamma * V.T)
    return graph.apply("Pow", graph.apply("Add", products, coef0), degree)


def _gaussian(graph: Graph, X: str, V: Array, *, gamma: float) -> str:
    """exp(-gamma |x - v|²), about the vectors' mean, so that an offset costs no digits."""
    centre = V.mean(axis=0)
    V = V - centre
    X = graph.apply("Sub", X, centre)
    squares = graph.apply("ReduceSum", graph.apply("Mul", X, X), _COLUMN_AXIS)
    squares = graph.apply("Add", squares, (V**2).sum(axis=1))
    distances = graph.apply("Sub", squares, graph.apply("MatMul", X, 2 * V.T))
    return graph.apply("Exp", graph.apply("Mul", distances, -gamma))


def _laplacian(graph: Graph, X: str, V: Array, *, gamma: float) -> str:
    """exp(-gamma |x - v|₁), a row at a time, since all the differences would fill the memory."""
    body = graph.inner()
    sizes = body.apply("Abs", body.apply("Sub", V, "x"))
    lengths = body.apply("ReduceSum", sizes, _COLUMN_AXIS, keepdims=0)
    inputs = [described("x", float, [V.shape[1]])]
    loop = body.finish("distances", inputs, [described(lengths, float, [len(V)])])
    distances = graph.apply("Scan", X, body=loop, num_scan_inputs=1)
    return graph.apply("Exp", graph.apply("Mul", distances, -gamma))


def _outputs(graph: Graph, scores: str, estimator: Any, expansion: Expansion) -> list[Any]:
    """Add what `predict` and any `decision_function` return."""
    if expansion.kind.endswith("svr"):
        graph.apply("Squeeze", scores, _COLUMN_AXIS, name="prediction")
        return [described("prediction", float, [_ROWS])]
    labels = np.array([-1, 1]) if expansion.classes is None else _labels(estimator.classes_)
    if len(labels) == 2:
        scores = graph.apply("Squeeze", scores, _COLUMN_AXIS, name="scores")
        winners = graph.apply("Cast", graph.apply("Greater", scores, 0.0), to=TensorProto.INT64)
        shape: list[int | str] = [_ROWS]
    else:
        totals, scores, width = _count_votes(graph, scores, estimator, expansion)
        winners = graph.apply("ArgMax", totals, axis=1, keepdims=0)
        graph.apply("Identity", scores, name="scores")
        shape = [_ROWS, width]
    graph.apply("Gather", labels, winners, name="prediction")
    return [described("prediction", labels.dtype, [_ROWS]), described("scores", float, shape)]


def _count_votes(
    graph: Graph, scores: str, estimator: Any, expansion: Expansion
) -> tuple[str, str, int]:
    """Return the totals that pick a class, the scores to show, and the number of those."""
    classes = len(estimator.classes_)
    pairs = expansion.pairs()
    if not pairs:
        return scores, scores, classes
    ballot = expansion.ballot()
    wins = graph.apply("Cast", graph.apply("GreaterOrEqual", scores, 0.0), to=TensorProto.DOUBLE)
    votes_by_default = ballot.votes_by_default.astype(float)
    votes = graph.apply("Add", graph.apply("MatMul", wins, ballot.favours), votes_by_default)
    if estimator.decision_function_shape == "ovo":
        return votes, scores, len(pairs)
    confidence = graph.apply("MatMul", scores, ballot.favours)
    size = graph.apply("Add", graph.apply("Abs", confidence), 1.0)
    small = graph.apply("Div", confidence, graph.apply("Mul", size, float(CONFIDENCE_DIVISOR)))
    class_scores = graph.apply("Add", votes, small)
    return class_scores if estimator.break_ties else votes, class_scores, classes


def _labels(classes: Array) -> Array:
    labels = np.array(classes.tolist())
    if labels.dtype.kind not in "biufU":
        raise UnsupportedError(f"An ONNX model cannot hold the label {classes[0]!r}.")
    return labels.astype(object) if labels.dtype.kind == "U" else labels


def _feature_names(steps: Steps) -> list[str]:
    if encoding := training_of(steps.estimator).encoding:
        return list(encoding.feature_names())
    first = steps.imputer or steps.scaler or steps.estimator
    return list(getattr(first, "feature_names_in_", ()))
