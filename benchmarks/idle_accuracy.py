"""Is measured idle time within 2 points of what a planted delay must cause?

The truth is worked out from the delay, the step, and the floor: the host's time for each step in
the same pipeline with nothing planted.
"""

from pathlib import Path

import planted
from targets import Targets

import feedbench as fb

STEP_MS = 15
TOLERANCE = 0.02
BUILDERS = Path(__file__).with_name("planted.py")


def in_line(ms, every):
    """Nothing hides the delay."""
    return f"ms={ms}:every={every}", lambda floor_ms: floor_ms + ms / every


def paced(ms):
    """A producer slower than the step sets the pace alone."""
    return f"ms={ms}:paced=true", lambda floor_ms: ms - STEP_MS


def stall(ms, every, hidden_steps):
    """The batches that are held ready hide the start of each stall."""
    return (
        f"ms={ms}:every={every}",
        lambda floor_ms: floor_ms + (ms - hidden_steps * (STEP_MS + floor_ms)) / every,
    )


IN_LINE = [in_line(5, 1), in_line(30, 1), in_line(100, 10)]
CASES = {
    "feed_dict": IN_LINE,
    # The queue's producer holds one more batch than the queue does, and so does the loop's thread
    # that takes them from a prefetched dataset.
    "queue": [paced(20), paced(45), stall(150, 10, planted.PREFETCH + 1)],
    "datasets": IN_LINE,
    "datasets:prefetched=true": [paced(20), paced(45), stall(150, 10, planted.PREFETCH + 1)],
}


def judge(targets, name, idle, floor, idle_ms_given):
    idle_ms = idle_ms_given(STEP_MS * floor / (1 - floor))
    truth = idle_ms / (STEP_MS + idle_ms)
    figure = f"measured {idle:6.1%}  truth {truth:6.1%}  floor {floor:5.1%}"
    targets.report(name, figure, abs(idle - truth) <= TOLERANCE)


def measured(ms, every):
    delay = planted.Delay(ms, every)
    return fb.measure((delay() for _ in range(201)), step_ms=STEP_MS).idle_fraction


def main():
    targets, floor = Targets(), measured(0, 1)
    for ms, every in ((5, 1), (30, 1), (100, 10)):
        settings, idle_ms_given = in_line(ms, every)
        judge(targets, f"measure:{settings}", measured(ms, every), floor, idle_ms_given)

    # 60 steps an epoch, so that the timed steps hold a whole number of stalls.
    work = fb.workload("fcn5", batch_size=1000)
    for builder, cases in CASES.items():
        names = [builder, *(f"{builder}:{settings}" for settings, _ in cases)]
        result = fb.compare(
            work, [f"{BUILDERS}:{name}" for name in names], step_ms=STEP_MS, epochs=2, repeats=1
        )
        floor, *idle = (row.idle_fraction for row in result.rows[: len(names)])
        for name, fraction, (_, idle_ms_given) in zip(names[1:], idle, cases, strict=True):
            judge(targets, name, fraction, floor, idle_ms_given)
    targets.exit()


if __name__ == "__main__":
    main()
