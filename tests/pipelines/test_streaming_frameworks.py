"""tf.data and DALI read shards block by block, and each sample is the right one."""

import gc
import io
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shards
from reference_checks import assert_reference, read
from small import textured

import feedbench as fb
from feedbench.commands.cache import scenarios
from feedbench.commands.compare.checks import ids, values
from feedbench.data.encoded import EncodedSource
from feedbench.jobs import fork_server
from feedbench.pipelines._specs import parse
from feedbench.workloads import evaluation
from feedbench.workloads.workload import resized

COUNT, SHARDS = 83, 9
UNCACHED, CACHED = ["datasets", "dali"], ["datasets_memory", "datasets_disk"]
SMALL = ":shuffle_buffer=12:requests=1"


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return fb.workload("alexnet", shards.write_tars(tmp_path_factory.mktemp("tars"), COUNT, 10), 4)


def loader_threads():
    return {each for each in threading.enumerate() if each.name.startswith("feedbench-")}


def all_end(threads):
    for _ in range(100):
        if not threads & loader_threads():
            return True
        gc.collect()
        time.sleep(0.05)
    return False


@pytest.fixture
def remote(local):
    before = loader_threads()
    yield shards.counted(local)
    all_end(loader_threads() - before)  # or DALI's reads ahead would count in the next test


@pytest.fixture(scope="module")
def unusual(odd_photos):
    """Images that each framework must either decode as Pillow does, or hand to it."""

    def saved(image, *arguments, **options):
        image.save(file := io.BytesIO(), *arguments, **options)
        return file.getvalue()

    image, other = textured(1, 60, 50), textured(2, 60, 50)
    jpeg = saved(image, "JPEG")
    return [
        *(path.read_bytes() for path in sorted(odd_photos.glob("*/*"))),
        *(jpeg, jpeg + b"trailing", jpeg[:-2] + bytes(20), jpeg[:20] + b"stray" + jpeg[20:]),
        *(
            jpeg.replace(marker, stray + marker, 1)
            for marker in (b"\xff\xc0", b"\xff\xda", b"\xff\xd9")  # the frame, scan and end
            for stray in (b"stray", b"\xff\xff", b"\xff\x00")
        ),
        saved(image, "JPEG", progressive=True),
        saved(image, "MPO", save_all=True, append_images=[other]),
        saved(image, "PNG", save_all=True, append_images=[other]),
        saved(image, "PNG", transparency=image.getpixel((9, 9))),
        saved(image.convert("L"), "PNG", transparency=image.convert("L").getpixel((9, 9))),
        saved(image.convert("1"), "PNG"),
    ]


def write_tfrecords(folder, images, in_a_shard):
    import tensorflow as tf

    for start in range(0, len(images), in_a_shard):
        with tf.io.TFRecordWriter(f"{folder}/train-{start:03}.tfrecord") as writer:
            for number, image in enumerate(images[start : start + in_a_shard], start):
                features = (example := tf.train.Example()).features.feature
                features["image/encoded"].bytes_list.value.append(image)
                features["label"].int64_list.value.append(number % 5)
                writer.write(example.SerializeToString())
    return folder


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """A record in the middle of a shard is damaged, and the others are tiled."""
    folder = write_tfrecords(tmp_path_factory.mktemp("records"), [*map(shards.jpeg, range(50))], 10)
    shard = folder / "train-010.tfrecord"
    shard.write_bytes(shard.read_bytes().replace(shards.jpeg(14), shards.jpeg(14)[::-1]))
    work = fb.workload("alexnet", folder, 4, skip_bad=True)
    assert len(work) == 49
    return resized(work, COUNT)


def epochs_of(batches, steps):
    return [
        [each["id"] for each in batches[at : at + steps]] for at in range(0, len(batches), steps)
    ]


@pytest.mark.parametrize("name", UNCACHED)
def test_a_stream_delivers_the_reference_and_reads_each_block_about_once(name, remote, local):
    pipeline = parse(name + SMALL).load()(remote, rank=1, world=2, first_epoch=3, epochs=2)
    assert not shards.READS.value
    batches, steps = read(pipeline), remote.steps_per_epoch(2)
    # A rank has half of the blocks, and DALI goes on into the next pass.
    assert shards.READS.value <= 2 * (SHARDS // 2 + 2) + 6 * (name == "dali")
    assert len(batches) == 2 * steps
    assert_reference(local, batches, 3, steps)
    for first_epoch in (5, 7):
        assert_reference(local, read(pipeline, most=2), first_epoch, steps)


@pytest.mark.parametrize("name", CACHED)
def test_a_cache_fills_from_its_ranks_blocks_and_ends_the_reads(name, remote, local):
    ranks = [parse(name + SMALL).load()(remote, rank=rank, world=2) for rank in range(2)]
    shards.READS.value, steps = 0, remote.steps_per_epoch(2)
    first = [read(each) for each in ranks]
    assert SHARDS <= (filled := shards.READS.value) <= SHARDS + 1
    second = [read(each) for each in ranks]
    assert shards.READS.value == filled
    for epoch, shares in enumerate((first, second)):
        assert_reference(local, shares[1], epoch, steps)
        assert not ids.coverage_problems(epochs_of(shares[0] + shares[1], 2 * steps), COUNT, 8)


@pytest.mark.parametrize("name", [*UNCACHED, "datasets_memory"])
@pytest.mark.parametrize("keywords", [{"evaluate": True}, {"shuffle": False}], ids=str)
def test_an_unshuffled_pass_reads_by_blocks(name, keywords, remote, local):
    pipeline = parse(name + SMALL).load()(remote, **keywords)
    shards.READS.value = 0
    batches = read(pipeline)
    assert shards.READS.value <= SHARDS + 6 * (name == "dali")
    work, count = (evaluation.of(local), COUNT) if "evaluate" in keywords else (local, 80)
    assert np.concatenate([each["id"] for each in batches]).tolist() == [*range(count)]
    assert not any(values.content_problem(work, batch, 0)[0] for batch in batches[::5])


def test_tf_data_streams_tfrecords_with_no_python(records, monkeypatch):
    for method in ("header", "holding"):
        monkeypatch.setattr(EncodedSource, method, None)
    monkeypatch.setattr(type(records.source), "fetch", None)
    build, steps = parse("datasets:shuffle_buffer=2").load(), records.steps_per_epoch(2)
    ranks = [read(build(records, rank=rank, world=2, first_epoch=1, epochs=3)) for rank in (0, 1)]
    monkeypatch.undo()
    assert_reference(records, ranks[1], 1, steps)
    epochs = [
        own + others for own, others in zip(*(epochs_of(r, steps) for r in ranks), strict=True)
    ]
    assert len(epochs) == 3 and not ids.coverage_problems(epochs, COUNT, 8)
    assert len({frozenset(np.concatenate(each[:steps]).tolist()) for each in epochs}) == 3
    assert np.median([np.ptp(batch) for batch in epochs[0]]) < 10


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("datasets_disk:shuffle_buffer=9", {}),
        ("datasets:shuffle_buffer=9", {"shuffle": False, "world": 2, "rank": 1}),
        ("datasets:requests=3", {}),
    ],
    ids=str,
)
def test_every_other_way_through_tfrecords_is_right(name, keywords, records):
    batches = read(parse(name).load()(records, epochs=2, **keywords))
    assert_reference(records, batches[::5], 0, len(batches) // 10)


@pytest.mark.parametrize("name", UNCACHED)
def test_files_on_a_slow_mount_can_be_read_ahead(name, photos):
    work = fb.workload("alexnet", photos, 4)
    assert_reference(work, read(parse(f"{name}:requests=8").load()(work), most=2), 0, 6)


@pytest.mark.parametrize("name", [*UNCACHED, "datasets_memory", "dali:shuffle_buffer=0"])
def test_any_image_in_parquet_is_the_reference(name, unusual, tmp_path):
    table = pa.table({"image": unusual, "label": np.arange(len(unusual)) % 3})
    pq.write_table(table, tmp_path / "train.parquet", row_group_size=6)
    work = fb.workload("resnet50", tmp_path, 5)
    assert_reference(work, read(parse(name).load()(work)), 0, len(unusual) // 5)


@pytest.mark.parametrize("name", UNCACHED)
def test_a_remote_source_that_is_not_streamed_has_no_header_read(name, remote, local):
    pipeline = parse(f"{name}:shuffle_buffer=0:requests=2").load()(remote)
    assert not shards.READS.value
    assert_reference(local, read(pipeline, most=2), 0, 20)


@pytest.mark.parametrize("name", UNCACHED)
def test_an_image_that_is_cut_short_is_named(name, tmp_path):
    images = [shards.jpeg(0), shards.jpeg(1)[:100]]
    pq.write_table(pa.table({"image": images, "label": [0, 1]}), tmp_path / "train.parquet")
    with pytest.raises(Exception, match=r"row 2 of .*train\.parquet"):
        read(parse(name).load()(fb.workload("alexnet", tmp_path, 2)))


@pytest.mark.parametrize("name", UNCACHED)
def test_a_failed_read_is_told_in_its_own_words(name, remote, monkeypatch):
    message = f"The object é has changed. {'Run the command again. ' * 20}That is all."

    def refuse(*_):
        raise fb.FeedbenchError(message)

    monkeypatch.setattr(shards.CountedFile, "read", refuse)
    with pytest.raises(Exception, match="The object é has changed") as raised:
        read(parse(name).load()(remote))
    assert "Traceback" not in str(raised.value)
    assert fork_server._cause(raised.value) == message  # as `compare` shows it


def test_dali_gives_no_pass_that_is_out_of_line_after_a_failed_read(remote, monkeypatch):
    pipeline = fb.pipelines.dali(remote)
    with monkeypatch.context() as failing, pytest.raises(TypeError):
        failing.setattr(shards.CountedFile, "read", None)
        read(pipeline)
    with pytest.raises(fb.FeedbenchError, match="Build it again"):
        read(pipeline)


@pytest.mark.parametrize("name", [*UNCACHED, "datasets_disk"])
def test_a_pass_that_is_left_early_leaves_no_threads(name, remote, monkeypatch):
    before, threads, plain_read = loader_threads(), set(), shards.CountedFile.read

    def noting_read(*arguments):  # since a quick stream may have ended by the first batch
        threads.update(loader_threads() - before)
        return plain_read(*arguments)

    monkeypatch.setattr(shards.CountedFile, "read", noting_read)
    batches = iter(parse(name + SMALL).load()(replace(remote, seed=7)))
    next(batches)
    assert threads
    del batches
    assert all_end(threads | (loader_threads() - before))


LEAVES_EARLY = """
import atexit, sys, time
import feedbench as fb
from feedbench.cache import tf_stages
from feedbench.data.storage.file import File
from feedbench.pipelines import _thread_pool

atexit.register(_thread_pool._stop_all)  # as in a program that imports `cached` before `pipelines`
read = File.read
File.read = lambda *arguments: time.sleep(0.2) or read(*arguments)
work = fb.workload("alexnet", sys.argv[1], 4)
batches = iter(fb.pipelines.datasets(work, shuffle_buffer=1, requests=1, prefetch=99, epochs=9))
next(batches)
"""


def test_a_program_that_ends_in_a_pass_exits(local, warm_python, tmp_path):
    (tmp_path / "early.py").write_text(LEAVES_EARLY)
    command = [*warm_python("tensorflow"), tmp_path / "early.py", local.source.origin]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ran.returncode == 0 and "Traceback" not in ran.stderr, ran.stderr


STALLS = """
import signal, sys, threading
import feedbench as fb
from feedbench.data.storage.file import File

def stall(*_):
    if first.acquire(blocking=False):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    threading.Event().wait()

signal.signal(signal.SIGINT, signal.default_int_handler)
batches = fb.pipelines.dali(fb.workload("alexnet", sys.argv[1], 4), shuffle_buffer=1)
File.read, first = stall, threading.Lock()
next(batches)
"""


def test_ctrl_c_ends_a_program_whose_dali_waits_on_a_stalled_read(local):
    command = [sys.executable, "-c", STALLS, local.source.origin]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ran.returncode == -signal.SIGINT, ran.stderr


def test_a_scenario_reads_by_blocks_too(remote, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert len(read(scenarios.spec_of("healthy", remote).load()(remote, epochs=2))) == 40
    assert shards.READS.value == SHARDS


def test_a_service_says_what_it_cannot_stream(records, remote):
    with pytest.raises(fb.FeedbenchError, match="Leave out shuffle_buffer and requests"):
        fb.pipelines.datasets_service(records, shuffle_buffer=8)
    assert parse("datasets_service").misfit(remote) is None
