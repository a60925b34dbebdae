"""Soft-margin support vector machines in CVXPY, with a proof for every answer.

Only the names in `__all__` are public, and `__version__`.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from svm_cvx import former_names as _former_names

if _TYPE_CHECKING:
    from svm_cvx.certificate.report import Certificate
    from svm_cvx.errors import (
        InfeasibleError,
        InvalidProblemError,
        NotSeparableError,
        SolverFailedError,
        SVMError,
        UncertifiedWarning,
        UnsupportedError,
    )
    from svm_cvx.estimators.nu_svc import CertifiedNuSVC
    from svm_cvx.estimators.one_class import CertifiedOneClassSVM
    from svm_cvx.estimators.svc import CertifiedSVC
    from svm_cvx.estimators.svr import CertifiedNuSVR, CertifiedSVR
    from svm_cvx.exchange.export import export_model
    from svm_cvx.files.dataset import Dataset
    from svm_cvx.files.models import load_model, save_model
    from svm_cvx.files.read import read_data
    from svm_cvx.forms.declaration import Declaration
    from svm_cvx.model.loss_interface import Loss
    from svm_cvx.pipeline.certify import certify
    from svm_cvx.pipeline.declare import declare
    from svm_cvx.pipeline.solution import Solution
    from svm_cvx.pipeline.solve import solve
    from svm_cvx.problems.nu import NuSVCProblem, OneClassProblem
    from svm_cvx.problems.svc import SVCProblem
    from svm_cvx.problems.svr import NuSVRProblem, SVRProblem
    from svm_cvx.solvers.registry import list_solvers, register_solver
    from svm_cvx.studies.auditing import Audit, audit
    from svm_cvx.studies.benchmarking.result import Benchmark
    from svm_cvx.studies.benchmarking.run import benchmark
    from svm_cvx.studies.comparison import Comparison, compare
    from svm_cvx.studies.losses import LossComparison, compare_losses
    from svm_cvx.studies.path import RegularizationPath, regularization_path
    from svm_cvx.studies.plots.boundary import plot_boundary
    from svm_cvx.studies.plots.curves import plot_comparison, plot_losses, plot_path
    from svm_cvx.studies.plots.kkt import plot_kkt
    from svm_cvx.studies.plots.search import plot_search
    from svm_cvx.studies.plots.solvers import plot_convergence, plot_profile
    from svm_cvx.tuning.search import CertifiedSearchCV

__version__ = "0.3.0"

__all__ = [
    "Audit",
    "Benchmark",
    "Certificate",
    "CertifiedNuSVC",
    "CertifiedNuSVR",
    "CertifiedOneClassSVM",
    "CertifiedSVC",
    "CertifiedSVR",
    "CertifiedSearchCV",
    "Comparison",
    "Dataset",
    "Declaration",
    "InfeasibleError",
    "InvalidProblemError",
    "Loss",
    "LossComparison",
    "NotSeparableError",
    "NuSVCProblem",
    "NuSVRProblem",
    "OneClassProblem",
    "RegularizationPath",
    "SVCProblem",
    "SVMError",
    "SVRProblem",
    "Solution",
    "SolverFailedError",
    "UncertifiedWarning",
    "UnsupportedError",
    "audit",
    "benchmark",
    "certify",
    "compare",
    "compare_losses",
    "declare",
    "export_model",
    "list_solvers",
    "load_model",
    "plot_boundary",
    "plot_comparison",
    "plot_convergence",
    "plot_kkt",
    "plot_losses",
    "plot_path",
    "plot_profile",
    "plot_search",
    "read_data",
    "register_solver",
    "regularization_path",
    "save_model",
    "solve",
]

_former_names.install()

# Each name is imported when it is first used. So `svm-cvx --help` starts at once, and a saved model
# predicts without CVXPY.
_HOMES = {
    "Audit": "studies.auditing",
    "Benchmark": "studies.benchmarking.result",
    "Certificate": "certificate.report",
    "CertifiedNuSVC": "estimators.nu_svc",
    "CertifiedNuSVR": "estimators.svr",
    "CertifiedOneClassSVM": "estimators.one_class",
    "CertifiedSVC": "estimators.svc",
    "CertifiedSVR": "estimators.svr",
    "CertifiedSearchCV": "tuning.search",
    "Comparison": "studies.comparison",
    "Dataset": "files.dataset",
    "Declaration": "forms.declaration",
    "InfeasibleError": "errors",
    "InvalidProblemError": "errors",
    "Loss": "model.loss_interface",
    "LossComparison": "studies.losses",
    "NotSeparableError": "errors",
    "NuSVCProblem": "problems.nu",
    "NuSVRProblem": "problems.svr",
    "OneClassProblem": "problems.nu",
    "RegularizationPath": "studies.path",
    "SVCProblem": "problems.svc",
    "SVMError": "errors",
    "SVRProblem": "problems.svr",
    "Solution": "pipeline.solution",
    "SolverFailedError": "errors",
    "UncertifiedWarning": "errors",
    "UnsupportedError": "errors",
    "audit": "studies.auditing",
    "benchmark": "studies.benchmarking.run",
    "certify": "pipeline.certify",
    "compare": "studies.comparison",
    "compare_losses": "studies.losses",
    "declare": "pipeline.declare",
    "export_model": "exchange.export",
    "list_solvers": "solvers.registry",
    "load_model": "files.models",
    "plot_boundary": "studies.plots.boundary",
    "plot_comparison": "studies.plots.curves",
    "plot_convergence": "studies.plots.solvers",
    "plot_kkt": "studies.plots.kkt",
    "plot_losses": "studies.plots.curves",
    "plot_path": "studies.plots.curves",
    "plot_profile": "studies.plots.solvers",
    "plot_search": "studies.plots.search",
    "read_data": "files.read",
    "register_solver": "solvers.registry",
    "regularization_path": "studies.path",
    "save_model": "files.models",
    "solve": "pipeline.solve",
}

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'svm_cvx' has no attribute {name!r}")
        globals()[name] = getattr(_import_module(f"svm_cvx.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
