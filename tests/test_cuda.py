"""These run where there is a GPU, with `make test-gpu`, and are deselected elsewhere."""

import pytest
from conftest import BUILDERS

import feedbench as fb
from feedbench import frameworks

GPUS = [pytest.param(count, marks=pytest.mark.gpu(count)) for count in (1, 2)]


def rows_on_cuda(work, names, **options):
    result = fb.compare(work, names, repeats=1, epochs=1, **options)
    assert result.device["kind"] == "cuda" and result.machine["gpus"][0]["name"]
    for row in result.rows:
        assert (row.status, row.idle_method) == ("ok", "kernels"), row.reasons + row.notes
        assert row.kernels["compute_ms"] > 0 and len(row.nvml) == row.gpus
    return result.rows


@pytest.mark.parametrize("gpus", GPUS)
@pytest.mark.parametrize("name", ["feed_dict", "queue", "datasets", "dataloader", "dali"])
@pytest.mark.parametrize("workload", ["fcn5", "alexnet", "speech"])
def test_cuda_is_the_default_and_trains(workload, name, gpus):
    *_, row, synthetic = rows_on_cuda(fb.workload(workload, batch_size=16), [name], gpus=gpus)
    assert 0 < row.idle_fraction < 1
    assert row.kernels["stamped_method"] == ("events" if row.framework == "torch" else "host")
    if workload != "speech":  # whose windows hold clips of different lengths
        # Which fails if a pipeline's own kernels count as the model's.
        assert row.kernels["compute_ms"] == pytest.approx(synthetic.kernels["compute_ms"], rel=0.35)
    assert gpus == 1 or row.scaling_loss["exchange"] is not None


@pytest.mark.gpu(1)
@pytest.mark.parametrize("in_flight", [1, 2])
@pytest.mark.parametrize("framework", frameworks.FOR_MODELS)
def test_kernels_see_a_planted_gap(framework, in_flight, digits):
    late = f"{BUILDERS}:correct:delay_ms=100"
    work = fb.workload("fcn5", digits, batch_size=64)
    row, synthetic = rows_on_cuda(work, [late], framework=framework, in_flight=in_flight)
    assert row.kernels["loader_ms"] == pytest.approx(100, abs=10)
    busy = synthetic.kernels["compute_ms"] / row.step_p50_ms
    assert row.idle_fraction == pytest.approx(1 - busy, abs=0.02)


@pytest.mark.gpu(1)
@pytest.mark.parametrize(
    ("framework", "name"),
    [("torch", "datasets"), ("tensorflow", "dataloader:workers=1"), ("tensorflow", "dali")],
)
def test_batches_cross_to_the_other_frameworks_model(framework, name):
    row, _ = rows_on_cuda(fb.workload("alexnet", batch_size=16), [name], framework=framework)
    assert row.handover_ms > 0


@pytest.mark.gpu(1)
def test_a_batch_in_use_is_not_overwritten_by_torchs_next_copy():
    import torch

    from feedbench.devices.ahead import placed_ahead
    from feedbench.devices.torch_cuda import SideStream

    made = ({"id": n, "x": torch.full([1 << 20], n), "y": torch.zeros(1)} for n in range(50))
    seen = []
    for batch in placed_ahead(made, SideStream("cuda:0").copied):
        torch.cuda._sleep(10**7)  # so that the GPU reads the batch long after the host drops it
        seen.append(batch["x"].max())
    assert torch.stack(seen).tolist() == list(range(50))
