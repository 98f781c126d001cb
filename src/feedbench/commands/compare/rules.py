"""The findings about a comparison's rows, and the warnings about the run as a whole.

To add a finding, write a function from a RowContext to the findings, and list it in RULES.
"""

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from feedbench.commands.compare import limit, standing
from feedbench.commands.compare.checks import Problem
from feedbench.commands.compare.labels import label, straggling_ranks
from feedbench.commands.compare.plan import EpochPlan, RepeatCost, wanted_window
from feedbench.commands.compare.request import Request
from feedbench.commands.compare.result import Row
from feedbench.errors import first_few
from feedbench.report.finding import Finding
from feedbench.units import plural

_AMPLIFIED_FROM = 4
# What a pipeline does: takes rows from memory, reads or tokenises rows, decodes each sample, or
# also fetches it from object storage.
Work = Literal["gathers", "prepares", "decodes", "fetches"]
_PREFETCHING = {
    "feed_dict": "as feed_dict:prefetch=2 and datasets do",
    "torchvision": "with workers",
    "dataloader": "with workers",
}
_STREAM = "Stream the row groups: leave out shuffle_buffer=0."
_FIXES = {
    "duplicate-samples": "Give each rank, and each worker in it, its own share of one order.",
    "frozen-order": "Seed the shuffle with the epoch, and shuffle after any cache.",
    "frozen-augmentation": "Take new draws for each epoch, and augment after any cache.",
}


@dataclass(frozen=True)
class RowContext:
    """All that a rule may know about one row of a pipeline that ran."""

    row: Row
    rows: Sequence[Row]  # all of the run's, with their verdicts
    work: Work
    problems: Sequence[Problem] = ()  # that the equivalence check found
    source_details: Mapping[str, Any] = field(default_factory=dict)  # from the format's reader
    group_samples: float = 1  # in a Parquet row group, if the row reads one for each sample


def about_row(row: Row, code: str, evidence: str, fix: str) -> Finding:
    """Returns a finding that names the row's pipeline and its number of GPUs."""
    return Finding(code, evidence.rstrip("."), fix, pipeline=row.pipeline, gpus=row.gpus)


def wrong_data(context: RowContext) -> Iterator[Finding]:
    """Finds the failed checks whose cause is a well-known mistake."""
    for problem in context.problems:
        if problem.code:
            yield about_row(context.row, problem.code, problem.text, _FIXES[problem.code])


def straggler(context: RowContext) -> Iterator[Finding]:
    """Finds ranks whose slow loading holds up the others."""
    row = context.row
    if not (found := row.straggler):
        return
    others = [each for each in row.replicas if each["rank"] not in found["ranks"]]
    waited = statistics.fmean(each["replica_wait_fraction"] for each in others)
    evidence = (
        f"{straggling_ranks(row)} loads {found['times_slower']:.1f} times as slowly as the others, "
        f"which wait for replicas {waited:.0%} of the time"
    )
    fix = "Look at what differs there: its share of the data, its disk, its cores, other jobs."
    yield about_row(row, "straggler", evidence, fix)


def input_bound(context: RowContext) -> Iterator[Finding]:
    """Finds a row that falls short of the ceiling by more than any straggler explains."""
    row, share = context.row, standing.kept_share(context.row)
    straggling = row.straggler["lost_fraction"] if row.straggler else 0
    if row.input_bound and standing.falls_short(share + straggling):
        evidence = f"it reaches {share:.0%} of the ceiling"
        may_cache = all(each.cache_fits_whole_source is not False for each in context.rows)
        fix = limit.fix(row, may_cache=may_cache) or _input_fix(row, context.rows, context.work)
        if context.group_samples >= _AMPLIFIED_FROM and not standing.is_cached(row):
            fix = _STREAM
        finding = about_row(row, "input-bound", evidence, fix)
        if row.limit:
            finding.cause = row.limit.kind
            finding.evidence += f", and {row.limit.evidence}"
        yield finding


def read_amplification(context: RowContext) -> Iterator[Finding]:
    """Finds an input-bound row that reads far more HDF5 or Parquet than each sample."""
    row, times = context.row, context.source_details.get("read_amplification") or 1
    if not row.input_bound or standing.is_cached(row):
        return
    if context.group_samples >= _AMPLIFIED_FROM:
        evidence = f"each sample makes it read a row group of {context.group_samples:,.0f}"
        yield about_row(row, "read-amplification", evidence, "A stream reads each group once.")
    elif times >= _AMPLIFIED_FROM:
        evidence = f"one shuffled sample makes HDF5 unpack {times:,.0f} times its size"
        fix = "Store the array with one sample a chunk, or with no compression."
        yield about_row(row, "read-amplification", evidence, fix)


RULES: list[Callable[[RowContext], Iterable[Finding]]] = [
    wrong_data,
    straggler,
    input_bound,
    read_amplification,
]


def findings(context: RowContext) -> list[Finding]:
    """Returns what every rule finds in one row."""
    return [finding for rule in RULES for finding in rule(context)]


def _input_fix(row: Row, rows: Sequence[Row], work: Work) -> str:
    """Names a pipeline that kept up, or else a remedy that this run has not seen fail."""
    tried = [each for each in standing.rivals(row, rows) if standing.can_win(each)]
    if fed := [each for each in tried if not each.input_bound]:
        # The smallest change: no new cache, and the same framework.
        best = min(
            fed,
            key=lambda each: (
                standing.is_cached(each) > standing.is_cached(row),
                each.framework != row.framework,
            ),
        )
        name, share = label(best, rows), standing.kept_share(best)
        return f"Switch to {name}, which reaches {share:.0%} of the ceiling."
    if not any(each.prefetches for each in [row, *tried]):
        how = _PREFETCHING.get(row.pipeline.partition(":")[0], "in threads or workers")
        return f"Make batches during the step, {how}."
    if work == "fetches" and not row.limit and not standing.is_cached(row):
        return "The storage may be the limit, and was not timed for this row. Try `feedbench tune`."
    cannot_cache = any(each.cache_fits_whole_source is False for each in rows)
    if work != "gathers" and not cannot_cache and not any(map(standing.is_cached, [row, *tried])):
        verb = "Prepare" if work == "prepares" else "Decode"
        return f"{verb} each sample once: try fast_cached or datasets_memory. Or add CPU cores."
    return "Give each GPU more CPU cores, or do less work for each batch."


def notices(request: Request) -> list[str]:
    """Returns what a user must know before the run starts."""
    launch = request.launch
    if launch and launch.framework == "tensorflow" and not launch.is_on_one_host(launch.world):
        return [
            "To span hosts, each worker starts a TensorFlow server, which listens on every "
            "interface and asks for no password. Use a network that you trust."
        ]
    return []


def request_warnings(request: Request, hosts: list[str]) -> Iterator[str]:
    if request.is_crowded(hosts):
        replicas, cores = request.replicas_here(hosts), request.machine["usable_cores"]
        yield (
            f"Warning: {replicas} replicas share {plural(cores, 'core')}. A host with more cores "
            "would scale better."
        )
    if request.work.model.xla and request.device.kind == "emulated" and not request.step_from:
        yield (
            "Warning: an emulated GPU runs no model, so --xla changed only the loss check. Use "
            "--device cpu or cuda, or --step-from a ceiling that was measured with --xla."
        )
    if request.cold and request.work.source.is_remote:
        yield "--cold evicts only this host's caches on disk. The storage may keep its own."
    if not request.work.has_model:
        yield "The workload has no model, so losses were checked on a linear one."


def kernel_warnings(problems: Sequence[str]) -> Iterator[str]:
    if problems:
        yield (
            f"Warning: the kernel times failed their check: {first_few(problems, 2)}. So the rows "
            "are ranked by wall time alone, and idle time counts each whole step as busy."
        )


def epoch_warnings(
    request: Request, epochs: Sequence[EpochPlan], costs: Sequence[RepeatCost]
) -> Iterator[str]:
    lengths = (cost.own(epoch) for cost in costs if cost.warms_up for epoch in epochs)
    window = min((epoch.steps * epoch.timed_epochs for epoch in lengths), default=0)
    if costs and window < (wanted := wanted_window(costs)):
        yield (
            f"Only {plural(window, 'step')} are timed, so the figures are rough. Raise "
            f"--{'epochs' if request.epochs else 'budget'} to time {wanted}."
        )
    is_evicted = request.cold and not request.work.source.is_remote
    if is_evicted and any(epoch.extent == "tiled" for epoch in epochs):
        yield (
            "Warning: the data is repeated to fill an epoch, so some samples are read again before "
            "they are evicted. For a fair cold run, use more data or a smaller batch."
        )
