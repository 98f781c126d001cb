"""Lowers the image recipes to TensorFlow operators."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.data.encoded import EncodedSource
from feedbench.data.pixels import PixelSource
from feedbench.workloads import geometry, on_tensorflow, recipe
from feedbench.workloads.on_tensorflow import encoded
from feedbench.workloads.workload import Workload

_ARITHMETIC = geometry.Arithmetic(
    tf.minimum, tf.maximum, lambda n: tf.cast(tf.sqrt(tf.cast(n, tf.float64)), tf.int64)
)
_CHROMA_REACH = 4  # colour at a decoded region's edge is not what the whole image has there
# The default IDCT is coarser than every other library's.
_AS_PILLOW = {"channels": 3, "dct_method": "INTEGER_ACCURATE"}
Load = Callable[[Any, Mapping[str, Any]], Any]


def loader(work: Workload, operations: Sequence[recipe.Operation]) -> Load:
    """Returns a function from a sample's id and draws to its image after these operations."""
    source = work.source
    assert isinstance(source, EncodedSource | PixelSource)
    images = _Encoded(source) if isinstance(source, EncodedSource) else _Pixels(source)
    return _loader(images, operations)


def stream_loader(work: Workload, operations: Sequence[recipe.Operation]) -> Load:
    """Returns `loader` for an (id, contents) in place of an id. It reads no header beforehand."""
    assert isinstance(work.source, EncodedSource)
    return _loader(_Streamed(work.source), operations)


def _loader(images: Any, operations: Sequence[recipe.Operation]) -> Load:
    def load(row: Any, drawn: Mapping[str, Any]) -> Any:
        if crop := recipe.find(recipe.RandomResizedCrop, operations):
            image = _stretched(images.patch(row, drawn), crop.size)
        elif recipe.find(recipe.ResizeAndCenterCrop, operations):
            image = _windowed(images.whole(row), operations, drawn)
        else:
            image = images.whole(row)
        return _flip(image, drawn["flip"]) if "flip" in drawn else image

    return load


def augmented(work: Workload, row: Any, image: Any, drawn: Mapping[str, Any]) -> Any:
    """Applies the operations that follow the cache to an image that came out of it."""
    for operation in work.recipe.after_cache:
        match operation:
            case recipe.RandomCrop(size):
                image = _cut(image, drawn["crop_top"], drawn["crop_left"], size, size)
            case recipe.RandomResizedCrop(size):
                image = _stretched(_patch_of(image, drawn), size)
            case recipe.RandomFlip():
                image = _flip(image, drawn["flip"])
    return image


class _Encoded:
    """Decodes each image in the way that its header, which is read beforehand, calls for."""

    def __init__(self, source: EncodedSource) -> None:
        self._source, self._read = source, encoded.reader(source)
        headers, is_native = source.headers(), ~source.needs_reference_decoder("tf.data")
        self._sizes = tf.constant([(each.height, each.width) for each in headers], tf.int64)
        self._if_native = _chooser(is_native)
        self._if_jpeg = _chooser(is_native & [each.format == "JPEG" for each in headers])

    def whole(self, row: Any) -> Any:
        return self._if_native(
            row, lambda: _decoded(self._read(row)), lambda: _in_python(self._source.decode, row)
        )

    def patch(self, row: Any, drawn: Mapping[str, Any]) -> Any:
        return self._if_jpeg(
            row,
            lambda: _decoded_patch(self._read(row), tf.gather(self._sizes, row), drawn),
            lambda: _patch_of(self.whole(row), drawn),
        )


class _Streamed:
    """Decodes each (id, contents) in the way that its first and last bytes call for."""

    def __init__(self, source: EncodedSource) -> None:
        self._source = source

    def whole(self, sample: Any) -> Any:
        def decode(row: int, contents: bytes) -> Any:
            return self._source.holding({row: contents}).decode(row)

        is_native = encoded.is_plain_jpeg(sample[1]) | encoded.is_plain_png(sample[1])
        return tf.cond(is_native, lambda: _decoded(sample[1]), lambda: _in_python(decode, *sample))

    def patch(self, sample: Any, drawn: Mapping[str, Any]) -> Any:
        contents = sample[1]
        return tf.cond(
            encoded.is_plain_jpeg(contents),
            lambda: _decoded_patch(contents, tf.io.extract_jpeg_shape(contents, tf.int64), drawn),
            lambda: _patch_of(self.whole(sample), drawn),
        )


class _Pixels:
    def __init__(self, source: PixelSource) -> None:
        self._source = source
        self._gather = on_tensorflow.gatherer(source) if source.is_plain else None

    def whole(self, row: Any) -> Any:
        if self._gather is None:
            return _in_python(self._source.sample, row)
        image = tf.reshape(self._gather(row), [*self._source.size, -1])
        return image if image.shape[-1] == 3 else tf.tile(image, [1, 1, 3])

    def patch(self, row: Any, drawn: Mapping[str, Any]) -> Any:
        return _patch_of(self.whole(row), drawn)


def _chooser(flags: Any) -> Callable[[Any, Callable[[], Any], Callable[[], Any]], Any]:
    """Returns a `tf.cond` on a sample's flag, whose graph lacks a branch that no sample takes."""
    if flags.all() or not flags.any():
        return lambda _, if_so, if_not: if_so() if flags[0] else if_not()
    table = tf.constant(flags)
    return lambda row, if_so, if_not: tf.cond(tf.gather(table, row), if_so, if_not)


def _decoded(contents: Any) -> Any:
    return tf.io.decode_jpeg(contents, **_AS_PILLOW)  # which reads PNG too


def _decoded_patch(contents: Any, size: Any, drawn: Mapping[str, Any]) -> Any:
    corner, extent = tf.split(tf.stack(_patch(size, drawn)), 2)
    first = tf.maximum(corner - _CHROMA_REACH, 0)
    last = tf.minimum(corner + extent + _CHROMA_REACH, tf.cast(size[:2], tf.int32))
    around = tf.io.decode_and_crop_jpeg(contents, tf.concat([first, last - first], 0), **_AS_PILLOW)
    return _cut(around, *tf.unstack(corner - first), *tf.unstack(extent))


def _in_python(decode: Callable[..., Any], *inputs: Any) -> Any:
    def call(row: Any, *more: Any) -> list[Any]:
        return [np.asarray(decode(int(row), *more))]

    return tf.ensure_shape(encoded.from_python(call, [*inputs], tf.uint8)[0], [None, None, 3])


def _patch(size: Any, drawn: Mapping[str, Any]) -> list[Any]:
    wide = {name: tf.cast(value, tf.int64) for name, value in drawn.items()}
    return [tf.cast(n, tf.int32) for n in geometry.patch(size[0], size[1], wide, _ARITHMETIC)]


def _patch_of(image: Any, drawn: Mapping[str, Any]) -> Any:
    return _cut(image, *_patch(tf.shape(image, tf.int64), drawn))


def _cut(image: Any, top: Any, left: Any, height: Any, width: Any) -> Any:
    # With channels folded into rows, the slice is one memcpy a row.
    rows = tf.reshape(image, [image.shape[0] or tf.shape(image)[0], -1])
    return tf.reshape(tf.slice(rows, [top, 3 * left], [height, 3 * width]), [height, width, 3])


def _stretched(image: Any, size: int) -> Any:
    return _resampled(image, size, [size, size], [0, 0])


def _windowed(image: Any, operations: Sequence[recipe.Operation], drawn: Mapping[str, Any]) -> Any:
    shape = tf.shape(image)
    kept = geometry.window(operations, shape[0], shape[1], drawn, tf.minimum)
    resized = [kept.resized_height, kept.resized_width]
    return _resampled(image, kept.size, resized, [kept.top, kept.left])


def _resampled(image: Any, size: int, resized: list[Any], corner: list[Any]) -> Any:
    # tf.image.resize(antialias=True) is this operator, without the translation that crops.
    image = tf.raw_ops.ScaleAndTranslate(
        images=image[None],
        size=[size, size],
        scale=tf.cast(resized, tf.float32) / tf.cast(tf.shape(image)[:2], tf.float32),
        translation=-tf.cast(corner, tf.float32),
        kernel_type="triangle",
        antialias=True,
    )
    return tf.cast(tf.reshape(image, [size, size, 3]) + 0.5, tf.uint8)


def _flip(image: Any, flip: Any) -> Any:
    # Reversing no axis at all hands the image on without a copy.
    return tf.reverse(image, tf.ones([flip], tf.int32))
