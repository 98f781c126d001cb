"""Lets the runner ask a pipeline how many bytes its cache holds, without wrapping the pipeline."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

_ATTRIBUTE = "_feedbench_cache_bytes"


def attach(pipeline: Any, meter: Callable[[], int]) -> None:
    setattr(pipeline, _ATTRIBUTE, meter)


def meter_of(pipeline: Any) -> Callable[[], int] | None:
    return getattr(pipeline, _ATTRIBUTE, None)


def folder_bytes(folder: Path) -> int:
    total = 0
    for file in folder.iterdir():
        with suppress(FileNotFoundError):  # the writer renames its files as it finishes
            total += file.stat().st_size
    return total
