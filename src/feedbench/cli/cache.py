"""`feedbench cache`, and its subcommands for caches on disk."""

from collections.abc import Iterable
from pathlib import Path
from time import monotonic
from typing import Annotated

import typer
from typer import Argument, Option

from feedbench import names
from feedbench.cli import common, options
from feedbench.report.printable import plain

_EXAMPLES = """
feedbench cache --workload speech --data train.csv --plot cache.png
feedbench cache --scenario after-repeat
feedbench cache --data train.csv --pipelines datasets,my_input.py:build
"""
Directory = Annotated[
    Path | None,
    Option(
        metavar="FOLDER",
        help="The `directory` that the builder was given.",
        show_default="feedbench's home",
    ),
]

_SUMMARY = "Run several epochs, and show how each cache grows, what it costs and what it saves."

app = typer.Typer(help=_SUMMARY, short_help=_SUMMARY, epilog=common.epilog(_EXAMPLES))


@app.callback(invoke_without_command=True)
def cache(
    context: typer.Context,
    pipelines: Annotated[
        str | None,
        Option(
            metavar="LIST", help=options.PIPELINES, show_default="tf.data with each cache and none"
        ),
    ] = None,
    scenario: Annotated[
        str | None,
        Option(metavar="LIST", help=f"Run real mistakes too: {', '.join(names.SCENARIOS)}."),
    ] = None,
    workload: Annotated[
        str | None,
        Option(metavar="NAME", help=options.WORKLOAD, show_default="what fits --data, or speech"),
    ] = None,
    data: options.Data = None,
    gpus: options.Gpus = "1",
    device: options.Device = None,
    step_ms: options.StepMs = None,
    batch_size: options.BatchSize = None,
    epochs: Annotated[
        int, Option(metavar="N", help="All of them, with the one that fills the cache.")
    ] = names.DEFAULT_CACHE_EPOCHS,
    repeats: Annotated[int, Option(metavar="N", help="Runs of each row.")] = 1,
    budget: options.Budget = None,
    timeout: options.Timeout = names.DEFAULT_TIMEOUT_S,
    tile: options.Tile = True,
    in_flight: options.InFlight = 1,
    keep: Annotated[bool, Option("--keep", help="Keep feedbench's finished disk caches.")] = False,
    sequence_length: options.SequenceLength = None,
    cold: options.Cold = False,
    skip_bad: options.SkipBad = False,
    format: options.Format = None,
    sample_key: options.SampleKey = None,
    label_key: options.LabelKey = None,
    encoding: options.Encoding = None,
    image_shape: options.ImageShape = None,
    json: options.Json = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the curves, as .png, .svg or .pdf.")
    ] = None,
) -> None:
    if context.invoked_subcommand:
        return
    began = monotonic()
    with common.plain_errors(), common.one_interrupt():
        common.require_fork("cache")
        from feedbench.cli import reading
        from feedbench.cli.running import run_and_report
        from feedbench.commands.cache import run
        from feedbench.commands.compare import request as requests
        from feedbench.report import files, formats

        if pipelines:
            requests.pipeline_specs(pipelines)  # before the data is read, which can be slow
        hints = options.hints(format, sample_key, label_key, encoding, image_shape)
        counts = options.gpu_counts(gpus)
        files.require_usable(json, "json", [data, label_key])
        picture = formats.by_suffix(plot, formats.PICTURES) if plot else ""
        files.require_usable(plot, picture, [data, label_key, json])
        work = reading.workload(
            workload, "speech", data, batch_size, sequence_length, hints, skip_bad
        )
        if plot and plot.expanduser().is_file():  # a sample may be a plot too, as a spectrogram is
            files.require_usable(plot, picture, work.source.files())
        request = run.growth_request(
            work,
            pipelines,
            scenario,
            epochs,
            gpus=counts,
            device=device,
            step_ms=step_ms,
            repeats=repeats,
            budget_s=budget,
            timeout_s=timeout,
            tile=tile,
            in_flight=in_flight,
            cold=cold,
        )
        raise typer.Exit(run_and_report(run.Growth(request, began, keep=keep), json, plot))


def inspect(
    prefix: Annotated[
        str, Argument(metavar="PREFIX", help="The path that was given to Dataset.cache.")
    ],
    json: options.Json = None,
) -> None:
    """Explain any tf.data cache on disk. It changes nothing."""
    with common.plain_errors():
        common.require_fork("cache inspect")
        from feedbench.cache.inspection import inspect_cache
        from feedbench.report import files, terminal

        found = inspect_cache(prefix)
        own = [each.path for part in (found.files, found.leftovers, found.locks) for each in part]
        files.require_usable(json, "json", own)
        terminal.show(found.page(brief=True))
        if json:
            found.save(json)


def list_caches(directory: Directory = None) -> None:
    """List the disk caches that feedbench wrote, and its unpacked copies of your data."""
    with common.plain_errors():
        common.require_fork("cache list")
        from feedbench.commands.cache import listing

        _print(listing.listed(directory))


def clear(
    caches: Annotated[
        list[str] | None,
        Argument(metavar="CACHE", help="As `cache list` shows them.", show_default="all"),
    ] = None,
    directory: Directory = None,
) -> None:
    """Remove disk caches and unpacked copies, unless they are in use. Nothing else is touched."""
    with common.plain_errors():
        common.require_fork("cache clear")
        from feedbench.commands.cache import listing

        _print(listing.cleared(directory, caches))


def _print(lines: Iterable[str]) -> None:
    from feedbench.report.terminal import print_unwrapped, results_console

    print_unwrapped(results_console(), "\n".join(map(plain, lines)))


common.add(app, inspect, "feedbench cache inspect /data/cache/train")
common.add(app, list_caches, "feedbench cache list --directory /data/cache", name="list")
common.add(app, clear, "feedbench cache clear")
