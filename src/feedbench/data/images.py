"""Decodes images as the reference does: 8-bit RGB, first frame, no alpha, no EXIF rotation."""

import importlib
import io
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from feedbench.data import limits
from feedbench.data.found import Bad, BadSample
from feedbench.data.span import Encoded, opened

# Pillow knows more, but some of those start other programs.
_PLUGINS = ("Jpeg", "Png", "Bmp", "Gif", "Tiff", "WebP", "Ppm")
# Loaded now, or the first loader threads would race to import them.
_FORMATS = tuple(
    getattr(importlib.import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile").format
    for name in _PLUGINS
)
_END_MARKS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_PNG_BIT_DEPTH_OFFSET, _SCAN_START, _MOST_PADDING = 24, b"\xff\xda", 1024
_TOO_LARGE = f"it has over {limits.IMAGE_PIXELS:,} pixels"
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # such are refused


class Header(NamedTuple):
    height: int
    width: int
    native_readers: tuple[str, ...]  # they decode only plain 8-bit JPEG and PNG as Pillow does
    format: str
    mode: str


def decode(sample: str | Encoded) -> Image.Image:
    with _opened(sample) as (image, _):
        image.load()
        if image.mode == "RGB":
            return image
        if image.mode.startswith("I"):
            # Pillow would clip 16-bit grey to white instead of scaling it.
            image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
        image.info.pop("transparency", None)
        return image.convert("RGB")


def header(sample: str | Encoded) -> Header:
    """Returns an image's size and format, and the frameworks that decode it as `decode` does."""
    with _opened(sample) as (image, file):
        end_mark = _END_MARKS.get(kind := image.format or "")
        plain = image.mode in ("RGB", "L") and "transparency" not in image.info
        if kind == "PNG":
            file.seek(_PNG_BIT_DEPTH_OFFSET)
            plain = plain and file.read(1) == b"\x08" and not getattr(image, "is_animated", False)
        if end_mark is not None:
            file.seek(-len(end_mark), os.SEEK_END)
            if not (is_ended := file.read() == end_mark):
                image.load()  # trailing bytes are harmless, but a file cut short must be named now
            plain = plain and (_is_regular_jpeg(file, is_ended) if kind == "JPEG" else is_ended)
        readers = ("tf.data", "dali") if end_mark and plain else ()
        return Header(image.height, image.width, readers, kind, image.mode)


def verify(sample: str | Encoded) -> None:
    """Checks a PNG's checksums, which Pillow's decoder ignores and the others insist on."""
    with _opened(sample) as (image, _):
        image.verify()


def _is_regular_jpeg(file: BinaryIO, is_ended: bool) -> bool:
    """Returns whether a JPEG has its end and no stray bytes. Only Pillow does without that."""
    file.seek(2)
    while (marker := file.read(4))[:2] != _SCAN_START:
        if len(marker) < 4 or marker[0] != 0xFF or marker[1] in (0, 0xFF):
            return False
        file.seek(max(2, int.from_bytes(marker[2:])) - 2, os.SEEK_CUR)
    if is_ended or _END_MARKS["JPEG"] in (scans := file.read()):
        return True
    if scans.endswith(bytes(_MOST_PADDING)):
        raise ValueError("it has no end, and zeros where its last part should be")
    return False


@contextmanager
def _opened(sample: str | Encoded) -> Iterator[tuple[Image.Image, BinaryIO]]:
    try:
        with opened(sample) if isinstance(sample, str) else io.BytesIO(sample.read()) as file:
            image = Image.open(file, formats=_FORMATS)
            if image.height * image.width > limits.IMAGE_PIXELS:
                raise ValueError(_TOO_LARGE)
            yield image, file
    except UnidentifiedImageError as error:
        raise _bad(sample, "it is in no known image format") from error
    except Image.DecompressionBombError as error:
        raise _bad(sample, _TOO_LARGE) from error
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise _bad(sample, str(getattr(error, "strerror", None) or error)) from error


def _bad(sample: str | Encoded, cause: str) -> BadSample:
    return BadSample.of(Bad(str(sample), cause), "the image" if isinstance(sample, str) else "")
