import shutil

import numpy as np
import pytest
from PIL import Image

import feedbench as fb
from feedbench.data import builtin, generated, images
from feedbench.data.readers import idx


def test_the_wrong_kind_of_data_points_to_the_right_workload(photos):
    with pytest.raises(fb.FeedbenchError, match="--workload alexnet"):
        fb.workload("fcn5", photos)


def test_stray_files_and_loops_in_class_folders_are_ignored(photos, tmp_path):
    train = shutil.copytree(photos, tmp_path / "train")
    for stray in (".DS_Store", "._1.jpg", "notes.txt"):
        (train / "class 1" / stray).write_text("stray")
    (train / "class 1" / "again").symlink_to(train / "class 1")
    (train / "empty").mkdir()
    source = fb.workload("alexnet", tmp_path).source
    assert (source.classes, np.bincount(source.labels).tolist()) == (3, [9, 8, 8])


def test_a_truncated_photo_stops_the_run_by_name(photos, tmp_path):
    file = shutil.copytree(photos, tmp_path / "photos") / "class 1" / "4.jpg"
    file.write_bytes(file.read_bytes()[:2000])
    with pytest.raises(fb.FeedbenchError, match=r"Cannot read the image .*class 1/4\.jpg"):
        fb.compare(fb.workload("alexnet", tmp_path / "photos", 2), ["datasets"])


def test_sixteen_bit_grey_is_scaled_not_clipped(odd_photos):
    wide, narrow = (images.decode(str(odd_photos / "class" / n)) for n in ("16.png", "png.jpeg"))
    assert (np.asarray(wide)[..., 0] == np.asarray(narrow.convert("L"))).all()


@pytest.mark.parametrize(
    ("write", "size"), [(generated.write_digits, 100), (generated.write_photos, 1)]
)
def test_generated_data_is_the_same_each_time(write, size, tmp_path):
    def contents(folder):
        folder.mkdir()
        write(folder, size)
        return {f.relative_to(folder): f.read_bytes() for f in folder.rglob("*") if f.is_file()}

    assert contents(tmp_path / "a") == contents(tmp_path / "b") != {}


@pytest.mark.parametrize(("name", "samples"), [("fcn5", 60_000), ("alexnet", 1000)])
def test_builtin_data_is_labelled_and_learnable(name, samples):
    source = fb.workload(name).source
    assert (len(source.labels), source.generated) == (samples, True)
    assert "generated" in source.origin
    if name == "fcn5":
        x, y = source.array[:4000].reshape(4000, -1) / 255, source.labels[:4000]
    else:
        x = np.array([np.ravel(Image.open(path).resize((2, 2))) for path in source.paths]) / 255
        y = source.labels
    centres = np.array([x[::2][y[::2] == label].mean(0) for label in range(source.classes)])
    guesses = np.linalg.norm(x[1::2, None] - centres, axis=2).argmin(1)
    assert np.mean(guesses == y[1::2]) > 4 / source.classes


def test_generation_that_fails_leaves_nothing_and_says_why(home):
    def write(folder):
        (folder / "half").touch()
        raise OSError(28, "No space left on device")

    with pytest.raises(fb.FeedbenchError, match="No space left on device"):
        builtin.Builtin("unlucky", write, idx.read).load()
    assert not [path for path in (home / "data").glob("unlucky*") if path.is_dir()]
