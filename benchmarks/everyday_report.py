"""The tables of the estimators' fits. A ratio is the peer's time over ours, so above 1 we win."""

from collections.abc import Iterator

import pandas as pd
from scipy.stats import gmean

_CELL = ["data", "model", "C"]
_OURS = "svm_cvx"


def sections(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, list[str]]]:
    """Yield each title with its table, and any sentences that sum the table up."""
    fits = rows[rows["model"].isin(["rbf", "linear"])]
    if len(fits):
        table = _race(fits, "seconds")
        yield "Everyday fits, in seconds", table, [_summary(table)]
        with_libsvm = fits[fits["contender"] != "intelex"]
        table = _race(with_libsvm, "one_row_seconds")
        yield "Predicting one row, in seconds", table, [_summary(table)]
        table = _race(fits, "all_rows_seconds")
        yield "Predicting all rows, in seconds", table, [_summary(table)]

    many = rows[rows["model"] == "many"]
    if len(many):
        yield "Many classes of five rows, in seconds", _race(many, "seconds"), []

    grids = rows[rows["model"] == "grid"]
    if len(grids):
        table = _race(grids, "seconds").drop(columns=["model", "C"])
        scores = grids.pivot(index="data", columns="contender", values="score")
        scores = scores.map("{:.4f}".format).add_prefix("best score of ")
        yield "The default grid, in seconds", table.join(scores, on="data"), [_summary(table)]

    commands = rows[rows["model"].isin(["help", "predict"])]
    if len(commands):
        table = _race(commands, "seconds").drop(columns=["data", "C", "status"])
        yield "Commands, against the imports that they need, in seconds", table, []


def sections_at_scale(results: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, list[str]]]:
    """Do the same for the parts "loo", "large", "threads" and "limits"."""
    for gamma, rows in results[results["part"] == "loo"].groupby("model"):
        table = _race(rows, "seconds").drop(columns=["model", "C"])
        agreement = rows.dropna(subset="score").set_index("data")["score"]
        table = table.join(agreement.rename("labels of a tight SVC"), on="data")
        yield f'Leave-one-out with gamma="{gamma}", in seconds', table, [_summary(table)]
    large, threads, limits = (results[results["part"] == p] for p in ("large", "threads", "limits"))
    if len(large):
        table = _race(large, "seconds")
        yield "Large RBF fits, in seconds", table, [_summary(table)]
    if len(threads):
        table = _race(threads.replace({"contender": {"two-threads": _OURS}}), "seconds")
        yield "Threads, in seconds", table.rename(columns={_OURS: "two-threads"}), []
    if len(limits):
        yield "With a limit of one second", limits[["data", "model", "seconds", "gap"]], []


def _race(rows: pd.DataFrame, figure: str) -> pd.DataFrame:
    times = rows.pivot_table(figure, _CELL, "contender", sort=False)
    ours = rows[rows["contender"] == _OURS].set_index(_CELL)
    fastest_peer = times.drop(columns=_OURS).min(axis=1)
    return times.assign(ratio=fastest_peer / times[_OURS], status=ours["status"]).reset_index()


def _summary(table: pd.DataFrame) -> str:
    ratios = table["ratio"].dropna()
    return (
        f"The geometric mean of the ratios is {gmean(ratios):.3g}. They range from "
        f"{ratios.min():.3g} to {ratios.max():.3g}, and {(ratios < 1).sum()} of {len(ratios)} are "
        "below 1."
    )
