import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from paths import SUPPORT
from small import slim_model, textured

import feedbench as fb
from feedbench.models import catalog, sites
from feedbench.models.layers import Lstm, Model

TRAIN = SUPPORT / "train_replicas.py"


def trained_losses(python, framework, device, replicas, digits, folder):
    """The global batch is the same whatever the number of replicas."""
    folder = folder / f"{framework}-{device}-{replicas}"
    folder.mkdir()
    processes = [
        subprocess.Popen(
            [*python, TRAIN, framework, device, *map(str, (rank, replicas, digits, folder))]
        )
        for rank in range(replicas if framework in ("torch", "tensorflow-workers") else 1)
    ]
    assert [process.wait(timeout=300) for process in processes] == [0] * len(processes)
    return np.mean([np.load(file) for file in folder.glob("*.npy")], axis=0)


@pytest.fixture(scope="module")
def one_replica(digits, tmp_path_factory, warm_python):
    folder = tmp_path_factory.mktemp("losses")
    return trained_losses(warm_python("torch"), "torch", "cpu", 1, digits, folder)


WAYS = ["torch", "tensorflow", "tensorflow-session", "tensorflow-workers"]


@pytest.mark.parametrize(
    ("framework", "device"),
    [(way, "cpu") for way in WAYS]
    + [
        pytest.param(way, "cuda", marks=pytest.mark.gpu(2, f"{way.partition('-')[0]} here"))
        for way in WAYS
    ],
)
def test_two_replicas_give_the_loss_of_one_at_twice_the_batch(
    framework, device, one_replica, digits, tmp_path, isolated, warm_python
):
    python = warm_python(framework.partition("-")[0]) if device == "cpu" else [sys.executable]
    losses = trained_losses([*isolated, *python], framework, device, 2, digits, tmp_path)
    assert np.ptp(one_replica) > 0.1  # or the updates would not be under test
    assert losses == pytest.approx(one_replica, rel=1e-4 if device == "cpu" else 1e-2)


PUBLISHED_SIZES = {
    "fcn5": ((784,), 14_205_962),
    "alexnet": ((224, 224, 3), 61_100_840),
    "overfeat": ((231, 231, 3), 145_920_872),
    "vgg_a": ((224, 224, 3), 132_863_336),
    "googlenet": ((224, 224, 3), 6_998_552),
    "resnet50": ((224, 224, 3), 25_557_032),
}


@pytest.mark.parametrize("name", PUBLISHED_SIZES)
def test_models_have_their_published_size(name):
    shape, count = PUBLISHED_SIZES[name]
    leaves = sites.leaves(sites.sites(getattr(catalog, name)(shape, 10)))
    assert sum(np.prod(weight.shape) for site in leaves for weight in site.weights) == count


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


def torch_losses(model, batch, steps=4, device="cpu"):
    from feedbench.devices import with_torch

    train = with_torch.trainer(model, device, dropout=False)
    return [train([{"id": None, **batch}]) for _ in range(steps)]


def tensorflow_losses(model, batch, steps=4, towers=1, in_session=False, device="/CPU:0"):
    import tensorflow as tf

    from feedbench.models.in_tensorflow import Towers

    graph = tf.Graph() if in_session else None
    built = Towers(model, [device] * towers, dropout=False, x_dtype=batch["x"].dtype, graph=graph)

    def step():
        parts = {key: tf.split(column, towers) for key, column in batch.items()}
        return built.step([{key: parts[key][n] for key in parts} for n in range(towers)])

    if not in_session:
        traced = tf.function(step, autograph=False)
        return [float(traced()) for _ in range(steps)]
    with tf.compat.v1.Session(graph=graph) as session:
        loss = step()
        built.initialize(session)
        return [float(session.run(loss)) for _ in range(steps)]


def shallow(model):
    """One block of each kind, since tracing them all would take most of a minute."""
    narrow = slim_model(model).layers
    repeated = [n for n, each in enumerate(narrow) if hasattr(each, "paths") and each in narrow[:n]]
    return replace(model, layers=tuple(each for n, each in enumerate(narrow) if n not in repeated))


def small(name):
    random = np.random.default_rng(0)
    tokens = random.integers(0, 30, (4, 13))
    text = {"x": tokens[:, :-1].astype(np.int32), "y": np.array([0, 1, 0, 1])}
    if name == "textcnn":
        return catalog.textcnn((12,), 2, 30), text
    if name == "char_rnn":  # clipped so low that it bites
        return replace(catalog.char_rnn((12,), 30), clip=1e-3), {**text, "y": tokens[:, 1:]}
    shape = (90, 100, 3)  # the pools meet both odd and even sides
    images = np.stack([textured(seed, shape[1], shape[0]) for seed in range(4)])
    model = replace(shallow(getattr(catalog, name)(shape, 4)), learning_rate=0.01)
    return model, {"x": images, "y": np.arange(4)}


@pytest.mark.parametrize(
    "name", ["overfeat", "vgg_a", "googlenet", "resnet50", "textcnn", "char_rnn"]
)
def test_a_model_trains_alike_in_both_frameworks(name):
    model, batch = small(name)
    in_torch = torch_losses(model, batch)
    assert in_torch[-1] < in_torch[0] - 0.01
    assert tensorflow_losses(model, batch) == pytest.approx(in_torch, rel=1e-4, abs=1e-5)
    assert torch_losses(replace(model, layout="nchw"), batch) == pytest.approx(in_torch, 1e-4)
    mismatched = torch_losses(model, {**batch, "x": batch["x"][::-1].copy()}, steps=1)
    assert mismatched != pytest.approx(in_torch[:1], rel=1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [("char_rnn", {}), ("textcnn", {"towers": 2, "in_session": True}), ("resnet50", {})],
)
def test_xla_gives_the_same_losses(name, options):
    model, batch = small(name)
    compiled = replace(model, xla=True, layout="nchw" if name == "resnet50" else None)
    losses = tensorflow_losses(compiled, batch, **options)
    assert losses == pytest.approx(torch_losses(model, batch), rel=1e-4, abs=1e-5)


def test_a_model_that_xla_cannot_compile_says_why():
    model = replace(catalog.speech((None, 26), 28), xla=True)
    with pytest.raises(fb.FeedbenchError, match="CTC"):
        tensorflow_losses(model, {"x": np.zeros(1)})


def test_cudnn_is_given_its_weights_in_the_order_that_pytorch_gives_them():
    import torch

    from feedbench.models.in_tensorflow import networks
    from feedbench.models.in_torch import Leaf

    random = np.random.default_rng(0)
    kernel, bias = random.random((5 + 3, 12), np.float32), random.random(12, np.float32)
    (site,) = sites.sites(Model((5,), (Lstm(3),), learning_rate=0.1))
    lstm = Leaf(site, map(torch.from_numpy, (kernel, bias)), layout=None)
    flat = torch.nn.utils.parameters_to_vector(lstm.parameters()).detach()
    assert np.array_equal(networks.cudnn_parameters(kernel, bias), flat)


@pytest.mark.parametrize(
    ("losses", "device"),
    [
        pytest.param(torch_losses, "cuda:0", marks=pytest.mark.gpu(1, "torch here")),
        pytest.param(tensorflow_losses, "/GPU:0", marks=pytest.mark.gpu(1, "tensorflow here")),
    ],
)
@pytest.mark.parametrize("name", ["resnet50", "textcnn", "char_rnn"])
def test_a_gpu_gives_the_losses_of_the_cpu(name, losses, device):
    model, batch = small(name)
    expected = pytest.approx(torch_losses(model, batch), rel=1e-2, abs=1e-2)
    assert losses(model, batch, device=device) == expected


def own_torch():
    from torch import nn

    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 1))


def own_keras():
    from keras import Sequential, layers

    hidden = [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.5)]
    return Sequential([*hidden, layers.Dense(1)])


ROWS = np.random.default_rng(0).normal(size=(8, 6)).astype(np.float32)
OWN = catalog.own((6,), {"torch": own_torch, "tensorflow": own_keras}, regression=True)


def test_every_build_of_a_users_model_trains_alike():
    batch = {"x": ROWS, "y": ROWS.sum(axis=1)}
    in_torch, in_keras = torch_losses(OWN, batch), tensorflow_losses(OWN, batch)
    assert in_torch[-1] < in_torch[0] and in_keras[-1] < in_keras[0]
    assert torch_losses(OWN, batch) == in_torch
    in_session = tensorflow_losses(OWN, batch, towers=2, in_session=True)
    assert in_session == pytest.approx(in_keras, rel=1e-5)


@pytest.mark.parametrize("losses", [torch_losses, tensorflow_losses])
def test_a_users_model_that_does_not_fit_is_refused(losses):
    with pytest.raises(fb.FeedbenchError, match=r"\(8, 1\) where y has shape \(8, 6\)"):
        losses(OWN, {"x": ROWS, "y": ROWS})
    with pytest.raises(fb.FeedbenchError, match="not dict"):
        losses(replace(OWN, builders={"torch": dict, "tensorflow": dict}), {"x": ROWS})


@pytest.mark.parametrize(
    "x", [ROWS.astype(float) * 1e200, (abs(ROWS) * 9000).astype(np.uint16), ROWS > 0]
)
def test_the_probe_learns_from_any_numbers(x):
    model, batch = catalog.probe((6,), 3, regression=False), {"x": x, "y": np.arange(8) % 3}
    in_torch = torch_losses(model, batch)
    assert in_torch[-1] < in_torch[0] < 2
    assert tensorflow_losses(model, batch) == pytest.approx(in_torch, rel=1e-4)
