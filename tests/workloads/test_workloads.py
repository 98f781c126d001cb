import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import feedbench as fb
from feedbench.commands.compare.checks import values
from feedbench.devices.choice import preferred
from feedbench.workloads import geometry
from feedbench.workloads.named import WORKLOADS
from feedbench.workloads.workload import resized


@given(batch_size=st.integers(1, 20), world=st.integers(1, 8), epoch=st.integers(0, 10**6))
def test_replicas_get_distinct_ids_and_drop_less_than_a_global_batch(
    digits, batch_size, world, epoch
):
    work = fb.workload("fcn5", digits, batch_size)
    delivered = np.concatenate(
        [work.batch_ids(epoch, rank, world).ravel() for rank in range(world)]
    )
    assert len(set(delivered)) == len(delivered) > len(work) - batch_size * world


def test_draws_depend_on_seed_epoch_and_id_alone(photos):
    work, ids = fb.workload("alexnet", photos), np.arange(5000)
    draws = work.draws(ids, 0)
    assert {name: (each.min(), each.max()) for name, each in draws.items()} == {
        "crop_top": (0, 32),
        "crop_left": (0, 32),
        "flip": (0, 1),
    }
    assert work.draws([77, 3], 0)["crop_top"].tolist() == draws["crop_top"][[77, 3]].tolist()
    others = (
        draws["crop_left"],
        work.draws(ids, 1)["crop_top"],
        fb.workload("alexnet", photos, seed=1).draws(ids, 0)["crop_top"],
    )
    for other in others:
        assert np.mean(other == draws["crop_top"]) == pytest.approx(1 / 33, abs=0.01)


def test_the_reference_crops_and_flips_by_the_draws(photos):

    work = fb.workload("alexnet", photos)
    square = next(n for n, p in enumerate(work.source.paths) if Image.open(p).size == (256, 256))
    pixels, flips = np.asarray(Image.open(work.source.paths[square])), set()
    for epoch in range(8):
        top, left, flip = (int(each[0]) for each in work.draws([square], epoch).values())
        expected = pixels[top : top + 224, left : left + 224][:, :: -1 if flip else 1]
        assert (work.reference([square], epoch)["x"][0] == expected).all()
        flips.add(flip)
    assert flips == {0, 1}


@pytest.mark.parametrize("samples", [6, 25, 60])
def test_resizing_keeps_each_class_its_share(photos, samples):
    work = resized(fb.workload("alexnet", photos), samples)
    assert len(work) == samples
    assert np.bincount(work.source.labels) == pytest.approx(
        np.array([9, 8, 8]) * samples / 25, abs=1
    )


def test_texts_become_these_tokens(tmp_path):
    (tmp_path / "good.txt").write_text("It's GOOD, good!\ngood good good good good good\n")
    (tmp_path / "poor.txt").write_text("Né poor\n")
    work = fb.workload("textcnn", tmp_path, sequence_length=5)
    words = {number: word.decode() for word, number in work.vocabulary.items()} | {0: "_"}
    assert [[words[token] for token in row] for row in work.reference([0, 1, 2], 0)["x"]] == [
        ["it's", "good", ",", "good", "!"],
        ["good"] * 5,
        ["né", "poor", "_", "_", "_"],
    ]
    assert work.vocabulary[b"good"] == 2


def test_a_corpus_is_cut_into_runs_and_what_follows_each(tmp_path):
    (tmp_path / "letters.txt").write_text("abcdefghij")
    batch = (work := fb.workload(None, tmp_path, sequence_length=3)).reference([0, 2], 0)
    assert (work.name, len(work)) == ("char-rnn", 3)
    assert (batch["x"].tolist(), batch["y"].tolist()) == (
        [[0, 1, 2], [6, 7, 8]],
        [[1, 2, 3], [7, 8, 9]],
    )


@pytest.mark.parametrize("size", [(375, 500), (1, 1), (3, 9000), (8000, 9000)])
def test_a_random_resized_crop_stays_inside_and_spans_its_range(size, photos):
    drawn = fb.workload("resnet50", photos).draws(np.arange(5000), 0)
    top, left, height, width = geometry.patch(*map(np.int64, size), drawn)
    assert min(top.min(), left.min()) == 0 < min(height.min(), width.min())
    ends = np.array([(top + height).max(), (left + width).max()]) / size
    assert 0.998 < ends.min() <= ends.max() <= 1
    if size == (375, 500):
        area, aspect = height * width / np.prod(size), width / height
        assert (area.min(), area.max()) == pytest.approx((0.08, 1), abs=0.02)
        assert (aspect.min(), aspect.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.02)


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_workload_has_built_in_data_for_its_model(name):
    work = fb.workload(name, batch_size=2)
    assert work.source.generated
    assert values.layout_problem(work, work.reference([0, len(work) - 1], 0)) is None


def test_the_help_lists_the_workloads_without_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "feedbench", "compare", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [name for name in WORKLOADS if name not in ran.stdout] == []
    assert "numpy" not in ran.stderr


def test_a_step_time_is_published_only_where_it_was_measured():
    usual, long = (fb.workload("textcnn", sequence_length=length) for length in (None, 5600))
    assert usual.step_time.at(64) == (
        5,
        "assumed: none is published, so give your own with --step-ms",
    )
    assert long.step_time.at(64)[0] == 500 and "TITAN X" in long.step_time.at(64)[1]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("fcn5", {}, "takes an array, .* read as encoded images .* --workload alexnet"),
        ("alexnet", {"sequence_length": 9}, "alexnet has no sequence length"),
        ("textcnn", {"sequence_length": 0}, "sequence length must be a whole number"),
        ("textcnn", {"data": None, "label_key": "y"}, "--label-key is for data"),
    ],
)
def test_what_does_not_fit_a_workload_is_named(name, options, message, photos):
    with pytest.raises(fb.FeedbenchError, match=message):
        fb.workload(name, **{"data": photos} | options)


def test_a_sliver_of_an_image_is_never_resized_whole(tmp_path):
    Image.fromarray((np.arange(200_000) // 1000).astype(np.uint8)[None]).save(tmp_path / "a.png")
    assert set(fb.workload("alexnet", tmp_path).reference([0], 0)["x"].ravel()) == {99, 100}


def offered(value):
    return {name for name in dir(value) if not name.startswith("_")}


def test_a_workload_offers_only_its_documented_members(digits, photos):
    work = fb.workload(data=digits)
    assert work.name == "fcn5"
    assert offered(work) == {
        *("name", "batch_size", "seed", "source", "vocabulary", "lengths"),
        *("steps_per_epoch", "batch_ids", "draws", "reference"),
    }
    every_source = {"labels", "classes", "sample"}
    assert offered(work.source) == {*every_source, "array"}
    assert offered(fb.workload(data=photos).source) == {*every_source, "paths"}
    assert offered(fb.define_workload("mine", [1.0], [0]).source) == {*every_source, "numbers"}


@pytest.mark.parametrize(
    ("batch_size", "step_ms", "origin"), [(1024, 15.3, "published"), (512, 7.65, "assumed")]
)
def test_the_emulated_step_says_where_it_came_from(batch_size, step_ms, origin, digits):
    device = preferred(fb.workload("fcn5", digits, batch_size), "emulated", None, 1)
    assert device.step_ms == pytest.approx(step_ms) and device.step_origin.startswith(origin)
