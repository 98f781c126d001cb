"""What `tune` chooses and how long it takes, against a grid of every setting that it may choose.

    python benchmarks/tune_against_grid.py [--photos FOLDER] [--clips FOLDER]

The grid gives each setting one trial, the same that tune gives the few that it tries, and takes
its best by tune's own rule: the cheapest that is fed, or else the fastest. It is spared tune's
confirmation, and the steps that tune adds to a window of under a second. Where the two choices
differ, both run again in turns. They tie unless the grid's is then faster beyond the noise, or is
cheaper and fed every time.
"""

import argparse
import statistics
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from targets import Targets

import feedbench as fb
from feedbench.commands.tune import request
from feedbench.commands.tune.search import Goal
from feedbench.commands.tune.trials import Measurer
from feedbench.jobs.runner import opened
from feedbench.timing.significance import is_tie

# The pipeline, the workload, its data, the batch size and the step in ms.
CASES = (
    ("fast", "alexnet", "photos", 24, 25),
    ("fast", "resnet50", "photos", 16, 2),
    ("dataloader", "alexnet", "photos", 8, 25),
    ("datasets_memory", "speech", "clips", 16, 25),
)
REPEATS, MOST_TIME = 3, 0.25


@contextmanager
def measurer_for(work, pipeline, step_ms):
    target = request.checked_target(work, pipeline, 1, (step_ms, None), cache=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        opened(Path(folder) / "log.txt", 60) as runner,
    ):
        yield target, runner, Measurer(target, runner)


def trial(measure, setting):
    if (reading := measure(setting, "trial")).failure:
        sys.exit(f"{setting.label} failed: {reading.failure}")
    return reading


def run_case(targets, name, work, pipeline, step_ms):
    began = monotonic()
    tuning = fb.tune(work, pipeline, step_ms=step_ms)
    tune_s, began, memory = monotonic() - began, monotonic(), tuning.run["memory_budget_bytes"]
    with measurer_for(work, pipeline, step_ms) as (target, runner, measure):
        floor = measure.floor()
        most_idle = floor.idle_fraction + tuning.run["max_idle"]
        goal = Goal(step_ms / 1000, most_idle, memory, tuning.machine["usable_cores"], 1)
        space = target.space(runner, memory - floor.memory_bytes)
        grid = {setting: trial(measure, setting) for setting in space}
        grid_s = monotonic() - began
        fastest = max((s for s in grid if goal.fits(grid[s])), key=lambda s: grid[s].steps_per_s)
        best = min((setting for setting in grid if goal.is_met(grid[setting])), default=fastest)
        chosen = next(setting for setting in grid if setting.label == tuning.choice.pipeline)
        ties, figure = (True, "the same") if chosen == best else again(measure, goal, chosen, best)
    print(f"{name}: tune chose {chosen.label}, and the grid {best.label}")
    targets.report(f"{name}: choice", figure, ties)
    figure = f"{tune_s:.1f} s of {grid_s:.1f} s for {len(grid)} settings, {tune_s / grid_s:.0%}"
    targets.report(f"{name}: time", figure, tune_s <= MOST_TIME * grid_s)


def again(measure, goal, chosen, best):
    turns = [(trial(measure, chosen), trial(measure, best)) for _ in range(REPEATS)]
    ours, theirs = ([turn[side].samples_per_s for turn in turns] for side in (0, 1))
    ratio = statistics.fmean(ours) / statistics.fmean(theirs)
    overpays = best < chosen and all(goal.is_met(reading) for _, reading in turns)
    figure = f"{ratio:.1%} of the grid's rate{', but dearer than needed' if overpays else ''}"
    return (ratio >= 1 or is_tie(ours, theirs)) and not overpays, figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for data in ("photos", "clips"):
        parser.add_argument(f"--{data}", help="default: the built-in data")
    folders, targets = vars(parser.parse_args()), Targets()
    for pipeline, workload, data, batch_size, step_ms in CASES:
        work = fb.workload(workload, folders[data], batch_size)
        run_case(targets, f"{pipeline}, {workload}, {step_ms} ms", work, pipeline, step_ms)
    targets.exit()


if __name__ == "__main__":
    main()
