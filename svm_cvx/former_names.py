"""The names in pickles of releases 0.1.0 and 0.2.0, which held our classes and their attributes.

Python looks each one up by its module. Where the package no longer has it there, a public class is
found at its present home, and a private one becomes a `Relic`. `files/models/migration.py` reads
only the attributes of private objects, so their classes are free to move, to change and to go.
"""

import sys
from collections.abc import Sequence
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from svm_cvx.pickling import public_class

_KERNELS = "Function Gaussian Laplacian Linear Polynomial Precomputed"
_PUBLIC = {
    "certificate.report": "Certificate",
    "errors": "InfeasibleError InvalidProblemError NotSeparableError SolverFailedError SVMError "
    "UncertifiedWarning UnsupportedError",
    "estimator": "CertifiedSVC",
    "estimators.nu_svc": "CertifiedNuSVC",
    "estimators.one_class": "CertifiedOneClassSVM",
    "estimators.svc": "CertifiedSVC",
    "estimators.svr": "CertifiedNuSVR CertifiedSVR",
    "files.dataset": "Dataset",
    "forms.declaration": "Declaration",
    "model.loss_interface": "Loss",
    "model.losses": "Loss",
    "model.problem": "SVCProblem",
    "pipeline.solution": "Attempt Solution",
    "problems.nu": "NuSVCProblem OneClassProblem",
    "problems.svc": "SVCProblem",
    "problems.svr": "NuSVRProblem SVRProblem",
    "studies.auditing": "Audit",
    "studies.benchmarking.result": "Benchmark",
    "studies.comparison": "Comparison",
    "studies.losses": "LossComparison",
    "studies.path": "RegularizationPath",
    "tuning.search": "CertifiedSearchCV",
}
_PRIVATE = {
    "certificate.report": "Residuals",
    "data.dask_graphs": "_lossless",
    "data.dask_rows": "Chunks DaskRows",
    "data.rows": "MemoryRows _RepeatedRows",
    "data.training": "TrainingData TrainingRows",
    "estimators.base": "Training",
    "files.dataset": "Encoding",
    "forms.declaration": "Source",
    "forms.display.changed": "describe_change",
    "forms.display.describe": "describe_form",
    "forms.form": "Form",
    "kernels.functions": _KERNELS,
    "kernels.gram": "Gram",
    "kernels.monomials": "Monomials",
    "kernels.repeated": "RepeatedGram",
    "model.constraints": "Constraints",
    "model.constraints.rows": "AffineRows",
    "model.constraints.system": "Constraints",
    "model.custom_loss": "CustomLoss",
    "model.dask_rows": "DaskRows _Chunks",
    "model.features": "KernelFeatures LinearFeatures MonomialFeatures",
    "model.gram": "Gram",
    "model.identifiers": "_count_on_from",
    "model.instance": "Instance",
    "model.kernels": _KERNELS,
    "model.losses": "EpsilonInsensitive Exponential HardMargin Hinge Logistic "
    "SquaredEpsilonInsensitive SquaredHinge ZeroOne",
    "model.penalty": "Penalty",
    "model.predictor": "Predictor",
    "model.rows": "MemoryRows",
    "model.tasks": "NuClassification NuRegression OneClass Regression Task",
    "model.terms": "Terms",
    "model.training_data": "TrainingData",
    "pipeline.row_views": "BoundaryView RowView TubeView",
    "pipeline.solution": "Record",
    "zero_one.form": "describe_zero_one",
}
# With the packages that hold them, which Python imports first.
_MODULES = {
    f"svm_cvx.{module.rsplit('.', levels_up)[0]}"
    for module in _PUBLIC | _PRIVATE
    for levels_up in range(module.count(".") + 1)
}


class Relic(dict[str, Any]):
    """A private object of an earlier release: its attributes, and its entries if it was a dict."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*(entries for entries in arguments if isinstance(entries, dict)))

    def __bool__(self) -> bool:
        return True


def _former(module: str, name: str) -> Any:
    """Return what a module once had under this name."""
    within = module.removeprefix("svm_cvx.")
    if name in _PUBLIC.get(within, "").split():
        return public_class(name)
    if name in _PRIVATE.get(within, "").split():
        return relic_class(name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _Loader:
    """Loads a module as its own loader would, or leaves it empty if it is gone."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = ModuleType(spec.name)  # and no subclass, which cloudpickle could not send
        vars(module)["__getattr__"] = partial(_former, spec.name)
        return module

    def exec_module(self, module: ModuleType) -> None:
        if self._loader:
            self._loader.exec_module(module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        spec: Any = PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
        # What is now one file may once have been a package.
        spec.submodule_search_locations = spec.submodule_search_locations or []
        spec.loader = _Loader(spec.loader)
        return spec  # type: ignore[no-any-return]


@cache
def relic_class(name: str) -> type[Relic]:
    """Return the class that stands for the private one of this name."""
    return type(name, (Relic,), {})


def install() -> None:
    """Make every former name importable."""
    sys.meta_path.insert(0, _Finder())
