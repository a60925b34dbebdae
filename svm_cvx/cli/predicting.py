"""The command that uses a model file: predict."""

import warnings
from contextlib import nullcontext, suppress
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import svm_cvx
from svm_cvx.cli import options as shared
from svm_cvx.cli.options import FileOptions
from svm_cvx.cli.output import check_target, print_json, say, working
from svm_cvx.errors import UnsupportedError
from svm_cvx.studies.tables import spreadsheet_text


def predict(
    model: shared.Model,
    file: shared.Data,
    *,
    output: Annotated[Path | None, Option("--output", "-o", help="Write the CSV here.")] = None,
    scores: Annotated[bool, Option("--scores", help="Add the decision values.")] = False,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add each class's probability.")
    ] = False,
    proved: Annotated[
        bool, Option("--proved", help="Mark the labels that every exact optimum gives.")
    ] = False,
    json: shared.Json = False,
    layout: FileOptions,
) -> None:
    """Print each row's keys and prediction as CSV, and how good they are if the file has labels."""
    import numpy as np
    import pandas as pd

    from svm_cvx.cli.data import opened, options_for
    from svm_cvx.cli.measures import measures_of
    from svm_cvx.cli.preparing import rescale
    from svm_cvx.estimators.multiclass import calibrated
    from svm_cvx.files.models.steps import sigmoids_of, steps_of
    from svm_cvx.files.tables.dataset import filled, known_from

    check_target(output, model, file)
    saved = svm_cvx.load_model(model)
    steps = steps_of(saved, "predict")
    estimator = steps.estimator
    if scores and not hasattr(estimator, "decision_function"):
        raise UnsupportedError("--scores does not apply to regression, which predicts its scores.")
    if probabilities and not steps.has_probabilities:
        raise UnsupportedError(
            "--probabilities needs a classifier fitted with --calibrate or --loss logistic."
        )
    known = known_from(saved)
    with opened(file, options_for(known, layout), known) as data, working("Predicting"):
        warnings.filterwarnings("ignore", "X does not have valid feature names")  # matched already
        X = rescale(steps.scaler, filled(data).X)
        labels, values = _labels_and_scores(estimator, X, scores)
        if steps.calibrator:  # which predicts the likeliest class
            chances = calibrated(estimator.decision_function(X), sigmoids_of(steps.calibrator))
            labels = estimator.classes_[chances.argmax(axis=1)]
        elif probabilities:
            chances = estimator.predict_proba(X)
        is_proved = None
        with nullcontext() if proved else suppress(UnsupportedError):
            is_proved = _is_proved(steps, X)

    measures = measures_of(estimator, labels, data.y, values)
    content = measures.values | {
        "rows": np.asarray(data.rows).tolist(),
        "predictions": labels.tolist(),
    }
    results = [pd.DataFrame({"prediction": labels})]
    if scores:
        results.append(pd.DataFrame(values, columns=_score_names(estimator)))
        content["scores"] = values.tolist()
    if probabilities:
        names = [f"probability {label}" for label in estimator.classes_]
        results.append(pd.DataFrame(chances, columns=names))
        content |= {"classes": estimator.classes_.tolist(), "probabilities": chances.tolist()}
    lines = list(measures.lines)
    if is_proved is not None:
        count = int(is_proved.sum())
        content["n_proved"] = count
        lines.append(f"{count:,} of {len(labels):,} labels are proved to be the exact optimum's.")
        if proved:
            results.append(pd.DataFrame({"proved": is_proved}))
            content["proved"] = is_proved.tolist()
    table = pd.concat([pd.DataFrame({"row": data.rows}), *results], axis=1)
    if data.ids is not None:
        content["ids"] = data.ids.to_dict("list")
        keys = data.ids.rename(columns=lambda name: f"key {name}" if name in table else name)
        table = pd.concat([table[["row"]], keys, *results], axis=1)
    if output:
        output.write_text(spreadsheet_text(table), encoding="utf-8")
    if json:
        print_json(content)
    elif not output:
        say(spreadsheet_text(table).removesuffix("\n"))
    for line in lines:
        say(line, aside=True)


def _is_proved(steps: Any, X: Any) -> Any:
    if not hasattr(steps.estimator, "is_proved"):
        raise UnsupportedError("--proved does not apply to regression, which has no labels.")
    if steps.calibrator:
        raise UnsupportedError(
            "--proved does not apply to a CalibratedClassifierCV, whose labels come from sigmoids "
            "that have no proof."
        )
    return steps.estimator.is_proved(X)


def _labels_and_scores(estimator: Any, X: Any, wants_scores: bool) -> tuple[Any, Any]:
    """Two classes always get their scores, for the AUC, and their labels follow from those."""
    if len(getattr(estimator, "classes_", ())) == 2:
        scores = estimator.decision_function(X)
        return estimator.classes_.take(scores > 0), scores
    return estimator.predict(X), estimator.decision_function(X) if wants_scores else None


def _score_names(estimator: Any) -> list[str]:
    classes = getattr(estimator, "classes_", ())
    if len(classes) <= 2:
        return ["score"]
    if estimator.decision_function_shape == "ovo":
        return [f"score {first} against {second}" for first, second in combinations(classes, 2)]
    return [f"score {label}" for label in classes]
