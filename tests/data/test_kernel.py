"""The native kernel gives libjpeg-turbo's pixels exactly, and very nearly Pillow's resize."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
import simplejpeg
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from reference_checks import assert_reference, read
from small import textured

import feedbench as fb
from feedbench.commands.compare.rows.data import described
from feedbench.commands.compare.screen import Screen
from feedbench.data import kernel
from feedbench.data.jpeg import Jpeg
from feedbench.workloads import on_host

FORMS = [
    {"subsampling": subsampling, **options}
    for subsampling in (0, 1, 2)
    for options in (
        {"quality": 100},
        {"quality": 25, "optimize": True},
        {"restart_marker_blocks": 3},
    )
]


def noise(seed, height, width):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def encoded(pixels, mode="RGB", **options):
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def decoded(file, top, left, height, width):
    rgb = np.empty((height, width, 3), np.uint8)
    return rgb if kernel.native.decode(file, top, left, height, width, rgb) else None


def any_part(random, length):
    start = int(random.integers(length))
    return start, int(random.integers(1, length - start + 1))


def test_it_is_built_here():
    assert kernel.obstacle is None


@pytest.mark.parametrize("form", [*FORMS, {"mode": "L"}])
def test_any_rectangle_is_libjpeg_turbos(form):
    random = np.random.default_rng(0)
    for seed in range(12):
        size = int(random.integers(1, 70)), int(random.integers(16, 70))
        whole = simplejpeg.decode_jpeg(file := encoded(noise(seed, *size), **form))
        assert np.array_equal(decoded(file, 0, 0, *size), whole)
        for _ in range(12):
            (top, height), (left, width) = (any_part(random, each) for each in size)
            expected = whole[top : top + height, left : left + width]
            assert np.array_equal(decoded(file, top, left, height, width), expected)


def test_a_damaged_file_is_refused_or_decoded_as_libjpeg_turbo_does():
    random, outcomes = np.random.default_rng(0), []
    for number in range(3000):
        file = bytearray(encoded(noise(0, 20, 33), **FORMS[number % len(FORMS)]))
        at = int(random.integers(2, len(file)))
        file[at : at + int(random.integers(3))] = random.bytes(int(random.integers(3)))
        size = kernel.native.size(file)
        ours = decoded(file, 0, 0, *size) if size and 0 < np.prod(size) < 10_000 else None
        outcomes.append(ours is not None)
        if ours is not None:
            assert np.array_equal(ours, simplejpeg.decode_jpeg(file, strict=False)), number
    assert 0.1 < np.mean(outcomes) < 0.9


@pytest.mark.parametrize("form", [{"progressive": True}, {"keep_rgb": True}, {"mode": "CMYK"}])
def test_other_jpegs_are_left_to_the_libraries(form):
    file = encoded(noise(0, 30, 40), **form)
    assert kernel.native.size(file) is None
    if jpeg := Jpeg.of(file):
        expected = np.asarray(Image.open(io.BytesIO(file)))[3:20, 5:9]
        assert np.array_equal(jpeg.region(slice(3, 20), slice(5, 9)), expected)


@pytest.mark.parametrize("form", FORMS[:3])
def test_a_file_that_is_cut_below_the_rectangle_is_refused(form):
    file = encoded(noise(0, 64, 64), **form)
    assert decoded(file, 0, 0, 8, 8) is not None and decoded(file[:-40], 0, 0, 8, 8) is None


@given(*[st.integers(1, 128)] * 4, st.booleans(), st.integers(0, 99))
def test_a_patch_is_resampled_as_pillow_does(height, width, down, across, flip, seed):
    pixels, random = noise(seed, height, width), np.random.default_rng(seed)
    (top, rows), (left, columns) = any_part(random, height), any_part(random, width)
    patch = Image.fromarray(pixels[top : top + rows, left : left + columns])
    expected = np.asarray(patch.resize((across, down), Image.Resampling.BILINEAR), int)
    job = pixels, (top, rows, top, rows), (left, columns, left, columns), flip
    out, planes = np.empty((down, across, 3), np.uint8), np.empty((3, down, across), np.float32)
    assert not kernel.native.render([job], out, down, across)
    errors = abs(out - expected[:, :: -1 if flip else 1])
    assert errors.max() <= 2 and errors.mean() < 0.5  # each rounds after both of its passes
    assert not kernel.native.render([job], planes, down, across, [[1, 2, 0.5], [0, -1, 3]])
    assert np.array_equal(planes.transpose(1, 2, 0), out * [1, 2, 0.5] + [0, -1, 3])


@pytest.mark.parametrize("side", [50, 200])
def test_halving_or_doubling_darkens_nothing(side):
    pixels, whole = noise(0, side, side), (0, side, 0, side)
    out = np.empty((100, 100, 3), np.uint8)
    assert not kernel.native.render([(pixels, whole, whole, 0)], out, 100, 100)
    expected = Image.fromarray(pixels).resize((100, 100), Image.Resampling.BILINEAR)
    assert out.mean() == pytest.approx(np.mean(expected), abs=0.02)


@pytest.mark.parametrize(("height", "given_back"), [(128, []), (4000, [0])])
def test_a_side_that_shrinks_too_much_to_be_accurate_is_given_back(height, given_back):
    pixels = np.tile(noise(0, 1, 99), (height, 1, 1))
    job, out = (pixels, (0, height, 0, height), (0, 99, 0, 99), 0), pixels[:1].copy()
    assert kernel.native.render([job], out, 1, 99) == given_back
    assert np.array_equal(out, pixels[:1])


@given(st.just(32) | st.integers(1, 39), st.integers(0, 9), st.booleans())
def test_a_crop_is_copied_exactly(size, start, flip):
    pixels = noise(size, 60, 70)[::-1, 5:55]
    out = on_host.aligned_bytes(3 * size * size).reshape(size, size, 3)  # 32 wide, it is streamed
    job = pixels, (0, 60, start, size), (0, 50, 2 + start, size), flip
    assert not kernel.native.render([job], out, size, size)
    expected = pixels[start : start + size, 2 + start : 2 + start + size]
    assert np.array_equal(out, expected[:, :: -1 if flip else 1])


def test_jobs_that_do_not_fit_are_given_back():
    pixels, whole, out = noise(0, 8, 8), (0, 8, 0, 8), np.empty((5, 4, 4, 3), np.uint8)
    images = [pixels, pixels[:, ::2], b"", pixels[:7], pixels.astype(np.int16)]
    assert kernel.native.render([(each, whole, whole, 0) for each in images], out, 4, 4) == [
        1,
        2,
        3,
        4,
    ]
    with pytest.raises(ValueError, match="size of these samples"):
        kernel.native.render([(pixels, whole, whole, 0)], out, 4, 4)


@pytest.mark.parametrize("name", ["alexnet", "resnet50"])
@pytest.mark.parametrize("builder", [fb.pipelines.fast, fb.pipelines.fast_cached])
def test_the_pipelines_pass_the_check_without_it(name, builder, photos, monkeypatch):
    monkeypatch.setattr(kernel, "obstacle", "it is turned off")
    monkeypatch.setattr(kernel, "native", None)
    work = fb.workload(name, photos, 12)
    assert_reference(work, read(builder(work, epochs=2)), 0, steps=2)


@pytest.mark.parametrize("name", ["alexnet", "resnet50"])
def test_a_cache_holds_the_same_with_it_and_without(name, photos, monkeypatch):
    how, ids = on_host.lowering(fb.workload(name, photos)), np.arange(10)
    with_it = how.prepared(ids)
    monkeypatch.setattr(kernel, "obstacle", "it is turned off")
    assert all(map(np.array_equal, with_it, how.prepared(ids)))


def test_a_sample_that_it_gives_up_on_halfway_is_made_the_other_way(tmp_path):
    file = encoded(np.asarray(textured(0, 300, 260)), restart_marker_rows=1)
    (tmp_path / "odd.jpg").write_bytes(file.replace(b"\xff\xd3", b"\xff\xff\xd3"))  # a fill byte
    (tmp_path / "usual.jpg").write_bytes(file)
    assert decoded((tmp_path / "odd.jpg").read_bytes(), 100, 0, 8, 8) is None
    work = fb.workload("alexnet", tmp_path, 2)
    assert_reference(work, read(fb.pipelines.fast(work)), 0, steps=1)


def test_a_variable_turns_it_off():
    code = "from feedbench.data import kernel; print(kernel.obstacle)"
    off = os.environ | {"FEEDBENCH_NO_KERNEL": "1"}
    assert b"FEEDBENCH_NO_KERNEL" in subprocess.check_output([sys.executable, "-c", code], env=off)


@pytest.mark.parametrize(
    ("obstacle", "decoder"), [(None, "kernel"), ("it is off", "libjpeg-turbo")]
)
def test_a_result_says_which_decoder_ran(obstacle, decoder, photos, digits, monkeypatch):
    monkeypatch.setattr(kernel, "obstacle", obstacle)
    images, rows = (described(fb.workload(data=each), Screen(), []) for each in (photos, digits))
    assert (images["jpeg_decoder"], rows["jpeg_decoder"]) == (decoder, None)
    assert any("it is off" in note for note in images["notes"]) == bool(obstacle)
