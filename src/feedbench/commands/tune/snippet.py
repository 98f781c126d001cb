"""Writes the code that a user pastes to get a setting."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from feedbench.commands.tune.jobs.users_loader import CLASSES, FAST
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


def for_loader(setting: Setting, kept: Iterable[str], *, is_prepared: bool = False) -> str:
    """Returns the code for a new DataLoader, which takes the `kept` arguments from the old one."""
    name = setting.builder if setting.builder == FAST else setting.builder.removeprefix("fb.")
    imports = f"from {CLASSES[setting.builder]} import {name}"
    lines = ["import feedbench as fb" if name == FAST else imports, ""]
    if is_prepared:
        lines.append("# Accelerate's wrapper stays. Preparing it again would split its data twice.")
    same = [f"{each}=loader.{each}" for each in kept]
    made = f"loader{'.base_dataloader' * is_prepared} = {name}"
    return "\n".join([*lines, _call(made, ["loader.dataset", *same, *_keywords(setting.keywords)])])


def for_trainer(setting: Setting, kept: Iterable[str]) -> str:
    """Returns the code for transformers' Trainer, in its own options if it has them."""
    if setting.builder.startswith("fb."):
        code = for_loader(setting, kept, is_prepared=True)
        return f"{code}\ntrainer.get_train_dataloader = lambda: loader"
    usual = {"num_workers": 0, "prefetch_factor": None, "persistent_workers": False}
    options = {**usual, **setting.keywords}.items()
    return "\n".join(f"trainer.args.dataloader_{name} = {value}" for name, value in options)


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
