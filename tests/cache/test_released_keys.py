"""The keys of the named workloads' caches, as the first release made them.

A key that moves drops every such cache that users have, and nothing else would show it.
"""

import io
import tarfile
from pathlib import Path
from types import SimpleNamespace

import dill  # noqa: F401  which changes how classes are pickled, and must not change a key
import h5py
import numpy as np
import pytest
import soundfile
from PIL import Image

import feedbench as fb
from feedbench.cache import keys
from feedbench.data import limits, states
from feedbench.data.rows import fingerprint_of
from feedbench.data.stored import MappedRows
from feedbench.data.text.parsed import TextRows

PIXELS = (np.arange(40 * 28 * 28) % 251).astype(np.uint8).reshape(40, 28, 28)
LABELS = np.arange(40) % 10


def jpeg(number):
    Image.fromarray(PIXELS[number]).convert("RGB").save(encoded := io.BytesIO(), "JPEG")
    return encoded.getvalue()


def photos(folder):
    for number in range(4):
        (folder / "ab"[number % 2]).mkdir(exist_ok=True)
        (folder / "ab"[number % 2] / f"{number}.jpg").write_bytes(jpeg(number))
    return folder


def shard(folder):
    with tarfile.open(folder / "0.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        for number in range(4):
            for suffix, contents in (("jpg", jpeg(number).ljust(2000, b"\0")), ("cls", b"1")):
                (member := tarfile.TarInfo(f"{number}.{suffix}")).size = len(contents)
                archive.addfile(member, io.BytesIO(contents))
    return folder / "0.tar"


def npy(folder):
    np.save(folder / "images.npy", PIXELS)
    np.save(folder / "labels.npy", LABELS)
    return folder


def hdf5(folder):
    with h5py.File(folder / "digits.h5", "w") as file:
        file.create_dataset("images", data=PIXELS, chunks=(4, 28, 28), compression="gzip")
        file["labels"] = LABELS
    return folder / "digits.h5"


def sentences(folder):
    for name in ("neg", "pos"):
        (folder / f"reviews.{name}").write_text("".join(f"a {name} film {n}\n" for n in range(9)))
    return folder


def corpus(folder):
    (folder / "input.txt").write_text("Words without thoughts never to heaven go\n" * 60)
    return folder / "input.txt"


def tokens(folder):
    with h5py.File(folder / "book.h5", "w") as file:
        for split in ("train", "val", "test"):
            file[split] = (np.arange(2000) % 3 + 1).astype(np.uint8)
    (folder / "book.json").write_text('{"idx_to_token": {"1": "a", "2": "b", "3": "c"}}')
    return folder / "book.h5"


def clips(folder):
    for number in range(4):
        soundfile.write(folder / f"{number}.wav", np.zeros(8000 + 800 * number), 16000)
    rows = "".join(f"{number}.wav,16044,go on\n" for number in range(4))
    (folder / "train.csv").write_text(f"wav_filename,wav_filesize,transcript\n{rows}")
    return folder / "train.csv"


IN_MEMORY, ON_DISK = limits.HELD_BYTES, 1
RELEASED = {
    ("alexnet", photos, IN_MEMORY): "3f1dcb17a63e7474",
    ("resnet50", photos, IN_MEMORY): "a591f0e0cc540fad",
    ("alexnet", shard, IN_MEMORY): "d89a0d33e8219232",
    ("fcn5", hdf5, ON_DISK): "80cbbe5c53cfc6f1",
    ("textcnn", sentences, IN_MEMORY): "6b01279e697b2b14",
    ("char-rnn", corpus, IN_MEMORY): "7e2f11af9f93e1f2",
    ("char-rnn", tokens, ON_DISK): "fe9a83d17c8d21e4",
    ("speech", clips, IN_MEMORY): "f1c799ab198b6dee",
    ("fcn5", npy, IN_MEMORY): "5a76e18903337bf8",
    ("fcn5", npy, ON_DISK): "46524aac3f1b7427",
    ("alexnet", npy, IN_MEMORY): "cb3d2440cf30bb7c",
    ("alexnet", npy, ON_DISK): "7d35aa860676dd6a",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Gives a new folder whose path and files' states are the same on every machine."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEEDBENCH_HOME", "/proc/self/cwd/home")
    state = SimpleNamespace(st_size=1, st_mtime_ns=2, st_ctime_ns=3)
    monkeypatch.setattr(states, "stat", lambda path: state)
    (folder := Path("/proc/self/cwd/data")).mkdir()
    return folder


def key_of(name, data):
    work = fb.workload(name, data, batch_size=2)
    return keys.identity(work, np.arange(len(work)), "layout", "part").key[:16]


@pytest.mark.parametrize(("name", "write", "held"), RELEASED)
def test_a_key_is_what_it_was(name, write, held, folder, monkeypatch):
    monkeypatch.setattr(limits, "HELD_BYTES", held)
    assert key_of(name, write(folder)) == RELEASED[name, write, held]


def test_texts_on_disk_are_described_as_they_were(folder):
    """The path of their parsed copy differs between machines, so the rows are made directly."""
    (folder / "texts").write_bytes(bytes(100))
    assert states.digest(fingerprint_of(TextRows(f"{folder}/texts", 3))).startswith(
        "ad578ce8520022b8"
    )


def test_a_key_outlasts_a_move_of_a_class_to_another_module(folder, monkeypatch):
    monkeypatch.setattr(limits, "HELD_BYTES", ON_DISK)
    monkeypatch.setattr(MappedRows, "__module__", "feedbench.elsewhere")
    assert key_of("fcn5", npy(folder)) == RELEASED["fcn5", npy, ON_DISK]
