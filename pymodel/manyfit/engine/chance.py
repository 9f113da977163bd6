"""Whether equal rows are copies of one observation, or separate ones that agree by chance.

The yardstick is the table with each column shuffled within each class, whose expected number of
repeats has a closed form. Equal rows are copies where they far outnumber those repeats.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammainc

from manyfit.base.batch import Codes, Floats

_MARGIN = 2.0  # Real columns are correlated, so they repeat more often than shuffled ones.
_LEVEL = 0.01
_RECENT_BLOCKS = 8  # A column is compared with this many blocks, which keeps the time linear.
_FEW_LEVELS = 10
_ROWS_TO_SPARE_A_PAIR = 100


def are_copies(columns: list[Floats], point: Codes, labels: Codes | None) -> NDArray[np.bool_]:
    """For each distinct row, whether its repeats are copies.

    `point` numbers each row by the distinct row that it equals, and each of `columns` has one
    value for each distinct row.
    """
    size = np.bincount(point)
    if len(columns) == 1:  # Shuffling a single column changes nothing.
        return (size > 1) & _is_finely_measured(columns[0], len(point))
    surplus = np.where(_is_commonplace(columns, size), 0, size - 1)
    # One pair proves little, since columns may be tied in ways that shuffling cannot imitate, and
    # in a table of this size it cannot move an error rate by more than two points.
    if surplus.sum() == 1 and len(point) > _ROWS_TO_SPARE_A_PAIR:
        return np.zeros(len(size), bool)
    expected = _expected_rows(_blocks(columns), point, labels).clip(1e-9)
    # Where chance would leave many rows single and hardly any is, the whole table was repeated.
    single = float((expected * np.exp(-expected) / -np.expm1(-expected)).sum())
    if 10 * (1 + np.count_nonzero(size == 1)) < single:
        return surplus > 0
    expected = np.maximum(expected, _near_misses(columns, size))
    # A row that occurs at all is expected to occur this many times more.
    by_chance = _MARGIN * (expected / -np.expm1(-expected) - 1)
    # Copies are sought among the least likely rows, as far up as they keep outnumbering chance.
    order = np.argsort(expected)
    limit = expected[order[np.cumsum((surplus - by_chance)[order]).argmax()]]
    unlikely = expected <= limit * (1 + 1e-9)
    found = surplus[unlikely].sum()
    significant = found > 0 and gammainc(found, by_chance[unlikely].sum()) < _LEVEL
    return np.asarray((surplus > 0) & unlikely & significant)


def _near_misses(columns: list[Floats], size: NDArray[np.intp]) -> Floats:
    """How many rows differ from each distinct row in one discrete column alone, on average.

    Correlated answers, as in a questionnaire, crowd some parts of a table far more than shuffling
    would. Near misses show that crowding, and copies bring none.
    """
    generator = np.random.default_rng(0)
    whole, discrete = np.zeros(len(size), np.uint64), []
    for values in columns:
        levels, codes = np.unique(values, return_inverse=True)
        hashes = generator.integers(2**64, size=len(levels), dtype=np.uint64)[codes]
        whole += hashes
        if len(levels) <= _FEW_LEVELS:
            discrete.append(hashes)
    misses = np.zeros(len(size))
    for hashes in discrete:
        others = np.unique(whole - hashes, return_inverse=True)[1]
        misses += (np.bincount(others, size)[others] - size) / len(discrete)
    return misses


def _is_finely_measured(values: Floats, rows: int) -> bool:
    """Whether the column's resolution offers many more values than there are rows."""
    levels = np.unique(values[np.isfinite(values)])
    return len(levels) > _FEW_LEVELS and np.ptp(levels) > 5 * rows * np.diff(levels).min()


def _is_commonplace(columns: list[Floats], size: NDArray[np.intp]) -> NDArray[np.bool_]:
    """A blank row, or one row that fills a tenth of the table on its own, is a common value."""
    blank = np.ones(len(size), bool)
    for values in columns:
        blank &= (values == 0) | np.isnan(values)
    runner_up = np.sort(size)[:-1].max(initial=0)
    return np.asarray(blank | (size > max(size.sum() / 10, 3 * runner_up, _FEW_LEVELS)))


def _blocks(columns: list[Floats]) -> list[NDArray[np.intp]]:
    """Codes for columns that can be shuffled apart.

    Discrete columns that depend on each other, such as the indicators of one category, are joined
    in a block where the Bayesian information criterion prefers that. It is computed on the
    distinct rows, so that copies cannot pass for dependence.
    """
    points = len(columns[0])
    most = max(points // 4, 2)
    coarse: list[NDArray[np.intp]] = []
    fine = []
    for values in columns:
        codes = np.unique(values, return_inverse=True)[1]
        if codes.max() >= most:
            fine.append(codes)
            continue
        best, place, block = 0.0, len(coarse), codes
        for other in range(max(0, len(coarse) - _RECENT_BLOCKS), len(coarse)):
            joint = np.unique(coarse[other] * most + codes, return_inverse=True)[1]
            gain = _criterion(joint) - _criterion(coarse[other]) - _criterion(codes)
            if joint.max() < most and gain > best:
                best, place, block = gain, other, joint
        coarse[place : place + 1] = [block]
    return coarse + fine


def _criterion(codes: NDArray[np.intp]) -> float:
    counts = np.bincount(codes)
    return float(counts @ np.log(counts / len(codes)) - (len(counts) - 1) / 2 * np.log(len(codes)))


def _expected_rows(blocks: list[NDArray[np.intp]], point: Codes, labels: Codes | None) -> Floats:
    """How many rows of the shuffled table would equal each distinct row."""
    rows = len(point)
    y = np.zeros(rows, np.intp) if labels is None else labels.astype(np.intp)
    own, in_class = _alike(y * rows + point), np.bincount(y)[y]
    overall, within = np.full(rows, float(rows)), in_class.astype(np.float64)
    for block in blocks:
        codes = block[point]
        share = np.bincount(codes)[codes] / rows
        overall *= share
        # A row's own copies would make it look ordinary in a small class, so they are left out.
        within *= (_alike(y * rows + codes) - own + share) / (in_class - own + 1)
    within_classes = np.bincount(point, within / own)
    return np.asarray(np.maximum(within_classes, np.bincount(point, overall) / np.bincount(point)))


def _alike(keys: NDArray[np.intp]) -> NDArray[np.intp]:
    """How many rows have each row's key."""
    _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[codes]
