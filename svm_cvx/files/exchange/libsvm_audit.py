"""How far a model of svm-train is from the optimum of each of its problems."""

import warnings
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from svm_cvx.core.answer import Answer
from svm_cvx.core.problem import Problem, program_of, state_problem
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InvalidProblemError, SVMWarning
from svm_cvx.files.exchange.expansion import Expansion
from svm_cvx.files.exchange.libsvm_reading import LibsvmModel
from svm_cvx.files.tables.dataset import Encoding, Known, ReadOptions
from svm_cvx.files.tables.read import read_file
from svm_cvx.models.table import MODELS
from svm_cvx.pickling import public_class
from svm_cvx.solvers.peers import answer_from_coefficients
from svm_cvx.solving.attempts import predictor_of
from svm_cvx.studies.auditing import audit_answer

_SAME_COST = 1e-6  # svm-train takes C as it was typed, but others may keep it as a 32-bit float

_DIGITS = 8  # that svm-train keeps of a feature


_KINDS = {model.libsvm: model for model in MODELS}


@dataclass(frozen=True, kw_only=True)
class FileAudit:
    """A line for each problem, and the training rows that the optimum predicts differently."""

    table: pd.DataFrame
    changed_predictions: int
    rows: int


def audit_libsvm(model: LibsvmModel, path: Path, arguments: dict[str, Any]) -> FileAudit:
    """Audit a model on its training file. `arguments` are the problem's, such as C."""
    _check_arguments(model.expansion.kind, arguments)
    X, y = _training_data(model.expansion, path)
    support = support_rows(model, X, y)
    vectors = model.expansion.vectors.copy()
    vectors.resize((vectors.shape[0], X.shape[1]))
    expansion = replace(model.expansion, vectors=vectors)
    if expansion.classes is None:
        weights = np.zeros(len(y))
        weights[support] = expansion.coefficients[0]
        problem = _problem(expansion, X, y, arguments)
        audit = audit_answer(
            problem, _answer(problem, weights, expansion.intercepts[0], arguments), "LIBSVM"
        )
        table = audit.table.drop(columns=["estimator", "changed_predictions"])
        return FileAudit(table=table, changed_predictions=audit.changed_predictions, rows=len(y))
    return _audit_pairs(expansion, X, y, support, arguments)


def _check_arguments(kind: str, arguments: dict[str, Any]) -> None:
    known = _KINDS[kind]
    for name in known.libsvm_needs:
        if name not in arguments:
            raise InvalidProblemError(
                f"A model file of {kind} does not record {name}. Give ⟦the argument {name}⟧ as "
                "svm-train had it, where the defaults are a C of 1 and a nu of 0.5."
            )
    for name in arguments:
        if name not in known.libsvm_needs + known.libsvm_allows:
            raise InvalidProblemError(f"⟦The argument {name}⟧ does not apply to a model of {kind}.")


def _is_precomputed(expansion: Expansion) -> bool:
    return expansion.kernel == "precomputed"


def _training_data(expansion: Expansion, path: Path) -> tuple[Matrix, Array]:
    """Return the rows, with their features numbered as those of the model's vectors."""
    precomputed = _is_precomputed(expansion)
    encoding = Encoding(first_index=1 if precomputed else 0)
    data = read_file(path, ReadOptions(), Known(encoding=encoding, precomputed=precomputed))
    y = np.asarray(data.y)
    if expansion.classes is not None and set(y.tolist()) != set(expansion.classes.tolist()):
        raise InvalidProblemError(
            f"The data does not have just the model's labels, {sorted(expansion.classes.tolist())}."
        )
    return arrays.dense(data.X) if precomputed else data.X, y


def _audit_pairs(
    expansion: Expansion, X: Matrix, y: Array, support: Array, arguments: dict[str, Any]
) -> FileAudit:
    assert expansion.classes is not None
    if "class_weight" in arguments:  # with every class named, each pair accepts the weights
        ones = dict.fromkeys(expansion.classes.tolist(), 1)
        arguments = arguments | {"class_weight": ones | arguments["class_weight"]}
    pair_weights = expansion.weights()
    tables = []
    own_scores = []
    optimal_scores = []
    for number, pair in enumerate(expansion.pairs()):
        labels = expansion.classes[list(pair)].tolist()
        rows = np.flatnonzero(np.isin(y, labels))
        seen = X[:, rows] if _is_precomputed(expansion) else X
        problem = _problem(expansion, seen[rows], y[rows], arguments)

        # LIBSVM's score is positive for the label that it met first, and ours for the larger.
        sign = 1.0 if labels[0] > labels[1] else -1.0
        weights = np.zeros(len(y))
        weights[support] = sign * pair_weights[[number]].toarray()[0]
        given = _answer(problem, weights[rows], sign * expansion.intercepts[number], arguments)
        audit = audit_answer(problem, given, "LIBSVM")
        own_scores.append(sign * predictor_of(program_of(problem), given).decision_function(seen))
        optimal_scores.append(sign * audit.solution.decision_function(seen))
        sides = pd.DataFrame({"negative": [min(labels)], "positive": [max(labels)]})
        tables.append(sides.join(audit.table.drop(columns=["estimator", "changed_predictions"])))

    ballot = expansion.ballot()
    theirs = ballot.winners(np.column_stack(own_scores), break_ties=False)
    optimal = ballot.winners(np.column_stack(optimal_scores), break_ties=False)
    return FileAudit(
        table=pd.concat(tables, ignore_index=True),
        changed_predictions=int((theirs != optimal).sum()),
        rows=len(y),
    )


def _problem(expansion: Expansion, X: Matrix, y: Array, arguments: dict[str, Any]) -> Problem:
    kind = public_class(_KINDS[expansion.kind].problem)
    return state_problem(kind, X, y, kernel=expansion.kernel, **expansion.parameters, **arguments)


def _answer(problem: Problem, weights: Array, b: float, arguments: dict[str, Any]) -> Answer:
    """Return the file's answer to one problem, given the coefficient of each of its rows."""
    if "C" in arguments:
        _check_cost(np.abs(weights) / problem.costs, arguments["C"])
    support = np.flatnonzero(weights)
    program = program_of(problem)
    w = None if program.features.kernel else weights @ problem.X
    return answer_from_coefficients(program, support, weights[support], w=w, b=float(b))


def _check_cost(shares: Array, C: float) -> None:
    """The coefficients, as shares of their costs, show a C that is not the model's."""
    largest = shares.max()
    if largest > 1 + _SAME_COST:
        raise InvalidProblemError(
            f"The model has a coefficient of {largest:.6g} times its cost, so it was not trained "
            f"with ⟦C={C:g}⟧ and these class weights."
        )
    is_shared = np.count_nonzero(shares == largest) > 2  # two are equal in any model of two rows
    if 0 < largest < 1 - _SAME_COST and is_shared:
        warnings.warn(
            f"The model's coefficients stop as if it was trained with ⟦C={largest * C:.6g}⟧.",
            SVMWarning,
            stacklevel=2,
        )


def support_rows(model: LibsvmModel, X: Matrix, y: Array) -> Array:
    """Return the row of each support vector."""
    expansion = model.expansion
    vectors = expansion.vectors
    if expansion.kernel == "precomputed":
        X = sp.eye_array(len(y), format="csr")  # each row as a vector would stand for it
    if expansion.classes is None:
        vector_labels = np.zeros(vectors.shape[0])
        row_labels = np.zeros(len(y))
    else:
        vector_labels = np.repeat(expansion.classes, np.asarray(expansion.class_counts))
        row_labels = y
    rows = _by_content(X, row_labels)
    support = np.zeros(vectors.shape[0], int)
    for content, members in _by_content(vectors, vector_labels).items():
        candidates = rows.get(content, [])
        if len(candidates) < len(members):
            raise InvalidProblemError(
                f"The support vector on line {model.lines[members[len(candidates)]]} of the model "
                "is not a row of the data. Give the file that svm-train read, after any svm-scale."
            )
        # Equal rows differ only in a regression's target. The optimum has its negative
        # coefficients on the lowest targets, and its positive ones on the highest.
        coefficients = expansion.coefficients[0]
        candidates.sort(key=y.__getitem__)
        members.sort(key=coefficients.__getitem__)
        negative = int((coefficients[members] < 0).sum())
        unused = len(candidates) - len(members)
        support[members] = candidates[:negative] + candidates[negative + unused :]
    return support


def _by_content(X: Matrix, labels: Array) -> dict[Any, list[int]]:
    """Group the rows by their label and their features, as a model file would print them."""
    values, places = np.unique(X.data, return_inverse=True)
    rounded = np.array([float(f"{value:.{_DIGITS}g}") for value in values.tolist()])[places]
    indices = X.indices.astype(np.int64)
    groups = defaultdict(list)
    for row, label in enumerate(labels.tolist()):
        entries = np.arange(X.indptr[row], X.indptr[row + 1])
        entries = entries[rounded[entries] != 0]
        groups[label, indices[entries].tobytes(), rounded[entries].tobytes()].append(row)
    return groups
