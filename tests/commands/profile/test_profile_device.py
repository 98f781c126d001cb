"""The window in which `profile` runs a profiler. Without a GPU it is PyTorch's for the CPU."""

import json
import os
import re
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import trace_files
from profiling import add_rule, codes, fake_clock
from torch.profiler import ProfilerActivity
from torch.utils.data import DataLoader

import feedbench as fb
from feedbench.commands.profile.rules import device
from feedbench.probe import device_window
from feedbench.probe.tensorflow.device_window import TensorFlowWindowProfiler
from feedbench.probe.torch.device_window import TorchWindowProfiler
from feedbench.traces import xplane
from feedbench.traces.recording import LOADER_MARK
from feedbench.traces.spool import Spool

ENOUGH = 70  # steps for the whole window
TEARDOWN, LAZY = "TEARDOWN_CUPTI", "DISABLE_CUPTI_LAZY_REINIT"


@pytest.fixture(autouse=True)
def clock(request):
    """A phase of the window also ends after some seconds, which a busy host would reach."""
    with nullcontext() if request.node.get_closest_marker("gpu") else fake_clock(__name__):
        yield


@pytest.fixture
def seen(monkeypatch):
    """Collects the run, and what can only be read while its folder exists."""
    seen = {}

    def look(run):
        window = run.ranks[0].sections["device"]
        traces = Path(window["folder"]).glob("*.json") if "folder" in window else ()
        events = [event for file in traces for event in json.loads(file.read_text())["traceEvents"]]
        seen.update(run=run, window=window, names=[event.get("name", "") for event in events])
        for file in Path(window["folder"]).rglob("*.xplane.pb") if "folder" in window else ():
            with file.open("rb") as opened:
                threads = xplane.read(opened, Spool()).threads.values()
            seen["marks"] = {n for each in threads for *_, ns in each.steps.blocks() for n in ns}
        seen["figures"] = device.figures(run.ranks[0])

    add_rule(monkeypatch, look)
    return seen


@pytest.fixture
def as_if_on_cuda(monkeypatch):
    monkeypatch.setattr(TorchWindowProfiler, "uses_cuda", lambda _: True)


@pytest.fixture
def calls(as_if_on_cuda, monkeypatch):
    """PyTorch's calls to Kineto and to a CUDA whose script uses only GPU 1, with TEARDOWN then."""
    calls = []

    def spy(name):
        real = getattr(torch.autograd.profiler, name)

        def noted(*args, **kwargs):
            calls.append((name, os.getenv(TEARDOWN)))
            return real(*args, **kwargs)

        monkeypatch.setattr(torch.autograd.profiler, name, noted)

    def prepare(self, real=TorchWindowProfiler.prepare):
        real(self)
        self._profile.profiler.use_device = "cuda"

    spy("_prepare_profiler"), spy("_disable_profiler")
    monkeypatch.setattr(TorchWindowProfiler, "prepare", prepare)
    monkeypatch.setattr(torch.profiler, "supported_activities", lambda: [ProfilerActivity.CPU])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda n: n == 1, raising=False)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda n=0: calls.append(("synchronize", n)))
    for name in (TEARDOWN, LAZY):
        monkeypatch.delenv(name, raising=False)
    return calls


def train(steps, each_step=lambda step: None, on="cpu", **options):
    torch.manual_seed(0)
    weight, losses = torch.ones(3, requires_grad=True, device=on), []
    for step, x in enumerate(DataLoader(torch.randn(steps, 3), shuffle=True, **options)):
        loss = (x.to(on) * weight).square().sum()
        loss.backward()
        losses.append(loss.item())
        each_step(step)
    return losses


def why_not(profile):
    (text,) = [each for each in profile.result.not_checked if each.startswith("device idle time")]
    return text


def test_no_profiler_runs_without_cuda(seen):
    with fb.profile() as profile:
        train(ENOUGH, lambda _: torch.autograd._profiler_enabled() and pytest.fail("profiled"))
    assert why_not(profile) == "device idle time, since the script used no CUDA device"
    assert seen["figures"] is None


def test_the_window_marks_steps_and_its_cost_is_not_the_scripts(as_if_on_cuda, seen, monkeypatch):
    for name in ("prepare", "stop"):
        real = getattr(TorchWindowProfiler, name)
        slowly = lambda *args, real=real: time.sleep(0.5) or real(*args)  # noqa: E731
        monkeypatch.setattr(TorchWindowProfiler, name, slowly)
    with fb.profile() as profile:
        losses = train(ENOUGH)
    assert losses == train(ENOUGH)
    (process,) = seen["run"].ranks
    assert not process.failures
    assert process.loop_s < 0.5
    assert seen["window"]["steps"] == 20
    assert 0 < seen["window"]["wait_s"] < seen["window"]["seconds"]
    assert {f"ProfilerStep#{step}" for step in range(21)} <= set(seen["names"])
    assert seen["names"].count(LOADER_MARK) == 21
    assert "recorded no work on a GPU" in why_not(profile) or torch.cuda.is_available()


@pytest.mark.parametrize(("steps", "kept"), [(5, 0), (20, 0), (42, 0), (50, 8)])
def test_a_run_that_ends_early_leaves_no_profiler_on(steps, kept, as_if_on_cuda, seen):
    with fb.profile() as profile:
        train(steps)
    assert not torch.autograd._profiler_enabled()
    assert seen["window"].get("steps", 0) == kept
    assert kept or "the run ended before" in why_not(profile)


def test_validation_ends_the_window(as_if_on_cuda, seen):
    with fb.profile():
        train(ENOUGH, lambda step: step == 49 and list(DataLoader(range(5))))
    assert seen["window"]["steps"] == 8


@pytest.mark.parametrize("at", [2, 20, 50], ids=["warm-up", "settling", "recording"])
def test_the_scripts_own_profiler_comes_first(at, as_if_on_cuda):
    events = []

    def profile_once(step):
        if step == at:
            with torch.profiler.profile() as own:
                torch.ones(2).cumsum(0)
            events.extend(event.name for event in own.events())

    with fb.profile() as profile:
        train(ENOUGH, profile_once)
    assert "aten::cumsum" in events
    assert "aten::pow" not in events
    assert "a profiler of its own" in why_not(profile)


@pytest.mark.parametrize("steps", [20, ENOUGH], ids=["cut short", "whole"])
@pytest.mark.parametrize(("users", "at_stop"), [(None, "1"), ("0", "0"), ("1", "1")])
def test_cupti_is_detached_unless_the_user_says_not_to(users, at_stop, steps, calls, monkeypatch):
    if users:
        monkeypatch.setenv(TEARDOWN, users)
    values = set()
    with fb.profile():
        train(steps, lambda _: values.add(os.getenv(TEARDOWN)))
    assert values == {users} == {os.getenv(TEARDOWN)}
    synchronised = ("synchronize", 1)  # and never GPU 0
    assert calls[:3] == [("_prepare_profiler", users), synchronised, ("_disable_profiler", at_stop)]
    assert set(calls[3:]) == ({synchronised} if at_stop == "1" else set())


def test_cupti_is_not_detached_under_the_scripts_own_profiler(calls):
    with fb.profile():
        train(ENOUGH, lambda step: step == 50 and torch.profiler.profile())
    assert calls[-1] == ("_disable_profiler", None)


def test_cupti_is_not_detached_as_python_exits(calls, monkeypatch):
    at_exit = []
    monkeypatch.setattr("atexit.register", lambda function: at_exit.append(function) or function)
    with fb.profile():
        train(50)
        (ours,) = (each for each in at_exit if each.__module__.startswith("feedbench"))
        ours()
    assert calls[-1] == ("_disable_profiler", None)


def test_the_variables_that_pytorchs_profiler_sets_do_not_reach_the_script(calls, monkeypatch):
    from torch._inductor import config

    monkeypatch.setattr(torch.version, "cuda", "12.4")
    values = set()
    with config.patch({"triton.cudagraphs": True}), fb.profile():
        train(ENOUGH, lambda _: values.update(map(os.getenv, (TEARDOWN, LAZY))))
    assert values == {None}
    assert ("_disable_profiler", "1") in calls


def test_a_device_that_fails_does_not_keep_the_profiler_on(calls, monkeypatch):
    monkeypatch.setattr(torch.cuda, "synchronize", lambda *_: 1 / 0)
    with fb.profile() as profile:
        train(ENOUGH)
        assert not torch.autograd._profiler_enabled()
    assert calls[-1] == ("_disable_profiler", None)
    assert "the profiler failed" in why_not(profile)


@pytest.mark.parametrize("method", ["capture_begin", "replay"])
@pytest.mark.parametrize("at", [2, 20, 50], ids=["warm-up", "settling", "recording"])
def test_no_cuda_graph_meets_the_profiler(method, at, calls, monkeypatch):
    monkeypatch.setattr(torch.cuda.CUDAGraph, method, lambda _: calls.append(("graph", None)))
    with fb.profile() as profile:
        train(ENOUGH, lambda step: step == at and getattr(torch.cuda.CUDAGraph, method)(None))
    stopped = [("_prepare_profiler", None), ("synchronize", 1), ("_disable_profiler", None)]
    assert calls == [*(stopped if at > 10 else []), ("graph", None)]
    assert "the script uses CUDA graphs" in why_not(profile)


def test_the_window_can_be_turned_off(as_if_on_cuda, monkeypatch):
    monkeypatch.setenv(device_window.NO_WINDOW, "1")
    with fb.profile() as profile:
        train(ENOUGH)
    assert device_window.NO_WINDOW in why_not(profile)


def test_a_failure_stops_the_profiler_and_not_the_script(as_if_on_cuda, monkeypatch):
    monkeypatch.setattr(TorchWindowProfiler, "mark", lambda *_: 1 / 0)
    with fb.profile() as profile:
        train(ENOUGH, lambda _: torch.autograd._profiler_enabled() and pytest.fail("left on"))
    assert "the profiler failed" in why_not(profile)


def test_the_window_causes_no_recompile(as_if_on_cuda, seen):
    graphs = []
    double = torch.compile(lambda x: 2 * x, backend=lambda graph, _: graphs.append(graph) or graph)
    with fb.profile():
        train(ENOUGH, lambda _: double(torch.ones(2)))
    assert (seen["window"]["steps"], len(graphs)) == (20, 1)


@pytest.mark.parametrize("has_its_own", [False, True])
def test_tensorflows_window(has_its_own, seen, monkeypatch, tmp_path):
    tf = pytest.importorskip("tensorflow")
    monkeypatch.setattr(TensorFlowWindowProfiler, "uses_cuda", lambda _: True)
    weight = tf.Variable(1.0)
    with fb.profile() as profile:
        for step, x in enumerate(tf.data.Dataset.range(ENOUGH, output_type=tf.float32)):
            with tf.GradientTape() as tape:
                loss = weight * x
            tape.gradient(loss, weight)
            if has_its_own and step == 50:
                with tf.profiler.experimental.Profile(str(tmp_path)):
                    tf.cumsum([x, x])
    assert not seen["run"].ranks[0].failures
    if has_its_own:
        assert "a profiler of its own" in why_not(profile)
        assert b"Cumsum" in next(tmp_path.rglob("*.xplane.pb")).read_bytes()
    else:
        assert seen["window"]["steps"] == 20
        assert set(range(21)) <= seen["marks"]


def looped(seen, window, slowed=(0, 0), **times):
    """Returns the process that was seen, with that window, and only those times in its loader."""
    (process,) = seen["run"].ranks
    zeros = dict.fromkeys(("wait_s", "edge_wait_s", "pause_s", "between_s"), 0)
    loader = replace(process.training[0], **zeros | times)
    sections = {"device": window | {"slowed": [slowed]}}
    return replace(process, loaders=[loader], last_step_s=0, sections=sections)


def test_figures_are_of_the_whole_steps_in_the_trace(seen, tmp_path):
    with fb.profile():
        train(3)
    events = trace_files.training([9000, 300, 300, 300, 9000], compute=100)
    trace_files.write(tmp_path / "trace.json", events, deviceProperties=[{"id": 0, "name": "H100"}])
    window = {"folder": str(tmp_path), "marks": 3, "steps": 3, "seconds": 2.0, "wait_s": 1.6}
    process = looped(seen, window, steps=100, wait_s=0.04, step_s=0.01)
    assert device.figures(process) == {
        "loop_idle_fraction": pytest.approx(0.8),
        "idle_fraction": 0.75,
        "idle_for_input_fraction": 0.75,
        "host_wait_fraction": 0.8,
        "steps": 3,
        "name": "H100",
    }
    assert not list(device.rule(replace(seen["run"], processes=[process])))

    (tmp_path / "trace.json").write_text('{"traceEvents": [{"ph"')
    (said,) = device.rule(replace(seen["run"], processes=[replace(process)]))
    assert "could not be read" in said.text


@pytest.mark.parametrize(
    ("wait_us", "times", "idle"),
    [
        pytest.param(0, {"step_s": 0.1}, 0, id="only the profiler starves it"),
        pytest.param(0, {"step_s": 0.125}, 0.2, id="slow launches"),
        pytest.param(0, {"step_s": 0.05, "wait_s": 0.05}, 0, id="it works through the wait"),
        pytest.param(0, {"step_s": 0.1, "wait_s": 0.15}, 0.6, id="a wait after the window"),
        pytest.param(0, {"step_s": 0.05, "pause_s": 0.05, "wait_s": 0.1}, 0.5, id="queued steps"),
        pytest.param(0, {"step_s": 0.1, "pause_s": 9}, 0.5, id="a pause that may be work"),
        pytest.param(0, {"step_s": 0.1, "between_s": 9}, 0, id="between epochs"),
        pytest.param(0, {"step_s": 0.02, "edge_wait_s": 0.03}, 0.3, id="heavy steps in it"),
        pytest.param(60, {"step_s": 0.1}, 0.3, id="a queue hid the loader"),
    ],
)
def test_the_loops_idle_time_is_free_of_the_profilers_overhead(
    wait_us, times, idle, seen, tmp_path
):
    """A step's kernel takes 100 us. There are 1,000 ordinary steps, and 50 slowed to 1 ms."""
    with fb.profile():
        train(3)
    events = [each for n in range(5) for each in trace_files.training([wait_us], clock=200 * n)]
    for at, event in enumerate(events):
        event["name"] = event["name"].replace("Step#0", f"Step#{at // 4}")
        event["args"]["correlation"] = at // 4
    trace_files.write(tmp_path / "trace.json", events)
    window = {"folder": str(tmp_path), "marks": 3, "steps": 3, "seconds": 1, "wait_s": 0}
    times = times | {"steps": 1050, "step_s": times["step_s"] + 0.05}
    figures = device.figures(looped(seen, window, (50, 0.05), **times))
    assert figures["idle_fraction"] == 0.5
    assert figures["loop_idle_fraction"] == pytest.approx(idle)


def test_the_probe_counts_the_steps_that_the_profiler_slowed(as_if_on_cuda, seen):
    with fb.profile():
        train(ENOUGH, lambda step: time.sleep(0.001))
    (loader,) = seen["run"].ranks[0].training
    steps, seconds = seen["window"]["slowed"][loader.number]
    assert steps == device_window.SETTLING[0] + device_window.RECORDING[0]
    assert 0.001 * steps <= seconds <= loader.total_s - 0.001 * (loader.steps - steps)


@pytest.mark.parametrize("lost", [range(2), range(2, 3), range(3, 6)], ids=str)
def test_a_window_that_lost_kernels_gives_no_figures(lost, seen, tmp_path):
    with fb.profile():
        train(3)
    events = trace_files.training([300] * 6)
    kept = [e for e in events if e["cat"] != "kernel" or e["args"]["correlation"] // 2 not in lost]
    trace_files.write(tmp_path / "trace.json", kept)
    process = looped(seen, {"folder": str(tmp_path), "marks": 4})
    (said,) = device.rule(replace(seen["run"], processes=[process]))
    assert "lost some of the GPU's events" in said.text


@pytest.mark.gpu(1, "torch here")
def test_a_slow_loader_leaves_the_gpu_idle(seen):
    def slowly(samples):
        time.sleep(0.02)
        return torch.stack(samples)

    with fb.profile():
        train(ENOUGH, on="cuda", collate_fn=slowly)
    figures = seen["figures"]
    assert figures["steps"] == 20
    assert figures["idle_fraction"] >= figures["idle_for_input_fraction"] > 0.7
    assert figures["loop_idle_fraction"] > 0.9
    assert figures["host_wait_fraction"] == pytest.approx(
        figures["idle_for_input_fraction"], abs=0.1
    )
    with torch.profiler.profile() as own:  # which must attach CUPTI again
        torch.ones(1024, device="cuda").cumsum(0)
    assert any(event.device_type == torch.autograd.DeviceType.CUDA for event in own.events())


@pytest.mark.gpu(1, "torch here")
def test_a_script_with_a_cuda_graph_is_left_alone():
    count, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        count += 1
    with fb.profile() as profile:
        train(ENOUGH, lambda _: graph.replay(), on="cuda")
    assert count.item() == ENOUGH
    assert "the script uses CUDA graphs" in why_not(profile)


@pytest.mark.parametrize(("idle", "is_bound"), [(0.02, False), (0.4, True)])
def test_a_wait_that_the_gpu_works_through_is_not_input_bound(idle, is_bound, monkeypatch):
    window = {"idle_fraction": idle + 0.01, "idle_for_input_fraction": idle}
    window |= {"host_wait_fraction": 0.5, "steps": 20, "name": None}
    monkeypatch.setattr(device, "figures", lambda _: window)
    with fb.profile() as profile:
        train(20, collate_fn=lambda rows: time.sleep(0.01) or rows[0])
    assert ("input-bound" in codes(profile.result)) == is_bound
    assert ("device mostly works" in profile.result.conclusion) != is_bound
    assert re.search(rf"device idle +{100 * idle + 1:.1f}", str(profile))


def test_a_pause_in_native_code_may_be_the_wait_for_queued_steps(as_if_on_cuda):
    with fb.profile() as profile:
        train(36, lambda step: time.sleep(0.15 if step % 8 == 7 else 0))
    assert "periodic-stall" not in codes(profile.result)
    assert any("queued steps" in text for text in profile.result.not_checked)
