"""`evaluate=True`. test_conformance.py holds every builder to the reference that this checks."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from reference_checks import assert_reference, read

import feedbench as fb
from feedbench.commands.compare.checks import values
from feedbench.pipelines._schedule import Schedule
from feedbench.workloads import evaluation, reference
from feedbench.workloads.workload import resized


@given(world=st.integers(1, 8), more=st.integers(0, 60), size=st.integers(1, 9))
def test_the_ranks_cover_the_data_in_as_many_steps(world, more, size):
    count = world + more
    work = fb.define_workload("rows", np.zeros((count, 1)), [0] * count, batch_size=size)
    ranks = [
        [step.ids for step in Schedule(work, rank, world, True, 0, 1, evaluate=True)]
        for rank in range(world)
    ]
    batches = [ids for rank in ranks for ids in rank]
    assert sorted(np.concatenate(batches)) == list(range(count))
    assert all(1 <= len(ids) <= size for ids in batches)
    if size > 1:
        assert {len(rank) for rank in ranks} == {np.ceil(count / (world * size))}


def test_fewer_samples_than_ranks_are_refused_on_every_rank():
    work = fb.define_workload("rows", np.zeros((2, 1)), [0, 1])
    for rank in range(3):
        with pytest.raises(fb.FeedbenchError, match="2 samples, too few for 3 replicas"):
            fb.pipelines.fast(work, rank=rank, world=3, evaluate=True)


@pytest.mark.parametrize(("name", "side"), [("alexnet", 224), ("overfeat", 231), ("resnet50", 224)])
def test_an_image_is_resized_to_256_and_cut_at_its_centre(name, side, photos):
    work = fb.workload(name, photos, 2)
    row = next(n for n, path in enumerate(work.source.paths) if path.endswith("/0.jpg"))
    pixels = np.asarray(Image.open(work.source.paths[row]).resize((341, 256), Image.BILINEAR))
    top, left = (256 - side) // 2, 42 + (256 - side) // 2
    for epoch in range(4):
        (x,) = evaluation.of(work).reference([row], epoch)["x"]
        np.testing.assert_array_equal(x, pixels[top : top + side, left : left + side])


def test_a_clip_is_not_masked(clips):
    work = fb.workload("speech", clips, 2)
    whole = reference.apply(work.recipe.before_cache, work.source.sample(0), {})
    np.testing.assert_array_equal(evaluation.of(work).reference([0], 3)["x"][0], whole)


def noisy(load, augment=lambda x, random: x + random.random()):
    return fb.define_workload("own", range(5), range(5), load=load, augment=augment, version="1")


def test_a_random_load_is_refused():
    with pytest.raises(fb.FeedbenchError, match="so it is random"):
        fb.pipelines.fast(noisy(lambda _: np.random.rand(2)), evaluate=True)


def test_augment_is_left_out():
    (batch,) = fb.pipelines.fast(noisy(lambda n: [n / 2]), evaluate=True)
    assert batch["x"].tolist() == [[0], [0.5], [1], [1.5], [2]]


@pytest.mark.parametrize("augment", [lambda x, _: x[:2], lambda x, _: x.astype(np.float32)])
def test_an_augment_that_the_model_depends_on_is_refused(augment):
    with pytest.raises(fb.FeedbenchError, match=r"turns float64 of shape \(3,\) into the float"):
        fb.pipelines.fast(noisy(lambda _: np.ones(3), augment), evaluate=True)


def test_a_sample_that_only_augment_would_fit_is_named_though_training_cached_it():
    work = noisy(lambda n: np.ones(1 if n == 3 else 2), lambda x, _: np.resize(x, 2))
    assert len(read(fb.pipelines.fast_cached(replace(work, batch_size=5)))) == 1
    with pytest.raises(fb.FeedbenchError, match=r"sample 3.*shape \(1,\)"):
        read(fb.pipelines.fast_cached(work, evaluate=True))


@pytest.mark.parametrize("workload", ["alexnet", "resnet50"])
@pytest.mark.parametrize("name", ["datasets_disk", "fast_cached"])
def test_training_and_evaluation_take_turns_in_one_store(name, workload, photos, tmp_path):
    work, build = resized(fb.workload(workload, photos, 2), 4), getattr(fb.pipelines, name)
    for _ in range(2):
        batches = read(build(work, evaluate=True, directory=tmp_path))
        assert [batch["id"].tolist() for batch in batches] == [[0, 1], [2, 3]]
        assert not any(values.content_problem(evaluation.of(work), b, 0)[0] for b in batches)
        assert_reference(work, read(build(work, shuffle=False, directory=tmp_path)), 0, steps=2)
