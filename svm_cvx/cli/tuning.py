"""The command that searches for C and gamma: tune."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import svm_cvx
from svm_cvx.cli import options as shared
from svm_cvx.cli import tasks
from svm_cvx.cli.options import ColumnOptions, FileOptions, ModelOptions, SolveOptions
from svm_cvx.cli.output import check_target, draw, print_table, say
from svm_cvx.cli.progress import working
from svm_cvx.errors import InvalidProblemError

if TYPE_CHECKING:
    import pandas as pd

_LEAVE_ONE_OUT = "loo"
_CELLS_SHOWN = 5  # the best few, which show whether the choice was close; --json has them all


def tune(
    file: shared.Data,
    *,
    output: shared.ModelFile,
    Cs: Annotated[
        str | None,
        Option(
            "--Cs",
            help=f"{shared.GRID} By default 2^-5, 2^-3 ... 2^15, moved for extreme targets.",
        ),
    ] = None,
    gammas: Annotated[
        str | None, Option(help="The same for gamma. By default 2^-15, 2^-13 ... 2^3.")
    ] = None,
    cv: Annotated[str, Option(help="The number of folds, or loo for leave-one-out.")] = "5",
    seed: Annotated[int, Option(help="Shuffles the rows into folds.")] = 0,
    scoring: shared.Scoring = None,
    multiclass: shared.Multiclass = "ovo",
    n_jobs: shared.Jobs = None,
    json: shared.Json = False,
    plot: shared.Plot = None,
    solving: SolveOptions,
    model: ModelOptions,
    columns: ColumnOptions,
    layout: FileOptions,
) -> None:
    """Choose C and gamma by cross-validation, then fit and save. Exits 1 if not certified."""
    from svm_cvx.cli import fitted
    from svm_cvx.cli.data import opened_for
    from svm_cvx.cli.scaling import fit_scaler, rescale
    from svm_cvx.tuning.grid import DEFAULT_COSTS, checked_costs, checked_gammas

    check_target(output, file)
    check_target(plot, file, output, picture=True)
    tasks.require_cost(model, "tune")
    estimator = tasks.estimator_of(model, multiclass=multiclass, n_jobs=n_jobs, **vars(solving))
    search = svm_cvx.CertifiedSearchCV(
        estimator,
        Cs=None if Cs is None else shared.grid("--Cs", Cs),
        gammas=_gammas(gammas, model),
        cv=_splitter(cv),
        scoring=scoring,
        refit=False,
        n_jobs=n_jobs,
        random_state=seed,
    )
    costs = checked_costs(search.Cs or DEFAULT_COSTS)
    cells = len(costs) * len(checked_gammas(search.gammas, model.kernel))

    with opened_for(model, file, columns, layout) as data:
        tasks.require_classes(model, data)
        estimator.set_params(**tasks.weight_arguments(model, data.y))
        scaler = fit_scaler(data.X) if model.standardize else None
        X = rescale(scaler, data.X)
        say(f"Searching a grid of {cells:,} on {X.shape[0]:,} rows.", aside=True)
        with working("Searching"):
            search.fit(X, data.y)
        with working("Fitting"):
            estimator.set_params(**search.best_params_).fit(X, data.y)
        fitted.save(estimator, scaler, data, output)
    draw(plot, svm_cvx.plot_search, search)

    table = _table(search.cv_results_)
    if not json:
        print_table(table.sort_values("rank", kind="stable").head(_CELLS_SHOWN))
        best = " and ".join(f"{name} = {_text(v)}" for name, v in search.best_params_.items())
        metric = scoring or ("r2" if model.task == "regress" else "accuracy")
        kind = "pooled" if 2 * search.n_splits_ > X.shape[0] else "mean"
        score = f"{kind} {metric} of {search.best_score_:.4g}"
        say(f"The best is {best}, with a {score} over {search.n_splits_:,} folds.\n")
    found = {"best_params": search.best_params_, "best_score": search.best_score_, "cells": table}
    fitted.report(estimator, fitted.certificates_of(estimator), json=json, more_json=found)


def _gammas(text: str | None, model: ModelOptions) -> list[Any] | None:
    """Return the values that --gammas lists, or the one that --gamma fixes."""
    if model.gamma is None:
        return None if text is None else shared.grid("--gammas", text, words=("scale", "auto"))
    if text is not None:
        raise InvalidProblemError("--gamma fixes gamma, and --gammas searches for it. Give one.")
    return [tasks.kernel_arguments(model)["gamma"]]


def _splitter(text: str) -> Any:
    from sklearn.model_selection import LeaveOneOut

    if text == _LEAVE_ONE_OUT:
        return LeaveOneOut()
    if not text.isdecimal():
        raise InvalidProblemError(
            f"--cv needs a number of folds or {_LEAVE_ONE_OUT}, not {text!r}."
        )
    return int(text)


def _table(results: dict[str, Any]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(results["params"]).assign(
        score=results["mean_test_score"],
        std=results["std_test_score"],
        rank=results["rank_test_score"],
        uncertified=results["n_uncertified"],
    )


def _text(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.10g}"
