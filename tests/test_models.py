import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import feedbench as fb

TRAIN = Path(__file__).with_name("train_replicas.py")


def trained_losses(framework, device, replicas, digits, folder, isolated=()):
    """The global batch is the same whatever the number of replicas."""
    folder = folder / f"{framework}-{device}-{replicas}"
    folder.mkdir()
    processes = [
        subprocess.Popen(
            [
                *isolated,
                sys.executable,
                TRAIN,
                framework,
                device,
                *map(str, (rank, replicas, digits, folder)),
            ]
        )
        for rank in range(replicas if framework in ("torch", "tensorflow-workers") else 1)
    ]
    assert [process.wait(timeout=300) for process in processes] == [0] * len(processes)
    return np.mean([np.load(file) for file in folder.glob("*.npy")], axis=0)


@pytest.fixture(scope="module")
def one_replica(digits, tmp_path_factory):
    return trained_losses("torch", "cpu", 1, digits, tmp_path_factory.mktemp("losses"))


@pytest.mark.parametrize(
    "framework", ["torch", "tensorflow", "tensorflow-session", "tensorflow-workers"]
)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu(2))])
def test_two_replicas_give_the_loss_of_one_at_twice_the_batch(
    framework, device, one_replica, digits, tmp_path, isolated
):
    losses = trained_losses(framework, device, 2, digits, tmp_path, isolated)
    assert np.ptp(one_replica) > 0.1  # or the updates would not be under test
    assert losses == pytest.approx(one_replica, rel=1e-4 if device == "cpu" else 1e-2)


@pytest.mark.parametrize(("name", "count"), [("fcn5", 14_205_962), ("alexnet", 61_100_840)])
def test_models_have_their_published_size(name, count, digits, photos):
    model = fb.workload(name, digits if name == "fcn5" else photos).model
    assert sum(weight.size for weight in model.initial_weights()) == count


def test_alexnet_trains_alike_in_both_frameworks(photos):
    from feedbench.devices import with_tensorflow, with_torch

    work = fb.workload("alexnet", photos, batch_size=2)
    batch = work.reference([0, 24], epoch=0)
    trainers = (
        with_torch.trainer(work.model, dropout=False),
        with_tensorflow.eager_trainer(work, ["/CPU:0"], dropout=False),
    )
    in_torch, in_tensorflow = ([train([batch]) for _ in range(2)] for train in trainers)
    assert in_torch[1] < in_torch[0] - 0.1
    assert in_tensorflow == pytest.approx(in_torch, rel=1e-3, abs=1e-3)
