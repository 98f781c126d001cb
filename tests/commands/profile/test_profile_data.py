"""Whether `profile` can tell that a DataLoader's data is still right."""

import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from profiling import codes, finding
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

import feedbench as fb
from feedbench.commands.profile.records import sameness

DATA_CODES = {"duplicate-samples", "frozen-order", "frozen-augmentation"}
ROWS = np.random.default_rng(0).random((96, 5), "float32")
weight = torch.ones(1, requires_grad=True)


def train(loader, epochs=3, before_epoch=lambda: None, validation=()):
    with fb.profile() as run:
        for _ in range(epochs):
            before_epoch()
            for _ in loader:
                (weight * 2).backward()
            list(validation)
    assert not [text for text in run.result.not_checked if "failed" in text]
    return run.result


def faults(*arguments, **keywords):
    return codes(train(*arguments, **keywords)) & DATA_CODES


class Stream(IterableDataset):
    def __init__(self, read, is_split):
        self.read, self.is_split = read, is_split

    def __iter__(self):
        worker = get_worker_info()
        for at in range(worker.id, 96, worker.num_workers) if self.is_split else range(96):
            yield self.read(at)


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize(
    "read",
    [
        lambda at: {"text": f"line {at}", "label": at % 2},
        lambda at: (torch.from_numpy(ROWS[at]) + torch.randn(5), at),
    ],
    ids=["text", "augmented"],
)
def test_a_stream_that_each_worker_reads_whole(read, is_split):
    found = faults(DataLoader(Stream(read, is_split), 8, num_workers=2), 1)
    assert found == (set() if is_split else {"duplicate-samples"})


def test_samples_that_are_all_alike_are_not_checked():
    result = train(DataLoader(Stream(lambda at: torch.zeros(3), True), 8, num_workers=2), 1)
    assert not codes(result) & DATA_CODES
    assert any("duplicates across the workers" in text for text in result.not_checked)


@given(st.integers(0, 2**32), st.sampled_from([3, 50, 400, 5000]))
def test_data_that_repeats_by_nature_is_not_duplicated(seed, kinds):
    readers = np.random.default_rng(seed).integers(kinds, size=(2, 300, 1)).tolist()
    assert not sameness.shared_samples(readers, augmented=False)


def test_workers_that_each_shuffle_the_whole_stream_are_found():
    random_numbers = np.random.default_rng(0)
    readers = [random_numbers.permutation(20_000)[:1000, None].tolist() for _ in range(2)]
    assert sameness.shared_samples(readers, augmented=False) > 20


@pytest.mark.parametrize("reseeds", [True, False])
def test_a_seed_that_is_set_before_each_epoch(reseeds):
    generator = torch.Generator().manual_seed(0)
    loader = DataLoader(ROWS, 8, shuffle=True, generator=generator)
    found = faults(loader, before_epoch=lambda: reseeds and generator.manual_seed(0))
    assert found == ({"frozen-order"} if reseeds else set())


@pytest.mark.parametrize("seed", [7, None])
def test_a_stream_that_shuffles_with_one_seed(seed):
    class Shuffled(IterableDataset):
        def __iter__(self):
            shuffler = random.Random(seed)
            yield from shuffler.sample(range(96), 96)

    assert faults(DataLoader(Shuffled(), 8)) == (set() if seed is None else {"frozen-order"})


def test_fixed_validation_and_unshuffled_training_are_no_faults():
    once_shuffled = np.random.default_rng(0).permutation(96).tolist()
    validation = DataLoader(Noisy(seeded_by_index), 8, sampler=once_shuffled)
    result = train(DataLoader(ROWS, 8), validation=validation)
    assert not codes(result) & DATA_CODES
    assert any("is not shuffled again" in note for note in result.notes)


def test_one_epoch_shows_nothing_of_the_order():
    result = train(DataLoader(ROWS, 8, shuffle=True), 1)
    assert any("between epochs" in text for text in result.not_checked)


class Noisy(Dataset):
    def __init__(self, noise, size=96):
        self.noise, self.size, self.own, self.kept = noise, size, np.random.default_rng(0), {}

    def __len__(self):
        return self.size

    def __getitem__(self, at):
        return ROWS[at % len(ROWS)] + self.noise(self, at)


def from_own(dataset, at):
    return dataset.own.normal(size=5)


def seeded_by_index(dataset, at):
    random.seed(at)
    return random.random()


def kept(dataset, at):
    if at not in dataset.kept:
        dataset.kept[at] = random.random()
    return dataset.kept[at]


def seed_own(_):
    get_worker_info().dataset.own = np.random.default_rng(get_worker_info().seed)


@pytest.mark.parametrize(
    ("noise", "settings", "evidence"),
    [
        (from_own, {"num_workers": 2, "persistent_workers": True}, "every worker draws the same"),
        (
            from_own,
            {"num_workers": 1},
            "every epoch draws the same numbers from the generator `dat",
        ),
        (seeded_by_index, {}, "as in the epoch before"),
        (kept, {}, "as in the epoch before"),
        (from_own, {}, None),
        (from_own, {"num_workers": 2, "worker_init_fn": seed_own}, None),
        (lambda *_: np.random.normal(size=5), {"num_workers": 2}, None),
        (lambda *_: 0, {"num_workers": 2}, None),
    ],
)
def test_augmentation_that_repeats(noise, settings, evidence):
    result = train(DataLoader(Noisy(noise), 8, shuffle=True, **settings), 2)
    if evidence:
        found = finding(result, "frozen-augmentation")
        assert evidence in found["evidence"]
        assert found["line"] == Noisy.__getitem__.__code__.co_firstlineno
        assert result.conclusion.startswith("The data is not what you meant")
    else:
        assert not codes(result) & DATA_CODES


@pytest.mark.parametrize("batch_size", [None, 2])
def test_samples_are_compared_wherever_they_fall_in_a_long_epoch(batch_size):
    loader = DataLoader(Noisy(seeded_by_index, 4000), batch_size, shuffle=True)
    assert faults(loader, 2) == {"frozen-augmentation"}


class Buckets:
    def __iter__(self):
        batches = [list(range(first, first + 8)) for first in range(0, 96, 8)]
        random.Random(0).shuffle(batches)
        return iter(batches)


def test_a_fixed_order_is_frozen_only_if_the_sampler_means_to_shuffle():
    by_length = np.argsort(ROWS[:, 0]).tolist()
    assert faults(DataLoader(ROWS, 8, sampler=by_length)) == set()
    assert faults(DataLoader(ROWS, batch_sampler=Buckets())) == {"frozen-order"}


def test_the_trainings_of_a_sweep_may_share_an_order():
    def begin_training():
        torch.manual_seed(0)
        torch.optim.SGD([weight], 0.1)

    assert faults(DataLoader(ROWS, 8, shuffle=True), before_epoch=begin_training) == set()


def test_a_loader_inside_a_dataset_is_no_part_of_the_outer_order():
    noise = DataLoader(range(100_000), 300, shuffle=True, generator=torch.Generator())
    inner = (batch for each in [noise] for batch in each)  # it opens within the profile

    class Outer(Dataset):
        def __len__(self):
            return len(ROWS)

        def __getitem__(self, at):
            next(inner)
            return ROWS[at]

    assert faults(DataLoader(Outer(), batch_sampler=Buckets())) == {"frozen-order"}
