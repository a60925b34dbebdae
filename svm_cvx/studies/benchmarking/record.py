"""What a reader needs to repeat a benchmark: versions, hardware, options and the data's hashes."""

import hashlib
import importlib.metadata
import os
import platform
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from svm_cvx.data.arrays import is_lazy
from svm_cvx.forms.declaration import Declaration, source_of
from svm_cvx.model.tasks import Regression
from svm_cvx.problems.base import Problem, instance_of
from svm_cvx.solvers.entry import Solver
from svm_cvx.studies.cells import Solvable

_PACKAGES = ("svm_cvx", "numpy", "scipy", "numba", "cvxpy")
_PIECE_ROWS = 10_000  # hashed at a time, so that X is never copied whole
_PROCESSORS = Path("/proc/cpuinfo")  # on Linux, where `platform` does not know the model


def make_record(
    problems: Mapping[str, Solvable], solvers: Iterable[Solver], options: dict[str, Any]
) -> dict[str, Any]:
    """Return the record, as plain values that JSON can hold."""
    versions = {"python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in _PACKAGES}
    versions |= {entry.distribution or entry.module: entry.version for entry in solvers}
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": versions,
        "hardware": hardware(),
        "options": options,
        "problems": {name: _described(problem) for name, problem in problems.items()},
    }


def hardware() -> dict[str, Any]:
    """Describe the machine, without naming it."""
    from threadpoolctl import threadpool_info

    lines = _PROCESSORS.read_text().splitlines() if _PROCESSORS.exists() else []
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return {
        "processor": next(models, platform.processor() or platform.machine()),
        "cores": os.cpu_count(),
        "system": platform.system(),
        "threads": max((pool["num_threads"] for pool in threadpool_info()), default=1),
    }


def _described(problem: Solvable) -> dict[str, Any]:
    if isinstance(problem, Declaration):
        return _described(source_of(problem).problem) | {"declaration": str(problem)}
    described: dict[str, Any] = {"model": repr(problem), "sha256": _data_hash(problem)}
    if isinstance(problem.kernel, str) and problem.kernel not in ("linear", "precomputed"):
        described["kernel"] = {
            name: getattr(problem, name) for name in ("gamma", "degree", "coef0")
        }
    return described


def _data_hash(problem: Problem) -> str:
    """Hash the shape, the nonzero entries, the signs or targets, and the costs."""
    X = problem.X
    lengths, columns, values = (hashlib.sha256() for _ in range(3))
    for rows in _in_pieces(X):
        piece = sp.csr_array(rows, copy=True)
        piece.sum_duplicates()
        piece.eliminate_zeros()
        lengths.update(np.diff(piece.indptr).astype("<i8"))
        columns.update(piece.indices.astype("<i8"))
        values.update(piece.data.astype("<f8"))
    digest = hashlib.sha256(
        str(X.shape[1]).encode() + lengths.digest() + columns.digest() + values.digest()
    )
    instance = instance_of(problem)
    labels = instance.task.y if isinstance(instance.task, Regression) else instance.terms.signs
    for vector in (labels, problem.costs):
        digest.update(np.array(vector, "<f8").tobytes())
    return digest.hexdigest()


def _in_pieces(X: Any) -> Iterator[Any]:
    if is_lazy(X):
        return (block.compute() for block in X.blocks)
    return (X[start : start + _PIECE_ROWS] for start in range(0, X.shape[0], _PIECE_ROWS))
