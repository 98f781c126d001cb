"""What the loaders that run Python share: the steps to take, and the operators that make one.

A task is a whole batch, with each sample written straight into it. That spares these loaders their
overhead for each sample, and the copy that collating would make.
"""

from functools import cache, lru_cache

import numpy as np
import threadpoolctl

from feedbench.workloads import layout, on_host
from feedbench.workloads.workload import targets
from rivals import EPOCHS, clip_operators, image_operators


class Steps:
    """A sequence of (epoch, ids)."""

    def __init__(self, work):
        self._work, self._per_epoch = work, work.steps_per_epoch()

    def __len__(self):
        return EPOCHS * self._per_epoch

    def __getitem__(self, number):
        epoch, step = divmod(number, self._per_epoch)
        return epoch, _batch_ids(self._work, epoch)[step].copy()


@lru_cache(2)
def _batch_ids(work, epoch):
    return work.batch_ids(epoch)


def operators_for(work, cached):
    if work.lengths is not None:
        return ["torch", "numpy"]
    return (
        ["crop+opencv", "crop+numpy"]
        if cached
        else ["opencv+torch", "pillow+torch", "pillow", "opencv"]
    )


def make_batch(work, operators, step, empty=np.empty):
    epoch, ids = step
    if operators == "feedbench":
        batch = on_host.empty_batch(work, ids)
        if empty is not np.empty:
            batch["x"] = empty(batch["x"].shape, batch["x"].dtype)
        for task in on_host.fill_tasks(work, batch, ids, epoch):
            task()
        return batch
    _keep_blas_to_one_thread()
    x = empty(layout.x_shape(work, ids), work.recipe.dtype)
    drawn = {name: values.tolist() for name, values in work.draws(ids, epoch).items()}
    draws = [dict(zip(drawn, each, strict=True)) for each in zip(*drawn.values(), strict=True)]
    lowering = image_operators if work.lengths is None else clip_operators
    lowering.fill(work, operators, x, ids.tolist(), draws)
    return {"id": ids, "x": x, **targets(work, ids)}


@cache
def _keep_blas_to_one_thread():
    threadpoolctl.threadpool_limits(1, "blas")  # its threads would fight the loader's
