"""Race `smo` against `ipm` across shapes, for the rules of "auto": python benchmarks/auto_rules.py.

The data is generated, so that no rule is fitted to the sets of the everyday benchmark.
"""

import itertools
import timeit
import warnings
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import svm_cvx

_ROWS = (60, 200, 600, 1_500, 3_000, 5_000)
_COLUMNS = (2, 8, 30, 100, 400, 1_500)
_STIFFNESS = (1.0, 1e2, 1e4, 1e6)  # C times the mean squared length of a row
_DISTANCES = (1.5, 5.0)  # between the two means: much overlap, and little
_CAP = 3.0  # seconds for one solve


def correlated(n: int, d: int, distance: float) -> tuple[Any, Any]:
    """Two Gaussians whose variances fall off along random directions, as in real tables."""
    rng = np.random.default_rng(0)
    y = rng.choice([-1.0, 1.0], n)
    X = rng.standard_normal((n, d)) + y[:, None] * distance / (2 * np.sqrt(d))
    rotation, _ = np.linalg.qr(rng.standard_normal((d, d)))
    X = X / np.sqrt(np.arange(1, d + 1)) @ rotation
    return X / np.sqrt((X**2).sum(axis=1).mean()), y


def seconds(X: Any, y: Any, C: float, **options: Any) -> float:
    """Return the least time of a few solves, or the cap if the answer is not certified."""
    statuses = []

    def work() -> None:
        solution = svm_cvx.solve(svm_cvx.SVCProblem(X, y, C), time_limit=_CAP, **options)
        statuses.append(solution.status)

    first = timeit.timeit(work, number=1)
    others = timeit.repeat(work, number=1, repeat=2 if first < 0.1 else 0)
    return min([first, *others]) if statuses[0] == "certified" else _CAP


def main() -> None:
    """Print how many times faster `smo` is by shape, and how near "auto" comes to the better."""
    warnings.simplefilter("ignore", svm_cvx.UncertifiedWarning)
    seconds(*correlated(60, 2, 1.5), 1.0, solver="smo")  # loads the compiled loops
    rows = []
    for n, d, distance in itertools.product(_ROWS, _COLUMNS, _DISTANCES):
        X, y = correlated(n, d, distance)
        for C in _STIFFNESS:
            times = {
                "smo": seconds(X, y, C, solver="smo", reduce=False),
                "ipm": seconds(X, y, C, solver="ipm"),
                "auto": seconds(X, y, C),
            }
            rows.append({"n": n, "d": d, "distance": distance, "stiffness": C, **times})
    table = pd.DataFrame(rows)
    table["ipm over smo"] = (table["ipm"] / table["smo"]).round(1)
    print(table.pivot_table("ipm over smo", ["n", "d"], ["distance", "stiffness"]).to_string())
    best = table[["smo", "ipm"]].min(axis=1)
    for name in ("auto", "smo", "ipm"):
        ratios = table[name] / best
        mean = np.exp(np.log(ratios).mean())
        print(f"{name} over the better: geometric mean {mean:.2f}, worst {ratios.max():.1f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
