"""Checks, before any timing, that the pipelines' values and losses are the reference's."""

import re
from pathlib import Path

from feedbench.commands.compare.candidate import Candidate, candidate_for
from feedbench.commands.compare.checks import values
from feedbench.commands.compare.dispatch import Dispatcher, failing
from feedbench.commands.compare.jobs.check import Checked, CheckJob, LossJob, sample_of
from feedbench.commands.compare.request import Request
from feedbench.jobs.runner import JobFailed

_NEEDS_A_SESSION = "it runs only inside a TensorFlow Session, "


def check_candidates(dispatcher: Dispatcher) -> None:
    request = dispatcher.request
    sample = dispatcher.runner.store(
        sample_of(request.work, request.gpus[-1], request.screen.sized), "check"
    )
    dispatcher.runner.progress("Importing frameworks")
    dispatcher.runner.prepare([each.server for each in dispatcher.running])
    # Users' builders go first, so that a mistake in naming one is reported at once.
    for candidate in sorted(
        dispatcher.running, key=lambda each: bool(each.spec and each.spec.stock)
    ):
        with failing(candidate):
            checked = candidate.checked = _checked(dispatcher, candidate, sample)
            candidate.native = checked.framework
            candidate.framework = request.framework or checked.framework or _any_framework(request)
            candidate.python = request.pythons[candidate.framework]
            candidate.missing = request.without_cuda.get(candidate.framework)
            if checked.uses_session and candidate.framework == "torch":
                candidate.missing = _NEEDS_A_SESSION + "so it cannot feed PyTorch's model"
            elif checked.uses_session and request.launch:
                candidate.missing = _NEEDS_A_SESSION + "which cannot span workers"
        _skip_if_broken(candidate)
    for framework in request.work.model.frameworks:
        _check_losses(dispatcher, framework, sample)


def _checked(dispatcher: Dispatcher, candidate: Candidate, sample: Path) -> Checked:
    """Runs the check. A user's builder whose imports fail is tried in each framework's Python."""
    assert candidate.spec is not None
    request = dispatcher.request
    check = CheckJob(candidate.spec, sample, request.gpus[-1], request.framework)
    untried = [] if candidate.framework else [*set(request.pythons.values()) - {candidate.python}]
    while True:
        try:
            return dispatcher.run(f"Checking {candidate.label}", check, candidate).outcomes[0]
        except JobFailed as failure:
            if not untried or not re.search("ModuleNotFoundError|is not installed", str(failure)):
                raise
            candidate.python = untried.pop()


def _skip_if_broken(candidate: Candidate) -> None:
    """Treats a package that does not fit its framework as one that is not installed."""
    stock = candidate.spec and candidate.spec.stock
    if stock and (advice := stock.requirement.advice_after(candidate.failure or "")):
        candidate.missing, candidate.failure = advice, None


def _any_framework(request: Request) -> str | None:
    """Returns a usable framework. PyTorch is first, since processes suit plain Python best."""
    usable = (name for name in ("torch", "tensorflow") if name not in request.without_cuda)
    return next((name for name in usable if not request.lack_for_model(name)), None)


def _check_losses(dispatcher: Dispatcher, framework: str, sample: Path) -> None:
    # A user's model may be in one framework only, which then checks every pipeline.
    checks_all = dispatcher.request.work.model.frameworks == (framework,)
    due = {
        each: each.checked
        for each in dispatcher.running
        if (checks_all or each.framework == framework)
        and each.checked
        and each.checked.loss_batches
    }
    if not due or dispatcher.request.lack_for_model(framework):
        return
    training = LossJob(framework, sample, [checked.loss_batches for checked in due.values()])
    with failing(*due):
        own = (each for each in due if each.framework == framework)  # whose imports are ready
        host = next(own, None) or candidate_for(None, dispatcher.request, framework)
        finished = dispatcher.run(f"Checking losses in {framework}", training, host)
        for (candidate, checked), losses in zip(due.items(), finished.outcomes[0], strict=True):
            candidate.losses = losses
            if problem := values.loss_problem(*losses):
                checked.problems.append(problem)
