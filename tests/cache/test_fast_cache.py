"""fast_cached's cache serves the right sample or none, whatever happens to it."""

import fcntl
import gc
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from paths import CACHES
from reference_checks import assert_reference, read
from small import slim, textured
from typer.testing import CliRunner

import feedbench as fb
from feedbench import atomic
from feedbench.cache import mapped, size
from feedbench.cache.store import Store
from feedbench.cli import app
from feedbench.data import limits
from feedbench.machine import memory
from feedbench.pipelines import _thread_pool
from feedbench.workloads import on_host
from feedbench.workloads.on_host.clips import Clips

pytestmark = pytest.mark.usefixtures("warm_servers")

MAPPED_1 = CACHES / "mapped-1"
READER = """
import os, sys, feedbench as fb
clips, directory, rank, dies_at = sys.argv[1:3] + list(map(int, sys.argv[3:]))
work = fb.workload("speech", clips, 2)
loader = fb.pipelines.fast_cached(work, rank=rank, world=2, directory=directory)
for step, batch in enumerate(loader):
    if step == dies_at:
        os.kill(os.getpid(), 9)
"""


@pytest.fixture
def work(clips):
    return fb.workload("speech", clips, batch_size=2)


@pytest.fixture
def decoded(monkeypatch):
    """The ids of the clips that are decoded."""
    ids, prepared = [], Clips.prepared
    monkeypatch.setattr(
        Clips, "prepared", lambda self, some: ids.extend(some) or prepared(self, some)
    )
    return ids


def checked_pass(work, loader, epoch):
    assert_reference(work, read(loader), epoch, work.steps_per_epoch())


def filled(work, directory, **keywords):
    read(loader := fb.pipelines.fast_cached(work, directory=directory, **keywords))
    return loader


def the_entry(directory):
    (entry,) = Store.at(directory).entries()
    return entry


def reader(clips, directory, rank, dies_at=-1):
    return subprocess.Popen(
        [sys.executable, "-c", READER, clips, directory, str(rank), str(dies_at)]
    )


def test_one_epoch_fills_it_for_every_later_epoch_and_run(work, tmp_path, decoded):
    loader = filled(work, tmp_path)
    assert sorted(decoded) == list(range(51))  # with the one that no batch had
    assert the_entry(tmp_path).state == "complete"
    for epoch in (1, 2):
        checked_pass(work, loader, epoch)
    other = replace(work, seed=5, batch_size=3)
    checked_pass(other, fb.pipelines.fast_cached(other, directory=tmp_path), 0)
    assert len(decoded) == 51
    predicted = size.predict(work).memory_bytes
    assert the_entry(tmp_path).samples.stat().st_size == pytest.approx(predicted, rel=0.01)


def test_ranks_in_their_own_processes_fill_one_cache(work, clips, tmp_path, decoded):
    ranks = [reader(clips, tmp_path, rank) for rank in (0, 1, 1)]
    assert [rank.wait(120) for rank in ranks] == [0, 0, 0]
    assert the_entry(tmp_path).samples.stat().st_size == work.lengths.sum() * 26 * 4
    checked_pass(work, fb.pipelines.fast_cached(work, directory=tmp_path, first_epoch=4), 4)
    assert not decoded


def test_a_killed_writer_leaves_what_it_finished(work, clips, tmp_path, decoded):
    assert reader(clips, tmp_path, 0, dies_at=4).wait(120) == -signal.SIGKILL
    entry = the_entry(tmp_path)
    assert (entry.state, entry.is_held()) == ("partial", False)
    for file in (entry.samples, entry.places):
        with file.open("ab") as torn:
            torn.write(b"\x07" * 11)
    loader = fb.pipelines.fast_cached(work, directory=tmp_path)
    for epoch in range(2):
        checked_pass(work, loader, epoch)
    assert len(decoded) == len(set(decoded)) <= 41
    assert the_entry(tmp_path).state == "complete"


@settings(max_examples=16, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(["samples", "places"]),
    st.sampled_from(["cut", "edited", "zeroed", "removed"]),
    st.floats(0, 0.9),
    st.booleans(),
)
def test_damage_is_never_served_and_is_mended(
    work, tmp_path_factory, decoded, which, damage, where, while_in_use
):
    directory, work = tmp_path_factory.mktemp("cache"), replace(work, batch_size=17)
    loader = filled(work, directory)
    read(loader)
    path = getattr(the_entry(directory), which)
    at = int(where * path.stat().st_size)
    with path.open("r+b") as file:
        file.seek(at)
        if damage == "cut":
            file.truncate()
        else:
            file.write(b"\x55" * 9 if damage == "edited" else bytes(90))
    if damage == "removed":
        path.unlink()
    if not while_in_use:
        del loader
        loader = fb.pipelines.fast_cached(work, directory=directory, first_epoch=2)
    checked_pass(work, loader, 2)
    decoded.clear()
    read(loader)
    assert not decoded


def test_a_cache_that_is_cut_in_mid_pass_is_not_read_past_its_end(work, tmp_path, monkeypatch):
    loader = filled(work, tmp_path, prefetch=1, threads=1)
    read(loader)
    begun, pending = SimpleQueue(), _thread_pool._PendingBatch
    monkeypatch.setattr(
        _thread_pool, "_PendingBatch", lambda *given: begun.put(new := pending(*given)) or new
    )
    first = read(batches := iter(loader), most=1)
    begun.get()
    (ahead := begun.get()).done.put(ahead.done.get())  # which waits until it is finished
    os.truncate(the_entry(tmp_path).samples, 100)
    checked_pass(work, [*first, *batches], 2)


def test_changed_data_or_another_recipe_gets_another_cache(tmp_path):
    (folder := tmp_path / "photos" / "a").mkdir(parents=True)
    for number in range(2):
        textured(number, 60, 50).save(folder / f"{number}.bmp")
    filled(fb.workload("alexnet", folder.parent, 2), tmp_path)
    before = (folder / "0.bmp").stat()
    textured(9, 60, 50).save(folder / "0.bmp")
    os.utime(folder / "0.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    for name, caches in (("alexnet", 1), ("overfeat", 1), ("resnet50", 2)):
        work = fb.workload(name, folder.parent, 2)
        checked_pass(work, fb.pipelines.fast_cached(work, directory=tmp_path), 0)
        assert len(Store.at(tmp_path).entries()) == caches


def test_a_budget_keeps_one_part_and_the_rest_is_decoded(work, tmp_path, decoded):
    work = replace(work, batch_size=3)
    loader, each_epoch = filled(work, tmp_path, budget_mb=0.1), []
    for epoch in (1, 2):
        decoded.clear()
        checked_pass(work, loader, epoch)
        each_epoch.append(sorted(decoded))
    assert each_epoch[0] == each_epoch[1]
    assert 10 < len(decoded) < 45
    assert 90_000 < the_entry(tmp_path).samples.stat().st_size <= 100_000
    filled(work, tmp_path)
    assert the_entry(tmp_path).state == "complete"


@pytest.mark.parametrize("name", ["alexnet", "resnet50"])
def test_a_batch_of_images_may_be_partly_cached(name, photos, tmp_path):
    work = fb.workload(name, photos, 12)
    checked_pass(work, filled(work, tmp_path, budget_mb=2), 1)
    assert the_entry(tmp_path).state == "partial"


def test_a_cache_larger_than_memory_is_read_and_not_mapped(work, tmp_path, monkeypatch, decoded):
    def is_mapped(directory):
        loader = filled(work, directory)
        decoded.clear()
        checked_pass(work, loader, 1)
        assert not decoded
        return str(the_entry(directory).samples) in Path("/proc/self/maps").read_text()

    (tmp_path / "small").mkdir()
    assert is_mapped(tmp_path)
    monkeypatch.setattr(memory, "room", lambda: memory.Room(1000, 1000, "container"))
    assert not is_mapped(tmp_path / "small")


def test_a_disk_that_fills_up_costs_only_the_cache(work, tmp_path):
    loader = fb.pipelines.fast_cached(work, directory=tmp_path)
    limits_before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.warns(RuntimeWarning, match="Cannot add to the cache"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits_before[1]))
        try:
            batches = read(loader) + read(loader)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits_before)
    assert_reference(work, batches, 0, work.steps_per_epoch())


def test_one_that_cannot_fit_is_refused_unless_its_budget_does(work, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(fb.FeedbenchError, match=r"100 kB is free.*budget_mb"):
        fb.pipelines.fast_cached(work, directory=tmp_path)
    assert not Store.at(tmp_path).entries()
    checked_pass(work, fb.pipelines.fast_cached(work, directory=tmp_path, budget_mb=0.05), 0)


def test_rows_on_disk_are_cached_and_rows_in_memory_are_not(tmp_path, monkeypatch):
    np.save(path := tmp_path / "rows.npy", np.random.default_rng(0).random((50, 4, 3), np.float32))
    filled(fb.workload("fcn5", path, 8), tmp_path)
    assert not Store.at(tmp_path).entries()
    monkeypatch.setattr(limits, "HELD_BYTES", 0)
    work = fb.workload("fcn5", path, 8)
    loader = filled(work, tmp_path)
    monkeypatch.setattr(on_host._Rows, "prepared", None)
    for epoch in (1, 2, 3):
        checked_pass(work, loader, epoch)


def test_own_samples_of_any_length_are_loaded_once_and_augmented_afresh(tmp_path):
    def load(n):
        (tmp_path / f"loaded-{n}-{len(list(tmp_path.glob('loaded-*')))}").touch()
        return np.arange(5 + n, dtype=np.int16)

    def augment(values, random):
        values += random.integers(100, dtype=np.int16)
        return values[-5:]

    work = fb.define_workload("n", range(8), [0, 1] * 4, load=load, augment=augment, batch_size=4)
    (directory := tmp_path / "cache").mkdir()
    loader = filled(work, directory)
    loads = len(list(tmp_path.glob("loaded-*")))
    batches = read(loader) + read(loader)
    assert len(list(tmp_path.glob("loaded-*"))) == loads
    assert_reference(work, batches, 1, steps=2)


def test_it_is_listed_and_cleared_and_tf_data_leaves_it_alone(work, tmp_path, request):
    gc.disable()  # a loader that is dropped lets go of its cache at once
    request.addfinalizer(gc.enable)

    def command(name):
        return CliRunner().invoke(app, ["cache", name, "--directory", str(tmp_path)]).stdout

    loader = filled(work, tmp_path, budget_mb=0.05)
    assert "partial, in use" in command("list")
    with pytest.raises(fb.FeedbenchError, match="is fast_cached's cache"):
        fb.inspect_cache(tmp_path)
    assert "Kept" in command("clear")
    del loader
    fb.pipelines.datasets_disk(work, directory=tmp_path)
    assert "Removed 1 cache" in command("clear")
    assert [path.name for path in Store.at(tmp_path).root.iterdir()] == [".lock"]


def sentences(folder):
    for name in ("no", "yes"):
        (folder / f"words.{name}").write_text("".join(f"{name}, {n} times\n" for n in range(6)))
    return fb.workload("textcnn", folder, 4, format="class-files", sequence_length=5)


def test_a_cache_of_the_first_format_is_served(tmp_path, monkeypatch):
    directory = shutil.copytree(MAPPED_1, tmp_path / "cache")
    (tmp_path / "texts").mkdir()
    work = sentences(tmp_path / "texts")
    monkeypatch.setattr(on_host._Rows, "prepared", None)
    loader = fb.pipelines.fast_cached(work, directory=directory)
    for epoch in range(2):
        checked_pass(work, loader, epoch)


def test_a_measured_run_shares_one_cache_between_its_processes(work):
    result = fb.cache_growth(slim(work), ["fast_cached"], gpus=2, step_ms=1, epochs=3, tile=False)
    for row in result.rows:
        assert (row.status, row.cache["verdict"]) == ("ok", "stable")
        assert row.cache_bytes_by_epoch[-1] == work.lengths.sum() * 26 * 4


class ReusesItsBuffer:
    def __init__(self):
        self.buffer = np.zeros(2000)

    def __len__(self):
        return 40

    def __getitem__(self, n):
        self.buffer[:] = n
        return self.buffer


@pytest.mark.parametrize("as_load", [True, False])
def test_a_buffer_that_is_used_again_spoils_no_sample(as_load):
    reuses = ReusesItsBuffer()
    given = (
        {"samples": list(range(40)), "load": reuses.__getitem__} if as_load else {"samples": reuses}
    )
    work = fb.define_workload("n", labels=[0, 1] * 20, **given)
    assert [x[0] for x in on_host.lowering(work).prepared(np.arange(40))] == list(range(40))


def test_own_samples_are_kept_under_a_version_and_never_stale(tmp_path):
    def served(version, factor=1):
        own = fb.define_workload(
            "n", samples, [0, 1], load=lambda x: factor * x, batch_size=2, version=version
        )
        loader = fb.pipelines.fast_cached(own, directory=tmp_path, shuffle=False)
        return read(loader)[0]["x"][0, 0], len(Store.at(tmp_path).entries())

    samples = [np.ones(3), np.ones(3)]
    assert [served(None), served(None, 2)] == [(1, 0), (2, 0)]
    assert [served("a"), served("a"), served("a", 2)] == [(1, 1), (1, 1), (2, 2)]
    assert served("b", 2) == (2, 3)
    samples[0] += 4
    assert served("a") == (5, 4)


def test_an_edit_through_a_mapping_is_noticed(tmp_path):
    rows = np.memmap(tmp_path / "rows", np.float32, "w+", shape=(4, 3))
    for value in (2, 3):
        rows[:] = value
        work = fb.define_workload("n", rows, [0, 1] * 2, batch_size=4)
        assert read(fb.pipelines.fast_cached(work, directory=tmp_path))[0]["x"].min() == value
        time.sleep(0.02)  # a tick of the file system's clock


def test_a_clip_that_changed_since_it_was_listed_is_named(clips, tmp_path):
    copy = shutil.copytree(clips, tmp_path / "clips")
    old = fb.workload("speech", copy, 3)
    assert len(old.lengths)
    shutil.copy(old.source.paths[-1], old.source.paths[0])
    filled(fb.workload("speech", copy, 3), tmp_path)
    with pytest.raises(fb.FeedbenchError, match="has changed since it was listed"):
        filled(old, tmp_path)


def test_a_suspended_writer_holds_no_one_up(work, tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "_PATIENCE_S", 0.05)
    loader = fb.pipelines.fast_cached(work, directory=tmp_path)
    with the_entry(tmp_path).places.open() as suspended:
        fcntl.flock(suspended, fcntl.LOCK_EX)
        checked_pass(work, loader, 0)
    assert the_entry(tmp_path).bytes == 0
    read(loader)
    assert the_entry(tmp_path).state == "complete"


def test_what_a_kill_leaves_of_a_seal_goes_with_the_cache(work, tmp_path):
    filled(work, tmp_path)
    entry = the_entry(tmp_path)
    with atomic.replacing(tmp_path / "seal") as unfinished:
        shutil.copy(unfinished.name, entry.folder)
    assert entry.state == "complete"
    assert Store.at(tmp_path).clear([entry]) == []
    assert not entry.folder.exists()


def test_a_pickled_loader_opens_the_same_cache(work, tmp_path, decoded):
    copy = pickle.loads(pickle.dumps(filled(work, tmp_path)))
    decoded.clear()
    checked_pass(work, copy, 1)
    copy.set_epoch(7)
    checked_pass(work, copy, 7)
    assert not decoded
