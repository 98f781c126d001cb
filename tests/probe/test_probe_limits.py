"""When the probe ends a run."""

from itertools import count

from feedbench.probe.limits import StopLimits


def test_ranks_that_meet_the_deadline_at_different_steps_stop_at_the_same(tmp_path):
    def last_step(first_seen_at):
        limits = StopLimits(str(tmp_path), None, deadline=5.0)
        return next(step for step in count(first_seen_at) if limits.reached(step, 6.0, world=2))

    assert last_step(100) == last_step(101) == last_step(99)
