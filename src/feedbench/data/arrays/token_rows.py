"""Reads shards of tokens in place, as one run."""

import copy
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from feedbench.data.stored import Array, MappedRows, StoredRows
from feedbench.errors import FeedbenchError

_MOST_MAPPED = 128  # each mapping holds a descriptor
Mapper = Callable[[int], Array]  # from a shard's number to its tokens


class TokenRows(StoredRows):
    """Joins mapped shards, and refuses to give out a token that is not below `classes`."""

    def __init__(self, shards: Sequence[MappedRows], classes: int) -> None:
        self._shards, self._classes = tuple(shards), classes
        self._starts = np.cumsum([0, *map(len, shards)])
        super().__init__(shards[0].path, (int(self._starts[-1]),), shards[0].dtype)

    @property
    def files(self) -> list[str]:
        return [shard.path for shard in self._shards]

    def _open(self) -> Mapper:
        return lru_cache(_MOST_MAPPED)(partial(_mapped, self._shards))

    def _read(self, handle: Mapper, places: Array) -> Array:
        wanted, tokens = places.ravel(), np.empty(places.size, self.dtype)
        numbers = np.searchsorted(self._starts, wanted, "right") - 1
        wanted = wanted - self._starts[numbers]
        edges = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1)).tolist()
        for begin, end in pairwise(edges):
            tokens[begin:end] = handle(int(numbers[begin]))[wanted[begin:end]]
        return self._checked(tokens, places.flat).reshape(places.shape)

    def _read_run(self, handle: Mapper, start: int, stop: int) -> Array:
        runs, edges = [np.empty(0, self.dtype)], self._starts.clip(start, stop) - start
        for number in np.flatnonzero(np.diff(edges)).tolist():
            begin, end = (edges[number : number + 2] + start - self._starts[number]).tolist()
            runs.append(self._shards[number]._read_run(handle(number), begin, end))
        return self._checked(np.concatenate(runs), range(start, stop))

    def _checked(self, tokens: Array, places: "range | np.flatiter[Array]") -> Array:
        if tokens.size and not 0 <= int(tokens.min()) <= int(tokens.max()) < self._classes:
            at = int(tokens.argmin() if tokens.min() < 0 else tokens.argmax())
            number = int(np.searchsorted(self._starts, places[at], "right")) - 1
            raise FeedbenchError(
                f"Token {places[at] - self._starts[number]:,} of {self._shards[number].path} is "
                f"{tokens[at]:,}, outside a vocabulary of {self._classes:,}. Check --token-bits; "
                "or leave that shard out, since it may be damaged or from another tokenizer."
            )
        return tokens


def _mapped(shards: Sequence[MappedRows], number: int) -> Array:
    tokens: Array = copy.copy(shards[number])._opened()  # so that the shard keeps no mapping
    return tokens
