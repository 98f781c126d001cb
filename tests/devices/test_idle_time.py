"""The loop, the emulated device and the metrics, on a clock that only sleeping moves."""

import time
from itertools import repeat

import numpy as np
import pytest

import feedbench as fb
from feedbench.devices import emulated, loop
from feedbench.devices.batches import sample_count
from feedbench.timing.metrics import measurement

BATCH = {"id": np.arange(10)}


class Clock:
    now = 100.0

    def sleep(self, seconds):
        self.now += seconds

    def batches(self, delays_ms):
        for delay in delays_ms:
            self.sleep(delay / 1000)
            yield BATCH


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (loop, emulated):
        monkeypatch.setattr(module, "monotonic", lambda: clock.now)
    monkeypatch.setattr(emulated, "sleep", clock.sleep)
    return clock


def run(pipelines, device):
    return measurement(loop.record(loop.eager_steps(pipelines), device, lambda _: 10), 1)


def test_a_steady_delay(clock):
    measured = fb.measure(clock.batches([2000] + [5] * 10), step_ms=15)
    assert measured.idle_fraction == pytest.approx(0.25)
    assert measured.input_wait_fraction == pytest.approx(0.25)
    assert measured.samples_per_s == pytest.approx(500)
    assert measured.first_step_s == pytest.approx(2.015)


def test_a_stall_that_the_median_hides_still_counts(clock):
    measured = fb.measure(clock.batches([0] + ([0] * 9 + [150]) * 3), step_ms=15)
    assert measured.idle_fraction == pytest.approx(0.5)
    assert (measured.step_p50_ms, measured.step_p99_ms) == pytest.approx((15, 165))


def test_epoch_boundaries_count(clock):
    class SlowToStart:
        def __iter__(self):
            return clock.batches([40, 0, 0])

    measured = fb.measure(SlowToStart(), step_ms=10, epochs=3)
    assert (measured.steps, measured.idle_fraction) == (8, pytest.approx(0.5))


@pytest.mark.parametrize(("delay_ms", "idle"), [(10, 0), (20, 0.25)])
def test_a_step_in_flight_hides_a_step_of_delay(clock, delay_ms, idle):
    measured = run([clock.batches([delay_ms] * 9)], emulated.Emulated(15, in_flight=2))
    assert measured.idle_fraction == pytest.approx(idle, abs=1e-9)
    assert measured.input_wait_fraction == pytest.approx(idle, abs=1e-9)


@pytest.mark.parametrize("order", [1, -1], ids=["asked last", "asked first"])
def test_replicas_wait_for_the_slowest(clock, order):
    measured = run([repeat(BATCH), clock.batches([10] * 5)][::order], emulated.Emulated(30))
    assert measured.samples_per_s == pytest.approx(20 / 0.04)
    assert measured.idle_fraction == measured.slowest_input_wait_fraction == pytest.approx(0.25)
    assert measured.input_wait_fraction == pytest.approx(0.125)
    assert measured.replica_wait_fraction == pytest.approx(0.125)


def test_another_process_holds_the_step_back_until_it_leaves(clock, tmp_path):
    mine, theirs = (emulated.LockStep(tmp_path / "stamps", rank, 2, steps=3) for rank in (0, 1))
    theirs.post(0, clock.now)
    theirs.post(1, clock.now + 0.050)
    theirs.leave(2)
    device = emulated.Emulated(10, others=mine)
    timeline = loop.record(loop.eager_steps([[BATCH] * 3]), device, lambda _: 10)
    assert timeline.finished[0] - 100 == pytest.approx([0.010, 0.060, 0.070])


def test_the_stamp_comes_after_a_wait_inside_session_run(digits, monkeypatch):
    import tensorflow as tf

    from feedbench.devices import with_tensorflow

    # Both clocks are read at one moment, so that a pause between the two cannot shift a stamp.
    read = []
    monkeypatch.setattr(
        with_tensorflow, "monotonic", lambda: read.append(time.time()) or read[-1] - 1e9
    )
    monkeypatch.setattr(with_tensorflow, "time", lambda: read[-1])
    source, arrivals = fb.pipelines.queue(fb.workload("fcn5", digits, batch_size=40)), []

    def late(x):
        time.sleep(0.02)
        arrivals.append(time.time() - 1e9)
        return x

    with source.graph.as_default(), tf.compat.v1.Session() as session:
        source.batch["x"] = tf.numpy_function(late, [source.batch["x"]], tf.float32)
        stamps = [ready[0] for _, ready, _ in with_tensorflow.SessionSteps(session, [source])]
    assert len(stamps) == 5
    assert (np.array(stamps) > np.array(arrivals) - 0.001).all()


def test_measure_runs_a_graph_input_for_each_epoch(digits):
    source = fb.pipelines.feed_dict(fb.workload("fcn5", digits, batch_size=40))
    measured = fb.measure(source, step_ms=1, epochs=2)
    assert measured.steps == 9
    assert measured.samples_per_s * measured.wall_s == pytest.approx(9 * 40)


@pytest.mark.parametrize(
    ("batch", "count"),
    [
        ({"scale": 2.0, "x": np.zeros((7, 3))}, 7),
        ((np.zeros((7, 3)), np.zeros(7)), 7),
        ([np.zeros((7, 3)), np.zeros(7)], 7),
        ([{"x": np.zeros((7, 3))}], 7),
        (np.zeros((7, 3)), 7),
        (["a", "b", "c"], 3),
        ([("a", "b", "c"), np.zeros(3)], 3),
        (((np.zeros((3, 9)), np.zeros((3, 5))), ("a", "b")), 2),
        ([(np.zeros((5, 9)), 0)] * 3, 3),
        (None, 1),
    ],
)
def test_samples_are_counted_in_any_kind_of_batch(batch, count):
    assert sample_count(batch) == count


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batches": []}, "at least 2 batches"),
        ({"batches": [BATCH]}, "at least 2 batches"),
        ({"batches": 5}, "takes an iterable"),
        ({"batches": iter([BATCH] * 2), "epochs": 2}, "only once"),
        ({"batches": [BATCH] * 2, "step_ms": -1}, "step_ms must be"),
    ],
)
def test_measure_refuses_what_it_cannot_measure(arguments, message):
    with pytest.raises(fb.FeedbenchError, match=message):
        fb.measure(**arguments)
