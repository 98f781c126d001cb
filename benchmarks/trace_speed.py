"""`feedbench trace` against HolisticTraceAnalysis (HTA), and its memory on traces of 1 GB.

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

TURNS, TIMES_AS_FAST, GB = 3, 3, 10**9

# Each is given a trace and a file for its answer, and prints the seconds it took after importing.
OURS = """
import sys, time
import feedbench.capture.traces, feedbench.report.trace_figures, feedbench.report.trace_terminal
from feedbench.cli import app
began = time.perf_counter()
status = app(["trace", sys.argv[1], "--json", sys.argv[2]], standalone_mode=False)
print(time.perf_counter() - began)
sys.exit(status)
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
    work_s: float
    peak_bytes: int  # of the largest process, which flatters HTA where it starts one for each rank
    idle: list[float]


def run(python, script, trace):
    """None if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        answer, began = Path(folder, "answer.json"), time.perf_counter()
        command = [python, "-c", script, trace, answer]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            printed = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
        took = time.perf_counter() - began
        if status:
            return None
        idle = [gpu["idle_fraction"] for gpu in json.loads(answer.read_text())["gpus"]]
        return Run(took, float(printed.split()[-1]), usage.ru_maxrss * 1024, idle)


def middle(runs):
    return Run(*map(statistics.median, list(zip(*runs, strict=True))[:3]), runs[0].idle)


def side_by_side(targets, trace, hta_python):
    contenders = ((sys.executable, OURS), (hta_python, HTA))
    ours, theirs = (run(*contender, trace) for contender in contenders)  # and warms the disk cache
    if not ours or not theirs:
        outcome = (
            f"feedbench {'reads' if ours else 'refuses'} it, HTA {'reads' if theirs else 'fails'}"
        )
        targets.report(trace.name, outcome, not ours and not theirs)
        return
    turns = [[run(*contender, trace) for contender in contenders] for _ in range(TURNS)]
    ours, theirs = map(middle, zip(*turns, strict=True))
    for what, mine, other in (
        ("whole process", ours.whole_s, theirs.whole_s),
        ("after imports", ours.work_s, theirs.work_s),
    ):
        figure = f"{mine:.3f} s against {other:.3f} s: {other / mine:.1f} times as fast"
        targets.report(f"{trace.name}, {what}", figure, other >= TIMES_AS_FAST * mine)
    figure = f"{ours.peak_bytes / 1e6:.0f} MB against {theirs.peak_bytes / 1e6:.0f} MB"
    targets.report(f"{trace.name}, memory", figure, ours.peak_bytes < theirs.peak_bytes)
    idle = (", ".join(f"{share:.2%}" for share in each.idle) for each in (ours, theirs))
    print("     idle {} against {}".format(*idle))


def large(targets, form):
    with tempfile.TemporaryDirectory() as folder:
        kernels = trace_large.write(trace := Path(folder, "trace.json"), form, GB)
        ours = run(sys.executable, OURS, trace)
    if not ours:
        targets.report(f"1 GB, {form}", "failed", False)
        return
    is_right = abs(ours.idle[0] - trace_large.IDLE_FRACTION) < 1e-4
    figure = f"{ours.peak_bytes / 1e6:.0f} MB, {ours.whole_s:.1f} s, {kernels:,} kernels"
    figure += f", idle {ours.idle[0]:.2%} of {trace_large.IDLE_FRACTION:.2%} planted"
    targets.report(f"1 GB, {form}", figure, ours.peak_bytes < GB and is_right)


def main():
    if len(sys.argv) not in (1, 3):
        sys.exit(__doc__)
    targets = Targets()
    for trace in sorted(Path(sys.argv[1]).iterdir()) if sys.argv[1:] else ():
        side_by_side(targets, trace, sys.argv[2])
    for form in trace_large.FORMS:
        large(targets, form)
    targets.exit()


if __name__ == "__main__":
    main()
