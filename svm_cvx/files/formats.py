"""Telling the formats of text apart, by their first lines."""

import re

_COMMENTS = ("#", "%")  # of LIBSVM text, and of ARFF
_SEPARATOR = re.compile(r"[,;\t|]")
# A label or a list of them, and then nothing but index:value pairs. A value may have a decimal
# comma, so that the reader can name that fault.
_LIBSVM_LINE = re.compile(r"([^\s,;|]+|[-+\d.,]+)(\s+(qid|\d+):[-+.\w]+(,[-+.\w]+)?)+\s*(#.*)?")


def is_arff(lines: list[str]) -> bool:
    """Say whether the text opens as Weka's does."""
    return any(line.lower().startswith("@relation") for line in _content(lines)[:1])


def is_libsvm(lines: list[str]) -> bool:
    """Say whether it has a line of LIBSVM text, and no header, which would make 10:30 a time."""
    content = _content(lines)
    has_header = any(_SEPARATOR.search(line) and ":" not in line for line in content[:1])
    return not has_header and any(map(_LIBSVM_LINE.fullmatch, content))


def is_space_aligned(lines: list[str]) -> bool:
    """Say whether spaces are all that could separate the cells."""
    return " " in lines[0].strip() and not any(_SEPARATOR.search(line.strip()) for line in lines)


def _content(lines: list[str]) -> list[str]:
    stripped = map(str.strip, lines)
    return [line for line in stripped if line and not line.startswith(_COMMENTS)]
