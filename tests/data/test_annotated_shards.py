"""WebDataset shards whose images have captions, masks or boxes in place of a class."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from columnar_files import image
from tar_files import assert_holds, shard

from feedbench.data import formats
from feedbench.data.found import Hints

MASK = image(99, format="PNG")


def about(n):
    size = {"width": 32, "height": 32, "original_width": 64, "original_height": 64}
    return {"caption": f"a photo of {n} ants", "key": f"{n:09}", "status": "success", **size}


@pytest.mark.parametrize("pattern", ["", "*", "*.tar"])
def test_img2datasets_folder_gives_its_images(pattern, tmp_path):
    for at, numbers in enumerate([range(12), range(12, 24)]):
        rows = [*map(about, numbers)]
        stem = tmp_path / f"{at:05}"
        shard(
            stem.with_suffix(".tar"),
            numbers,
            lambda n: {"txt": about(n)["caption"], "json": about(n)},
        )
        pq.write_table(pa.Table.from_pylist(rows), stem.with_suffix(".parquet"))
        (tmp_path / f"{at:05}_stats.json").write_text(json.dumps({"count": 12}, indent=4))
    assert_holds(source := formats.read(tmp_path / pattern), range(24), labelled=False)
    assert source.classes is None
    assert "The images are read without the samples' .json, .txt." in source.found.notes


@pytest.mark.parametrize(
    ("parts", "left_out"),
    [
        (lambda n: {"mask.png": MASK}, ".mask.png"),
        (lambda n: {"seg.png": MASK, "depth.png": MASK}, ".depth.png, .seg.png"),
        (lambda n: {"json": {"boxes": [[0, 0, 9, 9]], "labels": [n % 2]}}, ".json"),
        (lambda n: {"json": {"bbox": {"x": 1, "y": n}}}, ".json"),
        (lambda n: {"json": {"objects": {"bbox": [[0, 0, 9, 9]], "category": [n]}}}, ".json"),
    ],
)
def test_masks_and_boxes_are_left_out_with_a_note(parts, left_out, tmp_path):
    source = formats.read(shard(tmp_path / "0.tar", range(6), parts))
    assert_holds(source, range(6), labelled=False)
    assert source.found.notes[0] == f"The images are read without the samples' {left_out}."


def test_an_image_keeps_its_own_class_beside_a_box_or_a_mask(tmp_path):
    def parts(n):
        return {"json": {"bbox": [0, 0, 9, 9], "label": n % 3}, "mask.png": MASK}

    assert_holds(formats.read(file := shard(tmp_path / "0.tar", range(6), parts)), range(6))
    assert formats.read(file, Hints(sample_key="mask.png")).sample(0).read() == MASK
