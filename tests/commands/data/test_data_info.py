"""`feedbench data info`."""

import csv
import json
import os
import shlex
import subprocess
import sys
from collections import Counter

import h5py
import numpy as np
import pytest
from data_files import LABELS, PIXELS, PNG, TWELVE_SAMPLES, WAV, images, made, npy
from paths import RESULTS, ROOT
from typer.testing import CliRunner

from feedbench.cli import app
from feedbench.commands.data.info import survey
from feedbench.data import blocks, formats, limits

STORED = RESULTS / "schema-1-data-info.json"
REAL = ROOT.parent / "shared" / "data"


def run(*arguments):
    return CliRunner().invoke(app, ["data", "info", *map(str, arguments)])


@pytest.fixture
def info(tmp_path):
    """The text, on one line, and the JSON."""

    def info(data, *flags):
        path = made(tmp_path / "data", data) if isinstance(data, dict) else data
        ran = run(path, "--json", saved := tmp_path / "info.json", *flags)
        assert ran.exit_code == 0, ran.output
        return " ".join(ran.stdout.split()), json.loads(saved.read_text())

    return info


@pytest.mark.parametrize("name", TWELVE_SAMPLES)
def test_every_format_is_described(name, info):
    text, found = info(TWELVE_SAMPLES[name])
    assert [found[key] for key in ("format", "samples", "checked", "unreadable")] == [
        name,
        12,
        12,
        [],
    ]
    assert f"format {name} samples 12 " in text
    assert text.endswith(f"feedbench compare --workload {found['workload']} --data {found['path']}")


def test_unreadable_images_are_named_and_left_out_of_every_count(info, tmp_path):
    root = made(tmp_path / "a set", images("cat", "dog") | {"dog/cut.png": PNG[:60]})
    (root / "cat" / "gone.jpg").symlink_to("nowhere")
    text, found = info(root, "--format", "class-folders")
    assert (found["samples"], found["listed"], found["bytes"]) == (8, 10, 8 * len(PNG))
    assert found["by_class"] == [{"name": "cat", "samples": 4}, {"name": "dog", "samples": 4}]
    assert [each["where"] for each in found["unreadable"]] == [
        f"{root}/cat/gone.jpg",
        f"{root}/dog/cut.png",
    ]
    assert "gone.jpg: No such file" in text
    assert shlex.split(found["next"])[-4:] == [str(root), "--format", "class-folders", "--skip-bad"]


def test_bad_rows_and_missing_clips_are_both_counted(info):
    manifest = "wav_filename,wav_filesize,transcript\na.wav,1,ab\nb.wav,1,abc\na.wav,1,\n"
    text, found = info({"a.csv": manifest, "a.wav": WAV})
    assert (found["samples"], found["listed"], found["checked"]) == (1, 3, 3)
    assert (found["counts"]["rates"], found["sizes"]["characters"]["max"]) == ({"16000": 1}, 2)
    assert "line 4" in text
    assert "b.wav: No such file" in text


def test_odd_images_are_counted_by_format_and_decoder(info, odd_photos):
    _, found = info(odd_photos)
    assert found["counts"]["formats"] == {"PNG": 4, "JPEG": 3, "GIF": 1, "TIFF": 1, "WEBP": 1}
    assert found["counts"]["reference_decoder"]["tf.data"] == 7
    assert (found["sizes"]["width"]["max"], found["sizes"]["height"]["max"]) == (300, 280)


def test_a_corpus_is_described_as_tokens_and_an_alphabet(info):
    text, found = info({"input.txt": "abracadabra"})
    assert (found["samples"], found["classes"]) == (11, 5)
    assert "11 tokens" in text
    assert "5, the size of the alphabet" in text


@pytest.mark.parametrize(("held_bytes", "lines"), [(10**6, 4), (1, 1)])
def test_a_damaged_hdf5_chunk_costs_its_rows(held_bytes, lines, info, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "HELD_BYTES", held_bytes)  # a reader only samples a larger array
    with h5py.File(path := tmp_path / "set.h5", "w") as file:
        file["labels"] = LABELS
        array = file.create_dataset("images", data=PIXELS, chunks=(4, 8, 8), compression="gzip")
        array.id.write_direct_chunk((4, 0, 0), b"damage")
    text, found = info(path)
    assert (found["samples"], found["details"]["chunks"]) == (8, [4, 8, 8])
    assert (len(found["unreadable"]), found["unreadable"][0]["where"].split()[1]) == (4, "4")
    assert text.count("HDF5 says") == lines
    assert "leaving out 4" in text
    assert "chunks 4 x 8 x 8" in text


def test_an_array_has_its_shape_type_and_range(info):
    _, found = info({"x.npy": npy(np.linspace(0, 1, 768, dtype="f4").reshape(12, 8, 8))})
    assert [found["array"][key] for key in ("shape", "dtype", "min", "max")] == [
        [12, 8, 8],
        "float32",
        0,
        1,
    ]
    assert found["classes"] is None


def test_a_slow_check_covers_a_part_and_says_so(info, monkeypatch):
    clock = iter(range(10**6))
    monkeypatch.setattr(survey, "monotonic", lambda: next(clock))
    files = {f"{n:02}.png": b"" if n in (1, 48) else PNG for n in range(64)}
    text, found = info(files)
    assert (found["checked"], found["samples"]) == (4, 63)
    assert "4 of 64, evenly spread" in text
    assert "--check-all" in text
    text, found = info(files, "--check-all")
    assert (found["checked"], found["samples"]) == (64, 62)
    assert "--check-all" not in text


@pytest.mark.parametrize("count", [1, 2, 7, 1000])
def test_the_spread_order_misses_nothing(count):
    assert sorted(blocks.evenly(count)) == list(range(count))


def test_checking_keeps_no_headers_and_reports_progress(tmp_path):
    source, calls = formats.read(made(tmp_path, images("."))), []
    survey.survey_of(source, check_all=True, progress=lambda *call: calls.append(call))
    assert (source._headers, calls[-1]) == ({}, (4, 4))


def test_data_with_nothing_readable_is_bad_input(tmp_path):
    ran = run(made(tmp_path, {"a/0.jpg": "<html>", "b/0.jpg": ""}))
    assert ran.exit_code == 2
    assert "a/0.jpg: it is in no known image format" in ran.stderr


def test_names_stay_plain_text(info, tmp_path):
    odd = os.fsdecode(b"[red]\x1b[2J\xff")
    text, found = info(images(odd, "b") | {f"b/{odd}.png": ""})
    assert found["by_class"][0]["name"] == odd
    assert text.count("[red]?[2J?") == 2
    assert "[red]?[2J?" in run(tmp_path / odd).stderr


def test_the_json_never_replaces_the_data(tmp_path):
    vocabulary = made(tmp_path, TWELVE_SAMPLES["torch-rnn"]) / "a.json"
    for path in (tmp_path, tmp_path / "a.h5", vocabulary):
        assert "would overwrite" in run(path, "--json", vocabulary).stderr
    assert [run(tmp_path, "--json", tmp_path / "info.json").exit_code for _ in range(2)] == [0, 0]


def test_the_stored_keys_are_still_written(info):
    def keys(value):
        if isinstance(value, dict):
            return {(key, *rest) for key, each in value.items() for rest in keys(each) | {()}}
        return keys(value[0]) if isinstance(value, list) and value else set()

    stored = json.loads(STORED.read_text())
    _, found = info(images("cat", "dog") | {"dog/cut.png": PNG[:60]})
    assert keys(stored) <= keys(found)
    assert (found["schema"], found["command"]) == (stored["schema"], "data info")


def test_no_framework_is_imported(tmp_path):
    command = ["-X", "importtime", "-m", "feedbench", "data", "info"]
    folder = made(tmp_path, TWELVE_SAMPLES["tfrecord"])
    ran = subprocess.run(
        [sys.executable, *command, folder], capture_output=True, text=True, check=True
    )
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in ran.stderr.splitlines()}
    assert not loaded & {"tensorflow", "torch", "nvidia", "keras"}


@pytest.mark.skipif(not REAL.exists(), reason="the real datasets are not beside this checkout")
def test_real_datasets_give_their_known_counts(info):
    known = {
        "mnist": ("idx", 10_000, 10),
        "mnist-csv": ("pixel-csv", 5_000, 10),
        "photos": ("class-folders", 240, 48),
        "odd-images": ("image-folder", 26, None),
        "tfrecord": ("tfrecord", 128, 10),
        "webdataset": ("webdataset", 90, 10),
        "polarity": ("class-files", 10_662, 2),
        "polarity-cp1252": ("class-files", 10_662, 2),
        "shakespeare": ("torch-rnn", 892_316, 65),
        "shakespeare/tiny-shakespeare.txt": ("corpus", 1_115_394, 65),
        "spoken-digits": ("deepspeech", 600, 15),
        "librispeech": ("librispeech", 5, 27),
    }
    found = {name: info(REAL / name)[1] for name in known}
    assert {n: (f["format"], f["samples"], f["classes"]) for n, f in found.items()} == known
    with (REAL / "odd-images" / "expected.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    for counted, column in (("formats", "format"), ("modes", "pillow_mode")):
        assert found["odd-images"]["counts"][counted] == Counter(row[column] for row in rows)
    for side in ("width", "height"):
        mean = np.mean([int(row[side]) for row in rows])
        assert found["odd-images"]["sizes"][side]["mean"] == pytest.approx(mean)
