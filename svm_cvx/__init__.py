"""Soft-margin support vector machines in CVXPY, with a proof for every answer.

Only the names in `__all__` are public, and `__version__`. They are listed in __init__.pyi.
"""

import lazy_loader as _lazy_loader

from svm_cvx import former_names as _former_names

__version__ = "0.3.0"

# So `svm-cvx --help` starts at once, and a saved model predicts without CVXPY.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)

_former_names.install()
