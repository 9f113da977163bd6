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
    """Write a model, a Pipeline, a result or a comparison. On any failure `path` is untouched."""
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
    """Read what `save` wrote. Its models run on `backend`; by default their own, if installed."""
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
