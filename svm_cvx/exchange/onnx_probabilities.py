"""The part of an ONNX graph that turns log odds into probabilities, as `predict_proba` does."""

from itertools import combinations

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.estimators.probabilities import LEAST_OF_A_PAIR
from svm_cvx.exchange.onnx_graph import Graph


def calibrated(graph: Graph, scores: str, sigmoids: Array, classes: int) -> str:
    """Return a column for each class, given one score, or one for each of more classes."""
    slopes, intercepts = sigmoids
    log_odds = graph.apply("Sub", graph.apply("Mul", scores, -slopes), intercepts)
    return probabilities(graph, log_odds, classes, "ovr")


def probabilities(graph: Graph, scores: str, classes: int, multiclass: str) -> str:
    """Return a column for each class, given a column of log odds for each binary problem."""
    if classes == 2:
        return _expit(graph, graph.apply("Mul", scores, np.array([-1.0, 1.0])))
    if multiclass == "ovo":
        return _coupled(graph, scores, classes)
    # The logarithm of the sigmoid, in the form that cannot overflow.
    excess = graph.apply("Log", _expit(graph, graph.apply("Abs", scores)))
    logarithms = graph.apply("Add", graph.apply("Min", scores, 0.0), excess)
    return graph.apply("Softmax", logarithms, axis=1)


def _expit(graph: Graph, x: str) -> str:
    odds_against = graph.apply("Exp", graph.apply("Neg", x))
    return graph.apply("Div", 1.0, graph.apply("Add", odds_against, 1.0))


def _coupled(graph: Graph, scores: str, classes: int) -> str:
    """Find the p that minimises p'Qp and sums to 1. It is a multiple of the x in (Q + 11')x = 1.

    ONNX cannot solve a system, so the steps of Gauss and Jordan are written out. The matrix is
    positive definite, and so they need no pivoting.
    """
    later = graph.apply("Clip", _expit(graph, scores), LEAST_OF_A_PAIR, 1 - LEAST_OF_A_PAIR)
    listed = graph.apply("Concat", later, graph.apply("Sub", 1.0, later), axis=1)
    listed = graph.apply("Pad", listed, np.array([0, 0, 0, 1]))  # a zero, for the diagonal
    pairs = list(combinations(range(classes), 2))
    places = np.full((classes, classes), 2 * len(pairs))
    for number, (i, j) in enumerate(pairs):
        places[j, i] = number
        places[i, j] = len(pairs) + number
    wins = graph.apply("Gather", listed, places, axis=1)  # of class i over class j
    losses = graph.apply("Gather", listed, places.T, axis=1)
    identity = np.eye(classes)
    squares = graph.apply("MatMul", graph.apply("Mul", losses, losses), np.ones((classes, 1)))
    Q = graph.apply("Sub", graph.apply("Mul", squares, identity), graph.apply("Mul", wins, losses))

    system = graph.apply("Add", graph.apply("Pad", Q, np.array([0, 0, 0, 0, 0, 1])), 1.0)
    for k in range(classes):
        row = graph.apply("Gather", system, np.array([k]), axis=1)
        row = graph.apply("Div", row, graph.apply("Gather", row, np.array([k]), axis=2))
        column = graph.apply("Gather", system, np.array([k]), axis=2)
        factors = graph.apply("Sub", column, identity[:, [k]])  # which leaves `row` in its place
        system = graph.apply("Sub", system, graph.apply("Mul", factors, row))
    x = graph.apply("Gather", system, np.array(classes), axis=2)
    p = graph.apply("Div", x, graph.apply("MatMul", x, np.ones((classes, 1))))
    return graph.apply("Clip", p, 0.0, 1.0)
