"""Runs `feedbench ceiling`, and builds rows as if it had."""

import os
import subprocess
import sys

from faults import PATIENCE_S

from feedbench.commands.ceiling import step_from
from feedbench.commands.ceiling.rows import CeilingRow

COLD = [sys.executable, "-m", "feedbench"]


def command(folder, options, start):
    return [*start, "ceiling", *options.split(), "--json", folder / "ceiling.json"]


def ran(folder, options, start=COLD, **environment):
    done = subprocess.run(
        command(folder, options, start),
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        env=os.environ | environment,
    )
    return done, step_from.load(folder / "ceiling.json")


def built(device, batch_size, ms, framework="torch", **others):
    on_cuda = device.startswith("cuda")
    place = ("char-rnn", [50], framework, device, batch_size, "tf32" if on_cuda else "float32")
    name = "Xeon" if device == "cpu" else "K80"
    return CeilingRow(*place, status="ok", device_name=name, total_ms=ms, **others)
