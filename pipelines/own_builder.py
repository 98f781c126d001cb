"""A builder of your own, for the alexnet workload, in plain Pillow.

feedbench compare --workload alexnet --pipelines queue,pipelines/own_builder.py:build
"""

import numpy as np
from PIL import Image


def build(work, rank, world, shuffle, first_epoch, epochs):
    for epoch in range(first_epoch, first_epoch + epochs):
        for ids in work.batch_ids(epoch, rank, world, shuffle):
            draws = work.draws(ids, epoch)
            crops = zip(ids, draws["crop_top"], draws["crop_left"], draws["flip"], strict=True)
            images = [load(work.source.paths[sample], *drawn) for sample, *drawn in crops]
            yield {"id": ids, "x": np.stack(images), "y": work.source.labels[ids]}


def load(path, crop_top, crop_left, flip):
    image = Image.open(path).convert("RGB")
    width, height = (int(side * 256 / min(image.size) + 0.5) for side in image.size)
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    top, left = (height - 256) // 2 + crop_top, (width - 256) // 2 + crop_left
    pixels = pixels[top : top + 224, left : left + 224]
    return pixels[:, ::-1] if flip else pixels
