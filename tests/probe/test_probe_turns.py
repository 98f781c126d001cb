"""Turns in a real loop, in this process. The orders are written beforehand."""

import itertools
import json
import os
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from feedbench.probe import Stop, turns
from feedbench.probe.turns import CEILING, PASSES, STEPS, Order, Variant, session, stopwatch
from feedbench.probe.turns.variants import Surroundings, pools

OWN = Variant()
WEIGHT = torch.ones(1, requires_grad=True)


class Ids(Dataset):
    def __init__(self, count, fails_in_workers=False):
        self.count, self.fails_in_workers = count, fails_in_workers

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if self.fails_in_workers and get_worker_info():
            raise OSError("no handle in this process")
        return index, os.getpid()


@contextmanager
def ordered(folder, *orders, wanted=None):
    """Gives a function that reads the record. After the orders, the script's own loader runs."""
    for number, order in enumerate([*orders, Order(OWN, PASSES, 1000)], 1):
        (folder / turns.ORDER.format(number)).write_text(json.dumps(order))
    if wanted:
        (folder / turns.WANTED).write_text(json.dumps(wanted))
    hook = session.install(str(folder))
    try:
        yield lambda: json.loads((folder / turns.RECORD.format(os.getpid())).read_text())
    finally:
        hook.remove()


def train(loader, each_step=lambda: None):
    """Returns the ids that the loop got, and the processes that they came from."""
    ids, makers = [], set()
    for batch, pids in loader:
        WEIGHT.sum().backward()
        each_step()
        ids += torch.atleast_1d(torch.as_tensor(batch)).tolist()
        makers.update(torch.atleast_1d(torch.as_tensor(pids)).tolist())
    return ids, makers


@pytest.mark.parametrize(("workers", "batch_size"), [(0, 2), (1, 2), (0, None)])
def test_the_script_gets_each_batch_once_and_in_its_order(tmp_path, workers, batch_size):
    order = np.random.default_rng(0).permutation(61).tolist()
    orders = [
        Order(Variant(2), STEPS, 9),
        Order(OWN, CEILING, 7),
        Order(Variant(1, persistent=True), STEPS, 9),
        Order(Variant(fast=True), STEPS, 8),
    ]
    with ordered(tmp_path, *orders) as record:
        loader = DataLoader(Ids(61), batch_size, sampler=order, num_workers=workers)
        epochs = [train(loader) for _ in range(3)]
    assert [ids for ids, _ in epochs] == [order] * 3
    assert len(set().union(*(makers for _, makers in epochs))) >= 4
    done = record()["turns"]
    assert [done[number]["steps"] >= 6 for number in "1234"] == [True] * 4
    assert all(done[number]["seconds"] > 0 for number in "1234")


def test_a_variant_that_fails_costs_the_script_no_batch(tmp_path):
    with ordered(tmp_path, Order(Variant(2), STEPS, 9)) as record:
        ids, _ = train(DataLoader(Ids(40, fails_in_workers=True), 2))
    assert ids == list(range(40))
    assert record()["turns"]["1"]["failure"] == "OSError: no handle in this process"


def test_a_variant_that_hangs_is_given_up(tmp_path):
    class Hanging(Ids):
        def __getitem__(self, index):
            time.sleep(0.6 * bool(get_worker_info()))
            return super().__getitem__(index)

    with ordered(tmp_path, Order(Variant(1, 1), STEPS, 9, timeout_s=0.1)) as record:
        ids, _ = train(DataLoader(Hanging(20)))
    assert ids == list(range(20))
    assert "timed out" in record()["turns"]["1"]["failure"]


def test_only_the_loader_that_trains_takes_turns(tmp_path):
    with ordered(tmp_path, Order(Variant(1), STEPS, 8)) as record:
        validation = DataLoader(Ids(30))
        training = DataLoader(Ids(20))
        makers = {int(pid) for _, pid in validation}
        assert len(train(training)[1]) == 2
        makers |= {int(pid) for _, pid in validation}
    assert makers == {os.getpid()}
    file, line = record()["loader"]["lines"][0]
    assert "training = DataLoader" in open(file).readlines()[line - 1]  # noqa: PTH123, SIM115
    assert record()["loader"]["library"] is None


def test_a_later_run_is_timed_from_its_first_training_batch_to_its_last(tmp_path):
    def script():
        loader = DataLoader(Ids(10))
        next(iter(loader))
        return [train(loader) for _ in range(2)]

    (tmp_path / "first").mkdir()
    with ordered(tmp_path / "first") as first:
        script()
    whole = Order(Variant(1, persistent=True), PASSES, 9)
    with ordered(tmp_path, whole, wanted=first()["loader"]["key"]) as record:
        (_, makers), (_, later_makers) = script()
    assert makers == later_makers != {os.getpid()}
    assert (record()["turns"]["1"]["steps"], record()["turns"]["1"]["passes"]) == (20, 2)


def test_a_stream_changes_its_variant_only_between_passes(tmp_path):
    class Stream(IterableDataset):
        def __iter__(self):
            return ((index, os.getpid()) for index in range(30))

    orders = Order(OWN, STEPS, 6), Order(OWN, CEILING, 6), Order(Variant(1), STEPS, 9)
    with ordered(tmp_path, *orders) as record:
        loader = DataLoader(Stream())
        first, second = train(loader), train(loader)
    assert first == (list(range(30)), {os.getpid()})
    assert second[0] == first[0] and second[1] != first[1]
    assert [record()["turns"][number]["steps"] for number in "123"] == [6, 6, 9]


def test_what_workers_would_miss_or_share_is_noted(tmp_path):
    class Curriculum(Ids):
        level = 0.0

        def __getitem__(self, index):
            return index + 0 * int(self.level), 0

    with ordered(tmp_path, *[Order(OWN, STEPS, 6)] * 4) as record, open(__file__) as file:  # noqa: PTH123
        loader = DataLoader(data := Curriculum(14))
        data.file = file
        train(loader)
        assert "changed_in_pass" not in record()
        data.level = 1.0
        train(loader, lambda: setattr(data, "level", data.level + 1))
    assert record()["changed_between"] == record()["changed_in_pass"] == "dataset.level"
    assert "dataset.file is an open file" in record()["loader"]["holds"]


def test_a_handle_that_a_turn_opens_in_the_script_spoils_the_run(tmp_path):
    class Lazy(Ids):
        handle = None

        def __getitem__(self, index):
            self.handle = self.handle or object()
            return super().__getitem__(index)

    with ordered(tmp_path, Order(OWN, STEPS, 6)) as record:
        train(DataLoader(Lazy(20), num_workers=1))
    assert record()["turns"]["1"]["spoils"]
    assert "changed_in_pass" not in record()


def test_pinned_workers_are_seen_and_freed(tmp_path):
    cores = tuple(sorted(os.sched_getaffinity(0)))
    freed = Order(Variant(1, all_cores=True), STEPS, 7, cores=cores)
    with ordered(tmp_path, Order(Variant(1), STEPS, 7), freed) as record:
        train(DataLoader(Ids(20), worker_init_fn=lambda _: os.sched_setaffinity(0, cores[:1])))
    assert [record()["turns"][number]["worker_cores"] for number in "12"] == [1, len(cores)]


def test_the_script_stops_between_two_steps_when_it_is_told(tmp_path):
    steps = []

    def step():
        steps.append(1)
        if len(steps) == 5:
            (tmp_path / turns.END).touch()

    with ordered(tmp_path, Order(OWN, STEPS, 9)), pytest.raises(Stop):
        train(DataLoader(Ids(20)), step)
    assert len(steps) == 5


def test_a_turn_undoes_the_threads_of_the_last():
    def threads():
        sizes = [size for _, size, _ in pools()]
        return sizes, os.getenv("OPENBLAS_NUM_THREADS"), torch.get_num_threads()

    before, surroundings = threads(), Surroundings()
    surroundings.enter(Order(Variant(one_thread=True, torch_threads=3), STEPS, 1))
    assert threads()[::2] == ([], 3)
    surroundings.enter(Order(OWN, STEPS, 1))
    assert threads() == before


def timed(monkeypatch, order, waits, steps):
    """Returns what a Stopwatch reads from these times, on a clock that nothing else moves."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(stopwatch, "time", SimpleNamespace(monotonic=lambda: clock.now))
    watch = stopwatch.Stopwatch(order, len(waits), is_stream=False)
    for number, (wait, step) in enumerate(zip(waits, steps, strict=True)):
        if number:
            watch.asked()
        clock.now += wait
        watch.giving()
        clock.now += step
    return watch.read()


def test_the_start_of_workers_and_their_rounds_do_not_bend_the_rate(monkeypatch):
    waits = [5.0] + [0.36 * (number % 4 == 0) for number in range(1, 19)]
    turn = timed(monkeypatch, Order(Variant(4), STEPS, 19), waits, [0.01] * 19)
    assert turn["step_s"] == pytest.approx(0.1)
    assert turn["seconds"] == pytest.approx(sum(waits) + 0.19)


def test_a_checkpoint_is_kept_apart(monkeypatch):
    turn = timed(monkeypatch, Order(OWN, STEPS, 9), [0.01] * 9, [0.02] * 4 + [3.02] + [0.02] * 4)
    assert (turn["step_s"], turn["pause_s"]) == pytest.approx((0.03, 3))


def test_training_on_a_group_of_batches_is_no_pause(monkeypatch):
    steps = [0.8 * (number % 8 == 2) for number in range(21)]
    turn = timed(monkeypatch, Order(OWN, STEPS, 21, group=8), [0.01] * 21, steps)
    assert (turn["step_s"], turn["pause_s"], turn["seconds"]) == pytest.approx((0.11, 0, 21 * 0.11))


def test_a_script_that_leaves_each_pass_early_is_timed_on_what_it_takes(tmp_path):
    with ordered(tmp_path, *[Order(Variant(1), STEPS, 30)] * 2) as record:
        loader = DataLoader(Ids(50))
        epochs = [train(itertools.islice(loader, 10))[0] for _ in range(3)]
    assert epochs == [list(range(10))] * 3
    assert [record()["turns"][number]["steps"] for number in "12"] == [8, 10]
    assert record()["longest_pass"] == 10


def test_a_fault_in_the_data_reaches_the_script_whichever_turn_it_is(tmp_path):
    class Corrupt(Ids):
        def __getitem__(self, index):
            return 1 // (index - 5), 0

    with ordered(tmp_path, *[Order(Variant(1), STEPS, 9)] * 3) as record:  # noqa: SIM117
        with pytest.raises(ZeroDivisionError):
            train(DataLoader(Corrupt(20)))
    assert list(record()["turns"]) == ["1"]


def test_of_two_loaders_from_one_line_only_one_takes_turns(tmp_path):
    with ordered(tmp_path, *[Order(Variant(1), STEPS, 9)] * 3) as record:
        first, second = (DataLoader(Ids(15)) for _ in range(2))
        for _ in range(3):
            pairs = zip(first, second, strict=True)
            assert train((one[0], other[1]) for one, other in pairs) == (
                [*range(15)],
                {os.getpid()},
            )
    assert [record()["turns"][number]["steps"] for number in "123"] == [9] * 3
    assert "is_rebuilt" not in record()


def test_a_loader_that_is_made_for_each_epoch_takes_turns(tmp_path):
    with ordered(tmp_path, *[Order(Variant(1), STEPS, 9)] * 3) as record:
        assert [train(DataLoader(Ids(15)))[0] for _ in range(3)] == [[*range(15)]] * 3
    assert [record()["turns"][number]["steps"] for number in "123"] == [9] * 3
    assert record()["is_rebuilt"]


@pytest.mark.parametrize("at", [3, 8])
def test_a_pass_within_a_pass_takes_no_batch_from_it(tmp_path, at):
    steps = itertools.count(1)
    with ordered(tmp_path, *[Order(OWN, STEPS, 6)] * 9) as record:
        loader = DataLoader(Ids(20))
        ids, _ = train(loader, lambda: next(steps) == at and list(loader))
    assert ids == list(range(20))
    assert record()["overlaps"]


@pytest.mark.parametrize("reuses", [True, False])
def test_a_batch_that_is_written_over_is_noted(tmp_path, reuses):
    def collate(rows, buffer=torch.zeros(1)):  # noqa: B008
        return (buffer if reuses else buffer.clone()).fill_(rows[0][0]), 0

    with ordered(tmp_path) as record:
        train(DataLoader(Ids(9), collate_fn=collate))
    assert record().get("overwrites", False) == reuses


@pytest.mark.parametrize("counts_first", [True, False])
def test_a_stream_that_counts_its_epochs_is_noted_in_the_first(tmp_path, counts_first):
    class Stream(IterableDataset):
        epoch = 0

        def __iter__(self):
            self.epoch += counts_first
            yield from ((index + self.epoch, 0) for index in range(20))
            self.epoch += not counts_first

    with ordered(tmp_path, Order(OWN, STEPS, 6)) as record:
        train(DataLoader(Stream()))
    assert record()["changed_in_pass"] == "dataset.epoch"


@pytest.mark.parametrize(("workers", "is_odd"), [(0, False), (1, True)])
def test_another_loader_from_the_same_line_is_noted(tmp_path, workers, is_odd):
    with ordered(tmp_path) as record:
        both = [DataLoader(Ids(n), num_workers=count) for n, count in ((9, 0), (5, workers))]
        train(both[0])
    assert (record()["has_twin"], record().get("has_odd_twin", False)) == (True, is_odd)


def test_a_subclass_and_a_dataset_that_reads_on_are_described(tmp_path):
    class Own(DataLoader):
        def __init__(self, rows, *, pin_memory=False):
            super().__init__(rows)

    (data := Ids(9)).rows = itertools.count()
    with ordered(tmp_path) as record:
        train(Own(data))
    loader = record()["loader"]
    assert (loader["places"], loader["iterator"]) == (["rows"], "dataset.rows")
    assert {"num_workers", "pin_memory"} & set(loader["refuses"]) == {"num_workers"}
    assert "has_twin" not in record()
