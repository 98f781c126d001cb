"""The stage that runs the side jobs, once for each row that they can say something about."""

from collections.abc import Sequence
from typing import Any

from feedbench.commands.compare.candidate import Candidate
from feedbench.commands.compare.jobs.side import exchange_s
from feedbench.commands.compare.plan import EpochPlan
from feedbench.commands.compare.request import Request
from feedbench.commands.compare.session import Bench
from feedbench.jobs.runner import JobFailed


def rounds(request: Request) -> float:
    """About how long it takes, in repeats of every row."""
    return 0.4 * (request.gpus[-1] > 1) + 0.7 * (request.device.kind == "cuda")


def explain(bench: Bench, epochs: Sequence[EpochPlan]) -> None:
    device = bench.request.device
    for candidate in bench.running:
        timed = [each for each in epochs if candidate.runs[each.gpus].is_timed]
        for epoch in timed:
            runs = candidate.runs[epoch.gpus]
            if device.kind == "cuda":
                runs.profiled = _outcomes(bench, "profiled", candidate, epoch, "Profiling")
            if epoch.gpus == 1:
                continue
            if candidate.spec and epoch is timed[-1]:
                each = _outcomes(bench, "flat out", candidate, epoch, "Running the loaders alone")
                candidate.flat_out_s = [loader for process in each for loader in process]
            elif not candidate.spec and device.kind != "emulated":
                each = _outcomes(
                    bench, "exchange", candidate, epoch, "Timing the gradient exchange"
                )
                runs.exchange_s = exchange_s(each) if each else None


def _outcomes(
    bench: Bench, job: str, candidate: Candidate, epoch: EpochPlan, doing: str
) -> list[Any]:
    """Empty if the job fails, which costs the row only this explanation."""
    title = f"{doing}: {candidate.label} on {epoch.gpus}"
    try:
        return bench.run_row(title, job, candidate, epoch).outcomes
    except JobFailed as failure:
        candidate.runs[epoch.gpus].notes.append(f"{doing.lower()} failed: {failure}")
        return []
