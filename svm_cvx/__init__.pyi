# The one list of public names. Each is imported when it is first used.
from . import svm as svm
from .core.loss_interface import Loss as Loss
from .core.solution import Certificate as Certificate, Solution as Solution
from .errors import (
    InfeasibleError as InfeasibleError,
    InvalidProblemError as InvalidProblemError,
    NotSeparableError as NotSeparableError,
    SolverFailedError as SolverFailedError,
    SVMError as SVMError,
    UncertifiedWarning as UncertifiedWarning,
    UnsupportedError as UnsupportedError,
)
from .estimators.classifiers import CertifiedNuSVC as CertifiedNuSVC, CertifiedSVC as CertifiedSVC
from .estimators.one_class import CertifiedOneClassSVM as CertifiedOneClassSVM
from .estimators.regressors import CertifiedNuSVR as CertifiedNuSVR, CertifiedSVR as CertifiedSVR
from .estimators.search.leave_one_out import leave_one_out as leave_one_out
from .estimators.search.search_cv import CertifiedSearchCV as CertifiedSearchCV
from .files.exchange.export import export_model as export_model
from .files.models.model_file import load_model as load_model, save_model as save_model
from .files.tables.dataset import Dataset as Dataset
from .files.tables.read import read_data as read_data
from .models.multiclass import MulticlassProblem as MulticlassProblem
from .models.nu_svc import NuSVCProblem as NuSVCProblem
from .models.nu_svr import NuSVRProblem as NuSVRProblem
from .models.one_class import OneClassProblem as OneClassProblem
from .models.svc import SVCProblem as SVCProblem
from .models.svr import SVRProblem as SVRProblem
from .solvers.registry import list_solvers as list_solvers, register_solver as register_solver
from .solving.certify import certify as certify
from .solving.declarations.declaration import Declaration as Declaration, declare as declare
from .solving.solve import solve as solve
from .studies.auditing import Audit as Audit, audit as audit
from .studies.benchmarking import Benchmark as Benchmark, benchmark as benchmark
from .studies.comparison import Comparison as Comparison, compare as compare
from .studies.losses import LossComparison as LossComparison, compare_losses as compare_losses
from .studies.path import (
    RegularizationPath as RegularizationPath,
    regularization_path as regularization_path,
)
from .studies.plots.boundary import plot_boundary as plot_boundary
from .studies.plots.curves import (
    plot_comparison as plot_comparison,
    plot_losses as plot_losses,
    plot_path as plot_path,
)
from .studies.plots.kkt import plot_kkt as plot_kkt
from .studies.plots.search import plot_search as plot_search
from .studies.plots.solvers import (
    plot_convergence as plot_convergence,
    plot_profile as plot_profile,
)

__version__: str
