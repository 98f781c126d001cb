"""What PyTorch documents of its DataLoader holds for both classes, in each way of fetching."""

import copy
import os
import pickle
import random
import time
from collections import namedtuple
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms

import feedbench as fb

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded", "ignore:This DataLoader will")
SIZE = 10
EVERY = list(range(SIZE))
Pair = namedtuple("Pair", "left right")


class Calling(data.Dataset):
    def __init__(self, load, size=SIZE):
        self.load, self.size = load, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.load(index)


class Stream(data.IterableDataset):
    def __init__(self, shares=False):
        self.shares = shares

    def __len__(self):
        return SIZE

    def __iter__(self):
        worker = self.shares and data.get_worker_info()
        return iter(EVERY[worker.id :: worker.num_workers] if worker else EVERY)


def drawing(index):
    return torch.tensor([torch.rand(()), random.random(), np.random.rand()]), index


def photo(paths, steps, index):
    return steps(Image.open(paths[index]).convert("RGB")), index


@pytest.fixture(params=["torch", "feedbench"])
def Loader(request):
    return {"torch": data.DataLoader, "feedbench": fb.DataLoader}[request.param]


@pytest.fixture
def datasets(photos):
    """A dataset for each way, and for none. Each sample is a tensor and its index."""
    crop = transforms.RandomResizedCrop(16), transforms.RandomHorizontalFlip()
    steps = transforms.Compose([*crop, transforms.ToTensor()])
    return {
        "gather": data.TensorDataset(torch.arange(2.0 * SIZE).view(SIZE, 2), torch.arange(SIZE)),
        "images": Calling(partial(photo, sorted(photos.glob("*/*")), steps)),
        "plain": Calling(drawing),
    }


@pytest.fixture(params=["gather", "images", "plain"])
def way(request):
    return request.param


@pytest.fixture
def dataset(datasets, way):
    return datasets[way]


def ids(batches):
    return [indices.tolist() for _, indices in batches]


def flat(batches):
    return [index for batch in ids(batches) for index in batch]


def seeded(seed):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("workers", [0, 1])
def test_each_dataset_here_takes_the_way_that_it_is_for(dataset, way, workers):
    loader = fb.DataLoader(dataset, 4, num_workers=workers)
    assert flat(loader) == EVERY
    # On a busy host any dataset may seem to wait.
    assert set(loader.ways) - ({"in-flight"} - {way}) == {way} - {"plain"}


def test_the_default_is_batches_of_one_in_order(Loader, dataset):
    loader = Loader(dataset)
    assert isinstance(loader, data.DataLoader) and loader.dataset is dataset
    assert ids(loader) == [[each] for each in EVERY] and len(loader) == SIZE
    assert type(loader.sampler) is data.SequentialSampler and loader.prefetch_factor is None


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [4, 4, 2]), (True, [4, 4])])
def test_the_last_batch_and_the_length(Loader, dataset, drop_last, sizes):
    loader = Loader(dataset, 4, drop_last=drop_last)
    assert [len(values) for values, _ in loader] == sizes
    assert len(loader) == len(iter(loader)) == len(sizes)


def test_shuffling_is_new_in_each_epoch_and_follows_the_generator(Loader, dataset):
    loader, twin = (Loader(dataset, 4, True, generator=seeded(1)) for _ in range(2))
    first, second = flat(loader), flat(loader)
    assert sorted(first) == sorted(second) == EVERY and first != second
    assert [flat(twin), flat(twin)] == [first, second]


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor, iter])
def test_any_iterable_is_a_sampler_or_a_batch(Loader, dataset, kind):
    assert ids(Loader(dataset, 3, sampler=kind([7, 7, 0, 2]))) == [[7, 7, 0], [2]]
    loader = Loader(dataset, batch_sampler=[kind([5, 1]), kind([2]), kind([9, 9, 3])])
    assert ids(loader) == [[5, 1], [2], [9, 9, 3]] and loader.batch_size is None


def test_the_stock_samplers(Loader, dataset):
    weighted = data.WeightedRandomSampler([0] * 9 + [1], 3)
    assert flat(Loader(dataset, 2, sampler=weighted)) == [9] * 3
    assert sorted(flat(Loader(dataset, 2, sampler=data.SubsetRandomSampler([8, 3])))) == [3, 8]
    ranks = [data.DistributedSampler(dataset, 2, rank) for rank in range(2)]
    parts = [flat(Loader(dataset, 2, sampler=each)) for each in ranks]
    assert parts == [list(each) for each in ranks] and sorted(parts[0] + parts[1]) == EVERY
    loader = Loader(dataset, 2, sampler=ranks[0])
    loader.sampler.set_epoch(1)
    assert flat(loader) == list(ranks[0]) != parts[0]


def test_subsets_and_concatenations(Loader, dataset):
    part = data.Subset(data.Subset(dataset, [9, 7, 5, 3]), [3, 0, 1])
    assert ids(Loader(part, 2)) == [[3, 9], [7]]
    assert flat(Loader(part + dataset, 4)) == [3, 9, 7, *EVERY]


def test_keys_need_not_be_integers(Loader):
    assert [x.tolist() for x in Loader({"a": 1, "b": 2}, 2, sampler="bab")] == [[2, 1], [2]]


def test_with_no_batch_size_samples_come_singly_and_converted(Loader, dataset):
    assert [int(index) for _, index in Loader(dataset, None)] == EVERY
    assert list(Loader(dataset, None, collate_fn=len)) == [2] * SIZE
    (row,) = Loader([np.ones(3)], None)
    assert type(row) is torch.Tensor and row.shape == (3,)


def test_a_batch_sampler_as_the_sampler_indexes_with_lists(Loader, datasets):
    order = data.BatchSampler(range(5), 3, False)
    assert ids(Loader(datasets["gather"], None, sampler=order)) == [[0, 1, 2], [3, 4]]


def test_collation_keeps_the_structure(Loader):
    rows = [{"pair": Pair(np.ones(2, "f4"), at / 2), "rest": (at, f"n{at}")} for at in range(3)]
    (batch,) = Loader(rows, 3)
    (left, right), (numbers, names) = batch["pair"], batch["rest"]
    assert (type(batch["pair"]), type(batch["rest"]), left.shape) == (Pair, list, (3, 2))
    assert (left.dtype, right.dtype, numbers.dtype) == (torch.float32, torch.float64, torch.int64)
    assert list(names) == ["n0", "n1", "n2"]


def test_a_collate_fn_is_given_the_list_of_samples(Loader, dataset):
    first, *_ = Loader(dataset, 4, collate_fn=lambda samples: samples)
    assert type(first) is list and [int(index) for _, index in first] == [0, 1, 2, 3]
    assert {(type(each), type(each[0])) for each in first} == {(tuple, torch.Tensor)}


def test_getitems_is_given_each_batchs_indices(Loader):
    asked = []

    class Batched(Calling):
        def __getitems__(self, indices):
            asked.append(indices)
            return [2 * each for each in indices]

    assert [each.tolist() for each in Loader(Batched(None, 3), 2)] == [[0, 2], [4]]
    assert asked == [[0, 1], [2]]


def test_a_stream_is_batched_in_its_own_order(Loader):
    loader = Loader(Stream(), 4, drop_last=True)
    assert [each.tolist() for each in loader] == [EVERY[:4], EVERY[4:8]] and len(loader) == 2
    assert list(Loader(Stream(), None)) == EVERY


def test_each_worker_has_a_copy_of_a_stream_and_its_own_last_batch(Loader):
    assert sorted(Loader(Stream(), None, num_workers=2)) == sorted(2 * EVERY)
    shared = Loader(Stream(shares=True), 3, num_workers=2, drop_last=True)
    assert [each.tolist() for each in shared] == [[0, 2, 4], [1, 3, 5]]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"num_workers": -1}, "non-negative"),
        ({"timeout": -1}, "non-negative"),
        ({"batch_size": 0}, "positive integer"),
        ({"prefetch_factor": 2}, "only be specified in multiprocessing"),
        ({"persistent_workers": True}, "needs num_workers"),
        ({"multiprocessing_context": "spawn"}, "multi-process loading"),
        ({"multiprocessing_context": "none", "num_workers": 1}, "valid start method"),
        ({"shuffle": True, "sampler": [0]}, "mutually exclusive with shuffle"),
        ({"batch_sampler": [[0]], "batch_size": 2}, "mutually exclusive"),
        ({"batch_size": None, "drop_last": True}, "mutually exclusive with drop_last"),
        ({"dataset": Stream(), "shuffle": True}, "unspecified shuffle"),
        ({"dataset": Stream(), "sampler": [0]}, "unspecified sampler"),
        ({"dataset": Stream(), "batch_sampler": [[0]]}, "unspecified batch_sampler"),
    ],
)
def test_arguments_that_do_not_go_together(Loader, arguments, said):
    with pytest.raises(ValueError, match=said):
        Loader(**{"dataset": EVERY, **arguments})


def test_arguments_by_position_and_unknown_ones(Loader):
    given = {"batch_size": 2, "shuffle": False, "sampler": [1], "batch_sampler": None}
    given |= {"num_workers": 1, "collate_fn": len, "pin_memory": True, "drop_last": True}
    given |= {"timeout": 3, "worker_init_fn": abs}
    given |= {"multiprocessing_context": torch.multiprocessing.get_context("spawn")}
    loader = Loader[int](EVERY, *given.values(), generator := seeded(0))
    kept = given.keys() - {"shuffle", "batch_sampler"}
    assert all(getattr(loader, name) == given[name] for name in kept)
    assert (loader.generator, loader.prefetch_factor) == (generator, 2)
    with pytest.raises(TypeError, match="workers"):
        Loader(EVERY, workers=2)


def test_what_decides_the_order_is_frozen_and_the_rest_is_not(Loader, dataset):
    loader = Loader(dataset, 4)
    for name in "batch_size batch_sampler sampler drop_last dataset persistent_workers".split():  # noqa: SIM905
        with pytest.raises(ValueError, match="should not be set"):
            setattr(loader, name, None)
    assert flat(loader) == EVERY
    loader.collate_fn = len
    assert list(loader) == [4, 4, 2]


def test_workers_know_who_they_are_and_are_started_once_each(Loader):
    def start(number):
        worker = data.get_worker_info()
        worker.dataset.started.append((number, worker.seed == torch.initial_seed()))

    def who(_):
        worker = data.get_worker_info()
        assert worker.dataset is rows and rows.started == [(worker.id, True)]
        return worker.id, worker.num_workers, worker.seed - worker.id

    rows = Calling(who, 4)
    rows.started = []
    loader = Loader(rows, num_workers=2, worker_init_fn=start, generator=seeded(3))
    base_seed = torch.empty((), dtype=torch.int64).random_(generator=seeded(3)).item()
    assert [list(map(int, each)) for each in loader] == [[at % 2, 2, base_seed] for at in range(4)]
    assert loader.worker_init_fn is start and not rows.started and not data.get_worker_info()


def test_a_worker_init_fn_runs_whatever_the_dataset(Loader, dataset, tmp_path):
    loader = Loader(dataset, 5, num_workers=1, worker_init_fn=lambda _: (tmp_path / "ran").touch())
    assert flat(loader) == EVERY and (tmp_path / "ran").exists()


@pytest.mark.parametrize("persistent", [False, True])
def test_persistent_workers_keep_their_process_and_their_copy(Loader, persistent):
    rows = Calling(lambda _: (os.getpid(), rows.epoch), 1)
    loader, seen = Loader(rows, num_workers=1, persistent_workers=persistent), []
    for rows.epoch in range(2):
        seen += [tuple(map(int, each)) for each in loader]
    assert (seen[0][0] == seen[1][0], seen[1][1]) == (persistent, 0 if persistent else 1)


def test_the_sampler_runs_ahead_by_the_prefetch_factor(Loader, dataset):
    order = iter(EVERY)
    batches = iter(Loader(dataset, sampler=order, num_workers=1, prefetch_factor=3))
    assert ids([next(batches)]) == [[0]] and next(order) == 4


def test_out_of_order_a_late_batch_holds_up_no_other(Loader):
    go_on = torch.multiprocessing.Event()
    rows = Calling(lambda at: at if at or go_on.wait(60) else None, 2)
    batches = iter(Loader(rows, num_workers=2, in_order=False))
    assert next(batches) == 1
    go_on.set()
    assert list(batches) == [0]


def test_a_timeout(Loader):
    go_on = torch.multiprocessing.Event()
    batches = iter(Loader(Calling(lambda _: go_on.wait(60), 1), num_workers=1, timeout=0.05))
    with pytest.raises(RuntimeError, match=r"timed out after 0\.05 seconds"):
        next(batches)
    go_on.set()
    batches._shutdown_workers()


@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_keeps_its_type_and_the_pass_goes_on(Loader, dataset, way, workers):
    rows = Calling(lambda at: drawing(EVERY[at])) if way == "plain" else dataset
    batches = iter(Loader(rows, batch_sampler=[[1, 2], [3, 99], [4]], num_workers=workers))
    assert ids([next(batches)]) == [[1, 2]]
    with pytest.raises(IndexError):
        next(batches)
    assert ids(batches) == [[4]]


def test_a_worker_that_fails_to_start_or_dies(Loader):
    batches = iter(Loader(EVERY, num_workers=1, worker_init_fn=lambda number: 1 / number))
    with pytest.raises(ZeroDivisionError, match="worker process 0"):
        next(batches)
    batches._shutdown_workers()  # the error's cycle would leave that to a slow collection
    with pytest.raises(RuntimeError, match="exited unexpectedly"):
        list(Loader(Calling(lambda _: time.sleep(0.1) or os._exit(3)), num_workers=1))


def test_pinning_with_no_accelerator_only_warns(Loader, dataset, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="no accelerator"):
        assert flat(Loader(dataset, 4, pin_memory=True)) == EVERY


def test_a_spawned_worker(Loader):
    rows = data.TensorDataset(torch.ones(SIZE), torch.arange(SIZE))
    spawning = {"multiprocessing_context": "spawn", "worker_init_fn": abs}
    assert flat(Loader(rows, 4, num_workers=1, **spawning)) == EVERY


@pytest.mark.parametrize("workers", [0, 1])
def test_two_iterators_are_independent_and_a_batch_is_the_users_to_keep(Loader, dataset, workers):
    loader = Loader(dataset, 2, num_workers=workers)
    pairs = [(one, other, one[0].clone()) for one, other in zip(loader, loader, strict=True)]
    for one, other, as_it_came in pairs:
        other[0].zero_()
        assert ids([one]) == ids([other]) and torch.equal(one[0], as_it_came)
    assert all(dataset[at][0].any() for at in EVERY)


def test_after_leaving_early_the_next_pass_is_whole(Loader, dataset):
    loader = Loader(dataset, 2, num_workers=1, persistent_workers=True)
    assert flat(islice(loader, 2)) == EVERY[:4] and flat(loader) == EVERY
    loader._iterator._shutdown_workers()


@pytest.mark.parametrize(
    "copied", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_used_loader_can_be_copied(Loader, dataset, copied):
    loader = Loader(dataset, 4)
    twin = ids(loader) and copied(loader)
    assert type(twin) is Loader and ids(twin) == ids(loader)
    assert getattr(twin, "ways", None) == getattr(loader, "ways", None)


class DrawsAsItGoes:
    def __iter__(self):
        return (torch.randint(SIZE, (3,)).tolist() for _ in range(4))


@pytest.mark.parametrize(
    "arguments",
    [
        lambda: {"batch_size": 3, "shuffle": True},
        lambda: {"batch_size": 3, "shuffle": True, "generator": seeded(5)},
        lambda: {"batch_size": 3, "shuffle": True, "num_workers": 2, "generator": seeded(5)},
        lambda: {"batch_sampler": DrawsAsItGoes(), "num_workers": 1},
        lambda: {"batch_size": 3, "shuffle": True, "num_workers": 1, "persistent_workers": True},
    ],
    ids=["global", "generator", "workers", "lazy sampler", "persistent"],
)
def test_both_give_the_same_epochs_and_leave_the_same_generators(dataset, way, arguments):
    def trained(kind):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(7)
        loader, batches, states = kind(dataset, **arguments()), [], []
        for most in (None, 2, None):
            for batch in islice(loader, most):
                batches.append(batch)
                torch.rand(1)  # as dropout does
            of_torch = (
                each.get_state() for each in (torch.default_generator, loader.generator) if each
            )
            states.append([random.random(), np.random.rand(), *map(torch.Tensor.tolist, of_torch)])
        return ids(batches), states, torch.cat([values for values, _ in batches])

    (*stock, expected), (*ours, values) = trained(data.DataLoader), trained(fb.DataLoader)
    assert ours == stock
    torch.testing.assert_close(values, expected, rtol=0, atol=2.01 / 255 * (way == "images"))
