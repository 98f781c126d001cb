"""Finds that a profiler lost kernels without saying so, from launches that ran nothing."""

from collections.abc import Iterable

import numpy as np

from feedbench.timing.intervals import Array
from feedbench.traces.recording import Recording, columns

_TOLERATED_SHARE = 0.01  # a launch that fails also runs nothing


def lacks_kernels(recording: Recording, work: Iterable[Array]) -> bool:
    """`work` is each GPU's, in the columns of `Recording.work`."""
    called, ids = columns(recording.kernel_launches, 2)
    has_run, last_end, longest_delay = np.zeros(len(ids), bool), 0, 0
    for _, end, links, _ in work:
        order = np.argsort(links, kind="stable")
        event = order.take(np.searchsorted(links, ids, sorter=order), mode="clip")
        found = links[event] == ids
        has_run |= found
        last_end = max(last_end, end.max())
        longest_delay = max(longest_delay, (end[event] - called)[found].max(initial=0))
    if not has_run.any():
        return False
    # A kernel that ran outside the recording is left out of it, and one stream may lag the others.
    until = min(called[has_run].max(), last_end - longest_delay)
    expected = (called >= called[has_run].min()) & (called <= until)
    if captures := recording.graph_captures:  # in which a launch only adds to the graph
        expected &= (called < min(captures)) | (called > max(captures))
    return bool((expected & ~has_run).sum() > _TOLERATED_SHARE * expected.sum())
