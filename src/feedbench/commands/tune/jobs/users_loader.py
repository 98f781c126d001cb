"""Copies a user's DataLoader to a job as its arguments, so that the original is never touched."""

import pickle
import sys
from functools import partial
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


def is_loader(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.utils.data.DataLoader)


def is_stream(dataset: object) -> bool:
    return isinstance(dataset, sys.modules["torch"].utils.data.IterableDataset)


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


def pack(loader: Any, path: Path) -> Path:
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
    return path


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

    def reducer_override(self, value: Any) -> Any:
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
