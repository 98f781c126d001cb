"""Keeps whole samples by their index, pickled, for a dataset that draws nothing."""

import io
import operator
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch

from feedbench.cache.keyed import KeyedCache
from feedbench.loader.cache.terms import DRAWS, Terms
from feedbench.loader.draws import Generators
from feedbench.loader.verdicts import CACHE, Verdicts


class KeptSamples:
    """One pass's use of the cache."""

    def __init__(self, dataset: Any, terms: Terms, records: KeyedCache, verdicts: Verdicts) -> None:
        self._generators, self._records, self._verdicts = Generators(dataset), records, verdicts
        self._attributes = now = getattr(dataset, "__dict__", {})
        self._at_first = [each for each in now.items() if f".{each[0]}" not in terms.changing]

    def samples(self, indices: Sequence[Any], make: Callable[[Sequence[Any]], Any]) -> Any:
        """Returns the samples, each a new object. `make` fetches those that are not kept yet."""
        try:
            ids = list(map(operator.index, indices))
        except TypeError:
            return make(indices)
        has_changed = any(self._attributes.get(name) is not old for name, old in self._at_first)
        if has_changed or self._verdicts[CACHE] == DRAWS:
            return make(indices)
        found = list(map(self._records.get, ids))
        samples = [value and pickle.loads(value) for _, value in found]
        if missing := [place for place, each in enumerate(found) if each.value is None]:
            before = self._generators.states()
            made = make([indices[place] for place in missing])
            if self._generators.states() != before:
                self._verdicts[CACHE] = DRAWS
            for place, sample in zip(missing, made, strict=True):
                samples[place] = sample
                # None is how a dataset says that a sample failed, which it may not the next time.
                if sample is not None and self._verdicts[CACHE] != DRAWS:
                    self._put(ids[place], sample, found[place].offset)
        return samples

    def _put(self, id: int, sample: Any, offset_found: int) -> None:
        try:
            value = b"" if self._records.is_full else pickled(sample)
        except Exception:  # it is then made afresh each time
            return
        self._records.put(id, value, offset_found)


def pickled(sample: Any) -> bytes:
    _Pickler(file := io.BytesIO(), protocol=5).dump(sample)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Writes a tensor's own values. PyTorch would write all that a slice was cut from."""
        if isinstance(value, torch.Tensor):
            is_plain = type(value) is torch.Tensor and not vars(value)
            with suppress(TypeError, RuntimeError):  # NumPy cannot stand for every tensor
                if is_plain:
                    return torch.from_numpy, (value.numpy().copy("K"),)
            if value.layout == torch.strided and value.untyped_storage().nbytes() > value.nbytes:
                return value.clone().__reduce_ex__(5)
        return NotImplemented
