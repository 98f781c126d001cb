"""`fb.tune` on a user's own DataLoader."""

import random
import threading
from itertools import islice
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
import transformers
from accelerate.data_loader import prepare_data_loader
from small import AMPLE_S
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, SequentialSampler
from torchdata.stateful_dataloader import StatefulDataLoader
from torchvision import datasets, transforms

import feedbench as fb
from feedbench.commands.tune import loader_target, snippet, trials
from feedbench.commands.tune.jobs import sharding, users_loader
from feedbench.commands.tune.loader_target import LoaderTarget, _setting
from feedbench.devices.choice import DeviceSpec
from feedbench.jobs import job

pytestmark = pytest.mark.usefixtures("warm_servers")

NOTEBOOK = """
import collections, time, torch

Batch = collections.namedtuple("Batch", "ids noise")

class SlowWithoutWorkers(torch.utils.data.Dataset):
    def __len__(self):
        return 400

    def __getitem__(self, index):
        if not torch.utils.data.get_worker_info():
            time.sleep(0.02)
        return index, torch.rand(())

def collate(samples):
    return Batch(*torch.utils.data.default_collate(samples))
"""


class Stream(IterableDataset):
    def __init__(self, samples, shards, has_own_entropy=False):
        self.samples, self.shards, self.has_own_entropy = samples, shards, has_own_entropy

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        start, stride = (worker.id, worker.num_workers) if worker and self.shards else (0, 1)
        draw = random.SystemRandom().random if self.has_own_entropy else random.random
        return ((number, draw()) for number in range(start, self.samples, stride))


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(trials, "SHORTEST_TRIAL_S", 0.01)
    monkeypatch.setattr(trials, "SHORTEST_PROBE_S", 0.001)


def random_states(generator):
    states = generator.get_state(), torch.get_rng_state(), np.random.get_state()[1]
    return [random.getstate(), *(state.tolist() for state in states)]


def test_a_notebooks_loader_is_tuned_and_left_as_it_was():
    exec(NOTEBOOK, cells := {"__name__": "__main__"})
    generator = torch.Generator().manual_seed(1)
    dataset, collate = cells["SlowWithoutWorkers"](), cells["collate"]
    loader = DataLoader(dataset, 3, True, num_workers=1, collate_fn=collate, generator=generator)
    before = dict(vars(loader)), random_states(generator)
    children = set(psutil.Process().children())
    tuning = fb.tune(loader, step_ms=3, max_idle=0.6, budget_s=AMPLE_S)
    assert (vars(loader), random_states(generator)) == before
    assert set(psutil.Process().children()) <= children
    assert [trial.failure for trial in tuning.trials if trial.failure] == []
    assert any("num_workers=1" in trial.pipeline for trial in tuning.trials)
    assert tuning.given_idle_fraction is not None
    exec(tuning.choice.code, pasted := {"loader": loader})
    tuned = pasted["loader"]
    assert (tuned.sampler, tuned.generator, tuned.batch_size) == (loader.sampler, generator, 3)
    assert {name: getattr(tuned, name) for name in tuning.choice.settings} == tuning.choice.settings


def test_a_stream_that_workers_would_repeat_gets_no_more_than_one():
    tuning = fb.tune(DataLoader(Stream(40, shards=False), 4), step_ms=0, budget_s=AMPLE_S)
    assert {trial.pipeline.split(":")[1] for trial in tuning.trials} == {
        "num_workers=0",
        "num_workers=1",
    }
    assert tuning.run["settings"] == 1 + 2 * 4
    assert "more than one would repeat them" in tuning.notes[0]
    assert list(tuning.stages.ms_per_sample) == ["dataset", "collate"]


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*multi-threaded")
@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        (Stream(9, shards=True), ("shards", 9)),
        (Stream(10**6, shards=True), ("shards", None)),
        (Stream(10**6, shards=False), ("repeats", None)),
        (Stream(10**6, shards=False, has_own_entropy=True), ("unknown", None)),
    ],
)
def test_sharding_is_told_from_repeating(stream, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "LOOKED_AT", 16)
    users_loader.pack(DataLoader(stream, 4), stored := tmp_path / "loader")
    found = sharding.ShardingJob(stored).run(job.Context(tmp_path, 0, job.Heartbeat.of(tmp_path)))
    assert (found.verdict, found.samples) == expected


@pytest.mark.parametrize(
    "loader",
    [
        DataLoader(range(7), 2, drop_last=True, num_workers=1, timeout=5),
        DataLoader(range(7), None),
        DataLoader(range(7), batch_sampler=BatchSampler(SequentialSampler(range(7)), 3, False)),
        DataLoader(Stream(7, shards=True), 2, collate_fn=len),
    ],
)
def test_the_pasted_loader_gives_the_same_batches(loader):
    code = snippet.for_loader(_setting(0, False, 2), users_loader.kept(loader, with_workers=False))
    exec(code, pasted := {"loader": loader})
    assert repr(list(islice(pasted["loader"], 9))) == repr(list(loader))


@pytest.fixture
def no_workers(monkeypatch):
    monkeypatch.setattr(loader_target, "parallel_counts", lambda *_: [0])


def test_our_loader_and_its_cache_are_tried_and_leave_nothing(photos, home, no_workers):
    steps = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()])
    loader = DataLoader(datasets.ImageFolder(photos, steps), 5, shuffle=True)
    caches = set(home.rglob("*.samples"))
    tuning = fb.tune(loader, step_ms=0, budget_s=AMPLE_S)
    ours = "fb.DataLoader:num_workers=0"
    assert {trial.pipeline: trial.failure for trial in tuning.trials} == dict.fromkeys(
        ["DataLoader:num_workers=0", ours, f"{ours}:cache=True"]
    )
    assert set(home.rglob("*.samples")) == caches
    # Whichever won on this host, the size of the cache and its code do not depend on that.
    cached = _setting(0, False, 2, "fb.DataLoader", is_cached=True)
    assert tuning.choice.cache_bytes in (0, pytest.approx(25 * 3 * 32 * 32, rel=0.2))
    exec(target_of(loader).code(cached), pasted := {"loader": loader})
    assert type(pasted["loader"]) is fb.DataLoader and pasted["loader"].cache


def target_of(loader, cache=True):
    return LoaderTarget(loader, DeviceSpec("emulated", 1.0, "a test"), 1, cache=cache)


@pytest.mark.parametrize(
    ("kind", "used", "cache", "spare", "forms", "note"),
    [
        (DataLoader, ["images"], True, 800, ["DataLoader", "fb.DataLoader", "cached"], ""),
        (DataLoader, ["images"], False, 800, ["DataLoader", "fb.DataLoader"], ""),
        (DataLoader, ["images"], True, 799, ["DataLoader", "fb.DataLoader"], "take 800 B"),
        (DataLoader, [], True, 800, ["DataLoader", "cached"], "no faster way"),
        (fb.DataLoader, [], True, 800, ["fb.DataLoader", "cached"], ""),
    ],
)
def test_only_forms_that_can_help_are_searched(kind, used, cache, spare, forms, note, no_workers):
    def run(title, work, server):
        return SimpleNamespace(outcomes=[loader_target.Ways([*used, *["cache"] * work.cache], 100)])

    target = target_of(kind(range(8), 2), cache)
    space = target.space(SimpleNamespace(run=run), spare)
    assert ["cached" if target.cache_bytes(each) else each.builder for each in space] == forms
    assert len(target.notes) == bool(note) and note in "".join(target.notes)


def test_a_choice_that_changes_random_numbers_says_so():
    target = target_of(DataLoader(range(8), num_workers=2))
    for workers, lasting, changes in ((2, False, False), (1, False, True), (2, True, True)):
        said = " ".join(target.side_effects(_setting(workers, lasting, 8, "fb.DataLoader")))
        assert ("changes the random numbers" in said) == changes


ROWS = torch.arange(12)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_fast", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: fb.DataLoader(ROWS, 2, cache=True),
        lambda: StatefulDataLoader(ROWS, 2, snapshot_every_n_steps=3),
        lambda: prepare_data_loader(DataLoader(ROWS, 2), num_processes=2, process_index=1),
        lambda: prepare_data_loader(DataLoader(ROWS, 2), use_stateful_dataloader=True),
    ],
    ids=["ours", "stateful", "prepared", "prepared and stateful"],
)
def test_the_code_for_a_subclass_keeps_what_it_does(make, is_fast):
    loader = make()
    target, before = target_of(loader), [each.tolist() for each in loader]
    name = loader_target._FAST[target.given.builder] if is_fast else target.given.builder
    kind, inside = type(loader), users_loader.inside(loader)
    exec(target.code(_setting(1, False, 4, name)), pasted := {"loader": loader})
    tuned = pasted["loader"]
    assert [each.tolist() for each in tuned] == before and tuned.prefetch_factor == 4
    assert users_loader.class_of(users_loader.inside(tuned)) == name
    assert type(tuned) is kind or inside is loader
    snapshots = (getattr(each, "snapshot_every_n_steps", None) for each in (tuned, inside))
    assert len(set(snapshots)) == 1


@pytest.mark.filterwarnings("ignore")
def test_a_prepared_stateful_loader_is_tuned(no_workers):
    loader = prepare_data_loader(DataLoader(ROWS, 2), use_stateful_dataloader=True)
    tuning = fb.tune(loader, step_ms=0, cache=False, budget_s=AMPLE_S)
    ran = {trial.pipeline.partition(":")[0]: trial.failure for trial in tuning.trials}
    assert ran == {"StatefulDataLoader": None, "fb.StatefulDataLoader": None}
    assert tuning.workload["batch_size"] == 2 and "base_dataloader" in tuning.choice.code


@pytest.mark.parametrize("name", ["DataLoader", "fb.DataLoader"])
def test_the_code_for_a_trainer_changes_what_it_trains_on(name, tmp_path):
    settings = transformers.TrainingArguments(tmp_path, report_to=[], use_cpu=True)
    trainer = transformers.Trainer(torch.nn.Linear(1, 1), settings, None, [{"input": 1.0}] * 16)
    loader = trainer.get_train_dataloader()
    users_loader.pack(users_loader.inside(loader), tmp_path / "loader")
    code = target_of(loader).code(_setting(1, False, 4, name))
    exec(code, {"loader": loader, "trainer": trainer})
    tuned = trainer.get_train_dataloader()
    assert (tuned.num_workers, tuned.prefetch_factor, len(list(tuned))) == (1, 4, 2)
    assert isinstance(tuned, fb.DataLoader) == (name == "fb.DataLoader") != ("args" in code)


class Endless(DataLoader):
    def __iter__(self):
        while True:
            yield from super().__iter__()


@pytest.mark.parametrize(
    ("work", "options", "said"),
    [
        ([1, 2], {"step_ms": 1}, "not list"),
        (DataLoader(range(4)), {}, "give step_ms"),
        (DataLoader(range(4)), {"step_ms": -1}, "step time"),
        (DataLoader(range(4), 8, drop_last=True), {"step_ms": 1}, "no batches"),
        (DataLoader([threading.Lock()]), {"step_ms": 1}, "cannot be copied"),
        (Endless(range(4)), {"step_ms": 1}, "iterates in its own way"),
    ],
)
def test_what_cannot_be_tuned_is_named(work, options, said):
    with pytest.raises(fb.FeedbenchError, match=said):
        fb.tune(work, **options)
