"""Shards are read block by block through a shuffle buffer, and each sample is the right one."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import shards
from columnar_files import parquet_images
from hypothesis import given
from hypothesis import strategies as st
from reference_checks import assert_reference, read

import feedbench as fb
from feedbench.commands.compare.checks import ids
from feedbench.commands.compare.screen import Screen
from feedbench.data import blocks
from feedbench.data.columnar.row_groups import RowGroup
from feedbench.data.found import Bad, BadSample
from feedbench.data.storage import in_flight
from feedbench.pipelines import _thread_pool
from feedbench.pipelines._read_ahead import Reader, fetched
from feedbench.pipelines._schedule import Schedule
from feedbench.pipelines._specs import parse
from feedbench.pipelines._streaming import order
from feedbench.pipelines._streaming.settings import Streaming
from feedbench.workloads.workload import resized

COUNT, IN_A_SHARD, SHARDS = 123, 10, 13
STREAMING = ["fast", "fast_cached", "feed_dict", "dataloader:workers=2", "torchvision:workers=2"]


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return fb.workload("alexnet", shards.write_tars(tmp_path_factory.mktemp("tars"), COUNT, 10), 4)


@pytest.fixture
def remote(local):
    return shards.counted(local)


def plain_buffer(arriving, size, random):
    size = min(size, len(arriving))
    held, slots = list(arriving[:size]), random.integers(size, size=len(arriving) - size)
    for slot, new in zip(slots, arriving[size:], strict=True):
        yield held[slot]
        held[slot] = new
    yield from (held[slot] for slot in random.permutation(size))


@given(st.integers(1, 60), st.integers(1, 70), st.integers(0, 99))
def test_the_order_is_that_of_a_plain_shuffle_buffer(count, size, seed):
    arriving = np.arange(count) * 3
    expected = plain_buffer(arriving, size, np.random.default_rng(seed))
    assert order.through_buffer(arriving, size, np.random.default_rng(seed)).tolist() == [*expected]


@given(st.integers(1, 5), st.integers(1, 9), st.integers(1, 200), st.integers(0, 9))
def test_ranks_and_workers_share_out_an_epoch(local, world, lanes, buffer, epoch):
    shares = [order.batch_ids(local, epoch, rank, world, lanes, buffer) for rank in range(world)]
    assert {each.shape for each in shares} == {(local.steps_per_epoch(world), 4)}
    assert not ids.coverage_problems([np.concatenate(shares, axis=1)], COUNT, 4 * world)


def test_no_sample_is_left_out_of_every_epoch(local):
    one_block = resized(replace(local, batch_size=7), IN_A_SHARD)
    assert not one_block.source.blocks.any()
    seen = {row for epoch in range(9) for row in order.batch_ids(one_block, epoch, 0, 1, 1, 2)[0]}
    assert seen == {*range(IN_A_SHARD)}


def test_a_small_buffer_mixes_worse(local):
    def mixing(buffer):
        return ids.mixing([order.batch_ids(local, epoch, 0, 1, 1, buffer) for epoch in range(4)])

    assert mixing(1) < mixing(6) < mixing(COUNT)
    assert mixing(1) < ids.MIXING_FLOOR < mixing(COUNT)


@pytest.mark.parametrize("name", STREAMING)
def test_a_stream_delivers_the_reference_and_reads_each_block_about_once(name, remote, local):
    build, steps = parse(f"{name}:shuffle_buffer=24").load(), remote.steps_per_epoch(2)
    batches = read(build(remote, rank=1, world=2, first_epoch=3, epochs=2))
    assert len(batches) == 2 * steps
    assert_reference(local, batches, 3, steps)
    # A rank has half of the blocks, and shares those at the ends of its lanes.
    assert shards.READS.value <= 2 * (SHARDS // 2 + 4)


def test_workers_go_on_rightly_after_a_break(remote, local):
    loader, steps = fb.pipelines.dataloader(remote, workers=2), remote.steps_per_epoch()
    assert_reference(local, read(loader, most=3), 0, steps)
    batches = read(loader)
    assert_reference(local, batches[::5], 1, steps)
    assert not ids.coverage_problems([[batch["id"] for batch in batches]], COUNT, 4)


def test_a_reader_serves_steps_in_any_order(remote):
    schedule = Schedule(remote, 0, 1, True, 0, 2)
    reader, steps = Reader(schedule), list(schedule)
    for step in (steps[at] for at in (5, 6, 2, 2, 40, 29, 30)):
        source = reader.work_for(step).source
        assert [source.encoded(row).contents for row in step.ids] == [*map(shards.jpeg, step.ids)]


def test_only_the_buffer_and_the_reads_in_flight_are_held(remote):
    batches = order.batch_ids(remote, 0, 0, 1, 1, 20)
    next(stream := fetched(remote.source, [batches], Streaming(20, 1)))
    stream.close()
    assert 2 <= shards.READS.value <= 5


def test_so_many_requests_are_in_flight_at_once(remote, monkeypatch):
    together, read_alone = threading.Barrier(6, timeout=20), shards.CountedFile.read

    def read_together(*arguments):
        together.wait()
        return read_alone(*arguments)

    monkeypatch.setattr(shards.CountedFile, "read", read_together)
    assert len(read(fb.pipelines.fast(remote, shuffle_buffer=0, requests=6))) == 30
    assert shards.READS.value == 120


def test_a_cache_ends_the_reads(remote, local, tmp_path):
    even = resized(remote, 120)
    loader = fb.pipelines.fast_cached(even, directory=tmp_path)
    read(loader)
    shards.READS.value = 0
    batches = read(loader)
    assert not shards.READS.value
    assert_reference(even, batches[:3], 1, 30)


def test_evaluation_gives_each_rank_its_own_blocks(remote):
    ranks = [read(fb.pipelines.fast(remote, rank=n, world=3, evaluate=True)) for n in range(3)]
    assert sorted(row for each in ranks for batch in each for row in batch["id"]) == [*range(COUNT)]
    assert shards.READS.value <= SHARDS + 2


def test_records_on_a_disk_are_read_at_random_unless_asked(local):
    first = next(iter(fb.pipelines.fast(local)))
    assert first["id"].tolist() == local.batch_ids(0)[0].tolist()
    streamed = next(iter(fb.pipelines.fast(local, shuffle_buffer=1)))
    assert np.ptp(streamed["id"]) < IN_A_SHARD


def test_a_failed_read_ends_the_pass_with_its_own_error(remote, monkeypatch):
    def refuse(*_):
        raise fb.FeedbenchError("The object has changed.")

    monkeypatch.setattr(shards.CountedFile, "read", refuse)
    with pytest.raises(fb.FeedbenchError, match="The object has changed"):
        next(iter(fb.pipelines.fast(remote)))


def test_settings_that_do_not_apply_are_refused(photos, digits):
    with pytest.raises(fb.FeedbenchError, match="shuffle_buffer is for images in shards"):
        fb.pipelines.fast(fb.workload("alexnet", photos, 4), shuffle_buffer=100)
    assert "requests is for encoded" in parse("fast:requests=4").misfit(fb.workload("fcn5", digits))


def test_files_on_a_slow_mount_can_be_read_ahead(photos):
    work = fb.workload("alexnet", photos, 4)
    assert_reference(work, list(islice(fb.pipelines.fast(work, requests=8), 3)), 0, 6)


def test_a_subset_is_whole_blocks_from_all_through_the_source(remote):
    part = Screen().sized(remote, 30).source
    assert np.diff(blocks.edges(part.blocks)).tolist() == [10, 10, 10]
    assert {*part.labels} == {0, 1, 3} and shards.READS.value == 3
    assert len(blocks.edges(resized(remote, 16, pieces=8).source.blocks)) - 1 == 8


def test_a_bad_sample_in_a_subset_is_replaced_from_the_next_block(tmp_path):
    work = fb.workload("alexnet", shards.write_tars(tmp_path, 40, 10), 4)
    with open(work.source.sample(2).path, "r+b") as shard:  # noqa: PTH123
        shard.seek(work.source.sample(2).offset)
        shard.write(bytes(50))
    part = (screen := Screen()).sized(replace(work, skips_bad=True), 20).source
    assert [*screen.bad] == [2]
    assert sorted(np.diff(blocks.edges(part.blocks))) == [1, 9, 10]


def test_a_damaged_block_is_read_once_for_all_its_samples(tmp_path, monkeypatch):
    parquet_images(tmp_path, shards=1, rows=24, group=8)
    reads, column = [], RowGroup.column

    def damaged(group, name):
        reads.append(group.number)
        if group.number == 1:
            raise BadSample.of(Bad("a row group", "it is damaged"))
        return column(group, name)

    monkeypatch.setattr(RowGroup, "column", damaged)
    bad = fb.workload("alexnet", tmp_path, 4, skip_bad=True).source.found.bad
    assert [(each.where.split()[1], each.cause) for each in bad] == [
        (str(row), "it is damaged") for row in range(9, 17)
    ]
    assert sorted(reads) == [0, 1, 2]


@pytest.fixture
def stalled(monkeypatch):
    """Stalls every read. It gives an event for a read's beginning, and one for any read's end."""
    begun, over, ended = threading.Event(), threading.Event(), threading.Event()

    def stall(*_):
        begun.set()
        over.wait(30)
        ended.set()
        raise fb.FeedbenchError("The read timed out.")

    monkeypatch.setattr(shards.CountedFile, "read", stall)
    yield begun, ended
    over.set()


def test_the_end_of_python_wakes_a_thread_that_waits_for_a_read(remote, stalled, monkeypatch):
    monkeypatch.setattr(in_flight, "_LAST_TASK_S", 0)
    monkeypatch.setattr(_thread_pool, "_pools", set())  # or other tests' would be stopped too
    with ThreadPoolExecutor(1) as other:
        waiting = other.submit(next, fetched(remote.source, [[np.arange(4)]], Streaming(4, 1)))
        assert stalled[0].wait(30)
        _thread_pool._stop_all()
        assert "Python is ending" in str(waiting.exception())
    assert not stalled[1].is_set()


def test_ctrl_c_does_not_wait_for_a_stalled_read(remote, stalled):
    def interrupt():
        if stalled[0].wait(30):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt).start()
        remote.reference([0], 0)
    signal.signal(signal.SIGINT, before)
    assert not stalled[1].is_set()
