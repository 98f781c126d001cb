"""IDX, NumPy and HDF5 files, and torch-rnn's use of HDF5."""

import bz2
import fcntl
import gzip
import json
import lzma
import multiprocessing
import pickle
import random
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from feedbench.data import limits
from feedbench.data.arrays import hdf5_rows
from feedbench.data.arrays.hdf5_rows import Hdf5Rows
from feedbench.data.files import streams
from feedbench.data.found import BadSample, Hints
from feedbench.data.readers import hdf5, idx, npy, torch_rnn
from feedbench.data.recognition import sniffing
from feedbench.data.stored import MappedRows
from feedbench.errors import FeedbenchError

IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
X = np.random.default_rng(0).integers(0, 256, (12, 6, 5), np.uint8)
Y = np.arange(12) % 3


@pytest.fixture(params=["in memory", "on disk"])
def large(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr(limits, "HELD_BYTES", 0)
    return request.param == "on disk"


@pytest.fixture
def copied_digits(digits, tmp_path):
    return shutil.copytree(digits, tmp_path / "digits")


def save(folder, files):
    """Each file holds one array, or a dict of them."""
    for name, contents in files.items():
        (path := folder / name).parent.mkdir(exist_ok=True)
        if path.suffix.lower() == ".h5":
            with h5py.File(path, "w") as file:
                file.update(contents)
            continue
        with path.open("wb") as file:
            np.savez(file, **contents) if isinstance(contents, dict) else np.save(file, contents)
    return path


def chunked(path, x=X, **layout):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=x, **layout)
        file["y"] = np.arange(len(x)) % 3
    return path


def assert_holds(source, x=X, y=Y):
    assert_array_equal(source.array[:], x)
    assert_array_equal(source.labels, y)
    assert source.array.dtype.isnative and source.labels.dtype == np.int64


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_a_stream_is_unpacked_by_its_contents_and_can_seek(pack, tmp_path):
    (file := tmp_path / "file").write_bytes(pack(b"one\ntwo\n" * 20_000))
    assert bool(streams.unpacker_of(file)) == (pack is not bytes)
    with streams.opened(file) as stream:
        assert len(stream.read()) == 160_000
        assert (stream.seek(4), stream.readline()) == (4, b"two\n")


def test_a_stream_stops_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1000)
    (file := tmp_path / "bomb").write_bytes(gzip.compress(bytes(1_000_000)))
    with pytest.raises(FeedbenchError, match="unpacks to over"), streams.opened(file) as stream:
        stream.read()


@pytest.mark.parametrize("suffix", [".GZ", ""])
def test_gzipped_idx_is_read_whatever_its_name(digits, tmp_path, suffix, large):
    for file in digits.iterdir():
        (tmp_path / f"{file.name}{suffix}").write_bytes(gzip.compress(file.read_bytes()))
    plain, packed = idx.read(digits), idx.read(tmp_path)
    assert (packed.array.shape, isinstance(packed.array, MappedRows)) == ((203, 28, 28), large)
    assert_holds(packed, plain.array[:], plain.labels)
    assert len(list(tmp_path.iterdir())) == 2


def test_idx_prefers_the_training_set_and_its_unpacked_twin(tmp_path):
    idx.write(tmp_path / "train-images.idx3-ubyte", X)
    idx.write(tmp_path / LABELS, Y)
    idx.write(tmp_path / "t10k-images-idx3-ubyte", X[:4])
    idx.write(tmp_path / "t10k-labels-idx1-ubyte", Y[1:5])
    for stray in (f"{IMAGES}.gz", f"._{IMAGES}", ".DS_Store", "class_to_idx.json"):
        (tmp_path / stray).write_text("stray")
    assert_holds(source := idx.read(tmp_path))
    assert "Passed over t10k-images" in source.found.notes[-1]
    assert_holds(idx.read(tmp_path / "t10k-images-idx3-ubyte"), X[:4], Y[1:5])


def test_idx_of_floats_with_a_named_labels_file(tmp_path):
    (file := tmp_path / "pictures").write_bytes(
        struct.pack(">4I", 0x0D03, *X.shape) + X.astype(">f4").tobytes()
    )
    idx.write(tmp_path / "answers.idx", Y)
    assert_holds(idx.read(file, Hints(label_key="answers.idx")))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (IMAGES, lambda data: data[:-5], "its header promises"),
        (IMAGES, lambda data: gzip.compress(data + b"more"), "it holds more"),
        (IMAGES, lambda data: b"<html>Not found</html>", "not an IDX file"),
        (IMAGES, lambda data: gzip.compress(data)[:-100], "it is damaged"),
        (IMAGES, lambda data: gzip.compress(data[:4] + b"\xff" * 12), "unpacks to over"),
        (LABELS, lambda data: data[:7] + b"\x01\x00", "203 images but"),
    ],
)
def test_damaged_idx_is_explained(copied_digits, name, damage, message):
    file = copied_digits / name
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(FeedbenchError, match=message):
        idx.read(copied_digits)


def test_missing_idx_labels_are_named(copied_digits):
    (copied_digits / LABELS).unlink()
    with pytest.raises(FeedbenchError, match=LABELS):
        idx.read(copied_digits)
    assert idx.read(copied_digits, Hints(label_key="none")).classes is None


@pytest.mark.parametrize("write", [None, np.savez, np.savez_compressed])
@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype(">f4")], ids=["C", "F", "big"])
def test_every_numpy_layout_gives_the_same_rows(write, x, large, tmp_path):
    if write:
        write(tmp_path / "set.npz", x_test=X[:3], y_test=Y[:3], x_train=x, y_train=Y)
    else:
        save(tmp_path, {"x.npy": x, "y.npy": Y})
    assert_holds(source := npy.read(tmp_path))
    assert (isinstance(source.array, MappedRows), source.full_scale) == (large, 255)
    in_place = write is not np.savez_compressed and x.flags.c_contiguous
    assert any(str(tmp_path) in file for file in source.files()) == (large and in_place)


@pytest.mark.parametrize(
    "files",
    [
        {"a.npz": {"arr_0": X, "arr_1": Y}},
        {"a.NPZ": {"image_ids": Y[::-1], "images": X, "image_labels": Y, "label_names": Y[:3]}},
        {"y_test.npy": Y[::-1], "X_test.npy": X + 1, "y_train.npy": Y, "X_train.NPY": X},
        {"testY.npy": Y[::-1], "trainY.npy": Y, "trainX.npy": X},
        {"labels.npy": Y, "._photos.npy": X + 1, "phötos 1.npy": X},
        {"x.npy": X + 1, "Train/targets.npy": Y, "Train/data.npy": X},
        {"a.h5": {"test/x": X + 1, "test/y": Y[::-1], "train/x": X, "train/y": Y}},
        {"cats.h5": {"list_classes": Y[:2], "train_set_x": X, "train_set_y": Y[:, None]}},
        {"a_train_y.h5": {"y": Y.reshape(-1, 1, 1, 1)}, "a_train_x.h5": {"x": X}},
    ],
)
def test_samples_and_labels_are_paired_from_the_folder_or_the_file(files, tmp_path):
    file = save(tmp_path, files)
    for path in (tmp_path, file):
        assert_holds((hdf5 if file.suffix == ".h5" else npy).read(path))


@pytest.mark.parametrize(("reader", "suffix"), [(npy, "npz"), (hdf5, "h5")])
def test_shards_are_joined_in_the_order_of_their_numbers(reader, suffix, large, tmp_path):
    for number, rows in {2: slice(5), 10: slice(5, 12)}.items():
        save(tmp_path, {f"train{number}.{suffix}": {"data": X[rows], "label": Y[rows]}})
    (tmp_path / f"test0.{suffix}").write_text("damaged, but never opened")
    assert_holds(source := reader.read(tmp_path))
    assert_array_equal(source.array[[11, 0, 5, 4]], X[[11, 0, 5, 4]])
    assert reader is npy or len(source.files()) == 2


def test_each_shard_gets_its_own_labels_file(tmp_path):
    save(tmp_path, {"x_0.npy": X[:6], "x_1.npy": X[6:], "y_0.npy": Y[:6], "y_1.npy": Y[6:] + 3})
    assert_holds(npy.read(tmp_path), y=np.r_[Y[:6], Y[6:] + 3])


@pytest.mark.parametrize(
    ("stored", "names"),
    [
        (Y.astype(float), ()),
        (np.eye(3)[Y], ()),
        (np.eye(3)[Y] * 0.7 + 0.1, ()),
        (Y + 1, ("1", "2", "3")),
        (Y - 1, ("-1", "0", "1")),
        (np.array([0, 7, 2**62])[Y], ("0", "7", str(2**62))),
        (np.array(["2", "10", "100"])[Y], ("2", "10", "100")),
        (np.array([b"ant", b"bee ", "chèvre".encode()])[Y], ("ant", "bee", "chèvre")),
    ],
)
def test_labels_become_numbers_from_0(stored, names, tmp_path):
    source = npy.read(save(tmp_path, {"a.npz": {"x": X, "y": stored}}))
    assert_holds(source)
    assert (source.classes, source.found.class_names) == (3, names)


def test_labels_can_be_named_or_left_out(tmp_path):
    animals = np.array(["ant", "bee", "cat"], object)[Y]
    file = save(tmp_path, {"a.h5": {"x": X, "animal": animals}})
    (tmp_path / "list.txt").write_text("\r\n".join(["Label", *animals, "", ""]), "utf-16")
    save(tmp_path, {"list.npy": Y})
    for key in ("animal", "list.txt", str(tmp_path / "list.npy")):
        assert_holds(hdf5.read(file, Hints(label_key=key)))
    assert_holds(source := hdf5.read(file), y=np.zeros(12))
    assert source.classes is None and "--label-key" in source.found.notes[-1]


def test_rows_without_a_label_or_with_nan_are_left_out(large, tmp_path):
    x, y = X.astype(float), Y.astype(float)
    x[3, 1, 1] = y[7] = np.nan
    source = npy.read(file := save(tmp_path, {"a.npz": {"x": x, "y": y}}))
    assert_holds(source, np.delete(X, [3, 7], 0), np.delete(Y, [3, 7]))
    assert source.found.bad == (
        (f"row 3 of x in {file}", "it holds NaN or infinity"),
        (f"row 7 of x in {file}", "it has no label"),
    )
    caveat = "Only some rows were checked, so there may be more that cannot be read."
    assert (caveat in source.found.notes) == large


@pytest.mark.parametrize(
    ("x", "white"),
    [
        (X / 250, 1),
        (X > 9, 1),
        ((X - 99.0) / 50, 1),
        (X.astype(int), 255),
        (X * np.uint16(9), 65535),
    ],
)
def test_white_is_judged_from_the_values(x, white, tmp_path):
    assert npy.read(save(tmp_path, {"x.npy": x})).full_scale == white


@pytest.mark.parametrize(("reader", "name"), [(npy, "a.npz"), (hdf5, "a.h5")])
def test_image_shape_shapes_flat_rows_and_never_scrambles_others(reader, name, large, tmp_path):
    first = X.reshape(12, 3, 2, 5)
    file = save(tmp_path, {name: {"flat": X.reshape(12, 30), "first": first, "y": Y}})
    assert_holds(source := reader.read(file, Hints(sample_key="flat", image_shape=(6, 5))))
    assert_array_equal(source.array[[4, 1]], X[[4, 1]])
    assert_holds(reader.read(file, Hints(sample_key="first", image_shape=(2, 5, 3))), first)
    with pytest.raises(FeedbenchError, match="does not fit --image-shape 6x5"):
        reader.read(file, Hints(sample_key="first", image_shape=(6, 5)))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.npz": {"left": X, "right": X}}, "several sets .* --sample-key"),
        ({"cifar10.npy": X, "cifar100.npy": X}, "several sets"),
        ({"x_test.npy": X, "x_val.npy": X}, "several sets"),
        ({"img_0.npy": X[0], "img_1.npy": X[1]}, "could be one image"),
        ({"x_0.npy": X, "x_1.npy": X[:, :2]}, r"rows of .*x_1.npy are \(2, 5\)"),
        ({"x_0.npy": X, "x_1.npy": X, "y_0.npy": Y}, "Only 1 of the 2 shards"),
        ({"a.npz": {"x": X, "fine_labels": Y, "coarse_labels": Y}}, "Several .* --label-key"),
        ({"x.npy": X, "y.npy": Y[:5]}, "12 images but"),
        ({"x.npy": X, "y.npy": Y / 2}, "0.5 is not a whole number"),
        ({"x.npy": X, "y.npy": np.ones((12, 2))}, "not one-hot"),
        ({"x.npy": X, "y.npy": X}, "not one class"),
        ({"x.npy": X, "y.npy": Y.astype(object)}, "pickled .* --label-key none"),
        ({"x.npy": np.array({"x": X})}, "pickled"),
        ({"x.npy": X * 1j}, "real numbers"),
        ({"x.npy": X[:0]}, "holds no samples"),
        ({"y.npy": Y}, "Found no images"),
    ],
)
def test_what_is_unclear_or_unfit_is_refused(files, message, tmp_path):
    save(tmp_path, files)
    with pytest.raises(FeedbenchError, match=message):
        npy.read(tmp_path)


@pytest.mark.parametrize("hints", [Hints(sample_key="z"), Hints(label_key="z")])
def test_a_wrong_key_lists_the_right_ones(hints, tmp_path):
    with pytest.raises(FeedbenchError, match=r"'z'.* x, y"):
        npy.read(save(tmp_path, {"a.npz": {"x": X, "y": Y}}), hints)


@pytest.mark.parametrize("limit", ["RECORD_BYTES", "CHUNK_BYTES", "CLASSES"])
def test_the_limits_hold(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(FeedbenchError, match=r"limit of 2 bytes|over 2 values"):
        hdf5.read(chunked(tmp_path / "a.h5", chunks=(4, 6, 5)))


@pytest.mark.parametrize(
    ("layout", "amplification"),
    [
        ({}, 1),
        ({"chunks": (50, 6, 5)}, 1),
        ({"chunks": (50, 2, 5)}, 50),
        ({"chunks": (1, 6, 5), "compression": "lzf"}, 1),
        ({"chunks": (64, 4, 5), "compression": "gzip"}, 85.33),
    ],
)
def test_hdf5_rows_index_as_numpy_does(layout, amplification, tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5_rows, "_SPAN_BYTES", 1000)  # so that some rows are too far apart
    x = np.random.default_rng(0).integers(0, 256, (200, 6, 5))
    source = hdf5.read(chunked(tmp_path / "a.h5", x.astype(">i2"), **layout))
    rows = pickle.loads(pickle.dumps(source.array))
    assert isinstance(rows, Hdf5Rows) and rows.reader == "h5py"
    for index in ([199, 3, 3, 70, 4, 64, 63], [0, -1], [], 5, slice(60, 70), slice(9, 9)):
        assert_array_equal(rows[index], x[index].astype(np.int16), strict=True)
    assert_array_equal(rows.select(np.array([9, 2, 7]))[1:], x[[2, 7]])
    details = json.loads(json.dumps(source.found.details))
    assert details["compression"] == layout.get("compression")
    assert details["read_amplification"] == amplification
    assert any("chunks=(1, 6, 5)" in note for note in source.found.notes) == (amplification > 1)


def test_a_batch_asks_for_each_chunk_once(tmp_path, monkeypatch):
    rows = hdf5.read(chunked(tmp_path / "a.h5", chunks=(4, 6, 5), compression="gzip")).array
    asked, get = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda d, i: asked.append(i) or get(d, i))
    rows[[9, 0, 11, 2, 0, 8]]
    assert asked == [slice(0, 3), slice(8, 12)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_hdf5_is_read_from_threads_and_forks_and_is_not_locked(tmp_path):
    rows = hdf5.read(file := chunked(tmp_path / "a.h5", chunks=(2, 6, 5), compression="gzip")).array
    with ThreadPoolExecutor(2) as pool:
        batches = pool.map(rows.take, [[7, 1, 10]] * 300)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: assert_array_equal(rows[[3, 2]], X[[3, 2]]), daemon=True
        )
        child.start()
        child.join(30)
        assert child.exitcode == 0 and all((each == X[[7, 1, 10]]).all() for each in batches)
    with file.open() as other:
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    rows.release()
    with h5py.File(file):
        assert_holds(hdf5.read(file))


def test_a_corrupt_chunk_names_its_rows(tmp_path):
    before = hdf5.read(path := chunked(tmp_path / "a.h5", chunks=(4, 6, 5), compression="gzip"))
    with h5py.File(path, "r+") as file:
        file["x"].id.write_direct_chunk((4, 0, 0), b"not gzip")
    with pytest.raises(BadSample, match=r"rows 4 to 7 of x in .*a\.h5"):
        before.array[[0, 6]]
    after, kept = hdf5.read(path), np.r_[:4, 8:12]
    assert_holds(after, X[kept], Y[kept])
    assert [bad.where for bad in after.found.bad] == [
        f"row {n} of x in {path}" for n in range(4, 8)
    ]


def virtual(file, other):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource(other, "x", X.shape)
    file.create_virtual_dataset("x", layout)


def unknown_filter(file, _):
    x = file.create_dataset("x", X.shape, "u1", compression=32123, allow_unknown_filter=True)
    x.id.write_direct_chunk((0, 0, 0), b"packed")


def mostly_unwritten(file, _):
    file.create_dataset("x", (10**12, 6, 5), "u1", chunks=(1, 6, 5))[0] = 1


@pytest.mark.parametrize(
    ("fill", "message"),
    [
        (lambda file, other: file.update(x=h5py.ExternalLink(other, "x")), "other files"),
        (lambda file, other: file.create_dataset("x", (2, 2), external=other), "other files"),
        (virtual, "other files"),
        (unknown_filter, "filter number 32123"),
        (lambda file, _: file.create_dataset("x", X.shape), "never written"),
        (mostly_unwritten, "unpacks to over"),
    ],
)
def test_hdf5_whose_values_are_not_at_hand_is_refused(fill, message, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        fill(file, str(chunked(tmp_path / "other.h5")))
    with pytest.raises(FeedbenchError, match=message):
        hdf5.read(tmp_path / "a.h5")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "packed.npz", IMAGES])
def test_cut_and_flipped_bytes_never_give_a_traceback(name, tmp_path):
    save(tmp_path, {"a.npy": X[:2], "a.npz": {"x": X[:2], "y": Y[:2]}})
    np.savez_compressed(tmp_path / "packed.npz", x=X[:2], y=Y[:2])
    idx.write(tmp_path / IMAGES, X[:2])
    whole, choice, refused = (file := tmp_path / name).read_bytes(), random.Random(0), 0
    for turn in range(120):
        damaged = bytearray(whole)
        damaged[at := choice.randrange(len(whole))] ^= 1 << choice.randrange(8)
        file.write_bytes(damaged if turn % 4 else whole[:at])
        try:
            source = (idx if name == IMAGES else npy).read(file, Hints(label_key="none"))
        except FeedbenchError:
            refused += 1
        else:
            assert turn % 4 and (file.suffix != ".npz" or (source.array == X[:2]).all())
    assert refused > 30


def rnn_files(folder, train, tokens="abc"):
    numbers = {str(number): token for number, token in enumerate(tokens, 1)}
    (folder / "play.json").write_text(json.dumps({"idx_to_token": numbers}))
    return save(folder, {"play.h5": {"train": np.uint8(train), "val": [1], "test": [2, 3]}})


def test_torch_rnn_is_read_from_either_file_or_their_folder(tmp_path):
    file = rnn_files(tmp_path, Y + 1)
    kinds = [sniffing.kind_of(each, Hints()) for each in (file, chunked(tmp_path / "images.h5"))]
    assert kinds == ["torch-rnn", "hdf5"]
    assert not torch_rnn._has_runs_of_tokens(tmp_path / "play.json")
    for path in (file, tmp_path / "play.json", tmp_path):
        corpus = torch_rnn.read(path)
        assert (corpus.first, corpus.classes, corpus.tokens.reader) == (1, 3, "h5py")
        assert corpus.tokens[2:6].tolist() == [3, 1, 2, 3]
    assert corpus.found.details["tokens"] == {"train": 12, "val": 1, "test": 2}
    assert corpus.found.details["total_tokens"] == 15


@pytest.mark.parametrize(
    ("train", "tokens", "message"),
    [
        ([1, 2, 4], "abc", "Token 2 of .* is 4"),
        ([1, 0], "abc", "Token 1 of .* is 0"),
        ([1], "", "not torch-rnn's vocabulary"),
        ([], "abc", "holds no samples"),
    ],
)
def test_tokens_must_fit_the_vocabulary(train, tokens, message, tmp_path):
    with pytest.raises(FeedbenchError, match=message):
        torch_rnn.read(rnn_files(tmp_path, train, tokens))


def test_a_missing_vocabulary_is_named(tmp_path):
    with pytest.raises(FeedbenchError, match=r"as play\.json"):
        torch_rnn.read(save(tmp_path, {"play.h5": {"train": Y + 1}}))
