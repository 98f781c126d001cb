import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedbench as fb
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
    from PIL import Image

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
