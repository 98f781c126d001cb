"""A Fetch is one call into the user's dataset, during which its images are lazy."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves, tree_map_only

from feedbench.loader.images import compose, hooks, lazy, pending
from feedbench.loader.images.compose import Tone
from feedbench.loader.images.lazy import LateLoad, LazyImage
from feedbench.loader.images.picture import Crop, Decoded, Encoded, Picture
from feedbench.loader.images.rows import Rows

_WORTH_A_WRITE_FROM_PIXELS = 64 * 64


class Fetch:
    def __init__(self, places: slice, rows: Rows | None, *, wants_whole: bool) -> None:
        """Fetches the samples at these places of a batch."""
        self._places, self._rows = places, rows
        self.defers = self.has_helpers = False  # whether its writes may wait; for other threads
        self._wants_whole = wants_whole
        self.cache: Any = None  # a Finder, which gives sources that render from the cache
        self._images: list[weakref.ref[Any]] = []
        self._opened: list[weakref.ref[Any]] = []  # the images that lazy ones stand for
        self.copies: list[tuple[Any, Any]] | None = None  # of what is rounded, during a trial
        self._results: list[weakref.ref[Any]] = []  # of each Compose
        self.sources: list[Encoded] = []
        self.writes: list[pending.Write] = []
        self.as_written: dict[str, None] = {}  # the names of transforms, in their order
        self.has_framed = self.has_converted = False  # by cropping or resizing; to a tensor
        self.has_saved_work = False  # more than all this costs
        self._has_large_jpeg = False
        self.is_exact = self.is_resized_by_pillow = False
        self.may_round = False  # whether a resized pixel may now be one level from Pillow's
        self.full_scale = 1.0  # the widest span from black to white in any of its tensors

    def run(self, call: Callable[[], Any]) -> Any:
        outer, hooks.current.maker = hooks.current.maker, self
        try:
            samples = call()
        finally:
            hooks.current.maker = outer
        for reference in self._images:  # one that the dataset keeps or returns is decoded once
            if type(image := reference()) is LazyImage:
                image.load()
        for reference in self._opened:
            if (image := reference()) is not None:
                with suppress(Exception):  # it was closed, or fails again when it is used
                    image.load()
        return _with_targets(samples) if self.writes else samples

    def are_results_in(self, samples: Any) -> bool:
        """Returns whether what each Compose made is itself a part of a plain sample."""
        parts = set(map(id, tree_leaves(samples)))
        results = [reference() for reference in self._results]
        return bool(results) and all(each is not None and id(each) in parts for each in results)

    def rounded(self, result: Any) -> None:
        if self.copies is not None:
            self.copies.append((result, result.clone()))

    def works_on_rounded(self, samples: Any) -> bool:
        """Returns whether the dataset does more with a rounded tensor than put it in a sample."""
        parts = set(map(id, tree_leaves(samples)))
        return not all(id(now) in parts and now.equal(then) for now, then in self.copies or ())

    @property
    def has_helped(self) -> bool:
        return self.has_framed or self.has_converted or bool(self.cache and self.sources)

    def add(self, image: LazyImage) -> None:
        self._images.append(weakref.ref(image))
        if steps := image.picture.steps:
            self.has_framed = True
            self.has_saved_work |= isinstance(steps[0], Crop) and self._has_large_jpeg

    def lazy(self, image: Any, *, even_if_loaded: bool, as_rgb: bool = False) -> Any:
        if type(image) is LazyImage or not isinstance(image, Image.Image):
            return image
        if not as_rgb and image.mode != "RGB":
            return image
        if type(load := vars(image).get("load")) is LateLoad:
            picture = load.picture
        elif encoded := self.cache.opened(image) if self.cache else lazy.encoded_in(image):
            encoded.is_wanted_whole = self._wants_whole
            self.sources.append(encoded)
            picture = Picture(encoded, image.height, image.width)
            vars(image)["load"] = LateLoad(image, picture)
            self._opened.append(weakref.ref(image))
            is_large = image.width * image.height >= compose.LARGE_FROM_PIXELS
            self._has_large_jpeg |= is_large and image.format == "JPEG"
        elif even_if_loaded:
            picture = Picture(Decoded(np.asarray(image)), image.height, image.width)
        else:
            return image
        return LazyImage(picture, image.info, self)

    def at(self, path: Any) -> Any:
        """Returns a file as a lazy RGB image, if it need not be opened by Pillow for that."""
        if not (found := self.cache.at(path) if self.cache else lazy.jpeg_at(path)):
            return None
        source, size, info = found
        source.is_wanted_whole = self._wants_whole
        self._has_large_jpeg |= size[0] * size[1] >= compose.LARGE_FROM_PIXELS
        self.sources.append(source)
        return LazyImage(Picture(source, *size), info, self)

    def tensor(self, picture: Picture, channels: int, tone: Tone, *, is_last: bool) -> Any:
        shape, out = (channels, picture.height, picture.width), None
        dtype = np.float32 if tone.is_float else np.uint8
        if is_last and self._rows:
            first, count = self._places.start, self._places.stop - self._places.start
            view, place = divmod(len(self._results), count)
            out = self._rows.row(view, first + place, shape, dtype)
        is_large = picture.height * picture.width >= _WORTH_A_WRITE_FROM_PIXELS
        is_joined = out is not None or len(tone.steps) > 1
        self.has_saved_work |= picture.is_resized or (is_large and is_joined)
        out = np.empty(shape, dtype) if out is None else out
        tensor = torch.from_numpy(out)
        tensor = compose.tv_image(tensor) if tone.is_tv_image else tensor
        self.has_converted = True
        self.full_scale = max(self.full_scale, compose.span(tone))
        if is_last:
            self._results.append(weakref.ref(tensor))
        if isinstance(picture.source, Encoded):  # a batch of large files would take much memory
            may_wait = self.has_helpers or picture.source.is_small
        else:
            may_wait = self.has_helpers and bool(picture.steps)
        if not (is_last and self.defers and may_wait):
            tone.write(picture, out)
            return tensor
        self.writes.append(write := pending.Write(partial(tone.write, picture, out)))
        return pending.of(tensor, write)

    def ran_as_written(self, transform: Any) -> None:
        self.as_written[getattr(transform, "__name__", type(transform).__name__)] = None


def _with_targets(value: Any) -> Any:
    """Returns samples with each Pending replaced by the tensor that it stands for."""
    kind = type(value)
    if kind is tuple or kind is list:  # the usual ones, for which tree_map would take as long again
        return kind(map(_with_targets, value))
    if issubclass(kind, pending.Pending):
        return value.target
    return value if kind is int else tree_map_only(pending.Pending, attrgetter("target"), value)
