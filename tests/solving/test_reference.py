"""Known optima on public data, and figures from LIBSVM and from Hastie et al."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import MinMaxScaler

from svm_cvx import SVCProblem, solve
from tests.support import data_file, libsvm

# At C = 0.01, 1 and 100.
HINGE = {
    "heart_scale": [1.446867726, 92.47337462, 8987.159989],
    "a1a": [7.033956741, 540.5750673, 51760.32023],
    "a9a": [118.291446, 11433.38724, 1142271.138],
    "w8a": [24.97830946, 1486.820595, 140593.323],
    "mushrooms": [4.566280227, 7.572609358, 7.572609358],
    "svmguide1": [3.823730466, 376.3765266, 37612.36338],
    "german.numer": [5.57428329, 519.7215409, 51722.0236],
    "breast-cancer": [0.5211937315, 44.05793369, 4395.500793],
    "colon-cancer": [0.01745532984, 0.01745532984, 0.01745532984],
}

# At C = 1.
OTHERS = [
    ("heart_scale", "squared_hinge", "linear", 0.0, 114.914455),
    ("heart_scale", "logistic", "linear", 0.0, 94.65522422),
    ("heart_scale", "exponential", "linear", 0.0, 155.3860339),
    ("heart_scale", "hinge", "linear", 0.5, 94.63296491),
    ("heart_scale", "hinge", "linear", 1.0, 96.70779326),
    ("heart_scale", "logistic", "linear", 0.5, 97.12413428),
    ("heart_scale", "hinge", "rbf", 0.0, 100.8772916),
    ("a1a", "logistic", "linear", 0.0, 515.5302018),
    ("a1a", "exponential", "linear", 0.0, 830.9085796),
    ("a1a", "hinge", "linear", 0.5, 552.4452639),
    ("a1a", "logistic", "linear", 0.5, 527.5360281),
    ("a1a", "hinge", "rbf", 0.0, 673.0314114),
]


@pytest.mark.parametrize("name", HINGE)
@pytest.mark.parametrize(("position", "C"), list(enumerate([0.01, 1, 100])))
def test_linear_hinge_optima(name, position, C):
    solution = solve(SVCProblem(*libsvm(name), C), tol=1e-8)
    assert solution.objective == pytest.approx(HINGE[name][position], rel=1e-8)


@pytest.mark.parametrize("name", ["mushrooms", "colon-cancer"])
def test_the_hard_margin_is_the_limit_of_large_C(name):
    assert solve(SVCProblem(*libsvm(name), np.inf)).objective == pytest.approx(
        HINGE[name][2], rel=1e-6
    )


@pytest.mark.parametrize(("name", "loss", "kernel", "l1_ratio", "optimum"), OTHERS)
def test_other_optima(name, loss, kernel, l1_ratio, optimum):
    problem = SVCProblem(*libsvm(name), loss=loss, kernel=kernel, gamma="auto", l1_ratio=l1_ratio)
    assert solve(problem, tol=1e-8).objective == pytest.approx(optimum, rel=1e-8)


@pytest.mark.parametrize(
    ("train", "test", "model", "objective", "correct"),
    [
        ("heart_scale", "heart_scale", {"kernel": "rbf", "gamma": 1 / 13}, 100.877286, 234),
        ("heart_scale", "heart_scale", {}, 92.473356, 229),
        ("a1a", "a1a.t", {"kernel": "rbf", "gamma": 1 / 119}, 673.031415, 25_875),
        ("svmguide1", "svmguide1.t", {"kernel": "rbf", "gamma": 0.25}, 1061.528918, 2_677),
        ("svmguide1", "svmguide1.t", {"kernel": "rbf", "gamma": 2, "C": 2}, None, 3_875),
    ],
)
def test_libsvm_figures(train, test, model, objective, correct):
    (X, y), (new, truth) = libsvm(train), libsvm(test)
    X, new = np.pad(X.toarray(), [(0, 0), (0, new.shape[1] - X.shape[1])]), new.toarray()
    if objective is None:
        scaler = MinMaxScaler((-1, 1)).fit(X)
        X, new = scaler.transform(X), scaler.transform(new)
    solution = solve(SVCProblem(X, y, **model))
    assert (solution.predict(new) == truth).sum() == correct
    assert objective is None or solution.objective == pytest.approx(objective, rel=2e-6)


@pytest.mark.parametrize(
    ("model", "training", "test", "digits"),
    [
        ({"C": 10_000}, 0.270, 0.288, 3),
        ({"C": 0.01}, 0.26, 0.30, 2),
        ({"kernel": "poly", "degree": 4, "gamma": 1, "coef0": 1}, 0.180, 0.245, 3),
        ({"kernel": "rbf", "gamma": 1}, 0.160, 0.218, 3),
    ],
)
def test_elements_of_statistical_learning(model, training, test, digits):
    rows, grid = (pd.read_csv(data_file(f"csv/esl_mixture{end}.csv.gz")) for end in ("", "_grid"))
    solution = solve(SVCProblem(rows[["x1", "x2"]], rows["y"], **model))
    assert round((solution.predict(rows) != rows["y"]).mean(), digits) == training
    wrong = np.where(solution.predict(grid) == 1, 1 - grid["prob"], grid["prob"])
    assert round(grid["marginal"] @ wrong, digits) == test
