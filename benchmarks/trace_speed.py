"""`feedbench trace` against HolisticTraceAnalysis (HTA), and its memory on large traces.

python benchmarks/trace_speed.py TRACES HTA_PYTHON

TRACES is a folder of PyTorch traces, and of folders of ranks. HTA_PYTHON is the interpreter of a
separate environment with HolisticTraceAnalysis==0.5.0. With neither, only the large traces are run.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import trace_large
from targets import Targets

TURNS, TIMES_AS_FAST, GB, MOST_BYTES = 7, 3, 10**9, 300 * 10**6

# Each is given a trace and a file for its answer, and prints the seconds it took after importing.
# HTA prints no report, so that time leaves ours out too. The whole process is the real command.
OURS = """
import pathlib, sys, time
from feedbench.commands.trace import run
from feedbench.traces import load
began, path = time.perf_counter(), pathlib.Path(sys.argv[1])
run.result(path, load.load(path)).save(pathlib.Path(sys.argv[2]))
print(time.perf_counter() - began)
"""
HTA = """
import json, pathlib, sys, time
from hta.trace_analysis import TraceAnalysis
began, path = time.perf_counter(), pathlib.Path(sys.argv[1]).resolve()
files = {"trace_dir": str(path)} if path.is_dir() else {"trace_files": {0: str(path)}}
analysis = TraceAnalysis(**files, include_last_profiler_step=True)
shares = analysis.get_temporal_breakdown(visualize=False).sort_values("rank")["idle_time_pctg"]
gpus = [{"idle_fraction": share / 100} for share in shares]
pathlib.Path(sys.argv[2]).write_text(json.dumps({"gpus": gpus}))
print(time.perf_counter() - began)
"""


class Run(NamedTuple):
    whole_s: float
    peak_bytes: int  # of the largest process, which flatters HTA where it starts one for each rank
    printed: bytes
    idle: list[float]


def run(command):
    """The name of the file for the answer is added to `command`. None if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        answer, began = Path(folder, "answer.json"), time.perf_counter()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*command, answer], **pipes) as child:
            printed = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
        took = time.perf_counter() - began
        if status:
            return None
        idle = [gpu["idle_fraction"] for gpu in json.loads(answer.read_text())["gpus"]]
        return Run(took, usage.ru_maxrss * 1024, printed, idle)


def command_for(trace):
    return [sys.executable, "-m", "feedbench", "trace", trace, "--json"]


def side_by_side(targets, trace, hta_python):
    commands = (
        command_for(trace),
        [sys.executable, "-c", OURS, trace],
        [hta_python, "-c", HTA, trace],
    )
    ours, _, theirs = map(run, commands)  # which also warms the caches
    if not ours or not theirs:
        outcomes = ("reads it" if each else "gives no figure" for each in (ours, theirs))
        targets.report(
            trace.name, "feedbench {}, HTA {}".format(*outcomes), bool(ours) or not theirs
        )
        return
    idle = [", ".join(f"{share:.2%}" for share in each.idle) for each in (ours, theirs)]
    print(f"     {trace.name}: idle {idle[0]}; by HTA {idle[1]}")
    whole, library, hta = zip(*(list(map(run, commands)) for _ in range(TURNS)), strict=True)
    for what, runs, seconds in (
        ("whole process", whole, lambda run: run.whole_s),
        ("after imports", library, lambda run: float(run.printed.split()[-1])),
    ):
        mine, other = (statistics.median(map(seconds, each)) for each in (runs, hta))
        figure = f"{mine:.3f} s against {other:.3f} s: {other / mine:.1f} times as fast"
        targets.report(f"{trace.name}, {what}", figure, other >= TIMES_AS_FAST * mine)
    mine, other = (statistics.median(run.peak_bytes for run in each) for each in (whole, hta))
    figure = f"{mine / 1e6:.0f} MB against {other / 1e6:.0f} MB"
    targets.report(f"{trace.name}, memory", figure, mine < other)


def large(targets, form, size):
    title = f"{size / GB:g} GB, {form}"
    with tempfile.TemporaryDirectory() as folder:
        kernels = trace_large.write(trace := Path(folder, "trace"), form, size)
        ours = run(command_for(trace))
    if not ours:
        targets.report(title, "failed", False)
        return
    is_right = abs(ours.idle[0] - trace_large.IDLE_FRACTION) < 1e-4
    figure = f"{ours.peak_bytes / 1e6:.0f} MB, {ours.whole_s:.1f} s, {kernels:,} kernels"
    figure += f", idle {ours.idle[0]:.2%} of {trace_large.IDLE_FRACTION:.2%} planted"
    targets.report(title, figure, ours.peak_bytes < MOST_BYTES and is_right)


def main():
    if len(sys.argv) not in (1, 3):
        sys.exit(__doc__)
    targets = Targets()
    with tempfile.TemporaryDirectory() as bytecode:
        # An editable install may have no compiled files, where pip has made them for HTA.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = bytecode
        for trace in sorted(Path(sys.argv[1]).iterdir()) if sys.argv[1:] else ():
            side_by_side(targets, trace, sys.argv[2])
        for form in (*trace_large.FORMS, trace_large.NSIGHT):
            large(targets, form, GB)
        for size in (GB // 10, 4 * GB):
            large(targets, trace_large.NSIGHT, size)
    targets.exit()


if __name__ == "__main__":
    main()
