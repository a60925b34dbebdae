"""Where a table starts below any title, and whether its first row names the columns."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.tables.dataset import Encoding
from svm_cvx.files.tables.spelling import MISSING, forms_of

Row = list[str]

_EDGE_COLUMNS = 100  # at each end of a wide table, which are enough to tell a header by
_QUOTED_CHARACTERS = 60  # of a line, in an error
_EVEN_SERIES = 3  # numbers; any two are evenly spaced
_UNEVEN_SERIES = 6  # so many are in order by chance in one row of 360
_RARE = 0.25  # of the rows; if more are like the first, it is just one of them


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
