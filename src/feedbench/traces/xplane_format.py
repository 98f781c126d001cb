"""The parts of TensorFlow's xplane.proto that are read, so that reading needs no TensorFlow."""

from functools import cache
from typing import Any

from feedbench import protos

# Text is read as bytes, since a name need not be UTF-8.
_MESSAGES: protos.Messages = {
    "Space": {"planes": (1, ["Plane"]), "errors": (2, ["bytes"]), "warnings": (3, ["bytes"])},
    "Plane": {
        "name": (2, "bytes"),
        "lines": (3, ["Line"]),
        "event_names": (4, ["Entry"]),
        "stat_names": (5, ["Entry"]),
        "stats": (6, ["Stat"]),
    },
    "Line": {
        "id": (1, "int64"),
        "name": (2, "bytes"),
        "timestamp_ns": (3, "int64"),
        "events": (4, ["Event"]),
    },
    "Event": {
        "metadata_id": (1, "int64"),
        "offset_ps": (2, "int64"),
        "duration_ps": (3, "int64"),
        "stats": (4, ["Stat"]),
    },
    "Stat": {
        "metadata_id": (1, "int64"),
        "unsigned": (3, "int64"),  # ids are compared, and one id is stored in both ways
        "signed": (4, "int64"),
        "text": (5, "bytes"),
        "reference": (7, "int64"),
    },
    "Entry": {"key": (1, "int64"), "value": (2, "Metadata")},
    "Metadata": {"name": (2, "bytes")},
}


@cache
def space_class() -> Any:
    return protos.message_class(_MESSAGES, "Space")


class Plane:
    """A host or a device, with the names that its events and statistics refer to."""

    def __init__(self, plane: Any) -> None:
        self.name, self.lines = text(plane.name), plane.lines
        self._event_names = {entry.key: text(entry.value.name) for entry in plane.event_names}
        self._stat_names = {entry.key: text(entry.value.name) for entry in plane.stat_names}
        self.stats = self.stats_of(plane)

    def name_of(self, event: Any) -> str:
        return self._event_names.get(event.metadata_id, "")

    def stats_of(self, holder: Any) -> dict[str, Any]:
        return {self._stat_names.get(s.metadata_id, ""): self._value(s) for s in holder.stats}

    def _value(self, stat: Any) -> str | int:
        if stat.reference:
            return self._stat_names.get(stat.reference, "")
        return stat.signed or stat.unsigned or text(stat.text) or 0


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def times(line: Any, event: Any) -> tuple[int, int]:
    """Its start and end, in nanoseconds."""
    offset, origin = event.offset_ps, line.timestamp_ns
    return origin + offset // 1000, origin + (offset + event.duration_ps) // 1000
