"""A user's own samples, and the function that loads one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from feedbench.data.found import Bad, BadSample
from feedbench.data.portable import Portable
from feedbench.data.source import Array, SampleSource
from feedbench.data.span import Span


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnSource(SampleSource):
    samples: Portable = field(repr=False)
    places: Array = field(repr=False)  # in `samples`
    numbers: Array = field(repr=False)  # by which the user knows them
    load: Portable | None = field(repr=False)

    def take(self, rows: Array) -> Self:
        samples, places, every = self.samples, self.places[rows], self.samples.value
        if isinstance(every, list | tuple | np.ndarray):  # so that only these travel to the jobs
            kept, places = np.unique(places, return_inverse=True)
            some = every[kept] if isinstance(every, np.ndarray) else [every[n] for n in kept]
            samples = Portable(some, samples.role)
        chosen = {"labels": self.labels[rows], "numbers": self.numbers[rows]}
        return replace(self, samples=samples, places=places, **chosen)

    def sample(self, row: int) -> Array:
        try:
            stored = self.samples.value[int(self.places[row])]
            loaded = np.asarray(self.load(stored) if self.load else stored)
        except Exception as error:
            cause = f"loading it raised {type(error).__name__}: {error}"
            raise BadSample.of(Bad(self.name_of(row), cause)) from error
        if loaded.dtype.kind not in "buif":
            cause = f"it loads as {loaded.dtype}, and `load` must give an array of numbers"
            raise BadSample.of(Bad(self.name_of(row), cause))
        return loaded

    def name_of(self, row: int) -> str:
        path = self._path(self.places[row])
        return f"sample {self.numbers[row]}{f' ({path})' if path else ''}"

    def span_of(self, row: int) -> Span | None:
        return Span(path) if (path := self._path(self.places[row])) else None

    def files(self) -> Sequence[str]:
        return [path for place in self.places if (path := self._path(place))]

    def _path(self, place: Any) -> str | None:
        every = self.samples.value
        stored = every[place] if isinstance(every, list | tuple) else None
        is_file = isinstance(stored, str | os.PathLike) and os.path.isfile(stored)  # noqa: PTH113
        return os.fspath(stored) if is_file else None  # type: ignore[arg-type]
