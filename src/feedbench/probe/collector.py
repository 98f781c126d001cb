"""Times Python's garbage collector without running any Python.

Python discards what a collector's callback raises. A signal that came during a long collection
would be handled in that callback, and the script would lose its handler's exception, or a Ctrl-C.
Handlers run only between bytecodes, so this callback is made of built-in functions alone.
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import time
from typing import Iterator

seconds = collections.deque([0.0], maxlen=1)  # of all the collections so far
_began = collections.deque([0.0], maxlen=1)
_now = iter(time.monotonic, None)
_durations = map(operator.sub, _now, map(_began.__getitem__, itertools.repeat(0)))


def _advancing(steps: Iterator[None]) -> property:
    return property(functools.partial(next, steps))


class _Phases:
    start = _advancing(map(_began.append, _now))
    stop = _advancing(map(seconds.append, itertools.accumulate(_durations)))


callback = functools.partial(getattr, _Phases())  # it is called with a phase's name and a dict
