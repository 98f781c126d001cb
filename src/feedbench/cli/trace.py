"""Defines the flags of `feedbench trace`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from feedbench.cli import options

EXAMPLES = """
feedbench trace trace.json.gz
feedbench trace traces-of-all-ranks/ --json idle.json
feedbench trace tensorflow-logdir/ --every-step
feedbench trace report.sqlite
"""


def trace(
    path: Annotated[
        Path,
        Argument(
            metavar="PATH",
            help="PyTorch's .json or .json.gz, TensorFlow's or JAX's .xplane.pb, the .sqlite "
            "export of Nsight Systems, or a folder of them.",
        ),
    ],
    every_step: Annotated[
        bool, Option("--every-step", help="Show every step, not only the idlest.")
    ] = False,
    json: options.Json = None,
) -> None:
    """Read a profiler trace, and show when each GPU was idle and why. It needs no GPU."""
    from feedbench.commands.trace import run
    from feedbench.report import files, terminal
    from feedbench.traces import load

    files.require_usable(json, "json", [path])
    result = run.result(path, load.load(path))
    if json:
        result.save(json)
    terminal.show(result.page(brief=True, every_step=every_step))
