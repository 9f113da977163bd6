"""Writing a file so that it is either complete or untouched."""

import io
import os
import secrets
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_MOST_LINKS = 40  # Linux gives up on a chain of symbolic links at this length.


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose bytes take the place of `path` only if the block ends without an error.

    A pipe, a device or an open descriptor such as /dev/stdout is written to, and not replaced.
    """
    descriptor = _descriptor(Path(path))
    if descriptor is not None or (Path(path).exists() and not Path(path).is_file()):
        # An archive seeks back to mend its headers, which a file opened for appending ignores.
        yield (buffer := io.BytesIO())
        with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
            stream.write(buffer.getvalue())
        return
    target = Path(path).resolve()
    prefix = f".manyfit-{zlib.crc32(os.fsencode(target.name)):08x}-"
    _remove_abandoned(target.parent, prefix)
    try:
        with _draft(target.parent, prefix) as draft:
            with open(draft, "wb") as stream:
                if target.exists():
                    shutil.copymode(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(draft, target)
    except OSError as error:
        if prefix in str(error.filename):
            error.filename = os.fspath(path)
        raise


def _descriptor(path: Path) -> int | None:
    """The open descriptor that a path such as /dev/stdout or /dev/fd/3 stands for, if any."""
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def _draft(folder: Path, prefix: str) -> Iterator[Path]:
    """A new empty file, locked while in use. The system frees the lock if this process dies."""
    while True:
        draft = folder / f"{prefix}{secrets.token_hex(6)}.tmp"
        with ExitStack() as stack:
            stack.callback(draft.unlink, missing_ok=True)
            if sys.platform != "win32":
                holder = stack.enter_context(open(draft, "xb"))
                with suppress(OSError):  # Where locks do not work, no draft is removed either.
                    fcntl.flock(holder, fcntl.LOCK_EX)
                if not draft.exists():  # Another writer found it before it was locked.
                    continue
            yield draft
            return


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """Remove the drafts of this file that nobody holds, which killed processes left behind."""
    if sys.platform != "win32":
        for draft in folder.glob(f"{prefix}*.tmp"):
            with suppress(OSError), open(draft, "r+b") as stream:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                draft.unlink()
