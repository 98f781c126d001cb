"""Every format's source keeps the contract, and one that is new to the pipelines is served."""

import os
import pickle
import zipfile
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pytest
import shards
from data_files import TWELVE_SAMPLES, read
from reference_checks import NAMES, assert_reference
from reference_checks import read as batches_of

import feedbench as fb
from feedbench import names
from feedbench.data import blocks, screening, states, windows
from feedbench.data.encoded import EncodedSource
from feedbench.data.source import Corpus
from feedbench.data.span import bytes_of
from feedbench.pipelines._specs import parse


class Member(NamedTuple):
    archive: str
    name: str

    def read(self):
        with zipfile.ZipFile(self.archive) as archive:
            return archive.read(self.name)


@dataclass(frozen=True, eq=False, kw_only=True)
class ZipSource(EncodedSource):
    """All that a new way to store images has to define."""

    archive: str
    members: np.ndarray

    def take(self, rows):
        return replace(self, members=self.members[rows], labels=self.labels[rows])

    def sample(self, row):
        return Member(self.archive, str(self.members[row]))

    def files(self):
        return [self.archive]

    def fingerprint(self, rows):
        return [*states.of_files([self.archive]), *self.members[rows]]

    def stored_bytes(self):
        return sum(len(self.sample(row).read()) for row in range(len(self)))


def zipped(folder):
    members, file = np.array([f"{number}.jpg" for number in range(12)]), str(folder / "a.zip")
    with zipfile.ZipFile(file, "w") as archive:
        for number, name in enumerate(members):
            archive.writestr(name, shards.jpeg(number))
    return ZipSource(
        archive=file, members=members, labels=np.arange(12) % 3, classes=3, origin=file
    )


def made(format, folder):
    folder.mkdir()
    data = zipped(folder) if format == "zip" else read(folder, TWELVE_SAMPLES[format])
    return windows.cut(data, 2) if isinstance(data, Corpus) else data


@pytest.fixture(params=[*names.FORMATS, "zip"])
def format(request):
    return request.param


@pytest.fixture
def source(format, tmp_path):
    return made(format, tmp_path / "data")


def contents(source):
    def stored(sample):
        is_encoded = isinstance(source, EncodedSource)
        return bytes(bytes_of(sample)) if is_encoded else np.asarray(sample).tolist()

    rows = range(len(source))
    return [(stored(source.sample(n)), source.labels[n].tolist(), source.name_of(n)) for n in rows]


def fingerprint(source):
    return states.digest(source.fingerprint(np.arange(len(source))))


def test_every_sample_can_be_read_and_is_measured(source):
    assert not any(error for _, error in screening.verdicts(source, range(len(source))))
    assert source.take(np.arange(1)).stored_bytes() in range(1, source.stored_bytes())
    assert all(map(os.path.isfile, source.files()))


def test_a_part_and_a_pickled_copy_hold_the_same_samples(source):
    whole, rows = contents(source), np.array([3, 0, 3, 1])
    copy = pickle.loads(pickle.dumps(source))
    assert (contents(copy), fingerprint(copy)) == (whole, fingerprint(source))
    part = source.take(rows).take(np.array([2, 3, 1]))
    assert [each[:2] for each in contents(part)] == [whole[row][:2] for row in (3, 1, 0)]


def test_the_fingerprint_changes_with_the_samples(source):
    assert fingerprint(source.take(np.array([0, 1]))) != fingerprint(source.take(np.array([0, 2])))
    before = fingerprint(source)
    for file in source.files()[:1]:
        os.utime(file, ns=(0, 0))
        assert fingerprint(source) != before


def test_a_copy_elsewhere_has_the_same_portable_fingerprint(format, source, tmp_path):
    own, other = ([*each.portable_fingerprint()] for each in (source, made(format, tmp_path / "b")))
    assert own == other != [*source.take(np.arange(4)).portable_fingerprint()]


@pytest.mark.parametrize("format", ["class-folders", "tfrecord", "webdataset", "parquet", "arrow"])
def test_a_block_is_fetched_as_its_samples_are_read(source):
    tiled = source.take(rows := np.arange(30) % 12)
    for some in blocks.reads(np.arange(len(rows)), tiled.blocks):
        assert (np.diff(rows[some]) > 0).all()
        assert tiled.fetch(some) == [bytes_of(tiled.sample(row)) for row in some]


@pytest.mark.parametrize("name", NAMES)
def test_a_new_kind_of_source_needs_no_change_to_a_pipeline(name, photos, tmp_path):
    work = replace(fb.workload("resnet50", photos, 4), source=zipped(tmp_path))
    assert_reference(work, batches_of(parse(name).load()(work, epochs=2)), 0, steps=3)
