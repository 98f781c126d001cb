"""Data at a URL: in MinIO on loopback, or in a mock of another store."""

import gzip
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from columnar_files import image, parquet_images
from data_files import record
from object_store import BUCKET, PUBLIC_BUCKET
from paths import SUPPORT
from reference_checks import assert_reference, read
from tar_files import CLASSES, assert_holds, shard
from typer.testing import CliRunner

import feedbench as fb
from feedbench.cli import app
from feedbench.data import formats, limits, states
from feedbench.data.files import unpacked
from feedbench.data.found import Hints
from feedbench.errors import FeedbenchError

DOWNLOAD = Hints(download=True)
IN_CLASSES = [0, 3, 1, 4, 2, 5]  # the order in which class folders give the first six images


def classes(top="", numbers=range(6)):
    return {f"{top}{CLASSES[n % 3]}/{n}.jpg": image(n) for n in numbers}


@pytest.fixture
def upload(s3, tmp_path):
    """Uploads the test's folder, with these files too, under a prefix of its own."""

    def upload(files=(), bucket=BUCKET):
        for name, contents in dict(files).items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)
        return s3.upload(tmp_path, tmp_path.name.replace("test", "case"), bucket)

    return upload


@pytest.fixture(scope="module")
def tars(s3_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tars")
    for at in range(3):
        shard(folder / f"data/train-{at}.tar", range(3 * at, 3 * at + 3))
    shard(folder / "data/val-0.tar", [1, 2])
    (folder / "README.md").write_text("Insects, and a cat.")
    return s3_server.upload(folder, "tars", PUBLIC_BUCKET)


@pytest.mark.parametrize(
    ("rest", "numbers"),
    [
        ("", range(9)),
        ("/data/", range(9)),
        ("/data/train-1.tar", range(3, 6)),
        ("/data/train-{0..1}.tar", range(6)),
        ("/**/*.tar", range(9)),
        ("/data/val-*", [1, 2]),  # which lacks the first class
    ],
)
def test_a_url_names_an_object_a_prefix_or_a_pattern(rest, numbers, s3, tars):
    assert_holds(source := formats.read(tars + rest), numbers)
    assert (source.is_remote, source.origin, source.files()) == (True, tars + rest, [])


@pytest.mark.parametrize(
    ("rest", "message"),
    [("/dat", "Nothing is at"), ("/data/train-{2..3}.tar", "train-3.tar"), ("/*.x", "No file")],
)
def test_what_is_not_there_is_named(rest, message, s3, tars):
    with pytest.raises(FeedbenchError, match=message):
        formats.read(tars + rest)


def test_a_prefix_with_only_a_consoles_marker_is_empty(s3):
    s3.client.put_object(Bucket=BUCKET, Key="empty/", Body=b"")
    with pytest.raises(FeedbenchError, match="Nothing is"):
        formats.read(f"s3://{BUCKET}/empty", DOWNLOAD)


def test_a_public_bucket_is_listed_whole_by_pages_and_with_no_credentials(s3, tars, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    s3.set(page=1, faults=["slow-down", None, "cut"], matching="continuation-token")
    assert_holds(formats.read(tars), range(9))
    with pytest.raises(FeedbenchError, match="AWS_PROFILE"):
        formats.read(f"s3://{BUCKET}/anything")


def test_a_web_server_takes_braces_and_says_what_needs_a_listing(s3, tars):
    url = tars.replace("s3:/", s3.endpoint)
    s3.set(faults=["slow-down"] * 2, matching="train-1")
    assert_holds(formats.read(f"{url}/data/train-{{0..2}}.tar"), range(9))
    assert "numbered alone" in formats.read(f"{url}/data/val-0.tar").found.notes[0]
    for rest in ("/", "/*.tar"):
        with pytest.raises(FeedbenchError, match="braces"):
            formats.read(url + rest)


def test_parquet_is_read_in_place(upload, tmp_path):
    parquet_images(tmp_path / "data", rows=6, group=3)
    assert_holds(source := formats.read(upload()), range(12))
    assert source.is_remote


def test_a_tar_is_indexed_once_for_each_version_without_its_images(s3, upload, tmp_path):
    file = shard(tmp_path / "0.tar", range(12), side=400)
    url = upload()
    for most_requests, most_bytes in [(32, file.stat().st_size / 2), (4, 70_000)]:
        s3.set()
        source = formats.read(url)
        assert s3.counts()["requests"] <= most_requests
        assert s3.counts()["bytes"] <= most_bytes
    assert_holds(source, range(12), side=400)
    shard(file, range(1, 13), side=400)
    assert_holds(formats.read(upload()), range(1, 13), side=400)


def test_a_fault_while_indexing_loses_no_sample(s3, upload, tmp_path):
    shard(tmp_path / "0.tar", range(12))
    url = upload()
    s3.set(faults=[None] * 4 + ["expired"] * 2, matching="Range")
    with pytest.raises(FeedbenchError, match="ExpiredToken"):
        formats.read(url)
    assert_holds(formats.read(url), range(12))


@pytest.mark.parametrize("limit", ["REMOTE_TAR_SAMPLES", "REMOTE_SHARD_SAMPLES"])
def test_too_many_samples_are_refused_before_they_are_indexed(
    limit, s3, upload, tmp_path, monkeypatch
):
    monkeypatch.setattr(limits, limit, 200)
    size, url = shard(tmp_path / "0.tar", range(300)).stat().st_size, upload()
    s3.set()
    with pytest.raises(FeedbenchError, match=r"about 30\d samples.* fewer shards.* --download"):
        formats.read(url)
    assert s3.counts()["bytes"] < size / 2


@pytest.mark.parametrize(
    ("files", "rest", "numbers"),
    [
        (classes() | {"README.md": b"Insects", "ant/notes.txt": b"six legs"}, "", IN_CLASSES),
        (classes("all/train/") | classes("all/val/", [7, 8]), "", IN_CLASSES),
        (classes("train/") | classes("val/", [7, 8]), "/val", [7, 8]),
        (classes("train/") | classes("val/", [5, 8]), "/val", [5, 8]),
    ],
)
def test_class_folders_are_read_as_on_a_disk(files, rest, numbers, upload, tmp_path):
    assert_holds(source := formats.read(upload(files) + rest), numbers)
    assert source.found.class_names == formats.read(f"{tmp_path}{rest}").found.class_names
    assert (source.is_remote, source.blocks) == (True, None)
    assert_holds(source.take(np.array([1, 1, 0])), [numbers[1], numbers[1], numbers[0]])


def test_a_train_may_be_a_class_and_a_flat_folder_has_none(upload):
    url = upload({f"{name}/{n}.jpg": image(n) for n, name in enumerate(["bus", "train", "van"])})
    assert_holds(formats.read(url), range(3))
    assert formats.read(f"{url}/van").classes is None


@pytest.mark.parametrize(
    "files",
    [
        {"labels.csv": b"file,label\n0.jpg,a\n"} | {f"{n}.jpg": image(n) for n in range(9)},
        {"_classes.csv": b"file,label\n0.jpg,a\n"} | {f"{n}.jpg": image(n) for n in range(9)},
        {"lists/a.csv": b"file,label\n0.jpg,a\n"} | {f"img/{n}.jpg": image(n) for n in range(9)},
        {"meta/train.txt": b"ant/0\n"} | classes(),
    ],
    ids=min,
)
def test_images_that_a_file_may_label_or_choose_are_not_guessed_at(files, upload):
    with pytest.raises(FeedbenchError, match=r"--format class-folders.* --download"):
        formats.read(upload(files))


@pytest.mark.parametrize(
    "files", [classes("val/") | classes("test/"), classes() | {f"{n}.jpg": b"" for n in range(9)}]
)
def test_a_prefix_is_refused_in_the_words_that_a_folder_is(files, upload, tmp_path):
    with pytest.raises(FeedbenchError) as in_storage:
        formats.read(url := upload(files))
    with pytest.raises(FeedbenchError) as on_disk:
        formats.read(tmp_path)
    assert str(in_storage.value) == str(on_disk.value).replace(str(tmp_path), url)


@pytest.mark.parametrize(
    ("files", "format"),
    [
        (classes("train2017/", [0]) | classes("extra/"), None),
        ({f"{part}/{n}.jpg": image(n) for n in range(3) for part in ("images", "masks")}, None),
        (classes() | {f"ant/{n}_mask.png": image(n) for n in (0, 3)}, "class-folders"),
        (classes() | {f"zoo/{p}/1.jpg": image(1) for p in ("images", "masks")}, "class-folders"),
        ({f"{n}{'-a' * (n % 2)}/x/y/{n}.jpg": image(n) for n in range(40)}, None),
    ],
)
def test_a_prefix_gives_what_its_folder_does(files, format, upload, tmp_path):
    stored, local = (formats.read(place, Hints(format)) for place in (upload(files), tmp_path))
    rows = np.arange(len(local))
    assert (stored.fetch(rows), stored.labels.tolist()) == (local.fetch(rows), [*local.labels])
    assert stored.found.class_names == local.found.class_names


@pytest.mark.parametrize(("folder", "names"), [("JPEGImages", ()), ("img_a", ("img_a",))])
def test_a_lone_folder_is_a_class_only_if_it_is_one_on_a_disk(folder, names, upload, tmp_path):
    url = upload({f"{folder}/{n}.jpg": image(n) for n in range(3)})
    assert formats.read(url).found.class_names == formats.read(tmp_path).found.class_names == names


def test_a_picture_beside_folders_of_shards_is_not_the_data(upload, tmp_path):
    for name in ("small", "large"):
        parquet_images(tmp_path / name, shards=1, rows=3)
    with pytest.raises(FeedbenchError, match="for shards in its folders, name one"):
        formats.read(upload({"assets/logo.jpg": image(0)}))


def test_other_formats_are_copied_only_when_asked_and_only_once(s3, upload, monkeypatch):
    url = upload({f"train-{n}.tfrecord": record(n) * 1000 for n in range(2)})
    with pytest.raises(FeedbenchError, match=r"tfrecord.* --download to copy its \d+ kB"):
        formats.read(url)
    with monkeypatch.context() as full:
        full.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5000))
        with pytest.raises(FeedbenchError, match=r"has 5\S* kB free"):
            formats.read(url, DOWNLOAD)
    s3.set(faults=["cut"], matching="Range")
    assert formats.read(url, DOWNLOAD).labels.tolist() == [0] * 1000 + [1] * 1000
    s3.set()
    assert formats.read(url, DOWNLOAD).origin == url
    assert s3.counts()["bytes"] < 5000
    assert len(formats.read(upload({"train-1.tfrecord": record(1)}), DOWNLOAD)) == 1001
    (copy,) = [copy for copy in unpacked.copies() if copy.originals == [url]]
    assert (copy.is_outdated, copy.folder.stat().st_mode & 0o777) == (False, 0o700)
    assert CliRunner().invoke(app, ["cache", "clear", copy.folder.name]).exit_code == 0
    assert not copy.folder.exists()


def test_a_copied_validation_split_is_numbered_as_in_training_or_says_so(upload, tmp_path, tars):
    assert_holds(formats.read(f"{tars}/data/val-0.tar", DOWNLOAD), [1, 2])
    for name in ("train", "val"):
        plain = shard(tmp_path / f"{name}.tar", range(3))
        plain.with_suffix(".tar.gz").write_bytes(gzip.compress(plain.read_bytes()))
        plain.unlink()
    with pytest.raises(FeedbenchError, match=r"compressed.* --download"):
        formats.read(url := f"{upload()}/val.tar.gz")
    assert "train.tar.gz is not read where it is" in formats.read(url, DOWNLOAD).found.notes[0]


def test_a_signature_and_a_password_are_kept_nowhere(s3, upload, tmp_path, home, monkeypatch):
    shard(tmp_path / "0.tar", range(3))
    key = {"Bucket": BUCKET, "Key": f"{upload().split('/', 3)[3]}/0.tar"}
    signed, saved = s3.client.generate_presigned_url("get_object", key), tmp_path / "info.json"
    signature = signed.partition("Signature=")[2].partition("&")[0]
    spoiled = signed.replace("0.tar", "1.tar")
    with_password = signed.partition("?")[0].replace("://", f"://me:{signature}@")
    for url, flags, code in [
        (signed, [], 0),
        (signed, ["--download"], 0),
        (spoiled, [], 2),
        (with_password, [], 2),
    ]:
        monkeypatch.setattr(sys, "argv", words := ["feedbench", "data", "info", url, *flags])
        ran = CliRunner().invoke(app, [*words[1:], "--json", str(saved)])
        assert ran.exit_code == code, ran.output
        assert signature not in ran.output
    kept = [saved, *(file for file in home.rglob("*") if file.is_file())]
    assert not any(signature.encode() in bytes(file) + file.read_bytes() for file in kept)


@pytest.mark.parametrize("layout", ["tar", "objects"])
def test_a_cache_is_found_again_until_an_object_changes(
    layout, s3, upload, tmp_path, tmp_path_factory
):
    def write(numbers):
        if layout == "tar":
            shard(tmp_path / "0.tar", numbers)
            return upload()
        return upload({f"{CLASSES[n % 3]}/{n % 6}.jpg": image(n) for n in numbers})

    def requests_of_an_epoch():
        loader = fb.pipelines.fast_cached(work := fb.workload("alexnet", url, 2), directory=caches)
        s3.set()
        batches, requests = read(loader), s3.counts()["requests"]
        assert_reference(work, batches, 0, 3)
        return requests

    url, caches = write(range(6)), tmp_path_factory.mktemp("caches")
    assert requests_of_an_epoch() > 0
    assert requests_of_an_epoch() == 0
    write([*range(5), 11])
    assert requests_of_an_epoch() > 0


@pytest.mark.parametrize("url", ["gs://b", "hf://datasets/a/b"])
def test_other_stores_are_listed_by_pages_and_read_at_one_version(url, isolated, tmp_path):
    for at in range(3):
        shard(tmp_path / f"data/train-{at}.tar", range(3 * at, 3 * at + 3))
    mock = [*isolated, sys.executable, SUPPORT / "cloud_mocks.py", tmp_path, url]
    got = json.loads(subprocess.check_output(mock, timeout=120))
    assert (got["labels"], got["images"]) == ([0, 1, 2] * 3, states.digest(map(image, range(9))))
    assert ("has changed" if url.startswith("gs:") else got["images"]) in got["later"]
