"""Reads a profiler's trace, or a folder of them, into each GPU's Activity.

A format is a module of this package with an entry in `FORMATS`. Its `read(file, spool)` returns
a Recording, or a list of them if a file can hold several processes.
"""

import importlib
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from isal import igzip, isal_zlib

from feedbench.errors import FeedbenchError, first_few
from feedbench.traces import folders, linking
from feedbench.traces.activity import Activity
from feedbench.traces.recording import DamagedTrace, NotATrace, Recording
from feedbench.traces.spool import Spool


class TraceFormat(NamedTuple):
    module: str  # imported only when needed, so that JSON need not wait for protobuf
    suffix: str  # before any .gz
    description: str
    magic: tuple[bytes, ...] = ()  # how its files begin, whatever their names


# The first reads any file that fits no other. Of a folder's traces, only those in the last format
# that it holds are read: the JSON beside an .xplane.pb is only a view of the same events.
FORMATS = (
    TraceFormat(
        "kineto", ".json", "the .json or .json.gz file from torch.profiler's export_chrome_trace"
    ),
    TraceFormat("xplane", ".xplane.pb", "the .xplane.pb file from TensorFlow's or JAX's profiler"),
    TraceFormat("nsight", ".sqlite", "the .sqlite file from `nsys export`", (b"SQLite format 3",)),
)
_UNEXPORTED = (".nsys-rep", ".qdrep")  # which only Nsight Systems can read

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
    processes: int = 0
    numbered: list[str] = field(default_factory=list)  # clauses on the ranks that no file states
    world_size: int | None = None
    warnings: list[str] = field(default_factory=list)
    lost_events: bool = False  # some GPU work is missing from a file, so idle time is overstated
    spool: Spool = field(default_factory=Spool)

    @property
    def working(self) -> list[Activity]:
        """The GPUs that ran kernels, or all if none did. One that only copies is not training."""
        return [gpu for gpu in self.gpus if gpu.ran_kernels] or self.gpus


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
            "TensorFlow, with CUPTI installed, and name the .xplane.pb file; in Nsight Systems, "
            "with --trace=cuda,nvtx."
        )
    trace.gpus.sort(key=lambda gpu: (gpu.rank, gpu.device))
    without = [name for name in trace.files if all(gpu.file != name for gpu in trace.gpus)]
    trace.warnings += [f"{name}: left out, since it has no GPU events." for name in without]
    if trace.numbered and trace.processes > 1:
        ranks = first_few(trace.numbered, 5)
        trace.warnings.append(f"Ranks that no file states are numbered in order: {ranks}.")
    return trace


def _add_folder(trace: Trace, folder: Path) -> None:
    """Adds the folder's own traces or, if it has none, those in the folders under it."""
    strays: list[Path] = []
    suffixes = (*(each.suffix for each in FORMATS), *_UNEXPORTED)
    for pattern in ("*", "*/**/*"):
        files = folders.listed(folder, pattern, suffixes)
        for suffix in (each.suffix for each in reversed(FORMATS)):
            chosen = [file for file in files if folders.plain_name(file).endswith(suffix)]
            for file in folders.without_earlier_runs(chosen, trace.warnings):
                try:
                    _add(trace, file, str(file.relative_to(folder)))
                except NotATrace:
                    strays.append(file)
            if trace.files:
                rest = (file for file in files if not folders.is_beside(file, chosen, suffix))
                others = [file for file in rest if file not in strays]
                for why, left in (("Not traces", strays), (f"Not {suffix} files", others)):
                    if names := [str(file.relative_to(folder)) for file in left]:
                        trace.warnings.append(f"{why}, so left out: {first_few(names, 5)}.")
                return
    for report in folders.listed(folder, "**/*", _UNEXPORTED):
        raise _unexported(report)
    raise FeedbenchError(f"There is no profiler trace in {folder}. {_WHAT_IS_READ}")


def _add(trace: Trace, path: Path, name: str) -> None:
    recordings = _recordings(path, trace.spool)
    stated = [each.rank for each in recordings]
    if stated == [None] and (in_name := _RANK_IN_NAME.findall(name)):
        stated = [int(in_name[-1])]
    elif stated == [None]:
        trace.numbered.append(f"{trace.processes} is {name}")
    elif None in stated:
        ranks = f"{trace.processes} to {trace.processes + len(stated) - 1}"
        ids = ", ".join(str(each.process) for each in recordings)
        trace.numbered.append(f"{ranks} are processes {ids} of {name}")
    for recording, rank in zip(recordings, stated, strict=True):
        trace.gpus += linking.activities(recording, name, trace.processes if rank is None else rank)
        trace.processes += 1
        trace.world_size = recording.world_size or trace.world_size
    trace.files.append(name)
    warnings = dict.fromkeys(warning for each in recordings for warning in each.warnings)
    trace.warnings += [f"{name}: {warning}." for warning in warnings]
    if any(each.lost_events for each in recordings):
        trace.lost_events = True
        trace.warnings.append(f"{name}: the profiler lost GPU events, so idle time is overstated.")


def _recordings(path: Path, spool: Spool) -> list[Recording]:
    # By the last extension alone, so that any .pb file that a user names is read as an XPlane.
    extension = Path(folders.plain_name(path)).suffix or "."
    named = next((each for each in FORMATS if each.suffix.endswith(extension)), FORMATS[0])
    with path.open("rb") as raw:
        if extension in _UNEXPORTED:
            raise _unexported(path)
        try:
            file = igzip.open(raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
            chosen = next((each for each in FORMATS if file.peek(16).startswith(each.magic)), named)
            read = importlib.import_module(f"feedbench.traces.{chosen.module}").read(file, spool)
            return read if isinstance(read, list) else [read]
        except DamagedTrace as error:
            raise _damaged(path, str(error)) from error
        except EOFError as error:
            raise _damaged(path, "its gzip stream stops before the end") from error
        except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
            raise _damaged(path, "it does not decompress") from error


def _unexported(report: Path) -> FeedbenchError:
    source, export = (shlex.quote(str(each)) for each in (report, report.with_suffix(".sqlite")))
    return FeedbenchError(
        f"{report} is in a format that only Nsight Systems can read. Export it, and name the "
        f"export: nsys export --type sqlite --output {export} {source}"
    )


def _damaged(path: Path, cause: str) -> FeedbenchError:
    return FeedbenchError(
        f"{path} is truncated or damaged: {cause}. Copy it again, or record it again and let the "
        "profiler finish writing before the job ends."
    )
