"""Copies a user's DataLoader to a job as its arguments, so that the original is never touched."""

import os
import pickle
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from importlib import import_module
from itertools import islice
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle

from feedbench.data.portable import Packer
from feedbench.errors import FeedbenchError

_DEFAULTS = {
    "drop_last": False,
    "pin_memory": False,
    "pin_memory_device": "",
    "worker_init_fn": None,
    "generator": None,
    "in_order": True,
}
_FOR_WORKERS = {"timeout": 0, "multiprocessing_context": None}
_SLOW_TO_IMPORT = ("torchvision", "torchdata", "accelerate", "transformers", "datasets")
STOCK, FAST = "DataLoader", "fb.DataLoader"
STATEFUL, FAST_STATEFUL = "StatefulDataLoader", "fb.StatefulDataLoader"
# The classes that can be rebuilt, with their modules. Each comes before those that it derives from.
CLASSES = {
    FAST_STATEFUL: "feedbench.loader.stateful",
    STATEFUL: "torchdata.stateful_dataloader",
    FAST: "feedbench.loader.dataloader",
    STOCK: "torch.utils.data",
}


def is_loader(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.utils.data.DataLoader)


def is_stream(dataset: object) -> bool:
    return isinstance(dataset, sys.modules["torch"].utils.data.IterableDataset)


def inside(loader: Any) -> Any:
    """Returns the loader that does the fetching, which Accelerate keeps inside one of its own."""
    is_prepared = type(loader).__module__ == "accelerate.data_loader"
    return getattr(loader, "base_dataloader", loader) if is_prepared else loader


def is_trainers(loader: Any) -> bool:
    """Tells whether transformers' Trainer made it for training, and so seeds its workers."""
    seeding = getattr(loader.worker_init_fn, "func", loader.worker_init_fn)
    return getattr(seeding, "__module__", None) == "transformers.trainer_utils"


def class_of(loader: Any) -> str:
    """Names the class that can stand for a loader in the trials."""
    for name, module in CLASSES.items():
        kind = getattr(sys.modules.get(module), name.removeprefix("fb."), None)
        if kind and isinstance(loader, kind):
            own = type(loader)
            if (own.__iter__, own._get_iterator) == (kind.__iter__, kind._get_iterator):
                return name
    raise FeedbenchError(
        f"{type(loader).__name__} iterates in its own way, which tune cannot copy. Give it a plain "
        "DataLoader with the same dataset, sampler and collate_fn, or tune the whole script with "
        "`feedbench tune -- python train.py`."
    )


def kept(loader: Any, *, with_workers: bool) -> list[str]:
    """Names the arguments, besides the dataset, that make another loader give the same batches."""
    order = ["batch_size", "sampler"]
    if is_stream(loader.dataset):
        order = ["batch_size"]
    elif loader.batch_size is None and loader.batch_sampler is not None:
        order = ["batch_sampler"]
    defaults = _DEFAULTS | (_FOR_WORKERS if with_workers else {})
    changed = [name for name, usual in defaults.items() if getattr(loader, name, usual) != usual]
    return [*order, "collate_fn", *changed]


def pack(loader: Any, path: Path) -> list[str]:
    """Stores a loader's arguments, and returns the slow libraries' modules that they need."""
    names = ["dataset", *kept(loader, with_workers=True)]
    arguments = {name: getattr(loader, name) for name in names if not name.startswith("pin_")}
    with path.open("wb") as file:
        packer = _NotingPacker(file, pickle.HIGHEST_PROTOCOL)
        try:
            packer.dump((arguments, packer.from_main))  # the list is full by the time it is reached
        except OSError:
            raise
        except Exception as error:
            raise FeedbenchError(
                f"The DataLoader cannot be copied to another process: {error}. Let its dataset "
                "open files, locks and connections when it is first read, and tune it before that."
            ) from error
    return sorted(packer.modules)


def rebuilt(path: Path, class_name: str, keywords: Mapping[str, Any]) -> Any:
    """Returns a packed loader as one of a class. Any cache goes beside its file, in scratch."""
    warnings.filterwarnings("ignore", "This DataLoader will create")
    arguments = unpacked(path, with_workers=bool(keywords["num_workers"]))
    if keywords.get("cache"):
        os.environ["FEEDBENCH_HOME"] = str(path.with_suffix(".home"))
    kind = getattr(import_module(CLASSES[class_name]), class_name.removeprefix("fb."))
    return kind(**arguments, **keywords)


def cut_short(loader: Any, steps: int, *, repeats: bool = False) -> None:
    """Ends each epoch early at the sampler, since after a `break` lasting workers would first
    finish what they began. With `repeats`, every epoch has the same samples.
    """
    name = "sampler" if loader.batch_sampler is None else "batch_sampler"
    vars(loader)[name] = _CutShort(getattr(loader, name), steps, repeats)


class _CutShort:
    def __init__(self, sampler: Iterable[Any], steps: int, repeats: bool) -> None:
        self.batch_size = getattr(sampler, "batch_size", None)  # which `fb.DataLoader` goes by
        self._sampler, self._steps = sampler, steps
        self._first = list(islice(sampler, steps)) if repeats else []

    def __iter__(self) -> Iterator[Any]:
        drawn = islice(self._sampler, self._steps)  # in any case, for the time that it takes
        return (
            (first for first, _ in zip(self._first, drawn, strict=False)) if self._first else drawn
        )


def unpacked(path: Path, *, with_workers: bool = False) -> dict[str, Any]:
    """Returns a packed loader's arguments. It adds to `__main__`, so only a job may call it."""
    with path.open("rb") as file:
        arguments, from_main = pickle.load(file)
    _add_to_main(from_main)
    if with_workers and _starts_afresh(arguments.get("multiprocessing_context")):
        ForkingPickler.reducer_override = _by_value  # type: ignore[method-assign]
        own = arguments.get("worker_init_fn")
        arguments["worker_init_fn"] = partial(_start_spawned_worker, from_main, own)
    return {k: v for k, v in arguments.items() if with_workers or k not in _FOR_WORKERS}


class _NotingPacker(Packer):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.from_main: list[Any] = []
        self.modules: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        module = value.__module__ if isinstance(value, type | FunctionType) else None
        if module and module.partition(".")[0] in _SLOW_TO_IMPORT:
            self.modules.add(module)
        if _is_from_main(value):
            self.from_main.append(value)
        return super().reducer_override(value)


def _add_to_main(definitions: list[Any]) -> None:
    # So that a worker can send back a batch of the user's own class.
    for each in definitions:
        setattr(sys.modules["__main__"], each.__name__, each)


def _start_spawned_worker(definitions: list[Any], users_own: Any, worker: int) -> None:
    _add_to_main(definitions)
    if users_own:
        users_own(worker)


def _is_from_main(value: Any) -> bool:
    return isinstance(value, type | FunctionType) and value.__module__ == "__main__"


def _starts_afresh(context: Any) -> bool:
    return bool((context or sys.modules["multiprocessing"]).get_start_method() != "fork")


def _by_value(_: Any, value: Any) -> Any:
    # A spawned worker has no script from which to import the user's classes.
    return (pickle.loads, (cloudpickle.dumps(value),)) if _is_from_main(value) else NotImplemented
