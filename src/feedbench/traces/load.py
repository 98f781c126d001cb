"""Reads a profiler trace, or a folder of them, into a Timeline."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from isal import igzip, isal_zlib

from feedbench.errors import FeedbenchError, first_few
from feedbench.timing.activity import Activity
from feedbench.timing.timeline import Timeline
from feedbench.traces import kineto, linking, stamps
from feedbench.traces.problems import WHAT_IS_READ, NoGpuEvents, NotATrace, damaged
from feedbench.traces.recording import Recording
from feedbench.units import plural

__all__ = ["NoGpuEvents", "Reading", "load", "read"]

_XPLANE, _JSON = (".xplane.pb", ".xplane.pb.gz"), (".json", ".json.gz")
_RANK_IN_NAME = re.compile(r"rank[-_=]?(\d+)", re.I)
_GZIP_MAGIC = b"\x1f\x8b"


@dataclass
class Reading:
    gpus: list[Activity] = field(default_factory=list)  # by rank and then device
    files: list[str] = field(default_factory=list)  # the traces, with or without GPU events
    numbered: dict[str, int] = field(default_factory=dict)  # ranks given to files that state none
    world_size: int | None = None
    warnings: list[str] = field(default_factory=list)
    lost_events: bool = False  # some GPU work is missing from a file, so idle time is overstated


def read(path: Path) -> Timeline:
    return stamps.timeline(load(path).gpus)


def load(path: Path) -> Reading:
    """What `read` finds, with what a user should know of how it was read."""
    reading = Reading()
    try:
        if path.is_dir():
            _add_folder(reading, path)
        else:
            _add(reading, path, path.name)
    except OSError as error:
        cause = f"Cannot read {error.filename or path}: {error.strerror}."
        raise FeedbenchError(f"{cause} Check the path.") from error
    if not reading.gpus:
        raise NoGpuEvents(
            f"{path} has no GPU events: no kernel, copy or memset was recorded. Record it on a "
            "machine with a GPU; in PyTorch, with ProfilerActivity.CUDA among the activities; in "
            "TensorFlow, with CUPTI installed, and name the .xplane.pb file."
        )
    reading.gpus.sort(key=lambda gpu: (gpu.rank, gpu.device))
    without = [name for name in reading.files if all(gpu.file != name for gpu in reading.gpus)]
    reading.warnings += [f"{name}: left out, since it has no GPU events." for name in without]
    if reading.numbered and len(reading.files) > 1:
        ranks = first_few([f"{rank} is {name}" for name, rank in reading.numbered.items()], 5)
        reading.warnings.append(f"Ranks that no file states follow the order of names: {ranks}.")
    return reading


def _add_folder(reading: Reading, folder: Path) -> None:
    """Its own traces or, if it has none, those in the folders under it."""
    strays: list[str] = []
    for pattern in ("*", "*/**/*"):
        for file in _candidates(folder, folder.glob(pattern), reading.warnings):
            try:
                _add(reading, file, str(file.relative_to(folder)))
            except NotATrace:
                strays.append(str(file.relative_to(folder)))
        if reading.files:
            break
    else:
        raise FeedbenchError(f"There is no profiler trace in {folder}. {WHAT_IS_READ}")
    if strays:
        reading.warnings.append(f"Not traces, so left out: {first_few(strays, 5)}.")


def _candidates(folder: Path, found: Iterable[Path], warnings: list[str]) -> list[Path]:
    files = [
        file
        for file in sorted(found, key=_in_counting_order)
        if file.name.lower().endswith(_XPLANE + _JSON)
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and not file.is_dir()
    ]
    # The JSON that TensorFlow writes beside them is only a view of the same events.
    xplanes = [file for file in files if file.name.lower().endswith(_XPLANE)]
    # Each recording is plugins/profile/DATE, and a worker may have a logdir of its own.
    latest = {file.parent.parent: file.parent for file in xplanes}
    earlier = {
        run
        for run in (file.parent for file in xplanes)
        if run.resolve().parent.name == "profile" and run != latest[run.parent]
    }
    if earlier:
        warnings.append(
            f"Left out {plural(len(earlier), 'earlier recording')}; name one's folder to read it."
        )
    return [file for file in xplanes if file.parent not in earlier] or files


def _in_counting_order(file: Path) -> list[str]:
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in file.parts]


def _add(reading: Reading, path: Path, name: str) -> None:
    recording = _recording(path)
    if (rank := recording.rank) is None and (in_name := _RANK_IN_NAME.findall(name)):
        rank = int(in_name[-1])
    if rank is None:
        rank = reading.numbered[name] = len(reading.files)
    reading.gpus += linking.activities(recording, name, rank)
    reading.files.append(name)
    reading.world_size = recording.world_size or reading.world_size
    reading.warnings += [f"{name}: {warning}." for warning in recording.warnings]
    if recording.lost_events:
        reading.lost_events = True
        reading.warnings.append(
            f"{name}: the profiler lost GPU events, so idle time is overstated."
        )


def _recording(path: Path) -> Recording:
    with path.open("rb") as raw:
        file: IO[bytes] = raw
        if raw.peek(2).startswith(_GZIP_MAGIC):
            file = igzip.open(raw)
        try:
            if path.name.lower().removesuffix(".gz").endswith(".pb"):
                from feedbench.traces import xplane  # so that JSON need not wait for protobuf

                return xplane.read(file, path)
            return kineto.read(file, path)
        except EOFError as error:
            raise damaged(path, "its gzip stream stops before the end") from error
        except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
            raise damaged(path, "it does not decompress") from error
