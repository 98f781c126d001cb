"""Parses pipelines as users name them: `dataloader:workers=0`, or `my_file.py:my_builder`."""

import ast
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from feedbench import names
from feedbench.errors import BadFunction, FeedbenchError, unknown_name
from feedbench.pipelines._settings import DECLARED, Settings, Stock
from feedbench.workloads import users_file
from feedbench.workloads.workload import Workload

_KEYWORDS = ("rank", "world", "shuffle", "first_epoch", "epochs")
STOCK = {name: DECLARED[name] for name in names.PIPELINES}
DEFAULT = tuple(name for name, stock in STOCK.items() if not stock.uses_servers)


@dataclass(frozen=True, eq=False)
class PipelineSpec:
    """A stock pipeline or a user's builder, with the settings that were given for it."""

    label: str  # as typed
    name: str  # of the stock pipeline, or of the function in `file`
    settings: dict[str, Any]
    file: Path | None = None

    @property
    def stock(self) -> Stock | None:
        return None if self.file else STOCK[self.name]

    def misfit(self, work: Workload) -> str | None:
        """Returns why the pipeline does not apply to a workload, or None if it does."""
        if not (stock := self.stock):
            return None
        return stock.misfit(work) or stock.settings(**self.settings).misfit(work)

    def resolved_settings(self, work: Workload, world: int) -> Settings | None:
        return self.stock.settings(**self.settings).resolved(work, world) if self.stock else None

    def load(self) -> Callable[..., Any]:
        """Returns the builder with its settings bound. It runs a user's file, so use a child."""
        builder = self.stock.builder if self.stock else self.users_function()
        try:
            inspect.signature(builder).bind(None, **dict.fromkeys(_KEYWORDS), **self.settings)
        except TypeError as error:
            raise BadFunction(
                f"{self.label} cannot be called as a builder: {error}. It must take the workload, "
                f"the keywords {', '.join(_KEYWORDS)}, and any settings given after it."
            ) from error
        return lambda work, **keywords: builder(work, **keywords, **self.settings)

    def users_function(self) -> Callable[..., Any]:
        assert self.file is not None
        return users_file.function_in(self.file, self.name)


def parse(text: object) -> PipelineSpec:
    if not isinstance(text, str):
        raise FeedbenchError(
            f"Name each pipeline with a string, not {text!r}. Builders run in other processes, "
            "so give your own as 'path/to/file.py:function'."
        )
    label = text.strip()
    if users := re.fullmatch(r"(.+?\.py)(?::(.*))?", label):
        name, *settings = _split(users[2] or "")
        file = users_file.checked_path(users[1], name, "builder")
        return PipelineSpec(label, name, _settings(label, settings), file)
    name, *parts = _split(label)
    if name not in STOCK:
        raise unknown_name("pipeline", name, [*STOCK, "FILE.py:FUNCTION"])
    given, known = _settings(label, parts), [field.name for field in fields(STOCK[name].settings)]
    if unknown := [key for key in given if key not in known]:
        raise unknown_name(f"{name} setting", unknown[0], known)
    try:
        STOCK[name].settings(**given)
    except FeedbenchError as error:
        raise FeedbenchError(f"In '{label}': {error}") from error
    return PipelineSpec(label, name, given)


def _split(text: str) -> list[str]:
    """Splits at each colon, except that an address runs on to the next setting."""
    parts: list[str] = []
    for piece in text.split(":"):
        if parts and "=" not in piece and re.match(r"\s*address\s*=", parts[-1]):
            parts[-1] += f":{piece}"
        else:
            parts.append(piece)
    return parts


def _settings(label: str, parts: list[str]) -> dict[str, Any]:
    settings = {}
    for part in parts:
        key, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals or not key.isidentifier() or key in settings or key in _KEYWORDS:
            raise FeedbenchError(
                f"Cannot use '{part}' in '{label}'. Write each of the pipeline's own settings "
                "once, as in dataloader:workers=2:prefetch=4."
            )
        try:
            settings[key] = ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
        except (ValueError, SyntaxError):
            settings[key] = value
    return settings
