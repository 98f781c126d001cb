"""A validation or test split has the numbers of its training split."""

import numpy as np
import pytest
from data_files import PIXELS, PNG, WAV, h5, images, lines, made, npy, record, tar

import feedbench as fb
from feedbench.data import formats
from feedbench.data.found import Hints


def table(classes):
    return lines("text,label", *(f"some words on {name},{name}" for name in classes))


def pixels(classes):
    return lines(*(",".join(map(str, [name, *PIXELS[0].flat])) for name in classes))


def shard(classes):
    fields = [(("png", PNG), ("cls", name.encode())) for name in classes]
    return tar({f"{n}.{suffix}": data for n, each in enumerate(fields) for suffix, data in each})


def arrays(split, classes):
    return {f"x_{split}.npy": npy(PIXELS[: len(classes)]), f"y_{split}.npy": npy([*classes])}


# Each gives the files of one split, and is followed by the path of the validation split.
LAYOUTS = [
    (lambda s, names: images(*(f"{s}/{name}" for name in names), each=1), "val"),
    (lambda s, names: images(*(f"seg_{s}/seg_{s}/{n}" for n in names), each=1), "seg_val/seg_val"),
    (lambda s, names: images(*(f"{s}2017/images/{n}" for n in names), each=1), "val2017/images"),
    (lambda s, names: {f"{s}/{name}.txt": "some words" for name in names}, "val"),
    (lambda s, names: {f"{s}/news.{name}": "some words" for name in names}, "val"),
    (
        lambda s, names: {f"fold1_{s}.csv": table(names), "fold2_train.csv": table("z")},
        "fold1_val.csv",
    ),
    (lambda s, names: {f"{s}/data.csv": table(names)}, "val/data.csv"),
    (lambda s, names: {f"{s}.csv": pixels(names)}, "val.csv"),
    (
        lambda s, names: {f"{s}-0.tar": shard(names[:2]), f"{s}-1.tar": shard(names[-1])},
        "val-0.tar",
    ),
    (lambda s, names: {f"{s}.tfrecord": b"".join(map(record, names.encode()))}, "val.tfrecord"),
    (arrays, "x_val.npy"),
]


@pytest.mark.parametrize(("layout", "path"), LAYOUTS)
@pytest.mark.parametrize(
    ("classes", "numbers"), [("bd", [0, 2]), ("d", [2]), ("ac", [3, 1])], ids=["two", "one", "new"]
)
def test_classes_keep_their_numbers(layout, path, classes, numbers, tmp_path):
    made(tmp_path, layout("train", "bcd") | layout("val", classes))
    source = formats.read(tmp_path / path)
    assert (source.labels.tolist(), source.classes) == (numbers, max(2, *numbers) + 1)
    assert len(source.found.class_names) == source.classes
    assert ("training lacks" in source.found.notes[-1]) == (3 in numbers)


@pytest.mark.parametrize(
    ("train", "held_out"),
    [("train", "test_a"), ("train_aug", "val"), ("trainset", "valset"), ("train", "holdout")],
)
def test_a_folder_with_a_plain_name_goes_with_the_only_other(train, held_out, tmp_path):
    made(
        tmp_path, images(*(f"{train}/{n}" for n in "abc"), f"{held_out}/a", f"{held_out}/c", each=1)
    )
    assert formats.read(tmp_path / held_out).labels.tolist() == [0, 2]


def test_a_split_that_a_key_names_keeps_its_numbers_and_its_scale(tmp_path):
    train = {"x_train": PIXELS[:3] * 1.0, "y_train": [1, 2, 3]}
    made(tmp_path, {"a.h5": h5(**train, x_test=np.ones((2, 8, 8)), y_test=[3, 2])})
    source = formats.read(tmp_path / "a.h5", Hints(sample_key="x_test"))
    assert (source.labels.tolist(), source.classes, source.full_scale) == ([2, 1], 3, 255)


def test_numbers_from_0_and_other_spellings_keep_their_class(tmp_path, monkeypatch):
    files = {"a/train.csv": table("0123"), "a/dev.csv": table("21")}
    made(tmp_path, files | {"train.csv": table(["neg", "pos"]), "test.csv": table(["POS"])})
    monkeypatch.chdir(tmp_path / "a")
    source = formats.read("dev.csv")
    assert (source.labels.tolist(), source.classes) == ([2, 1], 4)
    assert formats.read("../test.csv").labels.tolist() == [1]


@pytest.mark.parametrize("held_out", [table("c"), "id,text\n1,some words\n"])
def test_textcnn_has_the_vocabulary_of_training(held_out, tmp_path):
    made(tmp_path, {"train.csv": table("abc"), "test.csv": held_out})
    train, test = (fb.workload("textcnn", tmp_path / f"{s}.csv", 1) for s in ("train", "test"))
    assert test.vocabulary == train.vocabulary
    assert len(test.vocabulary) == 6


def test_characters_keep_their_numbers(tmp_path):
    header = "wav_filename,wav_filesize,transcript"
    made(tmp_path, {"train.txt": "abc", "valid.txt": "cza", "a.wav": WAV})
    made(tmp_path, {"train.csv": f"{header}\na.wav,1,abc", "dev.csv": f"{header}\na.wav,1,cza"})
    corpus, clips = formats.read(tmp_path / "valid.txt"), formats.read(tmp_path / "dev.csv")
    assert corpus.tokens.tolist() == clips.labels[0].tolist() == [2, 3, 0]
    assert corpus.classes == clips.classes == 4


def test_a_split_with_no_training_split_of_its_own_is_numbered_alone(tmp_path):
    made(tmp_path, {"cats_train.csv": table("abc"), "dogs_val.csv": table("bc")})
    made(tmp_path, {"train/other.csv": table("abc"), "test/mine.csv": table("bc")})
    for path in ("dogs_val.csv", "test/mine.csv"):
        assert formats.read(tmp_path / path).labels.tolist() == [0, 1]


def test_a_training_split_that_cannot_be_read_is_named(tmp_path):
    made(tmp_path, {"train.csv": "text,label\n", "val.csv": table("ab")})
    with pytest.raises(fb.FeedbenchError, match=r"training split.*train\.csv lists no texts"):
        formats.read(tmp_path / "val.csv")
