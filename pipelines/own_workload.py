"""A workload of your own: sensor recordings of any length, one file each, and a PyTorch model.

feedbench compare --workload pipelines/own_workload.py:sensors --data recordings/

With no --data, it writes some recordings for itself.
"""

import atexit
import shutil
import tempfile
from pathlib import Path

import numpy as np

import feedbench as fb

WINDOW = 256


def sensors(data=None):
    files = sorted(Path(data or some_recordings()).glob("*/*.txt"))
    machines = sorted({file.parent.name for file in files})
    return fb.define_workload(
        "sensors",
        samples=files,
        labels=[machines.index(file.parent.name) for file in files],
        load=load,
        augment=augment,
        torch_model=model,
        batch_size=16,
        step_ms=8,
    )


def load(file):
    """The same each time, so that a cache can keep it."""
    readings = np.loadtxt(file, dtype=np.float32)
    return (readings - readings.mean(axis=0)) / readings.std(axis=0)


def augment(readings, random):
    """All randomness comes from `random`, so that every pipeline draws the same."""
    start = random.integers(len(readings) - WINDOW + 1)
    return readings[start : start + WINDOW].T * np.float32(random.uniform(0.8, 1.2))


def model():
    from torch import nn

    pooled = [nn.Conv1d(3, 16, 9), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten()]
    return nn.Sequential(*pooled, nn.Linear(16, 4))


def some_recordings():
    folder, random = Path(tempfile.mkdtemp()), np.random.default_rng(0)
    atexit.register(shutil.rmtree, folder)
    for number in range(320):
        file = folder / f"machine-{number % 4}" / f"{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        moments = np.arange(random.integers(WINDOW, 4 * WINDOW))[:, None]
        hum = np.sin(moments * (1 + number % 4) / 10 + [0, 1, 2])
        np.savetxt(file, hum + random.normal(0, 0.3, hum.shape), "%.3f")
    return folder
