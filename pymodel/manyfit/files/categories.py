"""Labels and categories stay as written, but one spelled in two ways must not become two."""

import re
import unicodedata
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from manyfit.files.cells import Texts
from manyfit.files.options import check_size

SPELLINGS = ("check", "merge", "keep")
_RARE = 4  # a spelling this many times rarer than its twin is more likely a slip than a category
_INVISIBLE = re.compile("[\0\u200b\u2060\ufeff]")


def clean(text: str) -> str:
    if text.isascii():
        return text.replace("\0", "")
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text))


def spelling_key(text: str) -> str:
    """What is left without letter case, repeated spaces, a final full stop or a final ".0"."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return re.sub(r"(?<=\d)[.,]0+$|(?<=\w)\.$", "", folded)


def as_labels(cells: Texts) -> NDArray[np.str_]:
    check_size(2 * len(cells) * max(map(len, cells)), "bytes", " with labels padded to the longest")
    return cells.astype(str)


def settle_spellings(cells: Texts, name: str, lines: NDArray[np.intp], spellings: str) -> Texts:
    if spellings == "keep":
        return cells
    counts = Counter(cells)
    commonest: dict[str, str] = {}
    usual = {t: commonest.setdefault(spelling_key(t), t) for t, _ in counts.most_common()}
    if spellings == "merge":
        return np.array([usual[text] for text in cells], dtype=object)
    for text, twin in usual.items():
        # Aa beside AA is a genotype, but Setosa beside setosa is never another species.
        if text != twin and (len(text) > 2 or _RARE * counts[text] <= counts[twin]):
            raise ValueError(
                f"column {name!r} has {text!r} on line {lines[np.argmax(cells == text)]} and "
                f"{twin!r} on {counts[twin]:,} other lines; pass --spellings merge if they are "
                "the same, or --spellings keep if not"
            )
    return cells
