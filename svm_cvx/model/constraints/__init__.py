"""The user's constraints and penalty, from CVXPY expressions to rows and cones."""

# Pickles from release 0.1.0 look for the class here.
from svm_cvx.model.constraints.system import Constraints

__all__ = ["Constraints"]
