"""What the commands do with a fitted estimator: save it, draw it and report its certificates."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd
from sklearn.pipeline import make_pipeline
from typer import Exit

import svm_cvx
from svm_cvx.certificate.report import Certificate, status_of
from svm_cvx.cli.measures import Measures, training_measures
from svm_cvx.cli.options import ModelOptions
from svm_cvx.cli.output import draw, print_json, print_table, say
from svm_cvx.cli.tasks import problem_of
from svm_cvx.data import arrays
from svm_cvx.estimators.base import CertifiedEstimator, remember_encoding
from svm_cvx.estimators.classifier import CertifiedClassifier
from svm_cvx.estimators.multiclass import sides_of
from svm_cvx.files.dataset import Dataset, encoding_of, means_of
from svm_cvx.files.steps import imputer_with
from svm_cvx.pipeline.solution import Solution


def save(estimator: CertifiedEstimator, scaler: Any, data: Dataset, output: Path) -> None:
    """Write the model file, with how the data was read, and say so."""
    encoding = encoding_of(data)
    remember_encoding(estimator, encoding)
    means = means_of(data)
    imputer = None if means is None else imputer_with(means)
    earlier = [step for step in (imputer, scaler) if step is not None]
    svm_cvx.save_model(make_pipeline(*earlier, estimator) if earlier else estimator, output)
    rows, features = estimator.shape_fit_
    label = f", with the label {encoding.label!r}" if encoding.label else ""
    say(f"Fitted {rows:,} rows of {features:,} features{label}. Saved {output}.", aside=True)


def draw_fit(path: Path, data: Dataset, C: float, model: ModelOptions, solution: Solution) -> None:
    """Draw the tube, the boundary of one or two features, or else the KKT conditions."""
    X = data.X
    picture: Callable[..., Any] = svm_cvx.plot_kkt
    if X.shape[1] <= 2:
        X = pd.DataFrame(arrays.dense(X), columns=data.feature_names)
    if X.shape[1] <= 2 or model.task == "regress":
        picture = svm_cvx.plot_boundary
    draw(path, picture, problem_of(model, X, data.y, C), solution)


def certificates_of(estimator: CertifiedEstimator) -> list[Certificate]:
    """Return the certificate of each problem."""
    return [solution.certificate for solution in estimator.solutions_]


def report(
    estimator: CertifiedEstimator,
    certificates: list[Certificate],
    *,
    json: bool,
    exact: bool = False,
    with_measures: bool = True,
    more_json: dict[str, Any] | None = None,
) -> NoReturn:
    """Print a line for each problem, and exit with 1 unless all are certified."""
    table = pd.DataFrame(
        {
            **sides,
            "status": status_of(proof),
            "primal_objective": proof.primal_objective,
            "dual_objective": proof.dual_objective,
            "relative_gap": proof.relative_gap,
        }
        for sides, proof in zip(_sides(estimator), certificates, strict=True)
    )
    holds = all(proof.holds for proof in certificates)
    tol = certificates[0].tol
    measures = training_measures(estimator) if with_measures else Measures(values={})
    if json:
        content = {"certified": holds, "tol": tol, "exact": exact, "table": table}
        print_json(content | measures.values | (more_json or {}))
    else:
        print_table(table)
        for line in measures.lines:
            say(f"On the training rows: {line}")
        method = ", in ball arithmetic" if exact else ""
        say(f"The model is {'' if holds else 'NOT '}certified at tol={tol:g}{method}.")
    raise Exit(0 if holds else 1)


def _sides(estimator: CertifiedEstimator) -> list[dict[str, Any]]:
    """Return the columns that tell the problems apart, or that give the one problem's size."""
    if not isinstance(estimator, CertifiedClassifier):
        [solution] = estimator.solutions_
        return [
            {"rho": solution.rho} if solution.epsilon is None else {"epsilon": solution.epsilon}
        ]
    names = [str(label) for label in estimator.classes_]
    return [
        {
            "negative": "the rest" if negative is None else names[negative],
            "positive": names[positive],
        }
        for negative, positive in sides_of(estimator.multiclass, estimator.classes_)
    ]
