"""Streams the events of a Chrome trace, which can be larger than memory.

msgspec is many times faster than any streaming parser but takes only whole documents. So the list
is cut between two events, and each piece is decoded as a list of its own. A cut in the wrong place,
inside a string or an event, leaves text that is not JSON, so it cannot pass unseen.
"""

import codecs
import re
from collections.abc import Callable
from decimal import Decimal
from typing import IO, Annotated, Any, TypeVar

import msgspec

from feedbench.traces.recording import DamagedTrace, NotATrace

_BLOCK = 1 << 20
_LONGEST_HEADER, _LONGEST_EVENT = 64 << 20, 16 << 20  # so that a bad file is not read to its end
_CUTS_TRIED = 16

_EVENTS_BEGIN = re.compile(rb'\A\s*\[(?=\s*\{)|"traceEvents"\s*:\s*\[')
_BETWEEN_OBJECTS = re.compile(rb"\}\s*,\s*(?=\{)")
# Kineto prints these bare, as the bandwidth of a copy that took no time.
_NOT_A_NUMBER = re.compile(rb'":\s*(?:-?(?:inf|Infinity|nan|NaN)|N/A)(?=\s*[,}])')

T = TypeVar("T")


class EventArguments(msgspec.Struct, gc=False):
    correlation: Any = None
    device: Any = None


class Event(msgspec.Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: str | int | None = None
    pid: int | float | str | None = None
    tid: int | float | str | None = None
    ts: Decimal | None = None  # as a float, microseconds since 1970 are 250 ns apart
    dur: float | str | None = None
    args: EventArguments | None = None


class TraceDocument(msgspec.Struct, rename="camel"):
    trace_events: list[Event]
    device_properties: Any = None
    distributed_info: Any = None
    base_time_nanoseconds: Annotated[int, msgspec.Meta(ge=0, le=2**62)] | None = None
    warnings: Any = msgspec.field(default=None, name="WARNING")


def stream(file: IO[bytes], take: Callable[[list[Event]], None]) -> TraceDocument:
    """Hands the events to `take` a piece at a time, and returns the rest of the document."""
    head, text = _header(file)
    try:
        # Reading as much again keeps the work linear where no cut is found for a while.
        while more := file.read(max(_BLOCK, len(text))):
            if len(text) > _LONGEST_EVENT:
                raise DamagedTrace("its list of events is not valid JSON")
            events, text = _whole_events(text + more)
            take(events)
        if head.lstrip().startswith(b"{"):
            document = _decoded(head + text, TraceDocument)
        else:
            document = TraceDocument(_decoded(head + text, list[Event]))
    except msgspec.ValidationError as error:
        # The event's number is within one piece, so it would mislead.
        cause = re.sub(r"\$(\.traceEvents)?\[\d+\]", "event", str(error))
        raise DamagedTrace(f"it has an unexpected value ({cause})") from error
    except (msgspec.DecodeError, RecursionError) as error:
        cut_short = "truncated" in str(error)
        cause = "its JSON stops before the end" if cut_short else "it is not valid JSON"
        raise DamagedTrace(cause) from error
    take(document.trace_events)
    return document


def _header(file: IO[bytes]) -> tuple[bytes, bytes]:
    """Returns the text up to the first event, and what was read beyond it."""
    text = file.read(_BLOCK).removeprefix(codecs.BOM_UTF8)
    if not text.lstrip().startswith((b"{", b"[")):
        raise NotATrace("it is not JSON in UTF-8" if text.strip() else "it is empty")
    while not (found := _EVENTS_BEGIN.search(text)):
        if len(text) > _LONGEST_HEADER or not (more := file.read(len(text))):
            if b'"deviceProperties"' in text or b'"distributedInfo"' in text:
                raise DamagedTrace("it stops before its first event")
            raise NotATrace("it has no list of traceEvents")
        text += more
    head, rest = text[: found.end()], text[found.end() :]
    if b"traceEvents" not in head and b'"ph"' not in rest:
        raise NotATrace("it is a list of something other than trace events")
    return head, rest


def _whole_events(text: bytes) -> tuple[list[Event], bytes]:
    """Returns as many events as can be cut off the front, and the text that is left."""
    near_end = max(0, len(text) - _BLOCK // 64)
    cuts = list(_BETWEEN_OBJECTS.finditer(text, near_end)) or list(_BETWEEN_OBJECTS.finditer(text))
    for cut in reversed(cuts[-_CUTS_TRIED:]):
        try:
            return _decoded(b"[%b}]" % text[: cut.start()], list[Event]), text[cut.end() :]
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            continue
    return [], text


def _decoded(text: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError):
        # Kineto also writes names as the bytes that it was given.
        repaired = _NOT_A_NUMBER.sub(b'":null', text).decode(errors="replace")
        return msgspec.json.decode(repaired, type=kind, strict=False)
