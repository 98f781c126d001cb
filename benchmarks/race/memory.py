"""Peak memory, uncached, of `fast` and of DataLoaders, each in a new process that imports torch.

Only one runs at a time, and this process must not have imported torch: PSS divides a library's
pages among all the processes that map it.
"""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from rivals import CORES, EPOCHS

import feedbench as fb
from feedbench.machine.memory import tree_bytes
from feedbench.workloads.workload import resized
from race.contender import rates_in_turns
from race.field import Field, installed, medians, note
from race.speed import SAMPLES

TARGET, AS_FAST = 0.5, 0.95
STEPS, QUIET_S, SAMPLE_S = 4, 0.3, 0.05


class Peak(NamedTuple):
    tree: int
    added: int  # by the loader
    with_queued: int  # with the shared memory that PSS misses

    def __str__(self):
        tree, added, with_queued = (round(size / 1e6) for size in self)
        return f"{tree} MB, {added} of them the loader's; {with_queued} with batches in transit"


def choices(name, data, batch_size, known):
    """For each DataLoader: its fastest setting, and the leanest that is as fast."""
    work, chosen = resized(fb.workload(name, data, batch_size), SAMPLES), []
    for rival in installed(["with_dataloader"], work, cached=False):
        base = known.get(rival.name) or {axis: each[0] for axis, each in rival.axes.items()}
        counts = [(workers, prefetch) for workers in (CORES, CORES + 1) for prefetch in (1, 2)]
        grid = [base | {"workers": workers, "prefetch": prefetch} for workers, prefetch in counts]
        with Field(work) as field:
            rates = medians(rates_in_turns(field.enter(rival, grid), 3, 0.3))
        if rates:
            best = max(rates, key=rates.get)
            leanest = next(each for each in rates if rates[each] >= AS_FAST * rates[best])
            chosen.append((rival.name, rival.group, best.setting, leanest.setting))
    return chosen


def against_dataloaders(name, data, chosen):
    own = _peak(name, data, None, {})
    note(f"{name} at batch {fb.workload(name, data).batch_size}, fast: {own}")
    verdicts = []
    for rival_name, group, best, leanest in chosen:
        theirs = _peak(name, data, rival_name, best)
        lean = theirs if leanest == best else _peak(name, data, rival_name, leanest)
        note(f"{rival_name}, fastest, {best}: {theirs}")
        note(f"{rival_name}, leanest as fast, {leanest}: {lean}")
        ratio = own.tree / theirs.tree
        figure = (
            f"{ratio:.2f}x (target {TARGET}); {own.added / theirs.added:.2f}x in what the loader "
            f"adds; {own.tree / lean.tree:.2f}x of the leanest"
        )
        verdicts.append((f"{name} memory, {group}", figure, ratio <= TARGET))
    return verdicts


def _peak(name, data, rival_name, setting):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        pid = process.submit(_start, name, data).result()
        before = tree = with_queued = tree_bytes(pid)
        reading = process.submit(_read, rival_name, setting)
        while not reading.done():
            now = tree_bytes(pid)
            tree, with_queued = max(tree, now), max(with_queued, _with_segments(pid))
            time.sleep(SAMPLE_S)
        reading.result()
    return Peak(tree, tree - before, with_queued)


_started = {}


def _start(name, data):
    import torch  # noqa: F401

    multiprocessing.set_start_method("fork", force=True)  # as in a script that was not spawned
    _started["work"] = resized(fb.workload(name, data), SAMPLES)
    return os.getpid()


def _read(rival_name, setting):
    """Flat out, and then held up as by a slow step, when a loader fills its queue."""
    work = _started["work"]
    if rival_name is None:
        loader = fb.pipelines.fast(work, epochs=EPOCHS, framework="torch")
    else:
        rivals = installed(["with_dataloader"], work, cached=False)
        loader = next(each for each in rivals if each.name == rival_name).build(work, **setting)
    batches = iter(loader)
    for step, batch in enumerate(islice(batches, STEPS + 1), 1):
        np.asarray(batch["x"]).max()  # maps every page, as a copy to the GPU would
        if step >= STEPS:
            _wait_until_quiet()


def _wait_until_quiet():
    spent = -1
    while (now := sum(sum(each.cpu_times()[:2]) for each in _tree(os.getpid()))) > spent + 0.03:
        spent = now
        time.sleep(QUIET_S)


def _with_segments(pid):
    """A batch in a DataLoader's queue is an open file that no process maps, so it is in no PSS."""
    private, segments = 0, {}
    with suppress(OSError, psutil.Error):
        for process in _tree(pid):
            folder = Path(f"/proc/{process.pid}")
            lines = (folder / "smaps_rollup").read_text().splitlines()[1:]
            kilobytes = {line.split(":")[0]: int(line.split()[1]) for line in lines}
            private += 1024 * (kilobytes["Pss"] - kilobytes["Pss_Shmem"])
            for file in (folder / "fd").iterdir():
                with suppress(OSError):
                    if file.readlink().is_relative_to("/dev/shm"):
                        status = file.stat()
                        segments[status.st_ino] = 512 * status.st_blocks
    return private + sum(segments.values())


def _tree(pid):
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]
