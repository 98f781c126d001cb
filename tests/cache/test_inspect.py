"""Inspection of caches that TensorFlow itself wrote, finished or not."""

import errno
import json
import os
import random
import shutil
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import google_crc32c
import pytest
import tensorflow as tf

from feedbench.cache import writers
from feedbench.cache.inspection import Component, inspect_cache
from feedbench.errors import FeedbenchError

WRITER = """
import sys
import tensorflow as tf

options = tf.data.Options()
options.experimental_optimization.inject_prefetch = False
numbers = tf.data.Dataset.range(10).with_options(options)
plain, checkpointed = (iter(numbers.cache(path)) for path in sys.argv[1:3])
next(plain), next(checkpointed)
tf.train.Checkpoint(iterator=checkpointed).write(sys.argv[3])
next(checkpointed)
print("writing", flush=True)
sys.stdin.read()
"""


def served(prefix, dataset=None):
    """One whole pass through the cache, and the number of elements that it gave."""
    dataset = tf.data.Dataset.range(10) if dataset is None else dataset
    return int(dataset.cache(str(prefix)).reduce(0, lambda count, _: count + 1))


def stepwise_writer(prefix):
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # which would write ahead
    return iter(tf.data.Dataset.range(10).cache(str(prefix)).with_options(options))


def checkpointed_writer(prefix, checkpoints, every=3):
    """An iterator that has just finished a shard, and so has no file open."""
    iterator = stepwise_writer(prefix)
    for _ in range(checkpoints):
        for _ in range(every):
            next(iterator)
        tf.raw_ops.SerializeIterator(resource_handle=iterator._iterator_resource)
    return iterator


def names(files):
    return [Path(file.path).name for file in files]


def follow_advice(found):
    text = str(found)
    command = text[text.index("  (cd ") :].split("\n\n")[0]
    subprocess.run(["bash", "-c", command], check=True)


def fingerprint(folder):
    def facts(path):
        status = path.stat()
        return status.st_mtime_ns, status.st_ctime_ns, path.is_file() and path.read_bytes()

    return {path: facts(path) for path in [folder, *folder.rglob("*")]}


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """What a writer of two caches left at kill -9, and how they looked while it lived."""
    folder = tmp_path_factory.mktemp("killed")
    prefixes = [folder / "plain", folder / "checkpointed"]
    checkpoint = tmp_path_factory.mktemp("saved") / "iterator"
    command = [sys.executable, "-c", WRITER, *prefixes, checkpoint]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"writing\n"
            alive = [inspect_cache(prefix) for prefix in prefixes]
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(writers.psutil, "pids", list)  # as from another container
                hidden = inspect_cache(prefixes[0])
        finally:
            process.kill()
    return SimpleNamespace(folder=folder, pid=process.pid, alive=alive, hidden=hidden)


@pytest.fixture
def remains(killed, tmp_path):
    return shutil.copytree(killed.folder, tmp_path / "it's [left] *")


def test_a_complete_cache_is_described(tmp_path):
    def clip(number):
        return tf.ones([number + 1, 26]), tf.strings.as_string(number), number

    served(tmp_path / "clips", tf.data.Dataset.range(10).map(clip))
    found = inspect_cache(tmp_path / "clips")
    assert (found.state, found.problem, found.elements, found.shards) == ("complete", None, 10, 1)
    features, text, number = found.components
    assert features == Component("float32", [1, 26], [10, 26], 55 * 26 * 4)
    assert (text.dtype, number) == ("string", Component("int64", [], [], 80))
    assert found.bytes == sum(file.stat().st_size for file in tmp_path.iterdir())
    assert sum(component.bytes for component in found.components) == found.files[1].bytes
    assert found.modified == (tmp_path / "clips.index").stat().st_mtime
    assert found.leftovers == found.locks == []
    assert json.loads(json.dumps(asdict(found))) == asdict(found)
    assert "float32 [1, 26] to [10, 26]" in str(found)
    assert "any dataset that names this path" in str(found)


def test_every_dtype_is_named_as_tensorflow_names_it(tmp_path):
    dtypes = [
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    ]
    element = tuple(tf.zeros([0, 2], dtype) for dtype in dtypes)
    served(tmp_path / "c", tf.data.Dataset.from_tensors(element))
    found = inspect_cache(tmp_path / "c")
    assert found.components == [Component(dtype, [0, 2], [0, 2], 0) for dtype in dtypes]


def test_ragged_and_sparse_tensors_are_variants(tmp_path):
    element = tf.ragged.constant([[1], [2, 3]]), tf.sparse.from_dense([0, 4])
    served(tmp_path / "c", tf.data.Dataset.from_tensors(element).repeat(3))
    found = inspect_cache(tmp_path / "c")
    assert (found.state, found.elements) == ("complete", 3)
    assert [component.dtype for component in found.components] == ["variant", "variant"]
    assert "ragged or sparse" in str(found)


def test_an_empty_cache_is_complete_and_says_that_it_serves_nothing(tmp_path):
    served(tmp_path / "c", tf.data.Dataset.range(0))
    found = inspect_cache(tmp_path / "c")
    assert (found.state, found.elements, found.components) == ("complete", 0, [])
    assert "no elements at all" in str(found)
    assert served(tmp_path / "c") == 0


def test_an_index_of_many_blocks_is_read_to_its_end(tmp_path):
    served(tmp_path / "c", tf.data.Dataset.range(30_000))
    found = inspect_cache(tmp_path / "c")
    assert found.files[0].bytes > 2 * 256 * 1024
    assert (found.elements, found.components[0].bytes) == (30_000, 240_000)


def test_checkpoints_make_shards_and_each_is_needed(tmp_path):
    list(checkpointed_writer(tmp_path / "c", checkpoints=2))
    found = inspect_cache(tmp_path / "c")
    assert (found.state, found.elements, found.shards, found.leftovers) == ("complete", 10, 3, [])
    (tmp_path / "c.data-00001-of-00003").unlink()
    found = inspect_cache(tmp_path / "c")
    assert (found.state, found.problem) == ("damaged", "c.data-00001-of-00003 is missing.")


def test_a_checkpoint_after_the_last_element_misnames_the_data(tmp_path):
    list(checkpointed_writer(tmp_path / "c", checkpoints=2, every=5))
    found = inspect_cache(tmp_path / "c")
    assert found.state == "damaged"
    assert "Renaming them to end in -of-00003" in found.problem
    with pytest.raises(tf.errors.NotFoundError):
        served(tmp_path / "c")
    for file in tmp_path.glob("c.data-*"):
        file.rename(file.with_name(file.name.replace("-of-00002", "-of-00003")))
    assert (inspect_cache(tmp_path / "c").state, served(tmp_path / "c")) == ("complete", 10)


def test_an_index_that_is_still_being_written_is_not_damaged(tmp_path):
    (tmp_path / "c_0.lockfile").touch()
    with (tmp_path / "c.index").open("wb"):
        assert inspect_cache(tmp_path / "c").state == "incomplete"
    assert inspect_cache(tmp_path / "c").state == "damaged"


def test_short_data_is_damage_and_the_advice_mends_it(tmp_path):
    served(tmp_path / "c")
    os.truncate(tmp_path / "c.data-00000-of-00001", 79)
    found = inspect_cache(tmp_path / "c")
    assert (found.state, found.elements) == ("damaged", 10)
    assert "79 of its 80 bytes" in found.problem
    with pytest.raises(tf.errors.OpError):
        served(tmp_path / "c")
    follow_advice(found)
    assert served(tmp_path / "c") == 10


def test_a_corrupt_index_is_damaged_or_still_says_the_same(tmp_path):
    served(tmp_path / "c")
    sound, index = inspect_cache(tmp_path / "c"), tmp_path / "c.index"
    original, draws = index.read_bytes(), random.Random(0)

    def inspected(content):
        index.write_bytes(content)
        found = inspect_cache(tmp_path / "c")
        assert str(found)
        return found

    for size in range(len(original)):
        assert inspected(original[:size]).state == "damaged"
        assert inspected(draws.randbytes(size) + original[-8:]).state == "damaged"
        changed = bytearray(original)
        changed[size] ^= draws.randrange(1, 256)
        found = inspected(changed)  # some bytes are padding
        assert found.state == "damaged" or found.components == sound.components


@pytest.mark.parametrize(
    ("start", "problem"),
    [
        (b"\xff" * 11, "a number in it has no end"),
        (b"\0\0\x01\x07", "a record does not describe a tensor"),
        (b"\0\x01\0a", "it has no header"),
    ],
)
def test_an_index_that_passes_its_checksum_can_still_be_damaged(start, problem, tmp_path):
    served(tmp_path / "c", tf.data.Dataset.range(1))
    overwrite_with_checksum(tmp_path / "c.index", 0, start)
    found = inspect_cache(tmp_path / "c")
    assert (found.state, found.problem) == ("damaged", f"Cannot read c.index: {problem}.")


def test_a_tensor_at_a_negative_offset_is_damage(tmp_path):
    served(tmp_path / "c", tf.data.Dataset.from_tensors(tf.zeros([1, 1, 1])))
    shape = (tmp_path / "c.index").read_bytes().index(b"\x12\x0c" + b"\x12\x02\x08\x01" * 3)
    shard_0, offset_minus_1 = b"\x18\x80\x00", b"\x20" + b"\xff" * 9 + b"\x01"
    overwrite_with_checksum(tmp_path / "c.index", shape, shard_0 + offset_minus_1)
    assert inspect_cache(tmp_path / "c").state == "damaged"


def overwrite_with_checksum(path, at, new):
    index = bytearray(path.read_bytes())

    def checksum(size):
        crc = google_crc32c.value(bytes(index[:size]))
        return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")

    (size,) = (n for n in range(1, len(index)) if index[n : n + 4] == checksum(n))
    index[at : at + len(new)] = new
    index[size : size + 4] = checksum(size)
    path.write_bytes(index)


def test_a_pipe_in_place_of_a_file_does_not_hang(tmp_path):
    for name in ("c.index", "c_0.lockfile", "c_0.data-00000-of-00001.tempstate1"):
        os.mkfifo(tmp_path / name)
    assert inspect_cache(tmp_path / "c").state == "damaged"


def test_a_live_writer_is_named_and_nothing_is_offered_for_deletion(killed):
    for found, shards in zip(killed.alive, (1, 2), strict=True):
        assert (found.state, found.shards, found.leftovers) == ("incomplete", shards, [])
        assert [(lock.writer, lock.pid) for lock in found.locks] == [("alive", killed.pid)] * shards
        assert "rm --" not in str(found)


def test_a_live_writer_is_found_even_when_its_process_is_hidden(killed):
    assert [(lock.writer, lock.pid) for lock in killed.hidden.locks] == [("alive", None)]


def test_a_live_writer_whose_lock_was_deleted_keeps_its_files(tmp_path):
    iterator = stepwise_writer(tmp_path / "c")
    next(iterator)
    (tmp_path / "c_0.lockfile").unlink()
    found = inspect_cache(tmp_path / "c")
    assert (found.state, found.leftovers) == ("incomplete", [])
    assert f"process {os.getpid()}" in found.problem


@pytest.mark.parametrize(("name", "shards"), [("plain", 1), ("checkpointed", 2)])
def test_a_killed_writer_is_dead_and_the_advice_unblocks_the_path(killed, remains, name, shards):
    assert [lock.writer for lock in inspect_cache(killed.folder / name).locks] == ["dead"] * shards
    found = inspect_cache(remains / name)
    assert (found.state, found.elements, found.shards) == ("incomplete", None, shards)
    assert 0 < found.locks[0].created <= time.time()
    assert "AlreadyExistsError" in str(found)
    with pytest.raises(tf.errors.AlreadyExistsError):
        served(shutil.copytree(remains, remains.with_name("unmended")) / name)
    follow_advice(found)
    assert inspect_cache(remains / name).state == "absent"
    assert served(remains / name) == 10


def test_a_reader_of_a_dead_writers_file_is_not_its_writer(remains):
    with Path(inspect_cache(remains / "plain").leftovers[0].path).open("rb"):
        assert inspect_cache(remains / "plain").locks[0].writer == "dead"


def test_a_writer_between_shards_is_unknown(tmp_path):
    iterator = checkpointed_writer(tmp_path / "c", checkpoints=2)
    found = inspect_cache(tmp_path / "c")
    assert [lock.writer for lock in found.locks] == ["unknown", "unknown"]
    assert "Once no job uses this path" in str(found)
    assert len(list(iterator)) == 4


def test_a_lock_alone_is_unknown(tmp_path):
    (lock := tmp_path / "c_0.lockfile").touch()
    (found,) = inspect_cache(tmp_path / "c").locks
    assert (found.writer, found.created) == ("unknown", lock.stat().st_mtime)


@pytest.mark.parametrize("doubt", ["nfs4", "NFS", "owner", "in use"])
def test_a_writer_is_never_dead_without_proof(remains, tmp_path, monkeypatch, doubt):
    def refuse(*_):
        raise OSError(errno.EACCES if doubt == "owner" else errno.EINVAL, "refused")

    if doubt == "nfs4":
        mounts = [SimpleNamespace(mountpoint=str(remains), fstype="nfs4")]
        mounts += writers.psutil.disk_partitions(all=True)
        monkeypatch.setattr(writers.psutil, "disk_partitions", lambda all: mounts)
    elif doubt == "NFS":
        (exports := tmp_path / "exports").write_text(f"# Version 1.1\n{tmp_path}\t*(rw)\n")
        monkeypatch.setattr(writers, "_NFS_EXPORTS", exports)
    else:
        monkeypatch.setattr("fcntl.fcntl", refuse)
    (lock,) = inspect_cache(remains / "plain").locks
    assert lock.writer == "unknown"
    assert doubt in lock.reason


def test_inspection_changes_nothing(remains):
    served(remains / "whole")
    served(remains / "cut")
    os.truncate(remains / "cut.index", 30)
    before = fingerprint(remains)
    for name in ("plain", "checkpointed", "whole", "cut", "absent", "no/folder"):
        lines = str(inspect_cache(remains / name)).splitlines()
        assert all(len(line) <= 100 for line in lines if remains.parent.name not in line)
    assert fingerprint(remains) == before


def test_neighbours_are_not_leftovers(remains):
    neighbours = ["plain2", "plain_1", "plain_10", "plain_0", "plain_1_0", "plain.old"]
    for name in neighbours:
        served(remains / name)
    found = inspect_cache(remains / "plain")
    assert (len(found.leftovers), names(found.locks)) == (1, ["plain_0.lockfile"])
    follow_advice(found)
    for name in neighbours:
        neighbour = inspect_cache(remains / name)
        assert (neighbour.state, neighbour.leftovers, neighbour.locks) == ("complete", [], [])
    found = inspect_cache(remains / "plain")
    assert found.state == "absent"
    assert "plain_0.index" in found.problem


def test_shards_are_recognised_after_their_locks_are_deleted(tmp_path):
    checkpointed_writer(tmp_path / "c", checkpoints=2)
    for lock in tmp_path.glob("*.lockfile"):
        lock.unlink()
    found = inspect_cache(tmp_path)
    assert (found.state, len(found.leftovers)) == ("incomplete", 4)


def test_leftovers_beside_a_complete_cache_can_go(remains):
    (remains / "plain_0.lockfile").unlink()
    (temporary,) = remains.glob("plain_0.*")
    temporary.rename(kept := remains / "kept")
    served(remains / "plain")
    kept.rename(temporary)
    found = inspect_cache(remains / "plain")
    assert (found.state, names(found.leftovers)) == ("complete", [temporary.name])
    follow_advice(found)
    found = inspect_cache(remains / "plain")
    assert (found.state, found.leftovers) == ("complete", [])


@pytest.mark.parametrize("name", ["c", "-données [1] *?", "rank_3", "my.index", ""])
def test_any_file_of_a_cache_or_its_folder_names_it(tmp_path, name):
    served(prefix := f"{tmp_path}/{name}")
    for given in (prefix, f"file://{prefix}", tmp_path, f"{tmp_path}/", *tmp_path.iterdir()):
        found = inspect_cache(given)
        assert (found.prefix, found.state) == (prefix, "complete")


def test_any_file_of_an_unfinished_cache_names_it(remains):
    for given in (*remains.glob("checkpointed*"), remains / "checkpointed_0"):
        assert inspect_cache(given).prefix == str(remains / "checkpointed")


def test_a_prefix_that_is_also_a_folder_is_a_prefix(tmp_path, monkeypatch):
    (tmp_path / "c").mkdir()
    served(tmp_path / "c")
    monkeypatch.chdir(tmp_path)
    assert {inspect_cache(given).prefix for given in ("c", "c/", ".")} == {str(tmp_path / "c")}


def test_a_name_that_is_not_text_can_be_printed_and_deleted(tmp_path):
    (lock := tmp_path / os.fsdecode(b"caf\xe9\n_0.lockfile")).touch()
    found = inspect_cache(tmp_path)
    str(found).encode()
    follow_advice(found)
    assert not lock.exists()


def test_nothing_there_is_absent(tmp_path):
    (tmp_path / "search.index").write_text("another program's")
    for given in (tmp_path, tmp_path / "c", tmp_path / "no" / "c"):
        found = inspect_cache(given)
        assert (found.state, found.bytes, found.elements) == ("absent", 0, None)
    assert "There is no folder" in str(found)


def test_a_folder_of_several_caches_lists_them(remains):
    with pytest.raises(FeedbenchError, match=r"2 caches \(checkpointed, plain\)"):
        inspect_cache(remains)


def test_a_model_checkpoint_is_not_a_cache(tmp_path):
    tf.train.Checkpoint(weights=tf.Variable(1.0)).write(str(tmp_path / "model"))
    for given in (tmp_path / "model", tmp_path):
        with pytest.raises(FeedbenchError, match=r"model checkpoint, not a tf\.data cache"):
            inspect_cache(given)
    served(tmp_path / "c")
    assert inspect_cache(tmp_path).prefix == str(tmp_path / "c")


@pytest.mark.parametrize(("given", "cause"), [("gs://bucket/c", "mount"), ("", "in memory")])
def test_what_is_not_a_local_path_is_refused(given, cause):
    with pytest.raises(FeedbenchError, match=cause):
        inspect_cache(given)


def test_an_unreadable_folder_is_an_error_not_an_absence(tmp_path, monkeypatch):
    def refuse(folder):  # permissions would not stop root
        raise PermissionError(errno.EACCES, "Permission denied", str(folder))

    monkeypatch.setattr(Path, "iterdir", refuse)
    with pytest.raises(FeedbenchError, match="Permission denied"):
        inspect_cache(tmp_path / "c")
