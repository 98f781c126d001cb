"""Idle time on emulated GPUs, against the same step on batches that are already in place."""

import feedbench as fb

GPUS, STEP_MS, MOST_POINTS = 4, 15.3, 2


def against_synthetic(name, data):
    result = fb.compare(
        fb.workload(name, data), ["fast"], gpus=GPUS, device="emulated", step_ms=STEP_MS
    )
    rows = {row.pipeline: row for row in result.rows if row.gpus == GPUS}
    title = f"{name}, {GPUS} emulated GPUs, {STEP_MS} ms step"
    if rows["fast"].status != "ok":
        return [(title, f"fast's row is {rows['fast'].status}", False)]
    own, floor = (100 * rows[each].idle_fraction for each in ("fast", "synthetic"))
    figure = (
        f"{own - floor:+.1f} points (target {MOST_POINTS}): {own:.1f}% idle against {floor:.1f}%"
    )
    return [(title, figure, own - floor <= MOST_POINTS)]
