"""`compare_losses`: how the losses fare when training labels are flipped."""

import itertools
import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from svm_cvx.core.loss_interface import Loss
from svm_cvx.core.problem import program_of
from svm_cvx.data import inputs
from svm_cvx.errors import InvalidProblemError, SVMError
from svm_cvx.estimators.search.grid import checked_costs
from svm_cvx.models.svc import SVCProblem, resolve_loss
from svm_cvx.runtime.parallel import run_jobs
from svm_cvx.solvers.registry import find_solver
from svm_cvx.solving.request import checked_request
from svm_cvx.solving.solve import solve_quietly
from svm_cvx.studies.path import best_cost, cross_validate
from svm_cvx.studies.tables import Study

if TYPE_CHECKING:
    import pandas as pd

_MOST_NOISE = 0.5  # flipping more labels would only swap the classes


@dataclass(frozen=True, eq=False, repr=False)
class LossComparison(Study):
    """The result of `compare_losses`.

    Attributes
    ----------
    table : pandas.DataFrame
        One row per `loss`, `noise` and `seed`, with the chosen `C`, `test_error`, `status`,
        `relative_gap`, `cv_uncertified` and, for a failed fit, the `message`.
    summary : pandas.DataFrame
        By loss and noise: the mean and standard deviation of the test error, and the failures.

    Examples
    --------
    >>> X, y = np.arange(40.0)[:, None], np.arange(40) >= 20
    >>> study = svm_cvx.compare_losses(X, y, losses=["hinge"], noise=[0], seeds=2)
    >>> study.summary["failed"].tolist()
    [0]
    """

    table: "pd.DataFrame"
    summary: "pd.DataFrame"


def compare_losses(
    X: Any,
    y: Any,
    *,
    losses: Iterable[str | Loss] = ("hinge", "squared_hinge", "logistic", "exponential"),
    noise: Iterable[float] = (0.0, 0.1, 0.2),
    seeds: int | Iterable[int] = 5,
    Cs: Iterable[float] = (0.01, 0.1, 1.0, 10.0),
    cv: Any = 3,
    test_size: float = 0.3,
    solver: str = "auto",
    time_limit: float | None = None,
    n_jobs: int | None = None,
    **model: Any,
) -> LossComparison:
    """Fit each loss on noisy labels, and test it on clean ones.

    For each seed the rows are split once. A share `noise` of the training labels is flipped, the
    same for every loss, and C is chosen by cross-validation on those noisy training rows alone.

    Parameters
    ----------
    X, y
        As in `SVCProblem`, in memory.
    losses, noise, Cs : list
    seeds : int or list of int
        A number means that many, from 0.
    cv : int or scikit-learn splitter
    test_size : float
    solver, time_limit
        As in `solve`, for each solve.
    n_jobs : int, optional
    **model
        Other arguments of `SVCProblem`, such as `kernel`.

    Examples
    --------
    >>> X, y = np.arange(40.0)[:, None], np.arange(40) >= 20
    >>> len(svm_cvx.compare_losses(X, y, noise=[0.1], seeds=1).table)
    4
    """
    import pandas as pd

    if "C" in model or "loss" in model:
        raise InvalidProblemError("C and loss are what this study varies. Pass Cs and losses.")
    problem = SVCProblem(X, y).replace(**model)
    rows = program_of(problem).rows
    rows.require_in_memory("compare_losses needs the rows in memory. Pass a sample of them.")
    checked_request(time_limit=time_limit)
    chosen = [losses] if isinstance(losses, str | Loss) else list(losses)
    names = [resolve_loss(loss).name for loss in chosen]
    shares = np.ravel(noise)  # type: ignore[call-overload]
    levels = [
        inputs.as_number("Each noise", share, 0, _MOST_NOISE, closed=True) for share in shares
    ]
    runs = list(range(seeds) if isinstance(seeds, int | numbers.Integral) else seeds)
    tasks = list(itertools.product(zip(names, chosen, strict=True), levels, runs))
    if not tasks:
        raise InvalidProblemError("losses, noise and seeds must each have at least one entry.")
    _folds(problem, cv)
    options = {
        "solver": solver if solver == "auto" else find_solver(solver),
        "time_limit": time_limit,
    }
    share = inputs.as_number("test_size", test_size, 0, 1)
    work = partial(_trial, problem, checked_costs(Cs), cv, share, options)
    table = pd.DataFrame(run_jobs(work, tasks, [1] * len(tasks), n_jobs))
    summary = table.groupby(["loss", "noise"], sort=False, as_index=False).agg(
        mean_error=("test_error", "mean"),
        std_error=("test_error", "std"),
        failed=("status", lambda statuses: int((statuses == "failed").sum())),
    )
    return LossComparison(table=table, summary=summary)


def _folds(problem: SVCProblem, cv: Any) -> list[Any]:
    """Return folds that are not shuffled, since the split into training and test rows is."""
    from svm_cvx.estimators.search.folds import make_folds, usable_folds

    folds = make_folds(cv, problem.X, problem.signs, has_classes=True, shuffle=False)
    weights = inputs.as_weights(problem.sample_weight, len(problem.signs))
    return usable_folds(folds, problem.signs, weights, has_classes=True)


def _trial(
    problem: SVCProblem,
    Cs: list[float],
    cv: Any,
    test_size: float,
    options: dict[str, Any],
    loss: tuple[str, str | Loss],
    noise: float,
    seed: int,
) -> dict[str, Any]:
    from sklearn.model_selection import train_test_split

    n = len(problem.signs)
    try:
        train, test = train_test_split(
            np.arange(n), test_size=test_size, random_state=seed, stratify=problem.signs
        )
    except ValueError as error:
        raise InvalidProblemError(f"The rows cannot be split for testing: {error}") from error
    positive = problem.signs[train] > 0
    flipped = np.random.default_rng(seed).permutation(len(train))[: round(noise * len(train))]
    positive[flipped] = ~positive[flipped]
    X = problem.X[:, train] if problem.kernel == "precomputed" else problem.X
    weights = inputs.as_weights(problem.sample_weight, n)

    name, argument = loss
    row = {"loss": name, "noise": noise, "seed": seed, "C": math.nan, "test_error": math.nan}
    row |= {"status": "failed", "relative_gap": math.nan, "cv_uncertified": 0, "message": ""}
    try:
        labels = problem.classes.take(positive)
        noisy = problem.replace(X=X[train], y=labels, sample_weight=weights[train], loss=argument)
        held_out = cross_validate(noisy, Cs, options, cv=_folds(noisy, cv), n_jobs=1)
        C = best_cost(Cs, held_out.errors)
        solution = solve_quietly(noisy.replace(C=C), **options)
    except SVMError as error:
        return row | {"message": str(error)}
    wrong = solution.predict(X[test]) != problem.y[test]
    return row | {
        "C": C,
        "test_error": float(np.average(wrong, weights=weights[test])),
        "status": solution.status,
        "relative_gap": solution.certificate.relative_gap,
        "cv_uncertified": int(held_out.uncertified.sum()),
    }
