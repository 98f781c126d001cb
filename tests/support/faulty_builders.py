"""Users' builders for the tests: a correct one, and one for each way to go wrong."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image


def correct(work, rank, world, shuffle, first_epoch, epochs, delay_ms=0):
    for epoch in range(first_epoch, first_epoch + epochs):
        for ids in work.batch_ids(epoch, rank, world, shuffle):
            time.sleep(delay_ms / 1000)
            yield work.reference(ids, epoch)


def is_slow_on_rank_1(work, rank, delay_ms=10, **keywords):
    return correct(work, rank, **keywords, delay_ms=delay_ms * (rank == 1))


def drops_a_sample(work, rank, world, shuffle, first_epoch, epochs):
    for epoch in range(first_epoch, first_epoch + epochs):
        ids = work.batch_ids(epoch, rank, world, shuffle).ravel()
        ids = ids[ids != 7]
        for start in range(0, len(ids) - work.batch_size + 1, work.batch_size):
            yield work.reference(ids[start : start + work.batch_size], epoch)


def repeats_a_shard(work, rank, **keywords):
    return correct(work, rank=0, **keywords)


def shifts_labels(work, **keywords):
    return (batch | {"y": np.roll(batch["y"], 1)} for batch in correct(work, **keywords))


def gives_doubles(work, **keywords):
    return (batch | {"x": batch["x"].astype(float)} for batch in correct(work, **keywords))


def gives_tuples(work, **keywords):
    return ((batch["x"], batch["y"]) for batch in correct(work, **keywords))


def gives_a_column_of_ids(work, **keywords):
    return (batch | {"id": batch["id"][:, None]} for batch in correct(work, **keywords))


def shards_an_unseeded_order(work, rank, world, shuffle, first_epoch, epochs):
    import torch

    for epoch in range(first_epoch, first_epoch + epochs):
        order = torch.randperm(len(work)).numpy() if shuffle else np.arange(len(work))
        for ids in order[rank::world].reshape(-1, work.batch_size):
            yield work.reference(ids, epoch)


def never_ends(work, epochs, **keywords):
    return correct(work, epochs=10**9, **keywords)


def runs_dry_on_rank_1(work, rank, epochs, **keywords):
    return correct(work, rank, epochs=1 if rank else epochs, **keywords)


def freezes_order(work, shuffle, **keywords):
    return correct(work, shuffle=False, **keywords)


def shuffles_only_batches(work, rank, world, shuffle, first_epoch, epochs):
    for epoch in range(first_epoch, first_epoch + epochs):
        batches = work.batch_ids(epoch, rank, world, shuffle=False)
        for ids in np.random.default_rng(epoch).permutation(batches) if shuffle else batches:
            yield work.reference(ids, epoch)


def freezes_augmentation(work, **keywords):
    first = keywords["first_epoch"]
    return (work.reference(batch["id"], first) for batch in correct(work, **keywords))


def resizes_with_tensorflow(work, rank, world, shuffle, first_epoch, epochs, antialias):
    import tensorflow as tf

    def load(sample, epoch):
        image, drawn = np.asarray(Image.open(work.source.paths[sample])), work.draws(sample, epoch)
        size = [int(side * 256 / min(image.shape[:2]) + 0.5) for side in image.shape[:2]]
        image = tf.image.resize(image, size, antialias=antialias).numpy().round().astype(np.uint8)
        top, left = (
            (size[0] - 256) // 2 + drawn["crop_top"],
            (size[1] - 256) // 2 + drawn["crop_left"],
        )
        return image[top : top + 224, left : left + 224][:, :: -1 if drawn["flip"] else 1]

    for epoch in range(first_epoch, first_epoch + epochs):
        for ids in work.batch_ids(epoch, rank, world, shuffle):
            x = np.stack([load(sample, epoch) for sample in ids])
            yield {"id": ids, "x": x, "y": work.source.labels[ids]}


def raises(work, **keywords):
    raise ValueError("the shard [0] is gone")


def segfaults(work, **keywords):
    os.kill(os.getpid(), signal.SIGSEGV)


def exits(work, **keywords):
    os._exit(0)


def is_killed_on_rank_1(work, rank, epochs, **keywords):
    for step, batch in enumerate(correct(work, rank, epochs=epochs, **keywords)):
        if rank == 1 and epochs > 1 and step == 5:
            os.kill(os.getpid(), signal.SIGKILL)
        yield batch


def kills_its_fork_server(work, **keywords):
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)


def hangs(work, **keywords):
    time.sleep(600)


def stalls_with_resources(work, marker, **keywords):
    """On two replicas it starts workers, takes shared memory, writes `marker` and waits."""
    if keywords["world"] == 2 and keywords["epochs"] > 1:
        from multiprocessing.shared_memory import SharedMemory

        import feedbench as fb

        batches = iter(fb.pipelines.dataloader(work, workers=1, **keywords))
        held = [next(batches), SharedMemory(create=True, size=1024)]
        held.append(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]))
        Path(f"{marker}{keywords['rank']}").touch()
        time.sleep(600)
    return correct(work, **keywords)


def shifts_labels_where_told(work, **keywords):
    return (shifts_labels if "FAULTY_HOST" in os.environ else correct)(work, **keywords)


def raises_on_rank_1(work, rank, epochs, **keywords):
    for step, batch in enumerate(correct(work, rank, epochs=epochs, **keywords)):
        if rank == 1 and epochs > 1 and step == 5:
            raise ValueError("the shard [1] is gone")
        yield batch


def marks_a_step_of_rank_1(work, rank, epochs, marker, **keywords):
    """It then goes on slowly, so that there is time to interfere."""
    for step, batch in enumerate(correct(work, rank, epochs=epochs, **keywords)):
        if rank == 1 and epochs > 1 and step >= 5:
            Path(marker).touch()
            time.sleep(1)
        yield batch


def takes_too_little(work):
    return []


def _is_timed(work):
    """A trial has a shorter epoch, and the check is another kind of job."""
    files = {Path(frame.filename).stem for frame in traceback.extract_stack()}
    return work.steps_per_epoch() >= 20 and "timed" in files


def stalls(work, when, **keywords):
    """With a process in a session of its own, and a temporary file."""
    if when == "checked" or _is_timed(work):
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        tempfile.mkstemp()
        Path("stalled").touch()
        time.sleep(600)
    yield from correct(work, **keywords)


def litters(work, **keywords):
    if _is_timed(work):
        for number in range(3000):
            Path(tempfile.gettempdir(), str(number)).touch()
    yield from correct(work, **keywords)


def fills(work, folder, **keywords):
    if _is_timed(work):
        with suppress(OSError):
            Path(folder, "filler").write_bytes(bytes(10**7))
    yield from correct(work, **keywords)


def needs_a_temporary_file(work, **keywords):
    Path(tempfile.gettempdir(), "large").write_bytes(bytes(10**6))
    return correct(work, **keywords)


def waits_for_another_run(work, **keywords):
    if _is_timed(work):
        Path(f"arrived-{os.getsid(0)}").touch()
        while len(list(Path().glob("arrived-*"))) < 2:
            time.sleep(0.02)
    yield from correct(work, **keywords)


def _in_a_worker(make, work, rank, world, shuffle, first_epoch, epochs):
    import torch

    every = range(first_epoch, first_epoch + epochs)
    steps = [(ids, epoch) for epoch in every for ids in work.batch_ids(epoch, rank, world, shuffle)]
    return torch.utils.data.DataLoader(steps, batch_size=None, num_workers=1, collate_fn=make)


def sends_tensors(work, **keywords):
    import torch

    def make(step):
        return {key: torch.tensor(array) for key, array in work.reference(*step).items()}

    return _in_a_worker(make, work, **keywords)


def loses_its_worker(work, **keywords):
    return _in_a_worker(lambda step: os.kill(os.getpid(), signal.SIGKILL), work, **keywords)
