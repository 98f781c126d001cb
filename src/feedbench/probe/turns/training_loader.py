"""Describes the training loader, and watches for what would make a variant's data differ."""

from __future__ import annotations

import importlib.util
import inspect
import io
import re
import sys
from collections.abc import Iterator
from typing import Any

from .. import handlers, places
from ..data import generators, snapshots
from ..data.snapshots import ATTRIBUTE, Snapshot
from ..torch import worker_state
from ..torch.origins import Origin, Origins
from . import Loader, variants

_HANDLES = {"h5py.File", "h5py.Dataset", "sqlite3.Connection", "zipfile.ZipFile", "tarfile.TarFile"}


def is_stream(source: Any) -> bool:
    return isinstance(source.dataset, sys.modules["torch.utils.data"].IterableDataset)


def length(sized: Any) -> int | None:
    with handlers.suppress(Exception):
        return len(sized)
    return None


def key(source: Any, origin: Origin) -> str:
    """Returns what tells the loader from the script's others, in any run."""
    kinds = [type(each).__name__ for each in (source.dataset, source.sampler)]
    return repr(
        (origin.lines[:1], [code.co_name for code in origin.functions], kinds, _size(source))
    )


def _size(source: Any) -> int | None:
    return None if is_stream(source) else length(source.dataset)


def describe(source: Any, origin: Origin) -> Loader:
    torch, kind, dataset = sys.modules["torch"], type(source), source.dataset
    is_sharded = type(dataset).__module__ == "datasets.iterable_dataset"
    on_cuda, state = torch.cuda.is_initialized(), snapshots.of_loader(source)
    its, stock = (
        inspect.getfullargspec(inspect.unwrap(each.__init__))
        for each in (kind, torch.utils.data.DataLoader)
    )
    refused = {*stock.args[1:], *stock.kwonlyargs} - {*its.args, *its.kwonlyargs}
    return {
        "key": key(source, origin),
        "own": list(variants.own(source)),
        "lines": list(origin.lines),
        "library": _package(origin.functions[0].co_filename) if origin.functions else None,
        "kind": kind.__name__,
        "is_plain": kind is torch.utils.data.DataLoader or variants.is_fast(kind),
        "is_stream": is_stream(source),
        "shards": dataset.n_shards if is_sharded else None,
        "batches": None if is_stream(source) else length(source),
        "holds": _held(state),
        "iterator": _iterator(state),
        "places": its.args[1:],
        "refuses": [] if its.varkw else sorted(refused),
        "for_workers": [x for x in ("multiprocessing_context", "timeout") if getattr(source, x)],
        "lacks_feedbench": sys.version_info < (3, 11) or not importlib.util.find_spec("feedbench"),
        "can_pin": bool(_accelerators()),
        "pools": sorted({variable for variable, *_ in variants.pools()}),
        "torch_threads": torch.get_num_threads(),
        "device": torch.cuda.get_device_name() if on_cuda else "cpu",
        "main": _main_file(),
    }


def distributed() -> Any:
    """Returns `torch.distributed` if the script has a process group, and else None."""
    module = sys.modules["torch"].distributed
    return module if module.is_available() and module.is_initialized() else None


def await_device() -> None:
    for each in _accelerators():
        each.synchronize()


def _accelerators() -> list[Any]:
    """Returns the modules of those that the script uses already."""
    modules = (getattr(sys.modules["torch"], name, None) for name in ("cuda", "xpu"))
    return [each for each in modules if each and getattr(each, "is_initialized", bool)()]


def _package(file: str) -> str:
    found = re.search(r"-packages[/\\](\w+)", file)
    return found[1] if found else "a library"


def _main_file() -> str | None:
    main = sys.modules["__main__"]
    file = getattr(main, "__file__", None)
    is_first = not getattr(getattr(main, "__spec__", None), "parent", "")  # or its package was
    return file if file and is_first and places.is_users(file) else None


def _held(state: Snapshot) -> str | None:
    for path, node in state.items():
        if _is_file(node.kind):
            return f"{worker_state.name_of(path)} is an open file, whose position they would share"
        if issubclass(node.kind, generators.kinds()):
            return f"{worker_state.name_of(path)} is a generator, whose draws they would repeat"
    return None


def _iterator(state: Snapshot) -> str | None:
    """Names an iterator that samples may be taken from, so that none can be fetched twice."""
    paths = (
        path
        for path, node in state.items()
        if len(path) > 1 and issubclass(node.kind, Iterator) and not _is_file(node.kind)
    )
    return next(map(worker_state.name_of, paths), None)


def _is_file(kind: type) -> bool:
    named = f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
    return issubclass(kind, io.IOBase) or named in _HANDLES


def is_twin(other: Any, source: Any, origins: Origins) -> bool:
    """Tells whether the training loader's line made this one too, and not as a copy of it."""
    its, ours = origins.of(other), origins.of(source)
    if variants.is_ours(other) or ours.functions or its.lines[:1] != ours.lines[:1]:
        return False
    return its.lines != ours.lines or _size(other) != _size(source)


def is_odd(twin: Any, source: Any) -> bool:
    """Tells whether workers that suit the training loader could break its twin."""
    state = snapshots.of_loader(twin)
    is_bound = is_stream(twin) or _held(state) or _iterator(state)
    return bool(is_bound or twin.num_workers != source.num_workers)


def changed(before: Snapshot, after: Snapshot) -> str | None:
    """Names what has changed that a worker's copy would miss: something that samples are made
    from, or a count that the dataset keeps itself.
    """
    for path in snapshots.changes(before, after):
        is_count = after[path].kind is int and all(step == ATTRIBUTE for step, _ in path)
        if is_count or worker_state.matters(path, before, after)[0]:
            return worker_state.name_of(path)
    return None


def has_filled(before: Snapshot, after: Snapshot) -> bool:
    """Tells whether the dataset has set an attribute, as when it opens a file on first use."""
    paths = (*snapshots.changes(before, after), *(after.keys() - before.keys()))
    return any(all(step != snapshots.VARIABLE for step, _ in path) for path in paths)
