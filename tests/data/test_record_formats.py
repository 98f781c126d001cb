"""TFRecord files and WebDataset shards."""

import gzip
import io
import json
import random
import struct
import tarfile
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from feedbench.data import limits
from feedbench.data.found import Hints
from feedbench.data.readers import tfrecord, webdataset
from feedbench.data.recognition import sniffing
from feedbench.data.records import tfrecord_file
from feedbench.errors import FeedbenchError

X = np.random.default_rng(0).integers(0, 256, (6, 8, 7, 3), np.uint8)
Y = [0, 1, 2, 2, 1, 0]
SIZES = {"height": 8, "width": 7, "depth": 3}


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


PNGS = [png(each) for each in X]


def example(features):
    message = tfrecord_file._example_class()()
    for key, value in features.items():
        values = value if isinstance(value, list) else [value]
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
        feature = message.features.entries.add(key=key.encode()).feature
        getattr(feature, kind).values.extend(values)
    return message.SerializeToString()


def framed(data):
    parts = (struct.pack("<Q", len(data)), data)
    return b"".join(part + struct.pack("<I", tfrecord_file.masked_crc(part)) for part in parts)


def records(features=lambda n: {"image": PNGS[n], "label": Y[n]}, rows=range(6)):
    return b"".join(framed(example(features(n))) for n in rows)


def tar(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, data in members:
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def members(fields=lambda n: {"cls": b"%d\n" % Y[n], "png": PNGS[n]}, rows=range(6)):
    return [(f"set.v1/{n}.{suffix}", data) for n in rows for suffix, data in fields(n).items()]


def written(folder, data, name="data"):
    (folder / name).write_bytes(data)
    return folder / name


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def assert_holds(source, rows=range(6)):
    assert [source.sample(row).read() for row in range(len(source))] == [PNGS[n] for n in rows]
    assert source.labels.tolist() == [Y[n] for n in rows]


def test_the_checksum_is_a_masked_crc32c():
    crc = 0xE3069283  # the standard's check value
    assert tfrecord_file.masked_crc(b"123456789") == ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def test_what_tensorflow_writes_is_read(tmp_path):
    tf = pytest.importorskip("tensorflow")
    for number, compression in enumerate(["", "GZIP", "ZLIB"]):
        with tf.io.TFRecordWriter(f"{tmp_path}/train-0000{number}-of-00003", compression) as writer:
            for n in (2 * number, 2 * number + 1):
                features = (message := tf.train.Example()).features.feature
                features["image/encoded"].bytes_list.value.append(PNGS[n])
                features["image/format"].bytes_list.value.append(b"PNG")
                features["image/class/label"].int64_list.value.append(Y[n] + 1)
                features["image/class/text"].bytes_list.value.append(b"thing")
                features["image/object/bbox/label"].int64_list.value.extend([4, 5])
                features["unused"].float_list.value.extend([0.5] * 20_000)
                writer.write(message.SerializeToString())
    assert {sniffing.kind_of(file, Hints()) for file in tmp_path.iterdir()} == {"tfrecord"}
    assert_holds(source := tfrecord.read(tmp_path))
    assert (source.found.bad, source.found.class_names) == ((), ("1", "2", "3"))


@pytest.mark.parametrize(
    ("reader", "suffix", "shard"),
    [
        (tfrecord, "TFRecord", lambda rows: records(rows=rows)),
        (webdataset, "TAR", lambda rows: tar(members(rows=rows))),
    ],
)
def test_all_shards_of_the_training_set_are_read_once(reader, suffix, shard, tmp_path):
    written(tmp_path, shard([0, 1]), f"train-2.{suffix}")
    written(tmp_path, gzip.compress(shard([0, 1])), f"train-2.{suffix}.gz")
    written(tmp_path, gzip.compress(shard([2, 3])), f"train-10.{suffix}.gz")
    (tmp_path / f"train-11.{suffix}").symlink_to(written(tmp_path, shard([4, 5]), ".blob"))
    written(tmp_path, shard([0]), f"val-0.{suffix}")
    for stray in (f"._train-2.{suffix}", ".DS_Store", "train.txt"):
        written(tmp_path, b"stray", stray)
    before = set(tmp_path.iterdir())
    assert_holds(source := reader.read(tmp_path))
    assert source.name_of(3) == f"record 2 of {tmp_path}/train-10.{suffix}.gz"
    assert f"passed over val-0.{suffix}" in source.found.notes[0]
    assert set(tmp_path.iterdir()) == before and json.dumps(source.found.details)


def test_sets_without_a_training_set_are_ambiguous(tmp_path):
    for name in ("test.tfrecord", "val.tfrecord"):
        written(tmp_path, records(), name)
    with pytest.raises(FeedbenchError, match=r"several sets .* --data"):
        tfrecord.read(tmp_path)


def test_missing_shards_are_noted(tmp_path):
    written(tmp_path, records(), "train-00000-of-00004")
    assert "1 of the 4 shards" in tfrecord.read(tmp_path).found.notes[0]


def test_the_index_is_kept_until_the_file_changes(tmp_path, monkeypatch):
    tfrecord.read(file := written(tmp_path, records()))
    with monkeypatch.context() as patched:
        patched.delattr(tfrecord_file, "records")
        assert_holds(tfrecord.read(file))
    assert_holds(tfrecord.read(written(tmp_path, records(rows=[2, 1, 0]))), [2, 1, 0])


def test_a_size_that_looks_like_gzip_is_still_a_size(tmp_path):
    spare = 0x088B1F - len(example({"image": PNGS[0], "pad": bytes(500_000)}))
    data = framed(example({"image": PNGS[0], "pad": bytes(500_000 + spare)}))
    assert data.startswith(b"\x1f\x8b\x08")
    assert_holds(tfrecord.read(written(tmp_path, data)), [0])


@pytest.mark.parametrize(
    ("fourth", "kept", "cause"),
    [
        (flipped(records(rows=[3]), 60), [4, 5], "checksum is wrong"),
        (flipped(records(rows=[3]), 1), [], "size is damaged"),
        (framed(b"plain text"), [4, 5], "not a tf.Example"),
        (framed(example({"label": 1})), [4, 5], "no image"),
        (framed(example({"image": PNGS[3]})), [4, 5], "no label"),
        (framed(example({"image": PNGS[3], "label": [1, 2]})), [4, 5], "several labels"),
        (framed(bytes(2000)), [4, 5], "over the limit of 1,000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named_and_left_out(fourth, kept, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 1000)
    file = written(tmp_path, records(rows=range(3)) + fourth + records(rows=[4, 5]))
    assert_holds(source := tfrecord.read(file), [0, 1, 2, *kept])
    (bad,) = source.found.bad
    assert bad.where == f"record 4 of {file}" and cause in bad.cause


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_a_cut_file_keeps_its_whole_records(pack, tmp_path):
    source = tfrecord.read(file := written(tmp_path, pack(records())[:-30]))
    assert_holds(source, range(5))
    assert source.found.bad == ((f"record 6 of {file}", "the file is cut short here"),)


@pytest.mark.parametrize(
    ("features", "hints", "x"),
    [
        (lambda n: {"image_raw": X[n].tobytes(), **SIZES}, Hints(), X),
        (lambda n: {"image_raw": X[n].tobytes(), "height": 8, "width": 7}, Hints(), X),
        (lambda n: {"img": X[n].tobytes()}, Hints(image_shape=(8, 7, 3)), X),
        (lambda n: {"image_raw": np.float32(X[n] / 256).tobytes(), **SIZES}, Hints(), X / 256),
        (lambda n: {"image_raw": np.int64(X[n]).tobytes(), **SIZES}, Hints(), X),
        (lambda n: {"v": (X[n] / 256).ravel().tolist(), "shape": [8, 7, 3]}, Hints(), X / 256),
        (lambda n: {"v": X[n].ravel().tolist()}, Hints(), X.reshape(6, -1)),
    ],
)
def test_raw_pixels_become_an_array(features, hints, x, tmp_path):
    file = written(tmp_path, records(lambda n: features(n) | {"label": Y[n]}))
    source = tfrecord.read(file, hints)
    assert_array_equal(source.array, x)
    assert (source.labels.tolist(), source.full_scale) == (Y, 255 if x.max() > 1 else 1)


def test_raw_records_of_another_shape_or_without_a_label_are_left_out(tmp_path):
    changes = {0: {"height": 7, "width": 8}, 2: {"label": b""}}
    data = records(lambda n: {"x": X[n].tobytes(), **SIZES, "label": Y[n]} | changes.get(n, {}))
    source = tfrecord.read(written(tmp_path, data))
    assert_array_equal(source.array, X[[1, 3, 4, 5]])
    assert (source.labels.tolist(), len(source.found.bad)) == ([1, 2, 1, 0], 2)


@pytest.mark.parametrize(
    "label",
    [float, lambda y: b"abc"[y : y + 1], lambda y: np.eye(3)[y].tolist(), lambda y: bytes([y + 9])],
)
def test_labels_in_records_become_numbers_from_0(label, tmp_path):
    data = records(lambda n: {"image": PNGS[n], "label": label(Y[n])})
    assert_holds(tfrecord.read(written(tmp_path, data)))


def test_a_labels_file_stays_in_step_past_a_bad_record(tmp_path):
    file = written(tmp_path, flipped(records(lambda n: {"image": PNGS[n]}), 60))
    np.save(tmp_path / "y.npy", Y)
    assert_holds(tfrecord.read(file, Hints(label_key="y.npy")), range(1, 6))
    assert tfrecord.read(file).classes is None


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (lambda n: {"left": PNGS[n], "right": PNGS[0]}, "--sample-key one of: left, right"),
        (lambda n: {"x": PNGS[n], "fine_label": 1, "coarse_label": 2}, "Several .* --label-key"),
        (lambda n: {"x": PNGS[n], "labels": [3, 4]}, "several values"),
        (lambda n: {"x": X[n].tobytes()}, "168 bytes.* --image-shape"),
        (lambda n: {"text": b"word " * (n + 1)}, "neither encoded images nor pixels"),
    ],
)
def test_unclear_features_are_refused(features, message, tmp_path):
    with pytest.raises(FeedbenchError, match=message):
        tfrecord.read(written(tmp_path, records(features)))


def test_keys_settle_unclear_features(tmp_path):
    file = written(tmp_path, records(lambda n: {"a": PNGS[0], "b": PNGS[n], "kind": Y[n]}))
    assert_holds(tfrecord.read(file, Hints(sample_key="b", label_key="kind")))
    with pytest.raises(FeedbenchError, match="no feature 'z'"):
        tfrecord.read(file, Hints(sample_key="z"))


@pytest.mark.parametrize(
    ("fields", "hints"),
    [
        (lambda n: {"JPG" if n % 2 else "png": PNGS[n], "CLS": b"%d" % Y[n]}, Hints()),
        (
            lambda n: {"png": PNGS[n], "txt": [b"a cat", b"a dog", b"an eel"][Y[n]]},
            Hints(label_key="txt"),
        ),
        (lambda n: {"png": PNGS[n], "json": b"%d" % Y[n]}, Hints()),
        (lambda n: {"png": PNGS[n], "json": b'{"id": 4, "label": %d}' % Y[n]}, Hints()),
        (lambda n: {"png": PNGS[n], "json": b'{"kind": %d}' % Y[n]}, Hints(label_key="kind")),
        (
            lambda n: {"a.png": PNGS[0], "png": PNGS[n], "cls": b"%d" % Y[n]},
            Hints(sample_key="png"),
        ),
    ],
)
def test_a_sample_has_an_image_and_a_label(fields, hints, tmp_path):
    assert_holds(webdataset.read(written(tmp_path, tar(members(fields))), hints))


def test_untidy_archives_give_the_clean_result(tmp_path):
    strays = [("set.v1/._0.png", b"x"), (".DS_Store", b"x"), ("README.md", b"x"), ("LICENSE", b"")]
    apart = sorted(members(rows=range(3)), key=lambda member: member[0][-3:])
    long_names = [("é" * 150 + name, data) for name, data in members(rows=range(3, 6))]
    source = webdataset.read(written(tmp_path, tar(strays + apart) + tar(long_names)))
    assert_holds(source)
    assert source.found.bad == ()


def test_captions_are_not_classes(tmp_path):
    data = tar(members(lambda n: {"png": PNGS[n], "txt": b"a photo of %d red apples" % n}))
    assert webdataset.read(written(tmp_path, data)).classes is None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"png": PNGS[0], "left.png": PNGS[1]}, "several images .* left.png, png"),
        ({"wav": b"x", "cls": b"1"}, "no images"),
        ({"png": PNGS[0], "json": b'{"label": 1, "class": 2}'}, "Several .* --label-key"),
    ],
)
def test_unclear_samples_are_refused(fields, message, tmp_path):
    with pytest.raises(FeedbenchError, match=message):
        webdataset.read(written(tmp_path, tar(members(lambda n: fields))))


@pytest.mark.parametrize(
    ("data", "kept", "cause"),
    [
        (tar(members()[:6] + members()[7:]), [0, 1, 2, 4, 5], "no label"),
        (tar(members()[:7] + members()[8:]), [0, 1, 2, 4, 5], "3.cls has no image"),
        (flipped(tar(members()), 6 * 1024), [0, 1, 2, 4, 5], "no valid tar header"),
        (tar(members())[: 6 * 1024], [0, 1, 2], "cut short"),
        (tar(members())[: 7 * 1024 + 600], [0, 1, 2], "cut short"),
        (gzip.compress(tar(members()))[:-400], [0, 1, 2, 3], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_sample_in_a_shard_is_named_and_left_out(data, kept, cause, tmp_path):
    assert_holds(source := webdataset.read(file := written(tmp_path, data)), kept)
    assert any(cause in bad.cause for bad in source.found.bad)
    assert source.found.bad[0].where == f"record {len(set(kept) & {0, 1, 2, 3}) + 1} of {file}"


def test_nothing_is_trusted_in_a_shard_that_fails_its_checksum(tmp_path):
    written(tmp_path, packed := gzip.compress(tar(members())), "0.tgz")
    damaged = written(tmp_path, flipped(packed, len(packed) - 6), "1.tgz")
    assert_holds(source := webdataset.read(tmp_path))
    assert ["the whole file is lost" in bad.cause for bad in source.found.bad] == [True]
    with pytest.raises(FeedbenchError, match="No sample of"):
        webdataset.read(damaged)


@pytest.mark.parametrize(
    ("reader", "whole"),
    [(tfrecord, records()), (tfrecord, zlib.compress(records())), (webdataset, tar(members()))],
    ids=["plain", "zlib", "tar"],
)
def test_cut_and_flipped_bytes_never_give_a_traceback_or_a_silent_loss(reader, whole, tmp_path):
    choice = random.Random(0)
    for turn in range(40):
        at = choice.randrange(min(len(whole), 12 * 1024))
        try:
            source = reader.read(written(tmp_path, flipped(whole, at) if turn % 4 else whole[:at]))
        except FeedbenchError:
            continue
        assert len(source) == 6 or source.found.bad
        if reader is tfrecord:
            assert all(source.sample(row).read() in PNGS for row in range(len(source)))


@pytest.mark.parametrize("misfit", [300, 0.5, float("nan")])
def test_a_record_whose_numbers_are_no_bytes_is_left_out(misfit, tmp_path):
    def features(n):
        return {"image": [misfit] * X[n].size if n == 4 else X[n].tobytes(), "label": Y[n], **SIZES}

    source = tfrecord.read(file := written(tmp_path, records(features)))
    assert_array_equal(source.array, np.delete(X, 4, 0))
    assert [each.where for each in source.found.bad] == [f"record 5 of {file}"]
