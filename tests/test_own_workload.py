"""Workloads that users define."""

import json
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import feedbench as fb

ROOT = Path(__file__).parents[1]
ROWS, LABELS = np.arange(40, dtype=np.float32).reshape(10, 4), np.arange(10) % 2


def test_the_example_file_trains_its_own_model_from_both_frameworks(tmp_path):
    example, saved = f"{ROOT}/pipelines/own_workload.py:sensors", tmp_path / "result.json"
    options = ["--pipelines", "datasets_memory,dataloader", "--device", "cpu", "--repeats", "1"]
    command = [sys.executable, "-m", "feedbench", "compare", "--workload", example, *options]
    ran = subprocess.run([*command, "--json", saved], capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    cached, loader, _ = json.loads(saved.read_text())["rows"]
    assert {cached["framework"], loader["framework"]} == {"torch"}
    assert cached["check_loss"] == loader["check_loss"] == loader["reference_loss"] > 0
    assert "own functions" in cached["calls_python_to"] and not loader["calls_python_to"]


def test_the_documented_example_runs(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-workload.md").read_text(), re.S)
    exec(code, defined := {"__name__": "__main__"})
    assert {row.status for row in defined["result"].rows} == {"ok"}
    assert "checked on a linear one" in capsys.readouterr().out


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
        ({"load": lambda row: "text"}, "must give an array of numbers"),
        ({"augment": lambda row: row}, "called with the loaded array and a NumPy generator"),
        ({"torch_model": 3}, "`torch_model` must be a function"),
    ],
)
def test_a_bad_definition_is_named(changes, message):
    with pytest.raises(fb.FeedbenchError, match=message):
        fb.define_workload("mine", **{"samples": ROWS, "labels": LABELS} | changes)


def test_a_sample_of_another_shape_is_named():
    work = fb.define_workload("mine", [*ROWS[:9], ROWS[9, :3]], LABELS, batch_size=5)
    with pytest.raises(fb.FeedbenchError, match=r"shape \(3,\) for sample 9, but .* \(4,\)"):
        list(fb.pipelines.dataloader(work, workers=0))


def test_what_cannot_run_is_refused_before_any_timing():
    lock = threading.Lock()
    locked = fb.define_workload("mine", ROWS, LABELS, load=lambda row: lock and row)
    with pytest.raises(fb.FeedbenchError, match="`load` cannot be sent to another process"):
        fb.compare(locked, ["dataloader"])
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
