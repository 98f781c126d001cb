"""`feedbench diff`."""

import statistics
from dataclasses import replace

import numpy as np
import pytest
from paths import RESULTS
from typer.testing import CliRunner

import feedbench as fb
from feedbench.cli import app
from feedbench.commands.compare.result import Row
from feedbench.report.finding import Finding
from feedbench.report.result import BaseResult
from feedbench.results.diff import verdict
from feedbench.timing.significance import students_t

SAMPLE = fb.Result.load(RESULTS / "schema-1.json")


def run(**rates):
    def row(name, each):
        repeats = [{"samples_per_s": rate} for rate in each]
        return Row(name, 1, None, "ok", samples_per_s=statistics.fmean(each), repeats=repeats)

    return replace(SAMPLE, rows=[row(*each) for each in rates.items()], findings=[])


@pytest.fixture
def diff(tmp_path):
    def ran(old, new, *options):
        old.save(tmp_path / "old.json")
        new.save(tmp_path / "new.json")
        paths = [str(tmp_path / name) for name in ("old.json", "new.json")]
        done = CliRunner().invoke(app, ["diff", *paths, *options])
        return done.exit_code, " ".join(done.output.split())

    return ran


def test_a_file_is_compared_though_its_own_page_cannot_be_made(diff):
    result = BaseResult.load(RESULTS / "schema-1-profile.json")
    result.ranks[0]["timeline"] = {"steps": []}
    status, text = diff(result, result)
    assert (status, "No speed changed" in text) == (0, True)


def test_students_t_matches_its_table():
    asked = [(1, 0.05), (4, 0.05), (10, 0.05), (4, 0.01), (2, 0.001), (120, 0.05)]
    published = [12.706, 2.776, 2.228, 4.604, 31.599, 1.980]
    assert [students_t(*each) for each in asked] == pytest.approx(published, rel=1e-3)


@pytest.mark.parametrize(
    ("rows", "spread", "repeats"),
    [(1, 0.02, 3), (1, 0.1, 3), (9, 0.02, 3), (9, 0.1, 3), (1, 0.1, 1)],
)
def test_chance_alone_trips_the_gate_less_than_once_in_20(rows, spread, repeats):
    random = np.random.default_rng(0)

    def noisy(count):
        return run(**{f"p{n}": random.normal(1, spread, count).tolist() for n in range(rows)})

    assert sum(verdict.of(noisy(3), noisy(repeats), 0).has_tripped for _ in range(200)) <= 10


@pytest.mark.parametrize(("limit", "status"), [("10%", 1), ("0.1", 1), ("20%", 0), (None, 0)])
def test_a_slowdown_is_named_and_trips_the_gate_past_its_limit(diff, limit, status):
    old = run(a=[99, 100, 101], b=[99, 100, 101], c=[99, 100, 101])
    new = run(a=[84, 85, 86], b=[101, 102, 103], c=[119, 120, 121])
    code, said = diff(old, new, *(["--max-regression", limit] if limit else []))
    assert code == status
    assert "Slower: a on 1 (-15.0%). Faster: c on 1 (+20.0%). The speed of 1 other is the" in said
    assert "EMULATED" in said and "Warning" not in said


def test_a_drop_inside_the_noise_passes_and_says_so(diff):
    code, said = diff(run(a=[80, 100, 120]), run(a=[65, 85, 105]), "--max-regression", "5%")
    assert (code, "only because noise could explain a on 1 (-15.0%)" in said) == (0, True)


def test_no_noise_excuses_a_halving(diff):
    assert diff(run(a=[50, 150]), run(a=[25, 75]), "--max-regression", "10%")[0] == 1


def test_a_tuning_that_only_ran_flat_out_is_not_set_against_a_fed_one(diff):
    old, new = (BaseResult.load(RESULTS / "schema-1-tune.json") for _ in range(2))
    old.choice.idle_fraction, old.choice.samples_per_s, old.run["stopped_by"] = None, 1e6, "budget"
    said = diff(old, new)[1]
    assert "No speed is in both runs" in said and "The old search was cut short" in said


def test_single_repeats_assume_some_noise(diff):
    assert diff(run(a=[100]), run(a=[93]), "--max-regression", "0")[0] == 0
    code, said = diff(run(a=[100]), run(a=[85]), "--max-regression", "0")
    assert (code, "at least 10% is assumed" in said) == (1, True)


@pytest.mark.parametrize("status", ["failed", "different", "skipped"])
def test_a_row_that_is_no_longer_ok_trips_the_gate(diff, status):
    old, new = run(a=[100], b=[100]), run(a=[100], b=[200])
    new.rows[1].status = status
    code, said = diff(old, new, "--max-regression", "50%")
    assert (code, f"failed: b on 1 (now {status})" in said) == (1, True)
    assert diff(new, old, "--max-regression", "10%")[0] == 0


def test_a_gate_with_nothing_to_judge_fails(diff):
    code, said = diff(run(a=[100]), run(b=[100]), "--max-regression", "5%")
    assert (code, "nothing to judge" in said, "only in old" in said) == (1, True, True)


def test_a_row_that_has_vanished_trips_the_gate_and_a_new_one_does_not(diff):
    both, one, untimed = run(a=[100], b=[100]), run(a=[100]), run(a=[100], b=[100])
    untimed.rows[1].samples_per_s = None
    for new in (one, untimed):
        code, said = diff(both, new, "--max-regression", "10%")
        assert (code, "the new run lacks b on 1" in said) == (1, True)
    assert diff(one, both, "--max-regression", "10%")[0] == 0


def test_rows_that_differ_only_in_a_secret_are_each_judged(diff):
    old, new = (run(**{"b.py:b:token=A": [rate], "b.py:b:token=B": [100]}) for rate in (100, 50))
    assert diff(old, new, "--max-regression", "10%")[0] == 1


WEIGHED = replace(SAMPLE, workload=SAMPLE.workload | {"stored_bytes": 10**6, "input_shape": [784]})


@pytest.mark.parametrize(
    ("part", "change", "status"),
    [
        ("workload", {"name": "alexnet"}, 1),
        ("workload", {"samples": 50_000}, 1),
        ("workload", {"batch_size": 8}, 1),
        ("workload", {"input_shape": [3072]}, 1),
        ("workload", {"stored_bytes": 10**6 - 1}, 1),
        ("device", {"step_ms": 0.5}, 1),
        ("device", {"kind": "cpu", "step_ms": None}, 1),
        ("run", {"hands_over_in_step": True}, 1),
        ("workload", {"data": "/builds/7/digits"}, 0),
        ("machine", {"cpu": "another"}, 0),
    ],
)
def test_the_gate_passes_only_for_the_same_work(diff, part, change, status):
    new = replace(WEIGHED, **{part: getattr(WEIGHED, part) | change})
    code, said = diff(WEIGHED, new, "--max-regression", "10%")
    assert (code, "failed: the work differs" in said) == (status, bool(status))


@pytest.mark.parametrize(("size", "status"), [(1.1e6, 0), (2e6, 1)])
def test_a_size_that_was_scaled_from_another_subset_is_only_an_estimate(diff, size, status):
    epochs = [epoch | {"samples": 640} for epoch in WEIGHED.epochs]
    new = replace(WEIGHED, workload=WEIGHED.workload | {"stored_bytes": size}, epochs=epochs)
    assert diff(WEIGHED, new, "--max-regression", "10%")[0] == status


@pytest.mark.parametrize(
    ("script", "batch_size", "status"),
    [
        ("/b/env/bin/python /b/train.py --data=/b/photos/ --token B", 32, 0),
        ("python ./train.py --data=photos --token A", 32, 0),
        ("python /b/train.py --data=/a/photos --token A", 32, 0),
        ("python mnist/train.py --data=/a/photos --token A", 32, 1),
        ("python /a/train.py --data=/a/small/photos --token A", 32, 1),
        ("python /a/other.py --data=/a/photos --token A", 32, 1),
        ("python /a/train.py --data=/a/digits --token A", 32, 1),
        ("python /a/train.py --data=/a/photos --token A", 8, 1),
    ],
)
def test_a_scripts_work_is_its_command_and_its_loader(diff, script, batch_size, status):
    old, new = (BaseResult.load(RESULTS / "schema-1-profile.json") for _ in range(2))
    old.script = ["python", "/a/train.py", "--data=/a/photos", "--token", "A"]
    new.script = script.split()
    old.ranks[0]["loaders"][0]["batch_size"] = 32
    new.ranks[0]["loaders"][0]["batch_size"] = batch_size
    assert diff(old, new, "--max-regression", "10%")[0] == status


def test_a_gpu_that_only_copies_is_not_compared(diff):
    old, new = (BaseResult.load(RESULTS / "schema-1-trace.json") for _ in range(2))
    unchanged = diff(old, new)
    new.gpus.append(new.gpus[0] | {"device": 7, "kernels": [], "idle_fraction": 1.0})
    assert diff(old, new) == unchanged


def test_a_trace_of_other_kernels_is_other_work(diff):
    old, new = (BaseResult.load(RESULTS / "schema-1-trace.json") for _ in range(2))
    new.kernels = [each | {"name": f"other {each['name']}"} for each in new.kernels]
    code, said = diff(old, new, "--max-regression", "10%")
    assert (code, "other kernels" in said) == (1, True)


def test_a_slower_ceiling_is_a_warning_and_no_regression(diff):
    old, new = run(a=[100], synthetic=[200]), run(a=[100], synthetic=[100])
    code, said = diff(old, new, "--max-regression", "5%")
    assert (code, "the step itself changed" in said) == (0, True)


@pytest.mark.parametrize(
    ("part", "change", "warning"),
    [
        ("machine", {"usable_cores": 64}, "machine differs"),
        ("device", {"kind": "cpu", "step_ms": None}, "kind was emulated, is cpu"),
        ("device", {"step_ms": 3}, " ms, is 3 ms"),
        ("workload", {"batch_size": 8}, "batch size was 64, is 8"),
        ("workload", {"data": "[/bold]"}, "is [/bold]"),
        ("run", {"host_was_busy": True}, "took cores from the new run"),
        ("run", {"finished": False}, "The new run did not finish"),
    ],
)
def test_unlike_runs_earn_a_warning(diff, part, change, warning):
    code, said = diff(SAMPLE, replace(SAMPLE, **{part: getattr(SAMPLE, part) | change}))
    assert (code, warning in said) == (0, True)


def test_other_changes_are_noted(diff):
    first = replace(SAMPLE.rows[0], idle_fraction=0.9, peak_memory_bytes=3 * 10**9, first_step_s=9)
    found = Finding("straggler", "", "", pipeline=first.pipeline, gpus=1)
    new = replace(SAMPLE, rows=[first, *SAMPLE.rows[1:]], findings=[*SAMPLE.findings, found])
    said = diff(SAMPLE, new, "--format", "md")[1]
    assert (
        "feed_dict on 1: idle went from 40.7% to 90.0%; the first step went from 0.08 to 9.00 s; "
        "peak memory went from 739 MB to 3 GB; new finding: straggler."
    ) in said


def slowed(result):
    match result.command:
        case "profile":
            result.ranks[0]["loop_s"] *= 2
        case "trace":
            for step in result.gpus[0]["steps"]:
                step["span_us"] *= 2
        case "tune":
            result.choice.samples_per_s /= 2
        case _:
            result.rows[0].samples_per_s /= 2
    return result


@pytest.mark.parametrize("kind", ["cache", "ceiling", "profile", "trace", "tune"])
def test_every_timed_kind_has_a_diff(diff, kind):
    old, new = (BaseResult.load(RESULTS / f"schema-1-{kind}.json") for _ in range(2))
    code, said = diff(old, new, "--max-regression", "0")
    assert (code, "No speed changed" in said, "Warning" in said) == (0, True, False)
    code, said = diff(old, slowed(new), "--max-regression", "10%")
    assert (code, "-50.0%" in said) == (1, True)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("trace", [], "Give two from one command"),
        ("data-info", [], "times nothing"),
        ("cache", [], "Give two from one command"),
        ("cache", ["--max-regression", "10"], "as 10% or 0.1, not '10'"),
        ("cache", ["--max-regression", "nan"], "as 10% or 0.1"),
    ],
)
def test_bad_usage_gets_a_message(diff, kind, options, message):
    code, said = diff(SAMPLE, BaseResult.load(RESULTS / f"schema-1-{kind}.json"), *options)
    assert (code, message in said) == (2, True)
