"""Grain, with whole batches made by its reading threads or by its worker processes."""

from functools import partial

import grain
from absl import flags

from rivals import BORROWED, CORES, Rival
from rivals.steps import Steps, make_batch, operators_for

_SMALLEST_SHARED = 1 << 20  # bytes; less is quicker to pickle


def rivals(work, cached):
    threads = [f"{count} threads" for count in (CORES, 2 * CORES)]
    processes = [f"{count} processes" for count in (CORES, CORES + 1)]
    # Clips take many short calls, between which threads would queue for the GIL.
    workers = threads + processes if work.lengths is None else processes + threads
    axes = {"workers": workers, "prefetch": [2, 4]}
    customary = Rival("Grain", batches, {"operators": operators_for(work, cached), **axes})
    borrowed = Rival("Grain+feedbench", partial(batches, operators="feedbench"), axes, BORROWED)
    return [customary] if cached else [customary, borrowed]


def batches(work, operators, workers, prefetch):
    flags.FLAGS.mark_as_parsed()  # as absl's app.run would
    count, kind = int(workers.split()[0]), workers.split()[1]
    steps, make = grain.MapDataset.source(Steps(work)), partial(make_batch, work, operators)
    if kind == "threads":
        return steps.map(make).to_iter_dataset(grain.ReadOptions(count, count * prefetch))
    if work.lengths is None:
        make = partial(make, empty=grain.multiprocessing.SharedMemoryArray)
    dataset = grain.experimental.WithOptionsIterDataset(
        steps.map(make).to_iter_dataset(grain.ReadOptions(0, 0)),
        grain.experimental.DatasetOptions(min_shm_size=_SMALLEST_SHARED),
    )
    return dataset.mp_prefetch(grain.MultiprocessingOptions(count, prefetch))
