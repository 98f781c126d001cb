"""`feedbench compare` as users run it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from outputs import shown
from paths import RESULTS
from reference_checks import FOR_ANY_DATA
from small import AMPLE_S, BUILDERS, SLIM_FCN5, slim
from typer.testing import CliRunner

import feedbench as fb
from feedbench.cli import app
from feedbench.commands.compare import plan
from feedbench.commands.compare.plan import SHORTEST_REPEAT_S

pytestmark = pytest.mark.usefixtures("warm_servers")

QUICK = ["--repeats", "1", "--epochs", "1", "--budget", str(AMPLE_S)]


def compare(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)])


@pytest.fixture(scope="module")
def every_pipeline(digits, tmp_path_factory):
    saved = tmp_path_factory.mktemp("result") / "result.json"
    options = ["--batch-size", 16, "--gpus", 2, "--step-ms", 2, "--repeats", 1, "--epochs", 2]
    ran = compare("--data", digits, *options, "--budget", AMPLE_S, "--json", saved)
    assert ran.exit_code == 0, ran.output
    return ran, saved


def test_every_pipeline_is_equivalent_and_measured(every_pipeline):
    stored = json.loads(every_pipeline[1].read_text())
    assert (stored["schema"], stored["device"]["kind"]) == (1, "emulated")
    names = [*FOR_ANY_DATA, "synthetic", "synthetic"]
    assert [(r["pipeline"], r["gpus"]) for r in stored["rows"]] == [
        (name, gpus) for gpus in (1, 2) for name in names
    ]
    rates = {(r["pipeline"], r["framework"], r["gpus"]): r["samples_per_s"] for r in stored["rows"]}
    for row in stored["rows"]:
        name, framework, gpus, rate = (
            row[k] for k in ("pipeline", "framework", "gpus", "samples_per_s")
        )
        assert (row["status"], row["idle_method"]) == ("ok", "emulated")
        assert [repeat["steps"] for repeat in row["repeats"]] == [40]
        assert rate == pytest.approx((1 - row["idle_fraction"]) * gpus * 16 / 0.002)
        assert row["scaling_efficiency"] == pytest.approx(rate / gpus / rates[name, framework, 1])
        assert row["ceiling_share"] == pytest.approx(rate / rates["synthetic", framework, gpus])
        assert row["first_step_s"] >= 0.002 and row["peak_memory_bytes"] > 50e6
        cached = gpus * 20 * 16 * (784 + 8) if name in ("datasets_memory", "datasets_disk") else 0
        assert row["cache_bytes_by_epoch"][1:] == pytest.approx([cached] * 2, rel=0.01)
    losses = [row["check_loss"] for row in stored["rows"] if row["pipeline"] != "synthetic"]
    assert losses == pytest.approx([losses[0]] * len(losses), rel=1e-4)


def test_the_report_is_short_labelled_and_sorted_by_speed(every_pipeline):
    ran, saved = every_pipeline
    lines, result = ran.stdout.splitlines(), fb.Result.load(saved)
    assert ran.stdout.startswith("EMULATED GPUs") and max(map(len, lines)) <= 100
    for words in ("2 ms wait (set by the user)", "datasets (tf.data)", "2 emulated GPUs"):
        assert words in " ".join(ran.stdout.split())
    (rule,) = [number for number, line in enumerate(lines) if line.startswith("───")]
    rows = [row for row in result.rows if row.gpus == 2 and row.pipeline != "synthetic"]
    rows.sort(key=lambda row: -row.samples_per_s)
    for line, row in zip(lines[rule + 3 :], rows, strict=False):
        assert line.split()[0] == row.pipeline
        assert line.endswith("keeps up") != bool(row.input_bound or row.straggler)
    assert ran.stdout == f"{result}\n"


def test_the_verbose_report_has_the_rest(every_pipeline):
    result = fb.Result.load(every_pipeline[1])
    text = shown(result, verbose=True)
    assert max(map(len, text.splitlines())) <= 100
    assert len(re.findall(r"^fast_cached  +[12] ", text, re.M)) == 3
    for words in ("the data, repeated", "dali: CPU operators", "lost to", "p99"):
        assert words in " ".join(text.split())
    assert [row.pipeline for row in result.rows if row.cached and row.gpus == 1] == [
        "datasets_memory",
        "datasets_disk",
    ]


def test_a_repeat_times_a_second_even_if_the_pipeline_was_slower_at_first(
    digits, tmp_path, monkeypatch
):
    monkeypatch.setattr(plan, "SHORTEST_REPEAT_S", SHORTEST_REPEAT_S)  # which warm.py shortens
    (file := tmp_path / "own.py").write_text(
        "import time, feedbench as fb\n"
        "def build(work, **keywords):\n"
        "    for number, batch in enumerate(fb.pipelines.fast(work, **keywords)):\n"
        "        time.sleep(0.02 * (number < 24))\n"
        "        yield batch\n"
    )
    options = ["--data", digits, "--batch-size", 8, "--step-ms", 2, "--repeats", 1, "--verbose"]
    options += ["--workload", SLIM_FCN5]
    ran = compare("--pipelines", f"{file}:build,fast", *options, "--json", tmp_path / "r.json")
    assert ran.exit_code == 0 and "p99" in ran.stdout
    rows = fb.Result.load(tmp_path / "r.json").rows
    assert [[each["wall_s"] >= 1 for each in row.repeats] for row in rows] == [[True]] * 3


def test_a_cache_that_checks_its_samples_once_is_not_timed_doing_so(clips):
    work = slim(fb.workload("speech", clips, 2))
    options = {"step_ms": 0, "repeats": 1, "epochs": 1, "budget_s": AMPLE_S}
    rows = fb.compare(work, ["fast_cached", "fast"], **options).rows
    assert [(len(r.cache_bytes_by_epoch), r.repeats[0]["steps"]) for r in rows] == [
        (3, 25),
        (2, 25),
    ]


def test_pipelines_take_turns(digits, tmp_path):
    options = ["--workload", SLIM_FCN5, "--data", digits, "--batch-size", 16, "--gpus", 2]
    options += ["--step-ms", 1, "--repeats", 2, "--epochs", 1, "--json", tmp_path / "r.json"]
    ran = compare("--pipelines", "dataloader,fast", *options)
    order = [line.split(": ")[1] for line in ran.stderr.splitlines() if "Repeat" in line]
    assert len(order) == 12 and order[:6] == order[6:]
    rows = fb.Result.load(tmp_path / "r.json").rows
    assert [[each["steps"] for each in row.repeats] for row in rows] == [[20, 20]] * 6
    assert max(map(len, ran.stdout.splitlines())) <= 100 and "±" in ran.stdout


def test_framework_noise_goes_to_the_log(digits):
    options = ["--data", digits, "--batch-size", "8", "--step-ms", "0", "--no-tile", *QUICK]
    ran = subprocess.run(
        [
            sys.executable,
            "-m",
            "feedbench",
            "compare",
            "--verbose",
            "--pipelines",
            "queue",
            *options,
        ],
        capture_output=True,
        text=True,
        check=True,
    )
    *progress, _, _, log = ran.stderr.splitlines()
    assert all(line.startswith("[") for line in progress)
    assert ".cc:" in Path(log.removeprefix("Framework output: ")).read_text()
    assert "200 samples in 25 steps" in ran.stdout and "Flat out" in ran.stdout


def test_image_pipelines_agree_and_count_their_fallback(odd_photos):
    work = slim(fb.workload("alexnet", odd_photos, batch_size=1))
    result = fb.compare(work, ["datasets", "dali"], step_ms=1, repeats=1, epochs=1)
    assert [(row.status, row.reference_decoded_files) for row in result.rows[:2]] == [("ok", 7)] * 2
    assert result.rows[0].check_loss == pytest.approx(result.rows[1].check_loss, rel=1e-3)


def test_training_on_the_cpu(digits):
    work = slim(fb.workload("fcn5", digits, batch_size=32))
    names = ["queue", "dataloader"]
    options = {"device": "cpu", "tile": False, "repeats": 1, "epochs": 1, "xla": True}
    result = fb.compare(work, names, gpus=2, **options)
    assert {(row.status, row.idle_method) for row in result.rows} == {("ok", "host")}
    assert "Compiled cluster using XLA" in Path(result.run["log"]).read_text().split("Repeat")[1]
    assert all(0 < row.idle_fraction < 1 for row in result.rows)
    assert "TensorFlow on 2 CPU replicas" in result.conclusion
    assert "PyTorch on 2 CPU replicas" in result.conclusion
    for row in result.rows[len(result.rows) // 2 :]:
        assert row.scaling_loss["exchange"] >= 0 and row.most_gpus_fed is None
        assert row.scaling_efficiency + sum(row.scaling_loss.values()) == pytest.approx(1)


def test_a_saved_ceiling_sets_the_emulated_step(tmp_path):
    ceiling = RESULTS / "schema-1-ceiling.json"
    rows = json.loads(ceiling.read_text())["rows"]
    row = next(each for each in rows if each["framework"] == "torch")
    (text := tmp_path / "text.txt").write_text("Is the GPU waiting for data?\n" * 200)
    options = ["--data", text, "--pipelines", "dali", "--framework", "torch", "--no-tile", *QUICK]
    ran = compare(*options, "--step-from", ceiling, "--json", tmp_path / "result.json")
    assert ran.exit_code == 0, ran.output
    device = fb.Result.load(tmp_path / "result.json").device
    assert (device["kind"], device["step_ms"]) == ("emulated", row["total_ms"])
    assert row["device_name"] in device["step_origin"]
    for more, cause in [(["--step-ms", 3], "not both"), (["--device", "cpu"], "real model sets")]:
        assert cause in compare(*options, "--step-from", ceiling, *more).stderr
    assert "this run has PyTorch's" in compare(*options, "--xla").stderr


def test_a_different_row_gives_exit_status_1(digits):
    wrong = f"{BUILDERS}:shifts_labels"
    ran = compare("--pipelines", wrong, "--data", digits, "--batch-size", 8, *QUICK)
    assert ran.exit_code == 1
    assert "different" in ran.stdout and "There is no winner" in ran.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--pipelines", "feeddict"], "Did you mean 'feed_dict'?"),
        (["--pipelines", "dataloader:worker=2"], "Did you mean 'workers'?"),
        (["--pipelines", "dataloader:workers=two"], "workers must be a whole number"),
        (["--pipelines", "dataloader:workers"], "as in dataloader:workers=2"),
        (["--pipelines", "datasets_disk:directory=/no/such"], "a folder that exists"),
        (["--pipelines", ","], "Name at least one pipeline"),
        (["--pipelines", "absent.py:build"], "Cannot open absent.py"),
        (["--pipelines", BUILDERS], "Name the builder"),
        (["--pipelines", f"{BUILDERS}:corect"], "Did you mean 'correct'?"),
        (["--pipelines", f"{BUILDERS}:takes_too_little"], "cannot be called as a builder"),
        (["--workload", "AlexNett"], "Did you mean 'alexnet'?"),
        (["--device", "emulate"], "Did you mean 'emulated'?"),
        (["--device", "cuda", "--gpus", "64"], "use --device emulated"),
        (["--device", "cpu", "--step-ms", "5"], "Drop --step-ms"),
        (["--data", "no/such"], "Cannot open the data at no/such"),
        (["--gpus", "four"], "--gpus takes counts"),
        (["--gpus", "0"], "at least 1, not 0"),
        (["--batch-size", "-1"], "at least 1, not -1"),
        (["--batch-size", "70000", "--no-tile"], "too few for a batch"),
        (["--step-ms", "nan"], "not nan"),
        (["--repeats", "0"], "repeats must be"),
        (["--global-batch", "10", "--gpus", "2,3"], "by 3 GPUs. Use a multiple of 6"),
        (["--global-batch", "8", "--batch-size", "8"], "not both"),
        (["--framework", "pytorch"], "Did you mean 'torch'?"),
        (["--torch-python", "no/such"], "no such program"),
        (["--multi-worker"], "TF_CONFIG, which is not set"),
        (["--budget", "0"], "above 0"),
        (["--json", "no/such/result.json"], "Cannot write no/such/result.json"),
    ],
)
def test_bad_usage_names_the_cause(arguments, message):
    ran = compare(*arguments)
    assert ran.exit_code == 2
    assert message in ran.stderr
