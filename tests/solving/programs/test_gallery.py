"""The manual's gallery, on real tables, against plain CVXPY."""

import re
from functools import cache
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

import svm_cvx
from tests.support import cancer, data_file, libsvm

CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
INTRODUCTION, *SECTIONS, _ = (
    (Path(__file__).parents[3] / "docs/gallery.md").read_text().split("\n## ")
)
IMPORTS, SHARED = CODE.findall(INTRODUCTION)
MODELS = {section.splitlines()[0]: CODE.search(section)[1] for section in SECTIONS}
SHAPED = {
    "Ranking",
    "Ordinal regression",
    "Support vector data description",
    "SVM+",
    "Pinball loss",
}


@cache
def table(name):
    if name == "cancer":
        X, y = cancer(standardised=False)
    elif name == "pima":
        frame = pd.read_csv(data_file("csv/pima.csv.gz"))
        X, y = frame.iloc[:, :-1].to_numpy(float), frame.iloc[:, -1].to_numpy()
    else:
        rows, y = libsvm(name)
        X = rows.toarray()
    return X, np.where(y == y[0], 1, -1)


def as_program(problem):
    """Write the fair kernel machine in plain CVXPY, on features that factor K."""
    X, y = problem.X, problem.signs
    values, vectors = np.linalg.eigh(rbf_kernel(X, gamma=1 / (X.shape[1] * X.var())))
    features = vectors[:, values > 1e-11] * np.sqrt(values[values > 1e-11])
    w, b = cp.Variable(features.shape[1]), cp.Variable()
    member = X[:, 1] > np.median(X[:, 1])
    first, second = (features[group & (y == 1)].mean(axis=0) for group in (member, ~member))
    loss = cp.sum(cp.pos(1 - cp.multiply(y, features @ w + b)))
    return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + loss), [(first - second) @ w == 0])


def test_it_has_thirteen_short_models_with_their_sources():
    assert len(MODELS) == 13
    assert all(len(code.splitlines()) < 10 for code in MODELS.values())
    assert all(re.search(r"\(\d{4}\)\. ", section) for section in SECTIONS)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("units", ["standardised", "raw"])
@pytest.mark.parametrize("name", ["cancer", "pima", "german.numer"])
def test_each_model_is_certified_at_the_optimum_of_plain_cvxpy(name, units, model):
    X, y = table(name)
    names, stated = {}, []
    exec(IMPORTS, names)
    names |= {"X": X if units == "raw" else scale(X), "y": y}
    exec(SHARED, names)
    solutions = []

    def show(program):
        stated.append(program if isinstance(program, cp.Problem) else as_program(program))
        solutions.append(svm_cvx.solve(program))

    exec(MODELS[model], names | {"show": show, "print": lambda *_: None}, None)
    assert solutions
    for program, solution in zip(stated, solutions, strict=True):
        assert solution.status == "certified"
        assert solution.certificate.independent
        assert solution.objective == pytest.approx(program.solve("CLARABEL"), rel=1e-5)
        if model in SHAPED:
            assert [attempt.solver for attempt in solution.attempts] == ["ipm"]
