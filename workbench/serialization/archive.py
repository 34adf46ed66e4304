"""The file of a state: an uncompressed ZIP archive of model.json and .npy arrays."""

import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from numpy.lib import format as npy_format

from workbench.core.errors import InputError
from workbench.serialization.schema import FORMAT_VERSION, ModelState, require_supported_version
from workbench.serialization.values import ValueEncoder, decode_value

_FORMAT_NAME = "workbench-model"
_DOCUMENT_NAME = "model.json"


def write_archive(state: ModelState, path: Path) -> None:
    """Write `state` to `path` atomically. Equal states give equal bytes."""
    encoder = ValueEncoder()
    model = encoder.encode_value(state)
    header = {"format": _FORMAT_NAME, "version": FORMAT_VERSION, "array_count": len(encoder.arrays)}
    with _open_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT_NAME), json.dumps(header | {"model": model}))
        for index, array in enumerate(encoder.arrays):
            member = zipfile.ZipInfo(f"arrays/{index}.npy")
            with archive.open(member, "w", force_zip64=array.nbytes > 2**30) as stream:
                npy_format.write_array(stream, array, allow_pickle=False)


def read_archive(file: BinaryIO) -> object:
    """Return the state in `file`, which is not yet validated."""
    with zipfile.ZipFile(file) as archive:
        if _DOCUMENT_NAME not in archive.namelist():
            raise InputError(f"it is not a workbench model: the archive has no {_DOCUMENT_NAME}")
        document = json.loads(_read_member(archive, _DOCUMENT_NAME))
        if not isinstance(document, dict) or document.get("format") != _FORMAT_NAME:
            raise InputError(f"it is not a workbench model: its format is not {_FORMAT_NAME!r}")
        require_supported_version(document["version"])
        members = (_read_member(archive, f"arrays/{k}.npy") for k in range(document["array_count"]))
        arrays = [npy_format.read_array(BytesIO(data), allow_pickle=False) for data in members]
    return decode_value(document["model"], arrays)


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Return the member's bytes, checked against its CRC."""
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:  # its size would be unbounded
        raise InputError(f"{name} is compressed, and the members of a model file must not be")
    return archive.read(name)


@contextmanager
def _open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block raises no exception."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise InputError("the path exists and is not a regular file")
    temporary_path = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
