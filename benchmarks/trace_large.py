"""Writes PyTorch traces and Nsight exports of any size, whose idle time is known."""

import sqlite3
from contextlib import closing

KERNEL_US, GAP_US, KERNELS_A_STEP = 30, 10, 1000
IDLE_FRACTION = GAP_US / (KERNEL_US + GAP_US)

_PRETTY = """
  {{
    "ph": "X", "cat": "cpu_op", "name": "aten::add", "pid": 1, "tid": 1,
    "ts": {host}.125, "dur": 9.5,
    "args": {{
      "External id": {n}, "Input Dims": [[128, 64, 56, 56], [128, 64, 56, 56], []], "Ev Idx": {n}
    }}
  }},
  {{
    "ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 1, "tid": 1,
    "ts": {host}.875, "dur": 4.25,
    "args": {{
      "External id": {n}, "cbid": 211, "correlation": {n}
    }}
  }},
  {{
    "ph": "s", "id": {n}, "pid": 1, "tid": 1, "ts": {host}.875, "cat": "ac2g", "name": "ac2g"
  }},
  {{
    "ph": "X", "cat": "kernel", "name": "void add_kernel<{kind}, float>(int, float*, float*)",
    "pid": 0, "tid": 7, "ts": {gpu}.5, "dur": {dur},
    "args": {{
      "External id": {n}, "queued": 0, "device": 0, "context": 1, "stream": 7, "correlation": {n},
      "registers per thread": 18, "shared memory": 0, "grid": [512, 1, 1], "block": [128, 1, 1]
    }}
  }},"""
_KERNEL = (
    '{{"ph":"X","cat":"kernel","name":"k{kind}","pid":0,"tid":7,"ts":{gpu},"dur":{dur},'
    '"args":{{"correlation":{n}}}}},'
)
_LAUNCH = (
    '{{"ph":"X","cat":"cuda_runtime","name":"cudaLaunchKernel","pid":1,"tid":1,"ts":{host},'
    '"dur":4,"args":{{"correlation":{n}}}}},'
)
_STEP = '{{"ph":"X","cat":"user_annotation","name":"ProfilerStep#{n}","pid":1,"tid":1,"ts":{ts},"dur":{dur}}},'  # noqa: E501

# The text for one kernel. In the dense forms, events are short and all must be kept.
FORMS = {
    "pretty-printed": _PRETTY,
    "on one line": " ".join(_PRETTY.split()),
    "dense, kernels and launches": _LAUNCH + _KERNEL,
    "dense, kernels alone": _KERNEL,
}


NSIGHT = "Nsight's SQLite, with launches and operators"
# Padding makes each row as long as in a real export.
_BYTES_A_KERNEL = 216
_EXPORT = f"""
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
INSERT INTO StringIds VALUES (1, 'add_kernel'), (2, 'cudaLaunchKernel_v7000');
CREATE TEMP VIEW launches AS WITH RECURSIVE counted(n) AS
  (SELECT 1 UNION ALL SELECT n + 1 FROM counted LIMIT {{kernels}})
  SELECT n, n * {(KERNEL_US + GAP_US) * 1000} AS at, 1 << 48 | 1 << 24 AS process FROM counted;
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL AS SELECT at AS start, at + {KERNEL_US}000 AS end,
  0 AS deviceId, n AS correlationId, process AS globalPid, 1 AS demangledName,
  zeroblob(62) AS padding FROM launches;
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME AS SELECT at - 7000 AS start, at - 3000 AS end,
  process + 1 AS globalTid, n AS correlationId, 2 AS nameId, zeroblob(3) AS padding FROM launches;
CREATE TABLE NVTX_EVENTS AS SELECT at - 8000 AS start, at AS end, process + 1 AS globalTid,
  'aten::add, op_id = ' || n AS text, zeroblob(26) AS padding FROM launches;
"""


def write(path, form, size):
    """Returns the number of kernels."""
    if form == NSIGHT:
        with closing(sqlite3.connect(path)) as database:
            database.executescript(_EXPORT.format(kernels=size // _BYTES_A_KERNEL))
        return size // _BYTES_A_KERNEL
    period, text, kernels = KERNEL_US + GAP_US, FORMS[form].format, 0
    with path.open("w") as file:
        file.write('{"schemaVersion": 1, "traceEvents": [')
        while file.tell() < size:
            began, step = 4 * 10**12, kernels // KERNELS_A_STEP
            step_us = period * KERNELS_A_STEP
            file.write(_STEP.format(n=step, ts=began + step * step_us, dur=step_us))
            file.writelines(
                text(n=n, kind=n % 50, host=(at := began + n * period), gpu=at + 8, dur=KERNEL_US)
                for n in range(kernels, kernels + KERNELS_A_STEP)
            )
            kernels += KERNELS_A_STEP
        file.write('{"ph": "i", "name": "Record Window End", "ts": 0}]}')
    return kernels
