"""Writes the code that a user pastes to get a setting."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from feedbench.commands.tune.search import Setting

_WIDTH = 96


def for_pipeline(setting: Setting, gpus: int, made_by: Mapping[str, Any] | None) -> str:
    lines = ["import feedbench as fb", ""]
    if made_by:
        given = {key: value for key, value in made_by.items() if value not in (None, False)}
        lines.append(_call("work = fb.workload", [_literal(given.pop("name")), *_keywords(given)]))
    lines.append("epochs = 2  # all of yours: one pass prefetches across their ends")
    if gpus > 1:
        lines.append("# A launcher gives each rank its share. With none, pass rank and world.")
    arguments = ["work", "epochs=epochs", *_keywords(setting.keywords)]
    return "\n".join([*lines, _call(f"batches = fb.pipelines.{setting.builder}", arguments)])


def for_loader(setting: Setting, kept: Iterable[str]) -> str:
    """Returns the code for a new DataLoader, which takes the `kept` arguments from the old one."""
    same = [f"{name}=loader.{name}" for name in kept]
    call = _call("loader = DataLoader", ["loader.dataset", *same, *_keywords(setting.keywords)])
    return f"from torch.utils.data import DataLoader\n\n{call}"


def _call(function: str, arguments: list[str]) -> str:
    if len(line := f"{function}({', '.join(arguments)})") <= _WIDTH:
        return line
    return "\n".join([f"{function}(", *(f"    {each}," for each in arguments), ")"])


def _keywords(values: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_literal(value)}" for name, value in values.items()]


def _literal(value: Any) -> str:
    text = repr(os.fspath(value) if isinstance(value, os.PathLike) else value)
    is_plain_text = text.startswith("'") and '"' not in text
    return f'"{text[1:-1]}"' if is_plain_text else text
