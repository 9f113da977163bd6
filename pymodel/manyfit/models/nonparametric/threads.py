"""One long search, shared among threads."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError

import numpy as np

from manyfit.engine.pool import map_chunks, thread_count
from manyfit_kernels.cancellation import current_flag
from manyfit_kernels.neighbours import ClassSums, Search

_PART_FLOPS = 1e9
_MOST_PARTS = 32
_LEAST_QUERIES = 512  # in a part, since each whitens the training rows again
_LEAST_COLUMNS = 8  # with fewer, a local search costs little more than each part's tree


def sums_on_threads(
    sums: Callable[[Search], ClassSums], search: Search, rows: int, n_jobs: int | None, local: bool
) -> ClassSums:
    """`sums(search)` for one replicate. The job alone fixes the parts, and so the rounding.

    A `local` rule reads only the rows near each query.
    """
    queries, columns = search.x.shape[-2:]
    wanted = np.ones((1, queries), bool) if search.wanted is None else search.wanted
    count = int(wanted.sum())
    flops = rows * count * (3 * columns + 20)
    parts = int(min(flops / _PART_FLOPS, count / _LEAST_QUERIES, _MOST_PARTS))
    if parts < 2 or (local and columns < _LEAST_COLUMNS):
        return sums(search)
    part_of_row = (np.cumsum(wanted) - 1) * parts // count
    searches = (search._replace(wanted=wanted & (part_of_row == part)) for part in range(parts))
    # The chunks of an evaluation already fill the cores.
    in_pool = threading.current_thread().name.startswith("manyfit")
    found = map(sums, searches) if in_pool else map_chunks(sums, searches, thread_count(n_jobs))
    total, flag = next(found), current_flag.get()
    for part in found:
        if flag is not None and flag.word[0]:
            raise CancelledError
        np.add(total.log_sum, part.log_sum, out=total.log_sum)  # 0 where a row is not wanted
    return total
