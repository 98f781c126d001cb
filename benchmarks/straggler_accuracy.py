"""Is a planted slow loader named, and is the other replica's wait what the delay must cause?

It also shows what keeping two replicas in step costs, in each way of running them.
"""

import sys
import tempfile
from pathlib import Path

from targets import Targets

import feedbench as fb

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from nodes import two_nodes

STEP_MS, BATCH, DELAYS_MS = 15, 4, (0, 5, 30)
TOLERANCE, LARGEST_FLOOR = 0.02, 0.05
NAMES = [f"{Path(__file__).with_name('planted.py')}:straggling:ms={ms}" for ms in DELAYS_MS]


def on_one_host(framework, data):
    work = fb.workload("fcn5", data, BATCH)
    return fb.compare(work, NAMES, gpus=2, step_ms=STEP_MS, repeats=1, framework=framework)


def on_two_nodes(engine, data):
    options = ["--data", data, "--batch-size", BATCH, "--step-ms", STEP_MS, "--repeats", 1]
    with two_nodes(engine, data, *options, "--pipelines", ",".join(NAMES)) as nodes:
        for node in nodes:
            node.wait()
    return fb.Result.load(data / "0.json")


def judge(targets, way, result):
    plain, *planted, synthetic = (row for row in result.rows if row.gpus == 2)
    floor = synthetic.idle_fraction
    targets.report(f"{way}: synthetic", f"idle {floor:.1%}", floor <= LARGEST_FLOOR)
    targets.report(f"{way}: nothing planted", f"straggler {plain.straggler}", not plain.straggler)
    for ms, row in zip(DELAYS_MS[1:], planted, strict=True):
        truth = ms / (ms + STEP_MS / (1 - plain.idle_fraction))
        waited, named = row.replicas[0]["replica_wait_fraction"], row.straggler or {"ranks": []}
        targets.report(
            f"{way}: {ms} ms on rank 1",
            f"named {named['ranks']}  rank 0 waits {waited:.1%}  truth {truth:.1%}",
            named["ranks"] == [1] and abs(waited - truth) <= TOLERANCE,
        )


def main():
    from feedbench.data import generated

    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        generated.write_digits(data := Path(folder), count=400)
        judge(targets, "processes", on_one_host("torch", data))
        judge(targets, "towers", on_one_host("tensorflow", data))
        for engine in ("torchrun", "multi-worker"):
            judge(targets, engine, on_two_nodes(engine, data))
    targets.exit()


if __name__ == "__main__":
    main()
