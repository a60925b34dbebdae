"""The race of the field trial: our certified fit against the faster peer at its defaults."""

import itertools
import statistics
import time
import warnings
from functools import cache
from importlib.util import find_spec
from typing import Any

import pandas as pd
from field_tables import TASKS, load
from resumable import run_cases
from scipy.stats import gmean
from sklearn import svm
from sklearn.datasets import make_blobs
from sklearn.preprocessing import StandardScaler

import svm_cvx

KERNELS = ("linear", "rbf")

_OURS = "svm_cvx"
_MUCH_SLOWER = 0.8
_WORST = 10
_TURNS = 7  # at most, of each contender
_ENOUGH = 0.2  # seconds, after which a contender gets no further turn
_LONG = 2.0  # seconds, beside which loading a loop is nothing, so that one turn will do
_BANDS = (0, 100, 300, 1_000, 3_000, 20_000)  # of rows
_WARM_UPS = ((60, 2), (60, 99), (4_500, 2))  # shapes that between them load the compiled loops


def race(names: list[str], arguments: Any) -> bool:
    """Print the ratios, and say whether every fit of ours was certified."""
    problems = [(name, task) for name in names for task in TASKS if load(name, task)]
    cases = [":".join((*problem, kernel)) for problem in problems for kernel in KERNELS]
    path = arguments.output.with_stem(arguments.output.stem + "_race")
    table = run_cases(run_case, cases, path, arguments.jobs)

    table["band"] = pd.cut(table["rows"], _BANDS)
    for by in (["task", "kernel"], "band"):
        groups = table.groupby(by, observed=True)["ratio"]
        print(groups.apply(_summary).unstack().round(2).to_string(), end="\n\n")
    print(_summary(table["ratio"]).round(3).to_string())
    shown = ["case", "rows", "features", "seconds", "peer", "peer_seconds", "ratio"]
    print("\nWorst:", table.nsmallest(_WORST, "ratio")[shown].to_string(index=False), sep="\n")
    failed = table.loc[~table["certified"], "case"]
    print("\nNot certified:", ", ".join(failed) or "none")
    return failed.empty


def run_case(case: str) -> dict[str, Any]:
    """Time each contender on one standardised table. They take turns, so that noise hits all."""
    name, task, kernel = case.rsplit(":", 2)
    X, y = load(name, task)
    X = StandardScaler().fit_transform(X)
    models = {who: kind(kernel=kernel) for who, kind in _contenders(task == "regression").items()}
    times: dict[str, list[float]] = {who: [] for who in models}
    for _, (who, model) in itertools.product(range(_TURNS), models.items()):
        if sum(times[who][1:]) < _ENOUGH and max(times[who], default=0.0) < _LONG:
            times[who].append(_seconds_of(model, X, y))

    seconds = {who: statistics.median(own[1:] or own) for who, own in times.items()}
    ours = seconds.pop(_OURS)
    peer = min(seconds, key=seconds.__getitem__)
    return {
        "task": task,
        "kernel": kernel,
        "rows": X.shape[0],
        "features": X.shape[1],
        "certified": not models[_OURS].fit_status_,
        "seconds": ours,
        "peer": peer,
        "peer_seconds": seconds[peer],
        "ratio": seconds[peer] / ours,
    }


@cache
def _contenders(is_regression: bool) -> dict[str, Any]:
    """Return each one's class, after fits that load what it needs."""
    name = "SVR" if is_regression else "SVC"
    kinds = {_OURS: getattr(svm_cvx, f"Certified{name}"), "sklearn": getattr(svm, name)}
    if find_spec("sklearnex"):
        from sklearnex import svm as intel

        kinds["intelex"] = lambda kernel: getattr(intel, name)(kernel=kernel, n_jobs=1)
    for (rows, columns), kernel, kind in itertools.product(_WARM_UPS, KERNELS, kinds.values()):
        X, y = make_blobs(rows, columns, random_state=0)
        _seconds_of(kind(kernel=kernel), X / X.std(), y.astype(float) if is_regression else y)
    return kinds


def _seconds_of(model: Any, X: Any, y: Any) -> float:
    with warnings.catch_warnings(action="ignore"):
        began = time.perf_counter()
        model.fit(X, y)
        return time.perf_counter() - began


def _summary(ratios: pd.Series) -> pd.Series:
    return pd.Series(
        {
            "fits": len(ratios),
            "geometric mean": gmean(ratios),
            "share lost": (ratios < 1).mean(),
            f"share below {_MUCH_SLOWER}": (ratios < _MUCH_SLOWER).mean(),
        }
    )
