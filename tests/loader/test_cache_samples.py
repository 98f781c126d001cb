"""`fb.DataLoader(cache=True)` on whole samples, which it keeps only if they are repeatable."""

import gc
import multiprocessing
import random
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from torch.utils import data

import feedbench as fb
from feedbench.cache.store import Store
from feedbench.loader.cache.samples import pickled

pytestmark = pytest.mark.filterwarnings("error:cache=True keeps nothing")
COUNT, TRIED = 40, 4


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDBENCH_HOME", str(tmp_path / "home"))


class Features(data.Dataset):
    def __init__(self, folder):
        self.folder, self.gains, self.calls = str(folder), [1] * COUNT, 0
        self.handle = None

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        self.calls += 1
        self.handle = self.handle or (each for each in ())  # which cannot be pickled
        values = np.load(f"{self.folder}/{index}.npy") * self.gains[index]
        return {"x": torch.from_numpy(values), "name": f"clip {index}", "tags": [index]}


class Made(data.Dataset):
    def __init__(self, make):
        self.make = make

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        return {"x": self.make(index)}


@pytest.fixture
def features(tmp_path):
    (folder := tmp_path / "clips").mkdir()
    for index in range(COUNT):
        np.save(folder / f"{index}.npy", np.full(500, index, np.float32))
    return Features(folder)


def cached(dataset, **options):
    return fb.DataLoader(dataset, 8, cache=True, **options)


def epoch(loader):
    return torch.cat([batch["x"].reshape(len(batch["x"]), -1)[:, 0] for batch in loader]).tolist()


def entries():
    return Store.at(None).entries()


def test_samples_are_made_once_for_as_long_as_the_dataset_lives(tmp_path, features):
    dataset = Features(features.folder)
    assert epoch(cached(dataset)) == [*range(COUNT)]
    [entry], dataset.calls = entries(), 0
    size, loader = entry.bytes, cached(dataset, shuffle=True)
    iter(loader)
    dataset.calls = 0
    assert sorted(epoch(loader)) == [*range(COUNT)] and dataset.calls == TRIED
    assert "It keeps whole samples, about 8" in loader.explain()
    assert entries() == [entry] and entry.bytes == size and entry.state == "complete"
    del loader, dataset
    gc.collect()
    assert not entries()


def test_a_served_sample_is_a_new_object(features):
    def spoiling(samples):
        for sample in samples:
            sample["x"] += 1
            sample["tags"].append(0)
            assert len(sample["tags"]) == 2
        return data.default_collate(samples)

    loader = cached(features, collate_fn=spoiling)
    assert epoch(loader) == epoch(loader) == epoch(loader) == [*range(1, COUNT + 1)]


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_a_change_to_one_sample_starts_afresh(features, options):
    loader, stock = cached(features, **options), data.DataLoader(features, 8, **options)
    assert epoch(loader) == epoch(stock)
    for index in (1, 2):  # which cannot both be among those that are tried
        np.save(f"{features.folder}/{index}.npy", np.full(500, -1, np.float32))
        assert epoch(loader)[index] == -1
    features.gains[3] = 10  # which persistent workers do not see
    assert epoch(loader) == epoch(stock)
    assert epoch(cached(features))[3] == 30
    restarts = 2 if loader.persistent_workers else 3
    assert f"started afresh {restarts} times" in " ".join(loader.explain().split())
    assert len(entries()) <= 2


def test_what_is_set_during_a_pass_is_followed_and_not_kept(features):
    loader, usual = cached(features), features.gains
    for _ in range(2):  # as it fills, and once it is full
        batches = iter(loader)
        features.gains = [2] * COUNT
        assert epoch(batches) == [*range(0, 2 * COUNT, 2)]
        features.gains = usual
        assert epoch(loader) == [*range(COUNT)]


def test_with_workers_the_script_never_calls_the_dataset(features):
    loader, others = cached(features, num_workers=1), set(multiprocessing.active_children())
    assert "Cache: yes" in loader.explain()
    assert epoch(loader) == epoch(loader) and features.calls == 0
    assert set(multiprocessing.active_children()) <= others


def test_a_change_that_only_the_samples_show_starts_afresh(monkeypatch):
    loader = cached(Made(lambda index: index * len(sys.argv)))
    for words in (["a"], ["a", "b"]):
        monkeypatch.setattr(sys, "argv", words)
        assert epoch(loader)[1] == len(words)


class Padded(Made):
    def __getitems__(self, indices):
        return [{"x": torch.full([1 + max(indices)], index)} for index in indices]


class Stream(data.IterableDataset):
    def __iter__(self):
        return ({"x": index} for index in range(COUNT))


@pytest.mark.parametrize(
    ("dataset", "reason"),
    [
        (Made(lambda index: index + (random.random() < 1e-9)), "since it uses random"),
        (Made(lambda index: np.random.default_rng().integers(9)), "since it uses np.random"),
        (Made(lambda index: torch.empty(1).exponential_()), "draws random numbers"),
        (Made(lambda index: time.perf_counter_ns()), "not the same when it was loaded again"),
        (Padded(None), "not the same when it was loaded again"),
        (Stream(), "It is a stream"),
    ],
)
def test_what_cannot_be_kept_is_loaded_as_ever_with_one_warning(dataset, reason):
    loader = cached(dataset)
    with pytest.warns(RuntimeWarning, match=reason) as caught:
        assert len(epoch(loader)) == len(epoch(loader)) == COUNT
    assert len(caught) == 1 and "cache" not in loader.ways and not entries()


def test_arrays_that_are_gathered_need_no_cache():
    loader = cached(data.TensorDataset(torch.arange(COUNT)))
    with pytest.warns(RuntimeWarning, match="arrays are gathered"):
        assert len(list(loader)) == 5
    assert loader.ways == ("gather",)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_draw_for_one_sample_is_never_frozen(workers):
    def make(index):
        return torch.ones(1).exponential_() if index == 38 else torch.ones(1)

    loader = cached(Made(make), num_workers=workers)
    first = epoch(loader)
    assert entries()
    with pytest.warns(RuntimeWarning, match="draws random numbers"):
        assert len({first[38], epoch(loader)[38], epoch(loader)[38]}) == 3
    assert "cache" not in loader.ways and not entries()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_slice_is_stored_without_the_tensor_that_it_was_cut_from(dtype):
    assert len(pickled(torch.ones(1000, 100, dtype=dtype)[3])) < 1000


RANK = """
import sys, torch, feedbench as fb
class Squares:
    def __len__(self): return 40
    def __getitem__(self, index):
        made.append(index)
        return torch.full([100], index * index)
made = []
loader = fb.DataLoader(Squares(), 8, cache=True)
batches = iter(loader)
made.clear()
print(sum(batch[:, 0].sum().item() for batch in batches), len(made), flush=True)
sys.stdin.read()
"""


def test_ranks_share_it_and_a_killed_runs_is_not_used_again(warm_python):
    def rank():
        words = [*warm_python("torch"), "-c", RANK + "import os; os._exit(9)"]
        process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return process, process.stdout.readline().split()

    (first, filling), (second, filled) = rank(), rank()
    for process in (first, second):
        process.communicate()
    [left] = entries()
    third, again = rank()
    third.communicate()
    assert filling == again == [b"20540", b"40"] and filled == [b"20540", b"0"]
    assert len(entries()) == 1 and entries() != [left]
