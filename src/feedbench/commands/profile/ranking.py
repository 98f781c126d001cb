"""Findings in order of harm: wrong data, then what will end the run, then lost seconds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from feedbench.commands.profile.result import Figures
from feedbench.commands.profile.rules.outcomes import Finding, site_keys

WRONG_DATA = ("duplicate-samples", "cache-stale", "frozen-augmentation", "frozen-order")
_ENDS_THE_RUN = ("cache-locked", "shared-memory", "memory-growth", "cache-growing")


def ranked(findings: Sequence[Finding]) -> list[Figures]:
    """One for each code and line, with the evidence of the rank that suffers most."""
    alike = defaultdict(list)
    for finding in findings:
        alike[finding.code, finding.site].append(_unexplained(finding, findings))
    worst = {max(group, key=_seconds): group for group in alike.values()}
    return [_figures(each, worst[each]) for each in sorted(worst, key=_order)]


def _unexplained(finding: Finding, findings: Sequence[Finding]) -> Finding:
    """`input-bound` keeps the seconds that no finding with a closer cause has."""
    causes = [each for each in findings if each.explains_wait and each.rank in (finding.rank, None)]
    if finding.code != "input-bound" or not causes:
        return finding
    left = max(0, _seconds(finding) - sum(map(_seconds, causes)))
    if left > _seconds(finding) / 2:
        return replace(finding, seconds_lost=left)
    fix = f"Mend {max(causes, key=_seconds).code} first, which is most of this wait."
    return replace(finding, seconds_lost=left, fix=fix, side_effects="")


def _seconds(finding: Finding) -> float:
    return finding.seconds_lost or 0


def _order(finding: Finding) -> tuple[int, float]:
    grave = (*WRONG_DATA, *_ENDS_THE_RUN)
    return grave.index(finding.code) if finding.code in grave else len(grave), -_seconds(finding)


def _figures(finding: Finding, group: Sequence[Finding]) -> Figures:
    return {
        "code": finding.code,
        "evidence": finding.evidence,
        "fix": finding.fix,
        "side_effects": finding.side_effects,
        "seconds_lost": finding.seconds_lost,
        **site_keys(finding.site),
        "ranks": sorted({each.rank for each in group if each.rank is not None}),
    }
