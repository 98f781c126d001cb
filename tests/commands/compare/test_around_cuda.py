"""All of the cuda path that can run with no GPU. The rest is in test_cuda.py."""

import json
import os
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pynvml
import pytest
from faults import wait_until
from outputs import SCHEMA_1, shown
from trace_files import call, gpu, write
from xplane_files import add_kernels_at_marks

import feedbench as fb
from feedbench.commands.compare import rules
from feedbench.commands.compare.candidate import Runs
from feedbench.commands.compare.jobs.side import Profiled, profiled
from feedbench.commands.compare.result import Row
from feedbench.commands.compare.rows import build
from feedbench.devices import loop
from feedbench.devices.ahead import placed_ahead
from feedbench.devices.loop import HostTimed
from feedbench.machine import gpu_watch, gpus
from feedbench.results import gates
from feedbench.timing.metrics import Measurement
from feedbench.traces.kernels import Breakdown

IDS = [[np.arange(4)]] * 3


def record_window(profiler, mark, folder):
    """Three steps, each of which waits 5 ms for its batch and then marks where a kernel ran."""

    def train(batches):
        with mark("model"):
            time.sleep(0.001)

    late = (time.sleep(0.005) or {} for _ in range(9))
    with profiler.recording(folder):
        marked = loop.marked(loop.eager_steps([late]), 3, profiler)
        loop.record(marked, HostTimed(train), lambda batches: 4)


def assert_two_steps_count(folder, digits):
    work = fb.workload("fcn5", digits)
    window = profiled(folder, IDS, work)
    assert (window.steps, window.load, window.gpus[0].compute_us) == (2, 8, pytest.approx(20))
    assert window.gpus[0].loader_us >= 2 * 5000
    with pytest.raises(fb.FeedbenchError, match="does not hold 4 steps"):
        profiled(folder, IDS + IDS[:1], work)


def test_pytorchs_window_is_read_step_by_step(tmp_path, digits):
    import torch

    from feedbench.devices import with_torch

    record_window(with_torch.TorchProfiler(), torch.profiler.record_function, tmp_path)
    with pytest.raises(fb.FeedbenchError, match="no kernel was recorded"):
        profiled(tmp_path, IDS, fb.workload("fcn5", digits))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    for link, at in enumerate([each["ts"] for each in events if each["name"] == "model"]):
        events += [call(at, at + 1, link), gpu(at + 2, at + 12, link=link)]
    write(tmp_path / "trace.json", events)
    assert_two_steps_count(tmp_path, digits)
    write(tmp_path / "trace.json", [*events, gpu(at, at + 1, "Memset", "gpu_memset", device=1)])
    assert_two_steps_count(tmp_path, digits)  # a GPU with only copies is not one of the replicas
    lossy = {"traceEvents": events, "WARNING": ["Exceeded max GPU buffer count"]}
    (tmp_path / "trace.json").write_text(json.dumps(lossy))
    with pytest.raises(fb.FeedbenchError, match="lost some of the GPU's events"):
        profiled(tmp_path, IDS, fb.workload("fcn5", digits))


def test_tensorflows_window_is_read_step_by_step(xplane, tmp_path, digits):
    import tensorflow as tf

    from feedbench.devices import with_tensorflow

    profiler = with_tensorflow.TensorFlowProfiler(uses_session=False)
    record_window(profiler, tf.profiler.experimental.Trace, tmp_path)
    add_kernels_at_marks(xplane, tmp_path)
    assert_two_steps_count(tmp_path, digits)


def window(compute_us, load):
    return Profiled([Breakdown(9e4, compute_us, 0, 0, 0, 0, 0, 0, 0, 0)], steps=10, load=load)


TIMED = Measurement(0, 0.3, 0.2, 0.05, 0.05, 0.2, 0, 0, 0, 0, steps=100, wall_s=2.0)


def test_kernel_time_is_scaled_by_load_and_set_against_the_timed_wall():
    # 0.1 ms of kernels for each unit of load, and 10,000 units in 2 s.
    measured = build.by_kernels(TIMED, 10_000, [window(5e4, 400), window(3e4, 400)])
    assert (measured.idle_fraction, measured.other_idle_fraction) == pytest.approx((0.5, 0.25))
    assert build.by_kernels(TIMED, 10_000, [window(9e4, 400)]).idle_fraction == 0.3


SAMPLES = gpu_watch.GpuSamples([0.9, 0.8], [1400], [800], ["power cap"], [0, 1])


def on_cuda(name, wall_s, compute_us):
    """A row whose steps fill 1.4 s, with the window in which its kernels took `compute_us`."""
    timed = replace(TIMED, wall_s=wall_s, samples_per_s=1 / wall_s, idle_fraction=1 - 1.4 / wall_s)
    repeats = [SimpleNamespace(measurement=timed, load=10_000, gpu_samples=[SAMPLES])]
    runs = Runs(repeats, profiled=[window(compute_us, 400)] if compute_us else [])
    row = Row(name, 1, "torch", "ok", idle_method="events", ceiling_share=1.4 / wall_s)
    build._add_measurements(row, [timed])
    build._add_gpus(row, runs)
    return row, runs


def test_a_cuda_report_keeps_each_quantity_under_its_own_name():
    timed = [on_cuda("dali", 2.0, 4e4), on_cuda("synthetic", 1.4, 4.1e4)]
    assert build._add_kernels(timed) == []
    result = fb.Result.load(SCHEMA_1)
    result.device |= {"kind": "cuda", "step_ms": None, "step_origin": None, "in_flight": 1}
    result.rows, result.findings = [row for row, _ in timed], []
    assert {row.idle_method for row in result.rows} == {"kernels"}
    assert result.rows[0].idle_fraction == pytest.approx(0.5)
    text = " ".join(shown(result, verbose=True).split())
    assert "4.00 0.00 0.00 0.00 0.00 30.0 85 1,400" in text
    for words in ("throttled by power cap", "also ran 1 other program"):
        assert words in text and words in " ".join(str(result).split())


@pytest.mark.parametrize(
    ("own_us", "ceilings_us", "problem"),
    [
        (2e4, 4e4, "dali idles 75% by its kernels, and 50% by its wall time"),
        (5e4, 4e4, "dali idles 38% by its kernels, and 50% by its wall time"),
        (8e4, 8e4, "dali has kernels for 100% of the time, in steps that fill 70%"),
        (None, 4e4, "dali has no whole profile"),
        (4e4, None, "synthetic torch has no whole profile"),
    ],
)
def test_kernels_that_disagree_with_wall_time_are_used_for_no_row(own_us, ceilings_us, problem):
    timed = [on_cuda("dali", 2.0, own_us), on_cuda("synthetic", 1.4, ceilings_us)]
    problems = build._add_kernels(timed)
    assert problems[0] == problem
    assert [(row.idle_method, row.idle_fraction) for row, _ in timed] == [
        ("events", pytest.approx(0.3)),
        ("events", 0),
    ]
    (warning,) = rules.kernel_warnings(problems)
    assert problem in warning and "ranked by wall time alone" in warning
    result = fb.Result.load(SCHEMA_1)
    result.rows, result.run["kernel_problems"] = [row for row, _ in timed], problems
    assert gates.of_rows(result, 0.9).has_tripped


def test_a_run_shorter_than_the_period_is_still_sampled(three_gpus, monkeypatch):
    monkeypatch.setattr(gpu_watch, "_PERIOD_S", 600)
    monkeypatch.setattr(gpu_watch.GpuSamples, "take", lambda own, gpu: own.utilisation.append(gpu))
    with gpu_watch.watching([2], lambda: True) as samples:
        pass
    assert samples[0].utilisation == [2]


def test_the_thread_that_pins_batches_leaves_the_cores_to_the_loader(monkeypatch):
    import torch

    from feedbench.devices.with_torch import SideStream

    chosen = []
    for name in ("Stream", "default_stream", "set_device"):
        monkeypatch.setattr(torch.cuda, name, chosen.append)
    monkeypatch.setattr(SideStream, "copied", lambda *_: torch.get_num_threads())
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert list(placed_ahead([{}], SideStream("cuda:3").copied_ahead)) == [1]
        assert torch.get_num_threads() == 2 and chosen == ["cuda:3"] * 3
    finally:
        torch.set_num_threads(before)


def test_nvml_is_sampled_only_while_steps_are_timed(three_gpus, monkeypatch):
    asked = []
    answers = {
        "UtilizationRates": lambda gpu: asked.append(gpu) or SimpleNamespace(gpu=40 + gpu),
        "CurrentClocksThrottleReasons": lambda gpu: 0x1 | 0x4 | 0x20,
        "ComputeRunningProcesses": lambda gpu: ["this", "another"],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answer)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    monkeypatch.setattr(gpu_watch, "_PERIOD_S", 0.001)
    is_timed = iter([False, True, False, True])
    with gpu_watch.watching([1], lambda: next(is_timed, False)) as samples:
        wait_until(lambda: len(asked) == 2)
    assert len(samples[0].utilisation) == 2
    assert gpu_watch.summary(samples) == {
        "utilisation": 0.42,
        "sm_clock_mhz": 1001,
        "lowest_sm_clock_mhz": 1001,
        "memory_clock_mhz": 1002,
        "throttled_by": ["power cap", "temperature"],
        "other_processes": 1,
    }


@pytest.mark.parametrize(("visible", "card"), [(None, "card 1"), ("0,GPU-2a", "card 2")])
def test_a_worker_can_keep_only_its_own_gpu(three_gpus, monkeypatch, visible, card):
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    gpus.hide_all_but(1)
    assert [each["name"] for each in gpus.visible_gpus()] == [card]
