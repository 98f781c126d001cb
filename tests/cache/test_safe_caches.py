"""feedbench's disk caches are right or absent, whatever happens to them."""

import gc
import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from paths import CACHES, SUPPORT
from reference_checks import assert_reference, read
from typer.testing import CliRunner

import feedbench as fb
from feedbench.cache import size
from feedbench.cache.entry import Entry
from feedbench.cache.store import Store
from feedbench.cli import app
from feedbench.data.readers import idx
from feedbench.machine import memory
from feedbench.workloads import recipe
from feedbench.workloads.workload import resized

FILL = SUPPORT / "fill_cache.py"
FORMAT_1 = CACHES / "format-1"


@pytest.fixture
def work(clips):
    return fb.workload("speech", clips, batch_size=2)


def checked_pass(work, directory, **keywords):
    dataset = fb.pipelines.datasets_disk(work, directory=directory, **keywords)
    steps = work.steps_per_epoch(keywords.get("world", 1))
    batches = read(dataset)
    assert len(batches) == steps
    assert_reference(work, batches, 0, steps)
    return dataset


def states(directory):
    return [entry.state for entry in Store.at(directory).entries()]


def data_file(directory):
    (file,) = directory.glob("*/*/cache.data-*")
    return file


@pytest.fixture
def filler(warm_python):
    return lambda clips, directory, largest_file=0: subprocess.Popen(
        [*warm_python("tensorflow"), FILL, clips, directory, str(largest_file)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def command(*arguments):
    return CliRunner().invoke(app, ["cache", *map(str, arguments)])


def test_a_later_run_reuses_the_cache_with_fresh_draws(work, tmp_path):
    checked_pass(work, tmp_path)
    written = data_file(tmp_path).stat()
    later = fb.pipelines.datasets_disk(work, directory=tmp_path, first_epoch=5, threads=1)
    assert_reference(work, read(later), 5, work.steps_per_epoch())
    assert data_file(tmp_path).stat().st_mtime_ns == written.st_mtime_ns


def test_a_changed_file_gets_no_old_samples_even_with_its_size_and_date_kept(clips, tmp_path):
    copy = shutil.copytree(clips, tmp_path / "data")
    checked_pass(fb.workload("speech", copy, 3), tmp_path)
    clip = copy / "clips" / "generated-0020.wav"
    before, (wave, rate) = clip.stat(), soundfile.read(clip)
    soundfile.write(clip, wave / 4, rate)
    os.utime(clip, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert clip.stat().st_size == before.st_size
    gc.collect()  # so that the old cache is no longer in use
    checked_pass(fb.workload("speech", copy, 3), tmp_path)
    assert states(tmp_path) == ["complete"]


def test_a_changed_array_recipe_or_shard_gets_a_cache_of_its_own(work, digits, tmp_path):
    rows = fb.workload("fcn5", digits, 8)
    floor = (recipe.DecodeAudio(), recipe.Mfcc(26, 512, 320, floor=1e-2))
    for each in (
        work,
        replace(work, recipe=replace(work.recipe, before_cache=floor)),
        rows,
        replace(rows, batch_size=5),
        replace(rows, source=replace(rows.source, array=255 - rows.source.array)),
    ):
        checked_pass(each, tmp_path)
    for rank in (0, 1):
        checked_pass(work, tmp_path, rank=rank, world=2)
    rows.source.array[:] = 0
    checked_pass(rows, tmp_path)
    assert states(tmp_path) == ["complete"] * 8


def flip_a_byte(file):
    contents = bytearray(file.read_bytes())
    contents[len(contents) // 2] ^= 0xFF
    file.write_bytes(contents)


DAMAGE = {
    "truncated data": lambda data: os.truncate(data, 1000),
    "truncated index": lambda data: os.truncate(data.with_name("cache.index"), 100),
    "no data": lambda data: data.unlink(),
    "a flipped byte": flip_a_byte,
    "a truncated seal": lambda data: os.truncate(data.with_name("complete.json"), 10),
    "no seal": lambda data: data.with_name("complete.json").unlink(),
}


@pytest.mark.filterwarnings("ignore:A pass ended")
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_cache_is_rebuilt_for_the_next_epoch(damage, digits, tmp_path):
    work = fb.workload("fcn5", digits, 8)
    dataset = checked_pass(work, tmp_path)
    damaged = data_file(tmp_path)
    damage(damaged)
    assert_reference(work, read(dataset), 1, work.steps_per_epoch())
    assert states(tmp_path) == ["complete"] and not damaged.parent.exists()


def test_a_cache_that_is_truncated_while_it_is_read_raises(tmp_path):
    import tensorflow as tf

    rows = tf.data.Dataset.range(40).map(lambda n: tf.fill([2**17], n))
    dataset = fb.cached(rows, files=[], directory=tmp_path)
    assert len(list(dataset)) == 40
    reading = iter(dataset)
    next(reading)
    os.truncate(data_file(tmp_path), 1000)
    with pytest.raises(tf.errors.OpError):
        list(reading)
    assert [int(row[0]) for row in dataset] == list(range(40))


def test_a_pass_cut_short_warns_and_leaves_no_cache(work, tmp_path):
    dataset = fb.pipelines.datasets_disk(work, directory=tmp_path, shuffle=False)
    read(dataset, most=1)
    assert states(tmp_path) == ["unfinished"]
    with pytest.warns(RuntimeWarning, match="A pass ended before the cache was complete"):
        assert_reference(work, read(dataset), 1, work.steps_per_epoch())
    assert states(tmp_path) == ["complete"]


def test_two_runs_at_once_one_of_them_killed(work, clips, filler, tmp_path):
    survivor, victim = filler(clips, tmp_path), filler(clips, tmp_path)
    try:
        assert [each.stdout.readline() for each in (survivor, victim)] == ["filling\n"] * 2
        assert states(tmp_path) == ["unfinished"] * 2
        assert command("clear", "--directory", tmp_path).stdout.count("a running process") == 2
    finally:
        victim.kill()
        victim.communicate()
    checked_pass(work, tmp_path, shuffle=False)
    assert sorted(states(tmp_path)) == ["complete", "unfinished"]
    assert survivor.communicate("\n", timeout=120)[0] == "done 50\n"
    assert states(tmp_path) == ["complete"] * 2
    checked_pass(work, tmp_path, shuffle=False)
    assert states(tmp_path) == ["complete"]


@pytest.mark.parametrize(
    "left",
    [
        [],
        ["lock"],
        ["lock", "cache_0.lockfile", "cache_0.index", "cache_0.data-00000-of-00001"],
        ["lock", "cache_0.lockfile", "cache.data-00000-of-00001", "cache.index"],
        ["lock", "cache.data-00000-of-00001", "cache.index", "complete.json.partial"],
    ],
)
def test_what_a_kill_leaves_at_any_stage_is_cleared_and_never_read(left, digits, tmp_path):
    work = fb.workload("fcn5", digits, 8)
    (first := tmp_path / "first").mkdir()
    checked_pass(work, first)
    (store := Store.at(tmp_path)).root.mkdir()
    killed = Entry.create(store.root, Store.at(first).entries()[0].key, "killed")
    for name in left:
        (killed.folder / name).write_bytes(b"half of something")
    checked_pass(work, tmp_path)
    assert states(tmp_path) == ["complete"] and not killed.folder.exists()


def test_a_disk_that_fills_up_is_an_error_and_leaves_no_cache(work, clips, filler, tmp_path):
    cramped = filler(clips, tmp_path, largest_file=20_000)
    output, errors = cramped.communicate("\n", timeout=120)
    assert cramped.returncode == 1 and "done" not in output
    assert "File too large" in errors and str(tmp_path) in errors
    assert states(tmp_path) == ["unfinished"]
    checked_pass(work, tmp_path, shuffle=False)
    assert states(tmp_path) == ["complete"]


def test_a_disk_cache_that_cannot_fit_is_refused(photos, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(fb.FeedbenchError, match=r"about 4\.92 MB, and 1 MB is free"):
        fb.pipelines.datasets_disk(fb.workload("alexnet", photos, 2), directory=tmp_path)


def test_a_memory_cache_that_cannot_fit_is_refused(photos):
    samples = 2 * memory.room().limit // 256**2 // 3
    work = resized(fb.workload("alexnet", photos), samples)
    with pytest.raises(fb.FeedbenchError, match=r"about [\d.]+ [GT]B, and .* is free of this"):
        fb.pipelines.datasets_memory(work)


def test_a_sample_predicts_the_size_of_clips_sorted_by_length(clips, tmp_path, monkeypatch):
    monkeypatch.setattr(size, "SAMPLED", 8)
    work = fb.workload("speech", clips, batch_size=2)
    predicted = size.predict(work)
    assert len(work.source._headers) == predicted.sampled == 8
    checked_pass(work, tmp_path)
    assert predicted.disk_bytes == pytest.approx(Store.at(tmp_path).entries()[0].bytes, rel=0.05)
    assert predicted.source_bytes == pytest.approx(work.source.stored_bytes(), rel=0.05)


def small_workload(folder):
    idx.write(folder / "images-idx3-ubyte", np.arange(8 * 4).reshape(8, 2, 2))
    idx.write(folder / "labels-idx1-ubyte", np.arange(8))
    return fb.workload("fcn5", folder, batch_size=2)


def test_a_cache_of_format_1_is_still_read(tmp_path):
    directory = shutil.copytree(FORMAT_1, tmp_path / "kept", copy_function=shutil.copy)
    (kept,) = Store.at(directory).entries()
    checked_pass(small_workload(tmp_path), directory, shuffle=False)
    assert Store.at(directory).entries() == [kept]


def test_list_and_clear_touch_only_what_feedbench_wrote(tmp_path):
    directory = shutil.copytree(FORMAT_1, tmp_path / "kept")
    (entry,), root = Store.at(directory).entries(), Store.at(directory).root
    elsewhere = shutil.copytree(entry.folder, tmp_path / "elsewhere")
    (root / f"{entry.key[:12]}-link").symlink_to(elsewhere)
    shutil.copytree(entry.folder, root / "my-backup")
    for file in (directory / "cache.index", root / "notes-on-it", entry.folder / "mine.txt"):
        file.write_text("mine")
    others = {file for file in tmp_path.rglob("*") if file.parent != entry.folder}

    listed = command("list", "--directory", directory).stdout
    assert entry.folder.name in listed and "fcn5" in listed and "1 cache and" in listed
    assert "Did you mean" in command("clear", entry.key[:12], "--directory", directory).stderr
    assert command("clear", "--directory", directory).stdout.startswith("Removed 1 cache")
    assert list(entry.folder.iterdir()) == [entry.folder / "mine.txt"]
    assert all(file.exists() for file in others)
    assert "0 caches" in command("list", "--directory", directory).stdout


@pytest.mark.parametrize("how", ["builder", "cached"])
def test_a_program_that_fails_mid_epoch_exits(how, digits, tmp_path, warm_python):
    path = digits if how == "builder" else tmp_path
    command = [*warm_python("tensorflow"), SUPPORT / "leave_early.py", how, path]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 1 and ran.stderr.count("Traceback") == 1, ran.stderr
    assert "the loop failed" in ran.stderr
