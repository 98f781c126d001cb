"""DALI on the CPU: feedbench's builder, and a pipeline over decoded images."""

from functools import partial

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types

import feedbench as fb
from rivals import CORES, EPOCHS, Rival, decoded
from rivals.steps import Steps


def rivals(work, cached):
    axes = {"threads": [CORES, CORES + 1, 2 * CORES], "prefetch": [2, 4]}
    if cached:
        return [Rival("DALI", from_memory, {"operators": ["fused", "slice+flip"], **axes})]
    return [Rival("dali", partial(fb.pipelines.dali, epochs=EPOCHS), axes)]


def from_memory(work, operators, threads, prefetch):
    images, side = decoded.images(work), work.model.input_shape[0]
    pipeline = Pipeline(
        work.batch_size, threads, None, prefetch_queue_depth=prefetch, exec_dynamic=True
    )

    def inputs():
        for epoch, ids in Steps(work):
            drawn = work.draws(ids, epoch)
            corners = [drawn["crop_top"], drawn["crop_left"]]
            if operators == "fused":  # which takes shares of the room that there is to move in
                corners = [np.float32(each) / (images.shape[1] - side) for each in corners]
            else:
                corners = [np.stack(corners, 1)]
            yield [images[row] for row in ids], ids, drawn["flip"], *corners

    with pipeline:
        image, ids, flip, *corners = fn.external_source(
            inputs(), 5 if operators == "fused" else 4, no_copy=True, layout=["HWC"]
        )
        if operators == "fused":
            x = fn.crop_mirror_normalize(
                image,
                crop=(side, side),
                crop_pos_y=corners[0],
                crop_pos_x=corners[1],
                mirror=flip,
                dtype=types.UINT8,
                output_layout="HWC",
            )
        else:
            x = fn.slice(image, start=corners[0], shape=[side, side], axes=[0, 1])
            x = fn.flip(x, horizontal=flip)
        pipeline.set_outputs(ids, x)
    while True:
        # DLPack, since DALIGenericIterator would copy each batch.
        ids, x = (torch.from_dlpack(each.as_tensor()) for each in pipeline.run())
        yield {"id": ids, "x": x, "y": torch.from_numpy(work.source.labels[ids.numpy()])}
