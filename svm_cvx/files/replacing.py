"""Writing a file so that an earlier one survives any failure, and keeps who may read it."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_USUAL_MODE = 0o666  # before the umask, as `open` has it
_OWNER_ALONE = 0o600


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a new file beside `path`, which takes its place once it is complete.

    A pipe or a device holds nothing to lose and must stay what it is, so it is written to.
    """
    earlier = path.stat() if path.exists() else None
    if earlier and not stat.S_ISREG(earlier.st_mode):
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary.touch(_OWNER_ALONE if earlier else _USUAL_MODE, exist_ok=False)
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if earlier:
            _copy_access(earlier, temporary)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_access(earlier: os.stat_result, path: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(PermissionError):
            os.chown(path, -1, earlier.st_gid)
            os.chown(path, earlier.st_uid, -1)  # which only root may do
    mode = stat.S_IMODE(earlier.st_mode)
    # What the earlier group was allowed must not pass to another.
    path.chmod(mode if path.stat().st_gid == earlier.st_gid else mode & ~stat.S_IRWXG)
