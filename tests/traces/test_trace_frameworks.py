"""Profiles that the frameworks really record, on the CPU, with GPU events spliced in."""

import json
import threading
import time

import pytest
from trace_files import call, gpu, result_of, steps_of, write
from xplane_files import COPY, KERNEL, add_kernels_at_marks, add_line, save

from feedbench.errors import FeedbenchError
from feedbench.traces import kernels, load


@pytest.fixture
def space(xplane):
    space = xplane.XSpace()
    device, host = space.planes.add(name="/device:GPU:1"), space.planes.add(name="/host:CPU")
    kernels = [("conv", 10, 30, KERNEL), ("conv", 60, 70, KERNEL | {"correlation_id": 1})]
    kernels += [("ncclKernel_AllReduce", 105, 110, KERNEL), ("CudaGraph", 110, 120, {})]
    add_line(device, "Stream #14(Compute)", kernels, origin_ns=3000)
    copies = [("MemcpyH2D", 25, 35, COPY), ("MemoryAlloc", 36, 50, {"memalloc_details": "kind"})]
    add_line(device, "Stream #15(MemcpyH2D)", copies)
    add_line(device, "CUPTI overhead", [("Flush", 70, 90, {}), ("conv", 90, 92, KERNEL)])
    for derived in ("Steps", "XLA Ops", "TensorFlow Name Scope"):
        add_line(device, derived, [("conv", 0, 130, KERNEL)])
    marks = [("train", 0, 50, {"step_num": 0}), ("train", 50, 130, {"step_num": 1})]
    calls = [("conv", 40, 44, {"correlation_id": 1}), ("cuStreamSynchronize", 55, 72, {})]
    add_line(host, "python", [*marks, *calls, ("feedbench.loader", 80, 100, {})])
    return space


def test_a_pytorch_profile(tmp_path):
    import torch

    batches = iter(torch.utils.data.DataLoader(range(3)))
    with torch.autograd.profiler.profile(use_kineto=True) as profile:  # torch.profiler's own core
        for number in range(3):
            with torch.profiler.record_function(f"ProfilerStep#{number}"):
                if number == 1:
                    next(batches)
                else:
                    with torch.profiler.record_function("feedbench.loader"):
                        time.sleep(0.001)
                with torch.profiler.record_function("model"):
                    time.sleep(0.001)
    profile.export_chrome_trace(str(path := tmp_path / "trace.json"))
    with pytest.raises(load.NoGpuEvents):
        load.load(path)

    events = sorted(json.loads(path.read_text())["traceEvents"], key=lambda e: e.get("ts", 0))
    waits = [e["dur"] for e in events if e["name"].startswith(("feedbench.", "enumerate(Data"))]
    for link, at in enumerate([e["ts"] for e in events if e["name"] == "model"]):
        events += [call(at, at + 1, link), gpu(at + 2, at + 12, link=link)]
    steps = steps_of(write(path, events))
    assert [step.loader_us for step in steps] == pytest.approx([0, *waits[1:]], abs=0.002)
    assert [step.compute_us for step in steps] == [10] * 3


def test_a_gpu_plane(space, tmp_path):
    (activity,) = load.load(save(space, tmp_path / "host.xplane.pb")).gpus
    assert (activity.device, activity.steps) == (1, (0, 1))
    assert kernels.by_step(activity) == [
        kernels.Breakdown(60, 30, 5, 0, 0, 25, loader_us=0, launch_us=4, sync_us=5, other_us=16),
        kernels.Breakdown(50, 12, 0, 0, 5, 33, loader_us=18, launch_us=0, sync_us=2, other_us=13),
    ]


def test_tensorflow_says_when_it_lost_events(space, tmp_path):
    space.warnings.append("No step marker observed.")
    assert load.load(save(space, tmp_path / "a.xplane.pb")).lost_events is False
    space.warnings.append("Detected GPU events dropped on host: Profiler has collected 9 events.")
    save(space, tmp_path / "b.xplane.pb")
    reading = load.load(tmp_path)
    assert reading.lost_events is True
    assert [each[:11] for each in reading.warnings if "overstated" in each] == ["b.xplane.pb"]


def test_a_logdir_gives_its_latest_recording(space, tmp_path):
    runs = tmp_path / "train" / "plugins" / "profile"
    for name in ("2026_01_02/a.xplane.pb", "2026_01_10/a.xplane.pb", "2026_01_10/b.xplane.pb"):
        latest = save(space, runs / name)
    write(latest.with_name("a.trace.json.gz"), [gpu(0, 1)])
    result = result_of(tmp_path)
    assert [(each["rank"], each["file"][-16:]) for each in result.gpus] == [
        (0, "1_10/a.xplane.pb"),
        (1, "1_10/b.xplane.pb"),
    ]
    assert "1 earlier recording" in result.warnings[0]
    latest.write_bytes(latest.read_bytes()[:-20])
    with pytest.raises(FeedbenchError, match="truncated"):
        load.load(tmp_path)


def test_a_tensorflow_profile(xplane, tmp_path, request):
    import tensorflow as tf

    arrivals = tf.queue.FIFOQueue(9, tf.int32, shapes=[])

    def arrive():
        arrivals.enqueue(1)

    def later(action):
        threading.Timer(0.02, action).start()

    # A background thread waits in an IteratorGetNext of its own for as long as the profile lasts.
    source = tf.data.Dataset.range(6).map(
        tf.function(lambda _: arrivals.dequeue(), autograph=False)
    )
    batches = iter(source.apply(tf.data.experimental.copy_to_device("/cpu:0")).prefetch(1))
    take = tf.function(lambda: next(batches), autograph=False)
    with tf.Graph().as_default() as graph:
        queue = tf.queue.FIFOQueue(1, tf.int32)
        put, get = queue.enqueue(1), queue.dequeue()
    session = tf.compat.v1.Session(graph=graph)
    arrive(), take()
    request.addfinalizer(lambda: arrivals.close(cancel_pending_enqueues=True))

    def marked():
        with tf.profiler.experimental.Trace("feedbench.loader"):
            time.sleep(0.02)

    waits = [
        lambda: None,
        marked,
        lambda: (later(arrive), take()),
        lambda: (later(arrive), next(batches)),
        lambda: (later(lambda: session.run(put)), session.run(get)),
        lambda: (time.sleep(0.02), arrive(), time.sleep(0.02)),
    ]
    with tf.profiler.experimental.Profile(str(tmp_path / "cpu")):
        for number, wait in enumerate(waits):
            with tf.profiler.experimental.Trace("train", step_num=number, _r=1):
                wait()
                with tf.profiler.experimental.Trace("model"):
                    time.sleep(0.001)
    with pytest.raises(load.NoGpuEvents):
        load.load(tmp_path / "cpu")

    add_kernels_at_marks(xplane, tmp_path / "cpu")
    waited = [step.loader_us > 0 for step in steps_of(tmp_path)]
    assert waited == [False, True, True, True, True, False]
