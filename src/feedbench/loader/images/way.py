"""Decides whether a dataset's images are made in one pass, and fetches its batches that way."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch.utils.data import default_collate

from feedbench.data import kernel
from feedbench.loader import subsets
from feedbench.loader.draws import Generators
from feedbench.loader.images import hooks
from feedbench.loader.images.fetch import Fetch
from feedbench.loader.images.pending import Write
from feedbench.loader.images.rows import Lend, Rows
from feedbench.loader.sameness import Differs, require_same
from feedbench.loader.verdicts import IMAGES, Verdict, Verdicts, is_refused
from feedbench.units import plural

_CHECKED, _LOOKED_AT = 4, 8  # samples
_MOST_VIEWS = 12  # each takes a segment of shared memory, and so an open file
_NO_IMAGES = (
    "The first samples neither cut or resize a Pillow image, nor give one by itself to a "
    "torchvision Compose that converts it."
)
_NO_GAIN = Verdict(
    False,
    "It would save nothing, since the images are small, or their resizing must be left to Pillow. "
    "It gains most where a Compose crops, resizes and converts, and its result is returned as is.",
)
_EXACT = (
    "Any resizing is left to Pillow, which is slower, since the Compose's result does not go "
    "unchanged into a tuple, list or dict. "
)
_BY_PILLOW = (
    "Pillow does the resizing, which is slower, since what follows could magnify a difference of "
    "one level. "
)


class _MustBeExact(Exception):
    """The dataset works on what its Compose makes, as by a threshold that makes a mask of it."""


class Images:
    def __init__(self, dataset: Any, verdicts: Verdicts, threads: int, lend: Lend | None) -> None:
        self.dataset, self._verdicts, self._lend = dataset, verdicts, lend
        self.takes_batches = subsets.takes_batches(dataset)
        self._helpers = threads - 1
        self._threads = ThreadPoolExecutor(max(1, self._helpers), "feedbench-loader")
        self._defers: bool | None = None  # until a sample has shown whether it may
        self._wants_whole = self._saves_work = False
        self._is_exact = IMAGES in verdicts and verdicts[IMAGES].is_exact
        self._views = set(range(_MOST_VIEWS))  # those that are worth a row of the batch
        self._looked_at = 0
        self._errors: list[float] = []  # of each sample that was checked
        self._as_written: dict[str, None] = {}
        self.is_on_trial = IMAGES not in verdicts
        self.cache: Any = None  # for each Fetch

    @property
    def may_help(self) -> bool:
        return self.is_on_trial or self._verdicts[IMAGES].is_used

    def end_vain_trial(self) -> bool:
        """Ends a trial that has met no image so far, and returns whether the trial is over."""
        if is_refused(self._verdicts, IMAGES):
            self.is_on_trial = False
        return not self.is_on_trial

    @contextmanager
    def batch(self, indices: Sequence[Any]) -> Iterator["Batch"]:
        with hooks.installed:
            yield Batch(self, indices, self._lend and Rows(len(indices), self._lend, self._views))

    def fetched(
        self, indices: Sequence[Any], places: slice, rows: Rows | None
    ) -> tuple[Any, Fetch]:
        """Returns the samples of one call into the dataset, which may not be written yet."""
        call = partial(subsets.samples, self.dataset, indices)
        fetch = Fetch(places, rows, wants_whole=self._wants_whole)
        fetch.defers, fetch.has_helpers = bool(self._defers), self._helpers > 0
        fetch.cache, fetch.is_exact = self.cache, self._is_exact
        if not self.may_help:
            return call(), fetch
        if self.is_on_trial:
            try:
                return self._checked(call, fetch, len(indices)), fetch
            except _MustBeExact:
                self._is_exact = True
            return self.fetched(indices, places, rows)
        samples = _or_as_written(call, fetch)
        self._learn_from(fetch, samples)
        if self._helpers and not self.cache:
            for write in fetch.writes:
                self._threads.submit(write.finish)
        return samples, fetch

    def share_out(self, writes: list[Write]) -> None:
        """Starts a batch's writes. With no decoding to overlap, sooner would slow the fetching."""
        if self.cache:
            for first in range(self._helpers):
                self._threads.submit(list, map(Write.finish, writes[first :: self._helpers]))

    def _learn_from(self, fetch: Fetch, samples: Any) -> None:
        self._wants_whole |= any(source.views > 1 for source in fetch.sources)
        if self._defers is None:
            # An image that goes straight into a plain sample can be written later. Other threads
            # can then help, and even one is quicker if Python and pixels do not take turns.
            self._defers = fetch.are_results_in(samples)

    def _checked(self, call: Any, fetch: Fetch, count: int) -> Any:
        generators = Generators(self.dataset)
        before, failure, fetch.copies = generators.states(), None, []
        try:
            samples = fetch.run(call)
        except Exception as error:
            if not (fetch.sources or fetch.has_framed or fetch.has_converted):
                raise
            samples, failure = None, error
        self._looked_at += count
        if not failure and not fetch.has_helped:
            if self._looked_at >= _LOOKED_AT and self._errors:
                self.is_on_trial = False
            elif not self._errors:
                self._verdicts[IMAGES] = Verdict(False, _NO_IMAGES)
                self.is_on_trial = self._looked_at < _LOOKED_AT
            return samples
        after = generators.states()
        generators.restore(before)
        if not failure and fetch.works_on_rounded(samples):
            raise _MustBeExact
        fetch.copies = None
        expected = call()
        if any(source.has_failed for source in fetch.sources):
            return expected
        try:
            if failure:
                raise Differs(f"it raised {failure!r}")
            self._errors += [require_same(*_unwrapped(samples, expected), fetch.full_scale)] * count
            if generators.states() != after:
                raise Differs("it drew other random numbers")
        except Differs as difference:
            self.is_on_trial = False
            self._verdicts[IMAGES] = Verdict(False, _differing(difference))
            return expected
        self._as_written |= fetch.as_written
        self.is_on_trial = len(self._errors) < _CHECKED
        self._saves_work |= fetch.has_saved_work or bool(self.cache and fetch.sources)
        self._verdicts[IMAGES] = self._in_use(fetch) if self._saves_work else _NO_GAIN
        return samples

    def _in_use(self, fetch: Fetch) -> Verdict:
        text = "Only what is kept of each image is " if fetch.sources else "Each image is "
        done = ["decoded"] * bool(fetch.sources) + ["cut to size"] * fetch.has_framed
        *first, last = done + ["converted in one write"] * fetch.has_converted
        text += f"{', '.join(first)}{' and ' * bool(first)}{last}. "
        if not fetch.sources:
            text += "The dataset decodes it by itself. "
        text += _EXACT if self._is_exact else _BY_PILLOW * fetch.is_resized_by_pillow
        if self._as_written:
            text += f"These run as written: {', '.join(self._as_written)}. "
        text += "".join(f"{note} " for note in kernel.notes())
        checked, worst = plural(len(self._errors), "sample"), max(self._errors)
        like = f"came within {worst:.2f}/255 of" if worst else "equalled"
        text += f"With the same draws, {checked} {like} the dataset's own."
        return Verdict(True, text, is_exact=self._is_exact, decodes=bool(fetch.sources))


class Batch:
    """The fetching of one batch."""

    def __init__(self, way: Images, indices: Sequence[Any], rows: Rows | None) -> None:
        self._way, self._indices, self._rows = way, indices, rows
        self._unfinished: dict[tuple[int, int], Fetch] = {}

    def samples(self, places: slice) -> Any:
        """Returns the samples at some places. Their images are whole only after `finished`."""
        if self._way.takes_batches:
            return self._of_one_call(places)
        singles = (slice(place, place + 1) for place in range(places.start, places.stop))
        return [self._of_one_call(each)[0] for each in singles]

    def _of_one_call(self, places: slice) -> Any:
        samples, fetch = self._way.fetched(self._indices[places], places, self._rows)
        if fetch.writes:
            self._unfinished[places.start, places.stop] = fetch
        return samples

    def wait(self) -> None:
        self._way.share_out([each for fetch in self._unfinished.values() for each in fetch.writes])
        for place in sorted(self._unfinished, reverse=True):  # other threads work from the front
            for write in self._unfinished[place].writes:
                write.finish()

    def finished(self, samples: Any) -> Any:
        """Waits for the images, and leaves any that cannot be decoded to the dataset itself."""
        self.wait()
        for (start, stop), fetch in sorted(self._unfinished.items()):
            if any(write.error for write in fetch.writes):
                samples[start:stop] = subsets.samples(self._way.dataset, self._indices[start:stop])
        return samples

    def collated(self, samples: Any, collate_fn: Any) -> Any:
        self._unfinished.clear()
        if self._rows and collate_fn is default_collate and type(samples) is list:
            # A list that the dataset made may be one that it keeps.
            return self._rows.collated(list(samples) if self._way.takes_batches else samples)
        return collate_fn(samples)


def _or_as_written(call: Any, fetch: Fetch) -> Any:
    try:
        return fetch.run(call)
    except Exception:
        if not any(source.has_failed for source in fetch.sources):
            raise
    return call()  # so that a broken file fails where the dataset expects it to


def _unwrapped(samples: Any, expected: Any) -> tuple[Any, Any]:
    is_single = type(samples) is type(expected) is list and len(samples) == len(expected) == 1
    return (samples[0], expected[0]) if is_single else (samples, expected)


def _differing(difference: Differs) -> str:
    return (
        f"With the same draws, the result was not the dataset's own: {difference}. That also "
        "happens if the dataset keeps a state, or draws from a generator that it does not hold."
    )
