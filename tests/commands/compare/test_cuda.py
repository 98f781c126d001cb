"""These run where there is a GPU, with `python -m pytest -m gpu`, and are deselected elsewhere."""

import pytest
from small import BUILDERS

import feedbench as fb

GPUS = [pytest.param(count, marks=pytest.mark.gpu(count)) for count in (1, 2)]


def needing(*needs):
    return lambda *values: pytest.param(*values, marks=pytest.mark.gpu(1, *needs))


def rows_on_cuda(work, names, **options):
    result = fb.compare(work, names, repeats=1, epochs=2, **options)
    assert result.device["kind"] == "cuda" and result.machine["gpus"][0]["name"]
    for row in result.rows:
        assert (row.status, bool(row.kernels)) == ("ok", True), row.reasons + row.notes
        assert row.kernels["compute_ms"] > 0 and len(row.nvml) == row.gpus
        assert row.nvml[0]["sm_clock_mhz"] > 0
    if work.lengths is None:  # a window of clips holds too few of each length
        assert result.run["kernel_problems"] == []
        assert {row.idle_method for row in result.rows} == {"kernels"}
    return result.rows


@pytest.mark.parametrize("gpus", GPUS)
@pytest.mark.parametrize(
    "names",
    [
        needing("torch")("dataloader,dataloader:workers=0,fast"),
        needing("torch", "dali")("dali"),
        needing("tensorflow")("feed_dict,queue,datasets"),
    ],
)
@pytest.mark.parametrize(
    ("workload", "data"), [("fcn5", "digits"), ("alexnet", "photos"), ("speech", "clips")]
)
def test_cuda_is_the_default_and_trains(workload, data, names, gpus, request):
    work = fb.workload(workload, request.getfixturevalue(data), batch_size=16)
    *rows, synthetic = [row for row in rows_on_cuda(work, names, gpus=gpus) if row.gpus == gpus]
    for row in rows:
        assert 0 < row.idle_fraction < 1
        assert row.kernels["stamped_method"] == ("events" if row.framework == "torch" else "host")
        if workload != "speech":  # whose windows hold clips of different lengths
            # Which fails if a pipeline's own kernels count as the model's.
            alone = synthetic.kernels["compute_ms"]
            assert row.kernels["compute_ms"] == pytest.approx(alone, rel=0.35)
        assert gpus == 1 or row.scaling_loss["exchange"] is not None


@pytest.mark.parametrize("in_flight", [1, 2])
@pytest.mark.parametrize("framework", [needing(name)(name) for name in ("torch", "tensorflow")])
def test_kernels_see_a_planted_gap(framework, in_flight, digits):
    late = f"{BUILDERS}:correct:delay_ms=100"
    work = fb.workload("fcn5", digits, batch_size=64)
    row, synthetic = rows_on_cuda(work, [late], framework=framework, in_flight=in_flight)
    assert row.kernels["loader_ms"] == pytest.approx(100, abs=10)
    busy = synthetic.kernels["compute_ms"] / row.step_p50_ms
    assert row.idle_fraction == pytest.approx(1 - busy, abs=0.02)


@pytest.mark.parametrize(
    ("framework", "name", "workload"),
    [
        needing("torch", "tf.data")("torch", "datasets", "alexnet"),
        needing("tensorflow here")("tensorflow", "dataloader:workers=1", "alexnet"),
        needing("tensorflow here", "dali")("tensorflow", "dali", "alexnet"),
        needing("tensorflow here", "dali")("tensorflow", "dali", "char-rnn"),  # whose x is int32
    ],
)
def test_batches_cross_to_the_other_frameworks_model(framework, name, workload):
    row, _ = rows_on_cuda(fb.workload(workload, batch_size=16), [name], framework=framework)
    assert row.handover_ms > 0


@pytest.mark.gpu(1, "torch here")
def test_a_batch_in_use_is_not_overwritten_by_torchs_next_copy():
    import torch

    from feedbench.devices.ahead import placed_ahead
    from feedbench.devices.with_torch import SideStream

    made = ({"id": n, "x": torch.full([1 << 20], n), "y": torch.zeros(1)} for n in range(50))
    seen = []
    for batch in placed_ahead(made, SideStream("cuda:0").copied_ahead):
        torch.cuda._sleep(10**7)  # so that the GPU reads the batch long after the host drops it
        seen.append(batch["x"].max())
    assert torch.stack(seen).tolist() == list(range(50))
