"""Tells from the first records which features of a tf.Example hold the image and its label."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedbench.data.files import labels
from feedbench.data.files.choosing import CLASS_WORDS, LABEL_WORDS, SAMPLE_WORDS, some, words
from feedbench.data.found import Hints
from feedbench.data.records.tfrecord_file import Features
from feedbench.errors import FeedbenchError

_SIDES = (("height", "rows"), ("width", "cols", "columns"), ("depth", "channels"))
_ABOUT = {"format", "filename", "name", "path", "id", "shape", "mask", "segmentation", "class"}


def sample_key(first: Sequence[Features], encoded: set[str], hints: Hints, name: str) -> str:
    keys = all_keys(first)
    if hints.sample_key:
        return _given(hints.sample_key, keys, "--sample-key", name)
    likely = sorted(encoded) or [
        key for key in keys if any(is_bytes(v := each.get(key, ())) or len(v) > 3 for each in first)
    ]
    named = [k for k in likely if SAMPLE_WORDS & set(words(k)) and not _ABOUT & set(words(k))]
    if len(likely := named or likely) != 1:
        raise FeedbenchError(
            f"Cannot tell which feature of {name} holds the images. "
            f"Give --sample-key one of: {some(likely or keys, 12)}."
        )
    return likely[0]


def label_key(first: Sequence[Features], sample: str, hints: Hints, name: str) -> str | None:
    if labels.unwanted(hints):
        return None
    keys = [key for key in all_keys(first) if key != sample]
    if hints.label_key:
        return _given(hints.label_key, keys, "--label-key", name)
    # Objects in an image have labels too, which are not the image's.
    keys = [key for key in keys if not {"object", "objects", "bbox"} & set(words(key))]
    likely = (
        [key for key in keys if key.lower().rpartition("/")[2] in LABEL_WORDS]
        or [key for key in keys if LABEL_WORDS & set(words(key))]
        or [key for key in keys if CLASS_WORDS & set(words(key))]
    )
    if len(likely) > 1:
        raise labels.ambiguous(f"Several features of {name}", some(likely))
    return likely[0] if likely else None


def label(values: Sequence[Any]) -> str | None:
    """Returns a feature as a label: empty if there is none, and None if there are several."""
    if len(values) > 1:
        is_one_hot = set(values) == {0, 1} and sum(values) == 1
        return str(list(values).index(1)) if is_one_hot else None
    if not is_bytes(values):
        return str(values[0]) if values else ""
    text: str = (value := values[0]).decode(errors="backslashreplace")
    if not text.isprintable() and len(value) in (1, 2, 4, 8):  # written by tobytes()
        return str(int.from_bytes(value, "little"))
    return text


def stated_shape(features: Features) -> tuple[int, ...] | None:
    numbers = {
        words(key)[-1]: tuple(values)
        for key, values in features.items()
        if words(key) and 0 < len(values) <= 3 and isinstance(values[0], int)
    }
    sides = [next((numbers[name][0] for name in names if name in numbers), 0) for names in _SIDES]
    shape = numbers.get("shape") or tuple(sides if sides[2] else sides[:2])
    return shape if min(shape) > 0 else None


def pixel_layout(
    first: Sequence[Features], key: str, hints: Hints, name: str
) -> tuple[tuple[int, ...], str]:
    """Returns the shape and type of raw pixels. Most of the first records must agree on them."""
    having = [each for each in first if each.get(key)] or [{key: [b""]}]
    sizes = Counter((stated_shape(each), _count(each[key])) for each in having)
    (stated, count), agreeing = sizes.most_common(1)[0]
    if 2 * agreeing <= len(having) or not count:
        raise FeedbenchError(
            f"The feature '{key}' of {name} holds neither encoded images nor pixels of one size. "
            "Choose another with --sample-key, or store the images as JPEG or PNG."
        )
    values = [each[key] for each in having if _count(each[key]) == count]
    are_bytes = is_bytes(values[0])
    shape = hints.image_shape or stated or (() if are_bytes else (count,))
    if len(shape) == 2 and count == 3 * math.prod(shape):
        shape = (*shape, 3)
    width, rest = divmod(count, math.prod(shape))
    if shape and not rest and width == 1:
        return shape, "u1" if are_bytes else "<i8" if isinstance(values[0][0], int) else "<f4"
    # Without the channels, four bytes a pixel could be one float or four colours.
    if are_bytes and (len(shape) == 3 or hints.image_shape) and not rest and width in (2, 4, 8):
        with np.errstate(all="ignore"):
            floats = np.abs(np.frombuffer(b"".join(each[0] for each in values), f"<f{width}"))
            # Small whole numbers, taken for floats, are next to nothing.
            whole = width == 2 or 0 < floats.max() < 1e-30
        return shape, f"<{'u' if whole else 'f'}{width}"
    raise FeedbenchError(
        f"The feature '{key}' of {name} holds {count:,} {'bytes' if are_bytes else 'numbers'}, "
        "which are no encoded image. If they are pixels, give their height, width and channels "
        "with --image-shape; otherwise choose another feature with --sample-key."
    )


def _count(values: Sequence[Any]) -> int:
    return len(values[0] if is_bytes(values) else values)


def is_bytes(values: Sequence[Any]) -> bool:
    return len(values) == 1 and isinstance(values[0], bytes)


def all_keys(first: Sequence[Features]) -> list[str]:
    return sorted({key for each in first for key in each})


def _given(key: str, keys: list[str], flag: str, name: str) -> str:
    if key not in keys:
        raise FeedbenchError(
            f"{name} has no feature '{key}'. Give {flag} one of: {some(keys, 12)}."
        )
    return key
