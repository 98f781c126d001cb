"""The speech workload: its manifest, its recipe, its buckets and its model."""

import csv
import struct

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from reference_checks import FOR_ANY_DATA, assert_reference, read
from small import slim

import feedbench as fb
from feedbench.commands.compare.checks import ids, values
from feedbench.data import audio
from feedbench.pipelines._specs import parse
from feedbench.workloads import buckets, recipe, reference
from feedbench.workloads.workload import resized

pytestmark = pytest.mark.usefixtures("warm_servers")

# Name: the rate, the channels, the subtype, and which readers decode it themselves.
KINDS = {
    "16k.wav": (16_000, 1, "PCM_16", ("tf.data", "dali")),
    "stereo.wav": (11_025, 2, "PCM_16", ("tf.data", "dali")),
    "cd.wav": (44_100, 2, "PCM_16", ("tf.data",)),
    "awkward.wav": (8_001, 1, "PCM_16", ("dali",)),
    "24-bit.wav": (16_000, 1, "PCM_24", ("dali",)),
    "float.wav": (8_000, 1, "FLOAT", ("dali",)),
    "lossless.flac": (16_000, 1, "PCM_16", ("dali",)),
    "phone.wav": (8_000, 1, "ULAW", ()),
    "lossy.ogg": (22_050, 1, "VORBIS", ()),
    "lossy.mp3": (48_000, 1, "MPEG_LAYER_III", ()),
}
HEADER = "wav_filename,wav_filesize,transcript"


def manifest(folder, text, encoding="utf-8"):
    (folder / "list.csv").write_bytes(text.encode(encoding))
    return folder / "list.csv"


@pytest.fixture(scope="module")
def odd_clips(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("odd-clips"), np.random.default_rng(0)
    for name, (rate, channels, subtype, _) in KINDS.items():
        soundfile.write(folder / name, random.normal(0, 0.02, (rate // 2, channels)), rate, subtype)
    soundfile.write(folder / "click.wav", random.normal(0, 0.02, 100), 16_000)
    # As a program that streams its output leaves it: with no length in the header.
    streamed = bytearray((folder / "16k.wav").read_bytes())
    streamed[40:44] = struct.pack("<I", 0xFFFFFFFF)
    (folder / "streamed.wav").write_bytes(streamed)
    rows = [f"{name},0,ab" for name in (*KINDS, "click.wav", "streamed.wav")]
    return manifest(folder, "\n".join([HEADER, *rows]))


@pytest.mark.parametrize("name", FOR_ANY_DATA)
def test_every_pipeline_delivers_every_kind_of_clip(name, odd_clips):
    work = fb.workload("speech", odd_clips, batch_size=3)
    readers = [header.native_readers for header in work.source.headers()]
    assert readers == [*(kind[-1] for kind in KINDS.values()), ("tf.data",), ("dali",)]
    assert_reference(work, read(parse(name).load()(work)), 0, steps=4)


@pytest.mark.parametrize("rate", [8_000, 11_025, 44_100, 48_000])
def test_resampling_keeps_a_tone_and_removes_what_would_alias(rate):
    def tone(hertz, at):
        return np.sin(2 * np.pi * hertz * np.arange(at) / at)

    too_high = tone(12_000, rate) if rate > 24_000 else 0
    resampled = reference.resample(tone(1000, rate) + too_high, rate)
    assert resampled[100:-100] == pytest.approx(tone(1000, audio.RATE)[100:-100], abs=2e-3)


def test_the_reference_mfccs_are_dalis(odd_clips):
    """DALI shares the window with the reference, but has its own mel filters and DCT."""
    one = manifest(odd_clips.parent.parent, f"{HEADER}\n{odd_clips.parent}/16k.wav,0,a")
    work = fb.workload("speech", one, batch_size=1)
    (batch,) = read(fb.pipelines.dali(work))
    assert batch["x"].shape == (1, 24, 26)
    assert batch["x"] == pytest.approx(work.reference([0], 0)["x"], abs=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda batch, _: batch | {"x": batch["x"] + 0.02}, "the limit is 0.01"),
        (
            lambda batch, _: batch | {"x": np.pad(batch["x"], [(0, 0), (0, 1), (0, 0)])},
            "x has shape",
        ),
        (lambda batch, _: batch | {"x_len": batch["x_len"][::-1]}, "x_len are not"),
        (lambda batch, _: batch | {"y": batch["y"][::-1]}, "labels are not"),
        (lambda batch, work: work.reference(batch["id"], 0), "the same augmentation"),
    ],
)
def test_the_check_sees_wrong_clips(change, message, clips):
    work = fb.workload("speech", clips, batch_size=2)
    batch = change(work.reference([0, 50], 1), work)
    problem = values.layout_problem(work, batch) or values.content_problem(work, batch, 1)[0]
    assert message in problem.text


@given(st.lists(st.integers(1, 50), min_size=12, max_size=200), st.integers(1, 12))
def test_every_batch_comes_from_one_bucket(lengths, global_batch):
    lengths = np.array(lengths)
    bucket_of = buckets.bucket_of_each(lengths, global_batch)
    steps = buckets.global_batches(lengths, global_batch, np.random.default_rng(0))
    assert len(set(steps.ravel())) == len(lengths) // global_batch * global_batch
    assert (bucket_of[steps] == bucket_of[steps[:, :1]]).all()
    assert (np.diff(bucket_of[buckets.by_length(lengths)]) >= 0).all()


@pytest.mark.parametrize("name", FOR_ANY_DATA)
def test_replicas_take_their_batches_from_the_same_bucket(name, clips):
    work = fb.workload("speech", clips, batch_size=2)
    bucket_of = buckets.bucket_of_each(work.lengths, 4)
    passes = [read(parse(name).load()(work, rank=rank, world=2, epochs=2)) for rank in (0, 1)]
    steps = bucket_of[np.hstack([[batch["id"] for batch in each] for each in passes])]
    assert set(steps[:, 0]) == {0, 1, 2}
    assert (steps == steps[:, :1]).all()


def test_mixing_is_judged_within_buckets():
    lengths = np.arange(640)
    bucket_of = buckets.bucket_of_each(lengths, 32)
    mixed = [buckets.global_batches(lengths, 32, np.random.default_rng(seed)) for seed in (0, 1)]
    assert ids.mixing_within(mixed, bucket_of) > 0.95
    assert ids.mixing_within([mixed[0], mixed[0][::-1]], bucket_of) == 0


def test_the_model_learns_alike_in_both_frameworks(clips, tmp_path):
    from feedbench.devices import with_tensorflow, with_torch

    with (clips / "train.csv").open() as listing:
        rows = [f"{clips}/{name},0,{text}" for name, _, text in list(csv.reader(listing))[1:]]
    too_short = f"{clips}/clips/generated-0000.wav,0,{'a' * 9}"
    work = fb.workload("speech", manifest(tmp_path, "\n".join([HEADER, *rows, too_short])), 3)
    batches = [work.reference(ids, 0) for ids in ([3, 30, 51], [10, 11, 50])] * 3
    trainers = (
        with_torch.trainer(work.model, dropout=False),
        with_tensorflow.eager_trainer(work, ["/CPU:0"], dropout=False),
    )
    in_torch, in_tensorflow = ([train([batch]) for batch in batches] for train in trainers)
    assert in_torch[-1] < in_torch[1] - 0.1
    assert in_tensorflow == pytest.approx(in_torch, rel=1e-4)


def test_speech_trains_on_the_cpu_through_compare(clips):
    work = slim(resized(fb.workload("speech", clips, batch_size=4), 16))
    names = ["queue", "datasets", "dali"]
    result = fb.compare(work, names, device="cpu", tile=False, repeats=1, epochs=1)
    assert [row.reasons for row in result.rows] == [[]] * 5
    losses = [row.check_loss for row in result.rows[:3]]
    assert losses == pytest.approx([losses[0]] * 3, rel=1e-3)


def test_built_in_clips_last_1_to_10_s_and_fill_50_mb():
    work = fb.workload("speech")
    seconds = [header.samples / header.rate for header in work.source.headers()]
    assert (min(seconds), max(seconds), work.source.generated) == (1, 10, True)
    assert work.lengths.sum() * recipe.mfcc_of(work.recipe.operations).coefficients * 4 > 50e6


def test_the_data_picks_the_workload(digits, photos, clips):
    picked = [fb.workload(None, data).name for data in (digits, photos, clips, clips / "train.csv")]
    assert picked == ["fcn5", "alexnet", "speech", "speech"]
