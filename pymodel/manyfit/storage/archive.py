"""The file: a manifest with the version and checksums, the content as JSON, and .npy arrays."""

import hashlib
import io
import json
import os
import zipfile
from typing import Any

import numpy as np

from manyfit import __version__
from manyfit.base.atomic import replacing
from manyfit.storage.values import Decoder, Encoder
from manyfit_kernels import get_backend

VERSION = 1
MAX_BYTES = 8_000_000_000  # unpacked

_MANIFEST, _CONTENT = "manifest.json", "content.json"


def save(value: object, path: str | os.PathLike[str]) -> None:
    """Save a model or a result to a file that later releases can open, without pickle.

    Parameters
    ----------
    value : object
        One of manyfit's estimators, fitted or not; a Pipeline of them and of common scikit-learn
        steps; the result of any analysis; or a list, tuple or dict of these, of arrays and of
        DataFrames. :doc:`/docs/storage` lists the steps.
    path : path
        The file to write, by convention ending in ".manyfit". If anything goes wrong, a file that
        is already there is left as it was.

    Raises
    ------
    TypeError
        If ``value`` holds something that cannot be saved. The message names it.

    See Also
    --------
    load : Read the file back.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> mf.save(mf.LinearDiscriminant().fit(X, y), "iris.manyfit")
    >>> mf.load("iris.manyfit").predict(X[[0, 50, 100]])
    array([0, 1, 2])
    """
    if isinstance(value, str | os.PathLike):
        raise TypeError("save takes the model first and the path second")
    encoder = Encoder()
    members = {_CONTENT: json.dumps(encoder.encode(value), allow_nan=False).encode()}
    for name, array in encoder.arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        members[name] = buffer.getvalue()
    _check_size(sum(map(len, members.values())))
    manifest = {
        "format": "manyfit",
        "version": VERSION,
        "written_by": __version__,
        "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in members.items()},
    }
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, data in {_MANIFEST: json.dumps(manifest, indent=1).encode(), **members}.items():
            # A bare ZipInfo carries a fixed date, so one model always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=1)


def load(path: str | os.PathLike[str], *, backend: str | None = None) -> Any:
    """Read a model or a result that `save`, or the command ``manyfit fit``, wrote.

    Loading runs no code from the file. It builds only classes from a fixed list.

    Parameters
    ----------
    path : path
        The file.
    backend : {"auto", "c", "jax"}, optional
        The backend on which the file's models will run. By default each keeps its own, or takes
        "auto" if that is not installed.

    Returns
    -------
    object
        What was saved. A file from ``manyfit fit`` gives a Pipeline that takes a DataFrame with the
        training file's column names.

    Raises
    ------
    ValueError
        If the file is damaged, was not written by manyfit, or has a newer format.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> mf.save({"lda": mf.evaluate(mf.LinearDiscriminant(), X, y)}, "results.manyfit")
    >>> round(mf.load("results.manyfit")["lda"].error, 2)
    0.02
    """
    if backend is not None:
        get_backend(backend)
    with open(path, "rb") as stream:
        try:
            members = _read_members(stream)
            content = json.loads(members.pop(_CONTENT))
            arrays = {
                name: np.load(io.BytesIO(data), allow_pickle=False)
                for name, data in members.items()
            }
            return Decoder(arrays, backend).decode(content)
        except _Refused as error:
            raise ValueError(f"{os.fspath(path)} {error}") from None
        except Exception as error:  # damage can surface anywhere in zipfile, json or a constructor
            raise ValueError(
                f"{os.fspath(path)} is damaged, or was not saved by manyfit: {error}"
            ) from error


class _Refused(ValueError):
    """The file may be sound, but this release will not read it."""


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise _Refused(f"holds {size:,} bytes; the limit for a saved file is {MAX_BYTES:,}")


def _read_members(stream: io.BufferedReader) -> dict[str, bytes]:
    with zipfile.ZipFile(stream) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()))
        manifest = json.loads(archive.read(_MANIFEST))
        if manifest["format"] != "manyfit":
            raise ValueError(f"its format is {manifest['format']!r}")
        if manifest["version"] > VERSION:
            raise _Refused(
                f"has format version {manifest['version']}, which is newer than the version "
                f"{VERSION} that manyfit {__version__} reads; upgrade manyfit"
            )
        members = {name: archive.read(name) for name in manifest["sha256"]}
    for name, data in members.items():
        if hashlib.sha256(data).hexdigest() != manifest["sha256"][name]:
            raise ValueError(f"the checksum of {name} is wrong")
    return members
