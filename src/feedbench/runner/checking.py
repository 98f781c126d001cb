"""The stage before any timing: are the pipelines' values and losses the reference's?"""

from pathlib import Path

from feedbench import frameworks
from feedbench.analysis import values
from feedbench.runner.bench import Bench, failing
from feedbench.runner.check_job import CheckJob, sample_of
from feedbench.runner.loss_job import LossJob


def check_candidates(bench: Bench) -> None:
    world = bench.request.gpus[-1]
    sample = bench.store(sample_of(bench.request.work, world), "check")
    bench.progress("Importing frameworks")
    bench.children.prepare([each.modules for each in bench.running])
    # Users' builders go first, so that a mistake in naming one is reported at once.
    for candidate in sorted(bench.running, key=lambda each: each.framework is not None):
        assert candidate.spec is not None
        with failing(candidate):
            check = CheckJob(candidate.spec, sample, world)
            candidate.checked = bench.run(f"Checking {candidate.label}", check, candidate).outcomes[
                0
            ]
            candidate.framework = candidate.checked.framework or _any_framework()
    for framework in frameworks.FOR_MODELS:
        _check_losses(bench, framework, sample)


def _any_framework() -> str | None:
    """PyTorch first: a process for each replica suits plain Python better than towers do."""
    return next((n for n in ("torch", "tensorflow") if frameworks.FOR_MODELS[n].installed), None)


def _check_losses(bench: Bench, framework: str, sample: Path) -> None:
    due = {
        each: each.checked
        for each in bench.running
        if each.framework == framework and each.checked and each.checked.loss_batches
    }
    if not due:
        return
    training = LossJob(framework, sample, [checked.loss_batches for checked in due.values()])
    with failing(*due):
        finished = bench.run(f"Checking losses in {framework}", training, next(iter(due)))
        for (candidate, checked), losses in zip(due.items(), finished.outcomes[0], strict=True):
            candidate.losses = losses
            if problem := values.loss_problem(*losses):
                checked.problems.append(problem)
