"""Finds all that a user's objects and functions lead to, without running them.

The user's own code is followed into its constants, closures, globals and classes, each of which is
a variable. An installed library's code counts by its name. A pickle will not do for this: it holds
addresses and line numbers, and only the name of a function that can be imported.
"""

import dis
import hashlib
import os
import sys
import threading
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from inspect import getattr_static
from itertools import pairwise
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np

from feedbench.data.portable import place_in_file

_CALLED_BY_OTHERS = ("__call__", "__getitem__", "__iter__", "__next__", "forward")
_MAKERS = ("__new__", "__getstate__", "__reduce__", "__reduce_ex__")
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_LONGEST_PATH, _MOST_LOOKUP_STEPS = 4096, 8


class Reach:
    """All that some objects lead to: their values, their code, and the paths that they name."""

    def __init__(self, *roots: object, skim: bool = False) -> None:
        """Follows `roots`. With `skim` it reads no array's numbers, and no uncalled method."""
        self.texts: set[str] = set()  # any of which may be a path
        self.mapped: set[str] = set()  # the files of memory-mapped arrays
        self.names: set[str] = set()  # that the code uses, such as "np.random.seed"
        self.hidden: str | None = None  # why something could not be looked into
        self._skim, self._roots = skim, len(roots)
        self._variables: list[Callable[[], object]] = [partial(_itself, root) for root in roots]
        self._if_named: list[tuple[str, Callable[[], object]]] = []
        self._labels: dict[int, tuple[object, str]] = {}
        self._followed: set[tuple[object, ...]] = set()
        self._digests: list[bytes] = []
        while unread := self._variables[len(self._digests) :] or self._newly_named():
            self._digests += map(self._digest_of, unread)
        if any("environ" in name or "getenv" in name for name in self.names):
            self.texts |= {value for name, value in os.environ.items() if name in self.texts}

    def digest(self) -> str:
        """Returns a hash of all that was reached, as it was at first.

        Ask after running the code: a variable that it changes, such as a counter or a memo, says
        nothing of the data and is left out.
        """
        whole = hashlib.sha256()
        for number, first in enumerate(self._digests):
            if number < self._roots or self._digest_of(self._variables[number]) == first:
                whole.update(first)
        return whole.hexdigest()

    def _digest_of(self, read: Callable[[], object]) -> bytes:
        whole = hashlib.sha256()
        try:
            _Pickler(self, whole.update).dump(read())
        except Exception as error:
            self.hidden = self.hidden or str(error).rstrip(".")
        return whole.digest()

    def _newly_named(self) -> list[Callable[[], object]]:
        named = {*_CALLED_BY_OTHERS, *(part for name in self.names for part in name.split("."))}
        due = [read for name, read in self._if_named if name in named]
        self._if_named = [each for each in self._if_named if each[0] not in named]
        self._variables += due
        return due

    def label(self, value: Any, describe: Callable[[Any], str]) -> str:
        """Returns a value's description, made once. Its number tells apart two that read alike."""
        if id(value) not in self._labels:
            self._labels[id(value)] = value, f"{len(self._labels)} {describe(value)}"
        return self._labels[id(value)][1]

    def of_function(self, function: FunctionType) -> str:
        is_library = _is_library(function.__globals__.get("__name__"))
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if is_library:
            if "<locals>" in function.__code__.co_qualname:
                self._variables += [partial(_in_cell, cell) for cell in cells.values()]
            return self._named(function)
        codes = list(codes_in(function.__code__))
        steps = [step for code in codes for step in dis.get_instructions(code)]
        self.names.update(_dotted_names(steps))
        for after, step in enumerate(steps, 1):
            keys = _keys_in(steps[after : after + _MOST_LOOKUP_STEPS])
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                self._follow(function.__globals__, step.argval, keys)
            elif "DEREF" in step.opname and step.argval in cells:
                self._follow(cells[step.argval], None, keys)
            elif step.opname == "IMPORT_NAME" and not _is_library(step.argval):
                self._variables.append(partial(_itself, sys.modules.get(step.argval)))
        constants = [[c for c in code.co_consts if not isinstance(c, CodeType)] for code in codes]
        fixed = constants, function.__defaults__, function.__kwdefaults__
        self._variables.append(partial(_itself, fixed))
        return repr([(code.co_code, code.co_names) for code in codes])

    def _follow(self, holder: Any, key: object, keys: Iterator[tuple[bool, Any]]) -> None:
        """Adds a variable, or only the part of it that the code looks up, such as `cfg.size`."""
        read = partial(_in_cell, holder) if key is None else partial(holder.get, key)
        which: tuple[object, ...] = id(holder), key
        for is_attribute, inner in keys:
            if inner not in (space := _stored_in(read(), is_attribute, inner)):
                break
            which, read = (*which, inner), partial(space.get, inner)
        if which not in self._followed:
            self._followed.add(which)
            self._variables += _parts_of(read)

    def of_arguments(self, arguments: Namespace) -> str:
        """Adds only the arguments that the code names, since few have to do with the data."""
        space = vars(arguments)
        self._if_named += [(name, partial(space.get, name)) for name in sorted(space)]
        self._if_named += [(way, space.copy) for way in ("vars", "getattr", "__dict__")]
        return "arguments"

    def of_class(self, kind: type) -> str:
        if _is_library(kind.__module__):
            return self._named(kind)
        self._variables.append(partial(_itself, kind.__bases__))
        for name, value in sorted(vars(kind).items()):
            is_pythons = name.startswith("__") or name == "_abc_impl"
            if isinstance(value, FunctionType) or not is_pythons:
                read = _reader(vars(kind), name)
                if self._skim:
                    self._if_named.append((name, read))
                else:
                    self._variables.append(read)
        return kind.__qualname__

    def of_module(self, module: ModuleType) -> str:
        if not _is_library(module.__name__):
            names = sorted(name for name in vars(module) if not name.startswith("__"))
            self._if_named += [(name, _reader(vars(module), name)) for name in names]
        return module.__name__

    def of_array(self, array: Any) -> object:
        if array.size and (place := place_in_file(array)):
            self.mapped.add(place[0])
            return repr((place, array.shape, array.dtype, array.strides))
        if array.dtype.kind not in "buifc":
            return array.tolist()
        values = b"" if self._skim else np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        return f"{array.shape} {array.dtype} {hashlib.sha256(values).hexdigest()}"

    def _named(self, value: Any) -> str:
        self.names.add(name := f"{value.__module__}.{value.__qualname__}")
        return name


class _Pickler(cloudpickle.Pickler):
    """Pickles a value only to hash it, so `str` stands in for whatever would make an object."""

    def __init__(self, reach: Reach, write: Callable[[bytes], None]) -> None:
        super().__init__(SimpleNamespace(write=write), 4)
        self._reach = reach

    def persistent_id(self, value: Any) -> Any:
        """Writes equal texts and sets alike, whichever objects they are."""
        if isinstance(value, str | bytes | PurePath):
            raw = value if isinstance(value, bytes) else str(value).encode(errors="surrogatepass")
            if len(raw) < _LONGEST_PATH:
                self._reach.texts.add(os.fsdecode(value))
            return hashlib.sha256(raw).digest() + type(value).__name__.encode()
        return sorted(value, key=repr) if isinstance(value, set | frozenset) else None

    def reducer_override(self, value: Any) -> Any:
        if value is str:
            return NotImplemented
        state = self._state_of(value)
        return NotImplemented if state is None else (str, (), state)

    def _state_of(self, value: Any) -> object:
        reach, kind, module = self._reach, type(value), str(type(value).__module__)
        if kind is FunctionType:
            return reach.label(value, reach.of_function)
        if isinstance(value, type):
            return reach.label(value, reach.of_class)
        if isinstance(value, ModuleType):
            return reach.label(value, reach.of_module)
        if kind is Namespace:
            return reach.label(value, reach.of_arguments)
        if kind in (np.ndarray, np.memmap):
            return [reach.of_array(value)]
        if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
            return [value.numpy(force=True)]  # its own pickle holds its address
        if module.startswith("pandas.") and "Array" in kind.__name__:
            return [np.asarray(value)]  # Arrow would hide its texts in one buffer
        if kind in _LOCKS or module.startswith("tensorflow.python.autograph."):
            return kind
        if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
            return kind, value.__wrapped__
        if isinstance(value, os.DirEntry):
            return [value.path]
        return None


def _is_library(module: object) -> bool:
    package = str(module).partition(".")[0]
    if package in sys.stdlib_module_names or package == "feedbench":
        return True
    found = None if package == "__main__" else sys.modules.get(package)
    places = getattr(found, "__file__", None) or getattr(found, "__path__", "")
    return "site-packages" in str(places) or "dist-packages" in str(places)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _dotted_names(steps: list[dis.Instruction]) -> Iterator[str]:
    name = ""
    for step in steps:
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            name += f".{step.argval}"
        elif step.opname.startswith(("LOAD_", "IMPORT_")) and step.opname != "LOAD_CONST":
            name = str(step.argval[-1] if isinstance(step.argval, tuple) else step.argval)
        elif step.opname != "EXTENDED_ARG":
            name = ""
        yield name


def _keys_in(steps: list[dis.Instruction]) -> Iterator[tuple[bool, Any]]:
    """Yields the keys of the lookups that the steps begin with, and if each is an attribute."""
    last = ""
    for step, following in pairwise(steps):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield True, step.argval
        elif (step.opname, following.opname) == ("LOAD_CONST", "BINARY_SUBSCR"):
            yield False, step.argval
        elif step.opname != "BINARY_SUBSCR" or last != "LOAD_CONST":
            return
        last = step.opname


def _stored_in(value: Any, is_attribute: bool, key: Any) -> Mapping[Any, Any]:
    """Returns the mapping in which a lookup finds its value, if it runs no code to do so."""
    if not is_attribute:
        return value if type(value) is dict else {}
    in_class = getattr_static(value if isinstance(value, type) else type(value), key, None)
    is_code = hasattr(type(in_class), "__get__")
    is_librarys = isinstance(value, ModuleType) and _is_library(value.__name__)
    return {} if is_code or is_librarys else getattr(value, "__dict__", {})


def is_plain(kind: type) -> bool:
    """Returns whether a class leaves the making and pickling of its objects to Python."""
    return all(getattr(kind, name) is getattr(object, name) for name in _MAKERS)


def _parts_of(read: Callable[[], Any]) -> list[Callable[[], object]]:
    """Splits a user's object into its attributes, or one counter would hide all the others."""
    kind = type(value := read())
    if not is_plain(kind) or _is_library(kind.__module__) or type(value.__getstate__()) is not dict:
        return [read]
    names = sorted(space := vars(value))
    return [partial(_itself, (kind, names)), *(partial(space.get, name) for name in names)]


def _reader(space: Mapping[str, Any], name: str) -> Callable[[], object]:
    """Returns a function that reads a name from a class or a module."""
    # A method is taken now, since each unpickling of its class puts a copy in its place.
    value = space[name]
    return partial(_itself, value) if hasattr(type(value), "__get__") else partial(space.get, name)


def _in_cell(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # it has no value yet
        return None


def _itself(value: object) -> object:
    return value
