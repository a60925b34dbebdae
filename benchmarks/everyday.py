"""Measuring a cell of everyday work: a classifier's fit and predictions, a search, or a command.

The peers run at their defaults, as users run them. We certify at 1e-6.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import pandas as pd
import scipy.sparse as sp
from cells import Cell
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, LeaveOneOut, StratifiedKFold, cross_val_predict
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits
from timing import Timer

import svm_cvx
from svm_cvx.estimators.search.grid import DEFAULT_COSTS, DEFAULT_GAMMAS

_WARM_UP_ROWS = (600, 3_000)  # between them they load the compiled loops of small and large fits
_TIGHT = 1e-8
_THREADS = {"one-thread": 1, "two-threads": 2}
_BINARY = ("a9a", "w8a")  # whose columns are not standardised, and get LIBSVM's own gamma
_IMPORTS = {"help": "import numpy, typer", "predict": "import sklearn, pandas"}


def measure(cell: Cell, timer: Timer) -> dict[str, Any]:
    """Return the cell's figures."""
    with threadpool_limits(_THREADS.get(cell.contender)):
        return _measure(cell, timer)


def _measure(cell: Cell, timer: Timer) -> dict[str, Any]:
    X, y = datasets.load_everyday(cell.data)
    if cell.contender == "intelex" and sp.issparse(X):  # it is faster on dense rows
        X = X.toarray()
    if cell.model in _IMPORTS:
        return {"seconds": _command_seconds(cell, X, y, timer), "status": "done"}
    model = _classifier(cell.contender)
    kernel = "linear" if cell.model == "linear" else "rbf"
    model.set_params(kernel=kernel, C=cell.C, gamma="auto" if cell.data in _BINARY else "scale")
    is_ours = isinstance(model, svm_cvx.CertifiedSVC)
    for rows in _WARM_UP_ROWS[: 1 + is_ours]:
        clone(model).set_params(C=1.0).fit(*datasets.gaussian(rows, 2))
    if cell.model == "grid":
        return _search(model, X, y, timer.uncapped())
    if cell.part == "loo":
        return _leave_one_out(model.set_params(gamma=cell.model), X, y, timer.uncapped())

    seconds = timer.seconds(partial(model.fit, X, y))
    row = {"seconds": seconds, "status": _status(not model.fit_status_) if is_ours else "done"}
    if cell.part != "everyday":
        return row
    return row | {
        "one_row_seconds": timer.uncapped().seconds(partial(model.predict, X[:1])),
        "all_rows_seconds": timer.uncapped().seconds(partial(model.predict, X)),
    }


def _classifier(contender: str) -> Any:
    if contender == "intelex":
        from sklearnex.svm import SVC as IntelSVC

        return IntelSVC(n_jobs=int(os.environ["OMP_NUM_THREADS"]))
    return SVC() if contender == "libsvm" else svm_cvx.CertifiedSVC()


def _search(model: Any, X: Any, y: Any, timer: Timer) -> dict[str, Any]:
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    if isinstance(model, SVC):
        search = GridSearchCV(model, {"C": DEFAULT_COSTS, "gamma": DEFAULT_GAMMAS}, cv=folds)
    else:
        search = svm_cvx.CertifiedSearchCV(model, cv=folds)
    seconds = timer.seconds(partial(search.fit, X, y))
    uncertified = search.cv_results_.get("n_uncertified")
    status = "done" if uncertified is None else _status(not uncertified.any())
    return {"seconds": seconds, "status": status, "score": search.best_score_}


def _leave_one_out(model: Any, X: Any, y: Any, timer: Timer) -> dict[str, Any]:
    """Our score is the share of labels that `SVC` gives too, at a tight tolerance."""
    row_by_row = partial(cross_val_predict, X=X, y=y, cv=LeaveOneOut())
    if isinstance(model, SVC):
        return {"seconds": timer.seconds(partial(row_by_row, model)), "status": "done"}
    ours = partial(svm_cvx.leave_one_out, model, X, y)
    with warnings.catch_warnings(action="error", category=svm_cvx.UncertifiedWarning):
        seconds = timer.seconds(ours)
    agreement = (ours() == row_by_row(SVC(gamma=model.gamma, tol=_TIGHT))).mean()
    return {"seconds": seconds, "status": "certified", "score": agreement}


def _status(certified: bool) -> str:
    return "certified" if certified else "uncertified"


def _command_seconds(cell: Cell, X: Any, y: Any, timer: Timer) -> float:
    run = partial(subprocess.run, check=True, capture_output=True)
    if cell.contender == "imports":
        return timer.seconds(partial(run, [sys.executable, "-c", _IMPORTS[cell.model]]))
    command = [sys.executable, "-m", "svm_cvx"]
    if cell.model == "help":
        return timer.seconds(partial(run, [*command, "--help"]))
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "rows.csv")
        model = Path(folder, "model.svm")
        pd.DataFrame(X).add_prefix("x").assign(label=y).to_csv(table, index=False)
        run([*command, "fit", table, "--kernel", "rbf", "-o", model])
        return timer.seconds(partial(run, [*command, "predict", model, table]))
