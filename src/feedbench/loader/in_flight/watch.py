"""Follows one sample's bytecode, and stops before each step that must not overlap with others.

It mirrors the top of the interpreter's stack, so it knows which object a step is about. An object
counts as shared unless the sample is seen to have made it, and a change to an unknown one stops.
"""

import functools
import gc
import os
import random
import re
import sys
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import PurePath
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch

from feedbench.loader.in_flight import sharing, steps
from feedbench.loader.in_flight.bytecode import CHANGES, DRAWS, TARGET_DEPTH, Step, read
from feedbench.loader.in_flight.sharing import UNKNOWN
from feedbench.loader.patches import Patch

_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_CONST", "LOAD_SMALL_INT")
_OPERATORS = ("BINARY_", "BUILD_", "FORMAT_", "COMPARE_OP", "UNARY_", "PUSH_NULL", "CONVERT_")
_IDLE = ("PRECALL", "KW_NAMES", "NOP", "RESUME", "NOT_TAKEN")
_ALONE = 3 if sys.version_info < (3, 13) else 2  # references to what only one variable holds
_GLOBAL_GENERATORS = (random.random.__self__, np.random.rand.__self__)  # type: ignore[attr-defined]
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_MAKE_GENERATORS = (np.random.default_rng, np.random.RandomState, random.Random)
_OWN_GENERATOR = random.Random()  # stands for one that the sample has just made
_MISSING = re.compile(r"\b(403|404|410|NoSuchKey)\b")
MOST_STEPS = 20_000  # a followed step is slow, so a long computation waits for its turn
_passed: set[str] = set()  # modules whose code just runs


@Patch
def collector_paused(undo: ExitStack) -> None:
    """Pauses the garbage collector, which runs libraries' callbacks in whichever thread allocates.

    A watch would take those for the sample's code, and to stop inside one can crash Python 3.11.
    """
    if gc.isenabled():
        gc.disable()
        undo.callback(gc.enable)


class Watch:
    def __init__(self, stop: Callable[[FrameType, str], bool], most_steps: int = MOST_STEPS):
        # `stop` is told where and why to stop, and returns whether to follow any further.
        self.stop, self._is_on, self.steps = stop, True, 0
        self._most_steps = most_steps
        self.is_cut_short = False  # for having taken that many steps
        self.has_failed = False  # in a request, in a way that others beside it may have caused
        self._own = {id(_OWN_GENERATOR)}
        self._cached: set[CodeType | None] = set()
        self._followed: set[CodeType] = set()
        self._own_cells: set[str] = set()
        self._reads: list[tuple[Callable[[], Any], Any, str]] = []
        self._wholes: dict[int, tuple[Any, list[Any], str]] = {}
        self._has_hidden_effects = False
        self.bound_by = ""  # what it did that works in one thread only

    def run(self, call: Callable[[], Any]) -> Any:
        outer = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            return call()
        finally:
            sys.settrace(outer)
            steps.stop_listening()

    def aside(self, request: Callable[[], Any]) -> Any:
        """Makes a request without following it. Its response is the sample's own."""
        sys.settrace(None)
        try:
            response = request()
            parts = response if type(response) is dict else getattr(response, "__dict__", {})
            self._own.update(map(id, (response, *parts.values())))
            return response
        finally:
            sys.settrace(self._on_call)

    def stale_read(self) -> str:
        """Says where the sample read something that has changed since, if it did."""
        for look, then, place in self._reads:
            if not sharing.are_same(look(), then):
                return place
        for value, parts, place in self._wholes.values():
            now = sharing.contents(value)
            if len(now) != len(parts) or not all(map(sharing.are_same, now, parts)):
                return place
        return ""

    def is_repeatable(self) -> bool:
        """Returns whether a sample that was followed to its end did no more than draw."""
        return not self._has_hidden_effects and not self.stale_read()

    def _halt(self, frame: FrameType, what: str) -> None:
        if self._cached and any(each.f_code in self._cached for each, _ in walk_stack(frame)):
            self.bound_by = f"{_place(frame)} {what} in a cached function, which would run twice"
        if self._is_on:
            self._is_on = False  # and stays so if `stop` raises
            steps.stop_listening()
            self._is_on = self.stop(frame, f"{_place(frame)} {what}")
        if self._is_on:
            for each, _ in walk_stack(frame):
                if each.f_trace and each.f_code in self._followed:
                    steps.report(each)
        else:
            self._reads.clear()
            self._wholes.clear()
            sys.settrace(None)
        frame.f_locals  # noqa: B018 - or Python would write older values back to a closure

    def _on_call(self, frame: FrameType, *_: Any) -> Any:
        code, module = frame.f_code, frame.f_globals.get("__name__") or ""
        if code.co_name == "__init__" and code.co_argcount:
            self._own.add(id(frame.f_locals.get(code.co_varnames[0])))
        if module in _passed:  # a client makes a thousand such calls for a request
            return None
        if not sharing.is_followed(module):
            if module == "signal":
                self.bound_by = (
                    f"{_place(frame.f_back or frame)} uses a signal, as only the main thread can"
                )
                self._halt(frame, "uses a signal")
            elif sharing.is_transform(module):
                self._halt(frame, "runs a transform")
            else:
                _passed.add(module)
            return None
        if not self._is_on or _is_in_finalizer(frame):  # which is no part of the sample
            return None
        self._own_cells.update(code.co_cellvars)
        known, stack = read(code).steps, list[Any]()

        def on_step(frame: FrameType, event: str, raised: Any) -> Any:
            if event == "exception":
                stack.clear()
                self.has_failed |= self._is_on and _is_refusal(raised[1])
            elif event == "opcode" and self._is_on and (step := known.get(frame.f_lasti)):
                self.steps += 1
                if self.steps < (MOST_STEPS if self._cached else self._most_steps):
                    try:
                        self._follow(frame, step, stack)
                    except Exception:  # which the dataset must not take for an error of its own
                        self._has_hidden_effects = True
                        self._halt(frame, "does something that cannot be followed")
                else:
                    self._has_hidden_effects = self.is_cut_short = True
                    self._halt(frame, "computes at length")
                    self._is_on = False
                    steps.stop_listening()
                    sys.settrace(None)
            return frame.f_trace  # to name itself would make a cycle, which keeps the images

        frame.f_trace = on_step
        self._followed.add(code)
        steps.report(frame)
        return on_step

    def _follow(self, frame: FrameType, step: Step, stack: list[Any]) -> None:
        name, value, effect, changes = step
        if changes:
            self._change(frame, step, stack)
        if name.startswith(_LOADS) and name != "LOAD_FAST_AND_CLEAR":
            is_pair = type(value) is tuple and name != "LOAD_CONST"
            for each in value if is_pair else [value] * effect:
                stack.append(self._loaded(frame, name, each))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            (owner,) = _pop(stack, 1)
            stack += [self._attribute(frame, owner, value), owner][: 1 + effect]
            if not effect:  # as for an array's `T`, or a method that is called later
                self._use(frame, [owner])
        elif name == "ITEM":
            container, key = _pop(stack, 2)
            stack.append(self._item(frame, container, key))
        elif name == "CONTAINS_OP":
            key, container = _pop(stack, 2)
            is_keyed = isinstance(container, dict | set)
            self._item(frame, container, key if is_keyed else UNKNOWN)
            stack.append(UNKNOWN)
        elif name == "CALL":
            stack.append(self._call(frame, *_pop(stack, value + 2)))
        elif name == "COPY":
            stack.append(stack[-value] if len(stack) >= value else UNKNOWN)
        elif name in ("STORE_FAST", "IS_OP") or name.endswith("_NONE"):  # which read no contents
            _pop(stack, 2 if name == "IS_OP" else 1)
            self._use(frame, _pop(stack, len(stack)))
        elif name.startswith(_OPERATORS):
            self._use(frame, _pop(stack, 1 - effect))
            stack.append(UNKNOWN)
        elif name not in _IDLE:
            self._use(frame, _pop(stack, len(stack)))

    def _change(self, frame: FrameType, step: Step, stack: list[Any]) -> None:
        if depth := TARGET_DEPTH.get(step.changes):
            target = stack[-depth] if len(stack) >= depth else UNKNOWN
            if self._is_own(target) or isinstance(target, (*sharing.CONSTANTS, tuple, PurePath)):
                return
            self._has_hidden_effects |= target is not UNKNOWN
        elif step.changes == "DEREF" and step.value in self._own_cells:
            return
        if step.changes in ("ATTR", "GLOBAL", "DEREF"):
            self._has_hidden_effects = True
            self._halt(frame, f"sets `{step.value}`")
        else:
            self._halt(frame, "writes a file" if step.changes == "FILE" else "changes an object")

    def _is_own(self, value: Any) -> bool:
        if isinstance(value, (*sharing.ARRAYS, memoryview)):  # which may be a view of a shared one
            return id(value) in self._own and getattr(value, "base", value) is None
        return id(value) in self._own or isinstance(value, threading.local)

    def _loaded(self, frame: FrameType, how: str, name: Any) -> Any:
        if how in ("LOAD_CONST", "LOAD_SMALL_INT"):
            return name
        if how == "LOAD_GLOBAL":
            space = frame.f_globals if name in frame.f_globals else frame.f_builtins
            value = self._noted(frame, functools.partial(space.get, name, UNKNOWN))
        elif how == "LOAD_DEREF" and name not in self._own_cells:
            value = self._noted(frame, lambda: frame.f_locals.get(name, UNKNOWN))
        else:
            holders = sys.getrefcount(frame.f_locals.get(name)) - _ALONE
            value = frame.f_locals.get(name, UNKNOWN)
            if holders <= (name in read(frame.f_code).entered) or name == ".0":
                self._own.add(id(value))
            if not callable(value):
                return self._shared(frame, value, name)
            name = getattr(value, "__name__", name) if type(value) is type(len) else name
        return self._named(frame, value, name)

    def _attribute(self, frame: FrameType, owner: Any, name: str) -> Any:
        if owner is UNKNOWN:
            return self._named(frame, UNKNOWN, name)
        if isinstance(owner, threading.local):
            self._own.add(id(value := getattr(owner, name, None)))
            if isinstance(value, (*_GENERATORS, torch.Generator)):
                self.bound_by = f"{_place(frame)} keeps a random generator for each thread"
                self._halt(frame, "draws a random number")
            return value
        if isinstance(owner, sharing.CONSTANTS):
            return UNKNOWN
        if self._is_own(owner):
            for status in (sharing.attribute(owner, each) for each in ("status_code", "status")):
                self.has_failed |= isinstance(status, int) and (
                    status == 429 or 500 <= status < 600
                )
            value = sharing.attribute(owner, name)
            may_draw = DRAWS.fullmatch(name) and not isinstance(owner, _GENERATORS)
            is_suspect = may_draw or name.endswith("into")
            return (self._named if is_suspect else self._shared)(frame, value, name)
        value = self._noted(frame, functools.partial(sharing.attribute, owner, name))
        return self._named(frame, value, name)

    def _item(self, frame: FrameType, container: Any, key: Any) -> Any:
        if not sharing.has_items(container, key):
            if isinstance(container, defaultdict) and not self._is_own(container):
                self._halt(frame, "may add to a defaultdict")
            self._use(frame, [container])
            return UNKNOWN
        if self._is_own(container):
            return self._shared(frame, sharing.item(container, key), "an item")
        value = self._noted(frame, functools.partial(sharing.item, container, key))
        if value is UNKNOWN and isinstance(container, defaultdict):
            self._halt(frame, "may add to a defaultdict")
        return self._shared(frame, value, "an item")

    def _call(self, frame: FrameType, function: Any, owner: Any, *arguments: Any) -> Any:
        if function is dict.get and arguments:
            return self._item(frame, owner, arguments[0])
        if (function is getattr or function is hasattr) and type(arguments[1]) is str:
            value = self._attribute(frame, *arguments[:2])
            return value if function is getattr else UNKNOWN
        if not sharing.is_call_in_sight(function):
            self._use(frame, [owner, *arguments])
        # Before Python 3.13, a function of an imported module lies where an owner would.
        if any(each is function or each is owner for each in (*_MAKE_GENERATORS, uuid.uuid4)):
            self._has_hidden_effects |= not arguments  # unseeded, so no two fetches are alike
            return _OWN_GENERATOR
        return UNKNOWN

    def _noted(self, frame: FrameType, look: Callable[[], Any]) -> Any:
        value = look()
        self._reads.append((look, value, _place(frame)))
        if isinstance(value, np.ndarray) and value.base is not None:
            self._use(frame, [value])
        return value

    def _named(self, frame: FrameType, value: Any, name: str) -> Any:
        if type(value) is sharing.CACHED:
            self._cached.add(getattr(value.__wrapped__, "__code__", None))
        if (value is UNKNOWN or callable(value)) and not sharing.is_call_in_sight(value):
            if DRAWS.fullmatch(name):
                self._halt(frame, f"draws a random number with `{name}`")
            elif CHANGES.fullmatch(name) or value is os.read:
                self._has_hidden_effects |= value is os.read
                self._halt(frame, f"may change something with `{name}`")
        return self._shared(frame, value, name)

    def _shared(self, frame: FrameType, value: Any, name: str, depth: int = 0) -> Any:
        if value is UNKNOWN or (id(value) in self._own and not callable(value) and not depth):
            return value
        found = sharing.unshareable_in(value, depth)
        if found is None or id(found) in self._own:
            return value
        kind = type(found)
        what = f"uses a shared {kind.__name__} ({name})"
        if any(found is each for each in _GLOBAL_GENERATORS):
            what = f"draws a random number with `{name}`"
        else:
            self._has_hidden_effects = True
        if any(each.__module__ == "sqlite3" for each in kind.__mro__):
            self.bound_by = f"{_place(frame)} {what}, which works in one thread only"
        self._halt(frame, what)
        return value

    def _use(self, frame: FrameType, values: list[Any]) -> None:
        """Notes that a step may read all that these values hold."""
        for value in values:
            if id(value) not in self._wholes and (parts := sharing.contents(value)):
                if id(value) not in self._own and self._is_on:
                    self._wholes[id(value)] = value, parts, _place(frame)
                self._shared(frame, value, "an item", depth=1)


def _pop(stack: list[Any], count: int) -> list[Any]:
    taken = [stack.pop() if stack else UNKNOWN for _ in range(count)]
    return taken[::-1]


def _is_refusal(error: BaseException) -> bool:
    """Returns whether an error is the system's or a client's, and says more than "not found"."""
    module = str(type(error).__module__)
    is_clients = module != "builtins" and not sharing.is_followed(module)
    if not (is_clients or isinstance(error, OSError)):
        return False
    is_about_the_file = isinstance(error, FileNotFoundError) or module.startswith("PIL")
    return not (is_about_the_file or _MISSING.search(str(error)))


def _is_in_finalizer(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_name != "__del__":
        frame = frame.f_back
    return frame is not None


def _place(frame: FrameType) -> str:
    return f"{frame.f_code.co_qualname}, line {frame.f_lineno},"
