"""A data file's contents, how to read one, and how its columns became features."""

from dataclasses import dataclass, field

from svm_cvx.data.arrays import Array, Matrix, RowVector
from svm_cvx.pickling import Pickled

Column = str | int


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The arguments of `read_data`."""

    label: Column | None = None
    drop: tuple[Column, ...] = ()
    categorical: tuple[Column, ...] = ()
    missing: str = "error"
    na_values: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str = "."
    header: bool | None = None
    skip_rows: int = 0

    def given(self, *names: str) -> list[str]:
        """Return those of the options, or of these, that differ from their defaults."""
        return [n for n in names or vars(self) if getattr(self, n) != getattr(ReadOptions, n)]


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """What a model must remember of its training file, to read another in the same way.

    `features` gives each column used, with its categories if it is text. For LIBSVM text it is
    empty, and `first_index` is 0 or 1.
    """

    features: dict[str, list[str] | None] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)
    label: str | None = None
    named: bool = False
    text_label: bool = False
    first_index: int | None = None

    def feature_names(self) -> list[str]:
        """Return a table's features. A one-hot column is called column=value."""
        return [
            feature
            for name, values in self.features.items()
            for feature in ([name] if values is None else [f"{name}={v}" for v in values])
        ]


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Pickled):
    """The result of `read_data`.

    Attributes
    ----------
    X : array, or CSR array for LIBSVM text and for very many categories
    y : array
        None with ``label=False``, or with `like` for a file that lacks some or all of the labels.
    feature_names : sequence of str
        One per column of X. A one-hot column is called ``column=value``.
    rows : array
        Each row's number in the file, from 1, not counting the header or blank lines.
    notes : tuple of str
        What was encoded, filled in, dropped or ignored.

    Examples
    --------
    >>> _ = Path("small.csv").write_text("size,colour,y\\n1,red,a\\n2,blue,b\\n")
    >>> svm_cvx.read_data("small.csv").feature_names
    ['size', 'colour=blue', 'colour=red']
    """

    X: Matrix
    y: RowVector | None
    rows: Array | None
    notes: tuple[str, ...]
    _encoding: Encoding
    _means: Array | None = None  # that took the place of missing cells

    @property
    def feature_names(self) -> list[str]:
        first = self._encoding.first_index
        if first is not None:
            return [str(first + j) for j in range(self.X.shape[1])]
        return self._encoding.feature_names()

    def __repr__(self) -> str:
        return " ".join([f"Dataset of {self.X.shape[0]:,} x {self.X.shape[1]:,}.", *self.notes])


def encoding_of(dataset: Dataset) -> Encoding:
    """Return how a file's columns became features."""
    return dataset._encoding  # noqa: SLF001 (this module's own class)


def means_of(dataset: Dataset) -> Array | None:
    """Return the mean of each feature, if missing cells were to be filled with it."""
    return dataset._means  # noqa: SLF001 (this module's own class)
