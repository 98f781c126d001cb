"""`feedbench tune` on shards that are streamed, from a disk and from object storage."""

import pytest
from columnar_files import parquet_images
from shards import write_tars
from small import AMPLE_S, slim

import feedbench as fb
from feedbench.commands.tune import trials
from feedbench.commands.tune.search import Goal, Performance, Search, Setting
from feedbench.workloads.workload import resized


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(trials, "SHORTEST_TRIAL_S", 0.01)
    monkeypatch.setattr(trials, "SHORTEST_PROBE_S", 0.001)


@pytest.mark.parametrize(("a_thread", "fed", "fewest"), [(60, True, 8), (12, False, 2)])
def test_requests_are_halved_once_the_threads_are_chosen(a_thread, fed, fewest):
    runs = []

    def measure(setting, kind):
        runs.append(setting)
        rate = min(a_thread * setting.parallel, 15 * setting.requests)
        rate = rate if kind == "probe" else min(rate, 100)
        return Performance(steps_per_s=rate, idle_fraction=1 - rate / 100)

    space = [Setting(0, n, False, 1, 1, "fast", {"threads": n}).with_requests(32) for n in (1, 2)]
    search = Search(space, Goal(0.01, 0.05, 1, 8, 1), measure)
    search.run()
    chosen = search.best()[0]
    assert chosen.label == f"fast:threads=2:requests={fewest}"
    assert (search.confirmed == chosen) == fed
    assert runs[-1] == chosen.with_requests(fewest // 2)
    assert {each.requests for each in runs if each.parallel == 1} == {32}


@pytest.mark.usefixtures("warm_servers")
def test_a_slow_server_needs_several_requests_and_the_code_has_them(s3, tmp_path):
    work = slim(fb.workload("alexnet", s3.upload(write_tars(tmp_path, 32, 4), "tuned"), 1))
    s3.set(delay_ms=160)  # so a request gives 25 samples a second, of the 100 that could be used
    pipeline, limits = "fast:threads=1:prefetch=2", {"max_idle": 0.3, "budget_s": AMPLE_S}
    tuning = fb.tune(work, pipeline, step_ms=10, cache=False, **limits)
    requests = tuning.choice.settings["requests"]
    assert requests > 1, str(tuning)
    assert tuning.trials[-1].pipeline == f"{pipeline}:requests={requests // 2}"
    for trial in tuning.trials:  # none is flattered by what was read during its warm-up
        assert trial.samples_per_s <= 1.25 * 25 * int(trial.pipeline.rpartition("=")[2])
    assert f"requests={requests})" in tuning.choice.code
    exec(tuning.choice.code, pasted := {"work": work})
    assert len(next(iter(pasted["batches"]))["id"]) == 1


@pytest.mark.usefixtures("warm_servers")
def test_parquet_has_its_whole_buffer_counted_and_its_reading_timed(tmp_path):
    parquet_images(tmp_path, shards=1, rows=16, group=8, side=128)
    work = resized(slim(fb.workload("alexnet", tmp_path, 1)), 400_000)
    pipeline = "fast:threads=1:prefetch=1"
    tuning = fb.tune(work, pipeline, step_ms=1e-4, max_idle=1e-9, cache=False, budget_s=AMPLE_S)
    assert "requests" not in tuning.choice.settings
    assert tuning.choice.peak_memory_bytes > 512e6
    assert list(tuning.stages.ms_per_sample) == ["read", "decode", "augment", "collate"]
