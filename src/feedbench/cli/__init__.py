"""Defines the `feedbench` command, with a file of flags for each subcommand.

Each imports what it needs when it runs, so that help is quick.
"""

import sys
from typing import Annotated

import typer

from feedbench.cli import cache, ceiling, common, compare, data, diff, profile, report, trace, tune
from feedbench.report import invocation

_START = "feedbench compare\nfeedbench profile -- python train.py"

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's help cuts the names of options short in a narrow terminal
    context_settings={"max_content_width": 100},
)
common.add(app, compare.compare, compare.EXAMPLES)
common.add(app, tune.tune, tune.EXAMPLES, context_settings=tune.SETTINGS)
common.add(app, ceiling.ceiling, ceiling.EXAMPLES)
common.add(app, trace.trace, trace.EXAMPLES)
common.add(app, profile.profile, profile.EXAMPLES, context_settings=profile.SETTINGS)
common.add(app, report.report, report.EXAMPLES)
common.add(app, diff.diff, diff.EXAMPLES)
app.add_typer(cache.app, name="cache")
app.add_typer(data.app, name="data")


def _show_version(wanted: bool) -> None:
    if wanted:
        import importlib.metadata

        typer.echo(f"feedbench {importlib.metadata.version('feedbench')}")
        raise typer.Exit


@app.callback(epilog=common.epilog(_START))
def main(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Is your GPU waiting for data, why, and which input pipeline ends the wait?"""
    context.with_resource(invocation.typed(sys.argv[1:]))
