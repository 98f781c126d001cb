"""What feedbench itself costs: the idle time of the synthetic rows, and recording a step."""

import statistics
import tempfile
import time
from itertools import repeat
from pathlib import Path

import numpy as np
import tensorflow as tf
import torch
from targets import Targets

import feedbench as fb
from feedbench.commands.compare.jobs.observer import Observer
from feedbench.devices import loop
from feedbench.devices.emulated import Emulated
from feedbench.jobs.job import Heartbeat

STEPS = 20_000


def as_in_compare(batch):
    with tempfile.TemporaryDirectory() as folder:
        observer = Observer([], 1000, Heartbeat.of(Path(folder)))
        loop.record(loop.eager_steps([repeat(batch, STEPS)]), Emulated(step_ms=0), observer)


def as_in_measure(batch):
    fb.measure(repeat(batch, STEPS), step_ms=0)


def microseconds_a_step(record, batch):
    times = []
    for _ in range(5):
        began = time.perf_counter()
        record(batch)
        times.append(time.perf_counter() - began)
    return statistics.median(times) / STEPS * 1e6


def main():
    targets = Targets()
    result = fb.compare(fb.workload("fcn5"), ["datasets", "dataloader"], gpus=4, step_ms=15)
    for row in result.rows:
        if row.pipeline == "synthetic":
            name = f"synthetic {row.framework} on {row.gpus}"
            targets.report(name, f"{row.idle_fraction:.1%} idle", row.idle_fraction <= 0.05)

    ids = np.arange(1024)
    for name, column in {"TensorFlow": tf.constant(ids), "PyTorch": torch.tensor(ids)}.items():
        for where, record in {"compare": as_in_compare, "measure": as_in_measure}.items():
            cost = microseconds_a_step(record, {"id": column})
            targets.report(f"recording {name} in {where}", f"{cost:.1f} us a step", cost < 20)
    targets.exit()


if __name__ == "__main__":
    main()
