"""Fetches a few samples to find out what can be kept, under which key, and how large it is."""

import math
import os
import pickle
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from torch.utils.data import Dataset

from feedbench.cache import keys
from feedbench.data import randomness, states
from feedbench.data.reach import Reach, is_plain
from feedbench.data.stored import spread_rows
from feedbench.loader import subsets
from feedbench.loader.cache.images import Finder, Origin, picture_of
from feedbench.loader.cache.samples import pickled
from feedbench.loader.cache.terms import DRAWS
from feedbench.loader.draws import Generators
from feedbench.loader.images import lazy
from feedbench.loader.images.picture import Encoded, Picture, Resize
from feedbench.loader.images.way import Images
from feedbench.loader.sameness import Differs, require_same
from feedbench.loader.verdicts import IMAGES, Verdicts

_LAYOUT = "DataLoader 1"
_SURVEYED, _TRIED = 16, 4  # samples at first, and for each later key
_DEPTH, _LONG = 3, 4096


class NothingToKeep(Exception):
    """Says in whole sentences why nothing can be cached."""


class Survey(NamedTuple):
    key: str
    what: str  # that is kept, as in "images, decoded"
    records: int
    bytes_each: float
    random_steps: int | None = None  # None for whole samples
    files: tuple[str, ...] = ()  # some of the images, if they are files
    root: str = ""  # the folder that holds them
    changing: frozenset[str] = frozenset()  # the attributes that fetching changes
    unseen: str | None = None


def survey(dataset: Any, last: Survey | None) -> Survey:
    """Returns what can be kept of a dataset, and leaves the generators as they were."""
    generators = Generators(dataset)
    before = generators.states()
    try:
        rows = spread_rows(len(dataset), _SURVEYED).tolist()
        if last and last.random_steps is None:
            key, unseen = _key_of_samples(dataset, rows, last.changing)
            return last._replace(key=key, records=len(dataset), unseen=unseen)
        return _of_images(dataset, rows) or _of_samples(dataset, rows, generators)
    finally:
        generators.restore(before)


class _Seen(NamedTuple):
    size: tuple[int, int]
    picture: Picture
    is_exact: bool


class _Notes(Finder):
    """Notes the steps that are taken on each image."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[Origin, list[_Seen]] = defaultdict(list)
        self.opened_in: dict[Origin, set[int]] = defaultdict(set)  # which rounds
        self.round = 0

    def _source(self, origin: Origin, image: Any) -> Encoded | None:
        self.opened_in[origin].add(self.round)
        original = lazy.encoded_in(image)
        return original and _Noted(original, image.size[::-1], self.seen[origin])


class _Noted(Encoded):
    def __init__(self, original: Encoded, size: tuple[int, int], seen: list[_Seen]) -> None:
        super().__init__(b"", None)
        self._original, self._size, self._seen = original, size, seen

    def shortened(self, picture: Picture, *, is_exact: bool) -> Picture:
        self._seen.append(_Seen(self._size, picture, is_exact))
        return replace(picture, source=self._original)


def _of_images(dataset: Any, rows: list[int]) -> Survey | None:
    verdicts: Verdicts = {}
    way = Images(dataset, verdicts, 1, None)
    way.cache = notes = _Notes()
    for place, row in enumerate(rows * 2):
        notes.round = place // len(rows)
        with suppress(Exception), way.batch([row]) as batch:  # it is raised when a batch needs it
            batch.finished(batch.samples(slice(0, 1)))
        if not way.may_help or (place == _TRIED and not notes.seen):
            return None
    seen = {origin: views for origin, views in notes.seen.items() if views}
    again = [origin for origin in seen if len(notes.opened_in[origin]) > 1]
    # Bytes that never recur, as those of a random compression, are not worth keeping.
    origins = [origin for origin in seen if origin.state] or again
    if not origins or IMAGES not in verdicts or not verdicts[IMAGES].is_used:
        return None
    counts = (_varying(seen[origin]) for origin in again if origin in origins)
    varying = max(counts, default=_LONG)  # only decoding is known to be fixed if none came again
    firsts = [seen[origin][0] for origin in origins]
    kept = [picture_of(Encoded(b"", None), f.size, f.picture.steps, varying) for f in firsts]
    resized = [step.after for each in kept for step in each.steps if isinstance(step, Resize)]
    is_cut = any(each.steps for each in kept)
    what = "images, " + ("resized" if resized else "cropped" if is_cut else "decoded")
    sizes = [(each.height, each.width) for each in kept]
    is_exact = seen[origins[0]][-1].is_exact  # its first view may have been a trial of rounding
    form = [what, _in_common(resized), is_cut and _in_common(sizes), resized and is_exact]
    files = tuple(os.fsdecode(origin.name) for origin in origins if origin.state)
    per_round = sum(len(notes.opened_in[origin]) for origin in origins) / 2
    count = math.ceil(len(dataset) * per_round / len(rows))
    if files:
        root = os.path.commonpath(list(map(os.path.dirname, files)))
        count = _files_in(root, files, at_most=count)
    else:
        root = ""
        form += [len(dataset), *(origin.name for origin in origins)]
    each = sum(3 * height * width for height, width in sizes) / len(sizes)
    key = states.digest([_LAYOUT, root, *form])
    return Survey(key, what, count, each, varying, files, root)


def _files_in(root: str, like: tuple[str, ...], at_most: int) -> int:
    """Counts a folder's images, since a dataset may give each of them many times."""
    walk = os.walk(root, followlinks=True)
    names, limit = (name for _, *both in walk for name in chain(*both)), 4 * at_most + _LONG
    suffixes = tuple({Path(file).suffix for file in like})
    tally = Counter(name.endswith(suffixes) for name in islice(names, limit))
    return at_most if tally.total() == limit else min(at_most, max(len(like), tally[True]))


def _varying(views: list[_Seen]) -> int:
    """Returns how many of an image's last steps were not the same each time."""
    steps = [view.picture.steps for view in views]
    same = takewhile(lambda each: len(set(each)) == 1, zip(*steps, strict=False))
    return max(map(len, steps)) - len(list(same))


def _in_common(sizes: list[tuple[int, int]]) -> object:
    """Describes the rule behind some sizes, in a way that other images of the dataset would too."""
    sides = next((each for rule in (min, max) if len(each := set(map(rule, sizes))) == 1), None)
    return sides, all(height == width for height, width in sizes)


def _of_samples(dataset: Any, rows: list[int], generators: Generators) -> Survey:
    parts = dict(_parts(dataset, "", _DEPTH))
    code = Reach(*parts.values(), getattr(type(dataset), "__getitems__", None), skim=True)
    if name := next(filter(randomness.RANDOM_NAMES.search, sorted(code.names)), None):
        raise NothingToKeep(
            f"The dataset may draw random numbers, since it uses {name}, and a cache would keep "
            "one draw. Move what is random into collate_fn or the training loop."
        )
    glances, before = {name: _glance(part) for name, part in parts.items()}, generators.states()
    first = _fetched(dataset, rows)
    if generators.states() != before:
        raise NothingToKeep(DRAWS.text)
    if not first:
        raise NothingToKeep("None of the samples that were tried could be loaded by its number.")
    try:
        stored = {row: pickled(sample) for row, sample in first.items()}
    except Exception as error:
        raise NothingToKeep(f"Its samples cannot be pickled: {error}.") from None
    tried = list(stored)[:: len(stored) // _TRIED or 1]
    again = subsets.samples(dataset, tried)  # together, since a batch may be padded as one
    try:
        require_same([pickle.loads(stored[row]) for row in tried], again)
    except Differs:
        raise NothingToKeep("A sample was not the same when it was loaded again.") from None
    now = dict(_parts(dataset, "", _DEPTH))
    changing = frozenset(name for name, part in now.items() if _glance(part) != glances.get(name))
    key, unseen = _key_of_samples(dataset, rows, changing)
    each = sum(map(len, stored.values())) / len(stored)
    return Survey(key, "whole samples", len(dataset), each, changing=changing, unseen=unseen)


def _key_of_samples(dataset: Any, rows: list[int], changing: frozenset[str]) -> tuple[str, Any]:
    """Returns a digest of the dataset as it is now, and what could not be looked into."""
    reach = Reach(*(part for name, part in _parts(dataset, "", _DEPTH) if name not in changing))
    unseen, reach.hidden = reach.hidden, None  # or no two passes would have the same key
    tried = rows[:: len(rows) // _TRIED or 1]
    state = keys.code_state(reach, [], lambda: Reach(_fetched(dataset, tried)).digest())
    return states.digest([_LAYOUT, len(dataset), state.digest]), unseen


def _fetched(dataset: Any, rows: list[int]) -> dict[int, Any]:
    samples = {}
    for row in rows:
        with suppress(Exception):  # it is raised when a batch needs it
            [samples[row]] = subsets.samples(dataset, [row])
    return samples


def _parts(value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Yields an object's attributes apart, so that a counter or a handle hides none of the rest."""
    kind = type(value)
    if depth and kind is list and value and isinstance(value[0], Dataset):
        inside = dict(enumerate(value))
    elif depth and is_plain(kind) and kind is not Namespace and type(value.__getstate__()) is dict:
        inside = vars(value)
    else:
        yield name, value
        return
    yield f"{name}:", kind
    for key, part in list(inside.items()):
        yield from _parts(part, f"{name}.{key}", depth - 1)


def _glance(part: Any) -> object:
    """Returns something that differs once a counter, a memo or a handle has changed."""
    if isinstance(part, list | tuple | dict | set) and len(part) > _LONG:
        return len(part)
    reach = Reach(part, skim=getattr(part, "nbytes", 0) > _LONG) if not callable(part) else None
    return reach and (reach.hidden, reach.digest())
