"""Makes a wrapper look as its original does to a script that filters its settings by it."""

from __future__ import annotations

import functools
import inspect
from types import FunctionType
from typing import Any

_SOURCE = """
def outer{parameters}:
    try:
        return _wrapper({arguments})
    except BaseException as _error:
        _error.__traceback__ = _error.__traceback__.tb_next
        raise
"""
_PASSED = {"VAR_POSITIONAL": "*{0}", "KEYWORD_ONLY": "{0}={0}", "VAR_KEYWORD": "**{0}"}


def like_original(wrapper: Any) -> Any:
    """`functools.wraps` serves `inspect.signature`, but not `getfullargspec` or `__code__`."""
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
