"""A bad file gets a clear error, and a failed save loses nothing."""

import hashlib
import io
import json
import os
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import manyfit as mf
from support import three_classes

X, Y = three_classes()


@pytest.fixture
def path(tmp_path):
    mf.save(mf.LinearDiscriminant().fit(X, Y), tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, name, change, *, mend_checksum=True):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members[name] = change(members[name])
    if mend_checksum and name != "manifest.json":
        manifest = json.loads(members["manifest.json"])
        manifest["sha256"][name] = hashlib.sha256(members[name]).hexdigest()
        members["manifest.json"] = json.dumps(manifest)
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in members.items():
            archive.writestr(member, data)


def test_no_damaged_byte_changes_the_answers_unnoticed(path):
    sound, expected = path.read_bytes(), mf.load(path).predict_proba(X)
    messages = []
    for place in range(0, len(sound), 23):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 0x55]) + sound[place + 1 :])
        try:
            assert_array_equal(mf.load(path).predict_proba(X), expected)
        except ValueError as error:
            messages.append(str(error))
    assert messages
    assert all(message.startswith(str(path)) for message in messages)


@pytest.mark.parametrize("kept", [0, 10, -30])
def test_truncated(path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match="is damaged, or was not saved by manyfit"):
        mf.load(path)


def test_edited_array(path):
    rewrite(path, "arrays/1.npy", lambda data: data[:-1] + b"\1", mend_checksum=False)
    with pytest.raises(ValueError, match="checksum"):
        mf.load(path)


def test_newer_version(path):
    rewrite(path, "manifest.json", lambda data: data.replace(b'"version": 1', b'"version": 2'))
    with pytest.raises(ValueError, match=r"version 2, which is newer .* upgrade"):
        mf.load(path)


@pytest.mark.parametrize("name", [b"collections.Counter", b"f_classif"])
def test_only_listed_classes_are_built(path, name):
    rewrite(path, "content.json", lambda data: data.replace(b"LinearDiscriminant", name))
    with pytest.raises(ValueError, match="which this release does not load"):
        mf.load(path)


def test_pickled_array_is_refused(path):
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}], dtype=object))
    rewrite(path, "arrays/0.npy", lambda _: buffer.getvalue())
    with pytest.raises(ValueError, match="pickle"):
        mf.load(path)


def test_failed_saves_leave_the_old_file_and_nothing_else(path, monkeypatch):
    before = path.read_bytes()
    with pytest.raises(TypeError, match="FunctionTransformer cannot be saved"):
        mf.save(make_pipeline(FunctionTransformer(), mf.LinearDiscriminant()), path)

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        mf.save(mf.QuadraticDiscriminant().fit(X, Y), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
