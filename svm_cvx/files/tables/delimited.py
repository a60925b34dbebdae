"""Delimited and space-aligned text, parsed by Arrow. A workbook's sheet is read as such text."""

import csv
import io
import itertools
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.tables.dataset import Encoding, ReadOptions
from svm_cvx.files.tables.spelling import MISSING, forms_of, likelier_mark
from svm_cvx.files.tables.table import Table, is_text, listed

Row = list[str]

_EDGE_COLUMNS = 100  # at each end of a wide table, which are enough to tell a header by
_QUOTED_CHARACTERS = 60  # of a line, in an error
_EVEN_SERIES = 3  # numbers; any two are evenly spaced
_UNEVEN_SERIES = 6  # so many are in order by chance in one row of 360
_RARE = 0.25  # of the rows; if more are like the first, it is just one of them

_SEPARATORS = "\t;,| "  # in the order that settles a tie
_NO_SEPARATOR = "\x1f"  # which no text holds, so that each line is one cell
_NO_MERIT = (False, -1, 0.0, 0.0)  # of a separator that splits no line
_HEAD_LINES = 100  # enough to get past a title, and to tell what the columns hold
_HEAD_CHARACTERS = 2**18  # beyond which it has only the fewest lines
_FEWEST_HEAD_LINES = 10
_HEAD_CELLS = 200  # of a line, by which a separator is judged
_BLOCK_BYTES = 2**20  # that Arrow parses at once, unless the lines are long
_SEPARATOR_LINE = re.compile(r'\A(\n*)"?sep=(.)"?(?=\n)', re.IGNORECASE)  # as Excel reads it
_STARTS_A_CELL = r"(?<![^\s,;|].)"  # of the character just matched
_QUOTED = re.compile(
    rf"""(?:"{_STARTS_A_CELL}(?:[^"]|"")*"|'{_STARTS_A_CELL}(?:[^'\n]|'')*'(?![^\s,;|]))"""
)
_WORD = re.compile(rf"{_QUOTED.pattern}\S*|\S+")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Top:
    """The top of a table."""

    width: int
    titles: int  # the rows above it
    header: Row | None


def top_of(rows: list[Row], apart: list[bool], header: bool | None, like: Encoding | None) -> Top:
    """Find it in the first rows that are not blank. `apart` marks those after a blank line."""
    width = commonest_width(list(map(len, rows)))
    full = [row for row in rows if len(row) == width]
    reach = max(map(_reach, full))
    below = _Columns(full[1:] or full)
    titles = next((i for i, row in enumerate(rows) if not _is_title(row, reach)), 0)
    first = next(i for i, row in enumerate(rows) if len(row) == width and _reach(row) == reach)

    # A title may have as many cells as the header. It then stands apart, or is a comment.
    while first + 1 < len(rows) and (apart[first + 1] or rows[first][0].startswith("#")):
        is_data = below.has_figures(rows[first]) and not below.words_in(rows[first])
        if is_data or not below.has_only_words(rows[first + 1]):
            break
        first += 1

    candidates = [(first, rows[first]), (titles, rows[titles])]
    if first and not below.has_only_words(rows[first]):
        short_header = _with_unnamed_column(rows[first - 1], rows[first:], reach)
        candidates.insert(0, (first - 1, short_header))
    for position, row in candidates:
        body = [other for other in rows[position + 1 :] if len(other) == width]
        if len(row) == width and (_is_header(row, body, like) if header is None else header):
            return Top(width=width, titles=position, header=row)
    return Top(width=width, titles=titles, header=None)


def commonest_width(widths: list[int]) -> int:
    """Return the number of cells in the table's rows. A line of one cell may be a title."""
    counts = Counter(widths)
    return max(counts, key=lambda width: (width > 1, counts[width], width))


def _reach(row: Row) -> int:
    return next((j for j in range(len(row), 0, -1) if row[j - 1]), 0)


def _is_title(row: Row, reach: int) -> bool:
    filled = [cell for cell in row if cell]
    is_phrase = len(filled) == 1 and _reach(row) < reach and _forms([filled])[0, 0] is None
    return is_phrase or (row[0].startswith("#") and _reach(row) != reach)


def _with_unnamed_column(row: Row, body: list[Row], reach: int) -> Row:
    """R names no column of row names, and some programs end each row with a separator."""
    if len(row) != len(body[0]) - 1 or len(row) < 2 or not row[-1] or row[0].startswith("#"):
        return []
    if reach == len(row):
        return [*row, ""]
    names = [other[0] for other in body]
    are_fractions = (pd.to_numeric(pd.Series(names), errors="coerce") % 1 > 0).any()
    are_row_names = len(set(names)) == len(names) and not are_fractions
    # With a figure in it, it is more likely a row that has lost a cell.
    return ["", *row] if are_row_names and pd.isna(_forms([row])).all() else []


def _is_header(row: Row, body: list[Row], like: Encoding | None) -> bool:
    """Say whether a row names the columns, or ask where that is not clear."""
    names = {cell.casefold() for cell in row}
    if like and like.named and all(name.casefold() in names for name in like.features):
        return True
    if not body:
        return like is None and all(form is None for form in _forms([row])[0])
    columns = _Columns(body)
    if columns.has_figures(row):
        verdict = _figures_are_names(row, columns)
    else:
        verdict = _words_are_names(row, columns, is_training=like is None)
    if verdict is None:
        raise InvalidProblemError(
            f"its first line ({', '.join(row)[:_QUOTED_CHARACTERS]}) could be a header or a row "
            "with a stray word. Say which with ⟦header=True⟧ or ⟦header=False⟧."
        )
    return verdict


def _words_are_names(row: Row, columns: "_Columns", *, is_training: bool) -> bool | None:
    """Judge a row that has no figure. None is for doubt."""
    if not columns.are_figures.any():  # in a new file, unknown words are then new categories
        return is_training and columns.has_new_texts(row)
    words = columns.words_in(row)
    if not words:  # pandas gives its index no name
        return not row[0] and (columns.first_counts_rows or columns.has_new_texts(row))
    return True if words > 1 or not columns.has_known_text(row) else None


def _figures_are_names(row: Row, columns: "_Columns") -> bool | None:
    """Judge a row that has figures, which pass for names only on two signs of it."""
    numbers = _numbers(np.vstack([_edges(row), columns.cells])[:, columns.figures_in(row)])
    has_words = columns.words_in(row) > 0
    is_series = _is_series(numbers[0]) and np.mean(list(map(_is_series, numbers[1:]))) < _RARE
    has_new_label = columns.have_categories and columns.has_new_texts(row)
    signs = sum([is_series, _are_unlike(numbers), has_new_label, has_words or not row[0]])
    if signs >= 2 and (has_words or _is_sorted(numbers[0])):
        return True
    # pandas names columns 0, 1, 2 and so on, and other programs start from 1.
    is_numbered = is_series and numbers[0, :2].tolist() in ([0, 1], [1, 2])
    may_have_an_index = not row[0] and columns.first_counts_rows
    return None if has_words or is_numbered or may_have_an_index else False


class _Columns:
    """The rows below a possible header. A figure is a number or a date."""

    def __init__(self, rows: list[Row]) -> None:
        self.cells = np.array(list(map(_edges, rows)), dtype=object)
        forms = _forms(rows)
        present = ~np.isin(self.cells, MISSING)
        self._forms = [Counter(column).most_common(2) for column in forms.T]
        figures = pd.notna(forms).sum(axis=0)
        self.are_figures = (figures > 0) & (2 * figures >= present.sum(axis=0))
        texts = self.cells[:, ~self.are_figures].T
        self.have_categories = any(len(set(texts)) <= max(2, len(rows) / 2) for texts in texts)
        self._width = len(rows[0])
        self.first_counts_rows = len(rows) > 2 and _is_series(_numbers(self.cells[:, 0]))

    def figures_in(self, row: Row) -> Array:
        """Mark a row's figures that are of their column's own form."""
        forms = zip(_forms([row])[0], self._forms, strict=True)
        fits = [form is not None and form in dict(usual) for form, usual in forms]
        return np.asarray(self.are_figures & fits)

    def has_figures(self, row: Row) -> bool:
        return len(row) == self._width and bool(self.figures_in(row).any())

    def words_in(self, row: Row) -> int:
        """Count a row's words that stand above figures."""
        is_word = ~np.isin(_edges(row), MISSING) & ~self.figures_in(row)
        return int((self.are_figures & is_word).sum())

    def has_known_text(self, row: Row) -> bool:
        """Say whether any of a row's texts comes again in its column."""
        cells = _edges(row)
        return bool(((self.cells == cells).any(axis=0) & ~self.are_figures & (cells != "")).any())

    def has_new_texts(self, row: Row) -> bool:
        return bool((_edges(row)[~self.are_figures] != "").any()) and not self.has_known_text(row)

    def has_only_words(self, row: Row) -> bool:
        return len(row) == self._width and self.words_in(row) > 0 and not self.has_figures(row)


def _edges(row: Row) -> Array:
    kept = row[:_EDGE_COLUMNS] + row[_EDGE_COLUMNS:][-_EDGE_COLUMNS:]
    return np.array(kept, dtype=object)


def _forms(rows: list[Row]) -> Array:
    cells = np.concatenate(list(map(_edges, rows)))
    return forms_of(pa.array(cells, pa.string())).reshape(len(rows), -1)


def _numbers(cells: Array) -> Array:
    """Return roughly the value of each cell, or NaN."""
    plain = pd.Series(cells.ravel()).str.replace(",", ".")
    return np.asarray(pd.to_numeric(plain, errors="coerce"), float).reshape(cells.shape)


def _is_sorted(numbers: Array) -> bool:
    return len(numbers) > 1 and abs(np.sign(np.diff(numbers)).sum()) == len(numbers) - 1


def _is_series(numbers: Array) -> bool:
    """Say whether the numbers rise or fall steadily, as years and wavelengths do."""
    steps = np.diff(numbers[:_EDGE_COLUMNS])
    is_even = len(numbers) >= _EVEN_SERIES and np.allclose(steps, steps[0])
    return _is_sorted(numbers) and (is_even or len(numbers) >= _UNEVEN_SERIES)


def _are_unlike(numbers: Array) -> bool:
    """Say whether the first row is far from the rest, or is whole where they are not."""
    first = numbers[0]
    body = pd.DataFrame(numbers[1:])
    spread = body.max() - body.min()
    is_far = ((first - body.median()).abs() > 2 * spread) & (spread > 0)
    is_whole_alone = (first % 1 == 0) & (body % 1 > 0).all()
    return len(body) > 1 and bool((is_far | is_whole_alone).mean() > 1 / 2)


def read_workbook(content: bytes, options: ReadOptions, like: Encoding | None) -> Table:
    """Read the sheet with the most cells, since any others are mostly notes on it."""
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise InvalidProblemError(f"it is not a workbook that can be read ({error}).") from error
    name, *others = sorted(sheets, key=lambda name: -(sheets[name] != "").to_numpy().sum())
    others = [other for other in others if sheets[other].size]
    sheet = sheets[name][options.skip_rows :]
    if any(isinstance(cell, float) for cell in sheet.to_numpy().flat):
        if options.decimal == ",":
            raise InvalidProblemError(
                'it stores its fractions as numbers. Leave out ⟦decimal=","⟧.'
            )
        options = replace(options, decimal=".")
    text = "\n" * options.skip_rows + sheet.to_csv(header=False, index=False, lineterminator="\n")
    table = read_delimited(text, replace(options, separator=","), like)
    notes = [f"Read the largest sheet, {name!r}, and not {listed(others)}."] if others else []
    return replace(table, notes=(*notes, *table.notes))


def read_delimited(text: str, options: ReadOptions, like: Encoding | None) -> Table:
    """Read the table below any title. Every change to the text keeps its lines' numbers."""
    stated = _SEPARATOR_LINE.match(text)
    text = _SEPARATOR_LINE.sub(r"\1", text, count=1) if stated else text
    separator = options.separator or (stated[2] if stated else _separator(_head(text), like))
    if len(separator.encode()) > 1:  # Arrow takes only one byte
        text = text.replace(separator.replace("\\t", "\t"), _NO_SEPARATOR)
        separator = _NO_SEPARATOR
    text = _without_padding(text, separator)
    quote = _quote(text, separator)

    rows, ends = _first_rows(_head(text), separator, quote)
    if not rows:
        raise InvalidProblemError("it has no data.")
    apart = [end > above + 1 for above, end in itertools.pairwise([0, *ends])]
    top = top_of(rows, apart, options.header, like)
    if top.width == 1 and not (like and len(like.features) == 1):
        raise InvalidProblemError("only one column was found. Give ⟦the argument separator⟧.")
    start = [0, *ends][top.titles + bool(top.header)]
    data = rows[top.titles + bool(top.header) :]
    decimal = options.decimal or _proven_mark(data)
    content = text.encode()
    body = _Body(
        content=content,
        start=re.match(rb"(?:.*\n?){%d}" % start, content).end(),  # type: ignore[union-attr]
        names=_names(top),
        separator=separator,
        quote=quote,
        decimal=decimal or ".",
        missing=(*MISSING, *options.na_values),
    )
    cells = body.typed(
        data[0] if data else [], has_row_names=bool(top.header and not top.header[0])
    )

    notes = [f"Skipped what stands above line {ends[top.titles]}."] if top.titles else []
    if quote in text:
        notes += _line_breaks(cells, has_odd_quote=text.count(quote) % 2 == 1)
    if _ends_in_totals(cells):
        notes.append("Left out the last row, which holds totals.")
        cells = cells[:-1]
    cells = _without_empty_edges(cells, top)
    first = cells.column_names[0]
    is_unnamed = top.header is not None and not top.header[body.names.index(first)]
    return Table(
        cells=cells,
        index=(first,) if is_unnamed else (),
        as_written=lambda names: body.as_text(names)[: len(cells)],
        decimal=decimal,
        named=top.header is not None,
        notes=tuple(notes),
    )


class _WrongTypeError(Exception):
    """A column does not keep to the type that its first cell suggested."""


@dataclass(frozen=True, kw_only=True)
class _Body:
    """The rows of data, which are the content from the byte `start` on."""

    content: bytes
    start: int
    names: list[str]
    separator: str
    quote: str
    decimal: str
    missing: tuple[str, ...]

    def typed(self, first_row: list[str], *, has_row_names: bool) -> pa.Table:
        """Return all columns, as numbers or dates where every cell is plainly one, or else as text.

        Arrow takes long to find the types of many columns, so it is first told the likely ones.
        """
        # Row names will be wanted as text, and this spares a second pass.
        types = dict.fromkeys(self.names[:1] if has_row_names else (), pa.string())
        fraction = re.compile(rf"-?\d*[{self.decimal}]\d+(?:[eE][-+]?\d+)?")
        likely = itertools.compress(self.names, map(fraction.fullmatch, first_row))
        try:
            return self._parsed(dict.fromkeys(likely, pa.float64()) | types)
        except _WrongTypeError:
            return self._parsed(types)

    def as_text(self, names: list[str]) -> pa.Table:
        """Return these columns as the file spells them."""
        return self._parsed(dict.fromkeys(names, pa.string()), names)

    def _parsed(self, types: dict[str, Any], only: list[str] | None = None) -> pa.Table:
        ragged = []

        def on_ragged(row: Any) -> str:
            ragged.append(row)
            return "error"

        if not re.compile(rb"\S").search(self.content, self.start):
            return pa.table(dict.fromkeys(self.names, pa.nulls(0)))
        reading = arrow_csv.ReadOptions(
            column_names=self.names,
            block_size=max(_BLOCK_BYTES, 1_000 * len(self.names)),
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=self.separator,
            quote_char=self.quote,
            newlines_in_values=self.quote.encode() in self.content,
            invalid_row_handler=on_ragged,
        )
        converting = arrow_csv.ConvertOptions(
            include_columns=only,
            column_types=types,
            decimal_point=self.decimal,
            check_utf8=False,  # since it was just encoded
            null_values=self.missing,
            true_values=[],  # since True and False are categories like any other
            false_values=[],
        )
        lines = pa.py_buffer(self.content)[self.start :]
        try:
            cells = arrow_csv.read_csv(pa.BufferReader(lines), reading, parsing, converting)
        except pa.ArrowInvalid as error:
            if not ragged and not all(map(is_text, types.values())):
                raise _WrongTypeError from error
            cause = self._ragged(ragged[0]) if ragged else f'a " mark is never closed ({error}).'
            raise InvalidProblemError(cause) from error
        columns = [self._trimmed(c) if is_text(c.type) else c for c in cells.columns]
        return pa.Table.from_arrays(columns, cells.column_names)

    def _trimmed(self, column: Any) -> Any:
        column = pc.utf8_trim_whitespace(column)
        if pc.any(pc.starts_with(column, "'")).as_py():
            column = pc.replace_substring_regex(column, "^'(.*)'$", r"\1")
        return pc.if_else(pc.is_in(column, pa.array(self.missing)), None, column)

    def _ragged(self, row: Any) -> str:
        line = re.compile(rb"(?m)^%b$" % re.escape(row.text.encode()))
        found = line.search(self.content, self.start)
        number = self.content.count(b"\n", 0, found.start() if found else None) + 1
        return (
            f"the table has {row.expected_columns} columns, but line {number} has "
            f"{row.actual_columns}. Every line needs the same number of cells. Correct it, or give "
            "⟦the argument separator⟧ or ⟦the argument skip_rows⟧."
        )


def _head(text: str) -> str:
    """Return the first lines, of which a wide table needs fewer."""
    end = 0
    for count, line in enumerate(re.finditer(r".+", text), start=1):
        end = line.end()
        if count == _HEAD_LINES or (count >= _FEWEST_HEAD_LINES and end > _HEAD_CHARACTERS):
            break
    return text[:end]


def _proven_mark(rows: list[list[str]]) -> str | None:
    """Return the comma if the first rows show that it is the decimal mark."""
    cells = pa.array([cell for row in rows for cell in row[:_HEAD_CELLS]], pa.string())
    return "," if likelier_mark(cells) == "," else None


def _separator(head: str, like: Encoding | None) -> str:
    """Return the one that gives the most lines one number of cells, and the cleanest cells."""
    if like and len(like.features) == 1:
        [(name, categories)] = like.features.items()
        if head.strip().partition("\n")[0].strip('" ') in (name, *(categories or ())):
            return _NO_SEPARATOR
    lines = [line for line in _QUOTED.sub("q", head).split("\n") if line.strip()]
    merits = {mark: _merit(lines, mark) for mark in _SEPARATORS if mark in head}
    best = max(merits, key=merits.__getitem__, default=_NO_SEPARATOR)
    return best if merits and merits[best] > _NO_MERIT else _NO_SEPARATOR


def _merit(lines: list[str], separator: str) -> tuple[bool, int, float, float]:
    """Return what speaks for a separator, with the weightiest first."""
    rows = [line.split(None if separator == " " else separator) for line in lines]
    width = commonest_width(list(map(len, rows)))
    if width == 1:
        return _NO_MERIT
    fits = [len(row) == width for row in rows]
    # The table starts with the first two such lines, or with the only one.
    start = next((i for i, pair in enumerate(itertools.pairwise(fits)) if all(pair)), 0)
    rows = list(itertools.compress(rows[start:], fits[start:]))
    cells = pa.array([cell.strip() for row in rows for cell in row[:_HEAD_CELLS]])
    are_figures = pd.notna(forms_of(cells))
    are_marked = pc.match_substring_regex(cells, r"[\t;,|]").to_numpy(zero_copy_only=False)
    unsplit = (are_marked & ~are_figures).sum() / len(rows)
    is_plausible = 2 * len(rows) >= len(lines)
    count = len(rows)
    if separator == " ":
        # Any sentence has spaces, so they count only where they leave nothing else to split at.
        is_plausible = is_plausible and not unsplit
        count -= any("\t" in line for line in lines)  # or a title could make them beat the tabs
    return is_plausible, count, -unsplit, are_figures.mean()


def _without_padding(text: str, separator: str) -> str:
    """Empty the blank rows, and remove the spaces that Arrow would take for a cell or its start."""
    if separator == " ":
        rows = [_WORD.findall(line) for line in text.split("\n")]
        width = commonest_width(list(map(len, rows)))
        # With the table's number of single spaces, two in a row stand around an empty cell.
        return "\n".join(
            line if row and len(row) < width == line.count(" ") + 1 else " ".join(row)
            for line, row in zip(text.split("\n"), rows, strict=True)
        )
    mark = re.escape(separator)
    if '"' in text and ' "' in text:  # the first test is far quicker
        text = re.sub(rf'([{mark}\n]) +(?="[^"])', r"\1", text.lstrip(" "))
    return re.sub(rf'\n(?:[ \t{mark}]|"")++(?![^\n])', "\n", text)


def _quote(text: str, separator: str) -> str:
    """Return the double quote, unless single ones alone hold cells together."""
    if not any(cell[0] == "'" for cell in _QUOTED.findall(_head(text))):
        return '"'
    quoted = _QUOTED.findall(text)
    holds_together = any(separator in cell or "''" in cell for cell in quoted)
    return "'" if holds_together and all(cell[0] == "'" for cell in quoted) else '"'


def _first_rows(head: str, separator: str, quote: str) -> tuple[list[list[str]], list[int]]:
    """Return the rows that are not blank, whatever their widths, and the last line of each."""
    reader = csv.reader(io.StringIO(head), delimiter=separator, quotechar=quote)
    rows = []
    ends = []
    try:
        for cells in reader:
            if any(row := [cell.strip() for cell in cells]):
                rows.append(
                    [cell[1:-1] if cell[:1] == cell[1:][-1:] == "'" else cell for cell in row]
                )
                ends.append(reader.line_num)
    except csv.Error as error:
        raise InvalidProblemError(f"line {reader.line_num} is not a row ({error}).") from error
    return rows, ends


def _names(top: Top) -> list[str]:
    """A column without a name is called by its position."""
    header = top.header or [""] * top.width
    names = [name or str(j) for j, name in enumerate(header, start=1)]
    [(name, count)] = Counter(names).most_common(1)
    if count > 1:
        raise InvalidProblemError(f"two columns are called {name!r}. Rename one.")
    return names


def _without_empty_edges(cells: pa.Table, top: Top) -> pa.Table:
    """Leave out the unnamed, empty columns on either side, as a spreadsheet saves them."""
    header = top.header or [""] * top.width
    columns = zip(header, cells.columns, strict=True)
    used = [
        j for j, (name, column) in enumerate(columns) if name or column.null_count < len(column)
    ]
    return cells.select(range(used[0] if top.header else 0, used[-1] + 1)) if used else cells


def _line_breaks(cells: pa.Table, *, has_odd_quote: bool) -> list[str]:
    """Note the first cell of several lines, since two stray quotes would hide rows in one."""
    for name, column in zip(cells.column_names, cells.columns, strict=True):
        if is_text(column.type):
            row = pc.index(pc.match_substring(column, "\n"), True).as_py() + 1
            if row and has_odd_quote:
                raise InvalidProblemError(
                    f"row {row}, column {name!r} has a quote that never closes."
                )
            if row:
                return [
                    f"Row {row}, column {name!r} spans several lines between two quotes, and "
                    "counts as one cell."
                ]
    return []


def _ends_in_totals(cells: pa.Table) -> bool:
    """Say whether the last row's only text is a word such as Total, which no other row has."""
    texts = [c for c in cells.columns if is_text(c.type) and len(c) > 2 and c[-1].is_valid]
    words = [column for column in texts if forms_of(column[-1:])[0] is None][:2]
    if len(words) != 1 or not _TOTAL.fullmatch(words[0][-1].as_py()):
        return False
    return bool(pc.index(words[0], words[0][-1]).as_py() == len(cells) - 1)
