"""ARFF, the format of Weka and OpenML, read by liac-arff."""

import re
from pathlib import Path

import arff
import pandas as pd

from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.table import Table

_ATTRIBUTE = re.compile(
    r"""^[ \t]*@attribute\s+(?P<name>"[^"]*"|'[^']*'|[^\s{]+)[ \t]*(?P<type>.*\S)[ \t]*$""",
    re.IGNORECASE | re.MULTILINE,
)
# Weka takes any number for an integer, which the library would truncate. It has no dates.
_TYPES = {"integer": "numeric", "date": "string"}


def read_arff(path: Path) -> Table:
    """Return the cells. A nominal attribute is text, even if its values are numbers."""
    text = _ATTRIBUTE.sub(_declared_plainly, path.read_text(encoding="utf-8-sig"))
    try:
        content = arff.loads(text)
    except (arff.ArffException, ValueError) as error:
        raise InvalidProblemError(f"it is not valid ARFF. {error}") from error
    names = [name for name, _ in content["attributes"]]
    nominal = [name for name, kind in content["attributes"] if isinstance(kind, list)]
    return Table(cells=pd.DataFrame(content["data"], columns=names), text_columns=tuple(nominal))


def _declared_plainly(attribute: re.Match[str]) -> str:
    kind = attribute["type"]
    return f"@attribute {attribute['name']} {_TYPES.get(kind.split()[0].lower(), kind)}"
