"""Runs a torchvision Compose, and joins its conversions and Normalize into one write."""

import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from PIL import Image

from feedbench.data.source import Array
from feedbench.loader.images.lazy import LazyImage
from feedbench.loader.images.picture import Decoded, Picture

_RESIZES = ("Resize", "RandomResizedCrop")
_FLIPS = ("RandomHorizontalFlip", "RandomVerticalFlip")
_TO_TENSOR = ("ToTensor", "PILToTensor", "ToImage")
# These keep a difference of one level small. Others, such as Solarize, may make much of it.
_GENTLE = {
    *(*_RESIZES, *_FLIPS, *_TO_TENSOR, "CenterCrop", "RandomCrop", "Pad", "RandomErasing"),
    *("ToDtype", "ConvertImageDtype", "Normalize", "ToPureTensor", "RGB", "GaussianBlur"),
    *("RandomRotation", "RandomAffine", "RandomPerspective", "Grayscale", "RandomGrayscale"),
    "ColorJitter",
}
LARGE_FROM_PIXELS = 100 * 100  # Pillow is as quick with a smaller image
_MOST_GAIN = 3  # of all ColorJitters together, since a resize is off by a quarter of a level
_RANGES = attrgetter("brightness", "contrast", "saturation")
_CHANNELS = {"RGB": 3, "L": 1}


class Tone(NamedTuple):
    """How bytes become a tensor's values: by torchvision's arithmetic, a step at a time."""

    is_float: bool = False
    steps: tuple[tuple[np.ufunc, tuple[float, ...]], ...] = ()  # with a number for each channel
    is_tv_image: bool = False  # of torchvision's own class
    # The kernel rounds in its own way, so it is given only a resize that no cache would keep.
    is_resized_at_random: bool = False

    def then(self, operation: np.ufunc, *numbers: float) -> "Tone":
        return self._replace(is_float=True, steps=(*self.steps, (operation, numbers)))

    @property
    def is_shifted(self) -> bool:
        return any(operation is np.subtract for operation, _ in self.steps)

    def write(self, picture: Picture, out: Array) -> None:
        """Renders a picture into an array of channels by height by width."""
        is_exact, picture = not picture.is_resized, picture.shortened(is_exact=False)
        is_plain = out.dtype == np.float32 and len(out) == 3 and out.flags.c_contiguous
        is_for_kernel = is_plain and self.is_resized_at_random
        if is_for_kernel and picture.render(out, _scales_and_offsets(self.steps)):
            return
        planes = np.atleast_3d(picture.unflipped()).transpose(2, 0, 1)
        if picture.is_upside_down:
            planes = planes[:, ::-1]
        # Bytes are quicker to move than floats, and to convert once they lie side by side.
        out[...] = planes[..., ::-1].copy() if picture.is_mirrored else planes
        for operation, numbers in _arithmetic(self.steps, is_exact=is_exact):
            operation(out, numbers, out)


@lru_cache(64)
def _arithmetic(steps: tuple[Any, ...], *, is_exact: bool) -> list[tuple[np.ufunc, Array]]:
    """Returns a tone's steps for NumPy. Joining them is quicker, but changes the last bit."""
    if steps and not is_exact:
        black, one = _levels(steps, 0), _levels(steps, 1)
        steps = ((np.multiply, one - black), (np.add, black))[: 1 + black.any()]
    return [(each, np.array(numbers, np.float32)[:, None, None]) for each, numbers in steps]


@lru_cache(64)
def _scales_and_offsets(steps: tuple[Any, ...]) -> list[list[float]]:
    black, one = _levels(steps, 0), _levels(steps, 1)
    return [np.resize(each, 3).tolist() for each in (one - black, black)]


def _levels(steps: tuple[Any, ...], byte: int) -> Array:
    values = np.array([byte], float)
    for operation, numbers in steps:
        values = operation(values, numbers)
    return values


@lru_cache(64)
def span(tone: Tone) -> float:
    """Returns the widest distance from black to white in any channel."""
    return float(abs(_levels(tone.steps, 255) - _levels(tone.steps, 0)).max())


class Maker(Protocol):
    """The fetch on whose behalf a Compose runs."""

    is_exact: bool  # whether all resizing is left to Pillow
    may_round: bool

    def lazy(self, image: Any, *, even_if_loaded: bool, as_rgb: bool = False) -> Any:
        """Returns an RGB image as a lazy one if it can be, and anything else as it is."""

    def at(self, path: Any) -> Any:
        """Returns a file's image in RGB if the cache has it, or else None."""

    def tensor(self, picture: Picture, channels: int, tone: Tone, *, is_last: bool) -> Any:
        """Returns the picture as a tensor. The last of a Compose goes into the batch."""

    def ran_as_written(self, transform: Any) -> None: ...

    def rounded(self, result: Any) -> None:
        """Hears of a Compose's result that may be a level from the dataset's own."""


def run(compose: Any, value: Any, maker: Maker) -> Any:
    """Returns what `compose(value)` would. While there is a tone, `value` stands for a tensor."""
    transforms = list(_flattened(compose))
    is_photo = isinstance(value, Image.Image) and value.mode == "RGB"
    may_round = is_photo and not maker.is_exact and value.width * value.height >= LARGE_FROM_PIXELS
    outer, maker.may_round = maker.may_round, may_round and _are_gentle(transforms)
    try:
        result = _run(transforms, value, maker)
        if maker.may_round:
            maker.rounded(result)
        return result
    finally:
        maker.may_round = outer


def _are_gentle(transforms: list[tuple[str | None, Any]]) -> bool:
    names = {name for name, _ in transforms}
    jitters = (each for name, each in transforms if name == "ColorJitter")
    ranges = (factors for each in jitters for factors in _RANGES(each))
    if not names <= _GENTLE or names.isdisjoint(_TO_TENSOR):
        return False
    return math.prod(max(1, *each) for each in ranges if each) <= _MOST_GAIN


def _run(transforms: list[tuple[str | None, Any]], value: Any, maker: Maker) -> Any:
    tone: Tone | None = None
    is_random = False
    for name, transform in transforms:
        if tone is None and name in _TO_TENSOR:
            value = maker.lazy(value, even_if_loaded=False)
            if tone := _first_tone(name, value):
                continue
        elif tone and (later := _next_tone(name, transform, tone, _CHANNELS[value.mode])):
            tone = later
            continue
        if tone and not (maker.may_round and _frames_alike(name, transform, tone)):
            value, tone = _as_tensor(value, tone, maker, is_random, is_last=False), None
        if name:  # the user's own transform may need the file's name, or change the image in place
            value = maker.lazy(value, even_if_loaded=maker.may_round and name in _RESIZES)
        was_lazy, value = type(value) is LazyImage, transform(value)
        is_random |= name == "RandomResizedCrop"
        if not (was_lazy and type(value) is LazyImage) and name not in _FLIPS:
            maker.ran_as_written(transform)
    return _as_tensor(value, tone, maker, is_random, is_last=True) if tone else value


def _flattened(compose: Any) -> Iterator[tuple[str | None, Any]]:
    for transform in compose.transforms:
        if (name := _name_in_torchvision(transform)) == "Compose":
            yield from _flattened(transform)
        else:
            yield name, transform


def _name_in_torchvision(transform: Any) -> str | None:
    """Returns the name of a transform that is torchvision's own, with nothing hooked to it."""
    kind, state = type(transform), getattr(transform, "__dict__", {})
    if state.get("_forward_hooks") or state.get("_forward_pre_hooks") or "forward" in state:
        return None
    return kind.__name__ if kind.__module__.startswith("torchvision.transforms.") else None


def _is_v2(transform: Any) -> bool:
    return ".v2." in type(transform).__module__


def _first_tone(name: str | None, value: Any) -> Tone | None:
    if not isinstance(value, Image.Image) or value.mode not in _CHANNELS or not all(value.size):
        return None
    if name != "ToTensor":
        return Tone(is_tv_image=name == "ToImage")
    return Tone().then(np.divide, 255) if torch.get_default_dtype() == torch.float32 else None


def _next_tone(name: str | None, transform: Any, tone: Tone, channels: int) -> Tone | None:
    if name is None or (tone.is_tv_image and not _is_v2(transform)):
        return None
    if name in ("ToImage", "ToPureTensor"):
        return tone._replace(is_tv_image=name == "ToImage")
    if name in ("ToDtype", "ConvertImageDtype"):
        if transform.dtype == (torch.float32 if tone.is_float else torch.uint8):
            return tone
        if transform.dtype == torch.float32:
            if not getattr(transform, "scale", True):
                return tone._replace(is_float=True)
            return tone.then(*(np.multiply, 1 / 255) if _is_v2(transform) else (np.divide, 255))
    if name == "Normalize" and tone.is_float:
        with suppress(TypeError):  # such values as arrays of more sides
            return _normalised(tone, channels, _numbers(transform.mean), _numbers(transform.std))
    return None


def _numbers(values: Any) -> tuple[Any, ...]:
    values = values.tolist() if hasattr(values, "tolist") else values
    return tuple(values) if isinstance(values, (list, tuple)) else (values,)


@lru_cache(64)
def _normalised(tone: Tone, channels: int, mean: Any, deviation: Any) -> Tone | None:
    if {len(mean), len(deviation)} - {1, channels} or not all(deviation):
        return None
    return tone.then(np.subtract, *map(float, mean)).then(np.divide, *map(float, deviation))


def _frames_alike(name: str | None, transform: Any, tone: Tone) -> bool:
    """Returns whether a transform does to an image what it would do to the image's tensor."""
    if name is None or (tone.is_tv_image and not _is_v2(transform)):
        return False
    if name in _RESIZES:
        # A sharper filter overshoots, which a tensor's kernels clip in ways of their own.
        filter = getattr(transform.interpolation, "value", transform.interpolation)
        return transform.antialias is True and filter == "bilinear"
    if name == "RandomCrop":
        return not transform.padding and not transform.pad_if_needed
    return name in _FLIPS or (name == "CenterCrop" and not tone.is_shifted)  # which pads with zeros


def _as_tensor(image: Any, tone: Tone, maker: Maker, is_random: bool, *, is_last: bool) -> Any:
    tone = tone._replace(is_resized_at_random=is_random)
    if type(image) is LazyImage and (maker.may_round or not image.picture.is_resized):
        picture = image.picture
    else:
        picture = Picture(Decoded(np.asarray(image)), image.height, image.width)
    return maker.tensor(picture, _CHANNELS[image.mode], tone, is_last=is_last)


def tv_image(tensor: Any) -> Any:
    return tensor.as_subclass(sys.modules["torchvision.tv_tensors"].Image)
