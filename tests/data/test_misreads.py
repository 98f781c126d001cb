"""Data that looks like another format is read rightly, or refused with its cause and a flag."""

import json
import os

import numpy as np
import pytest
from data_files import LABELS, LINES, PIXELS, PNG, images, lines, made, npy, read, tar

from feedbench import FeedbenchError
from feedbench.data import formats, limits
from feedbench.data import images as decoder
from feedbench.data.files import unpacked
from feedbench.data.found import NO_HINTS, BadSample, Hints

RANDOM = np.random.default_rng(0)
FLAT = {f"train_images/id{n}x.png": PNG for n in range(12)}
MANY = [f"sentence number {n} goes on" for n in range(40)]
LABELLED = [f"{line},{'ab'[n % 2]}" for n, line in enumerate(MANY)]


def named(pattern, count=12):
    return {pattern.format(n): PNG for n in range(count)}


def numbers(width, *, header="", last=lambda n: n % 2):
    rows = RANDOM.uniform(0, 200, (40, width)).round(2).tolist()
    rows = [",".join(map(str, [*row, last(n)])) for n, row in enumerate(rows)]
    return lines(*[header] * bool(header), *rows)


def shard(**fields):
    members = {f"{n}.png": PNG for n in range(24)}
    members |= {f"{n}.{s}": of(n).encode() for n in range(24) for s, of in fields.items()}
    return {"0.tar": tar(dict(sorted(members.items())))}


def texts(source):
    return [text.decode() for text in source.array]


@pytest.mark.parametrize(
    "files",
    [
        named("scans/{}.jpg") | named("outlines/{}.png"),
        named("face/{}.jpg") | named("mask/{}.jpg"),
        named("face_images/{}.jpg") | named("mask_images/{}.jpg"),
        named("ill/scan_{}.png") | named("ill/mask_{}.png") | named("well/scan_{}.png"),
        {f"0000{n % 2}/{n}.{suffix}": PNG for n in range(12) for suffix in ("png", "json")},
        named("images/{}.png") | named("cats/a{}.png", 10),
    ],
)
def test_folders_that_may_be_masks_or_parts_are_asked_about(files, tmp_path):
    with pytest.raises(FeedbenchError, match=r"(masks|part of a set).*--format class-folders"):
        read(tmp_path, files)
    assert formats.read(tmp_path, Hints("class-folders")).classes == 2


@pytest.mark.parametrize(
    "classes",
    [
        ("mask", "no_mask"),
        ("mask", "nomask"),
        ("cat_images", "dog_images"),
        ("0", "1"),
        ("grade_1_images", "grade_2_images"),
        ("with_mask", "without_mask"),
        (*"abcd", "mask"),
    ],
)
def test_classes_with_such_names_are_still_classes(classes, tmp_path):
    assert read(tmp_path, images(*classes)).found.class_names == classes


@pytest.mark.parametrize(
    "beside",
    [
        {"list.txt": lines(*(f"train_images/id{n}x.png {n % 3}" for n in range(12)))},
        {"all.json": json.dumps({f"id{n}x.png": n % 3 for n in range(12)})},
        {"train_images/metadata.jsonl": '{"file_name": "id0x.png", "kind": 1}\n' * 12},
        {"labels.npy": npy(LABELS)},
        {"train.txt": lines(*(f"id{n}x {n % 3}" for n in range(12)))},
        {"train.parquet": b"PAR1\0\0\1\2" * 9},
    ],
    ids=lambda beside: next(iter(beside)),
)
def test_labels_beside_the_images_are_not_ignored(beside, tmp_path):
    with pytest.raises(FeedbenchError, match=f"{next(iter(beside))} .*--label-key none"):
        read(tmp_path, FLAT | beside)
    source = formats.read(tmp_path, Hints(label_key="none"))
    assert (len(source), source.classes) == (12, None)


def test_a_table_beside_folders_must_agree_with_them(tmp_path):
    files = named("left/a{}.png") | named("right/b{}.png")
    with pytest.raises(FeedbenchError, match=r"t\.csv .*--format class-folders"):
        read(tmp_path, files | {"t.csv": lines(*(f"{name},ill" for name in files))})
    agreeing = lines(*(f"{name},{name.split('/')[0]}" for name in files))
    assert read(tmp_path, {"t.csv": agreeing}).classes == 2


def test_labels_beside_an_array_are_not_ignored(tmp_path):
    with pytest.raises(FeedbenchError, match=r"--label-key labels\.csv"):
        read(tmp_path, {"x.npy": npy(PIXELS), "labels.csv": lines(*LABELS)})
    assert formats.read(tmp_path, Hints(label_key="labels.csv")).labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    "table",
    [
        numbers(8, header="a,b,c,d,e,f,g,h,Outcome"),
        numbers(8),
        numbers(15),
        numbers(15, header=",".join(f"V{n}" for n in range(16))),
        numbers(9, header="a,b,c,d,e,f,g,h,i,sex", last=lambda n: "FM"[n % 2]),
    ],
    ids=["named", "3x3", "4x4", "numbered", "words"],
)
def test_a_label_never_becomes_a_pixel(table, tmp_path):
    source = read(tmp_path, {"t.csv": table})
    rows = [[*map(float, row.split(",")[:-1])] for row in table.splitlines()[-40:]]
    assert source.array == pytest.approx(np.array(rows))
    assert source.labels.tolist() == [0, 1] * 20


@pytest.mark.parametrize(
    "row", ["{n},{x},{x},{y}", "{x},{n},{x},{y}", "{x},{x},{n},c{y}", "c{y},{x},{x},{x}"]
)
def test_an_unnamed_label_among_features_with_a_rival_is_asked_about(row, tmp_path):
    rows = (row.format(n=n % 3, x=n * 1.7, y=n % 2) for n in range(40))
    with pytest.raises(FeedbenchError, match=r"which column .* the labels.*--label-key"):
        read(tmp_path, {"t.csv": lines("a,b,c,d", *rows)})


def test_features_around_a_series_are_kept(tmp_path):
    header = ",".join(["Time", *(f"V{n}" for n in range(13)), "Amount", "Class"])
    assert read(tmp_path, {"t.csv": numbers(15, header=header)}).array.shape == (40, 15)


def test_pixels_are_in_the_order_of_their_names(tmp_path):
    order = sorted(range(16), key=str)
    rows = [["label", *(f"pixel{n}" for n in order)], [0, *order], [1, *order]]
    source = read(tmp_path, {"t.csv": lines(*(",".join(map(str, row)) for row in rows))})
    assert source.array[0].ravel().tolist() == list(range(16))


def test_a_class_file_that_is_no_text_does_not_go_missing(tmp_path):
    files = {"a.txt": lines(*LINES), "b.txt": lines(*LINES), "c.txt": "\x01\x02 red\n" * 99}
    with pytest.raises(FeedbenchError, match=r"c\.txt is not text.*--encoding"):
        read(tmp_path, files)
    assert formats.read(tmp_path, Hints(encoding="utf-8")).classes == 3


def test_a_header_tells_pixels_from_other_numbers(tmp_path):
    header = ",".join(["fold", *(f"p{n}" for n in range(16)), "label"])
    source = read(tmp_path, {"t.csv": numbers(17, header=header)})
    assert (source.array.shape, source.labels.tolist()) == ((40, 4, 4), [0, 1] * 20)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("train_labels.txt", lines(*LABELS)),
        ("labels.txt", lines(*["very good", "bad"] * 6)),
        ("labels.npy", npy(LABELS)),
    ],
    ids=lambda value: str(value)[:16],
)
def test_labels_beside_texts_are_theirs(name, labels, tmp_path):
    source = read(tmp_path, {"train_text.txt": lines(*LINES), name: labels})
    given = labels.splitlines() if isinstance(labels, str) else [*map(str, LABELS)]
    names = source.found.class_names or "012"
    assert (texts(source), [names[n] for n in source.labels]) == (LINES, given)
    assert "Passed over" not in " ".join(source.found.notes)
    with pytest.raises(FeedbenchError, match=f"{name} .*12 for 13.*--format"):
        read(tmp_path, {"train_text.txt": lines(*LINES, "one more")})


def test_a_blank_line_moves_no_label_and_a_split_is_numbered_as_training(tmp_path):
    files = {"train_text.txt": lines("text", "a b", "", "c d", "e f", "g h", "")}
    files |= {"train_labels.txt": lines("label", "x", "y", "z", "", "y")}
    source = read(tmp_path, files | {"val_text.txt": "i j", "val_labels.txt": "z"})
    assert (texts(source), source.labels.tolist()) == (["a b", "c d", "g h"], [0, 2, 1])
    assert [bad.where.split()[1] for bad in source.found.bad] == ["5"]
    for hints in (Hints("text-lines"), Hints(label_key="val_labels.txt")):
        assert formats.read(tmp_path / "val_text.txt", hints).labels.tolist() == [2]
    assert formats.read(tmp_path / "val_text.txt").found.format == "corpus"


def test_a_file_that_is_not_named_as_labels_is_asked_about(tmp_path):
    with pytest.raises(FeedbenchError, match=r"--label-key spam\.txt.*--format class-files"):
        read(tmp_path, {"ham.txt": lines(*LINES), "spam.txt": lines(*["win now", "buy"] * 6)})
    assert formats.read(tmp_path, Hints(label_key="spam.txt")).labels.tolist() == [1, 0] * 6


@pytest.mark.parametrize(("side", "shape"), [(4, (16,)), (8, (8, 8))])
def test_only_a_few_columns_with_names_of_their_own_are_features(side, shape, tmp_path):
    names = [a + b for a in "abcdefgh"[:side] for b in "stuvwxyz"[:side]]
    rows = ([n % 3, *PIXELS[n, :side, :side].flat] for n in range(12))
    text = lines(*(",".join(map(str, row)) for row in [["label", *names], *rows]))
    assert read(tmp_path, {"a.csv": text}).array.shape[1:] == shape


def test_shards_of_text_are_no_classes(tmp_path):
    with pytest.raises(FeedbenchError, match=r"shards.*--format class-files"):
        read(tmp_path, {f"part-{n}.txt": lines(*LINES) for n in range(3)})
    assert formats.read(tmp_path, Hints("class-files")).classes == 3


@pytest.mark.parametrize(("dtype", "tokens"), [("<u2", 50_257), ("<u4", 100_000), ("<u2", 65)])
def test_tokens_are_no_text(dtype, tokens, tmp_path):
    made(tmp_path, {"train": (RANDOM.zipf(1.2, 20_000) % tokens).astype(dtype).tobytes()})
    for path in (tmp_path, tmp_path / "train"):
        with pytest.raises(FeedbenchError, match="shards of tokens"):
            formats.read(path)


def test_numbers_are_no_corpus(tmp_path):
    with pytest.raises(FeedbenchError, match=r"only numbers.*--format corpus"):
        read(tmp_path, {"rows.txt": "0 255 17.5\n" * 9})


@pytest.mark.parametrize(
    "first",
    [
        "hello there,greet",
        "hi,greet",
        "Our survey,May\npost,mood",
        "message,a",
        "nice work,comment",
    ],
)
def test_a_row_that_could_be_a_header_is_asked_about(first, tmp_path):
    with pytest.raises(FeedbenchError, match=r"line 1 .* header or a sample.*--sample-key"):
        read(tmp_path, {"t.csv": lines(first, *LABELLED)})
    source = formats.read(tmp_path, Hints(sample_key="1", label_key="2"))
    assert (texts(source)[0], texts(source)[-40:]) == (first.split(",")[0], MANY)


def test_a_run_of_phrases_with_rare_labels_is_samples(tmp_path):
    rare = ["hello there,greet", "book a flight,book", "cancel my order,cancel"]
    source = read(tmp_path, {"t.csv": lines(*rare, *LABELLED)})
    assert (len(source), source.classes, texts(source)[0]) == (43, 5, "hello there")
    for header in ("post,mood", "user query,mood"):
        with pytest.raises(FeedbenchError, match="header or a sample"):
            read(tmp_path, {"t.csv": lines(header, *rare, *LABELLED)})


def test_names_settle_a_header_and_a_label_that_comes_again_settles_a_sample(tmp_path):
    files = {"t.csv": lines("post,mood", *LABELLED)}
    assert texts(read(tmp_path, files, label_key="mood")) == MANY
    assert len(read(tmp_path, {"t.csv": lines("hi,greet", *LABELLED * 9, "yo,greet")})) == 362


@pytest.mark.parametrize(
    ("rows", "bad"),
    [
        ([*LABELLED[:1], "text,label", *LABELLED[1:]], [1]),
        (["hi,greet", "bye,part", "text,label", *LABELLED], [1, 2]),
        (["hello there,greet", "text,label", *LABELLED], [1]),
        (["Reviews, as exported", "text,label", *LABELLED], []),
        (["Reviews,", "text,label", *LABELLED], []),
        (["a row with no label", "", *LABELLED], [1]),
        ([*(f"{line},1" for line in MANY), "Total,40"], [41]),
    ],
)
def test_rows_out_of_place_are_listed(rows, bad, tmp_path):
    found = read(tmp_path, {"t.csv": lines(*rows)}).found
    assert [int(each.where.split()[1]) for each in found.bad] == bad


@pytest.mark.parametrize(
    "files",
    [
        shard(txt="a photo of {}".format),
        shard(json=lambda n: f'"cat {n}"'),
        {"t.csv": lines("text,summary", *(f"{line},in short {line}" for line in MANY))},
    ],
)
def test_captions_leave_the_samples_unlabelled(files, tmp_path):
    assert read(tmp_path, files).classes is None


@pytest.mark.parametrize(
    ("files", "key"),
    [
        (shard(txt=lambda n: "ab"[n % 2]), "txt"),
        (shard(txt=str), "txt"),
        (shard(json=lambda n: f'{{"target_width": {n % 2}}}'), "target_width"),
        (shard(json=lambda n: f'{{"label": "a photo of {n}"}}'), "label"),
        ({"t.csv": lines("text,target", *(f"{line},phrase {line}" for line in MANY))}, "target"),
        (shard(json=lambda n: f'{{"label": "a photo of a cat {n // 2}"}}'), "label"),
        (shard(json=lambda n: f'{{"meta": {{"label": {n % 2}}}}}'), "meta.label"),
        ({"t.csv": lines("text,y", *(f"{t},{17 * n}" for n, t in enumerate(MANY)))}, "y"),
        ({"t.csv": lines("text,by", *(f"{t},u{n % 30}" for n, t in enumerate(MANY)))}, "by"),
    ],
)
def test_what_may_not_be_classes_is_asked_about(files, key, tmp_path):
    with pytest.raises(FeedbenchError, match="--label-key none"):
        read(tmp_path, files)
    assert formats.read(tmp_path, Hints(label_key=key)).classes > 1


@pytest.mark.parametrize(
    ("encoding", "text", "classes"),
    [
        ("cp1251", "Очень хороший фильм", ("да", "нет")),
        ("cp1252", "Un très bon film… déjà vu", ("médiocre", "réussi")),
        ("shift_jis", "俳優の演技が素晴らしく、音楽も心に残りました。", ("否定", "肯定")),
        ("gbk", "这是一部非常好的电影", ("好评", "差评")),
    ],
)
def test_the_encoding_is_told_and_named(encoding, text, classes, tmp_path):
    rows = lines("id,text,label", *(f"{1000 + n},{text},{classes[n % 2]}" for n in range(40)))
    source = read(tmp_path, {"t.csv": rows.encode(encoding)})
    assert (texts(source), source.found.class_names) == ([text] * 40, classes)
    assert rows.encode(encoding).decode(named := source.found.details["encoding"]) == rows
    assert f"as {named}; --encoding" in " ".join(source.found.notes)


def test_a_copy_from_the_last_release_is_not_served(tmp_path):
    file = made(tmp_path, {"t.csv": lines(*LABELLED)}) / "t.csv"
    unpacked.once([file], f"text-table 4 {NO_HINTS} {[str(file)]}", lambda folder: None)
    assert texts(formats.read(file)) == MANY


def test_a_pipe_among_images_is_never_waited_for(tmp_path):
    os.mkfifo(pipe := made(tmp_path, images("a", "b")) / "a" / "pipe.png")
    with pytest.raises(FeedbenchError, match=r"pipe\.png is a pipe"):
        formats.read(tmp_path)
    with pytest.raises(BadSample, match="not an ordinary file"):
        decoder.header(str(pipe))


@pytest.mark.parametrize("format", [None, "pixel-csv", "text-table"])
def test_a_table_with_too_many_columns_is_refused(format, tmp_path):
    made(tmp_path, {"t.csv": lines("0," * limits.COLUMNS + "1")})
    for path in (tmp_path, tmp_path / "t.csv"):
        with pytest.raises(FeedbenchError, match=r"over 200,000 cells.*numpy\.save"):
            formats.read(path, Hints(format))


def test_many_classes_need_not_repeat_in_the_first_rows(tmp_path):
    rows = (f"sentence number {n} goes on,c{n % 200}" for n in range(600))
    assert read(tmp_path, {"t.csv": lines("text,product", *rows)}).classes == 200


def test_one_photo_that_is_named_like_a_mask_is_a_photo(tmp_path):
    assert len(read(tmp_path, images("audi", "ford") | {"ford/ford_gt.png": PNG})) == 9


def test_a_table_may_call_the_classes_otherwise_or_only_list_the_files(tmp_path):
    files = named("0/a{}.png") | named("1/b{}.png")
    for cell in (lambda name: {"0": "cat", "1": "dog"}[name[0]], lambda name: "train"):
        table = lines("path,kind", *(f"{name},{cell(name)}" for name in files))
        assert read(tmp_path, files | {"t.csv": table}).classes == 2
    table = lines("path,label", *(f"{name},{n % 2}" for n, name in enumerate(files)))
    with pytest.raises(FeedbenchError, match=r"t\.csv .*--format class-folders"):
        read(tmp_path, {"t.csv": table})


def test_an_array_that_could_be_the_labels_is_asked_about(tmp_path):
    np.savez(tmp_path / "set.npz", x=PIXELS, outcome=LABELS, ids=np.arange(len(LABELS)))
    with pytest.raises(FeedbenchError, match="--label-key outcome"):
        formats.read(tmp_path)
    assert formats.read(tmp_path, Hints(label_key="outcome")).labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    "files",
    [
        {"train.en": lines(*MANY), "train.de": lines(*MANY)},
        {"src-train.txt": lines(*MANY), "tgt-train.txt": lines(*MANY)},
        {"asked.txt": lines(*MANY), "intents.txt": lines(*["it is all too sad", "ok"] * 20)},
    ],
)
def test_texts_that_pair_line_by_line_are_no_classes(files, tmp_path):
    with pytest.raises(FeedbenchError, match="--format class-files"):
        read(tmp_path, files)
    assert formats.read(tmp_path, Hints("class-files")).classes == 2


@pytest.mark.parametrize("target", [np.arange(400) * 0.37, np.arange(400) % 200])
def test_a_target_that_makes_the_width_square_is_no_pixel(target, tmp_path):
    pixels = RANDOM.integers(0, 256, (400, 64)).tolist()
    rows = (",".join(map(str, [*row[1:], y])) for row, y in zip(pixels, target, strict=True))
    with pytest.raises(FeedbenchError, match=r"column 64 could be the labels.*--label-key"):
        read(tmp_path, {"t.csv": lines(*rows)})
    source = read(tmp_path, {"t.csv": lines(*(",".join(map(str, row)) for row in pixels))})
    assert (source.array.shape, source.classes) == ((400, 8, 8), None)


def test_a_header_that_comes_again_is_no_sample(tmp_path):
    assert texts(read(tmp_path, {"t.csv": lines("text,mood", *LABELLED) * 2})) == MANY * 2


def test_a_label_outranks_nested_keys(tmp_path):
    files = shard(json=lambda n: f'{{"label": {n % 3}, "box": {{"y": {n % 2}}}}}')
    assert read(tmp_path, files).classes == 3


def test_twins_are_not_all_samples(tmp_path):
    with pytest.raises(FeedbenchError, match=r"masks or copies.*--format image-folder"):
        read(tmp_path, named("{}.jpg") | named("{}.png"))
    assert len(formats.read(tmp_path, Hints("image-folder"))) == 24


@pytest.mark.parametrize("folders", [("LR", "HR"), ("rgb", "depth", "normal", "seg", "flow")])
def test_views_of_one_picture_are_no_classes(folders, tmp_path):
    with pytest.raises(FeedbenchError, match=r"views of one picture.*--format class-folders"):
        read(tmp_path, {f"{folder}/{n}.png": PNG for folder in folders for n in range(4)})
    assert formats.read(tmp_path, Hints("class-folders")).classes == len(folders)


def test_classes_may_count_their_files_alike(tmp_path):
    assert read(tmp_path, named("hr/{}.jpg") | named("sales/{}.jpg")).classes == 2


@pytest.mark.parametrize(
    ("names", "text", "cause"),
    [
        (("xaa", "xab"), lines(*MANY), "shards"),
        (("emma.txt", "lear.txt"), lines(*MANY[:3], "") * 12, "books"),
    ],
    ids=["split", "books"],
)
def test_parts_of_a_corpus_are_no_classes(names, text, cause, tmp_path):
    with pytest.raises(FeedbenchError, match=f"{cause}.*--format class-files"):
        read(tmp_path, dict.fromkeys(names, text))
    assert formats.read(tmp_path, Hints("class-files")).classes == 2


def test_samples_may_have_blank_lines_between_them(tmp_path):
    assert len(read(tmp_path, dict.fromkeys(("a.txt", "b.txt"), "\n\n".join(MANY)))) == 80
