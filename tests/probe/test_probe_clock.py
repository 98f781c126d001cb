"""The probe's state machine, driven by events at made-up moments."""

import random

import pytest

from feedbench.probe import clock
from feedbench.probe.clock import BATCH, ENDED, OPENED, Clock
from feedbench.probe.loader import Loader
from feedbench.probe.places import Tally

SECONDS = ("wait_s", "edge_wait_s", "step_s", "pause_s", "compile_s", "between_s")


class Script:
    """Plays events such as "batch 1", a call of one second, and "work 2", two outside any call."""

    def __init__(self):
        self.now, self.collected_s, self.set_aside_s = 1.0, [0.0], 0.0
        self.loaders = [Loader(number, "test", None) for number in range(2)]
        self.clock = Clock(self.loaders, lambda *_: Tally(), self.collected_s)

    def play(self, events):
        for event in filter(None, events.split(", ")):
            name, *rest = event.split()
            self.do(name, *map(float, rest))
        return self

    def do(self, name, seconds=0.0, loader=0):
        began, self.now = self.now, self.now + seconds
        if name in (OPENED, BATCH, ENDED):
            self.clock.called(self.loaders[int(loader)], began, self.now, name)
        elif name == "mark":
            self.clock.marked(self.now)
        elif name == "stop":
            self.clock.stopped(self.now, self.loaders[int(loader)])
        elif name == "compile":
            self.clock.compiled(seconds)
        elif name == "collect":
            self.collected_s[0] += seconds
        elif name == "aside":
            self.clock.set_aside(seconds)
            self.set_aside_s += seconds

    def booked(self, loader=0):
        self.clock.totals()
        return {name: s for name in SECONDS if (s := getattr(self.loaders[loader].times, name))}


@pytest.mark.parametrize(
    ("events", "state"),
    [
        ("", clock.STARTUP),
        ("opened, ended, mark", clock.STARTUP),
        ("opened, batch", clock.FIRST_STEP),
        ("batch, mark, batch", clock.STEP),
        ("batch, mark, stop", clock.STEP),
        ("batch, mark, ended", clock.BETWEEN_PASSES),
        ("batch, mark, ended, opened, batch, mark", clock.STEP),
        ("batch 0 1, ended 0 1, opened, batch, mark", clock.FIRST_STEP),
    ],
)
def test_transitions(events, state):
    assert Script().play(events).clock.state == state


# A first step, and then three of one second, each after a wait of one second.
STEADY = "opened 1, batch 5, mark 9, " + "batch 1, mark 1, " * 3 + "batch 1, "


@pytest.mark.parametrize(
    ("events", "more", "pauses"),
    [
        ("mark 1, batch 1", {"step_s": 4, "wait_s": 5}, []),
        ("mark 2, batch", {"step_s": 5}, []),
        ("mark 1, work 6, batch", {"step_s": 4, "pause_s": 6}, ["step"]),
        ("mark 1, collect 6, batch", {"step_s": 4, "pause_s": 6}, ["garbage collection"]),
        ("mark 1, compile 6, batch", {"step_s": 4, "compile_s": 6}, []),
        ("mark 1, aside 6, batch", {"step_s": 4}, []),
        ("mark 3, mark 4, batch", {"step_s": 10}, []),
        ("mark 1, batch 7", {"step_s": 4, "wait_s": 11}, ["input"]),
        ("mark 1, work 6, opened", {"step_s": 4, "between_s": 6}, ["between epochs"]),
        ("mark 1, work 6, opened 0 1", {"step_s": 4, "pause_s": 6}, ["other loader", "step"]),
        ("mark 1, ended 1, opened 2, batch 3", {"step_s": 4, "edge_wait_s": 6}, []),
        ("ended, mark 2, work 3, opened", {"step_s": 5, "between_s": 3}, ["between epochs"]),
        ("mark 1, stop", {"step_s": 4}, []),
    ],
)
def test_where_the_seconds_go(events, more, pauses):
    script = Script().play(STEADY + events)
    assert script.booked() == {"wait_s": 4, "step_s": 3} | more
    assert [each["kind"] for each in script.loaders[0].record()["pauses"]] == pauses
    first = script.clock.record(script.now, True)["first_step"]
    assert (first["began"], first["wait_s"], first["ended"]) == (1, 6, 16)


def test_a_sanity_check_is_part_of_start_up():
    script = Script().play("batch 1 1, work 1, batch 1 1, ended 1 1, opened 1, batch 2, mark 1")
    assert script.booked(0) == script.booked(1) == {}
    assert script.clock.record(script.now, True)["first_step"]["began"] == 5
    assert [each.trained for each in script.loaders] == [1, 0]


@pytest.mark.parametrize("seed", range(20))
def test_each_second_of_the_loop_is_booked_once(seed):
    draw, script = random.Random(seed), Script()
    names = [BATCH] * 12 + ["mark"] * 6 + [OPENED, ENDED, "work", "compile", "collect", "aside"]
    for _ in range(600):
        seconds = draw.random() * draw.choice([0.001, 0.001, 0.01, 1])
        script.do(draw.choice(names), seconds, draw.random() < 0.05)
        if script.clock.state in (clock.STARTUP, clock.FIRST_STEP):
            script.set_aside_s = 0.0
        elif draw.random() < 0.1:  # not each time, since asking books the steps that are queued
            record = script.clock.record(script.now, False)
            loop_s = record["loop_ended"] - record["first_step"]["ended"] - script.set_aside_s
            booked = [*script.booked(0).values(), *script.booked(1).values()]
            assert sum(booked) == pytest.approx(loop_s) and min(booked, default=0) > -1e-9
    assert script.loaders[0].times.steps > 100
