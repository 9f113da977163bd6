"""Reads a data set from an installed R package, without R. Needs the `rdata` package."""

import bz2
import lzma
import warnings
import zlib
from pathlib import Path
from typing import Any

import pandas as pd
import rdata


def read_data_set(root: Path, package: str, name: str) -> pd.DataFrame:
    """`root` holds R's libraries, as /usr/lib/R does on Debian."""
    folder = next(root.glob(f"*/{package}/data"), None)
    if folder is None:
        raise FileNotFoundError(
            f"R's package {package} is not under {root}; Debian calls it r-cran-{package.lower()}"
        )
    with warnings.catch_warnings(action="ignore"):  # of R classes that pandas has no twin for
        if (folder / "Rdata.rdx").exists():
            frame = _lazy_load(folder, name)
        else:
            frame = rdata.read_rda(next(folder.glob(f"{name}.*")), default_encoding="utf8")[name]
    return pd.DataFrame(frame).rename(columns=str).reset_index(drop=True)


def _lazy_load(folder: Path, name: str) -> Any:
    """Each object of R's lazy-load database is compressed alone, after four bytes of length."""
    index = rdata.read_rds(folder / "Rdata.rdx")
    offset, length = map(int, index["variables"][name])
    packed = (folder / "Rdata.rdb").read_bytes()[offset + 4 : offset + length]
    if packed[:1] == b"Z":
        filters = [{"id": lzma.FILTER_LZMA2, "dict_size": 1 << 26}]
        serialised = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=filters).decompress(packed[1:])
    else:
        serialised = bz2.decompress(packed[1:]) if packed[:1] == b"2" else zlib.decompress(packed)
    parsed = rdata.parser.parse_data(serialised, extension=".rds")
    return rdata.conversion.convert(parsed, default_encoding="utf8")
