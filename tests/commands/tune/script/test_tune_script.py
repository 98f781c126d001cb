"""`feedbench tune -- COMMAND` as a user runs it."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from paths import RESULTS, ROOT
from profiling import script
from typer.testing import CliRunner

from feedbench.cli import app
from feedbench.commands.tune.script.known import Known, Over
from feedbench.commands.tune.script.runs import Runs
from feedbench.probe.turns import STEPS, Order, Variant
from feedbench.report.result import BaseResult

# A warm Python has started before the command does, so it loads the probe itself.
WARM = "from feedbench import probe; probe.take_turns(); exec(open('train.py').read())"
SLOW = """
    import os, time
    import torch

    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 40

        def __getitem__(self, index):
            time.sleep(0.03)
            return index

    def train():
        weight, loader = torch.ones(1, requires_grad=True), torch.utils.data.DataLoader(Slow())
        while True:
            ids = []
            for batch in loader:
                weight.sum().backward()
                ids.append(int(batch))
                step()
            assert ids == list(range(40))

    def step():
        time.sleep(0.01)
"""


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    def tune(*command, budget=60):
        saved = tmp_path / "tuned.json"
        ran = CliRunner().invoke(app, ["tune", "--json", saved, "--budget", budget, "--", *command])
        assert saved.exists(), ran.output
        return ran.exit_code, " ".join(ran.output.split()), json.loads(saved.read_text())

    monkeypatch.chdir(tmp_path)
    return lambda *command, budget=60: tune(*map(str, command), budget=str(budget))


def test_a_slow_script_of_two_ranks_gets_a_patch_and_only_its_real_data(tmp_path, isolated):
    ranks = """
    torch.distributed.init_process_group("gloo")
    def step():
        time.sleep(0.01)
        torch.distributed.barrier()
    train()
    """
    text = script(tmp_path, SLOW + ranks).read_text()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "train.py"]
    tune = [sys.executable, "-m", "feedbench", "tune", "--json", "out.json", "--budget", "75", "--"]
    ran = subprocess.run(
        [*isolated, *tune, *torchrun], cwd=tmp_path, capture_output=True, text=True
    )
    result = json.loads((tmp_path / "out.json").read_text())
    assert (ran.returncode, result["run"]["runs"], result["loader"]["ranks"]) == (0, 1, 2), (
        ran.stdout
    )
    assert "at most 10 times" in ran.stderr.splitlines()[0]
    assert 1 < result["gain"] <= result["ceiling"], ran.stdout
    assert "Error" not in Path(result["run"]["log"]).read_text()
    assert (tmp_path / "train.py").read_text() == text
    subprocess.run(ran.stdout.splitlines()[-1], shell=True, check=True)
    assert re.search(r"num_workers=|fb\.DataLoader", (tmp_path / "train.py").read_text())
    page = (ROOT / "docs" / "results.md").read_text()
    parts = result, result["choice"], result["trials"][0], result["loader"], result["run"]
    assert [key for part in parts for key in part if not re.search(rf"`{key}[`\[]", page)] == []


@pytest.mark.parametrize(
    ("crashes", "blamed"),
    [("multiprocessing.active_children()", True), ("next(steps) == 32", False)],
)
def test_a_crash_is_blamed_on_a_variant_only_if_it_is_not_the_scripts(
    tmp_path, monkeypatch, warm_python, crashes, blamed
):
    crashing = f"""
    import itertools, multiprocessing
    steps = itertools.count()
    def step():
        if {crashes}:
            raise MemoryError("no room")
    train()
    """
    script(tmp_path, SLOW.replace("0.03", "0") + crashing)
    monkeypatch.chdir(tmp_path)
    known = Known(time.monotonic() + 100, 2, 2)
    (log := tmp_path / "log.txt").touch()
    runs = Runs([*warm_python("torch"), "-c", WARM], log, known, print)
    crash = "the script exited with status 1: MemoryError: no room"
    try:
        runs.find_loader()
        assert runs.take(Order(known.own, STEPS, 10), "")["steps"] == 10
        assert runs.take(Order(Variant(1), STEPS, 39), "")["failure"] == crash
        if blamed:
            assert runs.take(Order(Variant(2), STEPS, 39), "")["failure"] == crash
            assert runs.take(Order(known.own, STEPS, 10), "")["steps"] == 10
        else:
            with pytest.raises(Over) as over:
                runs.take(Order(Variant(2), STEPS, 39), "")
            assert over.value.failure == crash
    finally:
        runs.end()
    assert known.runs == 2 + blamed


def test_a_script_that_fails_is_reported_with_its_error(tuned):
    status, said, result = tuned(sys.executable, "-c", "raise KeyError('lr')")
    assert (status, result["gain"], result["run"]["runs"]) == (1, 1.0, 1)
    assert "The script exited with status 1: KeyError: 'lr'." in said


@pytest.mark.parametrize(
    ("command", "stopped_by", "reason"),
    [
        ([sys.executable, "-c", "pass"], "no-loader", "trains on no PyTorch DataLoader"),
        (["true"], "not-attached", "no Python process"),
    ],
)
def test_a_command_with_nothing_to_tune_is_run_once(tuned, command, stopped_by, reason):
    status, said, result = tuned(*command)
    assert (status, result["gain"], result["run"]["runs"]) == (0, 1.0, 1)
    assert result["run"]["stopped_by"] == stopped_by and reason in said


def test_a_loader_that_only_evaluates_is_not_tuned(tmp_path, tuned, warm_python):
    script(tmp_path, "import torch\nlist(torch.utils.data.DataLoader(range(50)))")
    assert tuned(*warm_python("torch"), "-c", WARM)[2]["run"]["stopped_by"] == "no-training"


def test_a_script_of_a_few_steps_is_run_once(tmp_path, tuned, warm_python):
    loop = "for _ in torch.utils.data.DataLoader(range(4)): torch.ones(1, requires_grad=True)"
    script(tmp_path, f"import torch\n{loop}.backward()")
    run = tuned(*warm_python("torch"), "-c", WARM)[2]["run"]
    assert (run["stopped_by"], run["runs"]) == ("too-short", 1)


def test_a_command_that_never_trains_ends_with_the_budget(tmp_path, tuned):
    _, said, result = tuned("sh", "-c", "trap '' TERM; echo $$ > pid; exec sleep 600", budget=2)
    assert result["run"]["stopped_by"] == "budget" and "larger --budget" in said
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_ctrl_c_ends_the_script_and_keeps_the_result(tmp_path):
    tune = [sys.executable, "-m", "feedbench", "tune", "--json", "out.json", "--"]
    command = [*tune, "sh", "-c", "echo $$ > new; mv new pid; exec sleep 600"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, process_group=0) as tuning:
        while not (tmp_path / "pid").exists() and tuning.poll() is None:
            time.sleep(0.05)
        os.killpg(tuning.pid, signal.SIGINT)
        said = tuning.communicate(timeout=60)[1]
    assert tuning.returncode == 130 and b"Traceback" not in said
    assert json.loads((tmp_path / "out.json").read_text())["run"]["stopped_by"] == "interrupt"
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("-- no-such-program", "Cannot find the command 'no-such-program'"),
        ("-- train.py", "feedbench tune -- python train.py"),
        ("--gpus 2 -- python train.py", "only --budget and --json"),
        ("--budget 0 -- python train.py", "--budget must be"),
    ],
)
def test_bad_usage_names_the_way_on(arguments, said):
    ran = CliRunner().invoke(app, ["tune", *arguments.split()])
    assert ran.exit_code == 2 and said in ran.output


def test_diff_sets_the_script_and_its_fix_against_an_earlier_tuning(tmp_path):
    slower = BaseResult.load(sample := RESULTS / "schema-1-tune-script.json")
    slower.step_s *= 2
    slower.save(tmp_path / "new.json")
    files = [str(sample), str(tmp_path / "new.json")]
    ran = CliRunner().invoke(app, ["diff", *files, "--max-regression", "10%"])
    assert ran.exit_code == 1 and "Slower: the script (-50.0%), with its best fix" in ran.output


def test_the_plot_shows_the_intervals_of_the_table():
    result = BaseResult.load(RESULTS / "schema-1-tune-script.json")
    lines = [each for axes in result.plot().axes for each in axes.collections]
    drawn = [end for each in lines for end in each.get_segments()[0][:, 0]]
    assert drawn == pytest.approx([end for trial in result.trials for end in trial.interval or ()])
