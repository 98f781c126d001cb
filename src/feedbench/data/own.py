"""Makes a Source of a user's own samples and the function that loads one."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from feedbench.data import randomness, states
from feedbench.data.found import Bad, BadSample
from feedbench.data.portable import Portable, place_in_file
from feedbench.data.scanning import NOT_FINITE
from feedbench.data.source import Array, Source
from feedbench.data.span import Span
from feedbench.errors import FeedbenchError, first_few
from feedbench.units import plural

_WIDER = {"u2": "i4", "u4": "i8", "u8": "i8"}  # PyTorch can do little with these


class InParts(BadSample):
    """Is raised for a sample that is several things, such as an image and its label."""


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnSource(Source):
    kind = "own"

    samples: Portable = field(repr=False)
    is_plain: bool  # whether they are a list or an array, which any thread can index
    places: Array = field(repr=False)  # in `samples`
    numbers: Array = field(repr=False)  # by which the user knows them
    load: Portable | None = field(repr=False)
    form: "Form | None" = None  # that every loaded sample must have
    may_draw: bool = False  # whether the code that loads a sample shows signs of being random
    is_cached: bool = False  # and so must load the same each time
    cleared: list[None] = field(default_factory=list, repr=False)  # see `if_repeatable`

    def take(self, rows: Array) -> Self:
        samples, places = self.samples, self.places[rows]
        if self.is_plain and not place_in_file(every := samples.shared):
            kept, places = np.unique(places, return_inverse=True)  # only these travel to the jobs
            some = every[kept] if isinstance(every, np.ndarray) else [every[n] for n in kept]
            samples = Portable(some, samples.role)
        chosen = {"labels": self.labels[rows], "numbers": self.numbers[rows]}
        return replace(self, samples=samples, places=places, **chosen)

    def for_a_cache(self, suspect: bool = False) -> Self:
        """Returns a copy that refuses random samples. A `suspect` one loads each at least twice."""
        return replace(self, is_cached=True, may_draw=self.may_draw or suspect)

    def rehearse(self) -> None:
        """Looks for a random sample among as many as a moment allows."""
        checked, deadline = self.for_a_cache(), time.monotonic() + randomness.REHEARSAL_S
        for step in range(randomness.REHEARSALS * len(self) if self.may_draw else 0):
            with suppress(BadSample):  # it is named when a batch needs it
                checked.sample(step % len(self))
            if time.monotonic() > deadline:
                break

    def sample(self, row: int) -> Array:
        if not self.is_cached:
            return self._sample(row)
        steady = randomness.if_repeatable(lambda: self._sample(row), self.may_draw, self.cleared)
        if steady is None:
            raise FeedbenchError(
                f"Loading {self.name_of(row)} twice gave different arrays, so it is random. A "
                "cache would keep one draw for every epoch, and no two evaluations would agree. "
                "Move what is random into `augment`, or train with a pipeline that has no cache."
            )
        return steady

    def _sample(self, row: int) -> Array:
        try:
            loaded = as_sample(self._loaded(int(self.places[row])))
        except InParts as parts:
            raise InParts.of(Bad(self.name_of(row), f"it is {parts}")) from None
        except Exception as error:
            raise self._bad(row, f"loading it raised {type(error).__name__}: {error}") from error
        if loaded.dtype.kind not in "buif":
            raise self._bad(row, f"it loads as {loaded.dtype}, and must be an array of numbers")
        if self.form and (misfit := self.form.misfit(loaded)):
            raise self._bad(row, f"it loads as {misfit}")
        if loaded.dtype.kind == "f" and not np.isfinite(loaded).all():
            raise self._bad(row, NOT_FINITE)
        return loaded

    def name_of(self, row: int) -> str:
        path = self._path(self.places[row])
        return f"sample {self.numbers[row]}{f' ({path})' if path else ''}"

    def span_of(self, row: int) -> Span | None:
        return Span(path) if (path := self._path(self.places[row])) else None

    def files(self) -> Sequence[str]:
        return [path for place in self.places if (path := self._path(place))]

    def fingerprint(self, rows: Array) -> list[object]:
        """Returns only which samples these are. `cache.keys` adds the code that loads them."""
        return [self.places[rows].astype("<i8").tobytes()]

    def stored_bytes(self) -> int:
        return sum(states.stat(path).st_size for path in self.files())

    def work_in_python(self, reader: str) -> list[str]:
        return ["run the workload's own functions"]

    def _loaded(self, place: int) -> Any:
        if self.is_plain:
            stored = self.samples.shared[place]
            return self._through_load(stored) if self.load else one_array(stored)
        with self.samples.borrowed() as samples:
            stored = samples[place]
            return self._through_load(stored) if self.load else one_array(stored).copy()

    def _through_load(self, stored: Any) -> Array:
        assert self.load
        with self.load.borrowed() as load:
            return one_array(load(stored)).copy()  # it may reuse a buffer

    def _path(self, place: Any) -> str | None:
        stored = self.samples.shared[place] if self.is_plain else None
        if isinstance(stored, str | os.PathLike) and os.path.isfile(stored):  # noqa: PTH113
            return os.fsdecode(stored)
        return None

    def _bad(self, row: int, cause: str) -> BadSample:
        return BadSample.of(Bad(self.name_of(row), cause))


@dataclass(frozen=True)
class Form:
    """Holds the shape and dtype that every sample must have."""

    shape: tuple[int | None, ...]  # None for any length
    dtype: np.dtype[Any]

    def misfit(self, sample: Array) -> str | None:
        """Returns how a sample differs from this form, or None if it fits."""
        sides = zip(self.shape, sample.shape, strict=False)
        fits = sample.ndim == len(self.shape) and all(due in (None, side) for due, side in sides)
        if fits and sample.dtype == self.dtype:
            return None
        return (
            f"{sample.dtype} of shape {sample.shape}, where the first sample is {self.dtype} of "
            f"shape {self.shape}"
        )


def one_array(value: Any) -> Array:
    """Returns a value as an array, or raises InParts with what it is instead."""
    if isinstance(value, Mapping):
        raise InParts(f"a dict with the keys {first_few([*map(repr, value)], 6)}")
    if not isinstance(value, tuple | list):
        return np.asarray(value)
    with suppress(ValueError):  # NumPy's "inhomogeneous shape"
        if (array := np.asarray(value)).dtype.kind in "buif":
            return array
    kinds = first_few([type(part).__name__ for part in value], 4)
    kind = "tuple" if isinstance(value, tuple) else "list"
    raise InParts(f"a {kind} of {plural(len(value), 'part')} ({kinds})")


def as_sample(value: Any) -> Array:
    """Returns a value as an array of a shape and dtype that every framework takes."""
    array = np.atleast_1d(np.asarray(value))
    if array.dtype.kind not in "buif":
        return array
    kind = array.dtype.str[1:]
    return array.astype(_WIDER.get(kind, kind), copy=False)
