"""Random draws as a pure function of seed, epoch and sample id, so that all pipelines agree."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feedbench.data.source import Array

# SplitMix64's increment and finaliser (Steele, Lea and Flood, 2014).
_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_LAST_SHIFT = 31


def stream_keys(seed: int, count: int) -> Array:
    """One key for each of a recipe's draws."""
    return np.random.SeedSequence(seed).generate_state(count, np.uint64)


def middles(bounds: Mapping[str, int]) -> dict[str, int]:
    """What evaluation takes in place of each draw: a crop at the centre, and no flip."""
    return {name: (bound - 1) // 2 for name, bound in bounds.items()}


def random_bits(
    keys: Any,
    epoch: Any,
    ids: Any,
    shift_right: Callable[[Any, Any], Any] = np.right_shift,
    xor: Callable[[Any, Any], Any] = np.bitwise_xor,
) -> Any:
    """Broadcasts uint64 arrays of NumPy's, or of a framework's given its two bit operations."""
    bits = keys + (epoch * np.uint64(1 << 40) + ids) * np.uint64(_GAMMA)
    for shift, multiplier in _ROUNDS:
        bits = xor(bits, shift_right(bits, np.uint64(shift))) * np.uint64(multiplier)
    return xor(bits, shift_right(bits, np.uint64(_LAST_SHIFT)))
