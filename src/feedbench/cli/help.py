"""The layout of `--help`. Typer's own cuts names short in a narrow terminal, and shows types."""

import inspect
from collections.abc import Iterator
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from feedbench.wrapping import stdout_width, wrapped

_NARROWEST = 30
_LONGEST_NAME = 24  # of those that have their text beside them
_LEAST_TEXT = 40


class _Layout:
    def collect_usage_pieces(self: Any, ctx: Any) -> list[str]:
        arguments = [_name(each) for each in self.params if each.param_type_name == "argument"]
        if getattr(self, "commands", None):
            arguments.append("[COMMAND]" if self.invoke_without_command else "COMMAND")
        return ["[OPTIONS]", *arguments]

    def format_help(self: Any, ctx: Any, formatter: Any) -> None:
        width = max(_NARROWEST, stdout_width())
        usage = " ".join(["Usage:", ctx.command_path, *self.collect_usage_pieces(ctx)])
        parts = [wrapped(usage, width, rest="  ")]
        parts += [wrapped(each, width) for each in _paragraphs(self.help)]
        parts += [_section(title, rows, width) for title, rows in _sections(self, ctx).items()]
        parts.append("\n".join(_examples(self.epilog, width)))
        formatter.write("\n\n".join(filter(None, parts)))


class _Command(_Layout, TyperCommand):
    pass


class _Group(_Layout, TyperGroup):
    pass


class App(typer.Typer):
    """An epilog is a heading, a colon, and example commands with blank lines between them."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(cls=_Group, rich_markup_mode=None, **settings)

    def command(self, name: str | None = None, **settings: Any) -> Any:
        return super().command(name, cls=_Command, **settings)


def _sections(command: Any, ctx: Any) -> dict[str, list[tuple[str, str]]]:
    sections: dict[str, list[tuple[str, str]]] = {"Commands": [], "Arguments": [], "Options": []}
    for name, each in getattr(command, "commands", {}).items():
        sections["Commands"].append((name, _paragraphs(each.help)[0]))
    for each in command.get_params(ctx):
        kind = "Arguments" if each.param_type_name == "argument" else "Options"
        title = getattr(each, "rich_help_panel", None) or kind
        sections.setdefault(title, []).append((_name(each), _about(each)))
    return {title: rows for title, rows in sections.items() if rows}


def _name(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = parameter.name.upper() + ("" if parameter.nargs == 1 else "...")
        return str(parameter.metavar or (name if parameter.required else f"[{name}]"))
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    if parameter.is_flag:
        return flags
    is_count = isinstance(parameter.default, int)
    value = "N" if is_count else parameter.name.rpartition("_")[2].upper()
    return f"{flags} {parameter.metavar or value}"


def _about(parameter: Any) -> str:
    default = parameter.show_default
    if not isinstance(default, str):
        default = parameter.default if default else None
    if isinstance(default, bool):
        default = parameter.opts[0] if default else None
    return f"{parameter.help or ''}{'' if default is None else f' Default: {default}.'}".strip()


def _section(title: str, rows: list[tuple[str, str]], width: int) -> str:
    longest = min(_LONGEST_NAME, max(len(name) for name, _ in rows))
    indent = longest + 4 if width - longest - 4 >= _LEAST_TEXT else 6
    lines = [f"{title}:"]
    for name, about in rows:
        start = f"  {name}  "
        if len(start) > indent:
            lines.append(wrapped(name, width, "  ", "  "))
            start = ""
        lines.append(wrapped(about, width, start.ljust(indent), " " * indent))
    return "\n".join(lines)


def _examples(epilog: str | None, width: int) -> Iterator[str]:
    heading, _, commands = (epilog or "").partition(":")
    if commands:
        yield f"{heading}:"
    for command in _paragraphs(commands):
        # With a backslash, a long one can still be pasted.
        yield wrapped(command, width - 2, "  ", "    ").replace("\n", " \\\n")


def _paragraphs(text: str | None) -> list[str]:
    return [" ".join(each.split()) for each in inspect.cleandoc(text or "").split("\n\n") if each]
