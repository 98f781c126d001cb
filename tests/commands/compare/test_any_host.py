"""Which device a run takes, on hosts whose GPUs NVML shows and the frameworks may not reach."""

import re
import subprocess

import pytest
from nvml_stand_in import host_with
from paths import ROOT
from small import BUILDERS, SLIM_FCN5
from typer.testing import CliRunner

import feedbench as fb
from feedbench import frameworks
from feedbench.cli import app
from feedbench.commands.cache import run as growth
from feedbench.commands.compare import request
from feedbench.commands.compare.candidate import candidate_for
from feedbench.devices import cuda_access

pytestmark = pytest.mark.usefixtures("warm_servers")

OLD_DRIVER = {"driver": "470.82", "cuda": 11040}
OPTIONS = {"step_ms": None, "repeats": None, "budget_s": None, "timeout_s": 60, "tile": True}


def run(command, *arguments):
    ran = CliRunner().invoke(app, [command, *map(str, arguments)])
    return ran.exit_code, " ".join((ran.stdout + ran.stderr).split())


def test_the_readmes_command_falls_back_and_says_why(digits, tmp_path):
    small = ["--workload", SLIM_FCN5, "--data", digits, "--batch-size", 2, "--repeats", 1]
    small += ["--epochs", 1, "--json", saved := tmp_path / "result.json"]
    with host_with(1):
        status, said = run("compare", "--pipelines", "feed_dict,datasets", "--gpus", 4, *small)
    result = fb.Result.load(saved)
    assert (status, result.device["kind"], len(result.machine["gpus"])) == (0, "emulated", 1)
    assert [row.status for row in result.rows] == ["ok"] * 6
    assert said.startswith("EMULATED GPUs") and result.device["fallback"] in said


@pytest.mark.parametrize(
    ("gpus", "driver", "reason", "way_on"),
    [
        (0, {}, "shows no NVIDIA GPU", "check nvidia-smi"),
        (1, {}, "needs 4 GPUs and this machine shows 1", "Use --gpus 1"),
        (4, {}, "TensorFlow cannot use the GPU: it cannot load", "environment without PyTorch"),
        (4, OLD_DRIVER, "needs CUDA 12, and driver 470.82 has 11.4", "Update the driver"),
    ],
)
def test_each_fallback_has_its_reason_and_its_way_on(gpus, driver, reason, way_on, digits):
    with host_with(gpus, **driver):
        made = requested(digits, ["feed_dict", "datasets"], gpus=4)
    assert (made.device.kind, len(made.machine["gpus"])) == ("emulated", gpus)
    assert reason in made.device.fallback and way_on in made.device.fallback
    assert [candidate_for(spec, made).missing for spec in made.specs] == [None, None]


@pytest.mark.parametrize(
    ("gpus", "reason"),
    [(0, "no NVIDIA GPU"), (1, "shows 1. Use --gpus 1"), (4, "PyTorch cannot use the GPU")],
)
def test_naming_cuda_stays_an_error(gpus, reason, digits):
    with host_with(gpus):
        status, said = run(
            "compare", "--data", digits, "--pipelines", "dataloader", "--gpus", 4, "--device=cuda"
        )
    assert status == 2 and reason in said and "use --device emulated" in said


def test_ceiling_keeps_to_the_cpu_when_the_framework_cannot_reach_the_gpu(digits):
    small = ["--workload", SLIM_FCN5, "--data", digits, "--batch-size", 2]
    with host_with(1):
        status, said = run("ceiling", *small, "--framework", "torch")
    assert status == 0 and "PyTorch cannot use the GPU" in said and "cpu:" in said


@pytest.fixture
def asked(monkeypatch):
    """A host with two GPUs, which only PyTorch can use. Gives the frameworks that were asked."""
    names = []

    def answer(framework, python, gpu):
        names.append(framework)
        return {"cuda": "13.0", "gpus": 2 if framework == "torch" else 0}

    monkeypatch.setattr(cuda_access, "_asked", answer)
    with host_with(2):
        yield names


def requested(digits, pipelines, **options):
    given = OPTIONS | {"gpus": 2, "device": None, "epochs": None, "in_flight": 1} | options
    return request.Request(fb.workload("fcn5", digits), pipelines, **given)


@pytest.mark.parametrize(
    ("pipelines", "options", "kind", "frameworks_asked"),
    [
        (["dataloader", "dali"], {}, "cuda", {"torch"}),
        (["fast"], {}, "cuda", {"torch", "tensorflow"}),
        (["dataloader", "datasets"], {}, "emulated", {"torch", "tensorflow"}),
        (["dataloader", "datasets"], {"framework": "torch"}, "cuda", {"torch"}),
        ([f"{BUILDERS}:correct"], {}, "emulated", {"torch", "tensorflow"}),
        ([f"{BUILDERS}:correct"], {"framework": "torch"}, "cuda", {"torch"}),
        ([f"{BUILDERS}:correct"], {"device": "cuda"}, "cuda", {"torch", "tensorflow"}),
        (["datasets"], {"step_ms": 5}, "emulated", set()),
        (["datasets"], {"device": "cpu"}, "cpu", set()),
    ],
)
def test_a_run_is_on_cuda_if_every_named_pipeline_can_be(
    pipelines, options, kind, frameworks_asked, asked, digits
):
    device = requested(digits, pipelines, **options).device
    assert (device.kind, set(asked)) == (kind, frameworks_asked)
    fell_back = kind == "emulated" and bool(asked)
    assert ("PyTorch can use it already" in (device.fallback or "")) == fell_back


def test_the_default_set_uses_the_gpu_and_leaves_out_what_cannot(asked, digits):
    made = requested(digits, None)
    missing = {spec.label: candidate_for(spec, made).missing for spec in made.specs}
    assert made.device.kind == "cuda"
    running = [name for name, why in missing.items() if not why]
    assert running == ["dataloader", "dali", "fast", "fast_cached"]
    assert "TensorFlow cannot use the GPU" in missing["queue"]


def test_a_cache_scenario_needs_tensorflow(asked, digits):
    options = OPTIONS | {"gpus": 1, "device": None, "in_flight": 1}
    made = growth.growth_request(fb.workload("fcn5", digits), [], "after-repeat", 2, **options)
    assert "TensorFlow cannot use the GPU" in made.device.fallback


def test_a_gpu_with_no_framework_is_emulated(asked, digits, monkeypatch):
    is_numpy = property(lambda needed: needed is frameworks.NO_FRAMEWORK)
    monkeypatch.setattr(frameworks.Requirement, "installed", is_numpy)
    device = requested(digits, None).device
    assert (device.kind, asked) == ("emulated", []) and "pip install torch" in device.fallback


@pytest.mark.parametrize("listing", ["", "GPU 0: card (UUID: GPU-0abc)"])
def test_make_gives_tensorflow_an_environment_of_its_own_on_a_gpu_host(
    listing, tmp_path, monkeypatch
):
    (smi := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'\n")
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    command = ["make", "--dry-run", "run", f"VENV={tmp_path / 'env'}"]
    plan = subprocess.check_output(command, cwd=ROOT, text=True)
    installs = [line for line in plan.splitlines() if "and-cuda" in line]
    assert [line.split()[0] for line in installs] == (
        [f"{tmp_path}/env/tensorflow/bin/python"] if listing else []
    )
    assert ("FEEDBENCH_TENSORFLOW_PYTHON" in plan) == bool(listing)


@pytest.mark.parametrize(
    ("targets", "extras"), [("run", "all"), ("lint test", "all,dev"), ("test-gpu", "all,dev")]
)
def test_make_installs_once_and_spares_a_user_the_test_libraries(targets, extras, tmp_path):
    command = ["make", "--dry-run", *targets.split(), f"VENV={tmp_path / 'env'}"]
    plan = subprocess.check_output(command, cwd=ROOT, text=True)
    assert re.findall(r"--editable '\.\[(all.*)\]'", plan) == [extras]
