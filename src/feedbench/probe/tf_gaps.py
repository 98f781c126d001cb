"""Takes the Python before a training run with a `feed_dict` as the making of its batch."""

from __future__ import annotations

import weakref
from typing import Any

from .loader import Loader, Typical
from .sampler import Sampler

_COMPARED_FROM_S = 0.0005  # a shorter gap is not worth a look at what is fed
_VALUES_COMPARED, _ENOUGH_SAMPLES = 61, 300

EXPLAINED = {
    "cause": "that is Python between Session.run calls, during which the graph is idle",
    "cause_site": None,
    "fix": "Make the batches ahead of the step, in a thread or with tf.data and prefetch(), or do "
    "less for each.",
    "side_effects": "Batches that are made ahead take memory, and random draws may change order.",
}


class Gaps:
    """Those before the runs of one loader."""

    def __init__(self, loader: Loader, sampler: Sampler) -> None:
        self._loader, self._sampler = loader, sampler
        self._usual = Typical()
        self._marks: list[Any] = []
        self._beyond_conversion_s = 0.0

    @property
    def outweigh_conversion(self) -> bool:
        return self._beyond_conversion_s > 0

    def waited(self, began: float, ended: float, converting: float, fed: Any) -> float:
        """The steady part of a gap. The rest, such as a checkpoint, stays a pause."""
        loader, gap = self._loader, ended - began
        is_long = gap >= _COMPARED_FROM_S
        if is_long and self._is_fed_again(fed):
            loader.facts["refed_gaps_s"] = loader.facts.get("refed_gaps_s", 0.0) + gap
            return 0.0
        self._usual.add(gap)
        steady = min(gap, 2 * self._usual.value)
        self._beyond_conversion_s += steady - converting
        is_telling = is_long and steady == gap > converting
        if is_telling and loader.stages.samples < _ENOUGH_SAMPLES and loader.is_slow:
            for place, seconds in self._sampler.between(began, ended).seconds.items():
                loader.stages.add(place, seconds)
        return steady

    def _is_fed_again(self, fed: Any) -> bool:
        before, arrays = self._marks, [each for each in fed.values() if each.ndim]
        self._marks = [_mark(each) for each in arrays]
        return len(before) == len(arrays) and all(
            old() is array if callable(old) else old == new
            for old, new, array in zip(before, self._marks, arrays)
        )


def _mark(array: Any) -> Any:
    """Tells an array again without holding it. An id alone would not, since ids are reused."""
    if array.base is not None:
        return weakref.ref(array)
    # A weak reference would make the script's `resize` of an array that owns its memory fail.
    return id(array), hash(array.flat[:: array.size // _VALUES_COMPARED | 1].tobytes())
