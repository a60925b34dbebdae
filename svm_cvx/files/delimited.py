"""Delimited and space-aligned text, read by DuckDB."""

import glob
import re
import tempfile
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.dataset import Encoding, ReadOptions
from svm_cvx.files.formats import is_space_aligned
from svm_cvx.files.table import Table, is_missing, looks_numeric

_SAMPLED_ROWS = 1_000  # below the first, to tell which columns hold numbers
_QUOTED_CHARACTERS = 60  # of a file's line, in an error
_QUOTED_LINES = 4  # of DuckDB's own message, whose rest is advice on its options
_LAYOUT = (
    "Every line needs the same number of cells. Skip title lines with the argument skip_rows, "
    "or give the argument separator."
)
_WORD = re.compile(r'"[^"]*"\S*|\S+')


def read_delimited(path: Path, options: ReadOptions, like: Encoding | None) -> Table:
    """Return the cells as text."""
    lines = path.read_text(encoding="utf-8-sig").split("\n")[options.skip_rows :]
    lines = [line for line in lines if line.strip()]
    has_one_feature = like is not None and len(like.features) == 1
    separator = options.separator
    if not separator and is_space_aligned(lines) and not _is_one_column(lines, like):
        separator = " "
    cells = _split(lines, separator)

    filled = cells != ""
    cells = cells.loc[filled.any(axis=1)]
    while cells.shape[1] and not filled.iloc[:, cells.shape[1] - 1].any():
        cells = cells.iloc[:, :-1]
    if cells.empty:
        raise InvalidProblemError("it has no data.")
    if cells.shape[1] < (1 if has_one_feature else 2):
        raise InvalidProblemError(f"only one column was found. {_LAYOUT}")
    if not options.separator and any(cells[c].str.contains("[;\t]").all() for c in cells):
        raise InvalidProblemError(
            "its separator is ambiguous. Give the argument separator, and for decimal commas "
            'decimal=",".'
        )

    named = _has_header(cells, options, like) if options.header is None else options.header
    names = [str(j + 1) for j in range(cells.shape[1])]
    if named:
        names = [name or j for name, j in zip(cells.iloc[0], names, strict=True)]
        cells = cells[1:]
    if twice := {name for name in names if names.count(name) > 1}:
        raise InvalidProblemError(f"two columns are called {min(twice)!r}. Rename one.")
    cells = cells.set_axis(names, axis=1).reset_index(drop=True)
    has_joined_lines = len(filled) < len(lines)
    return Table(cells=cells, named=named, notes=_line_breaks(cells) if has_joined_lines else ())


def _is_one_column(lines: list[str], like: Encoding | None) -> bool:
    """Say whether the first line is the name, or a category, of a model's only feature."""
    if like is None or len(like.features) > 1:
        return False
    first = lines[0].strip().strip('"')
    return any(first in (name, *(values or ())) for name, values in like.features.items())


def _split(lines: list[str], separator: str | None) -> pd.DataFrame:
    """Split the lines into cells. Only a double quote can hold a cell together across lines."""
    text = _with_double_quotes("\n".join(lines), separator)
    if separator == " ":
        text = _with_single_spaces(text)
    # Nothing is skipped or taken for a comment unasked, since that could be a row of data.
    settings = {"all_varchar": True, "header": False, "skip": 0, "comment": "", "quote": '"'}
    settings |= {"sample_size": -1, "hive_partitioning": False}
    settings |= {"delim": separator} if separator else {}
    try:
        with tempfile.TemporaryDirectory() as folder:
            tidy = Path(folder, "rows.csv")
            tidy.write_text(text, encoding="utf-8")
            cells = _read_csv(tidy, settings)
    except duckdb.Error as error:
        raise InvalidProblemError(f"it is not a table ({_cause(error)}). {_LAYOUT}") from error
    return cells.fillna("").astype(str).apply(lambda column: column.str.strip())


def _with_double_quotes(text: str, separator: str | None) -> str:
    """Rewrite the cells that are wrapped whole in single quotes. Any other is an apostrophe."""
    if "'" not in text:
        return text
    edge = re.escape(separator) if separator else r"[,;\t|]"
    double = r'"(?:[^"]|"")*"'  # which is matched so that nothing inside it is
    single = r"'(?P<text>(?:[^'\\\n]|''|\\.)*)'"
    cell = rf"(?:^|(?<={edge})) *(?:{double}|{single} *?(?={edge}|$))"

    def requoted(found: re.Match[str]) -> str:
        if found["text"] is None:
            return found[0]
        plain = re.sub(r"['\\]'", "'", found["text"])
        return '"' + plain.replace('"', '""') + '"'

    return re.sub(cell, requoted, text, flags=re.MULTILINE)


def _with_single_spaces(text: str) -> str:
    """Shorten each run of spaces, unless the lines then differ, as they do with an empty cell."""
    rows = [_WORD.findall(line) for line in text.split("\n")]
    if len(set(map(len, rows))) > 1:
        return text
    return "\n".join(map(" ".join, rows))


def _line_breaks(cells: pd.DataFrame) -> tuple[str, ...]:
    """Note the first cell of several lines, since two stray quotes would hide rows in one."""
    for name, column in cells.items():
        spans = column.str.contains("\n")
        if spans.any():
            place = f"Row {spans.argmax() + 1}, column {name!r}"
            return (f'{place} spans several lines between two " marks, and counts as one cell.',)
    return ()


def _has_header(cells: pd.DataFrame, options: ReadOptions, like: Encoding | None) -> bool:
    """A header has words over the numeric columns. Where that is not clear, ask."""
    first = cells.iloc[0]
    body = cells[1 : 1 + _SAMPLED_ROWS]
    if like and like.named and set(like.features) <= set(first):
        return True
    if (first == "").sum() > max(1, len(first) / 2):
        raise InvalidProblemError(
            f"its first line, {' '.join(first).strip()!r}, is not a header. {_LAYOUT}"
        )

    numeric = [c for c in cells if looks_numeric(body[c][~is_missing(body[c], options)])]
    above_numbers = first[numeric][~is_missing(first[numeric], options)]
    is_word = [not looks_numeric(above_numbers[[c]]) for c in above_numbers.index]
    texts = [c for c in cells if c not in numeric and first[c]]
    texts_are_new = not any((cells[c][1:] == first[c]).any() for c in texts)
    if all(is_word) and texts_are_new and (like is None or numeric):
        return True
    # pandas names columns 0, 1, 2 and so on, and other programs start from 1.
    counts = [[str(start + j) for j in range(len(above_numbers))] for start in (0, 1)]
    may_be_numbered = len(above_numbers) > 2 and list(above_numbers) in counts and texts_are_new
    if not any(is_word) and not may_be_numbered:
        return False
    line = ", ".join(first)[:_QUOTED_CHARACTERS]
    raise InvalidProblemError(
        f"its first line ({line}) could be a header or a row with a stray word. "
        "Say which with header=True or header=False."
    )


def _read_csv(path: Path, settings: dict[str, Any]) -> pd.DataFrame:
    arguments = ", ".join(f"{name} = ?" for name in settings)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        values = [glob.escape(str(path)), *settings.values()]
        return database.execute(f"from read_csv(?, {arguments})", values).df()


def _cause(error: Exception) -> str:
    lines = str(error).splitlines()
    telling = [line for line in lines[:_QUOTED_LINES] if line and "file" not in line.lower()]
    return " ".join(telling) or lines[0]
