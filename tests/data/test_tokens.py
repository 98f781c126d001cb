"""Shards of tokens, in the layouts of nanoGPT, llm.c, Megatron and build-nanogpt."""

import gzip
import os
import pickle
import struct
import zipfile

import numpy as np
import pytest
from data_files import LINES, lines, llm_c, made, npy, read, written

import feedbench as fb
from feedbench import FeedbenchError
from feedbench.data import formats, limits
from feedbench.data.found import Hints
from feedbench.data.readers import tokens
from feedbench.data.storage.file import File

RANDOM = np.random.default_rng(0)
TOKENS = np.append(RANDOM.zipf(1.2, 5999) % 50_257, 50_256)
FIRST, SECOND, WEIGHTS = TOKENS[:4000], TOKENS[4000:], RANDOM.normal(0, 0.02, 50_000)


def raw(values, dtype="<u2"):
    return values.astype(dtype).tobytes()


def as_torch_saves(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data/0", raw(TOKENS))


def megatron(stem, values, code=4, dtype="<i4"):
    lengths = np.array([100, len(values) - 100])
    places = np.array([0, 100 * np.dtype(dtype).itemsize, 0, 1, 2])  # pointers, then documents
    index = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, 2, 3) + raw(lengths, "<i4")
    return {f"{stem}.bin": raw(values, dtype), f"{stem}.idx": index + raw(places, "<i8")}


@pytest.mark.parametrize(
    "files",
    [
        {"train.bin": raw(TOKENS), "val.bin": raw(FIRST), "input.txt": lines(*LINES * 99)}
        | {"meta.pkl": b"\x80\x04cos\nabort\n(tR."},
        {"data2.bin": raw(FIRST), "data10.bin": raw(SECOND), "tokenizer.bin": b"\1" * 99},
        {"a_train_1.bin": llm_c(FIRST), "a_train_2.bin": llm_c(SECOND), "a_val_0.bin": b""},
        {"a.bin": llm_c(TOKENS, 20240801, 7, "<u4")},
        megatron("books", FIRST) | megatron("wiki", SECOND) | {"wiki_train_0.npy": npy(FIRST)},
        megatron("a_text_document", TOKENS, 8, "<u2"),
        {"e_train_1.npy": npy(FIRST), "e_train_2.npy": npy(SECOND), "e_val_0.npy": npy(FIRST)},
    ],
    ids=["nanoGPT", "raw", "llm.c", "llama", "Megatron", "Megatron 16", "npy"],
)
def test_each_layout_gives_the_same_windows(files, tmp_path):
    corpus = read(tmp_path, files)
    assert (corpus.found.format, corpus.classes) == ("tokens", 50_257)
    assert corpus.tokens[:].tolist() == TOKENS.tolist()
    work = pickle.loads(pickle.dumps(fb.workload(data=tmp_path, sequence_length=70)))
    windows = np.array([57, 0, 84])[:, None] * 70 + np.arange(71)  # the first spans two shards
    assert np.array_equal(work.source.array.take([57, 0, 84]), TOKENS[windows])


@pytest.mark.parametrize("dtype", ["<u2", "<u4", "<i8"])
@pytest.mark.parametrize("vocabulary", [4, 65, 50_257])
def test_the_width_is_told_from_the_bytes(vocabulary, dtype, tmp_path):
    corpus = read(tmp_path, {"train.bin": raw(TOKENS % vocabulary, dtype)})
    assert corpus.tokens[:].tolist() == (TOKENS % vocabulary).tolist()


@pytest.mark.parametrize(
    "contents",
    [
        RANDOM.bytes(50_000),
        *(raw(WEIGHTS, dtype) for dtype in ("<f2", "<f4", "<f8")),
        raw(WEIGHTS.clip(0), "<f2"),
        raw(WEIGHTS.astype("<f4").view("<u4") >> 16),
        raw(WEIGHTS * 5000, "<i2"),
        raw(1000 + 900 * np.sin(np.arange(9000) / 50)),
        raw(np.arange(9000) * 7, "<i8"),
        raw(TOKENS % 4, "u1"),
        raw(TOKENS, ">u2"),
        written(as_torch_saves),
        pickle.dumps(TOKENS.astype("<u2")),
    ],
    ids=lambda _: "",
)
def test_other_bytes_are_not_guessed_to_be_tokens(contents, tmp_path):
    for format in (None, "tokens"):
        with pytest.raises(FeedbenchError, match=r"--token-bits|zip archive|pickle"):
            read(tmp_path, {"train.bin": contents}, format=format)


def test_the_flag_settles_the_width(tmp_path):
    assert read(tmp_path, {"a.bin": bytes([3, 0, 9, 1])}, token_bits=8).classes == 10
    assert formats.read(tmp_path / "a.bin", Hints(token_bits=16)).tokens[:].tolist() == [3, 265]


@pytest.mark.parametrize(
    ("files", "bits", "message"),
    [
        ({"a.bin": raw(TOKENS)}, 12, "must be 8, 16, 32 or 64"),
        ({"a.bin": raw(TOKENS)}, 32, r"Token .* of .*a\.bin is .* Check --token-bits"),
        ({"a.bin": raw(TOKENS, "<u4")[:-2]}, None, "ends inside a token of 32 bits"),
        ({"a.bin": llm_c(TOKENS)}, 32, "header says that a token has 16 bits"),
        ({"a.bin": llm_c(TOKENS)[:-2]}, None, "promises 12,000 bytes"),
        (megatron("a", TOKENS) | {"a.bin": raw(FIRST, "<i4")}, None, "promises 24,000 bytes"),
        ({"a.bin": raw(TOKENS), "a.idx": b"MMIDIDX\0\0\1"}, None, "no whole index"),
        ({"a.bin": gzip.compress(raw(TOKENS))}, 16, "Unpack it"),
        ({"a.npy": npy(TOKENS - 9)}, None, "is -8, outside"),
        ({"1.npy": npy(FIRST), "2.npy": npy(SECOND.astype("u2"))}, None, "one tokenizer"),
        ({"a.bin": raw(TOKENS), "b.bin": raw(WEIGHTS, "<f2")}, None, "Cannot tell how wide"),
        ({"a.bin": b""}, 16, "empty"),
    ],
)
def test_what_is_damaged_or_does_not_fit_is_refused(files, bits, message, tmp_path):
    with pytest.raises(FeedbenchError, match=message):
        read(tmp_path, files, token_bits=bits)


def test_whole_numbers_beside_rows_are_their_labels(tmp_path):
    files = {"rows.npy": npy(WEIGHTS.reshape(500, -1)), "kind.npy": npy(TOKENS[:500] % 3)}
    assert read(tmp_path, files, label_key="kind").classes == 3


@pytest.mark.parametrize(("suffix", "write"), [("bin", llm_c), ("npy", npy)])
def test_a_validation_shard_has_the_vocabulary_of_training(suffix, write, tmp_path):
    shards = {"val_0": FIRST % 99, "train_0": FIRST % 200, "train_1": SECOND}
    made(tmp_path, {f"web_{name}.{suffix}": write(each) for name, each in shards.items()})
    corpus = formats.read(tmp_path / f"web_val_0.{suffix}")
    assert (corpus.classes, corpus.tokens[:].tolist()) == (50_257, (FIRST % 99).tolist())


def test_a_sampled_vocabulary_is_rounded_up_and_no_token_gets_past_it(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SCANNED_TOKEN_BYTES", 100)
    assert read(tmp_path, {"a.bin": raw(TOKENS, "<u4")}).classes == 65_536
    corpus = read(tmp_path, {"a.bin": raw(TOKENS % 65)})
    made(tmp_path, {"a.bin": raw(np.append(TOKENS[:-1] % 65, 128))})
    with pytest.raises(FeedbenchError, match=r"Token 5,999 .* is 128, outside a vocabulary of 128"):
        corpus.tokens.take([[0, 5999]])


def test_many_shards_keep_few_files_open(tmp_path):
    made(tmp_path, {f"{n}.bin": raw(each) for n, each in enumerate(TOKENS.reshape(600, -1))})
    files = [File.at(tmp_path / f"{n}.bin") for n in range(600)]
    before, places = len(os.listdir("/dev/fd")), RANDOM.permutation(6000)  # noqa: PTH208
    corpus = tokens.FORMAT.read_shards(files, "*.bin", Hints(token_bits=16))
    assert np.array_equal(corpus.tokens.take(places), TOKENS[places])
    assert len(os.listdir("/dev/fd")) <= before + 128  # noqa: PTH208
