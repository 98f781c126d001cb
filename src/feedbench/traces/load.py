"""Reads a profiler's trace, or a folder of them, into each GPU's Activity.

A format is a module of this package with `read(file) -> Recording`, and an entry in `FORMATS`.
"""

import importlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from isal import igzip, isal_zlib

from feedbench.errors import FeedbenchError, first_few
from feedbench.traces import linking
from feedbench.traces.activity import Activity
from feedbench.traces.recording import DamagedTrace, NotATrace, Recording
from feedbench.units import plural


class TraceFormat(NamedTuple):
    module: str  # imported only when needed, so that JSON need not wait for protobuf
    suffix: str  # before any .gz
    description: str


# The first reads any file whose name fits no other. Of a folder's files, only those in the last
# format that it holds are read: the JSON beside an .xplane.pb is only a view of the same events.
FORMATS = (
    TraceFormat(
        "kineto", ".json", "the .json or .json.gz file from torch.profiler's export_chrome_trace"
    ),
    TraceFormat("xplane", ".xplane.pb", "the .xplane.pb file from TensorFlow's profiler"),
)

_WHAT_IS_READ = f"Name {', '.join(f.description for f in FORMATS)}, or a folder that holds them."
_RANK_IN_NAME = re.compile(r"rank[-_=]?(\d+)", re.I)
_GZIP_MAGIC = b"\x1f\x8b"


class NoGpuEvents(FeedbenchError):
    """The trace is sound, but nothing in it ran on a GPU."""


@dataclass
class Trace:
    """A Trace is what the GPUs did, with what a user should know of how that was read."""

    gpus: list[Activity] = field(default_factory=list)  # by rank and then device
    files: list[str] = field(default_factory=list)  # with or without GPU events
    numbered: dict[str, int] = field(default_factory=dict)  # ranks given to files that state none
    world_size: int | None = None
    warnings: list[str] = field(default_factory=list)
    lost_events: bool = False  # some GPU work is missing from a file, so idle time is overstated


def load(path: Path) -> Trace:
    """Reads the trace or the folder of traces at `path`. It raises NoGpuEvents if no GPU worked."""
    trace = Trace()
    try:
        if path.is_dir():
            _add_folder(trace, path)
        else:
            _add(trace, path, path.name)
    except NotATrace as error:
        raise FeedbenchError(f"{path} is not a profiler trace: {error}. {_WHAT_IS_READ}") from error
    except OSError as error:
        cause = f"Cannot read {error.filename or path}: {error.strerror}."
        raise FeedbenchError(f"{cause} Check the path.") from error
    if not trace.gpus:
        raise NoGpuEvents(
            f"{path} has no GPU events: no kernel, copy or memset was recorded. Record it on a "
            "machine with a GPU; in PyTorch, with ProfilerActivity.CUDA among the activities; in "
            "TensorFlow, with CUPTI installed, and name the .xplane.pb file."
        )
    trace.gpus.sort(key=lambda gpu: (gpu.rank, gpu.device))
    without = [name for name in trace.files if all(gpu.file != name for gpu in trace.gpus)]
    trace.warnings += [f"{name}: left out, since it has no GPU events." for name in without]
    if trace.numbered and len(trace.files) > 1:
        ranks = first_few([f"{rank} is {name}" for name, rank in trace.numbered.items()], 5)
        trace.warnings.append(f"Ranks that no file states follow the order of names: {ranks}.")
    return trace


def _add_folder(trace: Trace, folder: Path) -> None:
    """Adds the folder's own traces or, if it has none, those in the folders under it."""
    strays: list[str] = []
    for pattern in ("*", "*/**/*"):
        for file in _without_earlier_runs(_candidates(folder, pattern), trace.warnings):
            try:
                _add(trace, file, str(file.relative_to(folder)))
            except NotATrace:
                strays.append(str(file.relative_to(folder)))
        if trace.files:
            break
    else:
        raise FeedbenchError(f"There is no profiler trace in {folder}. {_WHAT_IS_READ}")
    if strays:
        trace.warnings.append(f"Not traces, so left out: {first_few(strays, 5)}.")


def _candidates(folder: Path, pattern: str) -> list[Path]:
    files = [
        file
        for file in sorted(folder.glob(pattern), key=_in_counting_order)
        if not any(part.startswith(".") for part in file.relative_to(folder).parts)
    ]
    by_format = [
        [file for file in files if _plain_name(file).endswith(each.suffix) and not file.is_dir()]
        for each in FORMATS
    ]
    return next(filter(None, reversed(by_format)), [])


def _without_earlier_runs(files: list[Path], warnings: list[str]) -> list[Path]:
    """Keeps the latest recording of each TensorFlow logdir, which has them as profile/DATE."""
    runs = [file.parent for file in files if _plain_name(file).endswith(".pb")]
    latest = {run.parent: run for run in runs}  # a worker may have a logdir of its own
    earlier = {run for run in runs if run.resolve().parent.name == "profile"} - {*latest.values()}
    if earlier:
        warnings.append(
            f"Left out {plural(len(earlier), 'earlier recording')}; name one's folder to read it."
        )
    return [file for file in files if file.parent not in earlier]


def _plain_name(file: Path) -> str:
    return file.name.lower().removesuffix(".gz")


def _in_counting_order(file: Path) -> list[str]:
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in file.parts]


def _add(trace: Trace, path: Path, name: str) -> None:
    recording = _recording(path)
    if (rank := recording.rank) is None and (in_name := _RANK_IN_NAME.findall(name)):
        rank = int(in_name[-1])
    if rank is None:
        rank = trace.numbered[name] = len(trace.files)
    trace.gpus += linking.activities(recording, name, rank)
    trace.files.append(name)
    trace.world_size = recording.world_size or trace.world_size
    trace.warnings += [f"{name}: {warning}." for warning in recording.warnings]
    if recording.lost_events:
        trace.lost_events = True
        trace.warnings.append(f"{name}: the profiler lost GPU events, so idle time is overstated.")


def _recording(path: Path) -> Recording:
    # By the last extension alone, so that any .pb file that a user names is read as an XPlane.
    extension = Path(_plain_name(path)).suffix or "."
    chosen = next((each for each in FORMATS if each.suffix.endswith(extension)), FORMATS[0])
    reader = importlib.import_module(f"feedbench.traces.{chosen.module}")
    with path.open("rb") as raw:
        try:
            file: IO[bytes] = igzip.open(raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
            recording: Recording = reader.read(file)
            return recording
        except DamagedTrace as error:
            raise _damaged(path, str(error)) from error
        except EOFError as error:
            raise _damaged(path, "its gzip stream stops before the end") from error
        except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
            raise _damaged(path, "it does not decompress") from error


def _damaged(path: Path, cause: str) -> FeedbenchError:
    return FeedbenchError(
        f"{path} is truncated or damaged: {cause}. Copy it again, or record it again and let the "
        "profiler finish writing before the job ends."
    )
