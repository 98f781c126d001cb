"""A Hook runs the probe's code beside the script's, so that only the probe suffers its faults.

Code that runs once a step has left the processor's caches, and each function costs some
microseconds. So the probe's paths for an ordinary step call few of them.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
import traceback
from types import FrameType, FunctionType
from typing import Any, Callable

from . import handlers

_INHERITED = object()
_SOURCE = """
def outer{parameters}:
    try:
        return _wrapper({arguments})
    except BaseException as _error:
        _error.__traceback__ = _error.__traceback__.tb_next
        raise
"""
_PASSED = {"VAR_POSITIONAL": "*{0}", "KEYWORD_ONLY": "{0}={0}", "VAR_KEYWORD": "**{0}"}


class Hook:
    def __init__(self, name: str, on_failure: Callable[[], None]) -> None:
        self.name, self._on_failure = name, on_failure
        self.on = True
        self.failure: str | None = None
        self._replaced: list[tuple[Any, str, Any, Any]] = []

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls `function`, and turns the hook off for good if it raises, since its work is then
        half done. It then returns None, unless the exception is the script's own, from a signal
        handler.
        """
        if not self.on:
            return None
        try:
            return function(*args, **kwargs)
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{os.path.basename(last.filename)}:{last.lineno}"
            self.on, self.failure = False, f"{type(error).__name__} at {where}: {error}"[:300]
            if is_scripts := handlers.raised(error):
                self.failure = f"the script's signal handler raised {self.failure}"
            self._on_failure()
            if is_scripts:
                raise
            return None

    def observe(
        self,
        owner: Any,
        name: str,
        before: Callable[..., Any],
        after: Callable[[Any, Any, BaseException | None], None] | None = None,
    ) -> None:
        """Calls `before` with the arguments of each call. Unless that gives None, calls `after`
        with what it gave, the call's result and the call's exception.
        """
        original = getattr(owner, name)

        @functools.wraps(original)
        def observed(*args: Any, **kwargs: Any) -> Any:
            state = self.call(before, *args, **kwargs)
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                if after and state is not None:
                    self.call(after, state, None, error)
                hide_frame(error)
                raise
            if after and state is not None:
                self.call(after, state, result, None)
            return result

        self.replace(owner, name, observed)

    @staticmethod
    def observed_frame() -> FrameType:
        """Returns, to a `before` that asks, the frame below which the observed call will run."""
        return sys._getframe(3)

    def replace(self, owner: Any, name: str, new: Any) -> None:
        new = _like_original(new)
        self._replaced.append((owner, name, vars(owner).get(name, _INHERITED), new))
        setattr(owner, name, new)

    def remove(self) -> None:
        self.on = False
        while self._replaced:
            owner, name, old, new = self._replaced.pop()
            if vars(owner).get(name) is not new:
                continue  # the script has put its own wrapper around this one
            if old is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, old)


def hide_frame(error: BaseException) -> None:
    """Keeps the wrapper that has caught an error out of the script's traceback."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


def _like_original(wrapper: Any) -> Any:
    """Makes a wrapper look as its original does to a script that filters its settings by it.
    `functools.wraps` serves `inspect.signature`, but not `getfullargspec` or `__code__`.
    """
    original = getattr(wrapper, "__wrapped__", None)
    if not isinstance(original, FunctionType) or hasattr(original, "__wrapped__"):
        return wrapper  # the script could not have read the original either
    signature = inspect.signature(original)
    if original.__name__ != "__init__" or hasattr(original, "__signature__"):
        wrapper.__signature__ = signature
        return wrapper
    # Only a constructor gets code with its own parameters, since that costs a further call.
    bare = [p.replace(default=p.empty, annotation=p.empty) for p in signature.parameters.values()]
    arguments = ", ".join(_PASSED.get(each.kind.name, "{0}").format(each.name) for each in bare)
    scope = {"_wrapper": wrapper}
    source = _SOURCE.format(parameters=inspect.Signature(bare), arguments=arguments)
    exec(compile(source, __file__, "exec"), scope)
    outer = scope["outer"]
    outer.__defaults__, outer.__kwdefaults__ = original.__defaults__, original.__kwdefaults__
    return functools.update_wrapper(outer, original)
