"""A LazyImage is a Pillow image that notes crops, resizes and flips until its pixels are read."""

import io
import math
import os
import weakref
from contextlib import suppress
from typing import Any

from PIL import Image, ImageFile

from feedbench.data.jpeg import Jpeg
from feedbench.loader.images.picture import MIRROR, UPSIDE_DOWN, Encoded, Picture
from feedbench.workloads.on_host.resampling import FILTERS

_BLANK = {name: value for name, value in vars(Image.Image()).items() if name != "info"}
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP")


class LazyImage(Image.Image):
    """An image that puts off its steps. Any other use calls `load`, which makes it ordinary."""

    def __init__(self, picture: Picture, info: Any, family: Any) -> None:
        # `family` is the Fetch, which is told of this image and of each that is made from it.
        # With no `info`, that is read from the source when it is asked for.
        state = vars(self)
        state.update(_BLANK, _mode="RGB", _size=(picture.width, picture.height))
        self.picture, self._family = picture, family
        if info is not None:
            state["info"] = dict(info)
        family.add(self)

    def __getattr__(self, name: str) -> Any:
        if name != "info":
            raise AttributeError(f"'Image' object has no attribute '{name}'")
        source: Any = self.picture.source
        self.info = source.opened().info
        return self.info

    def _then(self, picture: Picture) -> "LazyImage":
        return LazyImage(picture, vars(self).get("info"), self._family)

    def load(self) -> Any:
        picture = self.picture
        if picture.steps and self._family.may_round:
            real = picture.flipped(Image.fromarray(picture.unflipped()))
            self._family.has_saved_work |= picture.is_resized
        else:
            real = picture.by_pillow()
            self._family.is_resized_by_pillow |= picture.is_resized
        self._become_ordinary().im = real.im
        return self.load()

    def _become_ordinary(self) -> Any:
        self.info = self.info
        del self.picture, self._family
        self.__class__ = Image.Image  # type: ignore[assignment]
        return self

    def _loaded(self) -> Any:
        self.load()
        return self

    @property  # type: ignore[misc]
    def im(self) -> Any:
        return self._loaded().im

    def thumbnail(self, *arguments: Any, **keywords: Any) -> None:
        self._loaded().thumbnail(*arguments, **keywords)

    def close(self) -> None:
        self._become_ordinary().close()

    def __eq__(self, other: object) -> bool:
        return bool(self._loaded() == (other._loaded() if type(other) is LazyImage else other))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._loaded().__reduce_ex__(protocol)

    def copy(self) -> Any:
        return self._then(self.picture)

    def convert(self, mode: Any = None, *arguments: Any, **keywords: Any) -> Any:
        if mode == "RGB" and not arguments and not keywords:
            return self.copy()
        return self._loaded().convert(mode, *arguments, **keywords)

    def crop(self, box: Any = None) -> Any:
        if type(box) is tuple and len(box) == 4 and all(type(each) is int for each in box):
            left, top, right, bottom = box
            if 0 <= left < right <= self.width and 0 <= top < bottom <= self.height:
                return self._then(self.picture.cropped(top, left, bottom - top, right - left))
        return self._loaded().crop(box)

    def resize(
        self, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None
    ) -> Any:
        filter = Image.Resampling.BICUBIC if resample is None else resample
        is_plain = box is None and reducing_gap is None and isinstance(filter, int)
        if is_plain and filter in FILTERS and type(size) in (tuple, list) and len(size) == 2:
            width, height = size
            if type(width) is type(height) is int and min(size) > 0:
                return self._then(self.picture.resized(height, width, Image.Resampling(filter)))
        return self._loaded().resize(size, resample, box, reducing_gap)

    def transpose(self, method: Any) -> Any:
        if method == MIRROR:
            return self._then(self.picture.mirrored())
        if method == UPSIDE_DOWN:
            return self._then(self.picture.upside_down())
        return self._loaded().transpose(method)


class LateLoad:
    """Replaces the `load` of an opened image that a lazy one stands for.

    Pillow would have loaded it by now, so it must still load after its `with`, and not decode anew.
    """

    def __init__(self, image: Any, picture: Picture) -> None:
        self._image, self._file, self.picture = weakref.ref(image), image.fp, picture

    def __call__(self) -> Any:
        image: Any = self._image()
        if (image.format, image.mode) == ("JPEG", "RGB"):  # a PNG reads its tags as it loads
            image.im, image.tile = self.picture.by_pillow().im, []
        del image.load
        image.fp = self._file
        return image.load()


def is_just_opened(image: Any) -> bool:
    if not isinstance(image, ImageFile.ImageFile) or image.format not in _FORMATS:
        return False
    is_untouched = image.tile and image.fp and not image.decoderconfig
    is_plain = "transparency" not in image.info and image.mode[0] != "I"
    return bool(is_untouched and is_plain and not getattr(image, "is_animated", False))


def let_go_of_file(image: Any, stand_in: Any) -> None:
    """The image may yet be loaded, and loading is what would have closed its file."""
    file, image.fp = image.fp, stand_in
    if getattr(image, "_fp", None) is file:
        image._fp = stand_in
    if chunks := getattr(image, "png", None):  # which reads what follows the pixels
        chunks.fp = stand_in
    if image._exclusive_fp:
        file.close()
    image._exclusive_fp = False  # or its `with` would close the stand-in


def encoded_in(image: Any) -> Encoded | None:
    """Returns the bytes of an image that has just been opened, or None if it is anything more."""
    if not is_just_opened(image):
        return None
    image.fp.seek(0)
    encoded = image.fp.read()
    let_go_of_file(image, io.BytesIO(encoded))
    if image.format != "JPEG":
        return Encoded(encoded, None)
    jpeg = Jpeg.of(encoded)
    # An unusual one may be cut short, which the dataset must find out where it expects to.
    return Encoded(encoded, jpeg) if jpeg and (jpeg.width, jpeg.height) == image.size else None


def jpeg_at(path: Any) -> tuple[Encoded, tuple[int, int], None] | None:
    """Returns the source and the size of an ordinary JPEG. Pillow takes long to read a header."""
    with suppress(OSError, TypeError, ValueError):  # the dataset raises its own error
        if os.fspath(path)[-5:].lower().endswith((".jpg", ".jpeg")):
            with open(path, "rb", 0) as file:  # noqa: PTH123 - as torchvision opens it
                jpeg = Jpeg.of(encoded := file.read())
            if jpeg and jpeg.height * jpeg.width <= (Image.MAX_IMAGE_PIXELS or math.inf):
                return Encoded(encoded, jpeg), (jpeg.height, jpeg.width), None
    return None
