"""What is special to `torchvision`. test_conformance.py holds it to every builder's contract."""

import pickle
import sys

import pytest
from outputs import shown
from reference_checks import assert_reference, read
from small import AMPLE_S, slim, textured

import feedbench as fb
from feedbench.commands.compare.candidate import candidate_for
from feedbench.commands.compare.request import Request
from feedbench.commands.tune import trials
from feedbench.commands.tune.request import checked_target
from feedbench.names import BORROWED_DECODER
from feedbench.workloads import on_host

QUICK = {"step_ms": 1, "repeats": 1, "epochs": 1, "tile": False, "budget_s": AMPLE_S}
MISMATCH = "operator torchvision::nms does not exist"
BROKEN = f"is installed, but importing torchvision raised RuntimeError: {MISMATCH}.*matches yours"


def test_it_is_a_stock_loader_of_single_samples_with_none_of_fasts_code(photos, monkeypatch):
    from torch.utils.data import DataLoader, DistributedSampler, default_collate

    monkeypatch.setattr(on_host, "lowering", None)
    work = fb.workload("resnet50", photos, 4)
    loader = fb.pipelines.torchvision(work, workers=1)
    assert (type(loader), loader.collate_fn) == (DataLoader, default_collate)
    key = next(iter(loader.batch_sampler))[0]
    assert loader.persistent_workers and loader.dataset[key]["x"].shape == (224, 224, 3)
    assert isinstance(loader.sampler, DistributedSampler)  # or Lightning would share it out again
    loader.sampler.set_epoch(5)
    assert_reference(work, read(loader), 5, work.steps_per_epoch())


def test_its_dataset_can_be_sent_to_a_spawned_worker(photos):
    loader = fb.pipelines.torchvision(fb.workload("alexnet", photos, 4))
    dataset, key = loader.dataset, next(iter(loader.batch_sampler))[0]
    assert pickle.loads(pickle.dumps(dataset))[key]["x"].equal(dataset[key]["x"])


def test_a_sliver_is_not_resized_whole(tmp_path):
    textured(0, 60_000, 1).save(tmp_path / "sliver.png")  # which would take 12 GB
    work = fb.workload("alexnet", tmp_path, 1)
    assert_reference(work, read(fb.pipelines.torchvision(work, workers=0)), 0, steps=1)


def test_it_is_a_default_row_only_for_images(digits, photos):
    def defaults(*arguments):
        return [spec.name for spec in Request(fb.workload(*arguments), None, step_ms=1).specs]

    assert set(defaults("resnet50", photos)) - set(defaults("fcn5", digits)) == {"torchvision"}


def test_it_says_that_it_does_not_apply_to_other_workloads(digits):
    work, why = fb.workload("fcn5", digits, 8), "it does not apply to fcn5, .* Use dataloader"
    for use in (
        fb.pipelines.torchvision,
        lambda work: fb.compare(work, ["torchvision"]),
        lambda work: fb.tune(work, "torchvision"),
    ):
        with pytest.raises(fb.FeedbenchError, match=why):
            use(work)
    request = Request(work, ["torchvision", "fast"], step_ms=1)
    skipped, running = (candidate_for(spec, request).missing for spec in request.specs)
    assert "does not apply" in skipped and running is None


def test_compare_says_whose_decoder_each_row_runs(photos, warm_servers):
    work = slim(fb.workload("alexnet", photos, 4))
    result = fb.compare(work, ["torchvision:workers=1", "dataloader:workers=1"], **QUICK)
    usual, ours = result.rows[:2]
    assert (usual.status, ours.status) == ("ok", "ok")
    assert (usual.notes, ours.notes) == ([], [BORROWED_DECODER])
    marked = "dataloader:workers=1 (feedbench decoder)"
    assert marked in str(result) and BORROWED_DECODER in " ".join(
        shown(result, verbose=True).split()
    )
    names = [each.get_text() for axes in result.plot().axes for each in axes.get_yticklabels()]
    assert {marked, "torchvision:workers=1"} <= {" ".join(name.split()) for name in names}


def test_tune_says_so_only_where_there_is_a_decoder(photos, digits):
    def notes(name, data, pipeline):
        work = fb.workload(name, data, 4)
        return checked_target(work, pipeline, 1, (1, None), cache=False).notes

    assert BORROWED_DECODER in notes("alexnet", photos, "dataloader")[0]
    assert notes("alexnet", photos, "torchvision") == notes("fcn5", digits, "dataloader") == []


def test_tune_gives_code_that_runs(photos, warm_servers, monkeypatch):
    monkeypatch.setattr(trials, "SHORTEST_TRIAL_S", 0.01)
    monkeypatch.setattr(trials, "SHORTEST_PROBE_S", 0.001)
    work = fb.workload("resnet50", photos, 1)
    options = {"step_ms": 5, "max_idle": 0.99, "budget_s": AMPLE_S}
    tuning = fb.tune(work, "torchvision:workers=1:prefetch=1", **options)
    exec(tuning.choice.code, pasted := {"work": work})
    assert "pipelines.torchvision(" in tuning.choice.code
    assert_reference(work, read(pasted["batches"], most=2), 0, len(work))


@pytest.fixture
def broken(tmp_path, monkeypatch):
    """A torchvision that fails as one built for another PyTorch does."""
    (tmp_path / "torchvision.py").write_text(f"raise RuntimeError({MISMATCH!r})")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torchvision", raising=False)


def test_one_that_does_not_fit_pytorch_is_explained(broken, photos, warm_servers):
    work = slim(fb.workload("alexnet", photos, 4))
    with pytest.raises(fb.FeedbenchError, match=BROKEN):
        fb.pipelines.torchvision(work)
    with pytest.raises(fb.FeedbenchError, match=BROKEN):
        fb.tune(work, "torchvision")
    (row,) = fb.compare(work, ["torchvision"], **QUICK).rows
    assert row.status == "skipped" and "matches yours" in row.reasons[0]
