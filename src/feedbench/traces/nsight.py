"""Reads the SQLite export of Nsight Systems, row by row, into a Recording for each process.

An export has only the tables for which there were events, and their columns vary by release.
"""

import io
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from feedbench.errors import FeedbenchError, first_few
from feedbench.traces import host
from feedbench.traces.activity import WorkKind
from feedbench.traces.recording import TOLERATED_LOSS, UNLINKED, DamagedTrace, NotATrace, Recording
from feedbench.traces.spool import HIGHEST, Rows, Spool

# A global id packs a machine, a process and a thread. The last two take this many bits each.
_ID_BITS = 24
_ID_MASK = (1 << _ID_BITS) - 1
_ROWS_AT_ONCE = 1 << 12
_WORK = ("start", "end", "correlationId", "globalPid", "deviceId")
_COPIES = {1: "Memcpy HtoD", 2: "Memcpy DtoH", 8: "Memcpy DtoD", 10: "Memcpy PtoP"}  # by copyKind
_TORCHS_DETAILS = re.compile(r", (?:seq|op_id|sizes) = ")  # which emit_nvtx adds to each name
_OPERATOR = re.compile(r"[a-z_]\w*::")
_STEP = re.compile(r"(train(ing)?[ _]?)?(step|iter|iteration)[ _#:=-]*\d{1,18}$", re.I)
# Sound recordings often say "Not all CUDA events might have been collected", so that is no sign.
_DROPPED = re.compile(r"CUPTI (?:events )?dropped:? *(\d+)")

_Use = tuple[int, int]  # a process's global id without its thread, and its own number for a GPU


class _Export:
    def __init__(self, database: sqlite3.Connection, spool: Spool) -> None:
        database.text_factory = partial(str, errors="replace")
        self._database, self.spool = database, spool
        self.string = lru_cache(maxsize=1 << 14)(self._string)

    def columns_of(self, table: str) -> set[str]:
        return {name for _, name, *_ in self._database.execute(f"PRAGMA table_info({table})")}

    def rows(self, table: str, *wanted: str) -> Iterator[Any]:
        """Yields a table's rows, with None for a column that it lacks. No table has no rows."""
        if present := self.columns_of(table):
            chosen = ", ".join(f'"{name}"' if name in present else "NULL" for name in wanted)
            cursor = self._database.execute(f"SELECT {chosen} FROM {table}")
            while some := cursor.fetchmany(_ROWS_AT_ONCE):
                yield from some
                self.spool.make_room()

    def _string(self, id: int | None) -> str:
        found = self._database.execute("SELECT value FROM StringIds WHERE id = ?", [id]).fetchone()
        return str(found[0]) if found else "unnamed"


def read(file: IO[bytes], spool: Spool) -> list[Recording]:
    if not isinstance(file, io.BufferedReader) or not file.seekable():
        raise FeedbenchError(
            f"{file.name} is compressed or is a pipe, and SQLite reads only a plain file. Unpack "
            "it, as with `gunzip --keep`, and name that file."
        )
    if not file.peek().startswith(b"SQLite format 3"):
        raise NotATrace("it is not an SQLite database")
    path = Path(file.name).resolve()
    try:
        # SQLite takes no lock on an immutable file, and writes nothing beside it.
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)) as database:
            if path.stat().st_size % database.execute("PRAGMA page_size").fetchone()[0]:
                raise DamagedTrace("it stops in the middle of a page")
            return _recordings(_Export(database, spool))
    except sqlite3.Error as error:
        raise DamagedTrace(f"SQLite reports: {error}") from error
    except (TypeError, ValueError, OverflowError) as error:
        raise DamagedTrace("an event's time or id is not a whole number") from error


def _recordings(export: _Export) -> list[Recording]:
    if not export.columns_of("StringIds"):
        raise NotATrace("it is an SQLite database that Nsight Systems did not export")
    whole = Recording(export.spool)
    work = _work(export, whole)
    said = export.rows("DIAGNOSTIC_EVENT", "text")
    dropped = sum(int(count) for (text,) in said for count in _DROPPED.findall(str(text)))
    whole.lost_events = dropped > TOLERATED_LOSS * sum(map(len, work.values()))
    recordings = _by_owner(export, work, whole)
    _add_calls(export, recordings)
    _add_ranges(export, recordings)
    for guest in recordings.keys() & {process for process, _ in work}:
        # Its launches on another's GPU would seem lost.
        recordings[guest].kernel_launches = Rows(export.spool, 2)
    for process, recording in recordings.items():
        recording.warnings, recording.lost_events = whole.warnings, whole.lost_events
        for id, thread in recording.threads.items():
            thread.is_main = id == process << _ID_BITS | process & _ID_MASK
    # torchrun gives its ranks their GPUs, and starts them, in order.
    return sorted(recordings.values(), key=lambda each: (max(each.work), each.process))


def _work(export: _Export, whole: Recording) -> dict[_Use, Rows]:
    """Returns the rows that `Recording.work` holds, and adds their names to `whole`."""
    work: dict[_Use, Rows] = defaultdict(lambda: Rows(export.spool, 4))
    for table, column, name_of in (
        ("KERNEL", "demangledName", export.string),
        ("GRAPH_TRACE", "graphId", "CUDA graph {}".format),
        ("MEMCPY", "copyKind", lambda kind: _COPIES.get(kind, "Memcpy")),
        ("MEMSET", "none", lambda _: "Memset"),
    ):
        places: dict[int, int] = {}
        rows = export.rows(f"CUPTI_ACTIVITY_KIND_{table}", *_WORK, column)
        for start, end, link, process, device, key in rows:
            if (place := places.get(key)) is None:
                place = places[key] = whole.place(name_of(key), table.startswith("MEM"))
            use = (process or 0) >> _ID_BITS, int(device)
            work[use].append((start, end, link or UNLINKED, place))
        if places and table == "GRAPH_TRACE":
            whole.warnings.append(
                "each CUDA graph counts as compute throughout, which hides its gaps and "
                "collectives. Record with --cuda-graph-trace=node to see them"
            )
    return work


def _by_owner(export: _Export, work: dict[_Use, Rows], whole: Recording) -> dict[int, Recording]:
    """Gives each GPU's work to its owner, the process whose kernels ran longest on it.

    The others are its guests. Their work keeps the GPU busy too, but is linked to no call, and
    only theirs stays in `work`.
    """

    def kernel_time(use: _Use) -> int:
        is_kernel, blocks = np.array(whole.kinds) != WorkKind.COPY, work[use].blocks()
        return sum(int((end - start)[is_kernel[name]].sum()) for start, end, _, name in blocks)

    # CUDA_VISIBLE_DEVICES gives each process its own numbers. A GPU's MIG slices differ in UUID.
    numbered = export.rows("TARGET_INFO_CUDA_DEVICE", "pid", "cudaId", "gpuId", "uuid")
    gpus = {(process, device): (gpu, uuid) for process, device, gpu, uuid in numbered}
    names = dict(export.rows("TARGET_INFO_GPU", "id", "name"))
    only_model = next(iter(names.values())) if len({*names.values()}) == 1 else None
    users: defaultdict[tuple[int | None, object], list[_Use]] = defaultdict(list)
    for use in sorted(work, key=kernel_time, reverse=True):
        users[gpus.get((use[0] & _ID_MASK, use[1]), (None, use))].append(use)
    unknown = [uses[0][1] for (gpu, _), uses in users.items() if gpu is None]
    if len({*unknown}) < len(unknown):
        whole.warnings.append(
            "it does not say whether processes with the same GPU number share a GPU, so each is "
            "shown alone. If they do, the GPU is less idle than shown"
        )
    recordings: dict[int, Recording] = {}
    for (gpu, _), ((owner, device), *guests) in users.items():
        recording = recordings.setdefault(owner, Recording(export.spool))
        recording.process = owner & _ID_MASK
        recording.names, recording.kinds = whole.names, whole.kinds
        recording.work[device] = work.pop((owner, device))
        if name := names.get(gpu, only_model):
            recording.device_names[device] = str(name)
        for start, end, link, place in (rows for guest in guests for rows in work[guest].blocks()):
            recording.work[device].extend(start, end, np.full_like(link, UNLINKED), place)
        if guests:
            others = first_few([str(process & _ID_MASK) for process, _ in guests], 5)
            whole.warnings.append(
                f"GPU {device} of process {recording.process} also has the work of process "
                f"{others}. The steps and the causes of idle time are the first one's"
            )
    return recordings


def _add_calls(export: _Export, recordings: dict[int, Recording]) -> None:
    role_of = lru_cache(maxsize=None)(lambda id: host.role_of_call(export.string(id)))
    wanted = ("start", "end", "correlationId", "globalTid", "nameId")
    for start, end, link, thread, name in export.rows("CUPTI_ACTIVITY_KIND_RUNTIME", *wanted):
        if thread and (recording := recordings.get(thread >> _ID_BITS)):
            events = recording.threads[thread]
            host.add(recording, events, role_of(name), "", start, end, link or UNLINKED)


def _add_ranges(export: _Export, recordings: dict[int, Recording]) -> None:
    wanted = ("start", "end", "globalTid", "text", "textId")
    for start, end, thread, text, text_id in export.rows("NVTX_EVENTS", *wanted):
        if thread and (recording := recordings.get(thread >> _ID_BITS)):
            name, *details = _TORCHS_DETAILS.split(text or export.string(text_id), 1)
            role = _role(name, bool(details))
            # A mark has no end, and nor has a range that the recording cut short.
            if role == "step" and end is None:
                end = HIGHEST
            if role and end is not None:
                host.add(recording, recording.threads[thread], role, name, start, end)


@lru_cache(maxsize=1 << 14)
def _role(name: str, is_torchs: bool) -> str | None:
    if role := "step" if _STEP.match(name) else host.role_of_range(name):
        return role
    return "operator" if is_torchs and _OPERATOR.match(name) else None
