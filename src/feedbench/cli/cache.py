"""Defines the flags of `feedbench cache`, and of its subcommands for caches on disk."""

from pathlib import Path
from time import monotonic
from typing import Annotated

import typer
from typer import Argument, Option

from feedbench import names
from feedbench.cli import common, options
from feedbench.cli.options import flag

_EXAMPLES = """
feedbench cache --workload speech --data train.csv --plot cache.png
feedbench cache --scenario after-repeat
feedbench cache --data train.csv --pipelines datasets,my_input.py:build
"""
Directory = Annotated[
    Path | None, flag("FOLDER", "The `directory` that the builder was given.", "feedbench's home")
]
_SUMMARY = "Run several epochs, and show how each cache grows, what it costs and what it saves."

app = typer.Typer(help=_SUMMARY, short_help=_SUMMARY, epilog=common.epilog(_EXAMPLES))


@app.callback(invoke_without_command=True)
@common.for_typer
@common.one_interrupt()
def cache(
    *,
    context: typer.Context,
    pipelines: Annotated[str | None, options.pipelines("tf.data with each cache and none")] = None,
    scenario: Annotated[
        str | None, flag("LIST", f"Run real mistakes too: {', '.join(names.SCENARIOS)}.")
    ] = None,
    workload: Annotated[str | None, options.workload("speech")] = None,
    data: options.Data = None,
    gpus: Annotated[str, options.gpus()] = "1",
    batch_size: options.BatchSize = None,
    each_row: options.RunOptions,
    epochs: Annotated[
        int, flag("N", "All of them, with the one that fills the cache.")
    ] = names.DEFAULT_CACHE_EPOCHS,
    repeats: Annotated[int, flag("N", "Runs of each row.")] = 1,
    keep: Annotated[bool, Option("--keep", help="Keep feedbench's finished disk caches.")] = False,
    reading: options.ReadOptions,
    json: options.Json = None,
    plot: Annotated[Path | None, flag("FILE", "Draw the curves, as .png, .svg or .pdf.")] = None,
) -> None:
    if context.invoked_subcommand:
        return
    began = monotonic()
    common.require_fork("cache")
    from feedbench.cli import running
    from feedbench.commands.cache import run
    from feedbench.commands.compare import request as requests
    from feedbench.report import files, formats

    if pipelines:
        requests.pipeline_specs(pipelines)  # before the data is read, which can be slow
    counts = options.gpu_counts(gpus)
    files.require_usable(json, "json", [data, reading.label_key])
    picture = formats.by_suffix(plot, formats.PICTURES) if plot else ""
    files.require_usable(plot, picture, [data, reading.label_key, json])
    work = reading.workload(workload, data, batch_size, default="speech")
    if plot and plot.expanduser().is_file():  # a sample may be a plot too, as a spectrogram is
        files.require_usable(plot, picture, work.source.files())
    request = run.growth_request(
        work, pipelines, scenario, epochs, gpus=counts, repeats=repeats, **vars(each_row)
    )
    watching = run.CacheRun(request, began, keep=keep)
    result = running.reported(watching, json, plot)
    raise typer.Exit(common.ROW_FAILED if watching.has_failed(result) else 0)


def inspect(
    prefix: Annotated[
        str, Argument(metavar="PREFIX", help="The path that was given to Dataset.cache.")
    ],
    json: options.Json = None,
) -> None:
    """Explain any tf.data cache on disk. It changes nothing."""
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
    common.require_fork("cache list")
    from feedbench.commands.cache import listing
    from feedbench.report import terminal

    terminal.print_unwrapped(listing.listed(directory))


def clear(
    caches: Annotated[
        list[str] | None,
        Argument(metavar="CACHE", help="As `cache list` shows them.", show_default="all"),
    ] = None,
    directory: Directory = None,
) -> None:
    """Remove disk caches and unpacked copies, unless they are in use. Nothing else is touched."""
    common.require_fork("cache clear")
    from feedbench.commands.cache import listing
    from feedbench.report import terminal

    terminal.print_unwrapped(listing.cleared(directory, caches))


common.add(app, inspect, "feedbench cache inspect /data/cache/train")
common.add(app, list_caches, "feedbench cache list --directory /data/cache", name="list")
common.add(app, clear, "feedbench cache clear")
