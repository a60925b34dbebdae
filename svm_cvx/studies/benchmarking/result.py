"""The `Benchmark` that `benchmark` returns, and the figures that follow from its table."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from svm_cvx.studies.cells import PASSED
from svm_cvx.studies.tables import Study, as_shown, deliver, latex_text

if TYPE_CHECKING:
    import pandas as pd

# Seconds that are added before the mean is taken, so that the tiniest problems do not decide it.
# The usual 10 s would flatten solvers that take milliseconds.
SHIFT = 0.01

_SHOWN = ["problem", "form", "solver", "status", "relative_gap", "seconds", "build_seconds"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Benchmark(Study):
    """The result of `benchmark`.

    Attributes
    ----------
    table : pandas.DataFrame
        One row per problem, form and solver, with `problem` and the columns of `compare`. Here
        `seconds` is the solver's own time, apart from `build_seconds` and `certificate_seconds`.
        `timed_out` says whether building and solving outlasted the limit.
    summary : pandas.DataFrame
        For each form and solver, fastest first: how many problems it `solved`, which is certified
        or checked in time, the `shifted_geometric_mean` of its seconds, and that mean's `ratio` to
        the best. The shift is 0.01 s, and an unsolved problem counts as the time limit.
    record : dict
        The date, versions, hardware and options, and each problem with a hash of its data.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> svm_cvx.benchmark({"line": problem}, solvers=["ipm"]).summary["solved"].tolist()
    [1]
    """

    table: "pd.DataFrame"
    record: dict[str, Any]

    @property
    def summary(self) -> "pd.DataFrame":
        import pandas as pd

        seconds = solved_seconds(self)
        means = _shifted_means(self, seconds)
        columns = {"solved": seconds.count(), "shifted_geometric_mean": means}
        summary = pd.DataFrame(columns | {"ratio": means / means.min()})
        return summary.sort_values("ratio", kind="stable").reset_index()

    def to_latex(self, path: str | Path | None = None) -> str:
        """Return a booktabs table of seconds, with a row for each problem and the best in bold.

        A dash marks a problem that was not solved. The table is also written to `path` if given.
        """
        seconds = solved_seconds(self)
        header = ["Problem", *map(latex_text, labels_of(seconds))]
        body = [[latex_text(name), *_with_best_in_bold(row)] for name, row in seconds.iterrows()]
        totals = [
            ["Solved", *map(str, seconds.count())],
            ["Shifted geometric mean", *_with_best_in_bold(_shifted_means(self, seconds))],
        ]
        lines = [rf"\begin{{tabular}}{{l{'r' * seconds.shape[1]}}}", r"\toprule"]
        for rows, rule in (([header], "mid"), (body, "mid"), (totals, "bottom")):
            lines += [" & ".join(row) + r" \\" for row in rows] + [rf"\{rule}rule"]
        return deliver("\n".join([*lines, r"\end{tabular}"]) + "\n", path)

    def __repr__(self) -> str:
        tables = (self.table[_SHOWN], self.summary)
        return "\n\n".join(as_shown(table).to_string(index=False) for table in tables)


def solved_seconds(study: Benchmark) -> "pd.DataFrame":
    """Return the seconds by problem and by (form, solver), with NaN where it was not solved."""
    table = study.table
    is_solved = table["status"].isin(PASSED) & ~table["timed_out"]
    seconds = table.assign(seconds=table["seconds"].where(is_solved))
    pivoted = seconds.pivot(index="problem", columns=["form", "solver"], values="seconds")
    return pivoted.loc[table["problem"].unique()]


def labels_of(seconds: "pd.DataFrame") -> list[str]:
    """Name each column by its solver and, if that ran on several forms, its form."""
    solvers = [solver for _, solver in seconds.columns]
    return [s if solvers.count(s) == 1 else f"{s} ({form})" for form, s in seconds.columns]


def _shifted_means(study: Benchmark, seconds: "pd.DataFrame") -> "pd.Series":
    limit = study.record["options"]["time_limit"]
    if limit is None or limit == math.inf:  # then no run counts as slower than a failure
        limit = study.table["seconds"].max()
    return np.exp(np.log(seconds.fillna(limit) + SHIFT).mean()) - SHIFT


def _with_best_in_bold(seconds: "pd.Series") -> list[str]:
    def cell(value: float) -> str:
        if math.isnan(value):
            return "--"
        text = np.format_float_positional(value, precision=3, fractional=False, trim="-")
        return rf"\textbf{{{text}}}" if value == seconds.min() else text

    return [cell(value) for value in seconds]
