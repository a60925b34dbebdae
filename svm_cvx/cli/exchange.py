"""The commands that deal with other systems' model files: export and audit."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import svm_cvx
from svm_cvx.cli import options as shared
from svm_cvx.cli.options import class_weights
from svm_cvx.cli.output import check_target, print_json, print_table, say, working
from svm_cvx.errors import InvalidProblemError


def export(
    model: shared.Model,
    *,
    output: Annotated[Path, Option("--output", "-o", help="The file to write.")],
    format: Annotated[
        str | None, Option(help="libsvm or onnx. It can be left out for a file named .onnx.")
    ] = None,
) -> None:
    """Write a model for LIBSVM, with a range file for any scaling, or for an ONNX runtime."""
    from svm_cvx.files.exchange.export import range_path
    from svm_cvx.files.tables.dataset import known_from

    if format is None and output.suffix.lower() != ".onnx":
        raise InvalidProblemError("Choose --format libsvm or --format onnx.")
    check_target(output, model)
    if format == "libsvm":
        check_target(range_path(output), model)
    saved = svm_cvx.load_model(model)
    written = svm_cvx.export_model(saved, output, format="onnx" if format is None else format)
    say(f"Wrote {' and '.join(map(str, written))}.", aside=True)
    if len(written) > 1:
        say(f"Scale new rows first, with: svm-scale -r {written[1]} FILE", aside=True)
    encoding = known_from(saved).encoding
    if format == "libsvm" and encoding and (encoding.dates or any(encoding.features.values())):
        names = ", ".join(encoding.feature_names())
        say(
            f"It takes text one-hot encoded, and dates as days. Its features are: {names}.",
            aside=True,
        )


def audit(
    model: Annotated[Path, Argument(help="A model file written by LIBSVM's svm-train.")],
    file: Annotated[Path, Argument(help="The LIBSVM text that it was trained on.")],
    *,
    C: Annotated[float | None, Option("--C", "-C", help="The -c of svm-train.")] = None,
    nu: Annotated[float | None, Option(help="Its -n.")] = None,
    epsilon: Annotated[float | None, Option(help="Its -p; 0.1 by default.")] = None,
    class_weight: Annotated[
        list[str] | None, Option(metavar="LABEL=WEIGHT", help="Its -wi; repeatable.")
    ] = None,
    json: shared.Json = False,
) -> None:
    """Say how far a LIBSVM model is from the optimum, and how many predictions would change."""
    from svm_cvx.files.exchange.libsvm_audit import audit_libsvm
    from svm_cvx.files.exchange.libsvm_reading import read_libsvm_model

    stored = read_libsvm_model(model)
    classes = stored.expansion.classes
    given: dict[str, object] = {"C": C, "nu": nu, "epsilon": epsilon}
    if class_weight and classes is None:
        raise InvalidProblemError(f"--class-weight does not apply to {stored.expansion.kind}.")
    if class_weight and classes is not None:
        if "balanced" in class_weight:
            raise InvalidProblemError("svm-train has no balanced weights. Give LABEL=WEIGHT.")
        given["class_weight"] = class_weights(class_weight, classes.tolist())
    with working("Auditing"):
        result = audit_libsvm(stored, file, {k: v for k, v in given.items() if v is not None})

    worst = float(result.table["suboptimality"].max())
    if json:
        counts = {"changed_predictions": result.changed_predictions, "rows": result.rows}
        print_json({"suboptimality": worst, **counts, "table": result.table})
        return
    print_table(result.table.drop(columns="broken"))
    up_to = "up to " if len(result.table) > 1 else ""
    say(f"The model's objective is {up_to}{100 * max(worst, 0):.2g}% above the optimum.")
    say(f"The optimum would change {result.changed_predictions:,} of {result.rows:,} predictions.")
