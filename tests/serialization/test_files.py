"""Atomic writes, and the refusal of corrupt, foreign and malicious files."""

import json
import os
import zipfile
from io import BytesIO
from pathlib import Path
from typing import is_typeddict

import numpy as np
import pytest

import workbench as wb
from workbench.core.errors import InputError
from workbench.serialization import schema

DIRECTORY = Path(__file__).parents[1] / "data" / "saved"
PLAIN_PATH = DIRECTORY / "plain.v1.zip"


def write_edited_copy(name, path, keys, value, members=None, compression=zipfile.ZIP_STORED):
    """Copy a committed file, with `value` at `keys` of its document and `members` replaced."""
    with zipfile.ZipFile(DIRECTORY / f"{name}.v1.zip") as source:
        contents = {member: source.read(member) for member in source.namelist()}
    parent = document = json.loads(contents["model.json"])
    *parent_keys, last_key = (int(key) if key.isdecimal() else key for key in keys.split("."))
    for key in parent_keys:
        parent = parent[key]
    parent[last_key] = value
    contents |= {"model.json": json.dumps(document)} | (members or {})
    with zipfile.ZipFile(path, "w", compression) as archive:
        for member, data in contents.items():
            archive.writestr(member, data)
    return path


def test_truncated_file_is_refused(tmp_path):
    data, path = PLAIN_PATH.read_bytes(), tmp_path / "model.zip"
    for length in [*range(0, len(data), 37), len(data) - 1]:
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=r"model\.zip: .*truncated"):
            wb.load_model(path)


def test_flipped_byte_is_refused_or_changes_nothing(tmp_path):
    data, path, refusal_count = PLAIN_PATH.read_bytes(), tmp_path / "model.zip", 0
    offsets = range(0, len(data), 11)
    for offset in offsets:
        path.write_bytes(data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :])
        try:
            model = wb.load_model(path)
        except InputError:
            refusal_count += 1
        else:
            wb.save_model(model, path)
            assert path.read_bytes() == data
    assert refusal_count > 0.8 * len(offsets)


def test_foreign_file_is_refused(tmp_path):
    np.savez(tmp_path / "arrays.npz", x=np.ones(2))
    (tmp_path / "table.csv").write_text("x,y\n1,2\n")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="not a workbench model"):
            wb.load_model(path)


@pytest.mark.parametrize(
    ("name", "keys", "value", "message"),
    [
        ("plain", "version", 2, "format version 2.*upgrade workbench"),
        ("plain", "format", "other", "not a workbench model"),
        ("plain", "array_count", 9, "corrupt"),
        ("plain", "model.extra", 1, "unknown fields: extra"),
        ("plain", "model.kind", "other", "kind cannot be 'other'"),
        ("plain", "model.lam", None, r"model\.lam cannot be"),
        ("plain", "model.criterion.name", "aic", r"criterion\.name cannot be 'aic'"),
        ("plain", "model.digits", 10**6, "digits must be"),
        ("plain", "model.lam", -1.0, "lam must not be negative"),
        ("plain", "model.lam", {"$": ["module", "os"]}, "not a value of the format"),
        ("plain", "model.data.y", {"$": ["object_array", [1], [1]]}, "must have 1 entries"),
        ("plain", "model.fitted", {"$": ["object_array", [1], [1]]}, "must match the shape"),
        ("plain", "model.data.terms.0.derivative_order", -1, "derivative_order must not be neg"),
        ("mixed", "model.formula", "y ~ x + (1 | g)", "has the random terms"),
        ("anova", "model.smooth_terms", [], "has the smooth terms"),
    ],
)
def test_invalid_document_is_refused(name, keys, value, message, tmp_path):
    with pytest.raises(InputError, match=message):
        wb.load_model(write_edited_copy(name, tmp_path / "model.zip", keys, value))


CODE = "open('marker', 'x').close() or 1"


@pytest.mark.parametrize(
    ("name", "keys", "value"),
    [
        ("spline", "model.kernel", CODE),
        ("spline", "model.kernel", {"$": ["expression", ["sin", CODE]]}),
        ("spline", "model.kernel", {"$": ["expression", ["sympify", CODE]]}),
        ("spline", "model.kernel", {"$": ["expression", ["Symbol", CODE, {}, None]]}),
        ("listed_conditions", "model.given_conditions.0.points.0.$.3", CODE),
        ("kriging_space", "model.null_basis.0", CODE),
        ("given_params", "model.params.a", CODE),
        ("exact", "model.data.y.$.2.0", CODE),
        ("mixed", "model.formula", f"y ~ I({CODE}) + (x | g)"),
        ("anova_options", "model.penalties.0.$.2", CODE),
    ],
)
def test_code_in_a_document_is_not_run(name, keys, value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_edited_copy(name, tmp_path / "model.zip", keys, value)
    with pytest.raises(InputError):
        wb.load_model(path)
    assert not (tmp_path / "marker").exists()


def test_pickled_and_compressed_members_are_refused(tmp_path):
    np.save(buffer := BytesIO(), np.array([1], object))
    arguments = "plain", tmp_path / "model.zip", "version", 1
    with pytest.raises(InputError, match="allow_pickle"):
        wb.load_model(write_edited_copy(*arguments, {"arrays/0.npy": buffer.getvalue()}))
    with pytest.raises(InputError, match="compressed"):
        wb.load_model(write_edited_copy(*arguments, compression=zipfile.ZIP_DEFLATED))


def test_failed_write_leaves_the_previous_file(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    path = tmp_path / "model.zip"
    path.write_bytes(b"previous")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        wb.save_model(wb.load_model(PLAIN_PATH), path)
    assert [(item, item.read_bytes()) for item in tmp_path.iterdir()] == [(path, b"previous")]


def test_overwriting_follows_a_symlink_and_keeps_permissions(tmp_path):
    path, link = tmp_path / "model.zip", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    wb.save_model(wb.load_model(PLAIN_PATH), str(link))
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert wb.load_model(path).n == 24


def test_bad_arguments_are_named(tmp_path):
    model = wb.load_model(PLAIN_PATH)
    for function, arguments, message in [
        (wb.save_model, ([1], tmp_path / "a"), "a space or a fit, not list"),
        (wb.save_model, ("a", model), "path must be"),
        (wb.save_model, (model, tmp_path), "not a regular file"),
        (wb.save_model, (model, tmp_path / "a" / "b"), "No such file"),
        (wb.load_model, (tmp_path / "a",), "No such file"),
        (wb.restore_model, (2, {}), "format version 2"),
    ]:
        with pytest.raises(InputError, match=message):
            function(*arguments)


def test_every_field_of_the_format_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "saving.md").read_text(encoding="utf-8")
    states = filter(is_typeddict, vars(schema).values())
    names = {name for state in states for name in state.__required_keys__}
    assert "kernel" in names
    assert {name for name in names if f"`{name}`" not in page.replace("`data.", "`")} == set()
