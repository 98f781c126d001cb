"""A ProfileResult as text."""

from rich.console import Console

from feedbench.report.profile.result import ProfileResult


def show(result: ProfileResult, console: Console) -> None:
    console.print(as_text(result), markup=False)


def as_text(result: ProfileResult) -> str:
    return "\n".join(f"{name}: {value}" for name, value in vars(result).items())
