"""Lets a client's request run unwatched during a flight, since a watch would triple its cost."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from feedbench.loader.in_flight.watch import Watch

_REQUESTS = (
    ("requests.sessions", "Session", "request"),
    ("httpx", "Client", "request"),
    ("botocore.client", "BaseClient", "_make_api_call"),
)


@contextmanager
def unwatched() -> Iterator[None]:
    """Other threads pass straight through, and afterwards the libraries are as they were."""
    with ExitStack() as undo:
        for module, owner, name in _REQUESTS:
            kind = getattr(sys.modules.get(module), owner, None)
            method = getattr(kind, name, None)
            if method and not hasattr(method, "is_unwatched"):
                setattr(kind, name, _unwatched(method))
                undo.callback(setattr, kind, name, method)
        yield


def _unwatched(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def request(*arguments: Any, **keywords: Any) -> Any:
        call = functools.partial(method, *arguments, **keywords)
        watch = getattr(sys.gettrace(), "__self__", None)
        return watch.aside(call) if isinstance(watch, Watch) else call()

    request.is_unwatched = True  # type: ignore[attr-defined]
    return request
