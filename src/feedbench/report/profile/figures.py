"""From a Run to its ProfileResult."""

from dataclasses import asdict

from feedbench import machine
from feedbench.analysis.script.records import Run
from feedbench.report.profile import rules
from feedbench.report.profile.finding import Finding, Note, NotChecked
from feedbench.report.profile.result import ProfileResult


def result(
    run: Run, script: list[str] | None, exit_status: int | None, stopped_by: str | None = None
) -> ProfileResult:
    said = rules.verdicts(run)
    loop = sum(each.loop_s for each in run.ranks)
    return ProfileResult(
        script=script,
        exit_status=exit_status,
        stopped_by=stopped_by,
        wall_s=run.ended - run.began,
        input_wait_fraction=sum(each.input_wait_s for each in run.ranks) / loop if loop else None,
        ranks=[],
        caches=[],
        memory=None,
        findings=[asdict(each) for each in said if isinstance(each, Finding)],
        notes=[each.text for each in said if isinstance(each, Note)],
        not_checked=[each.text for each in said if isinstance(each, NotChecked)],
        conclusion="",
        machine=machine.describe(),
    )
