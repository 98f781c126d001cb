"""Every pipeline delivers the reference's batches from every kind of source."""

import io
import tarfile

import h5py
import numpy as np
import pytest
from PIL import Image
from reference_checks import NAMES, applying, assert_reference, read

import feedbench as fb
from feedbench.commands.compare.checks import ids
from feedbench.data import limits
from feedbench.pipelines._callbacks import in_python
from feedbench.pipelines._specs import parse

SENTENCES = [
    "It's GOOD,really-good!",
    "ÉTÉ à Paris\u00a0(1998) \x85 naïve\u2028line",
    "tabs\tand\x0bother\x0cspace \\ [x] ^_^ `a` {b}|~",
    "far too long " * 9,
    "...",
    "日本語 \x1c control\x7f",
]


def pixels(shape, count=9):
    coarse = np.random.default_rng(0).integers(0, 256, (count, 5, 5, 3), np.uint8)
    return np.stack([Image.fromarray(each).resize(shape[::-1]) for each in coarse])


def sentences(folder):
    for label in "ab":
        (folder / f"{label}.txt").write_text("\n".join(f"{label} {each}" for each in SENTENCES))
    return fb.workload("textcnn", folder, 2, sequence_length=16)


def corpus(folder):
    (folder / "play.txt").write_text("Être ou ne pas être\nThat is the question.\n" * 3)
    return fb.workload("char-rnn", folder, 2, sequence_length=9)


def torch_rnn(folder):
    from feedbench.data import generated

    generated.write_corpus(folder, characters=2000)
    return fb.workload("char-rnn", folder, 4)


def chunked_floats(folder):
    with h5py.File(folder / "data.h5", "w") as file:
        file.create_dataset("images", data=pixels((6, 6)) / 255, chunks=(4, 6, 6, 3), compression=1)
        file["labels"] = np.arange(9) % 3
    return fb.workload("fcn5", folder, 2)


def grey_rows(folder):
    np.savez(folder / "data.npz", x=pixels((30, 40))[..., 0], y=np.arange(9) % 3)
    return fb.workload("overfeat", folder, 2)


def channels_first(folder):
    np.save(folder / "images.npy", pixels((70, 90)).transpose(0, 3, 1, 2).astype(np.float32))
    return fb.workload("resnet50", folder, 2)


def encoded():
    for number, each in enumerate(pixels((120, 90))):
        kind, mode = [("JPEG", "RGB"), ("PNG", "RGB"), ("PNG", "P")][number % 3]
        Image.fromarray(each).convert(mode).save(file := io.BytesIO(), kind)
        yield number, kind.lower(), file.getvalue()


def webdataset(folder):
    with tarfile.open(folder / "shard.tar", "w") as shard:
        for number, suffix, image in encoded():
            for name, data in ((f"{number}.{suffix}", image), (f"{number}.cls", b"%d" % number)):
                (member := tarfile.TarInfo(name)).size = len(data)
                shard.addfile(member, io.BytesIO(data))
    return fb.workload("resnet50", folder, 2)


def tfrecords(folder):
    import tensorflow as tf

    for shard in (0, 1):
        with tf.io.TFRecordWriter(str(folder / f"train-{shard}.tfrecord")) as writer:
            for number, _, image in list(encoded())[shard::2]:
                features = (example := tf.train.Example()).features.feature
                features["image/encoded"].bytes_list.value.append(image)
                features["label"].int64_list.value.append(number)
                writer.write(example.SerializeToString())
    return fb.workload("alexnet", folder, 2)


def own_functions(folder):
    def crop(wave, random):
        wave *= -1  # in place, which must not reach a cache
        return wave[random.integers(len(wave) - 4) :][:5].astype(np.float16)

    return fb.define_workload(
        "waves",
        range(9),
        np.arange(27.0).reshape(9, 3),
        load=lambda number: np.sin(np.arange(20 + number) + number),
        augment=crop,
        batch_size=3,
    )


def own_rows(folder):
    return fb.define_workload("rows", pixels((2, 3)).astype(np.int16), range(9), batch_size=3)


def awkward_jpegs(folder):
    """Small and colourful, so that a region's edge matters; and slivers."""
    for number, size in enumerate([(20, 20)] * 6 + [(3000, 1), (2, 900)]):
        noise = np.random.default_rng(number).integers(0, 256, (*size, 3), np.uint8)
        Image.fromarray(noise).save(folder / f"{number}.jpg", quality=95, subsampling="4:2:0")
    return fb.workload("resnet50", folder, 2)


# With whether the source is too large to hold, and what tf.data and DALI need Python for.
CASES = {
    "sentences": (sentences, False, None, "tokenise"),
    "large sentences": (sentences, True, "read rows", "tokenise"),
    "corpus": (corpus, False, None, None),
    "large corpus": (corpus, True, "NumPy", "NumPy"),
    "torch-rnn": (torch_rnn, False, "h5py", "h5py"),
    "chunked floats": (chunked_floats, False, "h5py", "h5py"),
    "grey rows": (grey_rows, False, None, None),
    "large channels first": (channels_first, True, "NumPy", "NumPy"),
    "webdataset": (webdataset, False, "record", "record"),
    "tfrecords": (tfrecords, False, None, "record"),
    "awkward jpegs": (awkward_jpegs, False, None, None),
    "own rows": (own_rows, False, None, None),
    "own functions": (own_functions, False, "own functions", "own functions"),
}
OF_IMAGES = ("grey rows", "large channels first", "webdataset", "tfrecords", "awkward jpegs")
# The queue is fed as feed_dict is, and the disk cache holds what the memory cache does.
DISTINCT = [name for name in NAMES if name not in ("queue", "datasets_memory")]


@pytest.fixture(scope="module")
def case(request, tmp_path_factory):
    make, is_large, *in_python = CASES[request.param]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "HELD_BYTES", 0 if is_large else limits.HELD_BYTES)
        return make(tmp_path_factory.mktemp("source")), in_python


@pytest.mark.parametrize(("case", "name"), applying(DISTINCT, CASES, OF_IMAGES), indirect=["case"])
def test_it_delivers_the_reference(case, name):
    work = case[0]
    pipeline, steps = parse(name).load()(work, first_epoch=1, epochs=2), work.steps_per_epoch()
    batches = read(pipeline)
    assert_reference(work, batches, 1, steps)
    delivered = [batch["id"] for batch in batches]
    assert len(delivered) == 2 * steps
    assert not ids.coverage_problems([delivered[:steps], delivered[steps:]], len(work), 4)
    if name == "dali":  # which may be a batch ahead in a thread
        for first_epoch in (3, 5):
            assert_reference(work, read(pipeline, most=1), first_epoch, steps)


@pytest.mark.parametrize("case", CASES, indirect=True)
def test_calls_back_into_python_are_declared(case):
    work, expected = case
    for reader, words in zip(("tf.data", "dali"), expected, strict=True):
        assert words in in_python(work, reader) if words else in_python(work, reader) is None


@pytest.mark.parametrize("name", NAMES)
def test_a_random_resized_crop_of_any_file_is_the_reference(name, odd_photos):
    work = fb.workload("resnet50", odd_photos, batch_size=5)
    assert_reference(work, read(parse(name).load()(work, epochs=2)), 0, steps=2)
