"""Images and clips are read as contests and public sets lay them out."""

import json
import os

import numpy as np
import pandas as pd
import pytest
from data_files import PNG, WAV, lines, made, read

from feedbench import FeedbenchError
from feedbench.data import formats
from feedbench.data.found import Hints

TWELVE, LAST = range(12), range(9, 12)
PETS = ("cat", "dog", "eel")
PET_OF = [PETS[n % 3] for n in TWELVE]


def named(*patterns, numbers=TWELVE):
    return {p.format(n): WAV if p.endswith(".wav") else PNG for p in patterns for n in numbers}


def beside(pattern, text):
    return {pattern.format(n): text for n in TWELVE}


def csv(index=False, **columns):
    cells = {k: [*map(v.format, TWELVE)] if isinstance(v, str) else v for k, v in columns.items()}
    return pd.DataFrame(cells).to_csv(index=index)


def listed(source, folder):
    """Returns each sample's path within the folder, with its class or its transcript."""
    names = source.found.class_names or [*map(str, range(source.classes or 1))]
    said = ("".join(names[code] for code in np.ravel(label)) for label in source.labels)
    return dict(zip((os.path.relpath(path, folder) for path in source.paths), said, strict=True))


def pets(pattern):
    return {pattern.format(n): PET_OF[n] for n in TWELVE}


CONTEST = named("train_images/{}.jpg", "test_images/{}.jpg", "train_masks/{}.png") | {
    "sample_submission.csv": csv(id="{}", label=["cat"] * 12),
    "test.csv": csv(id="{}", width=[8] * 12),
}


@pytest.mark.parametrize("path", [".", "train.csv"])
@pytest.mark.parametrize(
    "table",
    [
        csv(image_id="{}.jpg", label=PET_OF),
        csv(id="{}", breed=PET_OF),
        csv(id="{}.0", breed=PET_OF),
        csv(label=PET_OF, path="train_images/{}"),
        csv(path="C:\\set\\train_images\\{}.jpg", age=[1, 2] * 6, target=PET_OF),
        csv(id="{:05}", breed=PET_OF, fold=[0, 1] * 6),
        csv(id=[*reversed(TWELVE)], image_id="{}", label=PET_OF, index=True),
        csv(image="{}.jpg", mask="{}.png", label=PET_OF),
        lines(*(f"{n}.jpg,{PET_OF[n]}" for n in TWELVE)),
        lines(*(f"{n},{PET_OF[n]}" for n in TWELVE)),
    ],
    ids=lambda table: table.split()[0],
)
def test_a_table_labels_the_training_images(table, path, tmp_path):
    source = formats.read(made(tmp_path, CONTEST | {"train.csv": table}) / path)
    assert (listed(source, tmp_path), source.found.bad) == (pets("train_images/{}.jpg"), ())
    assert source.found.format == "file-table"


def test_labels_and_row_numbers_are_not_taken_for_ids(tmp_path):
    table = csv(label=[n % 3 for n in TWELVE], id=[*reversed(TWELVE)], index=True)
    source = read(tmp_path, named("train/{}.png") | {"train.csv": table})
    assert listed(source, tmp_path) == {f"train/{11 - n}.png": str(n % 3) for n in TWELVE}


@pytest.mark.parametrize("name", ["{}", "{}.jpg"])
def test_a_missing_file_is_bad_and_no_other_stands_in(name, tmp_path):
    made(tmp_path, CONTEST | {"train.csv": csv(id=name, label=["", *PET_OF[1:]])})
    (tmp_path / "train_images/5.jpg").unlink()
    source = formats.read(tmp_path)
    assert [(bad.where.split()[1], bad.cause) for bad in source.found.bad] == [
        ("2", "it has no label"),
        ("7", f"its file '{name.format(5)}' is missing"),
    ]
    assert len(source) == 10


def test_a_test_table_has_its_own_images_and_the_numbers_of_training(tmp_path):
    tables = {"train.csv": csv(id="{}", label=PET_OF), "val.csv": csv(id="{}", label=["eel"] * 12)}
    made(tmp_path, CONTEST | tables)
    test, held_out = (formats.read(tmp_path / name) for name in ("test.csv", "val.csv"))
    assert ([*listed(test, tmp_path)], test.classes) == ([*named("test_images/{}.jpg")], None)
    assert held_out.labels.tolist() == [2] * 12


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (csv(id="{}", fine_label=PET_OF, coarse_label=[0, 1] * 6), "Several columns.*--label-key"),
        (csv(id="{}", breed=PET_OF, sex=["f", "m"] * 6), "Several columns.*--label-key"),
        (csv(id="{}", label=["cat dog", *PET_OF[1:]]), "'cat dog' seems to be several"),
        (csv(id="{}", label=PET_OF) + "0,dog\n", "line 14 gives 0.jpg a second"),
        (csv(id="{}", label=[n / 7 for n in TWELVE]), "not a whole number"),
    ],
    ids=["named", "unnamed", "in a cell", "in two rows", "scores"],
)
def test_what_is_not_one_class_is_asked_about(table, message, tmp_path):
    with pytest.raises(FeedbenchError, match=message):
        read(tmp_path, CONTEST | {"train.csv": table})
    for path in (tmp_path, tmp_path / "train.csv"):
        source = formats.read(path, Hints(label_key="none"))
        assert (len(source), source.classes) == (12, None)


@pytest.mark.parametrize("path", [".", "t.csv"])
def test_keys_choose_the_columns(path, tmp_path):
    table = csv(before="a{}.png", after="b{}.png", breed=PET_OF, sex=["f", "m"] * 6)
    made(tmp_path, named("a{}.png", "b{}.png") | {"t.csv": table})
    with pytest.raises(FeedbenchError, match="--sample-key"):
        formats.read(tmp_path / path)
    source = formats.read(tmp_path / path, Hints(sample_key="after", label_key="breed"))
    assert listed(source, tmp_path) == pets("b{}.png")


def test_pixels_beside_the_names_of_absent_files_stay_pixels(tmp_path):
    pixels = {f"pixel{n}": [n * 9] * 12 for n in range(16)}
    made(tmp_path, {"t.csv": csv(file="{}.png", label=[0, 1] * 6, **pixels)})
    assert formats.read(tmp_path / "t.csv").kind == "array"


def test_an_id_that_fits_two_files_is_refused(tmp_path):
    made(tmp_path, named("big/{}.png", "small/{}.png") | {"t.csv": csv(id="{}", label=PET_OF)})
    with pytest.raises(FeedbenchError, match=r"could be .*big/0\.png or .*small/0\.png"):
        formats.read(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "splits",
    [
        {"part": ["test"] * 9 + ["train"] * 3},
        {"is_train": [0] * 9 + [1] * 3},
        {"file": [*named("val/{}.png", numbers=range(9)), *named("train/{}.png", numbers=LAST)]},
    ],
    ids=min,
)
def test_a_column_of_splits_leaves_the_training_rows(splits, tmp_path):
    cells = {"file": [*named("{}.png")], "label": PET_OF} | splits
    source = read(tmp_path, dict.fromkeys(cells["file"], PNG) | {"t.csv": csv(**cells)})
    assert [*listed(source, tmp_path)] == cells["file"][9:]


def test_each_split_may_have_its_own_metadata(tmp_path):
    files = named("train/{}.png", "test/{}.png")
    files["train/metadata.csv"] = csv(file_name="{}.png", label=PET_OF)
    files["test/metadata.csv"] = csv(file_name="{}.png", label=["dog"] * 12)
    assert listed(read(tmp_path, files), tmp_path) == pets("train/{}.png")
    assert formats.read(tmp_path / "test").labels.tolist() == [1] * 12


@pytest.mark.parametrize("ids", ["{}", "r{}"])
def test_texts_whose_ids_happen_to_name_images_stay_texts(ids, tmp_path):
    table = csv(id=ids, title="news item {} of today", topic=PET_OF)
    made(tmp_path, named(f"images/{ids}.png") | {"news.csv": table})
    assert formats.read(tmp_path / "news.csv").kind == "text"


@pytest.mark.parametrize("path", [".", "metadata/all.csv"])
@pytest.mark.parametrize("keys", [{}, {"sample_key": "filename", "label_key": "target"}])
@pytest.mark.parametrize("folder", ["audio", "audio/fold{}", "fold{}"])
def test_clips_take_their_classes_from_metadata(folder, keys, path, tmp_path):
    right = {f"{folder.format(n % 2)}/s-{n}.wav": str(n % 3) for n in TWELVE}
    table = csv(filename="s-{}.wav", fold=[0, 1] * 6, target=[0, 1, 2] * 4, category=PET_OF)
    made(tmp_path, dict.fromkeys(right, WAV) | {"metadata/all.csv": table})
    assert listed(formats.read(tmp_path / path, Hints(**keys)), tmp_path) == right


@pytest.mark.parametrize(
    "table",
    [
        csv(file_name="wavs/{}.wav", transcription="say it {}", speaker=PET_OF),
        lines(*(f"{n}|say it {n}" for n in TWELVE)),
    ],
    ids=["named", "bare"],
)
def test_a_table_may_give_clips_transcripts(table, tmp_path):
    source = read(tmp_path, named("wavs/{}.wav") | {"metadata.csv": table})
    assert listed(source, tmp_path) == {f"wavs/{n}.wav": f"say it {n}" for n in TWELVE}


def test_both_keys_name_transcripts_unless_the_column_is_named_as_labels(tmp_path):
    made(tmp_path, named("{}.wav") | {"t.csv": csv(f="{}.wav", said=PET_OF, label=PET_OF)})
    for key, names in {"said": (*"acdeglot",), "label": PETS}.items():
        hints = Hints(sample_key="f", label_key=key)
        assert formats.read(tmp_path / "t.csv", hints).found.class_names == names


def test_clips_in_class_folders_leave_out_noise_and_held_out_lists(tmp_path):
    files = named("yes/{}.wav", "no/{}.wav", "_background_noise_/{}.wav", numbers=range(4))
    files |= {"testing_list.txt": "yes/0.wav\r\n", "validation_list.txt": "no/1.wav\nno/2.wav"}
    source = read(tmp_path, files)
    kept = ("no/0.wav", "no/3.wav", "yes/1.wav", "yes/2.wav", "yes/3.wav")
    assert listed(source, tmp_path) == {path: path.split("/")[0] for path in kept}
    assert (source.kind, source.classes) == ("clip", 2)


def test_a_split_of_clips_has_the_numbers_of_training(tmp_path):
    made(tmp_path, named("train/a/{}.wav", "train/b/{}.wav", "train/c/{}.wav", numbers=[0]))
    made(tmp_path, named("val/a/{}.wav", "val/c/{}.wav", numbers=[0]))
    assert [label.tolist() for label in formats.read(tmp_path / "val").labels] == [[0], [2]]


@pytest.mark.parametrize("others", [(), ("test_soundscapes/{}.wav", "unlabeled/{}.wav")])
def test_folders_that_start_as_splits_do_are_no_classes(others, tmp_path):
    source = read(tmp_path, named("train_audio/{}.wav", *others))
    assert (len(source), source.classes) == (12, None)


def test_images_and_clips_together_are_asked_about(tmp_path):
    with pytest.raises(FeedbenchError, match=r"both images and clips.*audio-folder"):
        read(tmp_path, named("plots/{}.png") | named("sound/{}.wav", numbers=range(30)))
    assert formats.read(tmp_path, Hints("audio-folder")).kind == "clip"


TOKENS = (np.random.default_rng(0).zipf(1.2, 9999) % 999).astype("<u2").tobytes()
FEATURES = pd.DataFrame({"file": [*named("cat/{}.png")], "embedding": [[0.5, 1]] * 12})


@pytest.mark.parametrize(
    "others",
    [
        named("cat/{}.wav", "dog/{}.wav") | named("dog/x{}.wav", numbers=[0]),
        {"ids.bin": TOKENS},
        {"features.parquet": FEATURES.to_parquet()},
        {"train.txt": bytes(range(256))},
    ],
    ids=lambda files: min(files),
)
def test_class_folders_are_read_whole_whatever_lies_beside_them(others, tmp_path):
    source = read(tmp_path, (files := named("cat/{}.png", "dog/{}.png")) | others)
    assert listed(source, tmp_path) == {path: path[:3] for path in files}


DISHES = named("images/hot dog/{}.png", "images/soup/{}.png", numbers=range(2))


@pytest.mark.parametrize(
    "lists",
    [
        {"meta/train.txt": "hot dog/0\nsoup/1\n", "meta/test.txt": "soup/0\n"},
        {"train.txt": "images/hot dog/0.png 0\r\nimages\\soup\\1.png 1\r\n"},
        {"train.txt": "\ufeffC:\\My Data\\hot dog\\0.png 0 1\n./soup//1.png\n"},
        {"train.txt": '"hot dog/0.png",0\nsoup/1.png;1\n'},
        {"ImageSets/train.txt": "1 hot dog/0.png\n0\t1\tsoup/1.png\n"},
        {"test.txt": "hot dog/1\n", "val_list.txt": "soup/0\n"},
    ],
)
def test_a_list_gives_the_training_images_of_class_folders(lists, tmp_path):
    source = read(tmp_path, DISHES | lists)
    assert listed(source, tmp_path / "images") == {"hot dog/0.png": "hot dog", "soup/1.png": "soup"}
    assert source.found.notes[0].startswith("Left out 2 of the files")
    assert len(formats.read(tmp_path, Hints("class-folders"))) == 4


@pytest.mark.parametrize(
    ("layout", "lines", "held_out"),
    [
        (["cat/images/{}.png", "dog/images/{}.png"], "cat/images/0.png", ["cat/images/0.png"]),
        (["cat/{}.png", "dog/{}.png", "test/{}.png"], "test/0.png", ["test/0.png"]),
        (["train/cat/{}.png", "train/dog/{}.png"], "val/cat/0.png", []),
        (["train/images/{}.png"], "val/images/0.png", []),
        (["{}.png"], "./0.png", ["0.png"]),
    ],
)
def test_a_list_holds_out_only_the_files_that_it_names(layout, lines, held_out, tmp_path):
    source = read(tmp_path, (files := named(*layout)) | {"val.txt": lines})
    assert {*files} - {*listed(source, tmp_path)} == {*held_out}


@pytest.mark.parametrize(
    ("lines", "absent"), [("soup/0.png\n", "3 of the 4 files"), ("soup/0\nsoup/1\n", "hot dog/")]
)
def test_a_list_that_may_be_stale_is_refused(lines, absent, tmp_path):
    with pytest.raises(FeedbenchError, match=f"leaves out {absent}, .* --format class-folders"):
        read(tmp_path, DISHES | {"train.txt": lines})
    (tmp_path / "test.txt").write_text("hot dog/0\nhot dog/1\n")
    assert len(formats.read(tmp_path)) == len(lines.split())


@pytest.mark.parametrize("name", ["labels/train1.txt", "train_test_split.txt", "train.txt"])
def test_a_list_that_is_not_followed_gets_a_note(name, tmp_path):
    source = read(tmp_path, DISHES | {name: "soup/gone.png\n"})
    assert len(source) == 4
    assert source.found.notes[0].startswith(f"Read every file, though {name} may hold some out.")


def test_a_list_whose_names_are_in_several_classes_is_refused(tmp_path):
    with pytest.raises(FeedbenchError, match=r"hot dog/1 or soup/1.* --format class-folders"):
        read(tmp_path, DISHES | {"meta/train.txt": "1.png\n"})


def test_the_list_of_a_held_out_folder_leaves_out_nothing(tmp_path):
    files = named("train/cat/{}.png", "train/dog/{}.png", "val/cat/{}.png", "val/dog/{}.png")
    assert len(read(tmp_path, files | {"val.txt": "cat/0.png 0\n", "val/val.txt": "cat/0\n"})) == 24
    assert len(formats.read(tmp_path / "val")) == 24


def test_classes_may_start_as_splits_do(tmp_path):
    assert read(tmp_path / "a", named("train_station/{}.png", "test_tube/{}.png")).classes == 2
    assert len(read(tmp_path / "b", named("train_v2/{}.png", "test_v2/{}.png"))) == 12


@pytest.mark.parametrize(
    "others",
    [
        {"annotations/trainval.txt": "3 1 1\n7 2 1\n", "annotations/test.txt": "1 1 1\n"},
        beside("obj/{}.txt", "0 .5 .5 .1 .1") | {"train.txt": "data/obj/3.jpg\ndata/obj/7.jpg\n"},
    ],
    ids=["pets", "darknet"],
)
def test_a_list_gives_the_training_images(others, tmp_path):
    source = read(tmp_path, named("obj/{}.jpg") | others)
    assert ([*listed(source, tmp_path)], source.classes) == (["obj/3.jpg", "obj/7.jpg"], None)


BOX = "0 .5 .5 .1 .1\n"
COCO = json.dumps({"images": [{"file_name": f"{n}.jpg", "id": n} for n in TWELVE]})
ANNOTATED = [
    ("images/{}.jpg", named("masks/{}.png"), "masks/"),
    ("photos/{}.jpg", named("masks/{}.png", numbers=range(9)), "masks/"),
    ("train/{}.jpg", named("train_masks/{}_m.gif", "test/{}.jpg"), "train_masks/"),
    ("train/images/{}.jpg", named("train/masks/{}.png", "val/images/{}.jpg"), "train/masks/"),
    ("leftImg8bit/train/ulm/{}.png", named("gtFine/train/ulm/{}_color.png"), "gtFine/"),
    ("{}.jpg", named("{}_mask.png"), "0_mask.png"),
    ("ill/img_{}.png", named("ill/mask_{}.png"), "mask_0.png"),
    ("case{0}/images/{0}.png", named("case{}/masks/x.png"), "case0/masks/"),
    ("train2017/{}.jpg", named("val2017/{}.jpg") | {"annotations/a.json": COCO}, "annotations/"),
    ("train/{}.jpg", {"train/_annotations.coco.json": COCO}, "coco.json"),
    ("VOCdevkit/VOC/JPEGImages/{}.jpg", beside("VOCdevkit/VOC/Annotations/{}.xml", "<a/>"), "Ann"),
    ("images/train/{}.jpg", named("images/val/{}.jpg") | beside("labels/train/{}.txt", BOX), "lab"),
    ("train/images/{}.jpg", beside("train/labels/{}.txt", BOX) | {"data.yaml": "nc: 1"}, "labels/"),
    ("{}.jpg", beside("{}.txt", "a photo of a cat"), "0.txt"),
    ("Images/{}.jpg", {"captions.txt": csv(image="{}.jpg", caption="a cat {}")}, "captions.txt"),
    ("{}.jpg", {"metadata.csv": csv(file_name="{}.jpg", text="a cat {}")}, "metadata.csv"),
    ("{}.jpg", {"_annotations.csv": lines("file,class,xmin", *["0.jpg,a,1"] * 4)}, "_annot"),
]


@pytest.mark.parametrize(("pattern", "others", "left_out"), ANNOTATED, ids=lambda v: str(v)[:24])
def test_annotated_images_are_read_without_labels(pattern, others, left_out, tmp_path):
    source = read(tmp_path, named(pattern) | others)
    assert (sorted(listed(source, tmp_path)), source.classes) == (sorted(named(pattern)), None)
    assert any(note.startswith("Left out") and left_out in note for note in source.found.notes)


def test_voc_gives_its_training_images(tmp_path):
    files = named("JPEGImages/{}.jpg", "SegmentationClass/{}.png", "SegmentationObject/{}.png")
    files |= {"ImageSets/Main/train.txt": "3\n7\n", "ImageSets/Main/val.txt": "1\n"}
    assert [*listed(read(tmp_path, files), tmp_path)] == ["JPEGImages/3.jpg", "JPEGImages/7.jpg"]


def test_classes_that_hold_masks_need_a_flag_and_lose_the_masks(tmp_path):
    files = named("ill/{}.png", "well/{}.png")
    assert read(tmp_path, files | named("ill/{}_mask.png")).classes is None
    source = formats.read(tmp_path, Hints("class-folders"))
    assert listed(source, tmp_path) == {path: path.split("/")[0] for path in files}


@pytest.mark.parametrize("classes", [("target", "train"), ("masks", "photos")])
def test_classes_whose_files_do_not_pair_up_are_no_masks(classes, tmp_path):
    files = named(f"{classes[0]}/{{}}.jpg") | named(f"{classes[1]}/{{}}.jpg", numbers=range(20, 30))
    assert read(tmp_path, files).found.class_names == classes


def test_a_table_that_only_describes_the_files_gives_no_labels(tmp_path):
    notes = [*"aabbcdefghij"]
    table = csv(file="{}.png", width=[8] * 12, height=[8] * 12, note=notes, origin="web/{}.png")
    source = read(tmp_path, named("{}.png") | {"about.csv": table})
    assert (len(source), source.classes) == (12, None)


def test_a_table_of_captions_gives_each_image_once(tmp_path):
    table = csv(image="{}.jpg", caption="a cat {}") + "0.jpg,a pet\n"
    made(tmp_path, named("Images/{}.jpg") | {"captions.txt": table})
    source = formats.read(tmp_path / "captions.txt")
    assert (len(source), source.classes) == (12, None)


@pytest.mark.parametrize("tables", [("train.csv", "val.csv"), ("train.jsonl", "val.jsonl"), ()])
def test_captions_pick_the_training_images_from_a_shared_folder(tables, tmp_path):
    rows = pd.DataFrame({"image": [*named("img/{}.jpg")], "caption": "a cat"})
    made(tmp_path, named("img/{}.jpg"))
    for name, part in zip(tables, (rows[9:], rows[:9]), strict=False):
        text = part.to_csv() if "csv" in name else part.to_json(orient="records", lines=True)
        made(tmp_path, {name: text})
    if not tables:
        rows.assign(split=["val"] * 9 + ["train"] * 3).to_csv(tmp_path / "all.csv")
    assert [*listed(formats.read(tmp_path), tmp_path)] == [*named("img/{}.jpg", numbers=LAST)]


def test_a_class_of_trains_is_no_split(tmp_path):
    table = csv(file="{}.png", vehicle=["train"] * 9 + ["car"] * 3)
    assert read(tmp_path, named("{}.png") | {"t.csv": table}).labels.tolist() == [1] * 9 + [0] * 3


def test_numbered_parts_are_one_set(tmp_path):
    source = read(tmp_path, named("images_001/{}.png", "images_002/a{}.png"))
    assert (len(source), source.classes) == (24, None)
