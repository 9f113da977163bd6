"""Checkpoints: a run's totals in an .npz file, from which it resumes or is extended."""

import json
import os
import time
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from manyfit.base.atomic import replacing
from manyfit.base.text import listed
from manyfit.engine.runner import Stream
from manyfit.evaluation.statistics.tally import Tally, Totals

FORMAT = "manyfit checkpoint"
VERSION = 1

_SECONDS_BETWEEN_SAVES = 1.0
_MOST_TIME_SAVING = 0.02
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, RuntimeError)


class Checkpoint:
    """Reads the file at once, if there is one. A file that is refused is never written to."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"checkpoint must be the path of a file, not {path!r}")
        self.path = Path(path).expanduser()
        self.seed: int | None = None
        self._identity: dict[str, Any] = {}
        self._saved: dict[str, tuple[int, list[Totals]]] = {}
        self._streams: dict[str, Stream] = {}
        self._written: dict[str, int] | None = None
        self._due = 0.0
        if self.path.exists():
            if not self.path.is_file():
                raise ValueError(f"the checkpoint {self.path} is not a file")
            self._read()

    def resume(self, streams: dict[str, Stream], identity: dict[str, Any]) -> None:
        """Bring the streams to where the file left them. `identity` tells this run from others."""
        if self._identity:
            differing = [name for name in identity if identity[name] != self._identity.get(name)]
            if differing:
                self._refuse(f"is from a run that differs in its {listed(differing)}")
            for key, (done, totals) in self._saved.items():
                if key not in streams:
                    self._refuse("holds fits of a model that cannot be run now")
                if done > streams[key].task.draws.count:
                    self._refuse("holds more replicates than this plan asks for")
                streams[key].done, streams[key].totals = done, totals
            self._written = {key: stream.done for key, stream in streams.items()}
        self._streams, self._identity = streams, identity
        self.save()  # so that a path that cannot be written fails now

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        started = time.monotonic()
        reached = {key: stream.done for key, stream in self._streams.items()}
        if reached != self._written and -1 not in reached.values():
            self._write()
            self._written = reached
        spent = time.monotonic() - started
        self._due = started + max(_SECONDS_BETWEEN_SAVES, spent / _MOST_TIME_SAVING)

    def _write(self) -> None:
        arrays: dict[str, Any] = {}
        streams = {}
        for place, (key, stream) in enumerate(self._streams.items()):
            variants = []
            for variant, totals in enumerate(stream.totals):
                members = {name: f"{place}.{variant}.{name}" for name in totals.arrays()}
                arrays |= {member: totals[name] for name, member in members.items()}
                variants.append({"arrays": members, "causes": totals.causes})
            streams[key] = {"done": stream.done, "variants": variants}
        header = {"format": FORMAT, "version": VERSION, "run": self._identity, "streams": streams}
        with replacing(self.path) as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)

    def _read(self) -> None:
        with self.path.open("rb") as file:
            try:
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                    if archive.zip is None or archive.zip.testzip():
                        raise zipfile.BadZipFile
                    header = json.loads(archive["header"].tobytes())
                    version = {FORMAT: header["version"]}[header["format"]]
                    if version == VERSION:
                        self._identity, self.seed = header["run"], header["run"]["seed"]
                        self._saved = {
                            key: (
                                int(saved["done"]),
                                [_totals(archive, v) for v in saved["variants"]],
                            )
                            for key, saved in header["streams"].items()
                        }
            except (*_DAMAGE, OSError):
                self._refuse("is damaged, or is not a manyfit checkpoint")
        if version != VERSION:
            self._refuse(f"has format version {version}, and this manyfit reads version {VERSION}")

    def _refuse(self, reason: str) -> None:
        raise ValueError(
            f"the checkpoint {self.path} {reason}; it is left as it was, so move it or name another"
        ) from None


def _totals(archive: Any, saved: dict[str, Any]) -> Totals:
    totals = Totals()
    parts = {name: (0, archive[member]) for name, member in saved["arrays"].items()}
    totals.add(Tally(parts, tuple(saved["causes"])))
    return totals
