"""A model as an ONNX graph of doubles.

It is made of core operators, since ONNX's own SVM operators hold only single precision.
"""

import json
from typing import Any

import numpy as np
from onnx import TensorProto, helper

import svm_cvx
from svm_cvx.data.arrays import Array, dense
from svm_cvx.data.centring import shift_intercept
from svm_cvx.errors import UnsupportedError
from svm_cvx.estimators.base import training_of
from svm_cvx.estimators.scores import CONFIDENCE_DIVISOR, Ballot, common_kernel
from svm_cvx.exchange import onnx_inputs, onnx_probabilities
from svm_cvx.exchange.expanding import Fitted, Sums
from svm_cvx.exchange.fidelity import require_faithful_sums
from svm_cvx.exchange.onnx_graph import OPSET, ROWS, Graph, described
from svm_cvx.files.steps import Steps
from svm_cvx.kernels.functions import Gaussian, Laplacian, Polynomial, Precomputed
from svm_cvx.kernels.monomials import Monomials
from svm_cvx.model.predictor import INLIER_LABELS

_OPSETS = {"": OPSET, "ai.onnx.ml": 3}
_IR_VERSION = 8  # which goes with them
_MOST_NUMBERS = 250_000_000  # doubles within the 2 GiB that one file can hold
_COLUMN_AXIS = np.array([1])


def onnx_model(steps: Steps) -> Any:
    """Return the model. Its outputs are the prediction, and any scores and probabilities."""
    fitted = Fitted(steps.estimator)
    graph = Graph()
    inputs, X = onnx_inputs.features(graph, steps)
    outputs = _outputs(graph, _scores(graph, X, fitted), fitted, steps)
    finished = graph.finish(type(steps.estimator).__name__, inputs, outputs)
    domains = sorted({node.domain for node in finished.node})
    model = helper.make_model(
        finished,
        opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
        ir_version=_IR_VERSION,
        producer_name="svm_cvx",
        producer_version=svm_cvx.__version__,
    )
    encoding = training_of(steps.estimator).encoding
    facts = {"feature_names": encoding.feature_names() if encoding else steps.feature_names}
    if fitted.classes is not None:
        facts["classes"] = fitted.classes.tolist()
    helper.set_model_props(model, {key: json.dumps(fact) for key, fact in facts.items() if fact})
    return model


def _scores(graph: Graph, X: str, fitted: Fitted) -> str:
    """Add a column for each problem. A polynomial kernel's may be of both kinds."""
    intercepts = fitted.intercepts
    parts = []
    if problems := fitted.with_weights:
        predictors = [fitted.predictors[k] for k in problems]
        centre = predictors[0].centre
        _require_room(len(centre), len(intercepts))
        weights = np.zeros((len(centre), len(intercepts)))
        weights[:, problems] = np.column_stack([predictor.weights for predictor in predictors])
        intercepts[problems] = [shift_intercept(p.b, p.weights, centre) for p in predictors]
        features = _monomials(graph, X, fitted.monomials) if fitted.monomials else X
        parts.append(graph.apply("MatMul", graph.apply("Sub", features, centre), weights))
    if sums := fitted.kernel_sums():
        require_faithful_sums(fitted, sums)
        parts.append(_kernel_sums(graph, X, fitted, sums))
    if not parts:  # the model is a constant
        zeros = np.zeros((fitted.estimator.n_features_in_, len(intercepts)))
        parts.append(graph.apply("MatMul", X, zeros))
    scores = graph.apply("Add", graph.apply("Sum", *parts), intercepts)
    return graph.apply("Mul", scores, fitted.factors)


def _require_room(count: int, numbers_in_each: int) -> None:
    if count * numbers_in_each > _MOST_NUMBERS:
        raise UnsupportedError(
            f"An ONNX file cannot hold {count:,} dense vectors of {numbers_in_each:,} numbers, "
            'since it is limited to 2 GiB. Use format="libsvm", which is sparse.'
        )


def _monomials(graph: Graph, X: str, monomials: Monomials) -> str:
    with_constant = graph.apply("Pad", X, np.array([0, 0, 0, 1]), 1.0)
    [coefficients] = monomials.of(np.ones((1, monomials.columns)))
    constants = np.full(monomials.count, monomials.columns)
    product = graph.apply(
        "Mul", graph.apply("Gather", with_constant, constants, axis=1), coefficients
    )
    for columns in monomials.factors.T:
        product = graph.apply("Mul", product, graph.apply("Gather", with_constant, columns, axis=1))
    return product


def _kernel_sums(graph: Graph, X: str, fitted: Fitted, sums: Sums) -> str:
    count, width = sums.vectors.shape
    if isinstance(fitted.kernel, Precomputed):
        _require_room(width, len(fitted.predictors))
        return graph.apply("MatMul", X, dense(sums.weights @ sums.vectors).T)
    _require_room(count, width + len(fitted.predictors))
    V = dense(sums.vectors)
    match kernel := common_kernel([p for p in fitted.predictors if p.kernel], sums.vectors):
        case Polynomial():
            products = graph.apply("Mul", graph.apply("MatMul", X, V.T), float(kernel.gamma))
            base = graph.apply("Add", products, float(kernel.coef0))
            values = graph.apply("Pow", base, float(kernel.degree))
        case Gaussian() | Laplacian():
            distances = _distances(graph, X, V, kernel)
            values = graph.apply("Exp", graph.apply("Mul", distances, -float(kernel.gamma)))
    return graph.apply("MatMul", values, dense(sums.weights).T)


def _distances(graph: Graph, X: str, V: Array, kernel: Gaussian | Laplacian) -> str:
    """Take squared distances from one product where the model does, and else from differences."""
    if isinstance(kernel, Gaussian) and kernel.centre is not None:
        V = V - kernel.centre
        X = graph.apply("Sub", X, kernel.centre)
        squares = graph.apply("MatMul", graph.apply("Mul", X, X), np.ones((V.shape[1], 1)))
        squares = graph.apply("Add", squares, (V**2).sum(axis=1))
        return graph.apply("Sub", squares, graph.apply("MatMul", X, 2 * V.T))

    # A row at a time, since all the differences would fill the memory.
    body = graph.inner()
    x = body.new_name("row")
    sizes = body.apply("Abs", body.apply("Sub", V, x))
    if isinstance(kernel, Gaussian):
        sizes = body.apply("Mul", sizes, sizes)
    lengths = body.apply("ReduceSum", sizes, _COLUMN_AXIS, keepdims=0)
    inputs = [described(x, float, [V.shape[1]])]
    loop = body.finish("distances", inputs, [described(lengths, float, [len(V)])])
    # onnxruntime cannot scan no rows, so one is added and then dropped.
    padded = graph.apply("Pad", X, np.array([0, 0, 1, 0]))
    distances = graph.apply("Scan", padded, body=loop, num_scan_inputs=1)
    return graph.apply("Slice", distances, np.array([0]), np.array([-1]))


def _outputs(graph: Graph, scores: str, fitted: Fitted, steps: Steps) -> list[Any]:
    """Add what `predict` returns, and any `decision_function` and `predict_proba`."""
    if fitted.predictors[0].classes is None:
        graph.apply("Squeeze", scores, _COLUMN_AXIS, name="prediction")
        return [described("prediction", float, [ROWS])]
    labels = INLIER_LABELS if fitted.classes is None else _labels(fitted.classes)
    if len(labels) == 2:
        shown = scores
        flat = graph.apply("Squeeze", scores, _COLUMN_AXIS, name="scores")
        winners = graph.apply("Cast", graph.apply("Greater", flat, 0.0), to=TensorProto.INT64)
        shape: list[int | str] = [ROWS]
    else:
        totals, shown, width = _count_votes(graph, scores, fitted)
        winners = graph.apply("ArgMax", totals, axis=1, keepdims=0)
        graph.apply("Identity", shown, name="scores")
        shape = [ROWS, width]
    outputs = [described("prediction", labels.dtype, [ROWS]), described("scores", float, shape)]

    if steps.has_probabilities:
        if (sigmoids := steps.sigmoids) is not None:
            p = onnx_probabilities.calibrated(graph, shown, sigmoids, len(labels))
        else:
            multiclass = fitted.estimator.multiclass
            p = onnx_probabilities.probabilities(graph, scores, len(labels), multiclass)
        graph.apply("Identity", p, name="probabilities")
        outputs.append(described("probabilities", float, [ROWS, len(labels)]))
        if steps.calibrator:
            winners = graph.apply("ArgMax", p, axis=1, keepdims=0)
    graph.apply("Gather", labels, _unless_missing(graph, winners, scores), name="prediction")
    return outputs


def _unless_missing(graph: Graph, winners: str, scores: str) -> str:
    """Stop at a score of NaN, which would pass for the first class.

    ONNX cannot raise an error, but an index out of range does, and gives its node's name.
    """
    total = graph.apply("ReduceSum", scores, _COLUMN_AXIS, keepdims=0)
    is_nan = graph.apply("Not", graph.apply("Equal", total, total))
    index = graph.apply("Cast", is_nan, to=TensorProto.INT64)
    cause = "A cell is missing, and the model was not fitted to fill it in"
    return graph.apply("Add", winners, graph.apply("Gather", np.zeros(1, int), index, title=cause))


def _count_votes(graph: Graph, scores: str, fitted: Fitted) -> tuple[str, str, int]:
    """Return the totals that pick a class, the scores to show, and the number of those."""
    estimator = fitted.estimator
    classes = len(estimator.classes_)
    if fitted.sides[0][0] is None:
        return scores, scores, classes
    ballot = Ballot(fitted.sides)
    wins = graph.apply("Cast", graph.apply("Greater", scores, 0.0), to=TensorProto.DOUBLE)
    votes_by_default = ballot.votes_by_default.astype(float)
    votes = graph.apply("Add", graph.apply("MatMul", wins, ballot.favours), votes_by_default)
    if estimator.decision_function_shape == "ovo":
        return votes, graph.apply("Neg", scores), len(fitted.sides)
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
