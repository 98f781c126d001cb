"""`feedbench profile`."""

import typer

from feedbench.cli import options


def profile(command: list[str], json: options.Json = None) -> None:
    from feedbench.runner.profile.command import profile_command

    result = profile_command(command)
    if json:
        result.save(json)
    print(result)
    raise typer.Exit(result.exit_status or 0)
