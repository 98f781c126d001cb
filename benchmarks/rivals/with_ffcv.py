"""FFCV over a file of raw images, with its own operators or with a decoder written for this crop.

It draws its own numbers, so its check asks that each image be exactly some crop of its sample,
flipped or not. It reuses its buffers, so a batch that is kept is overwritten.
"""

import io
from contextlib import redirect_stderr
from dataclasses import replace
from functools import partial

import numpy as np
from ffcv.fields import IntField, RGBImageField
from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder, SimpleRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.compiler import Compiler
from ffcv.transforms import RandomHorizontalFlip
from ffcv.writer import DatasetWriter
from numpy.lib.stride_tricks import sliding_window_view

from feedbench.commands.compare.checks import values
from rivals import CORES, KERNEL, Rival, decoded

_EPOCHS_AT_ONCE = 100  # it allocates its buffers for each pass, and real epochs are long


def rivals(work, cached):
    axes = {"threads": [CORES], "prefetch": [3, 1]}  # Numba allows no more threads than cores
    return [
        Rival("FFCV", partial(batches, kernel=False), axes, check=problem),
        Rival("FFCV+kernel", partial(batches, kernel=True), axes, KERNEL, problem),
    ]


def batches(work, kernel, threads, prefetch):
    side, stored_side = work.model.input_shape[0], decoded.images(work).shape[1]
    if kernel:
        steps = [CropAndFlip(side)]
    else:
        # It has no plain random crop, but resizing to the same size is a copy.
        area = (side / stored_side) ** 2
        crop = RandomResizedCropRGBImageDecoder((side, side), (area, area), (1.0, 1.0))
        steps = [crop, RandomHorizontalFlip()]
    loader = Loader(
        _written(work),
        work.batch_size,
        num_workers=threads,
        order=OrderOption.RANDOM,
        indices=np.tile(np.arange(len(work), dtype=np.uint64), _EPOCHS_AT_ONCE),
        pipelines={"x": steps, "id": [IntDecoder()], "y": [IntDecoder()]},
        batches_ahead=prefetch,
    )
    while True:
        for x, ids, y in loader:
            yield {"id": ids[:, 0], "x": x, "y": y[:, 0]}


def _written(work):
    path = decoded.path(work, "beton")
    if not path.exists():
        samples = list(zip(decoded.images(work), range(len(work)), work.source.labels, strict=True))
        fields = {"x": RGBImageField("raw"), "id": IntField(), "y": IntField()}
        with redirect_stderr(io.StringIO()):  # its progress bar
            DatasetWriter(str(path), fields, num_workers=1).from_indexed_dataset(samples)
    return str(path)


class CropAndFlip(SimpleRGBImageDecoder):
    """One pass from the mapped file into the batch."""

    def __init__(self, side):
        super().__init__()
        self._side = side

    def declare_state_and_memory(self, previous_state):
        shape, dtype = (self._side, self._side, 3), np.dtype(np.uint8)
        state = replace(previous_state, jit_mode=True, shape=shape, dtype=dtype)
        return state, AllocationQuery(shape, dtype)

    def generate_code(self):
        read, parallel_range, side = self.memory_read, Compiler.get_iterator(), self._side

        def decode(rows, batch, metadata, storage):
            for n in parallel_range(len(rows)):
                field = metadata[rows[n]]
                image = read(field["data_ptr"], storage).reshape(field["height"], -1)
                top = np.random.randint(field["height"] - side + 1)
                left = np.random.randint(field["width"] - side + 1)
                flip, out = np.random.randint(2), batch[n].reshape(side, -1)
                for y in range(side):
                    source, target = image[top + y, 3 * left :], out[y]
                    if flip:
                        for x in range(side):
                            for channel in range(3):
                                target[3 * x + channel] = source[3 * (side - 1 - x) + channel]
                    else:
                        for x in range(3 * side):
                            target[x] = source[x]
            return batch[: len(rows)]

        decode.is_parallel = True
        return decode


def problem(work, batch, epoch):
    if wrong := values.layout_problem(work, batch):
        return wrong.text
    if (batch["y"] != work.source.labels[batch["id"]]).any():
        return "its labels are not its samples'"
    for image, stored in zip(batch["x"], decoded.images(work)[batch["id"]], strict=True):
        if not (_is_crop(image, stored) or _is_crop(image[:, ::-1], stored)):
            return "an image is no crop of its sample"
    return None


def _is_crop(image, stored):
    crops, middle = sliding_window_view(stored, image.shape)[:, :, 0], len(image) // 2
    likely = np.argwhere((crops[:, :, middle] == image[middle]).all(axis=(2, 3)))
    return any(np.array_equal(crops[top, left], image) for top, left in likely)
