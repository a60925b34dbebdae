"""From a path to its bytes, unpacked, and from bytes to text."""

import io
import lzma
import math
import sys
import zipfile
import zlib
from pathlib import Path, PurePosixPath

import charset_normalizer

from svm_cvx.errors import InvalidProblemError, Message

MAX_UNPACKED_BYTES = 2**30  # so that a small archive cannot fill the memory
STANDARD_INPUT = "-"
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)

# A table has too few words to tell one code page from another, so only the commonest is tried.
# It comes last, since nearly any bytes are valid in it.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def content_of(path: Path) -> bytes:
    """Return what a file, a pipe or standard input holds. Its suffix says how it is packed."""
    if str(path) == STANDARD_INPUT:
        return sys.stdin.buffer.read()
    if path.suffix.lower() not in (".gz", ".bz2", ".xz", ".zip"):
        return path.read_bytes()
    import fsspec

    system = fsspec.filesystem("file")
    name = str(path.absolute())
    if path.suffix.lower() == ".zip":
        packed = path.read_bytes()
        name = _only_file(checked_parts(packed))
        system = fsspec.filesystem("zip", fo=io.BytesIO(packed))
    with system.open(name, compression="infer") as file:
        content: bytes = file.read(MAX_UNPACKED_BYTES + 1)
    _require_size(len(content))
    return content


def checked_parts(packed: bytes) -> list[str]:
    """Return the names in a zip, such as a workbook, if it is whole and not too large."""
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        _require_size(sum(part.file_size for part in archive.infolist()))
        for part in archive.infolist():
            try:
                archive.read(part)
            except (*DAMAGE, RuntimeError) as error:  # the last is for a password
                raise InvalidProblemError(
                    f"its part {part.filename!r} is damaged, or cannot be unpacked ({error})."
                ) from error
        return archive.namelist()


def text_of(content: bytes, encoding: str | None) -> tuple[str, tuple[str, ...]]:
    """Return the text, with each line ending in \\n, and a note if its encoding is a guess."""
    notes: tuple[str, ...] = ()
    if encoding:
        try:
            text = content.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise InvalidProblemError(f"it is not text in {encoding!r} ({error}).") from error
    else:
        matches = charset_normalizer.from_bytes(
            content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
        )
        match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
        if match is None:
            raise InvalidProblemError(
                "it is not text in UTF-8, UTF-16 or Windows-1252. Give ⟦the argument encoding⟧."
            )
        text = str(match)
        if match.encoding == "cp1252" and not text.isascii():
            notes = (
                Message(
                    "Read it as Windows-1252. If letters look wrong, give ⟦the argument encoding⟧."
                ),
            )
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    return newlines.decode(text.removeprefix("\ufeff"), final=True), notes


def _only_file(names: list[str]) -> str:
    # macOS adds hidden files to every zip that it makes.
    files = [n for n in names if not n.endswith("/") and not PurePosixPath(n).name.startswith(".")]
    if len(files) != 1:
        raise InvalidProblemError(
            f"it holds {len(files):,} files, {files[:5]}. Unpack it, and give the one to read."
        )
    return files[0]


def _require_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InvalidProblemError(
            f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES / 2**30:g} GiB. Unpack an "
            "archive first, or save a workbook as CSV."
        )
