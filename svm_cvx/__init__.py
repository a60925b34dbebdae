"""Soft-margin support vector machines in CVXPY, with a proof for every answer.

Only the names in `__all__` are public.
"""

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
from svm_cvx.forms.catalogue import declare
from svm_cvx.forms.declaration import Declaration
from svm_cvx.model.losses import Loss
from svm_cvx.model.problem import SVCProblem
from svm_cvx.pipeline.certify import certify
from svm_cvx.pipeline.solution import Solution
from svm_cvx.pipeline.solve import solve
from svm_cvx.solvers.registry import list_solvers, register_solver
from svm_cvx.studies.comparison import Comparison, compare
