"""Pixel CSVs, labelled text and corpora, and the built-in text."""

import gzip
import json
import pickle
from collections import Counter
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from untidy import SENTENCES, STYLES

from feedbench.data import formats, generated, limits
from feedbench.data.delimited import table_kinds
from feedbench.data.found import NO_HINTS, Hints
from feedbench.data.readers import class_files, corpus, pixel_csv, text_table
from feedbench.data.stored import StoredRows
from feedbench.errors import FeedbenchError

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16))
DIGITS = np.arange(12) % 3
NAMES = [f"pixel{number}" for number in range(16)]


def saved(folder, contents, name="data.csv"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return folder / name


def table(*columns, header=()):
    rows = np.column_stack([np.asarray(each, object) for each in columns]).tolist()
    return "".join(f"{','.join(map(str, row))}\n" for row in [header, *rows] if row)


def labelled(source):
    names = source.found.class_names or range(source.classes or 1)
    assert source.labels.dtype == np.int64
    return [
        (text.decode(), names[n]) for text, n in zip(source.array[:], source.labels, strict=True)
    ]


def lines_of(source):
    return [int(bad.where.split()[1]) for bad in source.found.bad]


@given(
    st.lists(SENTENCES | SENTENCES.map("{0}\n\n{0}".format), min_size=4, max_size=8, unique=True),
    STYLES,
    st.sampled_from([(), ("text", "label"), ("what_they_wrote", "Mood (1-5)")]),
    st.sampled_from([(0, 1), ("bad", "très bon")]),
    st.sampled_from([1, -1]),
)
def test_any_table_of_text_reads_back(tmp_path_factory, texts, style, header, classes, step):
    rows = [(text, classes[number % 2]) for number, text in enumerate([*texts, "so so"])]
    file = tmp_path_factory.mktemp("texts") / "reviews.csv"
    style.save(file, header[::step], [row[::step] for row in rows])
    try:
        source = text_table.read(file, style.hints)
    except FeedbenchError as error:
        assert "what_they_wrote" in header and "header or a sample" in str(error)
        source = text_table.read(
            file, replace(style.hints, sample_key=header[0], label_key=header[1])
        )
    assert (labelled(source), source.found.bad) == (rows, ())
    assert table_kinds.kind_of(file, NO_HINTS) == source.found.format == "text-table"


@given(STYLES, st.booleans(), st.sampled_from([1, -1]), st.sampled_from([1, 255]))
def test_any_table_of_pixels_reads_back(tmp_path_factory, style, has_header, step, divisor):
    def arranged(label, pixels):
        return [label, *pixels] if step == 1 else [*pixels, label]

    pixels = PIXELS if divisor == 1 else PIXELS / divisor
    rows = map(arranged, DIGITS.tolist(), pixels.tolist())
    file = tmp_path_factory.mktemp("pixels") / "digits.csv"
    source = pixel_csv.read(style.save(file, has_header and arranged("label", NAMES), rows))
    assert source.array / source.full_scale == pytest.approx(PIXELS.reshape(12, 4, 4) / 255)
    assert (source.labels.tolist(), source.classes, source.found.bad) == (DIGITS.tolist(), 3, ())
    assert source.array.dtype == (np.uint8 if divisor == 1 else np.float32)
    assert table_kinds.kind_of(file, NO_HINTS) == "pixel-csv"


@given(st.binary(max_size=60) | st.text('a1 ,;\t"\n', max_size=40).map(str.encode))
def test_odd_contents_never_give_a_traceback(tmp_path_factory, contents):
    file = saved(tmp_path_factory.mktemp("odd"), contents)
    assert table_kinds.kind_of(file, NO_HINTS) in (None, "text-table", "pixel-csv")
    for reader in (text_table, pixel_csv, corpus, class_files):
        try:
            assert len(reader.read(file)) > 0
        except FeedbenchError as error:
            assert str(file) in str(error)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("poem.txt", "".join(f"Line {n} begins, and line {n} ends\n" for n in range(9))),
        ("play.txt", "FIRST:\nWell, sir, no.\n\nSECOND:\nYes, sir.\nGo, sir.\nAway\n"),
        ("sizes.tsv", "file\twidth\tnote\na.jpg\t3\tturned over\nb.PNG\t4\tall grey\n"),
        ("breeds.csv", "id,breed\nf00,pug\nba4,pug\n"),
        ("cut.csv.gz", gzip.compress(b"text,label\n" * 99)[:20]),
    ],
)
def test_other_files_are_no_kind_of_table(name, contents, tmp_path):
    assert table_kinds.kind_of(saved(tmp_path, contents, name), NO_HINTS) is None


@pytest.mark.parametrize(
    "contents",
    [
        table(range(12), DIGITS, PIXELS),
        table(range(12), PIXELS, DIGITS, header=["", *range(17)]),
        table(PIXELS, DIGITS, header=[*NAMES, "kind"]),
        table([f"{n}.png" for n in range(12)], PIXELS, np.array(["a", "b b", "c"])[DIGITS]),
        table(DIGITS + 1.0, PIXELS + 0.0),
        table(DIGITS, PIXELS + 0.0).replace(",", ";").replace(".", ","),
        "Digits, as exported\n" + table(DIGITS, PIXELS).replace("\n", ",\n"),
    ],
    ids=["index", "pandas", "odd name", "words", "floats", "decimal commas", "title"],
)
def test_pixels_are_told_from_the_columns_around_them(contents, tmp_path):
    source = pixel_csv.read(saved(tmp_path, contents))
    assert np.array_equal(source.array, PIXELS.reshape(12, 4, 4))
    assert (source.labels.tolist(), source.found.bad) == (DIGITS.tolist(), ())


def test_the_last_rows_can_decide_the_label_and_the_type(tmp_path):
    """They are past the first block, and a file that is sorted by label starts with only zeros."""
    pixels, labels = np.zeros((800, 784), object), np.arange(800) // 790
    pixels[-1, 5] = 0.5
    source = pixel_csv.read(saved(tmp_path, gzip.compress(table(pixels, labels).encode())))
    assert np.array_equal(source.array.reshape(800, -1), pixels)
    assert (source.labels.tolist(), source.full_scale) == (labels.tolist(), 1)


def test_ambiguous_pixels_ask_and_the_flags_settle_it(tmp_path):
    file = saved(tmp_path, table(DIGITS, PIXELS[:, :15], DIGITS % 2))
    with pytest.raises(FeedbenchError, match=r"first and the last both could. Give --label-key"):
        pixel_csv.read(file)
    assert [pixel_csv.read(file, Hints(label_key=k)).classes for k in ("first", "17")] == [3, 2]
    assert pixel_csv.read(file, Hints(label_key="none")).array.shape == (12, 17)
    assert pixel_csv.read(file, Hints(label_key="last", image_shape=(2, 8))).array.shape[1:] == (
        2,
        8,
    )
    with pytest.raises(FeedbenchError, match=r"has 16. Change --image-shape"):
        pixel_csv.read(file, Hints(label_key="last", image_shape=(3, 3)))
    assert pixel_csv.read(saved(tmp_path, table(PIXELS))).classes is None


def test_bad_rows_of_pixels_are_listed_again_from_the_copy(tmp_path):
    rows = table(DIGITS, PIXELS).splitlines()
    short = [row.rpartition(",")[0] for row in rows]
    rows[0], rows[3], rows[5], rows[6] = short[0], f"{short[3]},nan", f"{rows[5]},1", f'"{rows[6]}'
    file = saved(tmp_path, "\n".join(rows))
    for source in (pixel_csv.read(file), pixel_csv.read(file)):
        assert lines_of(source) == [1, 4, 6, 7]
        assert np.array_equal(source.array.reshape(8, 16), np.delete(PIXELS, [0, 3, 5, 6], axis=0))


def test_bad_rows_of_text_are_listed(tmp_path):
    rows = ["no label,", "so good,1", "yes, and no,0", ",1", "who knows,NA", '"open,1', "so bad,0"]
    source = text_table.read(saved(tmp_path, "\n".join(rows)))
    assert (labelled(source), lines_of(source)) == (
        [("so good", 1), ("so bad", 0)],
        [1, 3, 4, 5, 6],
    )


def test_unbalanced_quotes_in_a_tsv_are_text(tmp_path):
    texts = ['"it opens', "in between", 'it closes"', '"all of it"', '"some" of it']
    source = text_table.read(saved(tmp_path, "".join(f"{text}\t0\n" for text in texts), "a.tsv"))
    assert labelled(source) == [(text, 0) for text in texts]


def test_spellings_of_a_label_are_one_class_and_a_lone_label_is_noted(tmp_path):
    spelled = ["POS", "pos", "pos", "pos.", "A", "A", "a", "a", "Total"]
    source = text_table.read(saved(tmp_path, table(["x"] * 9, spelled, header=["text", "label"])))
    assert [label for _, label in labelled(source)] == [*["pos"] * 4, *spelled[4:]]
    assert "Only one row has the label Total" in source.found.notes[-1]


def test_ambiguous_columns_of_text_ask_and_the_flags_settle_it(tmp_path):
    file = saved(tmp_path, "title,story,stars,year\na b,c d e,5,1999\nf g,h i j,1,2001\n")
    for hints, message in [
        (NO_HINTS, "'title', 'story'. Give --sample-key"),
        (Hints(sample_key="Story"), "'stars', 'year'. Give --label-key"),
        (Hints(sample_key="9"), "no column '9'. Give --sample-key a number from 1 to 4"),
        (Hints(sample_key="1", label_key="first"), "cannot hold both"),
    ]:
        with pytest.raises(FeedbenchError, match=message):
            text_table.read(file, hints)
    source = text_table.read(file, Hints(sample_key="2", label_key="stars"))
    assert labelled(source) == [("c d e", "5"), ("h i j", "1")]
    assert text_table.read(file, Hints(sample_key="title", label_key="none")).classes is None


def test_a_folder_gives_its_training_table(tmp_path):
    for name in ("test.tsv", "Train.TSV", "._train.tsv", "README.txt"):
        saved(tmp_path, f"text\tlabel\nin {name}\t0\n", name)
    source = text_table.read(tmp_path)
    assert (labelled(source), source.origin) == ([("in Train.TSV", 0)], str(tmp_path))
    assert source.found.notes[0] == "Read Train.TSV, and passed over test.tsv."


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (
            ["news.pos", "news.neg", "README", "LICENSE.txt", "._news.pos", "todo.doc"],
            ["neg", "pos"],
        ),
        (["bus.txt", "train.TXT", "readme.txt"], ["bus", "train"]),
        (["pos.txt", "neg.txt", "labels.txt", "vocab.txt", "info.txt"], ["neg", "pos"]),
        (["train.a", "train.b", "test.a", "test.b"], ["a", "b"]),
        (["train/a.txt", "train/b.txt", "test/c.txt"], ["a", "b"]),
    ],
)
def test_class_files_are_told_from_strays_and_other_splits(names, classes, tmp_path):
    for name in names:
        saved(tmp_path, f"{name} \r\n\r\n", name)
    texts, labels = zip(*labelled(class_files.read(tmp_path)), strict=True)
    assert (sorted(texts), list(labels)) == (sorted(names[:2]), classes)


@pytest.mark.parametrize(
    ("contents", "last"),
    [
        ("a…b é".encode("cp1252"), "a…b é"),
        ("a\u2028b\x85c".encode(), "a\u2028b\x85c"),
    ],
)
def test_an_encoding_can_show_late_and_only_line_ends_end_lines(contents, last, tmp_path):
    source = class_files.read(saved(tmp_path, (b"x" * 999 + b"\n") * 1100 + contents))
    assert (len(source), source.array[-1].decode(), source.classes) == (1101, last, None)


def test_an_encoding_can_be_named_and_a_wrong_one_is_refused(tmp_path):
    file = saved(tmp_path, ("слово " * 99).encode("cp1251"))
    assert corpus.read(file, Hints(encoding="latin-1")).found.class_names == tuple("ñëîâ ")
    for encoding in ("utf-8", "klingon", "hex"):
        with pytest.raises(FeedbenchError, match="--encoding"):
            corpus.read(file, Hints(encoding=encoding))
    assert corpus.read(file, Hints(encoding="cp1251")).found.class_names == tuple("слов ")


def test_a_line_past_the_limit_is_refused_but_a_corpus_has_no_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 50)
    file = saved(tmp_path, f"text,label\n{'a' * 60},1\n")
    with pytest.raises(FeedbenchError, match=r"Line 2 of .* over 50 bytes"):
        text_table.read(file)
    assert len(corpus.read(file)) == 74


def test_large_text_stays_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "HELD_BYTES", 5)
    source = class_files.read(saved(tmp_path, "one\ntwo é\nthree"))
    assert isinstance(source.array, StoredRows)
    some = pickle.loads(pickle.dumps(source.take(np.array([2, 1]))))
    assert (source.array.nbytes, some.array.nbytes) == (14, 11)
    assert some.array.take([1, 0, 1]).tolist() == ["two é".encode(), b"three", "two é".encode()]


def test_a_corpus_is_numbered_by_first_appearance(tmp_path):
    small = corpus.read(saved(tmp_path, "\ufeffba\r\nb\ra"))
    assert (small.tokens.tolist(), small.tokens.dtype) == ([0, 1, 2, 0, 2, 1], np.uint8)
    assert (small.classes, small.found.class_names) == (3, ("b", "a", "\n"))
    wide = corpus.read(saved(tmp_path, "a" * 2**20 + "".join(map(chr, range(0x4F00, 0x4E00, -1)))))
    assert (len(wide), wide.tokens.dtype) == (2**20 + 256, np.uint16)
    assert wide.tokens[-257:].tolist() == list(range(257))


def test_the_built_in_sentences_are_like_real_ones_and_can_be_learned(tmp_path):
    generated.write_sentences(tmp_path)
    source = class_files.read(tmp_path)
    sentences = [text.split() for text in source.array]
    lengths = [*map(len, sentences)]
    assert (len(source), source.classes, round(np.mean(lengths)), max(lengths)) == (
        10_662,
        2,
        21,
        56,
    )
    assert len({word for each in sentences for word in each}) == pytest.approx(19_000, rel=0.05)
    seen = [Counter(), Counter()]
    for words, label in zip(sentences[::2], source.labels[::2], strict=True):
        seen[label].update(words)
    odds = [sum(np.log((seen[1][w] + 1) / (seen[0][w] + 1)) for w in s) for s in sentences[1::20]]
    assert np.mean((np.array(odds) > 0) == source.labels[1::20]) > 0.8


def test_the_built_in_corpus_is_laid_out_as_torch_rnns(tmp_path):
    generated.write_corpus(tmp_path)
    with h5py.File(tmp_path / "corpus.h5") as file:
        splits = [file[name][:] for name in ("train", "val", "test")]
    ids = json.loads((tmp_path / "corpus.json").read_text())
    assert [(len(s), s.dtype) for s in splits] == [
        (n, np.uint8) for n in (892_316, 111_539, 111_539)
    ]
    assert np.unique(np.concatenate(splits)).tolist() == list(range(1, 66))
    assert {str(n): token for token, n in ids["token_to_idx"].items()} == ids["idx_to_token"]


def test_a_short_row_below_a_rare_label_is_named(tmp_path):
    rows = ["It was fine.,meh", "No label here.", "A joy.,good", "What a film!,good"]
    source = text_table.read(saved(tmp_path, "\n".join(rows)))
    assert [label for _, label in labelled(source)] == ["meh", "good", "good"]
    assert source.found.bad == ((f"line 2 of {tmp_path / 'data.csv'}", "it has no label"),)


@pytest.mark.parametrize("header", [(), ("emotion", "pixels", "Usage"), ("a", "b", "c")])
def test_pixels_in_one_cell_are_read_from_the_training_rows(header, tmp_path):
    cells = [" ".join(map(str, row)) for row in PIXELS]
    cells[3], cells[4] = cells[3][:20], f"x{cells[4]}"
    usage = ["Training", "PublicTest", *["Training"] * 9, "PrivateTest"]
    source = formats.read(saved(tmp_path, table(DIGITS, cells, usage, header=header)))
    kept = [0, 2, *range(5, 11)]
    assert np.array_equal(source.array, PIXELS[kept].reshape(-1, 4, 4))
    assert (source.labels.tolist(), source.array.dtype) == (DIGITS[kept].tolist(), np.uint8)
    assert lines_of(source) == [4 + bool(header), 5 + bool(header)]
    assert "gives to training" in " ".join(source.found.notes)
