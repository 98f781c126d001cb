"""A path's format is found from its contents, and image folders are read however untidy."""

import gzip
import os
import pickle
import sys
import zipfile
from pathlib import Path

import pytest
from data_files import (
    CLIPS,
    LINES,
    PIXELS,
    PNG,
    TWELVE_SAMPLES,
    h5,
    images,
    lines,
    made,
    npy,
    read,
    record,
    tar,
    written,
)

from feedbench import FeedbenchError, names
from feedbench.data import formats, registry
from feedbench.data.files import listing
from feedbench.data.found import Hints
from feedbench.data.recognition import sniffing


def inside(folder, files):
    return {f"{folder}/{name}": contents for name, contents in files.items()}


STRAYS = {
    "README.txt": "About this set.\n" * 400,
    ".DS_Store": b"\0\0\0\1Bud1",
    "._data": b"\0\5\x16\7",
    "Thumbs.db": b"\xd0\xcf\x11\xe0",
    "__MACOSX/cat/0.png": b"\0\5\x16\7",
    "download.zip": written(lambda file: zipfile.ZipFile(file, "w").close()),
    "logs/events.out.tfevents.1": record(0),
}


def test_every_format_has_a_reader_and_a_case():
    assert list(registry.load_all()) == list(TWELVE_SAMPLES) == list(names.FORMATS)


@pytest.mark.parametrize("name", names.FORMATS)
@pytest.mark.parametrize("wrapper", [".", "Données brutes"])
def test_each_format_is_recognised_among_strays(name, wrapper, tmp_path):
    preview = {"preview.png": PNG}
    if name == "image-folder":  # a folder of any other name would be its one class
        wrapper, preview = wrapper.replace("Données brutes", "Images"), {}
    source = read(tmp_path, inside(wrapper, TWELVE_SAMPLES[name] | STRAYS | preview))
    assert (source.found.format, len(source), source.origin) == (name, 12, str(tmp_path))


@pytest.mark.parametrize("name", ["pixel-csv", "hdf5", "tfrecord", "webdataset", "text-table"])
def test_a_file_is_recognised_whatever_its_name(name, tmp_path):
    (contents,) = TWELVE_SAMPLES[name].values()
    source = formats.read(made(tmp_path, {"download.jpg": contents}) / "download.jpg")
    assert (source.found.format, len(source)) == (name, 12)
    (tmp_path / "download.jpg").rename(tmp_path / "download")
    assert len(formats.read(tmp_path)) == 12


@pytest.mark.parametrize(
    ("name", "strays"),
    [
        ("tfrecord", {"labels.txt": "cat\ndog\neel\n", "mean.npy": npy(PIXELS[0])}),
        ("image-folder", {"sizes.tsv": lines("text\tlabel", *(f"{each}\t1" for each in LINES))}),
        ("class-folders", {"cat.tgz": tar(TWELVE_SAMPLES["class-folders"])}),
        ("class-folders", {"devkit.tgz": tar({"a.txt": b"a"}), "model.h5": h5(weights=PIXELS)}),
        ("class-folders", {"words.txt": lines(*LINES * 99), "annotations/all.json": "{}"}),
        ("deepspeech", images("spectrograms", each=12) | {"alphabet.txt": "a\nb\n"}),
        ("class-folders", {"boxes.csv": "0,1,2,3,4\n" * 12, "runs/model.h5": h5(weights=PIXELS)}),
        ("torch-rnn", {"a.txt": "twelve chars"}),
    ],
)
def test_what_comes_with_data_is_not_taken_for_it(name, strays, tmp_path):
    source = read(tmp_path, TWELVE_SAMPLES[name] | strays)
    assert (source.found.format, len(source)) == (name, 12)


@pytest.mark.parametrize(
    ("files", "name", "samples"),
    [
        ({"a.train.txt": "abc", "a.valid.txt": "ab", "a.test.txt": "a"}, "corpus", 3),
        ({"book.txt": "a" * 9000, "source.txt": "a library"}, "corpus", 9000),
        (inside("train", TWELVE_SAMPLES["tfrecord"]) | {"words.txt": "a\n" * 9000}, "tfrecord", 12),
        ({f"{c}.txt": lines(*(f"{n}, {c}" for n in LINES)) for c in "ab"}, "class-files", 24),
        ({"a.png": PNG, "b.png": PNG, "l.csv": "a.png,0\nb.png,1\n"}, "file-table", 2),
        ({"a.txt": "abc", "a.txt.gz": gzip.compress(b"abc")}, "corpus", 3),
        (inside("MNIST/raw", TWELVE_SAMPLES["idx"]) | {"preview.png": PNG}, "idx", 12),
        (
            {"a.png": PNG, "b.png": PNG, "l.csv": "file,width,height\na.png,8,8\nb.png,8,8\n"},
            "image-folder",
            2,
        ),
    ],
)
def test_the_data_is_told_from_what_is_about_it(files, name, samples, tmp_path):
    source = read(tmp_path, files)
    assert (source.found.format, len(source)) == (name, samples)


@pytest.mark.parametrize(
    "pair", [("idx", "hdf5"), ("tfrecord", "class-folders"), ("npy", "image-folder")]
)
def test_two_datasets_in_one_folder_need_a_flag(pair, tmp_path):
    made(tmp_path, TWELVE_SAMPLES[pair[0]] | TWELVE_SAMPLES[pair[1]])
    with pytest.raises(FeedbenchError, match=f"{pair[0]} .*{pair[1]} .*--format"):
        formats.read(tmp_path)
    assert tuple(formats.read(tmp_path, Hints(name)).found.format for name in pair) == pair


@pytest.mark.parametrize("first", ["class-folders", "librispeech", "npy"])
def test_a_folder_of_datasets_is_not_one(first, tmp_path):
    files = inside("a", TWELVE_SAMPLES[first]) | inside("b", TWELVE_SAMPLES["idx"])
    with pytest.raises(FeedbenchError, match=r"several ways: .*a/.*idx \(b/\)"):
        read(tmp_path, files)


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ({}, "absent", "Cannot open the data at .*No such file"),
        ({".DS_Store": "x"}, ".", "is empty"),
        ({"a.csv": ""}, "a.csv", "is empty"),
        ({"a.npz": STRAYS["download.zip"]}, ".", "zip archive. Unpack it"),
        ({"a.tgz": tar(images("cat", "dog"))}, ".", "Unpack it.*--format webdataset"),
        ({"data_batch_1": pickle.dumps({})}, ".", "pickle.*never loaded"),
        ({"a.gz": b"\x1f\x8b\x08" + b"\xff" * 99}, "a.gz", "damaged"),
        ({"a.dat": PNG}, "a.dat", "single image. Name the folder"),
        (CLIPS, "clips/0.wav", "single clip. Name the folder"),
        ({"a.json.gz": gzip.compress(b'{"traceEvents": []}')}, ".", "feedbench trace"),
        ({"a.bin": bytes(range(256))}, "a.bin", "no known format.*idx, pixel-csv"),
        ({"a.bin": bytes(range(256))}, ".", "nothing in a known format: a.bin.*librispeech"),
        ({f"{n}.txt": "a review" for n in range(101)}, ".", "101 files of text.*--format"),
        ({"a.h5": "<!DOCTYPE html><p>Not found"}, ".", "web page"),
        ({"a.h5": bytes(range(256))}, ".", "Cannot read .* as HDF5"),
        ({"a/0": PNG, "b/0": PNG}, ".", "images with no suffix"),
        ({f"{c}/{n}.txt": "a review" for c in "ab" for n in "mn"}, ".", "folders of text.*CSV"),
        ({f"{c}/{n}.txt": "a review" for c in "ab" for n in "12"}, ".", "by a number.*CSV"),
        ({"ham.txt": lines(*LINES * 99), "spam.txt": "win"}, ".", "corpus.*class-files.*--format"),
        (images("val", "test"), ".", r"several sets of images \(test, val\)"),
        (images(".", "cat", "dog", each=9), ".", "--format class-folders.*--format image-folder"),
    ],
)
def test_what_cannot_be_read_is_explained(files, path, message, tmp_path):
    with pytest.raises(FeedbenchError, match=message):
        formats.read(made(tmp_path, files) / path)


TOY_READER = """
import numpy as np

from feedbench.data.files import choosing
from feedbench.data.registry import Format, Precedence
from feedbench.data.rows import ArraySource


def read(path, hints):
    files, _ = choosing.shards(path, lambda file: file.suffix == ".toy", "toy files")
    rows = np.concatenate([np.fromfile(file, np.uint8, offset=4) for file in files]).reshape(-1, 65)
    return ArraySource(array=rows[:, 1:], labels=np.int64(rows[:, 0]), classes=3, origin=str(path))


FORMAT = Format(
    read=read,
    precedence=Precedence.CONTAINER,
    matches_bytes=lambda file: file.start.startswith(b"TOY1"),
    usual_name="[.]toy$",
)
"""


@pytest.mark.parametrize("precedence", ["CONTAINER", "TEXT"])
@pytest.mark.parametrize("path", ["train/a.toy", "train", "."])
def test_a_new_format_takes_one_file_and_one_registration(
    path, precedence, tmp_path, monkeypatch, request
):
    rows = [bytes([number % 3]) + image.tobytes() for number, image in enumerate(PIXELS)]
    files = {"train/a.toy": b"TOY1" + b"".join(rows), "words.txt": "a\n" * 9000}
    data = made(tmp_path / "data", files | STRAYS)
    with pytest.raises(FeedbenchError, match="no known format"):
        formats.read(data / "train/a.toy")

    reader = TOY_READER.replace("CONTAINER", precedence)
    monkeypatch.syspath_prepend(made(tmp_path / "code", {"toy_reader.py": reader}))
    request.addfinalizer(lambda: sys.modules.pop("toy_reader"))
    monkeypatch.setitem(names.FORMATS, "toy", "toy_reader")
    source = formats.read(data / path)
    assert (source.found.format, source.labels.tolist()) == ("toy", [0, 1, 2] * 4)
    assert source.array.tobytes() == PIXELS.tobytes()
    assert len(formats.read(data, Hints("toy"))) == 12


def test_an_archive_that_starts_with_an_hdf5_file_is_an_archive(tmp_path):
    with pytest.raises(FeedbenchError, match="archive of folders"):
        read(tmp_path, {"a.tgz": tar({"set/a.h5": h5(train=PIXELS[0, 0])})})


def test_an_unknown_format_is_refused_with_a_guess(tmp_path):
    with pytest.raises(FeedbenchError, match="Did you mean 'tfrecord'"):
        formats.read(tmp_path, Hints("tfrecords"))


def test_a_pipe_is_never_opened(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.csv")
    with pytest.raises(FeedbenchError, match="pipe or a device"):
        formats.read(pipe)
    assert len(read(tmp_path, TWELVE_SAMPLES["class-folders"])) == 12


def test_the_home_folder_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(made(tmp_path, images("photos"))))
    assert len(formats.read("~/photos")) == 4


@pytest.mark.parametrize(
    ("files", "classes", "samples"),
    [
        (images("Train/cat", "Train/dog", "VAL/cat", "extras"), ("cat", "dog"), 8),
        (images("set/seg_train/seg_train/a", "set/seg_train/seg_train/b"), ("a", "b"), 8),
        (images("bus", "train"), ("bus", "train"), 8),
        (images("bus/images", "train/images"), ("bus", "train"), 8),
        (images("cat/black", "cat/white/young", "dog"), ("cat", "dog"), 12),
        (images("train", "test"), (), 4),
        (images("images") | {"sources.csv": "a,b"}, (), 4),
        (images(".", each=30) | images("thumbnails"), (), 30),
    ],
)
def test_classes_are_found_at_their_depth(files, classes, samples, tmp_path):
    source = read(tmp_path, files)
    assert (source.found.class_names, len(source)) == (classes, samples)
    assert source.classes == (len(classes) or None)
    assert set(source.labels) == set(range(len(classes) or 1))


def test_untidy_class_folders_give_the_clean_result(tmp_path):
    clean = ["B/10.JPEG", "B/9.Png", "a b/é.jpg", "a b/deep/0.jpg"]
    litter = {"B/._9.Png": "x", "B/Thumbs.db": "x", "B/notes.txt": "x", "none/.keep": ""}
    root = made(tmp_path / "set", dict.fromkeys(clean, PNG) | litter)
    (root / "linked").symlink_to(made(tmp_path / "elsewhere", {"0.png": PNG}))
    for link, target in {
        "B/up": "..",
        "B/out": "../..",
        "B/self": "self",
        "B/z.jpg": "gone",
    }.items():
        (root / link).symlink_to(target)
    source = formats.read(root)
    listed = [str(Path(path).relative_to(root)) for path in source.paths]
    assert listed == [*clean[:2], "B/z.jpg", *clean[2:], "linked/0.png"]
    assert source.labels.tolist() == [0, 0, 0, 1, 1, 2]
    assert all(name in " ".join(source.found.notes) for name in ("none", "B/notes.txt", "B/up"))


@pytest.mark.parametrize("hints", [{"format": "image-folder"}, {"label_key": "none"}])
def test_class_folders_can_be_read_without_their_labels(hints, tmp_path):
    source = read(tmp_path, TWELVE_SAMPLES["class-folders"], **hints)
    assert (source.classes, source.labels.tolist()) == (None, [0] * 12)


def test_classes_that_are_named_like_splits_need_a_flag(tmp_path):
    with pytest.raises(FeedbenchError, match="--format class-folders"):
        read(tmp_path, images("bullet_train", "steam_train"))
    assert formats.read(tmp_path, Hints("class-folders")).classes == 2


def test_a_key_that_a_folder_cannot_have_is_refused(tmp_path):
    with pytest.raises(FeedbenchError, match="labels from their folders"):
        read(tmp_path, TWELVE_SAMPLES["image-folder"], label_key="breed")


def test_a_large_folder_is_listed_once_in_order_and_few_files_are_opened(tmp_path, monkeypatch):
    made(tmp_path, {f"{n}.{suffix}": "x" for n in range(250) for suffix in ("jpg", "txt")})
    listed, sniffed, scandir, kind_of = [], [], os.scandir, sniffing.kind_of
    monkeypatch.setattr(listing, "_RUN", 16)
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    monkeypatch.setattr(sniffing, "kind_of", lambda *a: sniffed.append(a) or kind_of(*a))
    assert formats.read(tmp_path).paths == sorted(f"{tmp_path}/{n}.jpg" for n in range(250))
    assert (listed, len(sniffed)) == ([tmp_path], 4)
