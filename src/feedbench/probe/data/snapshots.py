"""Notes the state of a dataset, so that the script's later changes to it can be found.

A snapshot has a node for each value that it reaches, nearest first, up to a bound. It keeps no
data, only settings and checksums, and runs none of the script's code.
"""

from __future__ import annotations

import collections
import functools
import itertools
import sys
import types
from typing import Any, Dict, Iterator, NamedTuple, Tuple

from .. import handlers, objects, places
from . import bytecode, samples

# The kinds of step in a path. A variable is a function's global, or one of its closure.
ATTRIBUTE, ITEM, VARIABLE, CODE = "attribute", "item", "variable", "code"
METHOD, OWNER = (CODE, -1), (CODE, -2)  # the steps from a bound method
Path = Tuple[Tuple[str, Any], ...]

_MOST_NODES, _MOST_ARRAYS, _MOST_KEYS, _MOST_METHODS, _ITEMS_NOTED = 300, 12, 48, 12, 8
_SETTINGS = (bool, int, float, type(None))
# What these hold is their own business, or is shared between processes.
_CLOSED = ("multiprocessing", "threading", "queue", "logging", "concurrent", "random", "tqdm")


class Node(NamedTuple):
    kind: type
    identity: int
    state: Any  # equal for values that are alike, leaving aside what they hold
    address: int | None = None  # of an array's memory


Snapshot = Dict[Path, Node]


def take(roots: dict[str, Any]) -> Snapshot:
    nodes: Snapshot = {}
    queue: collections.deque[tuple[Path, Any]] = collections.deque()
    queue.extend((((ATTRIBUTE, name),), value) for name, value in roots.items())
    entered, arrays = set(), 0
    while queue and len(nodes) < _MOST_NODES:
        path, value = queue.popleft()
        kind = type(value)
        if kind in _SETTINGS:
            nodes[path] = Node(kind, 0, repr(value))
        elif kind in (str, bytes, range):
            nodes[path] = Node(kind, 0, hash(value))
        elif (address := _address(value)) is not None:
            if (arrays := arrays + 1) <= _MOST_ARRAYS:
                state = tuple(value.shape), samples.checksums(value)
                nodes[path] = Node(kind, id(value), state, address=address)
        else:
            nodes[path] = _node(value)
            if id(value) not in entered:
                entered.add(id(value))
                queue.extend(((*path, step), item) for step, item in _held(value))
    return nodes


def of_loader(source: Any) -> Snapshot:
    return take({"dataset": source.dataset, "collate_fn": source.collate_fn})


def changes(before: Snapshot, after: Snapshot) -> Iterator[Path]:
    """Yields the paths at which the script's state differs from a copy that was made `before`."""
    for path, node in after.items():
        old = before.get(path)
        is_changed = old and (old.kind, old.state) != (node.kind, node.state)
        if is_changed and not (node.address and _is_shared(node.address)):
            yield path


def mentions(snapshot: Snapshot, word: str) -> bool:
    """Tells whether a function that it reached uses a name with this word in it."""
    codes = (each.state for each in snapshot.values() if each.kind is types.FunctionType)
    return any(word in name.lower() for code in codes for name in code.co_names)


def text(node: Node) -> str | None:
    """Spells a setting, or what kind of thing a value is, unless it may be data."""
    if node.kind in _SETTINGS:
        return str(node.state)
    if node.kind is types.FunctionType:
        return str(node.state.co_name)
    is_data = node.address is not None or node.kind.__module__ in ("builtins", "numpy")
    return None if is_data else node.kind.__name__


def _node(value: Any) -> Node:
    kind, numpy = type(value), sys.modules.get("numpy")
    if kind is types.FunctionType:
        return Node(kind, id(value), value.__code__)
    if numpy and issubclass(kind, numpy.number):
        return Node(kind, 0, value.tobytes())
    return Node(kind, id(value), len(value) if kind in (list, tuple, set, frozenset) else None)


def _address(value: Any) -> int | None:
    """Returns where an array's memory is, if it can be read without a copy."""
    torch, numpy, kind = sys.modules.get("torch"), sys.modules.get("numpy"), type(value)
    if numpy and kind is numpy.ndarray and value.flags.c_contiguous:
        return int(value.__array_interface__["data"][0])
    if torch and kind is torch.Tensor and objects.is_readable_tensor(value):
        return value.data_ptr() if value.is_contiguous() else None
    return None


def _held(value: Any) -> list[tuple[tuple[str, Any], Any]]:
    kind = type(value)
    if kind in (list, tuple):
        apart = 1 + max(0, len(value) - 1) // _ITEMS_NOTED
        return [((ITEM, at), value[at]) for at in range(0, len(value), apart)]
    if issubclass(kind, dict):
        items = list(itertools.islice(dict.items(value), _MOST_KEYS))
        return [((ITEM, key), item) for key, item in items if type(key) in (str, int)]
    if kind is types.FunctionType:
        return [((VARIABLE, name), item) for name, item in _variables(value)]
    if kind is types.MethodType:
        return [(METHOD, value.__func__), (OWNER, value.__self__)]
    if kind is functools.partial:
        given = (value.func, *value.args, *value.keywords.values())
        return [((CODE, at), item) for at, item in enumerate(given)]
    is_closed = str(kind.__module__).startswith(_CLOSED)
    if is_closed or issubclass(kind, (type, types.ModuleType)) or not kind.__dictoffset__:
        return []
    own = objects.attributes(value)
    layers = (own.get("_parameters"), own.get("_modules"))
    if any(issubclass(type(x), dict) and x for x in layers):  # a model, which changes all the time
        return []
    attributes, methods = {}, {}
    for each in reversed(kind.__mro__[:-1]):
        if is_users(each):
            attributes.update({k: v for k, v in vars(each).items() if not _is_code(k, v)})
            methods.update({k: v for k, v in vars(each).items() if _is_code(k, v)})
    named = itertools.islice({**attributes, **own}.items(), _MOST_KEYS)
    held: list[tuple[tuple[str, Any], Any]] = [((ATTRIBUTE, key), item) for key, item in named]
    # Methods lead to the globals that they read.
    for key in sorted(methods, key=lambda name: name not in bytecode.ENTRIES)[:_MOST_METHODS]:
        if key in bytecode.ENTRIES or not key.startswith("__"):
            held += [((CODE, key), each) for each in bytecode.functions(methods[key])][-1:]
    return held


def is_users(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__dict__", {}).get("__file__")
    return places.is_users(file) if file else kind.__module__ == "__main__"


def _is_code(name: str, value: Any) -> bool:
    return name.startswith("__") or hasattr(type(value), "__get__")


def _variables(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    code, scope = function.__code__, function.__globals__
    if places.is_users(code.co_filename):
        for name in code.co_names:
            if name in scope and not issubclass(type(scope[name]), (type, types.ModuleType)):
                yield name, scope[name]
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with handlers.suppress(ValueError):  # it has no value yet
                yield name, cell.cell_contents


def _is_shared(address: int) -> bool:
    """Tells whether other processes see this memory. Only Linux tells, so elsewhere they may."""
    with handlers.suppress(OSError), open("/proc/self/maps", "rb") as maps:
        for line in maps:
            span, access = line.split()[:2]
            start, end = (int(each, 16) for each in span.split(b"-"))
            if start <= address < end:
                return access.endswith(b"s")
    return True
