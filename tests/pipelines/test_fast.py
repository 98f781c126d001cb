"""What `fast` promises beyond the contract of every builder."""

import gc
import io
import struct
import subprocess
import sys
import threading
import time
from itertools import islice

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from reference_checks import assert_reference, read
from small import textured

import feedbench as fb
from feedbench.data import audio
from feedbench.data.jpeg import Jpeg
from feedbench.pipelines._thread_pool import in_threads
from feedbench.workloads import on_host
from feedbench.workloads.on_host import images

JPEG_FORMS = [
    {"subsampling": 0},
    {"subsampling": 2},
    {"subsampling": 1, "optimize": True},
    {"subsampling": 2, "progressive": True},
    {"subsampling": 2, "restart_marker_rows": 1},
    {"subsampling": 2, "progressive": True, "restart_marker_blocks": 3},
]


def encoded(image, **options):
    image.save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name == "feedbench-loader"]


def numbers(count=64, batch_size=4, **functions):
    functions.setdefault("load", lambda n: np.full(3, n, np.float32))
    labels = np.arange(count) % 2
    return fb.define_workload("n", list(range(count)), labels, batch_size=batch_size, **functions)


@given(st.sampled_from(JPEG_FORMS), st.integers(1, 70), st.sampled_from(["RGB", "L"]))
def test_the_top_of_a_jpeg_is_that_of_the_whole(form, rows, mode):
    noise = np.random.default_rng(rows).integers(0, 255, (70, 45, 3), np.uint8)
    file = encoded(Image.fromarray(noise).convert(mode), **form)
    top = Jpeg.of(file).region(slice(rows), slice(None))
    assert np.array_equal(top, np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))[:rows])


@pytest.mark.parametrize("name", ["alexnet", "overfeat", "resnet50"])
@pytest.mark.parametrize("builder", [fb.pipelines.fast, fb.pipelines.fast_cached])
def test_images_of_any_size_match_the_reference(name, builder, tmp_path):
    (tmp_path / "a").mkdir()
    sizes = [(1, 1), (2, 900), (900, 3), (224, 224), (257, 256), (1500, 1100)]
    for number, (size, form) in enumerate(zip(sizes, JPEG_FORMS, strict=True)):
        trailer = b"a camera's own notes" * (number % 2)
        (tmp_path / "a" / f"{number}.jpg").write_bytes(
            encoded(textured(number, *size), **form) + trailer
        )
    work = fb.workload(name, tmp_path, batch_size=3)
    assert_reference(work, read(builder(work, epochs=2)), 0, steps=2)


@pytest.mark.parametrize(
    "spoil", [lambda file: file[: len(file) // 2], lambda file: file[:300] + b"\xff\xd9"]
)
def test_a_broken_jpeg_is_named_after_the_batches_before_it(spoil, tmp_path):
    (tmp_path / "a").mkdir()
    file = encoded(textured(0, 300, 300))
    for number in range(6):
        (tmp_path / "a" / f"{number}.jpg").write_bytes(spoil(file) if number >= 4 else file)
    batches = iter(fb.pipelines.fast(fb.workload("resnet50", tmp_path, 2), shuffle=False))
    assert len(read(batches, most=2)) == 2
    with pytest.raises(fb.FeedbenchError, match=r"Cannot read the image .*4\.jpg"):
        next(batches)
    assert not loader_threads()


def test_flipping_needs_no_opencv():
    pixels = np.random.default_rng(0).integers(0, 255, (9, 9, 3), np.uint8)[1:8, 2:9]
    assert images.flipper() is not images.flip_with_numpy
    for flip in (images.flipper(), images.flip_with_numpy):
        flip(out := np.empty((7, 7, 3), np.uint8), pixels)
        assert np.array_equal(out, pixels[:, ::-1])


@pytest.mark.parametrize("builder", [fb.pipelines.fast, fb.pipelines.fast_cached])
def test_clips_of_many_kinds_share_a_batch(builder, tmp_path):
    random, lines = np.random.default_rng(0), ["wav_filename,wav_filesize,transcript"]
    kinds = [(8000, 100, 1), (8000, 4096, 1), (8000, 999, 2), (16000, 700, 1), (44100, 9000, 1)]
    for number, (rate, count, channels) in enumerate([*kinds, (11111, 3000, 1)] * 2):
        name = f"{number}.{'wav' if number < 6 else 'flac'}"
        soundfile.write(tmp_path / name, random.uniform(-0.5, 0.5, (count, channels)), rate)
        lines.append(f"{name},1,{'ab' * (1 + number % 3)}")
    (tmp_path / "train.csv").write_text("\n".join(lines))
    work = fb.workload("speech", tmp_path / "train.csv", batch_size=12)
    assert_reference(work, read(builder(work, epochs=3)), 0, steps=1)


def test_a_plain_wav_is_read_as_libsndfile_reads_it(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.random.default_rng(0).uniform(-1, 1, 99), 8000)
    wav, note = path.read_bytes(), b"LIST" + struct.pack("<I", 4) + b"INFO"
    for body in (wav[8:], wav[8:36] + note + wav[36:], wav[8:] + note):
        path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
        ((quick, rate),) = audio.decode_several([str(path)], known := [audio.header(str(path))])
        assert (rate, quick.dtype == np.int16) == (8000, not body.endswith(note))
        assert audio.as_floats(quick).tolist() == audio.decode(str(path))[0].tolist()
    path.write_bytes(wav[:-20])
    with pytest.raises(fb.FeedbenchError, match="ends after"):
        audio.decode_several([str(path)], known)


@pytest.mark.parametrize("keep", ["slice", "torch", "dlpack", "tensorflow"])
def test_memory_is_used_again_only_once_nothing_refers_to_it(keep, digits):
    import torch

    work = fb.workload("fcn5", digits, 8)
    loader = fb.pipelines.fast(work, framework=keep if keep in ("torch", "tensorflow") else None)
    part = {"dlpack": lambda x: torch.from_dlpack(x)[:1], "tensorflow": lambda x: x}
    kept = [(int(b["id"][0]), part.get(keep, lambda x: x[:1])(b["x"])) for b in loader]
    read(loader)
    for row, x in kept:
        assert np.allclose(np.asarray(x)[0], work.reference([row], 0)["x"][0])


def test_batches_that_are_let_go_share_a_few_buffers(digits, monkeypatch):
    sizes, allocate = [], on_host.aligned_bytes
    monkeypatch.setattr(
        "feedbench.pipelines._host_batches.aligned_bytes", lambda n: sizes.append(n) or allocate(n)
    )
    loader = fb.pipelines.fast(fb.workload("fcn5", digits, 8), prefetch=1)
    assert sum(1 for _ in range(4) for _ in loader) == 100
    assert len(sizes) <= 4


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_a_framework_gets_the_batch_without_a_copy(framework, clips, monkeypatch):
    made, empty_batch = [], on_host.empty_batch
    monkeypatch.setattr(on_host, "empty_batch", lambda *a: made.append(empty_batch(*a)) or made[-1])
    work = fb.workload("speech", clips, 4)
    (batch,) = islice(fb.pipelines.fast(work, framework=framework), 1)
    assert {type(tensor).__module__.split(".")[0] for tensor in batch.values()} == {framework}
    assert_reference(work, read([{key: tensor + 0 for key, tensor in batch.items()}]), 0, 1)
    made[0]["x"][0, 0, 0] = 12345
    assert float(batch["x"][0, 0, 0] + 0) == 12345


def test_threads_work_side_by_side_and_no_further_ahead_than_asked():
    meeting, done = threading.Barrier(3), []

    def plan(number):
        return {"id": number}, [lambda: (meeting.wait(30), done.append(number))] * 3

    batches = in_threads(map(plan, range(20)), threads=3, ahead=2)
    assert next(batches) == {"id": 0}
    while len(done) < 9:
        time.sleep(0.01)
    time.sleep(0.05)
    assert sorted(done) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    del batches
    assert not loader_threads()


def test_two_passes_can_be_read_in_turns():
    work = numbers(augment=lambda x, random: x + random.random())
    loader = fb.pipelines.fast(work)
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert_reference(work, read([*first, *second]), 0, steps=16)


def test_an_abandoned_pass_in_a_cycle_is_collected():
    cycle = [iter(fb.pipelines.fast(numbers()))]
    next(cycle[0])
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert not loader_threads()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"framework": "pytorch"}, "Did you mean 'torch'"),
        ({"budget_mb": 0}, "budget_mb must be a number above 0"),
        ({"directory": "nowhere"}, "directory must be a folder that exists"),
    ],
)
def test_bad_settings_are_named(keywords, message):
    with pytest.raises(fb.FeedbenchError, match=message):
        fb.pipelines.fast_cached(numbers(), **keywords)


def test_no_framework_is_needed_and_python_can_end_in_mid_pass(photos):
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "tensorflow", "cv2"]))
import feedbench as fb
work = fb.workload("resnet50", {str(photos)!r}, 4)
passes = [iter(b(work, epochs=99)) for b in (fb.pipelines.fast_cached, fb.pipelines.fast)]
print(*(next(each)["x"].shape[0] for each in passes))
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "4 4\n", "")
