"""Findings in order of harm: wrong data, then what will end the run, then lost seconds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from feedbench.report.finding import Finding

WRONG_DATA = ("duplicate-samples", "cache-stale", "frozen-augmentation", "frozen-order")
_ENDS_THE_RUN = ("cache-locked", "shared-memory", "memory-growth", "cache-growing")


def ranked(findings: Sequence[Finding]) -> list[Finding]:
    """Returns one finding for each code and line, from the rank that suffers most."""
    alike = defaultdict(list)
    for finding in findings:
        alike[finding.code, finding.file, finding.line].append(_unexplained(finding, findings))
    merged = []
    for group in alike.values():
        ranks = sorted({each.rank for each in group if each.rank is not None})
        merged.append(
            replace(max(group, key=_seconds), ranks=ranks, rank=None, explains_wait=False)
        )
    return sorted(merged, key=_order)


def _unexplained(finding: Finding, findings: Sequence[Finding]) -> Finding:
    """Leaves `input-bound` only the seconds that no finding with a closer cause has."""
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
