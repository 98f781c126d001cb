"""Defines the base of every command's result, and the list of their kinds."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

import msgspec

from feedbench.report import (
    csv,
    drawing,
    files,
    formats,
    html,
    invocation,
    masking,
    stored,
    terminal,
)
from feedbench.report.finding import Finding
from feedbench.report.page import Page, Record, plain_keys

# For each command, the class of its result and the function that makes a Page of one. They are
# named and not imported, since they build on this module, and opening one need not load the rest.
KINDS = {
    "compare": ("commands.compare.result:Result", "commands.compare.page:page"),
    "cache": ("commands.compare.result:Result", "commands.cache.page:page"),
    "cache inspect": ("cache.inspection:Inspection", "commands.cache.inspect_page:page"),
    "ceiling": ("commands.ceiling.result:CeilingResult", "commands.ceiling.page:page"),
    "data info": ("commands.data.info.result:DataResult", "commands.data.info.page:page"),
    "profile": ("commands.profile.result:ProfileResult", "commands.profile.page:page"),
    "trace": ("commands.trace.result:TraceResult", "commands.trace.page:page"),
    "tune": ("commands.tune.result:Tuning", "commands.tune.page:page"),
    "tune --": (
        "commands.tune.script.result:ScriptTuning",
        "commands.tune.script.page:page",
    ),
}


@dataclass(kw_only=True, repr=False)
class BaseResult:
    """One run of a command. Its attributes are the keys of its JSON file."""

    FINDING_KEYS: ClassVar[tuple[str, ...]] = ()  # beside the code, the evidence and the fix

    command: str
    command_line: list[str] | None = field(default_factory=invocation.command_line)

    def page(self, *, brief: bool = False, **options: bool) -> Page:
        """Returns its report, with no secrets. A `brief` one is what a terminal shows unasked."""
        draw: Callable[..., Page] = resolve_name(f"feedbench.{KINDS[self.command][1]}")
        return draw(masking.of_result(self), brief=brief, **options)

    def record(self) -> Record:
        """Returns its own keys that fit in a cell, and then its command."""
        own = {key: value for key, value in vars(self).items() if not key.startswith("command")}
        return plain_keys(own | vars(self))

    def __str__(self) -> str:
        return terminal.as_text(self.page(brief=True)).rstrip("\n")

    def _repr_html_(self) -> str:
        return html.for_notebook(self.page())

    def plot(self, path: files.Named | None = None) -> Any:
        """Returns its charts as a Matplotlib figure, and saves them at `path` if that is given."""
        if path is None:
            return drawing.picture(self.page())
        files.require_usable(path, format := formats.by_suffix(Path(path), formats.PICTURES))
        figure = drawing.picture(self.page())
        files.write_whole(path, format, drawing.encoded(figure, format))
        return figure

    def to_dataframe(self) -> Any:
        """Returns its rows in pandas, with the columns of `feedbench report --format csv`."""
        return csv.as_dataframe(self.page())

    def save(self, path: files.Named) -> None:
        """Writes it as JSON, whole or not at all. It replaces only a result or an empty file."""
        kept = ("code", "evidence", "fix", *self.FINDING_KEYS)

        def keys_of(value: object) -> dict[str, Any]:
            if not isinstance(value, Finding):
                return vars(value)
            return {key: value[key] for key in (*kept, *["cause"] * bool(value.cause))}

        keys = {"schema": stored.SCHEMA, **vars(masking.of_result(self))}
        text = json.dumps(keys, indent=1, allow_nan=False, default=keys_of)
        files.write_whole(path, "json", f"{text}\n".encode())

    @classmethod
    def load(cls, path: files.Named) -> Self:
        """Opens a file from any release so far, and refuses one that is damaged."""
        result = cls.read(path)
        with stored.damage_named(path):
            result.page()  # a nested value of the wrong kind fails here, and not in the caller
        return result

    @classmethod
    def read(
        cls, path: files.Named, way_on: str = "Open it with `feedbench report`, or json.load"
    ) -> Self:
        """Opens a file without making its Page, so use the result within `stored.damage_named`.

        `way_on` ends the error for a file of another class.
        """
        keys = stored.read(path, KINDS)
        kind = resolve_name(f"feedbench.{KINDS[keys['command']][0]}")
        if not issubclass(kind, cls):
            cause = f"it is a result of `feedbench {keys['command']}`. {way_on}"
            raise stored.unreadable(path, cause)
        with stored.damage_named(path):
            result: Self = msgspec.convert({"command_line": None, **keys}, kind)
            return masking.of_result(result)  # an earlier release stored secrets
