"""Numbers and dates, as people write them."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from svm_cvx.data.arrays import Array

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
DATE = "date"
# The form of "2024-03" and "10:30". A season such as 2012-13 and a lap of 45:10 look much the same.
PART_OF_DATE = "part of a date"

Refusal = Callable[[int, str], NoReturn]  # is given a cell's position, and what is wrong with it

_SPACE = "[ \u00a0\u202f]"
_BY_SPACES = "[1-9][0-9]{0,2}(?:[ \u00a0\u202f'\u2019][0-9]{3})+"
_BY_COMMAS = "[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3}"  # India has groups of two
_BY_POINTS = r"[1-9][0-9]{0,2}(?:\.[0-9]{3})+"
_DIGITS = {
    ".": rf"(?:{_BY_COMMAS}|{_BY_SPACES}|[0-9]+)(?:\.[0-9]*)?|\.[0-9]+",
    ",": rf"(?:{_BY_POINTS}|{_BY_SPACES}|[0-9]+)(?:,[0-9]+)?|,[0-9]+",
}
_EXPONENT = "(?:[eE][-+]?[0-9]+)?"
_NUMBER = (
    f"^(?P<sign>[-+\u2212]?)(?:(?P<currency>[$€£¥₹]){_SPACE}?(?P<late_sign>-?))?"
    f"(?P<digits>(?:{_DIGITS['.']}|{_DIGITS[',']}){_EXPONENT})"
    f"(?:{_SPACE}?(?P<symbol>[%$€£¥₹]|°[CF]?)|{_SPACE}(?P<unit>[A-Za-zµ][^ ]{{0,5}}))?$"
)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d",
    rf"{_DAY}[-. ]*{_MONTH}[-., ]*\d\d(?:\d\d)?",
    rf"{_MONTH}[-. ]+(?:{_DAY},? (?:{_CLOCK} )?)?\d{{4}}",
)
_DATE = rf"(?i)^(?:[a-z]{{3,9}},? )?(?:{'|'.join(_DAYS)})(?:[t, ]+\d\d?:\d\d.*)?$"
_PART_OF_DATE = rf"(?i)^(?:\d{{4}}-(?:0[1-9]|1[0-2])|{_CLOCK})$"
_DAY_AND_MONTH = r"^(\d\d?)([-/.])(\d\d?)[-/.](?=\d\d)"  # in either order
_WEEKDAY = re.compile(r"^[a-z]{3,9},? (?=\d\d?[-/.]\d)", re.I)  # before such a day and month
_SHORT_YEAR = re.compile(
    rf"^(\d\d?/\d\d?/|(?:[a-z]+,? )?{_DAY}[-. ]*{_MONTH}[-., ]*)(\d\d)(?![\d:])", re.I
)
# A short year from here on is of the 1900s, as Windows has it. pandas would go by today's date, and
# so read one file differently from year to year.
_FIRST_SHORT_YEAR = 50
_MONTHS = 12
_REMEDIES = (
    "Correct it, count it as missing with ⟦the argument na_values⟧, or treat the column as text "
    "with ⟦the argument categorical⟧."
)


def forms_of(cells: Any) -> Array:
    """Return what each text is: a number's unit, which is "" for none, a form of date, or None."""
    parts = pc.extract_regex(cells, _NUMBER)
    forms = pc.if_else(pc.match_substring_regex(cells, _DATE), DATE, _units(parts))
    forms = pc.if_else(pc.match_substring_regex(cells, _PART_OF_DATE), PART_OF_DATE, forms)
    return np.asarray(forms.to_numpy(zero_copy_only=False))


def likelier_mark(cells: Any) -> str | None:
    """Return the decimal mark under which more of the cells are numbers, if either is."""
    digits = pc.struct_field(pc.extract_regex(cells, _NUMBER), "digits")
    by_point, by_comma = (_flags(_fit(digits, mark)).sum() for mark in ".,")
    return None if by_point == by_comma else ".,"[int(by_comma > by_point)]


def decimal_mark(cells: Any, usual: str, refuse: Refusal) -> str:
    """Return that mark, or else the training file's `usual` one, if no cell is in doubt."""
    if mark := likelier_mark(cells):
        return mark
    digits = pc.struct_field(pc.extract_regex(cells, _NUMBER), "digits")
    # What is left fits both, as 1,234 and 1.234 do.
    doubtful = pc.match_substring(digits, "," if usual == "." else ".")
    if (position := pc.index(doubtful, True).as_py()) >= 0:
        refuse(
            position,
            ', whose mark may group thousands. Say which with ⟦decimal=","⟧ or ⟦decimal="."⟧.',
        )
    return usual


def numbers_in(cells: Any, columns: int, decimal: str, refuse: Refusal) -> Array:
    """Return a row of numbers for each column, given all their cells, column after column."""
    parts = pc.extract_regex(cells, _NUMBER)
    digits = pc.struct_field(parts, "digits")
    encoded = pc.dictionary_encode(_units(parts))
    units = encoded.indices.fill_null(-1).to_numpy().reshape(columns, -1)
    is_number = _flags(_fit(digits, decimal)).reshape(columns, -1)
    is_bad = _flags(cells.is_valid()).reshape(columns, -1) & ~(is_number & _are_commonest(units))
    if is_bad.any():
        position = int(is_bad.argmax())
        has_other_mark = digits[position].is_valid and not is_number.flat[position]
        mark = f" whose decimal mark is {decimal!r}" if has_other_mark else ""
        refuse(position, f" among numbers{mark}. {_REMEDIES}")
    plain = pc.replace_substring_regex(digits, f"[^-+0-9eE{decimal}]", "")
    plain = pc.replace_substring(plain, ",", ".")
    sizes = plain.cast(pa.float64()).to_numpy(zero_copy_only=False)
    is_negative = _flags(pc.match_substring_regex(cells, "^[^0-9]*[-\u2212]"))
    is_share = _flags(pc.ends_with(cells, "%"))
    numbers = np.where(is_negative, -sizes, sizes) / np.where(is_share, 100, 1)
    return np.asarray(numbers.reshape(columns, -1))


def numbers_among(marks: Iterable[str]) -> Array:
    """Return those of the marks of a missing cell that are numbers, with either decimal mark."""
    numbers = pd.to_numeric([mark.replace(",", ".") for mark in marks], errors="coerce")
    return np.asarray(numbers[~np.isnan(numbers)], float)


def days_in(texts: pd.Series, day_first: bool | None, refuse: Refusal) -> tuple[Array, bool | None]:
    """Return the days since 1970, and whether the day comes before the month, if that shows.

    `day_first` is that of the training file, which settles what these dates leave open.
    """
    codes, dates = pd.factorize(texts)
    is_date = np.isin(forms_of(pa.array(list(dates), pa.string())), [DATE, PART_OF_DATE])
    dates = pd.Series(dates, dtype=object).str.replace(_WEEKDAY, "", regex=True)

    def refuse_first(is_bad: Any, cause: str) -> None:
        if is_bad.any():
            refuse(int(np.argmax(codes == np.argmax(is_bad))), cause)

    parts = dates.str.extract(_DAY_AND_MONTH)
    first = parts[0].astype(float)
    second = parts[2].astype(float)
    is_late = {True: first > _MONTHS, False: second > _MONTHS}
    if is_late[True].any() or is_late[False].any():
        day_first = bool(is_late[True].any())
    elif (parts[1] == ".").any():  # nobody puts the month first between points
        day_first = True
    elif day_first is None:
        refuse_first(
            first.notna() & (first != second),
            ", and no date of the column shows whether its day or its month comes first. Write "
            "the dates as 2024-01-31, or leave them out with ⟦the argument drop⟧.",
        )
    refuse_first(is_late[not day_first], ", but other dates have the day and the month reversed.")

    dates = dates.str.replace(_DAY_AND_MONTH, r"\3/\1/" if day_first else r"\1/\3/", regex=True)
    dates = dates.str.replace(_SHORT_YEAR, _with_century, regex=True)
    dates = dates.str.replace(re.compile(f"^(?={_CLOCK}$)", re.I), "1970-01-01 ", regex=True)
    moments = pd.to_datetime(dates.where(is_date), format="mixed", utc=True, errors="coerce")
    refuse_first(moments.isna(), f" among dates. {_REMEDIES}")
    return np.append(days_since_1970(moments), np.nan)[codes], day_first


def days_since_1970(moments: pd.Series) -> Array:
    """Return each moment as a number, whose fraction is the time of day in UTC."""
    exact = pd.to_datetime(moments, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
    return np.asarray((exact - np.datetime64(0, "us")) / np.timedelta64(1, "D"))


def _with_century(date: re.Match[str]) -> str:
    century = 19 if int(date[2]) >= _FIRST_SHORT_YEAR else 20
    return f"{date[1]}{century}{date[2]}"


def _units(parts: Any) -> Any:
    pieces = (pc.struct_field(parts, name) for name in ("currency", "symbol", "unit"))
    return pc.binary_join_element_wise(*pieces, pa.scalar("", parts.type.field(0).type))


def _fit(digits: Any, decimal: str) -> Any:
    return pc.match_substring_regex(digits, f"^(?:{_DIGITS[decimal]}){_EXPONENT}$")


def _flags(marks: Any) -> Array:
    return np.asarray(marks.fill_null(False).to_numpy(zero_copy_only=False))


def _are_commonest(units: Array) -> Array:
    """Mark the cells whose unit is their column's commonest. A cell without a number has -1."""
    counts = [(units == unit).sum(axis=1) for unit in range(max(units.max(initial=0), 0) + 1)]
    return np.asarray(units == np.argmax(counts, axis=0)[:, None])
