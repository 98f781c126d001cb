"""Counts how often the same Python function was traced or compiled, and at what cost."""

from __future__ import annotations

import inspect
from typing import Any, Hashable

from . import places
from .loader import Typical

_GROUPS_KEPT, _SIGNATURES_KEPT, _EXAMPLES_KEPT = 64, 4096, 3


class Signatures:
    """The shapes that one trace has been called with. XLA compiles it again for each."""

    def __init__(self, graph: Any, xla: bool) -> None:
        given = graph.inputs[: len(graph.inputs) - len(graph.captures)] if xla else []
        self._open = [at for at, each in enumerate(given) if not each.shape.is_fully_defined()]
        self._seen: set[Hashable] = set()

    def new(self, inputs: Any) -> str | None:
        if not self._open or len(self._seen) >= _SIGNATURES_KEPT:
            return None
        shapes = tuple(tuple(inputs[at].shape) for at in self._open if at < len(inputs))
        if shapes in self._seen:
            return None
        self._seen.add(shapes)
        return self.text(inputs)

    @staticmethod
    def text(inputs: Any) -> str:
        tensors = [each for each in inputs if each.dtype.name not in ("resource", "variant")]
        return " ".join(str(list(each.shape)) for each in tensors[:4])


class Group:
    def __init__(self, name: str, site: tuple[str, int] | None) -> None:
        self._warm = Typical()
        self.facts: dict[str, Any] = {"name": name, "site": site, "calls": 0, "shapes": []}
        # These leave out the first compilation, which no script can avoid.
        self.facts.update(seconds=0.0, causes={"trace": 0, "function": 0, "shape": 0})

    def ran(self, seconds: float) -> None:
        self.facts["calls"] += 1
        self._warm.add(seconds)

    def compiled(self, cause: str, shapes: str, tracing: float, running: float, xla: bool) -> float:
        """Gives the seconds lost. A first run also compiles, which only a later one can show."""
        if self._warm.count:
            running = max(0.0, running - self._warm.value)
        elif not xla:
            running = min(running, tracing)
        facts = self.facts
        if facts["calls"]:
            facts["causes"][cause] += 1
            facts["seconds"] += tracing + running
        facts["calls"] += 1
        if shapes not in facts["shapes"] and len(facts["shapes"]) < _EXAMPLES_KEPT:
            facts["shapes"].append(shapes)
        return tracing + running


class Compiles:
    def __init__(self) -> None:
        self._groups: dict[Any, Group] = {}

    def group(self, function: Any, callers: tuple[tuple[str, int], ...]) -> Group:
        """By code, since a loop may wrap the same code in a new tf.function each time."""
        python = inspect.unwrap(function.python_function)
        site = places.definition(python)
        key = getattr(python, "__code__", type(python)), None if site else callers
        if key not in self._groups:
            if len(self._groups) >= _GROUPS_KEPT:
                del self._groups[min(self._groups, key=lambda x: self._groups[x].facts["seconds"])]
            name = getattr(python, "__name__", type(python).__name__)
            self._groups[key] = Group(name, site or next(iter(callers), None))
        return self._groups[key]

    def record(self) -> list[dict[str, Any]]:
        return [group.facts for group in list(self._groups.values())]
