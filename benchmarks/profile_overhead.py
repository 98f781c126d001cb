"""What `feedbench profile` costs a script: its training loop at a 10 ms step, and memory.

Each pair runs the same script bare and under the command, in alternating order. A step is fixed
work or a fixed sleep, so it cannot absorb the probe's time. The target is met when the whole 95%
confidence interval of the slowdown is under 2%.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from targets import Targets

SCRIPT = Path(__file__).with_name("profile_loops.py")
# The loops of a framework share a process, to save its start-up.
PROCESSES = {
    "PyTorch": ("dataloader", "dataloader_cpu", "workers", "dali"),
    "TensorFlow": ("tf_data", "keras", "feed_dict"),
}
LOOPS = [loop for loops in PROCESSES.values() for loop in loops]
SLOWDOWN, GROWTH_MB, RECORD_GROWTH_KB = 0.02, 5, 100
ONE_THREAD = {"OMP_NUM_THREADS": "1", "TF_NUM_INTRAOP_THREADS": "1"}  # for steadier steps
T_975 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14)


def run(arguments, profiled):
    """What the script measured, and the seconds of the whole command."""
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "figures.json")
        profile = Path(folder, "profile.json")
        command = [sys.executable, SCRIPT, saved, json.dumps(arguments)]
        if profiled:
            command[:0] = sys.executable, "-m", "feedbench", "profile", "--json", profile, "--"
        began = time.monotonic()
        ran = subprocess.run(command, capture_output=True, text=True, env=os.environ | ONE_THREAD)
        seconds = time.monotonic() - began
        if ran.returncode:
            sys.exit(ran.stderr)
        figures = json.loads(saved.read_text())
        if profiled and figures["failures"] != {}:  # a hook that is off costs nothing
            sys.exit(f"The probe was not at work: {figures['failures']}")
        return figures, seconds


def interval(values):
    """The mean, and half the width of its 95% confidence interval."""
    t = T_975[min(len(values) - 2, len(T_975) - 1)]
    return statistics.mean(values), t * statistics.stdev(values) / math.sqrt(len(values))


def slowdown(targets, framework, loops, options):
    sizes, _ = run({"size": loops}, profiled=False)
    arguments = {"loops": loops, "steps": options.steps, "sizes": sizes["sizes"]}
    pairs = []
    for pair in range(options.pairs):
        order = (False, True) if pair % 2 else (True, False)
        pairs.append({profiled: run(arguments, profiled) for profiled in order})
    for loop in loops:
        bare, watched = ([pair[side][0]["step_s"][loop] for pair in pairs] for side in (0, 1))
        if not all(pair[True][0]["batches"][loop] for pair in pairs):
            sys.exit(f"The probe did not see the loop {loop}.")
        mean, half = interval([math.log(w / b) for w, b in zip(watched, bare, strict=True)])
        low, middle, high = (math.expm1(mean + side * half) for side in (-1, 0, 1))
        step = f"{1000 * statistics.mean(bare):.1f} ms a step"
        targets.report(loop, f"{middle:+.2%} ({low:+.2%} to {high:+.2%}), {step}", high < SLOWDOWN)
    mean, half = interval([pair[True][1] - pair[False][1] for pair in pairs])
    print(f"     {f'whole command, {framework}':<44} {mean:+.2f} s ± {half:.2f}", flush=True)


def memory(targets, steps):
    figures, _ = run({"long": [steps // 10, steps]}, profiled=True)
    (early_mb, early_kb), (late_mb, late_kb) = figures["sizes"]
    at = f"{steps // 10:,} and {steps:,} steps"
    grown_mb, grown_kb = late_mb - early_mb, late_kb - early_kb
    targets.report(f"memory at {at}", f"{early_mb:.1f} and {late_mb:.1f} MB", grown_mb < GROWTH_MB)
    targets.report(
        f"record at {at}", f"{early_kb:.1f} and {late_kb:.1f} kB", grown_kb < RECORD_GROWTH_KB
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", nargs="*", choices=LOOPS, default=LOOPS)
    parser.add_argument("--pairs", type=int, default=6)
    parser.add_argument("--steps", type=int, default=200, help="in each timed loop")
    parser.add_argument("--long", type=int, default=1_000_000, help="steps for memory; 0 for none")
    options = parser.parse_args()
    if options.pairs < 2:
        parser.error("an interval needs at least 2 pairs")
    targets = Targets()
    for framework, loops in PROCESSES.items():
        if chosen := [loop for loop in loops if loop in options.loops]:
            slowdown(targets, framework, chosen, options)
    if options.long:
        memory(targets, options.long)
    targets.exit()


if __name__ == "__main__":
    main()
