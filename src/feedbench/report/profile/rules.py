"""Every rule, and the order of what they find."""

from collections.abc import Callable, Iterable

from feedbench.analysis.script.records import Run
from feedbench.report.profile.finding import Verdict

RULES: list[Callable[[Run], Iterable[Verdict]]] = []


def verdicts(run: Run) -> list[Verdict]:
    return [verdict for rule in RULES for verdict in rule(run)]
