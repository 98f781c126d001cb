"""Writes a dataset of any size in each format. Samples repeat, since only reading is measured."""

import gzip
import io
import json
import os
import struct
import tarfile
import wave

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

_LINKS_A_FILE = 50_000  # file systems limit them
_PIXELS = np.random.default_rng(0).integers(0, 256, (1000, 28, 28), np.uint8)
_WORDS = "the a model waits for its data while slow disks and busy cores fall behind".split()  # noqa: SIM905


def _png():
    Image.fromarray(_PIXELS[0, :16, :16]).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _wav():
    with wave.open(file := io.BytesIO(), "wb") as clip:
        clip.setparams((1, 2, 16_000, 0, "NONE", ""))
        clip.writeframes(_PIXELS[:4].tobytes())
    return file.getvalue()


def _sentence(number):
    return " ".join(_WORDS[(number + place * place) % len(_WORDS)] for place in range(12))


def _files(folder, names, contents):
    """As hard links, so that a million take little room."""
    made = set()
    for number, name in enumerate(names):
        path = f"{folder}/{name}"
        if (parent := path.rpartition("/")[0]) not in made:
            os.makedirs(parent, exist_ok=True)  # noqa: PTH103
            made.add(parent)
        if number % _LINKS_A_FILE == 0:
            (original := folder / name).write_bytes(contents)
        else:
            os.link(original, path)


def _lines(path, lines):
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in lines)


def _arrays(count):
    return np.resize(_PIXELS, (count, 28, 28)), (np.arange(count) % 10).astype(np.uint8)


def class_folders(folder, count):
    classes = (number // 1300 for number in range(count))
    _files(folder, (f"n{c:08}/n{c:08}_{n}.JPEG" for n, c in enumerate(classes)), _png())


def image_folder(folder, count):
    _files(folder, (f"ILSVRC2012_train_{number:08}.JPEG" for number in range(count)), _png())


def idx(folder, count):
    for name, array in zip(("images-idx3", "labels-idx1"), _arrays(count), strict=True):
        with gzip.open(folder / f"train-{name}-ubyte.gz", "wb", compresslevel=0) as file:
            file.write(struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape))
            file.write(array)


def pixel_csv(folder, count):
    rows = [",".join(map(str, image.ravel())) for image in _PIXELS]
    header = ",".join(["label", *(f"pixel{number}" for number in range(784))])
    _lines(folder / "train.csv", [header, *(f"{n % 10},{rows[n % 1000]}" for n in range(count))])


def npy(folder, count):
    np.savez(folder / "train.npz", **dict(zip(("images", "labels"), _arrays(count), strict=True)))


def hdf5(folder, count):
    with h5py.File(folder / "train.h5", "w") as file:
        images, file["labels"] = _arrays(count)
        file.create_dataset("images", data=images, chunks=(64, 28, 28))


def _masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _field(number, data):
    size = len(data)
    return (
        bytes([number << 3 | 2, *([size] if size < 128 else [size & 127 | 128, size >> 7])]) + data
    )


def tfrecord(folder, count):
    ten = b""
    for label in range(10):
        values = {
            b"image": _field(1, _field(1, _png())),
            b"label": _field(3, _field(1, bytes([label]))),
        }
        features = (_field(1, _field(1, key) + _field(2, each)) for key, each in values.items())
        example = _field(1, b"".join(features))
        length = struct.pack("<Q", len(example))
        ten += length + _masked_crc(length) + example + _masked_crc(example)
    for shard in range(4):
        (folder / f"train-{shard:05}-of-00004").write_bytes(ten * (count // 40))


def webdataset(folder, count):
    image = _png()
    for shard in range(4):
        with (folder / f"train-{shard:06}.tar").open("wb") as file:
            for number in range(shard, count, 4):
                for suffix, contents in (("png", image), ("cls", b"%d" % (number % 10))):
                    (member := tarfile.TarInfo(f"{number:08}.{suffix}")).size = len(contents)
                    file.write(member.tobuf() + contents + bytes(-len(contents) % 512))
            file.write(bytes(1024))


def _table(count):
    images = [{"bytes": _png(), "path": None}] * (count // 4)
    return pa.table({"image": images, "label": np.arange(count // 4) % 10})


def parquet(folder, count):
    for shard in range(4):
        pq.write_table(_table(count), folder / f"train-{shard}.parquet", row_group_size=100)


def arrow(folder, count):
    table = _table(count)
    for shard in range(4):
        with pa.ipc.new_stream(folder / f"train-{shard}.arrow", table.schema) as file:
            file.write_table(table, max_chunksize=1000)


def jsonl(folder, count):
    rows = ({"text": _sentence(number), "label": number % 2} for number in range(count))
    _lines(folder / "train.jsonl", map(json.dumps, rows))


def tokens(folder, count):
    for shard in range(4):
        drawn = np.random.default_rng(shard).zipf(1.2, count // 4) % 50_257
        drawn.astype("<u2").tofile(folder / f"train_{shard:06}.bin")


def class_files(folder, count):
    for name in ("neg", "pos"):
        _lines(folder / f"{name}.txt", map(_sentence, range(count // 2)))


def text_table(folder, count):
    _lines(folder / "train.csv", ["text,label", *(f"{_sentence(n)},{n % 2}" for n in range(count))])


def corpus(folder, count):
    text = "".join(f"{_sentence(number)}\n" for number in range(100))
    (folder / "input.txt").write_text((text * (count // len(text) + 1))[:count])


def torch_rnn(folder, count):
    with h5py.File(folder / "text.h5", "w") as file:
        for name, size in (("train", count), ("val", 1000), ("test", 1000)):
            file[name] = np.resize(_PIXELS % 26 + 1, size)
    numbers = {chr(96 + number): number for number in range(1, 27)}
    tokens = {str(number): token for token, number in numbers.items()}
    (folder / "text.json").write_text(json.dumps({"token_to_idx": numbers, "idx_to_token": tokens}))


def deepspeech(folder, count):
    _files(folder, (f"clips/{number}.wav" for number in range(count)), clip := _wav())
    rows = (f"clips/{number}.wav,{len(clip)},{_sentence(number)}" for number in range(count))
    _lines(folder / "train.csv", ["wav_filename,wav_filesize,transcript", *rows])


def common_voice(folder, count):
    _files(folder, (f"clips/{number}.wav" for number in range(count)), _wav())
    rows = (f"speaker\t{number}.wav\t{_sentence(number)}\t2" for number in range(count))
    _lines(folder / "train.tsv", ["client_id\tpath\tsentence\tup_votes", *rows])


def librispeech(folder, count):
    chapters = [f"{n // 4}/{n}/{n // 4}-{n}" for n in range(count // 50)]
    _files(folder, (f"{each}-{n:04}.flac" for each in chapters for n in range(50)), _wav())
    for each in chapters:
        lines = (f"{each.rpartition('/')[2]}-{n:04} {_sentence(n).upper()}" for n in range(50))
        _lines(folder / f"{each}.trans.txt", lines)
