"""These run where there is a GPU, and are deselected elsewhere."""

import time

import pytest

import feedbench as fb
from feedbench.analysis.metrics import measurement
from feedbench.devices import loop


@pytest.mark.parametrize("gpus", [pytest.param(n, marks=pytest.mark.gpu(n)) for n in (1, 2)])
@pytest.mark.parametrize("name", ["feed_dict", "queue", "datasets", "dataloader", "dali"])
@pytest.mark.parametrize("workload", ["fcn5", "alexnet", "speech"])
def test_cuda_is_the_default_and_trains(workload, name, gpus):
    result = fb.compare(fb.workload(workload, batch_size=16), [name], gpus=gpus, repeats=1)
    assert result.device["kind"] == "cuda"
    assert result.machine["gpus"][0]["name"]
    for row in result.rows:
        assert row.status == "ok", row.reasons
        assert row.idle_method == ("events" if row.framework == "torch" else "host")
        assert 0 <= row.idle_fraction < 1


@pytest.mark.gpu(1)
@pytest.mark.parametrize("in_flight", [1, 2])
def test_events_see_a_planted_gap(in_flight, digits):
    from feedbench.devices.with_torch import CudaEvents

    work = fb.workload("fcn5", digits, batch_size=64)
    batch = work.reference(range(64), 0)
    late = (time.sleep(0.2) or batch for _ in range(8))
    device = CudaEvents(work.model, "cuda:0", in_flight)
    timeline = loop.record(loop.eager_steps([late]), device, lambda batches: 64)
    assert (timeline.finished > timeline.started).all()
    assert measurement(timeline, warmup_steps=3).input_wait_fraction > 0.8
