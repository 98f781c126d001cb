"""Braces and wildcards in a path."""

import numpy as np
import pytest
from columnar_files import parquet_images
from data_files import record
from tar_files import CLASSES, assert_holds, shard

from feedbench.data import formats, limits
from feedbench.errors import FeedbenchError


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for at in range(11):
        shard(folder / f"set/train-{at}.tar", [2 * at, 2 * at + 1])
    shard(folder / "set/val-0.tar", [1, 2])
    shard(folder / "set/val-1.tar", [4, 5])
    (folder / "set/README.md").write_text("Insects, and a cat.")
    return folder


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [
        ("set/train-{0..10}.tar", range(22)),
        ("set/train-{10,0,1,0}.tar", [0, 1, 2, 3, 20, 21]),
        ("set/train-[12].tar", range(2, 6)),
        ("set/*", range(22)),
        ("**/*.tar", range(22)),
        ("set/{train,val}-?.tar", range(20)),
    ],
)
def test_a_pattern_gives_its_training_shards_in_natural_order(pattern, numbers, folder):
    assert_holds(source := formats.read(folder / pattern), numbers)
    assert (source.origin, source.found.format) == (str(folder / pattern), "webdataset")


@pytest.mark.parametrize(("pattern", "numbers"), [("val-*", [1, 2, 4, 5]), ("val-1*", [4, 5])])
def test_a_validation_split_has_the_training_splits_numbers(pattern, numbers, folder):
    assert_holds(source := formats.read(folder / "set" / pattern), numbers)
    assert source.found.class_names == tuple(CLASSES)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("set/train-{9..11}.tar", r"No file matches \S+/train-11.tar, which is a part of"),
        ("set/*.parquet", "No file matches"),
        (f"set/{{0..{limits.BRACE_MEMBERS}}}", "the limit for braces"),
        ("set/train-{0.tar", "Cannot open the data"),
    ],
)
def test_a_pattern_that_lacks_a_file_is_refused(pattern, message, folder):
    with pytest.raises(FeedbenchError, match=message):
        formats.read(folder / pattern)


def test_a_path_that_exists_is_no_pattern(tmp_path):
    shard(tmp_path / "a.tar", [3, 4, 5])
    assert_holds(formats.read(shard(tmp_path / "[a].tar", range(3))), range(3))
    assert_holds(formats.read(shard(tmp_path / "{a,b}.tar", range(6))), range(6))


def test_a_folders_name_may_tell_the_split(tmp_path):
    shard(tmp_path / "train/0.tar", range(3))
    shard(tmp_path / "test/0.tar", [4, 5])
    assert_holds(source := formats.read(tmp_path / "*/*.tar"), range(3))
    assert source.found.notes == ("Read train/0.tar, and passed over test/0.tar.",)


def test_each_format_of_shards_takes_a_pattern(tmp_path):
    parquet_images(tmp_path, shards=3, rows=3)
    for at in range(3):
        (tmp_path / f"{at}.tfrecord").write_bytes(record(at))
        np.save(tmp_path / f"{at}.npy", np.zeros((4, 8, 8), np.uint8))
    assert_holds(formats.read(tmp_path / "train-0000{0,1}-*"), range(6))
    assert formats.read(tmp_path / "{0,1}.tfrecord").labels.tolist() == [0, 1]
    with pytest.raises(FeedbenchError, match=r"several ways: .*tfrecord"):
        formats.read(tmp_path / "*")
    with pytest.raises(FeedbenchError, match="npy, which takes no pattern"):
        formats.read(tmp_path / "*.npy")
