"""Parsing --class-weight."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

from svm_cvx.cli.options import number
from svm_cvx.errors import InvalidProblemError

# A label may itself hold = or a comma, as <=50K does, so a pair ends only after a number.
_PAIR = re.compile(r"\s*(.+?)\s*=\s*([-+]?[\d.]*\d\.?(?:[eE][-+]?\d+)?)\s*(?:,|$)")


def class_weights(texts: list[str], labels: list[Any]) -> str | dict[Any, float]:
    """Return "balanced", or the weights by label, from texts such as "yes=3,no=1"."""
    if set(texts) == {"balanced"}:
        return "balanced"
    weights = {}
    for text in texts:
        if not text or _PAIR.sub("", text):
            raise InvalidProblemError(
                f'--class-weight needs LABEL=WEIGHT, or "balanced" alone, not {text!r}.'
            )
        for name, weight in _PAIR.findall(text):
            label = _label_called(name, labels)
            if label in weights:
                raise InvalidProblemError(f"--class-weight names {name!r} twice.")
            weights[label] = number("--class-weight", weight)
    return weights


def _label_called(name: str, labels: list[Any]) -> Any:
    spellings: list[Any] = [unicodedata.normalize("NFC", name)]
    with suppress(ValueError):
        spellings.append(float(name))  # so that +1 is the label 1
    for label in labels:
        if label in spellings:
            return label
    raise InvalidProblemError(f"--class-weight names {name!r}, but the labels are {labels}.")
