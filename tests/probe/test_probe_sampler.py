"""How often the probe's thread wakes, on a clock that only its own waits advance."""

from types import SimpleNamespace

from feedbench.probe import sampler
from feedbench.probe.hook import Hook


def wakes_in(monkeypatch, seconds, pause_at):
    wakes = [0.0]
    looking = sampler.Sampler(Hook("sampler", lambda: None), lambda: 10)

    def wait(timeout):
        wakes.append(wakes[-1] + timeout)
        if wakes[-2] < pause_at <= wakes[-1]:
            looking.between(pause_at - 0.1, pause_at)
        return wakes[-1] > seconds

    monkeypatch.setattr(sampler, "time", SimpleNamespace(monotonic=lambda: wakes[-1]))
    looking._running = SimpleNamespace(acquire=wait)
    looking._run()
    return wakes


def test_looks_thin_out_in_a_quiet_run_and_return_after_a_pause(monkeypatch):
    wakes = wakes_in(monkeypatch, 62, pause_at=60)

    def a_second(began, ended):
        return sum(began < wake <= ended for wake in wakes) / (ended - began)

    assert a_second(0, 1) >= 23
    assert 3.5 <= a_second(20, 60) <= 4.5
    assert a_second(60.4, 61.4) >= 23
