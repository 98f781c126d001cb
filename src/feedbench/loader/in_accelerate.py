"""Keeps a loader's speed and cache through Accelerate, which builds a stock one in its place."""

import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_MODULE = "accelerate.data_loader"
_REBUILDERS = ("prepare_data_loader", "skip_first_batches")
_TORCHDATA = "torchdata.stateful_dataloader"


def install(kind: type[Any]) -> None:
    """Makes Accelerate, now or once it is imported, give back a loader of this kind for one."""
    if _MODULE not in sys.modules:
        sys.meta_path.insert(0, _OnImport(functools.partial(install, kind)))
        return
    for name in _REBUILDERS:
        if rebuild := getattr(sys.modules[_MODULE], name, None):
            keeping = _keeping(kind, rebuild)
            for module in list(sys.modules.values()):  # any may have imported it by name
                if issubclass(type(module), type(sys)):
                    names = object.__getattribute__(module, "__dict__")  # wakes no lazy module
                    if names.get(name) is rebuild:
                        names[name] = keeping


class _OnImport:
    """An import finder that calls a function once Accelerate's module of loaders has run."""

    def __init__(self, then: Callable[[], None]) -> None:
        self._then = then

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == _MODULE else None
        if spec:
            source: Any = spec.loader
            run = source.exec_module

            def run_and_call(module: Any) -> None:
                del source.exec_module
                run(module)
                sys.meta_path.remove(self)
                self._then()

            source.exec_module = run_and_call
        return spec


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
