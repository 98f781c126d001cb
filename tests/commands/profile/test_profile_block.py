"""`fb.profile()`, the recorder as a context manager."""

import gc
import json
import os
import subprocess
import sys
import time
import traceback
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import feedbench as fb


def train(steps, count=10_000, **settings):
    for batch in DataLoader(range(count), **settings):
        torch.ones(1, requires_grad=True).backward()
        time.sleep(0.002)
        steps.append(batch)


def state():
    patched = vars(DataLoader)["__iter__"], torch.autograd.backward
    hooks = list(sys.meta_path), list(gc.callbacks), sys.getswitchinterval()
    stacks = (traceback.extract_stack(frame) for frame in sys._current_frames().values())
    threads = [stack for stack in stacks if stack[0].name == "_live" and len(stack) > 1]
    return dict(os.environ), patched, hooks, threads


def test_a_limit_ends_the_block_again_and_again_and_nothing_is_left(tmp_path):
    train([], 1)
    before, run = state(), fb.profile(max_steps=15)
    for _ in range(2):
        with run:
            folder = Path(os.environ["FEEDBENCH_PROFILE_FOLDER"])
            train(steps := [])
        assert (len(steps), run.result.stopped_by) == (15, "max-steps")
        assert run.result.input_wait_fraction is not None
        assert state() == before and not folder.exists()
    assert str(run) == repr(run) == str(run.result)
    run.result.save(tmp_path / "run.json")
    assert json.loads((tmp_path / "run.json").read_text())["stopped_by"] == "max-steps"


def test_seconds_are_a_limit_too():
    with fb.profile(max_seconds=0.3) as run:
        train([])
    assert run.result.stopped_by == "max-seconds"


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, SystemExit])
def test_other_exceptions_pass_and_leave_a_result(error):
    with pytest.raises(error), fb.profile() as run:
        train([], 5)
        raise error
    assert run.result.stopped_by is None and run.result.input_wait_fraction is not None


def test_misuse_is_explained():
    with fb.profile() as run:
        assert "no result yet" in repr(run)
        with pytest.raises(fb.FeedbenchError, match="after the `with` block"):
            _ = run.result
        for inner in (run, fb.profile()):
            with pytest.raises(fb.FeedbenchError, match="profiled already"), inner:
                pass
        train([], 5)
    assert run.result.input_wait_fraction is not None
    with pytest.raises(fb.FeedbenchError, match="max_steps must be"):
        fb.profile(max_steps=1.5)


def test_new_pythons_get_the_probe_and_the_blocks_own_path_is_kept(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/first")
    code = "import sys; sys.exit('_feedbench_probe' not in sys.modules)"
    with fb.profile():
        os.environ["PYTHONPATH"] += ":/second"
        assert subprocess.call([sys.executable, "-c", code]) == 0
    assert os.environ["PYTHONPATH"] == "/first:/second"
