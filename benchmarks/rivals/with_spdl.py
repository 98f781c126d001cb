"""SPDL, with whole batches made by its threads, or by a pool of processes where they are small."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial

from spdl.pipeline import PipelineBuilder

from rivals import BORROWED, CORES, Rival
from rivals.steps import Steps, make_batch, operators_for

_in_worker = {}


def rivals(work, cached):
    workers = [f"{count} threads" for count in (CORES, CORES + 1, 2 * CORES)]
    operators = operators_for(work, cached)
    if work.lengths is not None:
        workers = [f"{CORES} processes", f"{CORES + 1} processes", workers[0], workers[-1]]
        operators = ["spdl+torch", "spdl+numpy", *operators]
    elif not cached:
        operators = [*operators, "spdl"]
    axes = {"workers": workers, "prefetch": [2, 4]}
    customary = Rival("SPDL", batches, {"operators": operators, **axes})
    borrowed = Rival("SPDL+feedbench", partial(batches, operators="feedbench"), axes, BORROWED)
    return [customary] if cached else [customary, borrowed]


def batches(work, operators, workers, prefetch):
    count, kind = int(workers.split()[0]), workers.split()[1]
    builder, make = PipelineBuilder(), partial(make_batch, work, operators)
    builder.add_source(iter(Steps(work)))
    if kind == "threads":
        builder.pipe(make, concurrency=count)
    else:
        # The workload is sent once, and spare tasks keep a worker busy while its batch travels.
        pool = ProcessPoolExecutor(count, initializer=_keep, initargs=(make,))
        pool.submit(int).result()  # forks them before there are threads
        builder.pipe(_make_in_worker, concurrency=2 * count, executor=pool)
    pipeline = builder.add_sink(prefetch).build(
        num_threads=count, max_failures=0, use_thread_output_queue=True
    )
    pipeline.start()
    yield from pipeline


def _keep(make):
    _in_worker["make"] = make


def _make_in_worker(step):
    return _in_worker["make"](step)
