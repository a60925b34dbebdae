"""From --task and the model's options to an estimator or a problem. None may be idle."""

import inspect
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import svm_cvx
from svm_cvx.cli.options import ModelOptions, class_weights, number
from svm_cvx.errors import InvalidProblemError
from svm_cvx.models.table import MODELS, Listing

if TYPE_CHECKING:
    from svm_cvx.files.tables.dataset import Dataset, ReadOptions

# A label with more values than this, and fewer rows than that for each, is hardly a class.
_MANY_VALUES = 500
_ROWS_PER_VALUE = 10
# The options that only some models take, by the name of the estimator's parameter.
_OPTIONS = {"fit_intercept": "intercept"} | {
    name: name
    for name in ("C", "nu", "epsilon", "quantile", "loss", "l1_ratio", "class_weight", "multiclass")
}


@dataclass(frozen=True, kw_only=True)
class _Model:
    """A model as the command speaks of it, and the options that it takes besides the kernel's."""

    title: str
    listing: Listing
    options: frozenset[str]


def estimator_of(model: ModelOptions, **more: Any) -> Any:
    """Return the estimator that the options state. `more` holds the command's own arguments."""
    chosen = _chosen(model)
    if "multiclass" not in chosen.options:  # then there is one problem, and nothing to share out
        more = {name: value for name, value in more.items() if name not in ("multiclass", "n_jobs")}
    return getattr(svm_cvx, chosen.listing.estimator)(**_arguments(model, more))


def problem_of(model: ModelOptions, data: "Dataset", X: Any, C: float) -> Any:
    """Return the problem that the options state on the data, whose prepared rows are X."""
    from svm_cvx.core.problem import state_problem
    from svm_cvx.files.tables.dataset import weights_of

    kind = getattr(svm_cvx, _chosen(model).listing.problem)
    arguments = _arguments(model, {"C": C}) | weight_arguments(model, data.y)
    return state_problem(kind, X, data.y, sample_weight=weights_of(data), **arguments)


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
    lacks_label = _chosen(model).listing.task == "outliers" and options.label is None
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
    task = model.task or "classify"
    listings = [listing for listing in MODELS if listing.task == task]
    if not listings:
        raise InvalidProblemError(
            f"--task must be classify, regress or outliers, not {model.task!r}."
        )
    by_nu = {"nu" in _options_of(listing): listing for listing in listings}
    listing = by_nu.get(model.nu is not None, listings[0])
    title = f"--task {task}" if listing is listings[0] else f"--task {task} with --nu"
    options = _options_of(listing)
    if idle := model.typed.intersection(_OPTIONS.values()) - options:
        flag = min(idle).replace("_", "-")
        raise InvalidProblemError(f"--{flag} does not apply to {title}.")
    return _Model(title=title, listing=listing, options=options)


def _options_of(listing: Listing) -> frozenset[str]:
    parameters = inspect.signature(getattr(svm_cvx, listing.estimator)).parameters
    return frozenset(option for name, option in _OPTIONS.items() if name in parameters)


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
