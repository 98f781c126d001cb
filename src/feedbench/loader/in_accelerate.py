"""Keeps a loader's speed through Accelerate's `prepare`, which builds a stock one in its place."""

import functools
import sys
from typing import Any

from torch.utils import data


def install(kind: type[Any]) -> None:
    """Makes Accelerate, if it has been imported, give back a loader of this kind for one."""
    for name in ("accelerate.accelerator", "accelerate.data_loader"):
        module: Any = sys.modules.get(name)
        prepare = getattr(module, "prepare_data_loader", None)
        if prepare and not hasattr(prepare, "keeps"):
            module.prepare_data_loader = _keeping(kind, prepare)


def _keeping(kind: type[Any], prepare: Any) -> Any:
    @functools.wraps(prepare)
    def prepare_and_keep(dataloader: Any, *arguments: Any, **keywords: Any) -> Any:
        prepared = prepare(dataloader, *arguments, **keywords)
        inside: Any = getattr(prepared, "base_dataloader", None)
        if isinstance(dataloader, kind) and type(inside) is data.DataLoader:
            inside.__class__ = kind
            inside._begin(dataloader.cache)
        return prepared

    prepare_and_keep.keeps = kind  # type: ignore[attr-defined]
    return prepare_and_keep
