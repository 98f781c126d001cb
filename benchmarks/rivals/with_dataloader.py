"""PyTorch's DataLoader, with workers that write whole batches straight into shared memory."""

import math
from functools import partial

import numpy as np
import torch

import feedbench as fb
from rivals import BORROWED, CORES, EPOCHS, Rival
from rivals.steps import Steps, make_batch, operators_for


def rivals(work, cached):
    # From a cache, receiving a batch can cost more than making it.
    axes = {"workers": [CORES, CORES + 1, 0 if cached else 2 * CORES], "prefetch": [2, 4]}
    customary = Rival("DataLoader", batches, {"operators": operators_for(work, cached), **axes})
    stock = Rival("dataloader", partial(fb.pipelines.dataloader, epochs=EPOCHS), axes, BORROWED)
    if work.lengths is not None:  # where pickling a batch is quicker than sharing it
        pickling = partial(batches, operators="feedbench")
        return [customary, stock, Rival("DataLoader+feedbench", pickling, axes, BORROWED)]
    return [customary] if cached else [customary, stock]


def batches(work, operators, workers, prefetch):
    loader = torch.utils.data.DataLoader(
        Batches(work, operators),
        batch_size=None,
        collate_fn=lambda batch: batch,
        num_workers=workers,
        prefetch_factor=prefetch if workers else None,
    )
    for batch in loader:
        yield {key: torch.as_tensor(column) for key, column in batch.items()}


class Batches(torch.utils.data.Dataset):
    """Only a large x travels as a tensor: each costs a hand-shake, so small arrays are pickled."""

    def __init__(self, work, operators):
        self._steps, self._make = Steps(work), partial(make_batch, work, operators)
        self._is_large, self._shared = work.lengths is None, []

    def __len__(self):
        return len(self._steps)

    def __getitem__(self, number):
        if not self._is_large or torch.utils.data.get_worker_info() is None:
            return self._make(self._steps[number])
        batch = self._make(self._steps[number], self._shared_pixels)
        return batch | {"x": self._shared.pop()}

    def _shared_pixels(self, shape, dtype):
        assert dtype == np.uint8
        storage = torch.UntypedStorage._new_shared(math.prod(shape))  # as default_collate does
        self._shared.append(torch.empty(0, dtype=torch.uint8).set_(storage).view(shape))
        return self._shared[-1].numpy()
