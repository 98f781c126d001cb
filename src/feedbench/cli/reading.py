"""From a command's options to its workload."""

from feedbench.data.found import Hints
from feedbench.workloads import catalog
from feedbench.workloads.workload import Workload

_MOST_SCREENED_AT_ONCE = 20_000  # of more, a run decodes only the samples that it uses


def workload(
    name: str | None,
    without_data: str,
    data: str | None,
    batch_size: int | None,
    sequence_length: int | None,
    hints: Hints,
    skip_bad: bool,
) -> Workload:
    name = name or (without_data if data is None else None)
    work = catalog.unscreened(name, data, batch_size, sequence_length, hints, skip_bad=skip_bad)
    return catalog.screened(work) if len(work) <= _MOST_SCREENED_AT_ONCE else work
