"""`fb.tune` on a user's own DataLoader."""

import random
import threading
from itertools import islice

import numpy as np
import psutil
import pytest
import torch
from small import AMPLE_S
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, SequentialSampler

import feedbench as fb
from feedbench.commands.tune import snippet, trials
from feedbench.commands.tune.jobs import sharding, users_loader
from feedbench.commands.tune.loader_target import _setting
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
    stored = users_loader.pack(DataLoader(stream, 4), tmp_path / "loader")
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
