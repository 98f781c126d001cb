"""Describes a tf.data dataset as stages, which hold neither the dataset nor any element."""

from __future__ import annotations

import os
import re
import sys
import weakref
from typing import Any, Iterator

from . import places, tf_graphs

DREW = "_feedbench_drew"  # marks the wrapper of a function that drew as it was traced

_STAGES_KEPT = 200
_KERAS_ARRAYS = ".array_data_adapter"
_NAMES = {"tensor_slice": "from_tensor_slices", "tensor": "from_tensors"}
_FUNCTIONS = ("_map_func", "_predicate", "_scan_func", "_key_func")
_REORDERING = re.compile(r"Shuffle|Random|ShardDataset")


def constant(tensor: Any) -> Any:
    return None if tensor is None else sys.modules["tensorflow"].get_static_value(tensor)


def _number(dataset: Any, name: str) -> int | None:
    value = constant(getattr(dataset, name, None))
    return None if value is None else int(value)


def unwrapped(dataset: Any) -> Any:
    while type(dataset).__name__ == "DatasetV1Adapter":
        dataset = dataset._dataset
    return dataset


def length(dataset: Any) -> int | None:
    """The number of elements, where tf.data knows it and asking adds nothing to a graph."""
    tf = sys.modules["tensorflow"]
    if not tf.executing_eagerly() or not hasattr(dataset._variant_tensor, "_numpy"):
        return None
    count = int(dataset.cardinality())
    return count if count >= 0 else None


def _races(dataset: Any) -> bool:
    """Whether several of its calls run at once, and so draw in no fixed order."""
    config = sys.modules["tensorflow.python.framework.config"]
    return _number(dataset, "_num_parallel_calls") != 1 and not config.is_op_determinism_enabled()


def _is_computed(tensor: Any) -> bool:
    is_symbolic = hasattr(tensor, "dtype") and not hasattr(tensor, "_numpy")
    return is_symbolic and getattr(getattr(tensor, "op", None), "type", None) != "Const"


class Stage:
    def __init__(self, dataset: Any, callers: Any, consumer: Stage | None) -> None:
        words = re.sub(r"^_|Parallel|Dataset|V\d$", "", type(dataset).__name__)
        name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=TF)(?=R)", "_", words).lower()
        self.name = _NAMES.get(name, name)
        self.callers = callers or ()
        self.site: tuple[str, int] | None = callers[0] if callers else None
        self.consumer = consumer
        self.inputs: list[Stage] = []
        self.function: str | None = None
        self.tokens: list[str] = []  # of its Python callbacks
        self.draw: str | None = None  # what makes it alter elements at random
        self.fixed_draw: str | None = None
        self.restarts = False  # its draws are seeded, and so begin again in each iterator
        self.traced_draw = False  # its function drew in Python as it was traced
        self.of_keras_arrays = False
        self.remade = self.reseeded = False  # in a later build of the dataset
        self._dataset = weakref.ref(dataset)
        self._draw_seeds: list[tuple[int, int]] = []
        self.parallel = getattr(dataset, "_num_parallel_calls", None) is not None
        self.races = self.parallel and _races(dataset)
        self.is_fed = any(map(_is_computed, getattr(dataset, "_tensors", ())))
        self.count = _number(dataset, "_count")
        self.size = _number(dataset, "_batch_size") or _number(dataset, "_buffer_size")
        self.reshuffles = bool(getattr(dataset, "_reshuffle_each_iteration", False))
        self.seeds = _number(dataset, "_seed"), _number(dataset, "_seed2")
        self.reorders = self.name in ("random", "global_shuffle", "directed_interleave")
        wrapper = next(filter(None, (getattr(dataset, each, None) for each in _FUNCTIONS)), None)
        if hasattr(wrapper, "function"):
            self._read_function(wrapper)

    def _read_function(self, wrapper: Any) -> None:
        function, graph = wrapper._func, wrapper.function.graph
        self.function = getattr(function, "__name__", type(function).__name__).strip("<>")
        self.site = self.site or places.definition(function)
        self.tokens = tf_graphs.callback_tokens(graph)
        self.of_keras_arrays = str(getattr(function, "__module__", "")).endswith(_KERAS_ARRAYS)
        kinds = {kind for _, kind in tf_graphs.names_and_types(graph)}
        if "GeneratorDataset" in kinds and self.function == "flat_map_fn":
            self.name, self.function = "from_generator", None
        elif self.name == "map":
            self.draw, self.fixed_draw = tf_graphs.randomness(graph)
            seeds = self._draw_seeds = tf_graphs.draw_seeds(graph)
            self.restarts = bool(self.draw) and all(map(any, seeds)) and not self.tokens
            # A draw may only have seeded a random operation or a layer's weights.
            is_plain = not seeds and "ReadVariableOp" not in kinds
            self.traced_draw = is_plain and hasattr(wrapper, DREW)
        else:
            self.reorders = any(map(_REORDERING.search, kinds))

    def built_again(self, new: Stage) -> None:
        """The earlier stages of a dataset that is built for each epoch may be the same objects."""
        if self._dataset() is not new._dataset():
            unseeded = self.name == "shuffle" and not any(new.seeds)
            differs = (self.seeds, self._draw_seeds) != (new.seeds, new._draw_seeds)
            self.remade, self._dataset = True, new._dataset
            self.reseeded = self.reseeded or unseeded or differs

    @property
    def call(self) -> str:
        return f"{self.name}({self.function or ''})"

    def __str__(self) -> str:
        where = f" at {os.path.basename(self.site[0])}:{self.site[1]}" if self.site else ""
        return self.call + where

    def after(self) -> Iterator[Stage]:
        stage = self.consumer
        while stage:
            yield stage
            stage = stage.consumer

    def first_after(self, name: str) -> Stage | None:
        return next((each for each in self.after() if each.name == name), None)

    def per_batch(self) -> int | None:
        """How many of its elements go into one that the script receives."""
        count = 1
        for stage in self.after():
            if stage.name in ("batch", "padded_batch", "map_and_batch") and stage.size:
                count *= stage.size
            elif re.search("batch|filter|flat_map|interleave|window|concatenate", stage.name):
                return None
        return count


def stages_of(dataset: Any, built: Any) -> list[tuple[Stage, Any]]:
    """Each stage with its dataset, from the last one back. `built` gives a dataset's callers."""
    found: list[tuple[Stage, Any]] = []
    left: list[tuple[Any, Stage | None]] = [(dataset, None)]
    while left and len(found) < _STAGES_KEPT:
        dataset, consumer = left.pop()
        dataset = unwrapped(dataset)
        stage = Stage(dataset, built.get(dataset), consumer)
        if consumer:
            consumer.inputs.append(stage)
        found.append((stage, dataset))
        left += [(each, stage) for each in reversed(dataset._inputs())]
    return found


def record(stages: list[Stage]) -> list[dict[str, Any]]:
    plain = ("name", "call", "site", "count", "size", "reshuffles", "reorders")
    draws = ("draw", "fixed_draw", "restarts", "traced_draw", "races")
    builds = ("is_fed", "remade", "reseeded")
    numbers = {stage: number for number, stage in enumerate(stages)}
    return [
        {
            **{name: getattr(stage, name) for name in (*plain, *draws, *builds)},
            "consumer": numbers[stage.consumer] if stage.consumer else None,
            "per_batch": stage.per_batch(),
        }
        for stage in stages
    ]
