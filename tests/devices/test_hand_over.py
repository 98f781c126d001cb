"""Which pipelines have their next batch fetched during the step, and that every loop does it."""

import threading

import numpy as np
import pytest
import warm
from faults import wait_until
from small import slim

import feedbench as fb
from feedbench.devices.ahead import placed_ahead
from feedbench.devices.handover import HandedOver, Handover
from feedbench.pipelines._prefetching import prefetches
from feedbench.pipelines._specs import DEFAULT, parse

OWN_BUILDER = """
import threading

import feedbench as fb
from torch.utils.data import DataLoader


class Noting(DataLoader):
    def __iter__(self):
        return map(self.noted, super().__iter__())

    def noted(self, batch):
        with open(self.notes, "a") as notes:
            print(threading.current_thread() is threading.main_thread(), file=notes)
        return batch


def build(work, notes, workers, **keywords):
    loader = fb.pipelines.dataloader(work, workers=workers, **keywords)
    loader.__class__, loader.notes = Noting, notes
    return loader
"""


@pytest.mark.parametrize(
    "label", [*DEFAULT, "feed_dict:prefetch=2", "dataloader:workers=0", "dataloader:workers=1"]
)
def test_every_stock_pipeline_prefetches_unless_it_is_written_not_to(label, digits, photos):
    spec, work = parse(label), fb.workload("fcn5", digits, 8)
    pipeline = spec.load()(fb.workload("alexnet", photos, 2) if spec.misfit(work) else work)
    assert prefetches(pipeline) == (label not in ("feed_dict", "dataloader:workers=0"))


def test_a_users_pipeline_is_judged_by_what_it_is():
    import tensorflow as tf
    from torch.utils.data import DataLoader

    untuned, plain = tf.data.Options(), tf.data.Dataset.range(9)
    untuned.autotune.enabled = False
    numbers = plain.with_options(untuned)
    ahead = [
        plain,
        numbers.prefetch(1).repeat(2),
        numbers.map(abs, 2),
        DataLoader([], None, num_workers=1),
    ]
    in_line = [numbers, numbers.prefetch(1).map(abs), DataLoader([], None), iter(plain), [1, 2]]
    assert [*map(prefetches, ahead + in_line)] == [True] * 4 + [False] * 5


@pytest.mark.usefixtures("warm_python")
@pytest.mark.parametrize(
    ("options", "is_ahead"),
    [({"step_ms": 2}, True), ({"device": "cpu"}, True), ({"step_ms": 0}, False)],
)
def test_the_timed_loop_takes_prefetched_batches_in_a_thread(options, is_ahead, digits, tmp_path):
    (file := tmp_path / "own.py").write_text(OWN_BUILDER)
    names = [f"{file}:build:workers={n}:notes={tmp_path}/{n}" for n in (0, 1)]
    work = slim(fb.workload("fcn5", digits, 8))
    with warm.servers(unnamed="torch"):
        rows = fb.compare(work, names, repeats=1, epochs=1, **options).rows
    assert [(row.status, row.prefetches) for row in rows[:2]] == [("ok", False), ("ok", True)]
    in_the_loop = [set((tmp_path / f"{n}").read_text().split()[-50:]) for n in (0, 1)]
    assert in_the_loop == [{"True"}, {str(not is_ahead)}]


@pytest.mark.parametrize("workers", [0, 1])
def test_measure_follows_the_same_rule(workers):
    from torch.utils.data import DataLoader

    threads = set()

    class Noting(DataLoader):
        def __iter__(self):
            return (threads.add(threading.current_thread()) or b for b in super().__iter__())

    measured = fb.measure(Noting(np.zeros((8, 3)), 2, num_workers=workers), step_ms=1, epochs=2)
    assert measured.steps == 7 and (threading.current_thread() in threads) == (workers == 0)


def test_the_next_batch_is_placed_while_this_one_is_in_use():
    placed = []

    def source():
        yield from (0, 1)
        raise ValueError("the disk is gone")

    batches = placed_ahead(source(), lambda n: placed.append(threading.current_thread()) or -n)
    assert next(batches) == 0
    wait_until(lambda: len(placed) == 2, seconds=30)
    assert threading.current_thread() not in placed and next(batches) == -1
    with pytest.raises(ValueError, match="the disk is gone"):
        next(batches)


def test_it_holds_one_batch_and_its_thread_ends_with_it():
    source, before = iter(range(9)), set(threading.enumerate())
    batches = placed_ahead(source)
    assert [next(batches), next(batches)] == [0, 1]
    batches.close()
    assert next(source) == 3 and set(threading.enumerate()) <= before


def test_a_pipeline_that_is_handed_over_starts_in_the_loops_own_thread():
    class Loader:
        def __iter__(self):
            return iter([{"id": threading.current_thread()}])

    (batch,) = placed_ahead(HandedOver(Loader(), Handover("torch")), dict)
    assert batch["id"] is threading.current_thread()
