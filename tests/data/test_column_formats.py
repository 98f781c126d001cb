"""Parquet, Arrow and JSON Lines give the samples and labels that their writers were given."""

import bz2
import gzip
import json
import lzma
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from columnar_files import NAMES, arrow_file, image, image_table, json_lines, parquet_images
from data_files import LINES, PIXELS, PNG, TWELVE_SAMPLES, WAV, made, read, written

import datasets
from feedbench import FeedbenchError
from feedbench.data import formats, limits, registry, screening
from feedbench.data.found import BadSample, Hints
from feedbench.data.storage.file import File

IMAGES = [image(number) for number in range(12)]
Y = [number % 3 for number in range(12)]
ROWS = [{"text": f"{line} é\u2028", "label": label} for line, label in zip(LINES, Y, strict=True)]
TEXTS = [row["text"].encode() for row in ROWS]
WRITERS = {
    "parquet": lambda path, table: pq.write_table(table, path, row_group_size=5),
    "arrow": arrow_file,
    "jsonl": lambda path, table: path.write_bytes(json_lines(table.to_pylist()).encode()),
}


@dataclass(frozen=True)
class Remote(File):
    """Stands for an object, and lists the sizes that are asked of it."""

    is_remote = True
    requests: list = field(default_factory=list, compare=False)

    def read(self, offset, size):
        if None in self.requests:
            raise FeedbenchError("The token has expired.")
        self.requests.append(size)
        return super().read(offset, size)


def saved(folder, format, columns, name="a", **hints):
    table = columns if isinstance(columns, pa.Table) else pa.table(columns)
    WRITERS[format](path := folder / f"{name}.{format}", table)
    return formats.read(path, Hints(**hints))


def contents(source):
    rows = np.arange(len(source))
    return source.fetch(rows) if source.kind in ("image", "clip") else list(source.array[rows])


def named(source):
    return [source.found.class_names[label] for label in source.labels]


def tone(number, format="WAV"):
    wave = np.sin(np.arange(800 + number) / 5) / 2
    return written(lambda file: soundfile.write(file, wave, 16_000, format=format))


def hub_dataset(numbers):
    features = {"img": datasets.Image(), "label": datasets.ClassLabel(names=NAMES)}
    columns = {"img": [{"bytes": IMAGES[n]} for n in numbers], "label": [Y[n] for n in numbers]}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


@pytest.mark.parametrize(
    "shard",
    [
        "data/{split}-0000{at}-of-00002.parquet",
        "data/{split}-0000{at}-of-00002-{hash}.parquet",
        "plain/{split}/000{at}.parquet",
    ],
)
def test_a_repository_gives_its_training_split_which_numbers_the_others(shard, tmp_path):
    made(tmp_path, {"README.md": "---\nlicense: mit\n---\n", ".gitattributes": "* lfs"})
    parts = [("train", 0, "bcbc"), ("train", 1, "aaaa"), ("test", 0, "cdcd")]
    for at, (split, number, labels) in enumerate(parts):
        path = tmp_path / shard.format(split=split, at=number, hash=f"{labels[0]}1" * 8)
        path.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"image": IMAGES[4 * at :][:4], "label": [*labels]}).to_parquet(path)
    train, test = formats.read(tmp_path), formats.read(path)
    assert (contents(train), named(train)) == (IMAGES[:8], [*"bcbcaaaa"])
    assert (contents(test), test.labels.tolist()) == (IMAGES[8:], [2, 3, 2, 3])


def test_what_the_datasets_library_saves_is_read_in_place(tmp_path):
    both = datasets.DatasetDict(train=hub_dataset(range(9)), test=hub_dataset([11, 10]))
    both.save_to_disk(tmp_path / "disk", num_shards={"train": 2, "test": 1})
    both["train"].to_parquet(tmp_path / "a.parquet", batch_size=4)
    datasets.load_from_disk(tmp_path / "disk/train").shuffle(0).flatten_indices()
    assert list(tmp_path.glob("disk/train/cache-*.arrow"))
    for path in ("disk", "disk/train", "a.parquet"):
        source = formats.read(tmp_path / path)
        assert (contents(source), source.labels.tolist()) == (IMAGES[:9], Y[:9])
        assert source.found.class_names == tuple(NAMES)
        assert all(Path(file).is_relative_to(tmp_path) for file in source.files())
    assert named(formats.read(tmp_path / "disk/test")) == ["shark", "goldfish"]


def test_a_folder_from_spark_is_read_without_its_markers(tmp_path):
    for at in range(3):  # the last part is empty
        table = pa.table({"content": pa.array(IMAGES, pa.binary()), "label": Y}).slice(6 * at, 6)
        pq.write_table(table, tmp_path / f"part-0000{at}-ab12-c000.snappy.parquet")
    pq.write_metadata(table.schema, tmp_path / "_common_metadata")
    source = read(tmp_path, {"_SUCCESS": "", ".part-00000.crc": "crc"})
    assert (contents(source), source.labels.tolist()) == (IMAGES, Y)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("type", "compression", "is_in_place"),
    [
        (pa.binary(), None, True),
        (pa.large_binary(), None, True),
        (pa.binary(), "zstd", False),
        (pa.binary_view(), None, False),
    ],
)
def test_arrow_is_unpacked_only_if_it_must_be(stream, type, compression, is_in_place, tmp_path):
    table = pa.table({"label": Y, "jpg": pa.array([*IMAGES[:5], None, *IMAGES[6:]], type)})
    source = formats.read(path := arrow_file(tmp_path / "a", table, stream, 4, compression))
    assert (contents(source), source.labels.tolist()) == (IMAGES[:5] + IMAGES[6:], Y[:5] + Y[6:])
    assert source.found.bad == ((f"row 6 of {path}", "it has no image"),)
    assert (source.files() == [str(path)]) == is_in_place


def test_blocks_are_runs_of_rising_rows_of_one_row_group(tmp_path):
    parquet_images(tmp_path, shards=2, rows=6, group=4)
    source = formats.read(tmp_path)
    assert source.needs_streaming and not source.is_remote
    assert source.blocks.tolist() == [0, 0, 0, 0, 1, 1, 2, 2, 2, 2, 3, 3]
    some = pickle.loads(pickle.dumps(source.take(np.array(rows := [0, 2, 2, 1, 3, 4, 11]))))
    assert some.blocks.tolist() == [0, 0, 1, 2, 2, 3, 4]
    assert contents(some) == [IMAGES[row] for row in rows]
    assert len({*map(some.sample, range(7))}) == 6 and len(pickle.dumps(source)) < 2500
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(lambda row: source.sample(row % 12).read(), range(96))] == IMAGES * 8


def test_a_remote_row_group_is_one_request_and_opening_reads_no_images(tmp_path):
    (file,) = map(Remote.at, parquet_images(tmp_path, shards=1, rows=120, group=40, side=96))
    source = registry.load("parquet").read_shards([file], "s3://a/b", Hints())
    assert source.is_remote and not source.files()
    assert len(file.requests) == 4 and sum(file.requests) < file.size / 8
    assert source.fetch(np.array([41, 79])) == [image(41, 96), image(79, 96)]
    assert len(file.requests) == 5
    file.requests.append(None)
    with pytest.raises(FeedbenchError, match=r"^The token has expired\.$"):
        source.check(0)


@pytest.mark.parametrize("format", WRITERS)
def test_what_needs_a_whole_remote_file_is_refused(format, tmp_path):
    saved(tmp_path, format, pa.Table.from_pylist(ROWS))
    with pytest.raises(FeedbenchError, match="Give --download"):
        registry.load(format).read_shards([Remote.at(tmp_path / f"a.{format}")], "s3://a", Hints())


def test_a_huge_row_group_is_unpacked_or_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ROW_GROUP_BYTES", 3000)
    paths = parquet_images(tmp_path, shards=2, rows=6, group=6)
    for source in (formats.read(tmp_path), formats.read(tmp_path)):
        assert (contents(source), source.labels.tolist()) == (IMAGES, Y)
        assert not source.needs_streaming and "unpacked copy" in str(source.found.notes)
        assert source.name_of(7) == f"record 2 of {paths[1]}"
    with pytest.raises(FeedbenchError, match=r"over 3,000 bytes.*--download"):
        registry.load("parquet").read_shards([*map(Remote.at, paths)], "s3://a", Hints())


@pytest.mark.parametrize("column", [0, 2], ids=["images", "labels"])
def test_a_damaged_row_group_costs_only_its_own_rows(column, tmp_path):
    (path,) = parquet_images(tmp_path, shards=1, rows=12, group=4)
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(1).column(column).dictionary_page_offset)
        file.write(b"\xff" * 20)
    source = screening.without_bad(whole := formats.read(path))
    assert contents(source) == IMAGES[:4] + IMAGES[8:]
    assert [bad.where for bad in source.found.bad] == [f"row {n} of {path}" for n in range(5, 9)]
    if column == 0:
        with pytest.raises(BadSample, match=r"rows 5 to 8 .* damaged"):
            whole.fetch(np.array([5]))


def test_a_null_image_is_a_bad_sample(tmp_path):
    source = screening.without_bad(saved(tmp_path, "parquet", {"image": [None, *IMAGES]}))
    assert contents(source) == IMAGES and source.found.bad[0].where.startswith("row 1 of")


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_a_file_that_is_cut_short_is_named(format, tmp_path):
    saved(tmp_path, format, image_table(range(12)))
    path = tmp_path / f"a.{format}"
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(FeedbenchError, match=f"Cannot read {path}.*Download or export it again"):
        formats.read(tmp_path)


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_class_labels_keep_their_numbers(format, tmp_path):
    twins = ["crane", "tench", "crane"]
    some = saved(tmp_path, format, image_table(range(3), twins, labels=[2, -1, 0]), "train")
    assert (some.labels.tolist(), some.classes, len(some.found.bad)) == ([2, 0], 3, 1)
    held_out = saved(tmp_path, format, image_table(range(2), twins, labels=[0, 2]), "val")
    assert held_out.labels.tolist() == [0, 2]
    hidden = saved(tmp_path, format, image_table(range(3), twins, labels=[-1] * 3), "test")
    assert (len(hidden), hidden.classes) == (3, None)
    with pytest.raises(FeedbenchError, match="3 is not one of its 3 classes"):
        saved(tmp_path, format, image_table(range(2), labels=[0, 3]))


@pytest.mark.parametrize(
    ("format", "other", "message"),
    [
        ("parquet", image_table(range(3), NAMES[::-1]), "class names for 'label'"),
        ("arrow", image_table(range(3), labels=[*"abc"]), "columns, such as 'label'"),
        ("parquet", image_table(range(3)).drop_columns("label"), "columns, such as 'label'"),
        ("jsonl", pa.table({"text": LINES}), "keys, such as 'label'"),
    ],
)
def test_shards_must_agree(format, other, message, tmp_path):
    first = pa.Table.from_pylist(ROWS) if format == "jsonl" else image_table(range(3))
    WRITERS[format](tmp_path / f"0.{format}", first)
    WRITERS[format](tmp_path / f"1.{format}", other)
    with pytest.raises(FeedbenchError, match=f"different {message}"):
        formats.read(tmp_path)


@pytest.mark.parametrize(
    ("columns", "message", "hints"),
    [
        ({"img": IMAGES, "fine_label": Y, "coarse_label": [0] * 12}, "labels", {"label_key": "2"}),
        ({"before": [PNG] * 12, "after": IMAGES, "label": Y}, "samples", {"sample_key": "after"}),
        ({"premise": TEXTS, "label": Y}, "Found no images", None),
        ({"a": [r["text"] for r in ROWS], "b": LINES, "y": Y}, "samples", {"sample_key": "a"}),
        ({"img": IMAGES, "id": range(12), "species": Y}, "few values", {"label_key": "species"}),
        ({"url": ["https://a.invalid/0.jpg"], "text": ["a cat"]}, "URLs", None),
        ({"input_ids": [[1, 2], [3]]}, "one length: see row 2", None),
    ],
)
def test_doubt_is_an_error_that_a_flag_settles(columns, message, hints, tmp_path):
    with pytest.raises(FeedbenchError, match=f"{message}.*--(sample|label)-key"):
        saved(tmp_path, "parquet", columns)
    if hints:
        source = saved(tmp_path, "parquet", columns, **hints)
        assert contents(source) in (IMAGES, TEXTS) and source.labels.tolist() == Y


def test_masks_boxes_and_captions_are_left_out_with_a_note(tmp_path):
    columns = {"label": [PNG] * 12, "image": IMAGES, "boxes": [[1.0]] * 12, "text": LINES}
    source = saved(tmp_path, "parquet", columns)
    assert (contents(source), source.classes) == (IMAGES, None)
    assert "Left out the other columns: 'label', 'boxes', 'text'." in source.found.notes


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_columns_of_unusual_types_do_no_harm(format, tmp_path):
    ids = pa.array([bytes(16)] * 12, pa.uuid())
    source = saved(tmp_path, format, {"id": ids, "box": [{"y": 1}] * 12, "jpg": IMAGES, "cls": Y})
    assert (contents(source), source.labels.tolist()) == (IMAGES, Y)
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(PIXELS)
    assert np.array_equal(saved(tmp_path, format, {"x": tensors}, "b").array.ravel(), PIXELS.flat)
    with pytest.raises(FeedbenchError, match="two columns of one name"):
        saved(tmp_path, format, pa.table([IMAGES, Y], names=["a", "a"]))


@pytest.mark.parametrize("format", WRITERS)
def test_texts_are_read_with_nested_labels_or_with_none(format, tmp_path):
    texts = [None, *(row["text"] for row in ROWS), "unlabelled"]
    meta = [{"label": label, "id": 7} for label in ["x", *("abc"[y] for y in Y), None]]
    source = saved(tmp_path, format, {"meta": meta, "title": ["a title"] * 14, "text": texts})
    assert (contents(source), named(source)) == (TEXTS, [*"abc"] * 4)
    assert [bad.cause for bad in source.found.bad] == ["it has no text", "it has no label"]
    plain = saved(tmp_path, format, {"text": LINES, "source": ["web"] * 12}, "b")
    assert (len(plain), plain.classes) == (12, None)


@pytest.mark.parametrize("format", WRITERS)
def test_paths_are_found_from_the_table_or_the_folder_above(format, tmp_path):
    made(tmp_path, {f"pictures/{n}.jpg": IMAGES[n] for n in range(12)} | {"data/README.md": ""})
    for at, root in enumerate(("../", "", "/old/home/")):
        paths = [{"bytes": None, "path": f"{root}pictures/{n}.jpg"} for n in range(12)]
        source = saved(tmp_path / "data", format, {"image": paths, "label": Y}, f"a{at}")
        assert (contents(source), source.labels.tolist()) == (IMAGES, Y)


@pytest.mark.parametrize("format", WRITERS)
def test_bare_names_are_found_in_the_folder_of_their_split(format, tmp_path):
    made(tmp_path, {f"train_images/{n}.jpg": IMAGES[n] for n in range(11)})
    made(tmp_path, {f"test_images/{n}.jpg": PNG for n in range(12)})
    source = saved(tmp_path, format, {"id": [f"{n}.jpg" for n in range(12)], "label": Y}, "train")
    assert contents(screening.without_bad(source)) == IMAGES[:11]


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize(
    ("name", "training", "other"),
    [("split", "train", "test"), ("Set", "Training", "dev"), ("is_valid", False, True)],
)
def test_a_column_of_splits_holds_rows_out(name, training, other, format, tmp_path):
    columns = {"text": LINES, "label": [*Y[:11], None], name: [None, *[training] * 8, *[other] * 3]}
    source = saved(tmp_path, format, columns)
    assert source.labels.tolist() == Y[1:9]
    assert [bad.cause for bad in source.found.bad] == ["it names no split"]
    assert len(saved(tmp_path, format, columns | {name: [other] * 12}, "b")) == 11


@pytest.mark.parametrize("format", WRITERS)
def test_a_split_with_a_longer_name_is_numbered_as_training(format, tmp_path):
    train = saved(tmp_path, format, {"text": LINES, "label": ["a", "é", "e\u0301"] * 4}, "train")
    held_out = saved(tmp_path, format, {"text": LINES[:1], "label": ["é"]}, "dev_matched")
    assert (train.classes, held_out.labels.tolist()) == (2, [1])


def test_pixels_in_lists_outrank_their_captions(tmp_path):
    source = saved(tmp_path, "parquet", {"caption": LINES, "image": PIXELS.tolist()})
    assert np.array_equal(source.array, PIXELS)


def test_rows_that_are_mostly_valid_are_no_validation_split(tmp_path):
    assert len(saved(tmp_path, "parquet", {"text": LINES, "is_valid": [0] + [1] * 11})) == 12


@pytest.mark.parametrize("format", WRITERS)
def test_a_blank_text_is_bad_only_if_it_has_a_label(format, tmp_path):
    texts = ["", "a b", " \n", "c d"]
    plain = saved(tmp_path, format, {"text": texts})
    assert (contents(plain), plain.found.bad) == ([b"a b", b"c d"], ())
    assert len(saved(tmp_path, format, {"text": texts, "label": Y[:4]}, "b").found.bad) == 2


def test_a_class_may_have_a_number_and_a_name_and_a_size_is_no_class(tmp_path):
    columns = {"img": IMAGES, "target": Y, "category": [*"cab"] * 4}
    assert saved(tmp_path, "parquet", columns).labels.tolist() == Y
    assert saved(tmp_path, "parquet", {"img": IMAGES, "width": [8] * 12}, "b").classes is None


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_embedded_audio_has_transcripts_or_classes(format, tmp_path):
    clips = [tone(0), None, tone(2, "FLAC")]
    columns = {"audio": [{"bytes": c, "path": "a.wav"} for c in clips], "text": ["ab", "b", "ba"]}
    spoken = saved(tmp_path, format, columns)
    assert (contents(spoken), [*map(list, spoken.labels)]) == (clips[::2], [[0, 1], [1, 0]])
    assert [spoken.header(row).samples for row in range(2)] == [800, 802]
    columns["genre_label"] = ["pop", "pop", "jazz"]
    with pytest.raises(FeedbenchError, match="'genre_label', 'text'"):
        saved(tmp_path, format, columns, "b")
    classed = saved(tmp_path, format, columns, "b", label_key="genre_label")
    assert ([*map(list, classed.labels)], classed.found.class_names) == (
        [[1], [0]],
        ("jazz", "pop"),
    )


@pytest.mark.parametrize("format", WRITERS)
def test_lists_of_one_length_are_an_array(format, tmp_path):
    rows = np.arange(48).reshape(12, 4).tolist()
    columns = {"attention_mask": [[1] * 4] * 12, "input_ids": [None, *rows[1:]], "label": Y}
    source = saved(tmp_path, format, columns)
    assert (source.array.tolist(), source.labels.tolist()) == (rows[1:], Y[1:])
    assert saved(tmp_path, format, columns, image_shape=(2, 2)).array.shape == (11, 2, 2)


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("a.json", bytes),
        ("a.ndjson", lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n")),
        ("a.jsonl", lambda text: text.decode().encode("utf-16")),
        ("c4-train.00000-of-00001.json.gz", gzip.compress),
        ("a.jsonl.bz2", bz2.compress),
        ("a.jsonl.xz", lzma.compress),
        ("a.jsonl.zst", lambda text: pa.compress(text, "zstd", asbytes=True)),
    ],
)
def test_json_lines_are_read_however_they_are_saved(name, pack, tmp_path):
    source = read(tmp_path, {name: pack(json_lines(ROWS).encode()), "dataset_info.json": "{}"})
    assert (contents(source), source.labels.tolist(), source.found.bad) == (TEXTS, Y, ())


def test_a_damaged_zstd_file_is_named(tmp_path):
    packed = pa.compress(json_lines(ROWS).encode(), "zstd", asbytes=True)
    with pytest.raises(FeedbenchError, match="damaged"):
        read(tmp_path, {"a.jsonl.zst": packed[:20] + bytes(40) + packed[60:]})


def test_a_bad_line_is_named(tmp_path):
    files = {"0.jsonl": json_lines(ROWS[:6]), "1.jsonl": f'\n{{"te\n{json_lines(ROWS[6:])}[1]'}
    source = read(tmp_path, files)
    assert (contents(source), source.labels.tolist()) == (TEXTS, Y)
    assert [bad.where for bad in source.found.bad] == [
        f"line {line} of {tmp_path / '1.jsonl'}" for line in (2, 9)
    ]


def test_manifests_of_images_and_of_clips_are_read(tmp_path):
    rows = [{"file_name": f"{n}.jpg", "label": Y[n]} for n in range(12)]
    files = {f"{n}.jpg": IMAGES[n] for n in range(12)} | {"metadata.jsonl": json_lines(rows)}
    captions = json_lines({"file_name": "0.jpg", "text": line} for line in LINES)
    source = read(tmp_path / "a", files | {"captions.jsonl": captions})
    assert (contents(source), source.labels.tolist()) == (IMAGES, Y)
    above = read(tmp_path / "c", {f"train/{name}": each for name, each in files.items()})
    assert (contents(above), above.labels.tolist()) == (IMAGES, Y)
    rows = [{"audio_filepath": f"/old/wavs/{n}.wav", "duration": 1, "text": "no"} for n in "01"]
    files = {"wavs/0.wav": WAV, "wavs/1.wav": WAV, "train_manifest.json": json_lines(rows)}
    clips = read(tmp_path / "b", files)
    assert (contents(clips), clips.found.class_names) == ([WAV] * 2, ("n", "o"))


@pytest.mark.parametrize("name", ["class-folders", "class-files", "text-table", "npy", "corpus"])
@pytest.mark.parametrize(
    "strays",
    [
        {"metadata.jsonl": json_lines(ROWS * 50), "annotations/all.jsonl": json_lines(ROWS)},
        {"mistakes.jsonl": json_lines([{"image": "cat/0.png", "label": "dog"}])},
        {"logs/metrics.jsonl": json_lines([{"step": 1, "loss": 0.5}] * 500)},
        {"meta.parquet": written(lambda file: pq.write_table(pa.Table.from_pylist(ROWS), file))},
    ],
)
def test_a_stray_table_does_not_take_over_a_folder(name, strays, tmp_path):
    assert read(tmp_path, TWELVE_SAMPLES[name] | strays).found.format == name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json_lines([{"name": "a b", "ph": "X", "ts": 1}] * 3), "profiler trace"),
        (json.dumps(ROWS), "one JSON document"),
        (json.dumps(ROWS[0], indent=1), "one JSON document"),
    ],
)
def test_other_json_is_told_apart(text, message, tmp_path):
    with pytest.raises(FeedbenchError, match=message):
        read(tmp_path, {"a.jsonl" if text[0] == "[" else "a.json": text})


def test_json_lines_are_read_if_the_folders_beside_them_hold_nothing(tmp_path):
    assert len(read(tmp_path, {"a.jsonl": json_lines(ROWS), "tokenizer/vocab.json": "{}"})) == 12


def test_a_log_does_not_take_over_a_folder_of_clips(tmp_path):
    log = {"logs/metrics.jsonl": json_lines([{"step": 1}] * 9)}
    assert read(tmp_path, TWELVE_SAMPLES["audio-folder"] | log).kind == "clip"
