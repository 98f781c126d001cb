"""Has each step of a frame reported to its trace function, on every version of Python.

From 3.12 on, `f_trace_opcodes` is shared between threads: one that is not traced can turn it off
for the others, or crash. So there the steps come from `sys.monitoring`, while anyone listens.
"""

import sys
import threading
from contextlib import suppress
from functools import cache
from types import CodeType, FrameType
from typing import Any

_monitoring: Any = getattr(sys, "monitoring", None)
_lock, _listeners, _codes = threading.RLock(), set[int](), dict[int, CodeType]()


@cache
def _tool() -> int | None:
    for tool in (4, 3):  # which Python keeps for no other purpose
        with suppress(ValueError):
            _monitoring.use_tool_id(tool, "feedbench")
            _monitoring.register_callback(tool, _monitoring.events.INSTRUCTION, _on_step)
            return tool
    return None


def _on_step(*_: Any) -> None:
    if threading.get_ident() in _listeners and (frame := sys._getframe(1)).f_trace:
        frame.f_trace(frame, "opcode", None)


def report(frame: FrameType) -> None:
    frame.f_trace_lines = False
    if not _monitoring:
        frame.f_trace_opcodes = True
        return
    with _lock:
        _listeners.add(threading.get_ident())
        if id(frame.f_code) not in _codes and (tool := _tool()):
            _monitoring.set_local_events(tool, frame.f_code, _monitoring.events.INSTRUCTION)
            _codes[id(frame.f_code)] = frame.f_code


def stop_listening() -> None:
    """Stops reporting this thread's steps. Once no thread listens, code runs at full speed."""
    with _lock:
        _listeners.discard(threading.get_ident())
        while _codes and not _listeners:
            _monitoring.set_local_events(_tool(), _codes.popitem()[1], 0)
