"""Ctrl-C as Windows delivers it: Python notes it, but a thread that is waiting is not woken."""

import _thread
import queue
import time

import pytest

from manyfit.engine.pool import map_chunks
from manyfit_kernels.cancellation import current_flag, interruptibly


@pytest.mark.parametrize(
    "start", [interruptibly, lambda task: list(map_chunks(lambda _: task(), [0], 1))]
)
def test_a_long_kernel_call_is_cancelled(start, ctrl_c):
    cancelled = queue.Queue()

    def kernel():
        word = current_flag.get().word
        time.sleep(0.05)  # so that the caller is waiting by now
        _thread.interrupt_main()
        for _ in range(2000):
            if not word[0]:
                time.sleep(0.01)
        cancelled.put(bool(word[0]))

    with pytest.raises(KeyboardInterrupt):
        start(kernel)
    assert cancelled.get()
