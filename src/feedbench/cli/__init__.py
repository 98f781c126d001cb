"""The `feedbench` command: one thin file for each subcommand.

Each imports what it needs when it runs, so that help is quick.
"""

import sys
from typing import Annotated

import typer

from feedbench.cli import cache, ceiling, compare, data, diff, profile, report, trace, tune
from feedbench.cli.help import App
from feedbench.report import invocation

app = App(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command(epilog=compare.EXAMPLES)(compare.compare)
app.command(epilog=tune.EXAMPLES)(tune.tune)
app.command(epilog=ceiling.EXAMPLES)(ceiling.ceiling)
app.command(epilog=trace.EXAMPLES)(trace.trace)
app.command(epilog=profile.EXAMPLES, context_settings=profile.SETTINGS)(profile.profile)
app.command(epilog=report.EXAMPLES)(report.report)
app.command(epilog=diff.EXAMPLES)(diff.diff)
app.add_typer(cache.app, name="cache")
app.add_typer(data.app, name="data")


def _show_version(wanted: bool) -> None:
    if wanted:
        import importlib.metadata

        typer.echo(f"feedbench {importlib.metadata.version('feedbench')}")
        raise typer.Exit


@app.callback(epilog="Start with:\n\nfeedbench compare\n\nfeedbench profile -- python train.py")
def main(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Is your GPU waiting for data, why, and which input pipeline ends the wait?"""
    context.with_resource(invocation.typed(sys.argv[1:]))
