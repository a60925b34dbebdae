"""From --task and the model's options to an estimator or a problem. None may be idle."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import svm_cvx
from svm_cvx.cli.options import ModelOptions, class_weights, number
from svm_cvx.errors import InvalidProblemError

if TYPE_CHECKING:
    from svm_cvx.files.tables.dataset import Dataset, ReadOptions

_LINEAR_MODEL = ("loss", "l1_ratio", "intercept")
_MULTICLASS = ("class_weight", "multiclass")
# A label with more values than this, and fewer rows than that for each, is hardly a class.
_MANY_VALUES = 500
_ROWS_PER_VALUE = 10


@dataclass(frozen=True, kw_only=True)
class _Model:
    """One of the five models, and the options that it takes besides the kernel's."""

    title: str
    problem: str
    estimator: str
    options: tuple[str, ...]


_ONE_CLASS = _Model(
    title="--task outliers",
    problem="OneClassProblem",
    estimator="CertifiedOneClassSVM",
    options=("nu",),
)
# By task, and by whether --nu is given.
_MODELS = {
    ("classify", False): _Model(
        title="--task classify",
        problem="SVCProblem",
        estimator="CertifiedSVC",
        options=("C", *_LINEAR_MODEL, *_MULTICLASS),
    ),
    ("classify", True): _Model(
        title="--task classify with --nu",
        problem="NuSVCProblem",
        estimator="CertifiedNuSVC",
        options=("nu", *_MULTICLASS),
    ),
    ("regress", False): _Model(
        title="--task regress",
        problem="SVRProblem",
        estimator="CertifiedSVR",
        options=("C", "epsilon", "quantile", *_LINEAR_MODEL),
    ),
    ("regress", True): _Model(
        title="--task regress with --nu",
        problem="NuSVRProblem",
        estimator="CertifiedNuSVR",
        options=("nu", "C"),
    ),
    ("outliers", False): _ONE_CLASS,
    ("outliers", True): _ONE_CLASS,
}


def estimator_of(model: ModelOptions, **more: Any) -> Any:
    """Return the estimator that the options state. `more` holds the command's own arguments."""
    chosen = _chosen(model)
    if "multiclass" not in chosen.options:  # then there is one problem, and nothing to share out
        more = {name: value for name, value in more.items() if name not in ("multiclass", "n_jobs")}
    return getattr(svm_cvx, chosen.estimator)(**_arguments(model, more))


def problem_of(model: ModelOptions, data: "Dataset", X: Any, C: float) -> Any:
    """Return the problem that the options state on the data, whose prepared rows are X."""
    from svm_cvx.files.tables.dataset import weights_of

    chosen = _chosen(model)
    rows = (X,) if chosen is _ONE_CLASS else (X, data.y)
    arguments = _arguments(model, {"C": C}) | weight_arguments(model, data.y)
    return getattr(svm_cvx, chosen.problem)(*rows, sample_weight=weights_of(data), **arguments)


def weight_arguments(model: ModelOptions, y: Any) -> dict[str, Any]:
    """Return the class weights, if any were given. They are known only once the labels are."""
    import numpy as np

    from svm_cvx.data import inputs
    from svm_cvx.data.arrays import is_lazy

    if not model.class_weight:
        return {}
    labels = inputs.distinct(np.asarray(y.unique().compute() if is_lazy(y) else y))
    return {"class_weight": class_weights(model.class_weight, labels.tolist())}


def require_cost(model: ModelOptions, command: str) -> None:
    """Refuse a model that has no C, for a command that varies it."""
    if "C" not in (chosen := _chosen(model)).options:
        raise InvalidProblemError(f"{command} varies C, and {chosen.title} has none.")


def for_task(model: ModelOptions, options: "ReadOptions") -> "ReadOptions":
    """Return how to read the training file. Outliers need no label, so by default it has none."""
    lacks_label = _chosen(model) is _ONE_CLASS and options.label is None
    return replace(options, label=False) if lacks_label else options


def require_classes(model: ModelOptions, data: "Dataset") -> None:
    """Stop before hours of pairwise fits on a label that looks like a measurement."""
    import numpy as np

    y = data.y
    if model.task is not None or not isinstance(y, np.ndarray) or y.dtype.kind not in "iuf":
        return
    values = np.unique(y)
    if len(values) > _MANY_VALUES and len(y) < _ROWS_PER_VALUE * len(values):
        raise InvalidProblemError(
            f"The label has {len(values):,} different numbers in {len(y):,} rows, so it looks like "
            "a quantity. To predict it, add --task regress. To fit that many classes all the same, "
            "add --task classify."
        )
    if len(values) > 2 and (values % 1).any():
        raise InvalidProblemError(
            "The label has numbers that are not whole, so it looks like a quantity. To predict "
            "it, add --task regress. To make classes of it, name it in --categorical."
        )


def _chosen(model: ModelOptions) -> _Model:
    chosen = _MODELS.get((model.task or "classify", model.nu is not None))
    if chosen is None:
        raise InvalidProblemError(
            f"--task must be classify, regress or outliers, not {model.task!r}."
        )
    optional = {name for other in _MODELS.values() for name in other.options}
    if idle := (model.typed & optional) - set(chosen.options):
        flag = min(idle).replace("_", "-")
        raise InvalidProblemError(f"--{flag} does not apply to {chosen.title}.")
    return chosen


def _arguments(model: ModelOptions, more: dict[str, Any]) -> dict[str, Any]:
    """Return what was typed, so that each model keeps its own defaults for the rest."""
    chosen = _chosen(model)
    wanted = model.typed.intersection(chosen.options) - {"class_weight"}
    given = {name: value for name, value in vars(model).items() if name in wanted}
    if "intercept" in given:
        given["fit_intercept"] = given.pop("intercept")
    if "C" not in chosen.options:
        more = {name: value for name, value in more.items() if name != "C"}
    return given | kernel_arguments(model) | more


def kernel_arguments(model: ModelOptions) -> dict[str, Any]:
    """Return the kernel, and those of its parameters that were given."""
    is_default = "kernel" not in model.typed and model.task == "outliers"
    kernel = "rbf" if is_default else model.kernel
    given: dict[str, Any] = {"gamma": model.gamma, "degree": model.degree, "coef0": model.coef0}
    given = {name: value for name, value in given.items() if value is not None}
    applies = {"poly": given.keys(), "rbf": {"gamma"}, "laplacian": {"gamma"}}
    if idle := given.keys() - applies.get(kernel, ()):
        raise InvalidProblemError(f"--{min(idle)} does not apply to --kernel {kernel}.")
    if model.gamma not in (None, "scale", "auto"):
        given["gamma"] = number("--gamma", given["gamma"])
    return given | {"kernel": kernel}
