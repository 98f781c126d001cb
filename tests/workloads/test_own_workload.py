"""Workloads that users define."""

import json
import pickle
import subprocess
import threading
import time

import numpy as np
import pytest
import warm
from paths import ROOT

import feedbench as fb
from feedbench.commands.compare.checks import values
from feedbench.workloads.workload import resized

pytestmark = pytest.mark.usefixtures("warm_servers")

ROWS, LABELS = np.arange(40, dtype=np.float32).reshape(10, 4), np.arange(10) % 2


def test_the_example_file_trains_its_own_model_from_both_frameworks(tmp_path):
    example, saved = f"{ROOT}/pipelines/own_workload.py:sensors", tmp_path / "result.json"
    options = ["--pipelines", "datasets_memory,dataloader", "--device", "cpu", "--repeats", "1"]
    command = [*warm.FEEDBENCH, "compare", "--workload", example, *options]
    ran = subprocess.run([*command, "--json", saved], capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    cached, loader, _ = json.loads(saved.read_text())["rows"]
    assert {cached["framework"], loader["framework"]} == {"torch"}
    assert cached["check_loss"] == loader["check_loss"] == loader["reference_loss"] > 0
    assert "own functions" in cached["calls_python_to"] and not loader["calls_python_to"]


def test_augmentation_follows_the_seed_the_epoch_and_the_id():
    def noise(seed, epoch):
        work = fb.define_workload(
            "noise", ROWS, LABELS, augment=lambda _, random: random.random(1), seed=seed
        )
        return work.reference([3, 4], epoch)["x"].ravel().tolist()

    assert noise(0, 0) == noise(0, 0)
    assert len({*noise(0, 0), *noise(0, 1), *noise(1, 0)}) == 6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": [0, 1]}, "2 labels for 10 samples"),
        ({"labels": list("ababababab")}, "a class's number from 0"),
        ({"samples": iter(ROWS)}, "have a length and take an index"),
        ({"load": lambda row: 1 / 0}, "sample 0: loading it raised ZeroDivisionError"),
        ({"load": lambda row: "text"}, "must be an array of numbers"),
        ({"augment": lambda row: row}, "called with the loaded array and a NumPy generator"),
        ({"augment": lambda row, _: row + np.random.rand()}, "Draw only from its second argument"),
        ({"labels": [np.nan] * 10}, "Label 0 is NaN"),
        ({"load": lambda row, lock=threading.Lock(): row}, "`load` cannot be sent to another"),  # noqa: B008
        (
            {"samples": [*zip(ROWS, LABELS, strict=True)]},
            r"sample 0 is a tuple of 2 parts .*sample\[0\].*fb.DataLoader",
        ),
        ({"load": lambda row: {"x": row}}, "After `load`, sample 0 is a dict with the keys 'x'"),
        (
            {"samples": [[7] * (n + 1) for n in range(10)]},
            r"vary in shape: sample 0 gives \(1,\).*in `load`.*fb.DataLoader",
        ),
        ({"augment": lambda row, _: row[row > 1]}, "vary in shape.*in `augment`"),
        ({"augment": lambda row, _: (row, 1)}, "only x, not a tuple of 2 parts"),
        ({"torch_model": 3}, "`torch_model` must be a function"),
    ],
)
def test_a_bad_definition_is_named(changes, message):
    with pytest.raises(fb.FeedbenchError, match=message):
        fb.define_workload("mine", **{"samples": ROWS, "labels": LABELS} | changes)


@pytest.mark.parametrize(
    ("last", "cause"), [(ROWS[9, :3], r"shape \(3,\), where .* \(4,\)"), (ROWS[9] * np.nan, "NaN")]
)
def test_an_unfit_sample_is_named(last, cause):
    with pytest.raises(fb.FeedbenchError, match=f"sample 9: .*{cause}"):
        fb.compare(fb.define_workload("mine", [*ROWS[:9], last], LABELS), ["dataloader"])


def test_each_thread_has_its_own_open_file(tmp_path):
    np.arange(200_000, dtype=">u2").tofile(tmp_path / "rows")

    class Rows:
        file = None

        def __len__(self):
            return 200

        def __getitem__(self, number):
            self.file = self.file or (tmp_path / "rows").open("rb", buffering=0)
            self.file.seek(200 * number)
            time.sleep(0.001)
            return np.frombuffer(self.file.read(2), ">u2")[0]

    work = fb.define_workload("mine", Rows(), np.zeros(200, int), batch_size=50)
    part = pickle.loads(pickle.dumps(resized(work, 100)))
    for batch in fb.pipelines.dali(part, threads=4):
        assert batch["x"].ravel().tolist() == (100 * part.source.numbers[batch["id"]]).tolist()


@pytest.mark.parametrize("load", [None, np.negative])
def test_a_mapped_array_travels_as_its_name(load, tmp_path):
    np.save(tmp_path / "rows.npy", rows := np.arange(100_000.0).reshape(100, -1))
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")[10:]
    packed = pickle.dumps(resized(fb.define_workload("mine", mapped, [0] * 90, load=load), 45))
    assert len(packed) < rows.nbytes / 50
    x = pickle.loads(packed).reference([3], 0)["x"][0]
    assert np.array_equal(x, -rows[16] if load else rows[16])


def test_one_huge_feature_hides_no_error_in_the_others():
    rows = np.c_[np.full(10, 1e6), ROWS / 40].astype(np.float32)
    work = fb.define_workload("mine", rows, LABELS, batch_size=10)
    (batch := work.reference(range(10), 0))["x"][:, 1:] = 0
    assert "x is off" in values.content_problem(work, batch, 0)[0].text


def test_a_model_that_cannot_train_is_blamed_and_no_pipeline():
    import torch

    work = fb.define_workload(
        "mine", ROWS.astype(float), LABELS, torch_model=lambda: torch.nn.Linear(4, 2)
    )
    with pytest.raises(fb.FeedbenchError, match=r"torch_model of mine cannot train .* as float64"):
        fb.compare(work, ["dataloader"])


def test_what_cannot_run_is_refused_before_any_timing():
    with pytest.raises(fb.FeedbenchError, match="cannot tell which files"):
        fb.compare(fb.define_workload("mine", ROWS, LABELS, load=abs), cold=True)
    with pytest.raises(fb.FeedbenchError, match="no model to train on cpu"):
        fb.compare(fb.define_workload("mine", ROWS, LABELS), device="cpu")
    in_torch = fb.define_workload("mine", ROWS, LABELS, torch_model=lambda: None)
    with pytest.raises(fb.FeedbenchError, match="has no tensorflow_model"):
        fb.compare(in_torch, framework="tensorflow")


@pytest.mark.parametrize(
    ("code", "name", "message"),
    [
        ("def make():\n    return 1 / 0", ":make", "ZeroDivisionError at line 2"),
        ("def make():\n    return []", ":make", "returned list"),
        ("def make(data):\n    pass", ":make", "called with --data if that is given"),
        ("def make():\n    pass", ":mak", "Did you mean 'make'"),
        ("def make():\n    pass", "", "after a colon"),
    ],
)
def test_a_fault_in_the_file_is_named(code, name, message, tmp_path):
    (tmp_path / "faulty-work.py").write_text(code)
    with pytest.raises(fb.FeedbenchError, match=message):
        fb.workload(f"{tmp_path}/faulty-work.py{name}")
