"""Where one core's time goes as `fast` makes an image, and how much of it holds the GIL.

    python benchmarks/jpeg_limit.py PHOTOS

The time with the GIL is that of a whole pass in which each call that releases it returns at once.
So it includes the thread pool, the draws and the batches.
"""

import os
import statistics
import sys
import time
from contextlib import ExitStack
from functools import partial
from unittest import mock

import simplejpeg
from targets import Targets

import feedbench as fb
from feedbench.data.kernel import native
from feedbench.workloads.workload import resized

TURNS, SAMPLES, MOST_WITH_THE_GIL = 7, 1600, 0.02
WITHOUT_THE_GIL = {
    "the kernel": (native, "render"),
    "other JPEGs": (simplejpeg, "decode_jpeg"),
    "reading": (os, "pread"),
}


def recorded(run):
    """Returns the arguments and the result of each call that releases the GIL, by stage."""

    def record(stage, function, *arguments, **keywords):
        call = partial(function, *arguments, **keywords)
        calls[stage].append((call, result := call()))
        return result

    calls = {stage: [] for stage in WITHOUT_THE_GIL}
    with ExitStack() as patches:
        for stage, (module, name) in WITHOUT_THE_GIL.items():
            spy = partial(record, stage, getattr(module, name))
            patches.enter_context(mock.patch.object(module, name, spy))
        run()
    return calls


def replayed(run, calls):
    """Runs it again, with each of those calls giving its recorded result at once."""

    def replay(results, *_, **__):
        return next(results)

    with ExitStack() as patches:
        for stage, (module, name) in WITHOUT_THE_GIL.items():
            results = iter([result for _, result in calls[stage]])
            patches.enter_context(mock.patch.object(module, name, partial(replay, results)))
        return seconds(run)


def seconds(*calls):
    began = time.process_time()
    for call in calls:
        call()
    return time.process_time() - began


def one_pass(loader):
    loader.set_epoch(0)
    for _ in loader:
        pass


def main(photos):
    targets = Targets()
    for name in ("resnet50", "alexnet"):
        work = resized(fb.workload(name, photos), SAMPLES)
        run = partial(one_pass, fb.pipelines.fast(work, threads=1))
        calls, turns = recorded(run), []
        stages = {stage: [call for call, _ in calls[stage]] for stage in [*calls][:2]}
        for _ in range(TURNS):
            alone = (seconds(*each) for each in stages.values())
            turns.append([seconds(run), replayed(run, calls), *alone])
        with_gil, *shares = (statistics.median(t[at] / t[0] for t in turns) for at in range(1, 4))
        samples = len(calls["reading"])
        split = ", ".join(f"{stage} {part:.0%}" for stage, part in zip(stages, shares, strict=True))
        each_ms = 1000 * statistics.median(turn[0] for turn in turns) / samples
        print(f"     {name}: {each_ms:.2f} ms an image: {split}")
        targets.report(
            f"{name}, share with the GIL", f"{with_gil:.1%}", with_gil < MOST_WITH_THE_GIL
        )
    targets.exit()


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
