"""`save_model` and `load_model`."""

from os import PathLike
from pathlib import Path
from typing import BinaryIO, cast

from workbench.core.errors import InputError
from workbench.serialization.archive import read_archive, write_archive
from workbench.serialization.migration import migrate_pickle
from workbench.serialization.models import Model, export_model, restore_model
from workbench.serialization.schema import FORMAT_VERSION, ModelState
from workbench.serialization.validation import validate_value

_PATH_ERRORS = FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError


def save_model(model: Model, path: str | PathLike[str]) -> None:
    """Write a space or a fit, with its data and its estimates, to a file that holds no code.

    Parameters
    ----------
    model : Model
        A result of `derive`, `spline`, `kriging`, `wavelet`, `fit`, `fit_groups`, `mixed`,
        `anova`, `shrink` or `deconvolve`.
    path : str or path-like
        The file to create or replace. The write is atomic: a failure leaves the old file intact.

    Raises
    ------
    InputError
        If `model` holds a Python function or a value that the format lacks, or if `path` cannot
        be created.
    """
    path = _convert_path(path)
    try:
        state = export_model(model)
        validate_value(state, ModelState, "model")
        write_archive(state, path)
    except _PATH_ERRORS as error:
        raise InputError(f"cannot save to {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"cannot save to {path}: {error}") from None


def load_model(path: str | PathLike[str]) -> Model:
    """Read a space or a fit, without running code from the file or repeating a search.

    Parameters
    ----------
    path : str or path-like
        A file from `save_model`; or a space or a result of `fit` that a release without
        `save_model` wrote with `pickle` (protocols 2 to 5) or uncompressed `joblib.dump`.

    Returns
    -------
    Model
        An object of the kind that was saved.

    Raises
    ------
    InputError
        If the file is missing, truncated, corrupt, of another format or of a newer version.
    """
    path = _convert_path(path)
    try:
        with path.open("rb") as file:
            state = _read_state(file)
        validate_value(state, ModelState, "model")
        return restore_model(FORMAT_VERSION, cast("ModelState", state))
    except _PATH_ERRORS as error:
        raise InputError(f"cannot load {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from None
    except Exception as error:  # zipfile, pickle, NumPy and SymPy raise many types on bad data
        cause = f"{type(error).__name__}: {error}"
        raise InputError(
            f"cannot load {path}: it is truncated or corrupt ({cause:.200})"
        ) from error


def _read_state(file: BinaryIO) -> object:
    signature = file.read(2)
    file.seek(0)
    if signature == b"PK":
        return read_archive(file)
    if signature.startswith(b"\x80"):
        return migrate_pickle(file)
    if len(signature) < 2:
        raise InputError("it is empty or truncated")
    raise InputError(
        "it is not a workbench model: expected a file from save_model, or an uncompressed pickle"
        " of protocol 2 to 5"
    )


def _convert_path(path: object) -> Path:
    if not isinstance(path, str | PathLike):
        raise InputError(f"path must be text or a pathlib.Path, not {type(path).__name__}")
    return Path(path)
