"""The commands that make and use a model file: fit, predict and verify."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import svm_cvx
from svm_cvx.cli import options as shared
from svm_cvx.cli import tasks
from svm_cvx.cli.options import ColumnOptions, FileOptions, ModelOptions, SolveOptions
from svm_cvx.cli.output import check_target, print_json, say
from svm_cvx.cli.progress import working
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.studies.tables import spreadsheet_text

Model = Annotated[Path, Argument(help="A file written by `svm-cvx fit` or `tune`.")]


def fit(
    file: shared.Data,
    *,
    output: shared.ModelFile,
    C: shared.Cost = 1.0,
    multiclass: shared.Multiclass = "ovo",
    n_jobs: shared.Jobs = None,
    json: shared.Json = False,
    plot: shared.Plot = None,
    scheduler: shared.Scheduler = None,
    solving: SolveOptions,
    model: ModelOptions,
    columns: ColumnOptions,
    layout: FileOptions,
) -> None:
    """Fit and save a model. Exits 1 if it is saved but not certified."""
    import numpy as np

    from svm_cvx.cli import fitted
    from svm_cvx.cli.data import fit_scaler, opened, rescale
    from svm_cvx.data import inputs

    check_target(output, file)
    check_target(plot, file, output, picture=True)
    estimator = tasks.estimator_of(
        model, C=C, multiclass=multiclass, n_jobs=n_jobs, **vars(solving)
    )
    has_classes = hasattr(estimator, "multiclass")
    if n_jobs is not None and not has_classes:
        raise UnsupportedError("--n-jobs shares out binary problems, and this model has just one.")
    reading = tasks.for_task(model, shared.read_options(columns, layout))
    with opened(file, reading, scheduler) as data, working("Fitting"):
        tasks.require_classes(model, data)
        if plot and (scheduler or (has_classes and len(inputs.distinct(np.asarray(data.y))) > 2)):
            raise UnsupportedError(
                "--plot draws one two-class problem, regression or boundary in memory."
            )
        scaler = fit_scaler(data.X) if model.standardize else None
        X = rescale(scaler, data.X)
        estimator.fit(X, data.y)
        fitted.save(estimator, scaler, data, output)
    if plot:
        fitted.draw_fit(plot, replace(data, X=X), C, model, estimator.solutions_[0])
    fitted.report(estimator, fitted.certificates_of(estimator), json=json)


def predict(
    model: Model,
    file: shared.Data,
    *,
    output: Annotated[Path | None, Option("--output", "-o", help="Write the CSV here.")] = None,
    json: shared.Json = False,
    layout: FileOptions,
) -> None:
    """Print each row's prediction as CSV, and the accuracy, RMSE and R², or share flagged."""
    import pandas as pd

    from svm_cvx.cli.data import opened, rescale, split_model
    from svm_cvx.cli.measures import measures_of

    check_target(output, model, file)
    saved = svm_cvx.load_model(model)
    scaler, estimator = split_model(saved)
    with opened(file, shared.read_options(layout), like=saved) as data, working("Predicting"):
        warnings.filterwarnings("ignore", "X does not have valid feature names")  # matched already
        labels = estimator.predict(rescale(scaler, data.X))
    table = pd.DataFrame({"row": data.rows, "prediction": labels})
    measures, sentence = measures_of(estimator, labels, data.y)
    if output:
        output.write_text(spreadsheet_text(table), encoding="utf-8")
    if json:
        print_json(measures | {"rows": table["row"].tolist(), "predictions": labels.tolist()})
    elif not output:
        say(spreadsheet_text(table).removesuffix("\n"))
    if sentence:
        say(sentence, aside=True)


def verify(
    model: Model,
    file: Annotated[Path, Argument(help="The training data, with its rows in the same order.")],
    *,
    tol: Annotated[float | None, Option(help="By default, the one used to fit.")] = None,
    exact: Annotated[
        bool, Option("--exact", help="Compute the bounds in ball arithmetic (the extra exact).")
    ] = False,
    json: shared.Json = False,
    scheduler: shared.Scheduler = None,
    layout: FileOptions,
) -> None:
    """Recompute a model's certificate from the data, with no solver. Exits 1 if it fails."""
    from svm_cvx.cli import fitted
    from svm_cvx.cli.data import model_encoding, named_columns, opened, rescale, split_model
    from svm_cvx.data import inputs
    from svm_cvx.files.dataset import encoding_of
    from svm_cvx.files.verification import verify_estimator, verify_feature_names, verify_scaler

    saved = svm_cvx.load_model(model)
    scaler, estimator = split_model(saved)
    if getattr(estimator, "loss", None) == "zero_one":
        raise UnsupportedError("The 0/1 loss has no proof that can be checked without its solver.")
    tol = inputs.as_number("tol", estimator.tol if tol is None else tol, 0, 1)
    # A model that was fitted on a data frame knows the names of its features, but no label's.
    names = None if model_encoding(saved) else getattr(saved, "feature_names_in_", None)
    like = saved if names is None else None
    needs_label = not isinstance(estimator, svm_cvx.CertifiedOneClassSVM)
    reading = shared.read_options(layout)
    if like is None and not needs_label:
        reading = replace(reading, label=False)
    with opened(file, reading, scheduler, like) as data, working("Verifying"):
        X = data.X if names is None else named_columns(data, list(names))
        if (needs_label and data.y is None) or X.shape != estimator.shape_fit_:
            raise InvalidProblemError(
                f"verify needs the labelled training data, of shape {estimator.shape_fit_}, read "
                f"with the same options. {file} gives {X.shape}."
            )
        warnings.filterwarnings("ignore", "X does not have valid feature names")  # matched already
        if scaler:
            verify_scaler(scaler)
        if encoding_of(data).named:
            verify_feature_names(estimator, data.feature_names)
        certificates = verify_estimator(estimator, rescale(scaler, X), data.y, tol, exact)
    fitted.report(estimator, certificates, json=json, exact=exact)
