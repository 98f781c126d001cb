"""`feedbench ceiling` on OpenCL. Each kernel takes a while to compile, so the models are tiny."""

import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import warm
from ceilings import built, ran
from faults import PATIENCE_S
from paths import RESULTS, SUPPORT
from typer.testing import CliRunner

from feedbench.cli import app
from feedbench.commands.ceiling import crossover, opencl, step_from
from feedbench.commands.ceiling.rows import Kernels, LayerTime
from feedbench.commands.ceiling.run import CeilingRun
from feedbench.devices.opencl import OpenClDevice
from feedbench.models import layers
from feedbench.models.losses import difference

RNN = "--workload char-rnn --sequence-length 2 --batch-size 2"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("opencl")


@pytest.fixture(scope="module")
def measured(folder, pocl, warm_python):
    """PoCL shows two devices, the usual one second. tinygrad must not heed the other variables."""
    options = f"{RNN} --framework torch --device cpu,opencl:1,opencl:7"
    strays = {"DEBUG": "true", "IMAGE": "ubuntu:24.04", "DEV": "CPU", "JIT": "0"}
    return ran(folder, options, warm.FEEDBENCH, **pocl, **strays, POCL_DEVICES="basic pthread")


def test_an_opencl_row_has_the_usual_figures_and_pytorchs_loss(measured):
    done, result = measured
    cpu, row, _ = result.rows
    assert (done.returncode, row.status, row.framework) == (0, "ok", "tinygrad")
    assert row.first_loss == pytest.approx(cpu.first_loss, rel=1e-5)
    assert row.check_loss == pytest.approx(row.reference_loss, rel=1e-5)
    assert row.check_loss < row.first_loss - 0.01
    assert row.total_ms * row.samples_per_s == pytest.approx(2000)
    assert row.forward_ms or "no shorter" in str(row.notes)
    assert row.first_step.compile_s > 0 and row.first_step.input_s > 0
    assert row.extra_memory_bytes > 0 and row.kernels.count > 20 and row.kernels.ms > 0
    assert {each.layer for each in row.layers} == {each.layer for each in cpu.layers}
    assert "compiling kernel" in done.stderr


def test_the_device_that_ran_is_named_and_so_are_the_others(measured):
    done, result = measured
    _, row, absent = result.rows
    assert (row.device, row.opencl_type) == ("opencl:1", "cpu")
    assert row.device_name.startswith("pthread") and row.opencl_platform in row.device_name
    assert "This is the CPU itself, not a GPU." in " ".join(done.stdout.split())
    assert absent.status == "skipped" and "opencl:0, the CPU (basic" in absent.reasons[0]
    assert "opencl:0, the CPU (basic" in result.warnings[0]
    (compared,) = result.against_cpu
    assert compared["by_batch_size"][0]["cpu_framework"] == "torch"
    assert "the CPU in PyTorch" in result.conclusion


def test_the_opencl_step_serves_compare(measured, folder):
    step_ms, origin = step_from.step_for(folder / "ceiling.json", "char-rnn", (2,), 2, None, False)
    assert step_ms == measured[1].rows[1].total_ms
    assert origin.startswith("measured on a CPU, pthread") and "in tinygrad" in origin


def test_a_second_run_compiles_nothing_and_a_wrong_loss_fails_it(measured, pocl, monkeypatch):
    first = measured[1].rows[1].first_loss
    monkeypatch.setattr(CeilingRun, "_reference_losses", lambda *_: [first, first])
    done = CliRunner().invoke(app, f"ceiling {RNN} --device opencl".split(), env=pocl)
    assert done.exit_code == 1 and "compiling kernel" not in done.output
    assert "failed: the loss at step 2 is" in " ".join(done.output.split())


def test_a_damaged_cache_is_named_and_a_device_runs_once(pocl, tmp_path, warm_python):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels" / "tinygrad.db").write_bytes(b"cut short" * 100)
    options = f"{RNN} --device opencl,opencl:0"
    damaged, again = ran(tmp_path, options, warm.FEEDBENCH, **pocl, FEEDBENCH_HOME=str(tmp_path))[
        1
    ].rows
    assert damaged.status == "failed" and f"Delete {tmp_path / 'kernels'}" in damaged.reasons[0]
    assert again.status == "skipped" and "--device opencl is opencl:0" in again.reasons[0]


def test_with_no_driver_the_reason_says_what_to_install(tmp_path):
    (empty := tmp_path / "vendors").mkdir()
    done, result = ran(tmp_path, "--device opencl --batch-size 1,2", OCL_ICD_VENDORS=f"{empty}/")
    assert (done.returncode, [row.device for row in result.rows]) == (1, ["opencl"] * 2)
    assert "pocl-opencl-icd" in done.stdout and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (f"--workload {SUPPORT / 'ceiling_workloads.py'}:tiny", "only the named models"),
        ("--workload speech", "no CTC loss"),
        ("--precision float16 --compile on,off", "only in float32"),
    ],
)
def test_what_opencl_cannot_run_is_skipped_with_the_reason(options, reason, tmp_path):
    (row,) = ran(tmp_path, f"{options} --device opencl")[1].rows
    assert row.status == "skipped" and reason in row.reasons[0]


def images():
    """Has every layer of the image models, and a pool that meets an odd and an even side."""
    normed = (layers.Conv(4, 1, 0, bias=False), layers.BatchNorm())
    stack = (
        *(layers.Normalize((120, 110, 100), (60, 50, 40)), layers.Conv(4, 3, 1, stride=2)),
        *(layers.Activation("relu"), layers.MaxPool(3, 2, same=True)),
        layers.Branches((normed, ()), "add"),
        *(layers.Dense(6), layers.Activation("sigmoid"), layers.Dense(3)),
    )
    x = np.random.default_rng(0).integers(0, 256, (3, 10, 12, 3), np.uint8)
    return layers.Model((10, 12, 3), stack, 0.1), {"x": x, "y": np.arange(3)}


def words():
    paths = tuple((layers.Conv(3, (2, 4), 0), layers.MaxPool((2, 1), 1)) for _ in range(2))
    stack = (
        *(layers.Embedding(7, 4, "image"), layers.Branches(paths, "concatenate")),
        *(layers.GlobalAverage(), layers.Dropout(0.5), layers.Dense(3)),
    )
    x = np.random.default_rng(0).integers(0, 7, (3, 5), np.int32)
    return layers.Model((5,), stack, 0.3), {"x": x, "y": np.arange(3)}


def characters():
    """Is long enough to run its time steps in groups, and clipped so low that it bites."""
    tokens = np.random.default_rng(0).integers(0, 4, (2, 20), np.int32)
    stack = (layers.Embedding(4, 4, "rows"), layers.Lstm(4))
    model = layers.Model((19,), stack, 3.0, clip=0.01, loss="classes-by-time")
    return model, {"x": tokens[:, :-1], "y": tokens[:, 1:].astype(np.int64)}


@pytest.mark.parametrize("case", [images, words, characters])
def test_each_layer_trains_as_it_does_in_pytorch(case, pocl, tmp_path):
    from feedbench.devices import with_torch

    model, batch = case()
    (file := tmp_path / "case.pickle").write_bytes(pickle.dumps((model, batch)))
    command = [sys.executable, SUPPORT / "opencl_losses.py", file]
    printed = subprocess.check_output(command, env=os.environ | pocl, timeout=PATIENCE_S)
    losses, with_dropout = json.loads(printed)
    train = with_torch.trainer(model, dropout=False)
    *expected, fifth = [train([{"id": None, **batch}]) for _ in range(5)]
    assert losses == pytest.approx(expected, rel=1e-4) and expected[-1] < expected[0] - 0.005
    assert (with_dropout != pytest.approx(fifth, rel=1e-4)) == (case is words)


def test_a_bare_opencl_prefers_a_gpu():
    devices = [OpenClDevice("Xeon", "PoCL", "cpu"), OpenClDevice("Arc", "Intel", "gpu")]
    row = opencl.placed(built("opencl", 8, 1), devices)
    assert (row.device, row.opencl_platform, row.on_gpu) == ("opencl:1", "Intel", True)
    assert not opencl.placed(built("opencl:0", 8, 1), devices).on_gpu


def on_opencl(batch_size, ms, **others):
    return built("opencl:0", batch_size, ms, "tinygrad", **{"opencl_type": "gpu"} | others)


def test_opencl_meets_the_fastest_framework_at_each_batch_size():
    rows = [built("cpu", 1, 2), built("cpu", 1, 9, "tensorflow"), on_opencl(1, 6)]
    rows += [built("cpu", 64, 90), built("cpu", 64, 40, "tensorflow"), on_opencl(64, 20)]
    rows += [replace(built("cpu", 64, 5), precision="bfloat16")]
    (compared,) = crossover.against_cpu(rows)
    rivals = [(each["cpu_framework"], each["speedup"]) for each in compared["by_batch_size"]]
    assert (compared["beats_cpu_from"], rivals) == (64, [("torch", 1 / 3), ("tensorflow", 2)])


@pytest.mark.parametrize(
    ("layers_ms", "kernels_ms", "words"),
    [
        ((1, 54, 54), 90, ["100% of it in Lstm", "is not to blame", "themselves are slow"]),
        ((21, 44, 44), 90, ["80% of it in Lstm", "partly to blame: it has 20%"]),
        ((61, 24, 24), 30, ["60% of it in Embedding", "is to blame", "30% of it: the rest goes"]),
        ((4, 4, 4), 90, ["No layer accounts for 97%", "is not to blame: it has 3%"]),
    ],
)
def test_a_loss_to_the_cpu_is_put_down_to_layers_and_launches(layers_ms, kernels_ms, words):
    def timed(*ms):
        titles = ("Embedding 65x64 on 50", "Lstm 128 on 64", "Lstm 128 on 128")
        return [LayerTime(title, 1, each) for title, each in zip(titles, ms, strict=True)]

    kernels = Kernels(800, kernels_ms, 0)
    slow = on_opencl(50, 100, layers=timed(*layers_ms), kernels=kernels)
    verdict, causes = crossover.sentences([built("cpu", 50, 10, layers=timed(1, 4, 4)), slow])
    assert "10.0 times as slow" in verdict and all(each in causes for each in words)


@pytest.mark.parametrize(
    ("rounds_ms", "words"),
    [
        ([65, 70, 75, 80, 611], "does not beat the CPU in PyTorch: 10.0 times as slow"),
        ([20, 20, 20, 20, 821], "too unsteady to tell (10.0 times as slow)"),
        ([1, 1, 1, 1, 41], "does not clearly beat"),
    ],
)
def test_a_stalled_round_does_not_make_a_tie(rounds_ms, words):
    cpu = built("cpu", 50, 18, rounds_ms=[10, 18, 18, 20, 24])
    row = on_opencl(50, np.mean(rounds_ms), rounds_ms=rounds_ms)
    assert words in next(crossover.sentences([cpu, row]))


def test_a_step_comes_from_a_gpu_before_opencl_on_the_cpu(tmp_path):
    stored, path = step_from.load(RESULTS / "schema-1-ceiling.json"), tmp_path / "step.json"
    rows = [built("cpu", 50, 1), on_opencl(50, 3, opencl_type="cpu"), on_opencl(50, 7)]
    for count, expected in ((1, 1), (2, 3), (3, 7)):
        replace(stored, rows=rows[:count]).save(path)
        assert step_from.step_for(path, "char-rnn", (50,), 50, None, False)[0] == expected


def test_diff_warns_when_one_number_was_another_device(tmp_path):
    stored, files = step_from.load(RESULTS / "schema-1-ceiling.json"), []
    for name in ("Arc", "Radeon"):
        row = replace(on_opencl(50, 5, opencl_platform="Mesa", samples_per_s=1e4), device_name=name)
        replace(stored, rows=[row], findings=[]).save(file := tmp_path / f"{name}.json")
        files.append(str(file))
    warned = " ".join(CliRunner().invoke(app, ["diff", *files]).output.split())
    assert "The machine differs" in warned and "opencl:0 was Arc" in warned


def test_a_loss_near_zero_may_differ_by_its_rounding():
    assert difference([6.9, 2.4e-7], [6.9, 1.2e-7], floor=1e-5) is None
    assert "at step 2" in difference([6.9, 0.0102], [6.9, 0.0101], floor=1e-5)
