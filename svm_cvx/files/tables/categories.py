"""Which texts are one category, and the one-hot columns that stand for them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd
import scipy.sparse as sp

from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InvalidProblemError

_WHOLE_NUMBER = re.compile(r"^(-?\d+)[.,]0+$")
_LONGEST_CODE = 4  # letters, as in AaBb
# However short they are, these mean the same in either case.
_SHORT_WORDS = ({"y", "n"}, {"t", "f"}, {"m", "f"})


def categories_of(texts: pd.Series, name: str, *, as_spelled: bool) -> dict[str, str]:
    """Return each text's category. Those that differ only in case go by the commonest of them."""
    counts = texts.value_counts().sort_index(ascending=False)
    groups = defaultdict(list)
    for text in counts.sort_values(ascending=False, kind="stable").index:
        groups[_composed(text) if as_spelled else _folded(text)].append(text)
    for folded, spellings in groups.items():
        spelled = sorted(set(map(_composed, spellings)))
        if len(spelled) > 1 and _is_code(folded, spelled) and set(groups) not in _SHORT_WORDS:
            raise InvalidProblemError(
                f"column {name!r} has the codes {spelled}, whose case may matter. Keep them apart "
                f"with ⟦categorical={name!r}⟧, or spell them alike."
            )
    return {text: _composed(spellings[0]) for spellings in groups.values() for text in spellings}


def look_alikes(categories: Iterable[str]) -> list[str]:
    """Return those that differ from another only in case or by a full stop, and may be slips."""
    spellings = pd.Series(sorted(set(categories)), dtype=object)
    bare = spellings.map(lambda text: _folded(text).rstrip("."))
    return list(spellings[bare.duplicated(keep=False)])


def codes_of(texts: pd.Series, categories: list[str]) -> Array:
    """Return each text's position among the categories, or -1.

    A text that is none of them may still be just one in another case, or 1.0 for 1.
    """
    exact = {category: code for code, category in enumerate(categories)}
    loose: dict[str, int] = {}
    for category, code in exact.items():
        loose[plain(category)] = -1 if plain(category) in loose else code
    positions, distinct = pd.factorize(texts)
    codes = [exact.get(_composed(text), loose.get(plain(text), -1)) for text in distinct]
    return np.asarray(np.array([*codes, -1])[positions])


def without(texts: pd.Series, marks: Iterable[str]) -> pd.Series:
    """Make a gap of each text that is one of the marks, or a whole number written with decimals."""
    wanted = {_WHOLE_NUMBER.sub(r"\1", mark) for mark in marks}
    if not wanted:
        return texts
    found = [text for text in texts.dropna().unique() if _WHOLE_NUMBER.sub(r"\1", text) in wanted]
    return texts.mask(texts.isin(found))


def usual_spellings(text: str) -> list[str]:
    """Return the commonest of the texts that `codes_of` would take for this one."""
    cases = [text.lower(), text.upper(), text.title(), text.capitalize()]
    return with_and_without_decimals(text) + cases


def with_and_without_decimals(text: str) -> list[str]:
    """Return a text and, if it is a whole number, that number as 1 and as 1.0."""
    whole = _WHOLE_NUMBER.sub(r"\1", text)
    return [text, whole, f"{whole}.0"] if whole.removeprefix("-").isdecimal() else [text]


def one_hot(codes: Array, gaps: Array, count: int) -> Matrix:
    """Return a sparse column for each category, with NaN in all of them for a gap."""
    rows = np.flatnonzero(codes >= 0)
    ones = sp.csr_array((np.ones(len(rows)), (rows, codes[rows])), (len(codes), count))
    return ones + sp.csr_array(gaps[:, None]) @ sp.csr_array(np.full((1, count), np.nan))


def plain(text: str) -> str:
    """Return what is left of a text without its case, its spacing and the .0 of a whole number."""
    return _WHOLE_NUMBER.sub(r"\1", _folded(text))


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _composed(text: str) -> str:
    """Give an accented letter its one usual spelling."""
    return unicodedata.normalize("NFC", text)


def _is_code(folded: str, spellings: list[str]) -> bool:
    if folded in ("no", "ok") or len(folded) > _LONGEST_CODE:
        return False
    if len({text.strip() for text in spellings}) == 1:
        return False
    is_cased_as_a_word = all(
        text in (text.lower(), text.upper(), text.title()) for text in spellings
    )
    return len(folded) <= 2 or len(set(folded)) == 1 or not is_cased_as_a_word
