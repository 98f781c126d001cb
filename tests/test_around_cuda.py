"""All of the cuda path that can run with no GPU. The rest is in test_cuda.py."""

import json
import os
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pynvml
import pytest
from faults import wait_until
from test_machine import three_gpus  # noqa: F401
from test_report import SCHEMA_1
from test_trace_frameworks import add_kernels_at_marks, xplane  # noqa: F401
from trace_files import call, gpu, write

import feedbench as fb
from feedbench.analysis.kernels import Breakdown
from feedbench.analysis.metrics import Measurement
from feedbench.devices import loop, profilers
from feedbench.devices.ahead import placed_ahead
from feedbench.devices.handover import HandedOver, Handover
from feedbench.devices.host_timed import HostTimed
from feedbench.machine import gpu_watch, gpus
from feedbench.runner import kernel_rows, rows
from feedbench.runner.candidate import Runs
from feedbench.runner.side_jobs import Profiled, profiled

IDS = [[np.arange(4)]] * 3


def record_window(profiler, mark, folder):
    """Three steps, each of which waits 5 ms for its batch and then marks where a kernel ran."""

    def train(batches):
        with mark("model"):
            time.sleep(0.001)

    late = (time.sleep(0.005) or {} for _ in range(9))
    with profiler.recording(folder):
        marked = profilers.marked(loop.eager_steps([late]), 3, profiler)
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

    record_window(profilers.OfTorch(), torch.profiler.record_function, tmp_path)
    with pytest.raises(fb.FeedbenchError, match="no kernel was recorded"):
        profiled(tmp_path, IDS, fb.workload("fcn5", digits))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    for link, at in enumerate([each["ts"] for each in events if each["name"] == "model"]):
        events += [call(at, at + 1, link), gpu(at + 2, at + 12, link=link)]
    write(tmp_path / "trace.json", events)
    assert_two_steps_count(tmp_path, digits)


def test_tensorflows_window_is_read_step_by_step(xplane, tmp_path, digits):  # noqa: F811
    import tensorflow as tf

    profiler = profilers.OfTensorFlow(uses_session=False)
    record_window(profiler, tf.profiler.experimental.Trace, tmp_path)
    add_kernels_at_marks(xplane, tmp_path)
    assert_two_steps_count(tmp_path, digits)


def window(compute_us, load):
    return Profiled([Breakdown(9e4, compute_us, 0, 0, 0, 0, 0, 0, 0, 0)], steps=10, load=load)


TIMED = Measurement(0, 0.3, 0.2, 0.05, 0.05, 0.2, 0, 0, 0, 0, steps=100, wall_s=2.0)


def test_kernel_time_is_scaled_by_load_and_set_against_the_timed_wall():
    # 0.1 ms of kernels for each unit of load, and 10,000 units in 2 s.
    measured = kernel_rows.by_kernels(TIMED, 10_000, [window(5e4, 400), window(3e4, 400)])
    assert (measured.idle_fraction, measured.other_idle_fraction) == pytest.approx((0.5, 0.25))
    assert kernel_rows.by_kernels(TIMED, 10_000, [window(9e4, 400)]).idle_fraction == 0.3


def test_a_cuda_report_keeps_each_quantity_under_its_own_name():
    result = fb.Result.load(SCHEMA_1)
    result.device = {"kind": "cuda", "step_ms": None, "in_flight": 1}
    result.rows = [replace(row, idle_method="events", idle_fraction=0.3) for row in result.rows[:2]]
    result.findings = []
    samples = gpu_watch.GpuSamples([0.9, 0.8], [1400], [800], ["power cap"], [0, 1])
    repeats = [SimpleNamespace(measurement=TIMED, load=10_000, gpu_samples=[samples])]
    rows._add_gpus(result.rows[0], Runs(repeats, profiled=[window(4e4, 400)]))
    rows._add_gpus(result.rows[1], Runs(repeats))
    assert [(row.idle_method, row.idle_fraction) for row in result.rows] == [
        ("kernels", pytest.approx(0.5)),
        ("events", 0.3),
    ]
    text = " ".join(str(result).split())
    assert "4.00 0.00 0.00 0.00 0.00 30.0 85 1,400" in text
    for words in ("throttled by power cap", "also ran 1 other program", "idle time is by events"):
        assert words in text


def test_nvml_is_sampled_only_while_steps_are_timed(three_gpus, monkeypatch):  # noqa: F811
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


def test_the_next_batch_is_placed_while_this_one_is_in_use():
    placed = []

    def source():
        yield from (0, 1)
        raise ValueError("the disk is gone")

    batches = placed_ahead(source(), lambda n: placed.append(threading.current_thread()) or -n)
    assert next(batches) == 0
    wait_until(lambda: len(placed) == 2, seconds=30)
    assert threading.current_thread() not in placed and next(batches) == -1
    with pytest.raises(ValueError, match="the disk is gone"):
        next(batches)


def test_a_pipeline_that_is_handed_over_starts_in_the_loops_own_thread():
    class Loader:
        def __iter__(self):
            return iter([{"id": threading.current_thread()}])

    (batch,) = placed_ahead(HandedOver(Loader(), Handover("torch")), dict)
    assert batch["id"] is threading.current_thread()


@pytest.mark.parametrize(("visible", "card"), [(None, "card 1"), ("0,GPU-2a", "card 2")])
def test_a_worker_can_keep_only_its_own_gpu(three_gpus, monkeypatch, visible, card):  # noqa: F811
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    gpus.hide_all_but(1)
    assert [each["name"] for each in gpus.visible_gpus()] == [card]
