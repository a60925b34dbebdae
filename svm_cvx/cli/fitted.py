"""What the commands do with a fitted classifier: save it, draw it and report its certificates."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd
from sklearn.pipeline import make_pipeline
from typer import Exit

import svm_cvx
from svm_cvx.certificate.report import Certificate, status_of
from svm_cvx.cli.options import ModelOptions
from svm_cvx.cli.output import draw, print_json, print_table, say
from svm_cvx.data import arrays
from svm_cvx.estimators.multiclass import sides_of
from svm_cvx.estimators.svc import CertifiedSVC, set_training, training_of
from svm_cvx.files.dataset import Dataset, encoding_of
from svm_cvx.pipeline.solution import Solution


def save(classifier: CertifiedSVC, scaler: Any, data: Dataset, output: Path) -> None:
    """Write the model file, with how the data was read, and say so."""
    encoding = encoding_of(data)
    set_training(classifier, replace(training_of(classifier), encoding=encoding))
    svm_cvx.save_model(make_pipeline(scaler, classifier) if scaler else classifier, output)
    rows, features = classifier.shape_fit_
    label = f", with the label {encoding.label!r}" if encoding.label else ""
    say(f"Fitted {rows:,} rows of {features:,} features{label}. Saved {output}.", aside=True)


def draw_fit(path: Path, data: Dataset, C: float, model: ModelOptions, solution: Solution) -> None:
    """Draw the boundary where the features are few enough, and else the KKT conditions."""
    X = data.X
    picture: Callable[..., Any] = svm_cvx.plot_kkt
    if X.shape[1] <= 2:
        X = pd.DataFrame(arrays.dense(X), columns=data.feature_names)
        picture = svm_cvx.plot_boundary
    draw(path, picture, svm_cvx.SVCProblem(X, data.y, C, **model.arguments()), solution)


def certificates_of(classifier: CertifiedSVC) -> list[Certificate]:
    """Return the certificate of each binary problem."""
    return [solution.certificate for solution in classifier.solutions_]


def report(
    classifier: CertifiedSVC,
    certificates: list[Certificate],
    *,
    json: bool,
    exact: bool = False,
    more_json: dict[str, Any] | None = None,
) -> NoReturn:
    """Print a line for each binary problem, and exit with 1 unless all are certified."""
    names = [str(label) for label in classifier.classes_]
    table = pd.DataFrame(
        {
            "negative": "the rest" if negative is None else names[negative],
            "positive": names[positive],
            "status": status_of(proof),
            "primal_objective": proof.primal_objective,
            "dual_objective": proof.dual_objective,
            "relative_gap": proof.relative_gap,
        }
        for (negative, positive), proof in zip(
            sides_of(classifier.multiclass, classifier.classes_), certificates, strict=True
        )
    )
    holds = all(proof.holds for proof in certificates)
    tol = certificates[0].tol
    if json:
        content = {"certified": holds, "tol": tol, "exact": exact, "table": table}
        print_json(content | (more_json or {}))
    else:
        print_table(table)
        method = ", in ball arithmetic" if exact else ""
        say(f"The model is {'' if holds else 'NOT '}certified at tol={tol:g}{method}.")
    raise Exit(0 if holds else 1)
