"""The Dask cell: data generated lazily from a seed, on two workers that cannot hold it."""

import resource
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from datasets import gaussian

import svm_cvx

_CHUNK_ROWS = 200_000


def measure(n: int, d: int) -> dict[str, Any]:
    """Return the time, the passes over X and the peak memory of one certified solve."""
    import dask
    import dask.array as da
    from distributed import Client, LocalCluster

    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GB"}
    with (
        tempfile.NamedTemporaryFile() as tally,
        LocalCluster(host="127.0.0.1", dashboard_address=None, **workers) as cluster,
        Client(cluster) as client,
    ):
        seeds = range(n // _CHUNK_ROWS)
        chunks = [dask.delayed(_generate)(seed, d, tally.name) for seed in seeds]
        X = da.concatenate([da.from_delayed(c[0], (_CHUNK_ROWS, d), float) for c in chunks])
        y = da.concatenate([da.from_delayed(c[1], (_CHUNK_ROWS,), float) for c in chunks])
        began = time.perf_counter()
        solution = svm_cvx.solve(svm_cvx.SVCProblem(X, y))
        return {
            "seconds": time.perf_counter() - began,
            "status": solution.status,
            "gap": solution.certificate.relative_gap,
            "passes": Path(tally.name).stat().st_size / len(seeds),
            "peak_mb": max(client.run(_peak_mb).values()),
            "client_mb": _peak_mb(),
            "data_mb": X.nbytes / 1e6,
        }


def _generate(seed: int, d: int, tally: str) -> tuple[Any, Any]:
    with open(tally, "ab") as file:
        file.write(b".")
    return gaussian(_CHUNK_ROWS, d, np.random.SeedSequence(0, spawn_key=(seed,)))


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
