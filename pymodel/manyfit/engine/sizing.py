"""How many replicates make a chunk."""

import math

from manyfit.base.batch import Effort
from manyfit_kernels import Devices

_CHUNK_FLOPS = 5e9  # about a tenth of a second, so that progress moves and Ctrl-C is heard
_COMPILED_FLOPS = 1e9  # as long in JAX, where a job is also padded by up to two chunks
_LEAST_FLOPS = 8e7  # below this the Python around a chunk shows
_CHUNK_BYTES = 128 << 20
_CACHED_CELLS = 1_500_000  # replicates x rows whose tallies stay in the cache
_CACHED_BYTES = 32 << 20  # of a tally, whose price counts arrays that are never alive at once
_AMORTISED = 256  # replicates that repay what a kernel prepares in each call
_PLENTY = 12_500  # replicates; more would add memory and save no time to speak of
_LIGHT_FLOPS = 1e4  # a row: a model this cheap costs less than preparing the table does
_LEAST_IF_LIGHT = 64
_HOST_BYTES = 1 << 30  # beside accelerators, however many they are and whatever their memory
_HOST_BYTES_A_ROW = 16  # for weights that the caller gave, or a chunk that needs real fits
_ACCELERATOR_FLOPS = 1e12
_COMPILED_ON_PROCESSOR = 512  # replicates; more would leave the cache between kernels
_TILE = 32


def chunk_size(effort: Effort, rows: int, count: int, devices: Devices, compiled: bool) -> int:
    """Replicates in a chunk. The job alone fixes it, so no result depends on the workers."""
    flops, size_in_bytes = max(effort.flops, 1), max(effort.bytes, 1)
    light = flops < _LIGHT_FLOPS * rows
    least = min(_LEAST_IF_LIGHT, count / 2) if light else 1
    if devices.memory and compiled:
        on_host = (effort.host_bytes + _HOST_BYTES_A_ROW * rows) * devices.number
        # A quarter, since two chunks are in flight and an effort is only a rough price.
        most = min(devices.memory / 4 / size_in_bytes, _ACCELERATOR_FLOPS / flops)
        most = min(most, _HOST_BYTES / on_host)
    else:
        cached = max(_CACHED_CELLS / rows, _AMORTISED)
        if not compiled:
            cached = min(cached, _CACHED_BYTES / max(effort.tallied_bytes, 1), _PLENTY)
            cached = max(cached, _AMORTISED)
        budget = _COMPILED_FLOPS if compiled else _CHUNK_FLOPS
        most = min(max(budget / flops, least), _CHUNK_BYTES / size_in_bytes, cached)
    if compiled:
        # Powers of two, so that jobs share what has been compiled. On a processor, padding a
        # short job to a whole chunk costs less than compiling for a smaller one.
        each = int(math.log2(max(most, 1)))
        if devices.memory:
            each = min(each, math.ceil(math.log2(max(count / devices.number, 1))))
        else:
            each = min(each, int(math.log2(_COMPILED_ON_PROCESSOR)))
        return devices.number << each
    most = max(1, math.ceil(min(most, max(count / 8, _LEAST_FLOPS / flops, least))))
    chunks = math.ceil(count / most)
    # An odd chunk at the end would leave every other core idle.
    size = math.ceil(count / (chunks + chunks % 2)) if chunks > 1 else max(count, 1)
    # Light models put a replicate in each lane of a vector.
    tile = 1 if not light or size <= 8 else 8 if size < 8 * _TILE else _TILE
    return math.ceil(size / tile) * tile
