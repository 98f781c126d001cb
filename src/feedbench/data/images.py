"""The reference image decoder: 8-bit RGB, first frame, alpha dropped, EXIF rotation ignored."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from feedbench.errors import FeedbenchError

_END_MARKS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_PNG_BIT_DEPTH_OFFSET = 24


class Header(NamedTuple):
    height: int
    width: int
    native_readers: tuple[str, ...]  # they decode only plain 8-bit JPEG and PNG as Pillow does


def decode(path: str) -> Image.Image:
    with _opened(path) as image:
        image.load()
        if image.mode == "RGB":
            return image
        if image.mode.startswith("I"):
            # Pillow would clip 16-bit grey to white instead of scaling it.
            image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
        image.info.pop("transparency", None)
        return image.convert("RGB")


def header(path: str) -> Header:
    with _opened(path) as image, Path(path).open("rb") as file:
        end_mark = _END_MARKS.get(image.format or "")
        plain = image.mode in ("RGB", "L") and "transparency" not in image.info
        if image.format == "PNG":
            file.seek(_PNG_BIT_DEPTH_OFFSET)
            plain = plain and file.read(1) == b"\x08" and not getattr(image, "is_animated", False)
        if end_mark is not None:
            file.seek(-len(end_mark), os.SEEK_END)
            if file.read() != end_mark:
                # Trailing bytes are harmless, but a file cut short must be named now.
                image.load()
        return Header(image.height, image.width, ("tf.data", "dali") if end_mark and plain else ())


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        unknown = isinstance(error, UnidentifiedImageError)
        cause = "it is in no known image format" if unknown else getattr(error, "strerror", None)
        raise FeedbenchError(
            f"Cannot read the image {path}: {str(cause or error).rstrip('.')}. "
            "Repair it or move it out of the folder."
        ) from error
