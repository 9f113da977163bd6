import numpy as np
import pytest
from numpy.testing import assert_array_equal

from manyfit import HopfieldMemory


def test_one_synchronous_pass_on_seven_bits():
    memory = HopfieldMemory(7).store("1000000")
    probes = np.array(["1000000", "0111111", "0100000", "0000000"], dtype=object)
    assert memory.recall(probes, update="once") == ["1000000", "0111111", "1000000", "1000000"]
    assert memory.weights[:2, :3].tolist() == [[0, -1, -1], [-1, 0, 1]]


def test_a_cleared_memory_has_no_field():
    memory = HopfieldMemory(4).store([1, 0, 1, 0]).clear()
    assert memory.recall("1101") == "1101"
    assert memory.recall("1101", update="once") == "0000"


def test_settling_corrects_flipped_bits_and_lowers_the_energy():
    rng = np.random.default_rng(0)
    stored = rng.integers(2, size=(10, 200))
    memory = HopfieldMemory(200).store(stored[:4]).store(stored[4:])
    damaged = stored ^ (rng.random(stored.shape) < 0.15)
    assert_array_equal(memory.recall(damaged), stored)
    assert_array_equal(memory.recall(1 - damaged[0]), 1 - stored[0])
    noise = rng.integers(2, size=(30, 200))
    settled = memory.recall(noise)
    assert (memory.energy(settled) < memory.energy(noise)).all()
    assert_array_equal(memory.recall(settled), settled)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("01000000", "7 0s and 1s"),
        ("01x0000", "7 0s and 1s"),
        ([1, 0], "each needs 7 bits"),
        ([1, -1, 1, 1, 1, 1, 1], "only 0 and 1"),
    ],
)
def test_a_bad_pattern_is_refused_and_nothing_is_stored(pattern, message):
    memory = HopfieldMemory(7)
    with pytest.raises(ValueError, match=message):
        memory.store(pattern)
    assert not memory.weights.any()
