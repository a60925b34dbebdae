"""The container of a model file: a zip of one JSON document and NumPy arrays, with no pickle."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from svm_cvx.data.arrays import is_lazy
from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.replacing import replacing

FORMAT = "svm_cvx model"
VERSION = 5  # of model files and pickles
MAX_UNPACKED_BYTES = 4 * 2**30  # so that a small file cannot unpack into all of memory

_DOCUMENT = "model.json"
_MAX_DOCUMENT_BYTES = 2**28  # parsed JSON takes many times its length
_HEADER_BYTES = 256  # at most, before the entries of an .npy member


def write_archive(content: dict[str, Any], path: Path) -> None:
    """Write the content. An earlier file survives any failure."""
    arrays: list[Any] = []

    def store(value: Any) -> Any:
        if sp.issparse(value):
            return {"$csr": [value.data, value.indices, value.indptr, value.shape]}
        value = value.compute() if is_lazy(value) else value
        if isinstance(value, np.generic):
            return value.item()
        if not hasattr(value, "__array__"):
            raise InvalidProblemError(f"A model file cannot hold {value!r}.")
        array = np.asarray(value)
        if array.dtype.kind == "O":
            return {"$objects": array.tolist()}
        arrays.append(array)
        return {"$array": len(arrays) - 1}

    document = json.dumps({"format": FORMAT, "version": VERSION, **content}, default=store)
    _require_size(len(document), sum(array.nbytes + _HEADER_BYTES for array in arrays))
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr(_DOCUMENT, document)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_archive(path: Path) -> dict[str, Any]:
    """Return the content. The zip's checksums catch damage."""
    with zipfile.ZipFile(path) as archive:
        _require_size(
            archive.getinfo(_DOCUMENT).file_size, sum(m.file_size for m in archive.infolist())
        )
        text = archive.read(_DOCUMENT)
        head = json.loads(text)
        if head["format"] != FORMAT or not head["version"] >= 1:
            raise ValueError("its format is unknown")
        require_readable(head["version"], "it")
        if archive.testzip():
            raise ValueError("a checksum is wrong")

        def restore(value: dict[str, Any]) -> Any:
            if value.keys() == {"$array"}:
                with archive.open(f"{value['$array']}.npy") as member:
                    return np.lib.format.read_array(member, allow_pickle=False)
            if value.keys() == {"$objects"}:
                return np.array(value["$objects"], dtype=object)
            if value.keys() == {"$csr"}:
                data, indices, indptr, shape = value["$csr"]
                matrix = sp.csr_array((data, indices, indptr), shape=tuple(shape))
                matrix.check_format()
                return matrix
            return value

        return dict(json.loads(text, object_hook=restore))


def require_readable(version: int, subject: str) -> None:
    """Refuse what a later release stored."""
    if version > VERSION:
        raise InvalidProblemError(
            f"{subject} has format version {version}, which is newer than the {VERSION} that this "
            "svm_cvx reads. Upgrade svm_cvx."
        )


def _require_size(document: int, total: int) -> None:
    if total > MAX_UNPACKED_BYTES or document > _MAX_DOCUMENT_BYTES:
        raise InvalidProblemError(
            f"the model unpacks to {max(total, document) / 2**30:.1f} GiB. The limit is "
            f"{MAX_UNPACKED_BYTES // 2**30} GiB ({_MAX_DOCUMENT_BYTES // 2**20} MiB of text)."
        )
