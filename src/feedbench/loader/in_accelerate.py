"""Keeps a loader's speed and cache through Accelerate, which builds a stock one in its place."""

import functools
import sys
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any

from feedbench.probe.imports import ImportWatch

_MODULE = "accelerate.data_loader"
_REBUILDERS = ("prepare_data_loader", "skip_first_batches")
_TORCHDATA = "torchdata.stateful_dataloader"


def install(kind: type[Any]) -> None:
    """Makes Accelerate, now or once it is imported, give back a loader of this kind for one."""
    ImportWatch([_MODULE], lambda _: _wrap_rebuilders(kind))


def _wrap_rebuilders(kind: type[Any]) -> None:
    for name in _REBUILDERS:
        if rebuild := getattr(sys.modules[_MODULE], name, None):
            keeping = _keeping(kind, rebuild)
            for module in list(sys.modules.values()):  # any may have imported it by name
                if issubclass(type(module), type(sys)):
                    names = object.__getattribute__(module, "__dict__")  # wakes no lazy module
                    if names.get(name) is rebuild:
                        names[name] = keeping


def _keeping(kind: Any, rebuild: Any) -> Any:
    @functools.wraps(rebuild)
    def rebuild_in_kind(dataloader: Any, *arguments: Any, **keywords: Any) -> Any:
        with ExitStack() as undo:

            def build_with(module: str, name: str, ours: Any) -> None:
                names = vars(sys.modules[module])
                undo.callback(names.update, {name: names[name]})
                names[name] = functools.partial(ours, cache=dataloader.cache)

            if isinstance(dataloader, kind):  # as is one that Accelerate has made from one
                build_with(_MODULE, "DataLoader", kind)
                if keywords.get("use_stateful_dataloader"):
                    with suppress(ImportError):  # Accelerate says that it needs torchdata
                        stateful = import_module(f"{__package__}.stateful").StatefulDataLoader
                        build_with(_TORCHDATA, "StatefulDataLoader", stateful)
            return rebuild(dataloader, *arguments, **keywords)

    return rebuild_in_kind
