"""Finds the random generators that a dataset may use, and reads their states without a draw."""

from __future__ import annotations

import _random
import collections
import itertools
import pickle
import sys
import types
import zlib
from typing import Any, Iterator

from .. import objects
from .samples import checksums

_OBJECTS_SEARCHED, _ITEMS_SEARCHED = 400, 12


def find(roots: dict[str, Any]) -> dict[str, Any]:
    """Returns generators by name: the global ones, and those of the `roots` and their modules."""
    found = dict(_global_ones())
    known = kinds()
    queue = collections.deque(roots.items())
    seen = set(map(id, found.values()))
    for _ in range(_OBJECTS_SEARCHED):
        if not queue:
            break
        name, value = queue.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if issubclass(type(value), known):
            found[name] = value
        else:
            queue.extend(_held(name, value, known))
    return found


def _global_ones() -> Iterator[tuple[str, Any]]:
    for name, module, attribute in (
        ("random", "random", "_inst"),
        ("numpy.random", "numpy.random.mtrand", "_rand"),
        ("torch's default generator", "torch", "default_generator"),
    ):
        if hasattr(sys.modules.get(module), attribute):
            yield name, getattr(sys.modules[module], attribute)


def kinds() -> tuple[type, ...]:
    names = [("random", "Random"), ("torch", "Generator")]
    names += [("numpy.random", "Generator"), ("numpy.random", "RandomState")]
    return tuple(getattr(sys.modules[m], n) for m, n in names if hasattr(sys.modules.get(m), n))


def _held(name: str, value: Any, known: tuple[type, ...]) -> list[tuple[str, Any]]:
    kind = type(value)
    if kind in (list, tuple):
        return [(f"{name}[{at}]", item) for at, item in enumerate(value[:_ITEMS_SEARCHED])]
    if kind in (dict, collections.OrderedDict):
        items = itertools.islice(value.values(), _ITEMS_SEARCHED)
        return [(f"{name}[{at}]", item) for at, item in enumerate(items)]
    if kind is types.GeneratorType:
        variables = objects.variables(value.gi_frame).items() if value.gi_frame else ()
        return [(f"{key} in {value.__qualname__}", item) for key, item in variables]
    if issubclass(kind, (type, types.ModuleType)) or not kind.__dictoffset__:
        return []
    held = [(f"{name}.{key}", item) for key, item in objects.attributes(value).items()]
    module = (value.__module__ if kind is types.FunctionType else kind.__module__) or ""
    if module.partition(".")[0] == "torch":  # whose many names include no generator but the default
        return held
    home = sys.modules.get(module)
    shared = {**(vars(home) if home else {}), **vars(kind)}
    return held + [(key, item) for key, item in shared.items() if issubclass(type(item), known)]


def states(generators: dict[str, Any]) -> dict[str, int]:
    each = ((name, _state(generator)) for name, generator in generators.items())
    return {name: state for name, state in each if state is not None}


def _state(generator: Any) -> int | None:
    random = sys.modules.get("random")
    if random and isinstance(generator, random.Random):
        is_seeded = not isinstance(generator, random.SystemRandom)
        # By its built-in base, or a sample of the stack would blame the dataset for this call.
        return hash(_random.Random.getstate(generator)) & 0xFFFFFFFF if is_seeded else None
    if hasattr(generator, "device"):
        return checksums(generator.get_state())[0] if generator.device.type == "cpu" else None
    bits = getattr(generator, "bit_generator", None) or generator._bit_generator
    return zlib.crc32(pickle.dumps(bits.state))
