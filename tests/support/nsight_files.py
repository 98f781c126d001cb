"""Small SQLite exports with the tables and columns of Nsight Systems. Times are microseconds."""

import sqlite3
from contextlib import closing

_MACHINE = 1 << 48


def _times(start, end):
    return {"start": start * 1000, "end": None if end is None else end * 1000}


def _thread(process, thread):
    return _MACHINE | process << 24 | (thread or process)


def work(table, start, end, link=None, process=100, device=0, **more):
    where = {"deviceId": device, "correlationId": link, "globalPid": _MACHINE | process << 24}
    return f"CUPTI_ACTIVITY_KIND_{table}", _times(start, end) | where | more


def kernel(start, end, link=None, name="gemm", **where):
    return work("KERNEL", start, end, link, demangledName=name, **where)


def call(start, end, link=None, name="cudaLaunchKernel_v7000", process=100, thread=None):
    row = {"globalTid": _thread(process, thread), "correlationId": link, "nameId": name}
    return "CUPTI_ACTIVITY_KIND_RUNTIME", _times(start, end) | row


def nvtx(text, start, end, column="text", process=100, thread=None):
    row = {"text": None, "textId": None, column: text, "globalTid": _thread(process, thread)}
    return "NVTX_EVENTS", _times(start, end) | row


def visible(process, device, gpu, uuid=None):
    return "TARGET_INFO_CUDA_DEVICE", {"gpuId": gpu, "cudaId": device, "pid": process, "uuid": uuid}


def training(waits, process=100, device=0):
    """A step for each wait in the loader. Each then computes for 100 us."""
    rows, now = [], 0
    for number, wait in enumerate(waits, 1):
        ready = now + wait
        rows.append(nvtx(f"step {number}", now, ready + 100, process=process))
        rows.append(nvtx("feedbench.loader", now, ready, process=process))
        rows.append(call(ready, ready, number, process=process))
        rows.append(kernel(ready, now := ready + 100, number, process=process, device=device))
    return rows


def export(path, rows):
    """Makes each table for its first row, as Nsight does."""
    strings = {}
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT NOT NULL)")
        for table, row in rows:
            for key in row.keys() & {"demangledName", "nameId", "textId"}:
                row = row | {key: row[key] and strings.setdefault(row[key], len(strings) + 1)}
            database.execute(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(row)})")
            database.execute(f"INSERT INTO {table} VALUES (:{', :'.join(row)})", row)
        database.executemany("INSERT INTO StringIds VALUES (?, ?)", enumerate(strings, 1))
    return path
