"""`feedbench tune` on stock pipelines, from end to end."""

import json
import signal
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
from small import AMPLE_S, slim
from typer.testing import CliRunner

import feedbench as fb
from feedbench.cli import app
from feedbench.commands.tune import pipeline_target, trials
from feedbench.commands.tune.search import Setting
from feedbench.commands.tune.variants import cache_variants
from feedbench.jobs import host_load
from feedbench.pipelines._specs import parse
from feedbench.workloads.workload import resized

pytestmark = pytest.mark.usefixtures("warm_servers")

CACHED_PHOTO = 256 * 256 * 3


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(trials, "SHORTEST_TRIAL_S", 0.01)
    monkeypatch.setattr(trials, "SHORTEST_PROBE_S", 0.001)


def command(*arguments):
    return CliRunner().invoke(app, ["tune", "--budget", str(AMPLE_S), *map(str, arguments)])


def test_the_command_confirms_a_setting_whose_code_runs(digits, tmp_path, monkeypatch):
    saved = tmp_path / "tuned.json"
    ran = command(
        *("--data", digits, "--batch-size", 4, "--gpus", 2, "--step-ms", 2, "--max-idle", 0.99),
        *("--pipelines", "fast:prefetch=3", "--json", saved),
    )
    assert ran.exit_code == 0, ran.output
    result = json.loads(saved.read_text())
    assert (result["schema"], result["command"]) == (1, "tune")
    assert (result["device"]["kind"], result["gpus"]) == ("emulated", 2)
    assert [trial["kind"] for trial in result["trials"]] == ["probe", "trial", "confirmation"]
    assert result["trials"][-1]["timed_steps"] >= 10 * 3
    choice = result["choice"]
    assert (choice["settings"], choice["confirmed"]) == ({"threads": 1, "prefetch": 3}, True)
    assert "2 emulated GPUs at 2 ms a step" in " ".join(ran.stdout.split())
    assert ran.stdout.endswith(f"{choice['code']}\n")
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    exec(choice["code"], pasted := {})
    assert [len(batch["id"]) for batch in pasted["batches"]] == [4] * 2 * (203 // 8)


def test_when_nothing_keeps_up_it_gives_the_stages_and_the_cores(photos):
    work = slim(fb.workload("alexnet", photos, 1))
    tuning = fb.tune(
        work,
        "fast:threads=1:prefetch=1",
        step_ms=1e-4,
        max_idle=1e-9,
        cache=False,
        budget_s=AMPLE_S,
    )
    assert (tuning.choice.fed, tuning.choice.confirmed) == (False, False)
    assert list(tuning.stages.ms_per_sample) == ["read", "decode", "augment", "collate"]
    assert tuning.cores_needed > tuning.machine["usable_cores"]
    assert "No setting keeps 1 emulated GPU" in str(tuning)
    exec(tuning.choice.code, pasted := {"work": work})
    assert next(iter(pasted["batches"]))["x"].shape == (1, 224, 224, 3)


def test_a_cache_is_judged_at_the_size_of_the_whole_source(photos):
    work = resized(slim(fb.workload("alexnet", photos, 1)), 20_000)
    pipeline = "fast_cached:threads=1:prefetch=1"
    tuning = fb.tune(work, pipeline, step_ms=1, max_idle=0.99, memory_mb=2000, budget_s=AMPLE_S)
    choice = tuning.choice
    assert choice.cache_bytes == 1e6 * choice.settings["budget_mb"] < 20_000 * CACHED_PHOTO
    assert 1.5e9 < choice.cache_bytes < choice.peak_memory_bytes <= 2e9


def test_a_trial_caches_the_same_share_of_its_samples():
    setting = Setting(1, 1, False, 1, 1, "fast_cached", {"budget_mb": 500})
    assert pipeline_target._spec_on_a_share(setting, 0.01).settings == {"budget_mb": 5}


def test_the_caches_on_offer_depend_on_the_room_and_the_data(photos, digits):
    work, notes = fb.workload("alexnet", photos, 1), []

    def offered(pipeline, spare, work=work):
        return cache_variants(work, parse(pipeline), True, spare, notes.append)

    roomy = offered("datasets", 1e9)
    assert [each.builder for each in roomy] == ["datasets", "datasets_disk", "datasets_memory"]
    assert offered("datasets", 10 * CACHED_PHOTO) == [roomy[0], replace(roomy[1], cold=True)]
    assert notes[0].startswith("datasets_memory was left out")
    assert [each.budget_mb for each in offered("fast", 1e9)] == [None, None]
    assert [each.budget_mb for each in offered("fast", 2.5e6)] == [None, 2]
    assert len(offered("fast", 1e9, fb.workload("fcn5", digits))) == 1


def test_out_of_time_it_says_what_was_not_tried(digits):
    work = fb.workload("fcn5", digits, 4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trials.plan, "window_for", lambda depth: 10**9)
        tuning = fb.tune(work, step_ms=1, max_idle=0.99, budget_s=AMPLE_S)
    assert tuning.run["stopped_by"] == "budget"
    assert tuning.not_tried[0] == "fast:threads=1:prefetch=1"
    assert (tuning.choice.fed, tuning.choice.idle_fraction) == (False, None)
    assert "Neither tried nor ruled out: fast:threads=1:prefetch=1" in str(tuning)


@pytest.mark.parametrize(("others_s", "cautions"), [(1, 0), (30, 1)])
def test_a_busy_host_earns_a_caution(monkeypatch, others_s, cautions):
    monkeypatch.setattr(host_load, "monotonic", iter([0, 10]).__next__)
    monkeypatch.setattr(host_load, "_others_cpu_s", iter([5, 5 + others_s]).__next__)
    for count in ("usable_cores", "affinity_cores"):
        monkeypatch.setattr(host_load.cores, count, lambda: 4)
    assert len(host_load.HostLoad().warnings()) == cautions


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--pipeline", "fast,dali"], "one pipeline"),
        (["--pipeline", "fats"], "Did you mean 'fast'"),
        (["--pipeline", "datasets_service"], "Tune datasets"),
        (["--pipeline", f"{__file__}:command"], "does not know the settings"),
        (["--max-idle", "5"], "as 10% or 0.1"),
        (["--max-idle", "0%"], "fraction between 0 and 1"),
        (["--memory-mb", "0"], "memory budget"),
        (["--memory-mb", "1"], "before they load a batch"),
        (["--budget", "-1"], "time budget"),
        (["--gpus", "0"], "number of GPUs"),
        (["--step-ms", "1", "--step-from", "x.json"], "not both"),
    ],
)
def test_bad_usage_is_named(digits, arguments, said):
    ran = command("--data", digits, "--batch-size", 4, *arguments)
    assert (ran.exit_code, said in ran.stderr) == (2, True), ran.output


def test_ctrl_c_saves_what_is_known_and_leaves_no_process(digits, tmp_path):
    saved = tmp_path / "tuned.json"
    arguments = ["tune", "--data", digits, "--step-ms", "200", "--batch-size", "4", "--json", saved]
    with subprocess.Popen(
        [sys.executable, "-m", "feedbench", *arguments], stderr=subprocess.PIPE, text=True
    ) as running:
        next(line for line in running.stderr if "Trying" in line)
        started = psutil.Process(running.pid).children(recursive=True)
        running.send_signal(signal.SIGINT)
        said = running.stderr.read()
    assert (running.returncode, "Traceback" in said) == (130, False)
    assert started and not any(process.is_running() for process in started)
    assert json.loads(saved.read_text())["run"]["stopped_by"] == "interrupt"
