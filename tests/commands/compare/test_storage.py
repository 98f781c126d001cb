"""Bad samples, cold reads, and sources far larger than a run."""

import pickle
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from outputs import shown
from paths import SUPPORT
from small import slim, textured

import feedbench as fb
from feedbench.cache import keys
from feedbench.commands.compare import plan
from feedbench.commands.compare.screen import Screen
from feedbench.data import limits, stored
from feedbench.data.compact import Paths
from feedbench.machine import memory
from feedbench.workloads import catalog
from feedbench.workloads.workload import resized

pytestmark = pytest.mark.usefixtures("warm_servers")


@pytest.fixture
def spoiled(photos, tmp_path):
    """One file is empty, and one has a sound header and end but cannot be decoded."""
    folder = shutil.copytree(photos, tmp_path / "spoiled")
    (folder / "class 0" / "empty.jpg").touch()
    textured(0, 60, 60).save(inside := folder / "class 1" / "inside.png")
    inside.write_bytes((whole := inside.read_bytes())[:100] + bytes(50) + whole[150:])
    return folder


def test_a_bad_sample_stops_the_run_by_name(spoiled):
    (spoiled / "class 0" / "empty.jpg").unlink()
    with pytest.raises(fb.FeedbenchError, match=r"image .*inside\.png: .* --skip-bad"):
        fb.compare(fb.workload("alexnet", spoiled, 2), ["datasets"])


def test_skipped_samples_are_gone_for_every_builder(spoiled):
    work = fb.workload("alexnet", spoiled, 5, skip_bad=True)
    assert sorted(Path(bad.where).name for bad in work.source.found.bad) == [
        "empty.jpg",
        "inside.png",
    ]
    assert len(work) == sum(len(batch["id"]) for batch in fb.pipelines.datasets(work)) == 25


def test_a_run_on_part_of_a_source_draws_others_in_place_of_bad_samples(spoiled):
    for file in (spoiled / "class 0").iterdir():
        file.write_bytes(b"")
    work, screen = catalog.unscreened("alexnet", spoiled, 2, skip_bad=True), Screen()
    paths = screen.sized(work, 9).source.paths
    assert len(set(paths)) == 9 and not any("class 0" in path for path in paths)
    assert 4 <= len(screen.bad) == screen.checked - 9 < 11


def test_what_only_pillow_would_decode_is_bad_or_left_to_it(tmp_path):
    textured(0, 200, 200).save(tmp_path / "whole.jpg", quality=95)
    textured(0, 20, 20).save(tmp_path / "whole.png")
    jpeg, png = ((tmp_path / f"whole.{kind}").read_bytes() for kind in ("jpg", "png"))
    (tmp_path / "trailing.jpg").write_bytes(jpeg + b"a camera's notes")
    (tmp_path / "stray.jpg").write_bytes(jpeg.replace(b"\xff\xc4", b"stray\xff\xc4", 1))
    (tmp_path / "unended.jpg").write_bytes(jpeg[:-2] + bytes(100))
    (tmp_path / "zeros.jpg").write_bytes(jpeg[:5000].ljust(len(jpeg), b"\0"))
    (tmp_path / "checksum.png").write_bytes(png[:-16] + b"oops" + png[-12:])
    source = fb.workload("alexnet", tmp_path, skip_bad=True).source
    assert [Path(bad.where).stem for bad in source.found.bad] == ["checksum", "zeros"]
    odd = np.array(source.paths)[source.needs_reference_decoder("dali")]
    assert [Path(path).stem for path in odd] == ["stray", "unended"]


def test_standardised_images_keep_their_dark_half_and_nan_is_bad(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "HELD_BYTES", 0)
    monkeypatch.setattr(stored, "rows_in_a_block", lambda _: 1)  # so that only a few are scanned
    rows = np.tile(np.linspace(-2, 2, 64, dtype=np.float32).reshape(8, 8), (20, 1, 1))
    rows[7, 3, 3] = np.nan
    np.save(tmp_path / "images.npy", rows)
    source = fb.workload("alexnet", tmp_path, skip_bad=True).source
    assert [bad.where.split(" of ")[0] for bad in source.found.bad] == ["sample 7"]
    assert len(np.unique(source.sample(0))) == 64


@pytest.fixture
def on_a_disk():
    """A temporary folder may be in memory, where nothing can be evicted."""
    with tempfile.TemporaryDirectory(dir=SUPPORT, prefix=".cold-") as folder:
        yield Path(folder)


def test_a_run_says_what_its_subset_hides_and_where_it_read(on_a_disk, monkeypatch):
    monkeypatch.setattr(plan, "_SHARE_FOR_LONG_EPOCHS", 0)  # or it would fill the budget
    for number in range(40):
        textured(number, 300, 300).save(on_a_disk / f"{number}.jpg", quality=95)
    (on_a_disk / "broken.jpg").touch()
    work = slim(fb.workload("alexnet", on_a_disk, 2, skip_bad=True))
    # Each of the 40 files, listed 25,000 times.
    paths = Paths()
    for path in np.repeat(work.source.paths, 25_000).tolist():
        paths.add("", path)
    huge = replace(work, source=replace(work.source, paths=paths, labels=np.zeros(10**6, int)))
    options = {"pipelines": ["dataloader:workers=1"], "step_ms": 20, "repeats": 1}

    warm = fb.compare(huge, epochs=1, **options)
    assert (warm.rows[0].status, warm.epochs[0]["extent"]) == ("ok", "subset")
    assert len(warm.rows[0].cache_bytes_by_epoch) == 2
    warm.rows[0].disk_read_share = 0  # which the kernel's own evictions could raise
    said = " ".join(shown(warm, verbose=True).split())  # a busy host's warnings displace notes
    assert "hours. A subset cannot show" in said
    assert "skips 1 bad sample: " in said and "broken.jpg" in said
    assert "the data was in the page cache" in said

    # A worker that kept the array mapped would hold it in the page cache.
    monkeypatch.setattr(limits, "HELD_BYTES", 0)
    np.save(on_a_disk / "rows.npy", np.ones((800, 64, 64), np.uint8))
    for each in (work, slim(fb.workload("fcn5", on_a_disk / "rows.npy", 20))):
        cold = fb.compare(each, cold=True, **options)
        assert cold.rows[0].disk_read_share > 0.5
        assert "Cold. Read from disk" in " ".join(shown(cold, verbose=True).split())


def test_a_large_array_is_never_copied_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "HELD_BYTES", 1000)
    rows = np.random.default_rng(0).integers(0, 256, (5000, 16, 16), np.uint8)
    np.save(tmp_path / "images.npy", rows)
    part = pickle.loads(packed := pickle.dumps(resized(fb.workload("fcn5", tmp_path), 1000)))
    assert len(packed) < rows.nbytes / 40
    assert np.array_equal(part.source.array[[7, 2]], rows[[35, 10]])


def test_arrays_of_one_shape_in_one_file_have_their_own_caches(tmp_path):
    with h5py.File(tmp_path / "both.h5", "w") as file:
        file["a"], file["b"] = np.zeros((2, 8, 4, 4), np.uint8)
    works = [fb.workload("fcn5", tmp_path, 2, sample_key=key) for key in "aab"]
    works[1] = pickle.loads(pickle.dumps(works[1]))
    first, again, other = (keys.identity(work, np.arange(8), None, None).key for work in works)
    assert first == again != other


def test_damage_deep_in_a_large_array_is_named_or_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "HELD_BYTES", 0)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        rows = np.random.default_rng(0).integers(0, 256, (40, 8, 8), np.uint8)
        stored = file.create_dataset("images", data=rows, chunks=(4, 8, 8), compression="gzip")
        stored.id.write_direct_chunk((20, 0, 0), b"not gzip")
    with pytest.raises(fb.FeedbenchError, match=r"rows 20 to 23 of .*--skip-bad"):
        Screen().sized(fb.workload("fcn5", tmp_path), 40)
    kept = fb.workload("fcn5", tmp_path, skip_bad=True).source
    assert np.array_equal(kept.array[:], np.delete(rows, range(20, 24), axis=0))


def test_a_cache_that_holds_only_the_subset_cannot_win(digits, monkeypatch):
    monkeypatch.setattr(plan, "_SHARE_FOR_LONG_EPOCHS", 0)
    monkeypatch.setattr(memory, "room", lambda: memory.Room(100_000, 10**9, "machine"))
    work = slim(fb.workload("fcn5", digits, 4))
    result = fb.compare(work, ["datasets_memory", "datasets_disk"], step_ms=1, repeats=1)
    in_memory, on_disk, _ = result.rows
    assert (in_memory.cache_fits_whole_source, on_disk.cache_fits_whole_source) == (False, True)
    assert "too large for the page cache" in on_disk.notes[-1]
    assert result.conclusion.count("datasets_memory") == 1
    assert "too large for datasets_memory" in result.conclusion
