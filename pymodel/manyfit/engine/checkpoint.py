"""Checkpoints: a run's sums in an .npz file, from which it resumes or is extended."""

import json
import os
import time
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from manyfit.base.atomic import replacing
from manyfit.base.batch import Values

FORMAT = "manyfit checkpoint"
VERSION = 1

_SECONDS_BETWEEN_SAVES = 1.0
_MOST_TIME_SAVING = 0.02
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, RuntimeError)

Identity = dict[str, str | int]  # What tells one run from another, by the name of each aspect.


class Sums(NamedTuple):
    arrays: dict[str, Values]
    causes: list[str]  # of failed fits


class Saved(NamedTuple):
    """One stream's state."""

    done: int
    variants: list[Sums]


class Checkpoint:
    """Reads the file at once, if there is one. A file that is refused is never written to."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"checkpoint must be the path of a file, not {path!r}")
        self.path = Path(path).expanduser()
        self.identity: Identity = {}
        self.saved: dict[str, Saved] = {}
        self._due = 0.0
        if self.path.exists():
            if not self.path.is_file():
                raise ValueError(f"the checkpoint {self.path} is not a file")
            self._read()
        self._written = {key: saved.done for key, saved in self.saved.items()}

    def save(self, identity: Identity, state: Callable[[], dict[str, Saved]], now: bool) -> None:
        """Unless `now`, only if a save is due: they are spaced to take little of a run's time."""
        if (started := time.monotonic()) < self._due and not now:
            return
        streams = state()
        reached = {key: saved.done for key, saved in streams.items()}
        if reached != self._written and -1 not in reached.values():
            self._write(identity, streams)
            self._written = reached
        spent = time.monotonic() - started
        self._due = started + max(_SECONDS_BETWEEN_SAVES, spent / _MOST_TIME_SAVING)

    def refuse(self, reason: str, remedy: str = "move it or name another") -> NoReturn:
        raise ValueError(
            f"the checkpoint {self.path} {reason}; it is left as it was, so {remedy}"
        ) from None

    def _write(self, identity: Identity, streams: dict[str, Saved]) -> None:
        arrays: dict[str, Values] = {}
        described = {}
        for place, (key, saved) in enumerate(streams.items()):
            variants = []
            for variant, sums in enumerate(saved.variants):
                members = {name: f"{place}.{variant}.{name}" for name in sums.arrays}
                arrays |= {member: sums.arrays[name] for name, member in members.items()}
                variants.append({"arrays": members, "causes": sums.causes})
            described[key] = {"done": saved.done, "variants": variants}
        header = {"format": FORMAT, "version": VERSION, "run": identity, "streams": described}
        arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
        with replacing(self.path) as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]

    def _read(self) -> None:
        with self.path.open("rb") as file:
            try:
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                    if archive.zip is None or archive.zip.testzip():
                        raise zipfile.BadZipFile
                    header = json.loads(archive["header"].tobytes())
                    version = {FORMAT: header["version"]}[header["format"]]
                    if version == VERSION:
                        self.identity = {**header["run"], "seed": int(header["run"]["seed"])}
                        for key, saved in header["streams"].items():
                            variants = [
                                Sums(
                                    {k: archive[v] for k, v in sums["arrays"].items()},
                                    sums["causes"],
                                )
                                for sums in saved["variants"]
                            ]
                            self.saved[key] = Saved(int(saved["done"]), variants)
            except (*_DAMAGE, OSError):
                self.refuse("is damaged, or is not a manyfit checkpoint")
        if version != VERSION:
            self.refuse(f"has format version {version}, and this manyfit reads version {VERSION}")
