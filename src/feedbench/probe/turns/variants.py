"""Makes the loader of a variant, and sets the process's threads and variables for it."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import re
import sys
from typing import Any, Callable

from .. import handlers
from . import Order, Variant

_KEPT = ("collate_fn", "generator", "in_order", "pin_memory_device")
_HOME, _MARK = "FEEDBENCH_HOME", "_is_feedbench_variant"
_BLAS_NAMES = [f"{a}openblas_{{}}_num_threads{b}" for a in ("", "scipy_") for b in ("", "64_")]


def is_fast(kind: type) -> bool:
    return kind.__module__.startswith("feedbench.")


def own(source: Any) -> Variant:
    fast = any(map(is_fast, type(source).__mro__))
    return Variant(
        source.num_workers,
        (source.num_workers and source.prefetch_factor) or 2,
        bool(source.persistent_workers),
        bool(source.pin_memory),
        fast,
        fast and bool(getattr(source, "cache", False)),
    )


def build(source: Any, order: Order, indices: Any = None) -> Any:
    """Returns a loader of the source's data. With `indices`, it loads those and no others."""
    data, variant = sys.modules["torch.utils.data"], order.variant
    arguments = {name: getattr(source, name) for name in _KEPT if hasattr(source, name)}
    arguments.update(_sampling(source, indices), num_workers=variant.workers)
    arguments["pin_memory"] = variant.pin
    if variant.workers:
        starting = source.worker_init_fn
        if variant.all_cores:
            starting = functools.partial(_use_cores, order.cores, starting)
        arguments.update(
            prefetch_factor=variant.prefetch,
            persistent_workers=variant.persistent,
            worker_init_fn=starting,
            multiprocessing_context=source.multiprocessing_context,
            timeout=source.timeout or order.timeout_s,
        )
    if variant.fast:
        arguments["cache"] = variant.cache
    kind = (importlib.import_module("feedbench") if variant.fast else data).DataLoader
    loader = kind(source.dataset, **arguments)
    setattr(loader, _MARK, True)
    return loader


def is_ours(loader: Any) -> bool:
    return _MARK in vars(loader)


def _sampling(source: Any, indices: Any) -> dict[str, Any]:
    data, batches = sys.modules["torch.utils.data"], source.batch_sampler
    if isinstance(source.dataset, data.IterableDataset):
        return {"batch_size": source.batch_size, "drop_last": source.drop_last}
    if batches is None:
        return {"batch_size": None, "sampler": source.sampler if indices is None else indices}
    if indices is None and type(batches) is data.BatchSampler:
        return {name: getattr(batches, name) for name in ("sampler", "batch_size", "drop_last")}
    return {"batch_sampler": batches if indices is None else indices}


def _use_cores(cores: tuple[int, ...], then: Callable[[int], None] | None, worker: int) -> None:
    if then:
        then(worker)
    os.sched_setaffinity(0, cores)


class Surroundings:
    """What a variant sets beyond its loader. Each turn undoes what the last one set."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], Any]] = []

    def enter(self, order: Order) -> None:
        while self._undo:
            self._undo.pop()()
        if order.home:
            self._set_variable(_HOME, order.home)
        if order.variant.one_thread:
            for variable, count, limit in pools():
                self._set_variable(variable, "1")  # for workers that are spawned
                self._set(limit, 1, count)
        if order.variant.torch_threads:
            torch = sys.modules["torch"]
            self._set(torch.set_num_threads, order.variant.torch_threads, torch.get_num_threads())

    def _set(self, setter: Callable[[Any], Any], value: Any, earlier: Any) -> None:
        self._undo.append(functools.partial(setter, earlier))
        setter(value)

    def _set_variable(self, name: str, value: str) -> None:
        def setter(value: str | None) -> None:
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})

        self._set(setter, value, os.environ.get(name))


def pools() -> list[tuple[str, int, Callable[[int], Any]]]:
    """Returns the variable, size and setter of each loaded pool that has several threads. PyTorch
    limits its own, and so MKL's, in every worker.
    """
    found: list[tuple[str, int, Callable[[int], Any]]] = []
    with handlers.suppress(OSError), open("/proc/self/maps") as maps:
        paths = {line.split(None, 5)[-1].strip() for line in maps}
        for path in sorted(each for each in paths if re.search(r"openblas[^/]*\.so[^/]*$", each)):
            library = ctypes.CDLL(path)
            for name in _BLAS_NAMES:
                if hasattr(library, name.format("set")):
                    count, limit = (getattr(library, name.format(verb)) for verb in ("get", "set"))
                    found.append(("OPENBLAS_NUM_THREADS", count(), limit))
    cv2: Any = sys.modules.get("cv2")
    if hasattr(cv2, "setNumThreads"):
        found.append(("OPENCV_FOR_THREADS_NUM", cv2.getNumThreads(), cv2.setNumThreads))
    return [each for each in found if each[1] > 1]
