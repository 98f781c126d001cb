"""`profile` is as right about `fb.DataLoader` as about PyTorch's, and says when to turn to it."""

import time

import numpy as np
import pytest
import torch
from PIL import Image
from profiling import Calling, add_rule, codes, fake_clock, finding
from torch.utils.data import DataLoader, TensorDataset, default_collate
from torchvision import datasets, transforms

import feedbench as fb
from feedbench.commands.profile import conclusion
from feedbench.commands.profile.records import fetches
from feedbench.commands.profile.rules import advice, causes
from feedbench.loader import dataloader
from feedbench.loader.images import picture
from feedbench.probe import names

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded", "ignore:cache=True keeps")
model = torch.nn.Linear(1, 1)
ROWS = TensorDataset(torch.randn(96, 8), torch.arange(96))


@pytest.fixture
def train(monkeypatch):
    """Returns a function that trains on a loader, and gives the result and its Loading."""
    add_rule(monkeypatch, (runs := []).append)

    def train(loader, epochs=1, before_each=lambda: None, seconds=0.001):
        with fb.profile() as run:
            for _ in range(epochs):
                before_each()
                for _ in loader:
                    model(torch.ones(1)).backward()
                    time.sleep(seconds)
            if loader._iterator:  # so that its workers save all that they saw
                loader._iterator._shutdown_workers()
        assert not [each for each in run.result.not_checked if "fail" in each or "start" in each]
        (process,) = runs[-1].ranks
        (trained,) = process.loaders
        trained.edge_wait_s = 0  # which a busy host may make large
        return run.result, causes.Loading(runs[-1], process, trained)

    return train


def folder(photos, *steps):
    crop = transforms.RandomResizedCrop(16)
    return datasets.ImageFolder(photos, transforms.Compose([crop, *steps, transforms.ToTensor()]))


def seen(loading):
    """Returns what the checks of the data go by, in each epoch."""
    epochs = fetches.epochs(loading.run, loading.run.ranks[0], loading.loader)
    due = [{at: sums for at, sums in x.by_index.items() if not at % 2} for x in epochs]
    draws = [[(one["draws"], one["collate_draws"]) for one in x.by_worker] for x in epochs]
    return [x.indices for x in epochs], due, draws


def masking(samples):
    return default_collate(samples), torch.rand(1)


@pytest.mark.parametrize(
    ("way", "options"),
    [
        ("gather", {}),
        ("gather", {"num_workers": 1, "worker_init_fn": abs}),
        ("images", {}),
        ("images", {"num_workers": 1, "persistent_workers": True}),
        ("images", {"collate_fn": masking}),
        ("cache", {}),
        (None, {"num_workers": 1, "collate_fn": masking}),
    ],
)
def test_the_checks_see_the_same_samples_and_draws(train, photos, way, options):
    # Solarize makes the loader give exactly Pillow's pixels, and so the same checksums.
    exact = transforms.RandomSolarize(128), transforms.PILToTensor()
    pictures = datasets.ImageFolder(photos, transforms.Compose([transforms.RandomCrop(64), *exact]))
    dataset = {"gather": ROWS, "images": pictures}.get(way) or Calling(24, lambda at: (at, "text"))

    def run(kind, **own):
        torch.manual_seed(0)
        return train(kind(dataset, 8, True, **options, **own), epochs=3)[1]

    ours, stock = run(fb.DataLoader, cache=way == "cache"), run(DataLoader)
    assert ours.ways == [way] * bool(way) and stock.ways is None
    assert seen(ours) == seen(stock) and all(seen(ours)[1])


def test_its_own_checking_is_no_finding(train, photos):
    loader = fb.DataLoader(folder(photos), 5, shuffle=True)
    result, _ = train(loader, epochs=3, before_each=loader.explain)
    assert codes(result) <= {"input-bound", "periodic-stall", "slow-first-step"}


def test_frozen_augmentation_is_found_through_the_image_way(train, photos):
    result, loading = train(fb.DataLoader(folder(photos), 5), 3, lambda: torch.manual_seed(0))
    assert "frozen-augmentation" in codes(result) and loading.ways == ["images"]


def test_workers_that_never_start_are_not_blamed(train):
    class Scaled(TensorDataset):
        scale = 1

        def __getitem__(self, index):
            return self.tensors[0][index] * self.scale

    rows = Scaled(ROWS.tensors[0])
    loader = fb.DataLoader(rows, 48, True, num_workers=2, persistent_workers=True)
    result, loading = train(loader, 4, lambda: setattr(rows, "scale", rows.scale + 1))
    assert loading.workers == 0 and loading.cause != "per-row" and len(seen(loading)[0]) == 4
    assert all(seen(loading)[1]) and "stale-workers" not in codes(result)


def slowly(monkeypatch, owner, name, seconds):
    """Makes a library's function sleep, in a frame that the probe takes for its own and skips."""
    original = getattr(owner, name)

    def slow(*arguments, **options):
        time.sleep(seconds)
        return original(*arguments, **options)

    slow.__code__ = slow.__code__.replace(co_filename=names.__file__)
    monkeypatch.setattr(owner, name, slow)


class Slow:
    def __call__(self, image):
        time.sleep(0.03)
        return image


@fake_clock(__name__)
def test_stages_keep_their_names(train, photos, monkeypatch):
    def stack(samples):
        time.sleep(0.02 * len(samples))

    monkeypatch.setattr(dataloader, "_MOST_THREADS", 1)
    slowly(monkeypatch, picture.Jpeg, "region", 0.05)
    result, loading = train(fb.DataLoader(folder(photos, Slow()), 5, collate_fn=stack))
    assert loading.shares == pytest.approx({"decode": 0.5, "Slow": 0.3, "collate (stack)": 0.2})
    assert finding(result, "input-bound").file == __file__


def download(index):
    time.sleep(0.03)
    return index


def test_requests_in_flight_are_latency_at_the_line_that_waits(train):
    _, loading = train(fb.DataLoader(Calling(96, download), 4))
    cause = advice.explain(loading)
    assert (loading.ways, loading.cause) == (["in-flight"], "latency")
    assert cause.site == (__file__, download.__code__.co_firstlineno + 1)
    assert "already in flight" in cause.fix and "feedbench" not in cause.text + cause.fix


@fake_clock(__name__)
def test_it_is_named_for_the_causes_that_it_cures(train, photos, monkeypatch):
    def fix(loader):
        return advice.explain(train(loader)[1]).fix

    use = "Use feedbench.DataLoader"
    assert fix(DataLoader(Calling(40, download), 4)).startswith(use)
    assert use not in fix(DataLoader(Calling(10, download), None))
    monkeypatch.setattr(causes, "_mostly_waits", lambda _: False)
    monkeypatch.setattr(dataloader, "_MOST_THREADS", 1)
    assert use not in fix(DataLoader(Calling(40, download), 4))
    slowly(monkeypatch, Image, "_getdecoder", 0.02)
    slowly(monkeypatch, picture.Jpeg, "region", 0.02)
    assert "images in one pass" in fix(DataLoader(folder(photos), 5))
    assert fix(fb.DataLoader(folder(photos), 5)).startswith("Pass cache=True")


def test_it_is_named_for_rows_of_arrays(train):
    _, loading = train(DataLoader(np.ones((8 * 2048, 4)), 2048))
    assert loading.cause == "per-row" and "gathers a batch" in advice.explain(loading).fix


@fake_clock(__name__)
def test_the_conclusion_gives_the_tune_command_without_its_secrets(train):
    result, loading = train(DataLoader(Calling(12, download)))
    script = ["python", "my train.py", "--password", "abc"]
    said = conclusion.of(loading.run, result.findings, None, script)
    assert said.endswith("feedbench tune -- python 'my train.py' --password '***'")
    assert "tune" not in train(DataLoader(range(12)), seconds=1)[0].conclusion
