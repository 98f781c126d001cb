"""Writes small data files of every format."""

import gzip
import io
import json
import struct
import tarfile
import wave

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from pyarrow import feather

from feedbench.data import formats
from feedbench.data.found import Hints

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 8, 8), np.uint8)
LABELS = np.arange(12, dtype=np.uint8) % 3
LINES = [f"sentence number {number} goes on for a while" for number in range(12)]


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


PNG = written(lambda file: Image.fromarray(PIXELS[0]).save(file, "PNG"))


def write_clip(file):
    with wave.open(file, "wb") as clip:
        clip.setparams((1, 2, 16_000, 0, "NONE", ""))
        clip.writeframes(PIXELS.tobytes() * 4)


WAV = written(write_clip)


def npy(array):
    return written(lambda file: np.save(file, array))


def h5(**arrays):
    with h5py.File(file := io.BytesIO(), "w") as root:
        root.update(arrays)
    return file.getvalue()


def idx(array):
    return struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()


def llm_c(tokens, magic=20240520, version=1, dtype="<u2"):
    header = np.pad([magic, version, len(tokens)], (0, 253)).astype("<i4")
    return header.tobytes() + tokens.astype(dtype).tobytes()


def tar(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for name, contents in members.items():
            (member := tarfile.TarInfo(name)).size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return file.getvalue()


def record(label):
    def field(number, data):
        size = [len(data)] if len(data) < 128 else [len(data) & 127 | 128, len(data) >> 7]
        return bytes([number << 3 | 2, *size]) + data

    def with_crc(data):
        crc = 0xFFFFFFFF
        for byte in data:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
        crc ^= 0xFFFFFFFF
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    values = {b"image": field(1, field(1, PNG)), b"label": field(3, field(1, bytes([label])))}
    example = field(1, b"".join(field(1, field(1, k) + field(2, v)) for k, v in values.items()))
    return with_crc(struct.pack("<Q", len(example))) + with_crc(example)


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


def images(*folders, each=4):
    return {f"{folder}/{number}.png": PNG for folder in folders for number in range(each)}


def made(folder, files):
    for name, contents in files.items():
        (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return folder


IMAGE_TABLE = pa.table({"image": [PNG] * 12, "label": LABELS})
CLIPS = {f"clips/{number}.wav": WAV for number in range(12)}
TWELVE_SAMPLES = {
    "class-folders": images("cat", "dog", "eel"),
    "image-folder": images(".", each=12),
    "audio-folder": CLIPS,
    "file-table": images("images", each=12)
    | {"labels.csv": lines("id,label", *(f"{n},{n % 3}" for n in range(12)))},
    "idx": {
        "t-images-idx3-ubyte.gz": gzip.compress(idx(PIXELS)),
        "t-labels-idx1-ubyte": idx(LABELS),
    },
    "pixel-csv": {
        "digits.csv": lines(*(",".join(map(str, [n % 3, *PIXELS[n].flat])) for n in range(12)))
    },
    "npy": {"images.npy": npy(PIXELS), "labels.npy": npy(LABELS)},
    "hdf5": {"set.h5": h5(images=PIXELS, labels=LABELS)},
    "tfrecord": {"train-00000-of-00001": b"".join(map(record, range(3))) * 4},
    "webdataset": {
        "0.tgz": tar({f"{n}.{s}": c for n in range(12) for s, c in (("png", PNG), ("cls", b"1"))})
    },
    "parquet": {"a.parquet": written(lambda file: pq.write_table(IMAGE_TABLE, file))},
    "arrow": {"a.feather": written(lambda file: feather.write_feather(IMAGE_TABLE, file))},
    "jsonl": {"a.jsonl": lines(*(json.dumps({"text": line * 20, "label": 0}) for line in LINES))},
    "class-files": {"neg.txt": lines(*LINES[:6]), "pos.txt": lines(*LINES[6:])},
    "text-table": {"t.csv": lines("text,label", *(f"{LINES[n]},{n % 3}" for n in range(12)))},
    "text-lines": {"texts.txt": lines(*LINES), "labels.txt": lines(*LABELS)},
    "corpus": {"input.txt": "twelve chars"},
    "torch-rnn": {
        "a.h5": h5(train=LABELS + 1),
        "a.json": json.dumps({"idx_to_token": {1: "a", 2: "b", 3: "c"}}),
    },
    "tokens": {"train_1.bin": llm_c(LABELS[:5]), "train_2.bin": llm_c(LABELS[5:])},
    "deepspeech": CLIPS
    | {"a.csv": lines("wav_filename,wav_filesize,transcript", *(f"{c},1,one" for c in CLIPS))},
    "common-voice": CLIPS
    | {"train.tsv": lines("client_id\tpath\tsentence", *(f"x\t{n}.wav\tone" for n in range(12)))},
    "librispeech": {f"1/2/1-2-{number}.wav": WAV for number in range(12)}
    | {"1/2/1-2.trans.txt": lines(*(f"1-2-{number} ONE" for number in range(12)))},
}


def read(folder, files, **hints):
    return formats.read(made(folder, files), Hints(**hints))
