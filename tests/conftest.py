import os

# The suite runs in several processes, and BLAS threads would only compete with them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["MPLBACKEND"] = "Agg"

import pytest

from svm_cvx.solvers.registry import SOLVERS


@pytest.fixture(autouse=True)
def _restore_registry():
    before = dict(SOLVERS)
    yield
    SOLVERS.clear()
    SOLVERS.update(before)
