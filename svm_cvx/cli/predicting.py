"""The command that uses a model file: predict."""

import warnings
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import svm_cvx
from svm_cvx.cli import options as shared
from svm_cvx.cli.options import FileOptions
from svm_cvx.cli.output import check_target, print_json, say
from svm_cvx.cli.progress import working
from svm_cvx.errors import UnsupportedError
from svm_cvx.studies.tables import spreadsheet_text


def predict(
    model: shared.Model,
    file: shared.Data,
    *,
    output: Annotated[Path | None, Option("--output", "-o", help="Write the CSV here.")] = None,
    scores: Annotated[bool, Option("--scores", help="Add the decision values.")] = False,
    json: shared.Json = False,
    layout: FileOptions,
) -> None:
    """Print each row's prediction as CSV, and how good they are if the file has labels."""
    import pandas as pd

    from svm_cvx.cli.data import opened, options_for
    from svm_cvx.cli.measures import measures_of
    from svm_cvx.cli.scaling import rescale
    from svm_cvx.files.known import known_from
    from svm_cvx.files.steps import steps_of

    check_target(output, model, file)
    saved = svm_cvx.load_model(model)
    steps = steps_of(saved, "predict")
    estimator = steps.estimator
    if scores and not hasattr(estimator, "decision_function"):
        raise UnsupportedError("--scores does not apply to regression, which predicts its scores.")
    known = known_from(saved)
    with opened(file, options_for(known, layout), known) as data, working("Predicting"):
        warnings.filterwarnings("ignore", "X does not have valid feature names")  # matched already
        labels, values = _labels_and_scores(estimator, rescale(steps.scaler, data.X), scores)

    measures = measures_of(estimator, labels, data.y, values)
    table = pd.DataFrame({"row": data.rows, "prediction": labels})
    content = measures.values | {"rows": table["row"].tolist(), "predictions": labels.tolist()}
    if scores:
        table = table.join(pd.DataFrame(values, columns=_score_names(estimator)))
        content["scores"] = values.tolist()
    if output:
        output.write_text(spreadsheet_text(table), encoding="utf-8")
    if json:
        print_json(content)
    elif not output:
        say(spreadsheet_text(table).removesuffix("\n"))
    for line in measures.lines:
        say(line, aside=True)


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
