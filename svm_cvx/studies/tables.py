"""What every study shares: a pandas table, and its exports."""

import math
import numbers
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from svm_cvx.pickling import Pickled

if TYPE_CHECKING:
    import pandas as pd

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
} | {symbol: "\\" + symbol for symbol in "&%$#_{}"}


class Study(Pickled):
    """A result whose `table` shows in a notebook and exports with small gaps kept legible."""

    table: "pd.DataFrame"

    def to_csv(self, path: str | Path | None = None) -> str:
        """Return the table as CSV at full precision, and write it to `path` if given."""
        return deliver(spreadsheet_text(self.table), path)

    def to_markdown(self, path: str | Path | None = None) -> str:
        """Return the table as Markdown, and write it to `path` if given."""
        rows = [
            [re.sub(r"([\\`*\[\]<>|&~$!]|(?<!\w)_|_(?!\w))", r"\\\1", cell) for cell in row]
            for row in cells(self.table)
        ]
        rows.insert(1, ["---"] * len(rows[0]))
        return deliver("".join(f"| {' | '.join(row)} |\n" for row in rows), path)

    def to_latex(self, path: str | Path | None = None) -> str:
        """Return the table as a LaTeX tabular, and write it to `path` if given."""
        header, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in cells(self.table))
        columns = "".join("r" if kind.kind in "iuf" else "l" for kind in self.table.dtypes)
        lines = [rf"\begin{{tabular}}{{{columns}}}", header, r"\hline", *body, r"\end{tabular}"]
        return deliver("\n".join(lines) + "\n", path)

    def _summary(self) -> str:
        return ""

    def __repr__(self) -> str:
        return f"{as_shown(self.table).to_string(index=False)}\n{self._summary()}".rstrip()

    def _repr_html_(self) -> str:
        from html import escape

        table = as_shown(self.table).to_html(index=False, classes="tex2jax_ignore mathjax_ignore")
        return f'{table}<p class="tex2jax_ignore mathjax_ignore">{escape(self._summary())}</p>'


def summary_of(study: Study) -> str:
    """Return the sentence that follows a study's table."""
    return study._summary()  # noqa: SLF001 (this module's own class)


def as_shown(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return a table of text, with the digits that each column deserves."""
    import pandas as pd

    header, *body = cells(table)
    return pd.DataFrame(body, columns=header)


def latex_text(text: str) -> str:
    """Escape text for a cell of a LaTeX table, on one line."""
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def cells(table: "pd.DataFrame") -> list[list[str]]:
    """Return the header and the rows as text."""
    header = [str(column) for column in table.columns]
    rows = table.itertuples(index=False)
    return [header, *([show(*pair) for pair in zip(header, row, strict=True)] for row in rows)]


def show(column: str, value: Any) -> str:
    """Write one value, with the digits that its column deserves."""
    if not isinstance(value, numbers.Real) or isinstance(value, numbers.Integral):
        return " ".join(str(value).split())
    if math.isnan(value):
        return "-"
    if column == "iterations":  # which are floats where a solver counts none
        return f"{value:.0f}"
    if column.endswith(("gap", "_max", "distance", "suboptimality", "residual")):
        return f"{value:.1e}"
    return f"{value:.10g}" if column.endswith(("objective", "reported")) else f"{value:.4g}"


def spreadsheet_text(table: "pd.DataFrame") -> str:
    """Return CSV in which a spreadsheet will not run any text as a formula."""

    def plain(value: Any) -> Any:
        is_number = isinstance(value, str) and re.fullmatch(r"[+-]\d+(\.\d+)?", value)
        risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if risky and not is_number else value

    return str(table.map(plain).rename(columns=plain).to_csv(index=False, lineterminator="\n"))


def deliver(text: str, path: str | Path | None) -> str:
    """Return the text, after writing it to `path` if there is one."""
    if path is not None:
        Path(path).write_text(text, encoding="utf-8")
    return text
