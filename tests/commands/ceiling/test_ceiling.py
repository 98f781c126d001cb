"""`feedbench ceiling`, as a command and on rows that are built here."""

import json
import signal
import subprocess
from dataclasses import replace

import pytest
import warm
from ceilings import COLD, built, command, ran
from faults import PATIENCE_S
from paths import RESULTS, SUPPORT
from small import AMPLE_S
from typer.testing import CliRunner

import feedbench as fb
from feedbench.cli import app
from feedbench.commands.ceiling import crossover, rules, sizing, step_from
from feedbench.commands.ceiling.jobs.sizing import CostLine, StepCost
from feedbench.commands.ceiling.rows import FirstStep
from feedbench.jobs import host_load

OWN = SUPPORT / "ceiling_workloads.py"
STORED = RESULTS / "schema-1-ceiling.json"


@pytest.fixture(scope="module")
def both(tmp_path_factory, warm_python):
    options = (
        f"--workload textcnn,{OWN}:tiny --device cpu,cuda:99 --batch-size 2 --budget {AMPLE_S}"
    )
    return ran(
        tmp_path_factory.mktemp("ceiling"), options, warm.FEEDBENCH, PYTHONPROFILEIMPORTTIME="1"
    )


def test_each_row_has_its_figures_and_names_its_device(both):
    done, result = both
    assert done.returncode == 0
    assert [row.status for row in result.rows] == ["ok", "skipped"] * 4
    for row in result.rows[::2]:
        assert row.device_name.startswith(result.machine["cpu"])
        assert row.total_ms * row.samples_per_s == pytest.approx(2000)
        assert row.forward_ms is None or row.forward_ms + row.backward_ms == pytest.approx(
            row.total_ms
        )
        assert row.extra_memory_bytes is not None and row.first_step.input_s > 0
    assert "this machine shows" in result.rows[1].reasons[0]
    assert "feed_dict is" in result.conclusion and "Slowest layers of textcnn" in done.stdout


def test_the_parent_imports_no_framework(both):
    loaded = {line.split("|")[-1].strip() for line in both[0].stderr.splitlines()}
    assert "feedbench" in loaded and not loaded & {"tensorflow", "torch"}


def test_every_layer_is_timed_and_named_alike_in_both_frameworks(both):
    in_tensorflow, in_torch, in_keras, own_torch = (
        {each.layer for each in row.layers} for row in both[1].rows[::2]
    )
    assert in_tensorflow == in_torch and len(in_torch) == 12
    assert "Conv 128, 5x128, on 56x128x1" in in_torch
    assert in_keras == {"hidden on 6", "norm on 8"}
    assert own_torch == {"Linear 0 on 6", "ReLU 1 on 8", "Linear 2 on 8"}


def test_an_interrupt_keeps_finished_and_failed_rows(tmp_path):
    options = f"--workload {OWN}:troubled --device cpu --batch-size 1,2,4"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(tmp_path, options, COLD), **pipes) as process:
        assert any("batch 4" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        table = process.communicate(timeout=PATIENCE_S)[0]
    result = step_from.load(tmp_path / "ceiling.json")
    assert (process.returncode, result.run["finished"]) == (130, False)
    assert [row.status for row in result.rows] == ["failed", "ok", "skipped"]
    assert "memory ran out" in result.rows[0].reasons[0] and "stopped first" in table


def test_a_slow_cpu_gets_a_smaller_batch_and_a_missing_compiler_is_named(tmp_path):
    options = f"--workload {OWN}:slow --device cpu --compile on"
    done, result = ran(tmp_path, options, CXX="no-such-compiler")
    (row,) = result.rows
    assert (done.returncode, row.status) == (1, "skipped")
    assert row.batch_size <= 128 and "smaller than the usual 100,000" in row.notes[0]
    assert "needs a C++ compiler" in row.reasons[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--batch-size 8,0", "takes sizes from 1"),
        ("--batch-size 8,", "commas between"),
        ("--device gpu", "cpu, cuda"),
        ("--precision half", "bfloat16"),
        ("--xla --compile off", "not both"),
        ("--budget 0", "above 0"),
        ("--workload alexnt", "Did you mean 'alexnet'"),
        (f"--workload {OWN}:without_model", "no model to time"),
    ],
)
def test_bad_usage_is_refused_with_its_cause(options, cause):
    done = CliRunner().invoke(app, ["ceiling", *options.split()])
    assert done.exit_code == 2 and cause in done.output


def test_a_host_that_others_use_is_reported(monkeypatch, tmp_path):
    monkeypatch.setattr(host_load, "monotonic", iter([0, 10]).__next__)
    monkeypatch.setattr(host_load, "_others_cpu_s", iter([0, 10_000]).__next__)
    path = str(tmp_path / "busy.json")
    done = CliRunner().invoke(app, ["ceiling", "--device", "cuda:99", "--json", path])
    assert "Other programs used" in done.output and step_from.load(path).run["host_was_busy"]


def test_a_batch_is_fitted_to_time_and_memory():
    trial = CostLine(StepCost(2, 0.3, 1.02e9), StepCost(8, 0.9, 1.08e9))
    assert (trial.at(400).step_s, trial.at(400).peak_bytes) == pytest.approx((40.1, 5e9))
    limits = [(1000, 1e10), (40, 1e10), (1000, 3e9), (0, 0)]
    assert [sizing.fitted([trial], 400, *each) for each in limits] == [400, 16, 128, 4]
    assert sizing.refusal(trial.at(400), 1000, 1e10) is None
    assert "about 40.1 s" in sizing.refusal(trial.at(400), 100, 1e10)
    assert "about 5 GB" in sizing.refusal(trial.at(400), 1000, 3e9)


@pytest.mark.parametrize(
    ("gpu_ms", "start", "words"),
    [
        ((5, 5, 5), 1, "at every batch size tried"),
        ((26, 26, 26), 8, "from batch 8: 2.6 times as slow at 1"),
        ((26, 79, 100), 64, "a tie at 8"),
        ((5, 5, 900), None, "but not at the largest"),
        ((26, 260, 2600), None, "does not beat the CPU"),
    ],
)
def test_a_device_beats_the_cpu_from_where_it_goes_on_winning(gpu_ms, start, words):
    rows = [built("cpu", size, 10 * size) for size in (1, 8, 64)]
    rows += [built("cuda:0", size, ms) for size, ms in zip((1, 8, 64), gpu_ms, strict=True)]
    rows += [built("cpu", 8, 9000, compiled=True), built("cpu", 64, 0.1, "tensorflow")]
    (compared,) = crossover.against_cpu(rows)
    assert compared["beats_cpu_from"] == start and words in next(crossover.sentences(rows))


def test_unlike_batch_sizes_are_not_compared():
    (sentence,) = crossover.sentences([built("cpu", 4, 90), built("cuda:0", 64, 9)])
    assert "different batch sizes" in sentence


def test_a_slow_first_step_is_put_down_to_its_largest_part():
    def row(compile_s, input_s, step_s=0.5, autotune=True):
        first = FirstStep(0.3, compile_s, step_s, input_s, "feed_dict")
        return built("cuda:0", 64, 1000 * step_s, "tensorflow", first_step=first, autotune=autotune)

    tuned, untuned, starved, always_slow = (
        *(row(240, 0.01), row(0.2, 0.01, 0.7, autotune=False)),
        *(row(0.2, 9), row(2, 0.01, 30)),
    )
    found = rules.findings([tuned, untuned, starved, always_slow])
    assert [(each.code, each.row) for each in found] == [("slow-first-step", n) for n in (0, 2)]
    assert "240 s went to autotuning" in found[0].evidence and "later steps 700 ms" in found[0].fix
    assert "feed_dict is not to blame" in rules.verdict(tuned)
    assert "feed_dict is to blame" in rules.verdict(starved)
    assert "every later step repeats" in rules.verdict(always_slow)


def test_the_stored_result_gives_a_step():
    row = next(row for row in step_from.load(STORED).rows if row.framework == "torch")
    step_ms, origin = step_from.step_for(STORED, "char-rnn", (50,), 50, "torch", False)
    assert step_ms == row.total_ms and origin.startswith(f"measured on a CPU, {row.device_name}")


def test_a_step_comes_from_a_gpu_and_is_assumed_at_another_batch_size(tmp_path):
    rows = [built("cpu", 50, 1), built("cuda:0", 10, 4), built("cuda:0", 100, 20)]
    rows += [built("cuda:0", 100, 9, "tensorflow", compiled=True)]
    rows += [replace(rows[2], precision="float16", total_ms=2)]
    replace(step_from.load(STORED), rows=rows).save(path := tmp_path / "gpu.json")
    assert step_from.step_for(path, "char-rnn", (50,), 50, None, False) == (
        10,
        "assumed: scaled from 20 ms at batch 100, measured on K80 in PyTorch, from gpu.json",
    )
    assert step_from.step_for(path, "char-rnn", (50,), 100, None, True) == (
        9,
        "measured on K80 in TensorFlow with XLA, from gpu.json",
    )


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        (("fcn5", (784,), 8, None, False), "only for char-rnn"),
        (("char-rnn", (500,), 8, None, False), "inputs of 500, only on 50"),
        (("char-rnn", (50,), 8, "torch", True), "with XLA"),
    ],
)
def test_a_ceiling_of_something_else_is_refused(wanted, cause):
    with pytest.raises(fb.FeedbenchError, match=cause):
        step_from.step_for(STORED, *wanted)


def test_a_file_that_is_no_ceiling_is_refused(tmp_path):
    text, stored = STORED.read_text(), json.loads(STORED.read_text())
    timeless = [stored["rows"][0] | {"total_ms": 0}, *stored["rows"][1:]]
    contents = {
        "cut short": text[: len(text) // 2],
        "not a feedbench result": "[1]",
        "feedbench trace": (RESULTS / "schema-1-trace.json").read_text(),
        "newer": json.dumps(stored | {"schema": 99}),
        "it is damaged": json.dumps(stored | {"rows": [{}]}),
        "row 0 is impossible": json.dumps(stored | {"rows": timeless}),
    }
    with pytest.raises(fb.FeedbenchError, match="Check the path"):
        step_from.load(path := tmp_path / "file.json")
    for cause, written in contents.items():
        path.write_text(written)
        with pytest.raises(fb.FeedbenchError, match=cause):
            step_from.load(path)


@pytest.mark.parametrize(
    "framework", [pytest.param(n, marks=pytest.mark.gpu(1, n)) for n in ("tensorflow", "torch")]
)
@pytest.mark.parametrize(
    "options",
    [
        "--workload alexnet --layout nhwc,nchw --autotune on,off",
        "--workload char-rnn --compile off,on",
        "--workload resnet50 --precision float32,tf32,float16",
    ],
)
def test_each_switch_runs_on_the_gpu(framework, options, tmp_path):
    _, result = ran(tmp_path, f"{options} --framework {framework} --device cuda --batch-size 8")
    for row in result.rows:
        assert (row.reasons, row.device_name) == ([], result.machine["gpus"][0]["name"])
        assert (
            row.extra_memory_bytes > 0 and row.first_step.input_s and (row.layers or row.compiled)
        )
        assert row.first_loss == pytest.approx(result.rows[0].first_loss, rel=0.05)
        for layer in (each for each in row.layers if each.layer.startswith("Conv")):
            assert layer.convolution.forward and layer.convolution.backward, layer
    assert bool(result.autotuning) == ("char-rnn" not in options)


@pytest.mark.gpu(1, "torch")
def test_the_gpu_is_set_against_the_cpu(tmp_path):
    _, result = ran(tmp_path, "--framework torch --batch-size 1,256")
    assert [each["batch_size"] for each in result.against_cpu[0]["by_batch_size"]] == [1, 256]
