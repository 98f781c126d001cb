"""`feedbench trace`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from feedbench.cli import common, options
from feedbench.errors import FeedbenchError

EXAMPLES = """Examples:

feedbench trace trace.json.gz

feedbench trace traces-of-all-ranks/ --json idle.json

feedbench trace tensorflow-logdir/ --every-step
"""


def trace(
    path: Annotated[
        Path,
        Argument(
            help="PyTorch's .json or .json.gz, TensorFlow's .xplane.pb, or a folder of them.",
            show_default=False,
        ),
    ],
    every_step: Annotated[
        bool, Option("--every-step", help="Show every step, not only the idlest.")
    ] = False,
    json: options.Json = None,
) -> None:
    """Read a profiler trace, and show when each GPU was idle and why. It needs no GPU."""
    with common.plain_errors():
        from feedbench.capture import traces
        from feedbench.report import files, trace_figures, trace_terminal
        from feedbench.report.console import results_console

        if json:
            files.require_writable(json)
        reading = traces.load(path)
        if json and json.exists():
            read = [path / name for name in reading.files] if path.is_dir() else [path]
            if any(map(json.samefile, read)):
                raise FeedbenchError(f"--json would overwrite the trace {json}. Name another file.")
        result = trace_figures.result(path, reading)
        if json:
            result.save(json)
        trace_terminal.show(result, results_console(), every_step=every_step)
