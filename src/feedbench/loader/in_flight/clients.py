"""Lets a client's request run unwatched during a flight, since a watch would triple its cost."""

import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from feedbench.loader.in_flight.watch import Watch
from feedbench.loader.patches import Patch

_REQUESTS = (
    ("requests.sessions", "Session", "request"),
    ("httpx", "Client", "request"),
    ("botocore.client", "BaseClient", "_make_api_call"),
)


@Patch
def unwatched(undo: ExitStack) -> None:
    """Wraps the clients that are imported. Other threads' requests pass straight through."""
    for module, owner, name in _REQUESTS:
        kind = getattr(sys.modules.get(module), owner, None)
        if method := getattr(kind, name, None):
            setattr(kind, name, _unwatched(method))
            undo.callback(setattr, kind, name, method)


def _unwatched(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def request(*arguments: Any, **keywords: Any) -> Any:
        call = functools.partial(method, *arguments, **keywords)
        watch = getattr(sys.gettrace(), "__self__", None)
        return watch.aside(call) if isinstance(watch, Watch) else call()

    return request
