"""Sets each other device against the CPU: from what batch size it wins, and why it loses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from feedbench.commands.ceiling.rows import CeilingRow
from feedbench.frameworks import FOR_CEILING
from feedbench.timing.significance import is_tie
from feedbench.units import plural, time_text

_TO_BLAME_FROM, _PARTLY_FROM = 0.5, 0.1  # of the time that a step loses
_LAUNCH_BOUND_UNDER = 0.5  # of a step, in which its kernels run
_CLEAR_FROM = 1.15  # one step's time over another's

Pair = tuple[CeilingRow, CeilingRow]  # a device's fastest row at a batch size, and the CPU's


def against_cpu(rows: Sequence[CeilingRow]) -> list[dict[str, Any]]:
    """Returns an entry for each model and framework on each device that the CPU ran too."""
    return [_entry(row, pairs) for row, pairs in _contests(rows)]


def sentences(rows: Sequence[CeilingRow]) -> Iterator[str]:
    """Yields a verdict on each entry of `against_cpu`, and the cause of a loss."""
    for row, pairs in _contests(rows):
        yield _verdict(row, pairs)
        loses = pairs and outcome(*pairs[-1]) == "slower"
        if loses and (causes := [*_layers_to_blame(*pairs[-1]), *_launches(pairs[-1][0])]):
            yield " ".join(causes)


def outcome(row: CeilingRow, other: CeilingRow) -> str:
    """Returns whether a row is "faster" or "slower" than another, or in a "tie" with it."""
    fast, slow = (_rounds_ms(each) for each in sorted((row, other), key=lambda each: each.step_ms))
    # One stalled round would otherwise make noise of any gap.
    if is_tie(fast, slow) and min(slow) < _CLEAR_FROM * max(fast):
        return "tie"
    return "faster" if row.step_ms < other.step_ms else "slower"


def outcome_text(row: CeilingRow, other: CeilingRow, tie: str = "a tie") -> str:
    times = max(row.step_ms / other.step_ms, other.step_ms / row.step_ms)
    speed = "fast" if row.step_ms < other.step_ms else "slow"
    text = f"{times:,.{1 if times >= _CLEAR_FROM else 2}f} times as {speed}"
    if outcome(row, other) != "tie":
        return text
    return tie if times < _CLEAR_FROM else f"too unsteady to tell ({text})"


def _rounds_ms(row: CeilingRow) -> list[float]:
    return row.rounds_ms or [row.step_ms]


def _contests(rows: Sequence[CeilingRow]) -> Iterator[tuple[CeilingRow, list[Pair]]]:
    """Yields a row of each device, and its pairs by batch size.

    A row meets the CPU in its own framework. OpenCL has none in common, and meets the fastest in
    its own precision.
    """
    measured = [row for row in rows if row.status == "ok"]
    groups: dict[tuple[str, str, str], list[CeilingRow]] = {}
    for row in measured:
        groups.setdefault((row.workload, row.framework, row.device), []).append(row)
    for first, *others in groups.values():
        alike = "precision" if first.on_opencl else "framework"
        rivals = [
            row
            for row in measured
            if (row.workload, row.device) == (first.workload, "cpu")
            and getattr(row, alike) == getattr(first, alike)
        ]
        if rivals and first.device != "cpu":
            own, cpu = _fastest([first, *others]), _fastest(rivals)
            yield first, [(own[size], cpu[size]) for size in sorted(own.keys() & cpu.keys())]


def _fastest(rows: Sequence[CeilingRow]) -> dict[int, CeilingRow]:
    return {row.batch_size: row for row in sorted(rows, key=lambda row: -row.step_ms)}


def _entry(row: CeilingRow, pairs: Sequence[Pair]) -> dict[str, Any]:
    return {
        **{key: getattr(row, key) for key in ("workload", "framework", "device", "device_name")},
        "beats_cpu_from": _wins_from(pairs),
        "by_batch_size": [
            {
                "batch_size": own.batch_size,
                "speedup": cpu.step_ms / own.step_ms,
                "outcome": outcome(own, cpu),
                "cpu_framework": cpu.framework,
            }
            for own, cpu in pairs
        ],
    }


def _wins_from(pairs: Sequence[Pair]) -> int | None:
    wins = list(takewhile(lambda pair: outcome(*pair) == "faster", reversed(pairs)))
    return wins[-1][0].batch_size if wins else None


def _verdict(row: CeilingRow, pairs: Sequence[Pair]) -> str:
    subject = f"For {row.workload} in {row.framework_title}, {row.device} ({row.device_name})"
    if not pairs:
        return (
            f"{subject} and the CPU ran at different batch sizes. To compare them, give "
            "--batch-size one that the CPU can take."
        )
    rivals = " or ".join(dict.fromkeys(FOR_CEILING[cpu.framework].title for _, cpu in pairs))
    cpu = f"the CPU in {rivals}" if row.on_opencl else "the CPU"
    detail = "; ".join(f"{outcome_text(*pair)} at {pair[0].batch_size:,}" for pair in pairs)
    way_on = ""
    if (start := _wins_from(pairs)) == pairs[0][0].batch_size:
        verdict = f"beats {cpu}" + (" at every batch size tried" if pairs[1:] else "")
    elif start:
        verdict = f"beats {cpu} from batch {start:,}"
    elif any(outcome(*pair) == "faster" for pair in pairs):
        verdict = f"beats {cpu} at some batch sizes, but not at the largest"
    else:
        clearly = "clearly " * any(own.step_ms < rival.step_ms for own, rival in pairs)
        verdict, way_on = f"does not {clearly}beat {cpu}", " Try a larger --batch-size."
    if not row.on_gpu:
        way_on = " That device is the CPU itself, so only the kernels differ."
    return f"{subject} {verdict}: {detail}.{way_on}"


def _layers_to_blame(row: CeilingRow, cpu: CeilingRow) -> Iterator[str]:
    """Says which kind of layer loses most against the CPU, and whether an embedding does."""
    on_cpu, lost_ms = {each.layer: each.ms for each in cpu.layers}, defaultdict[str, float](float)
    if on_cpu.keys() != {each.layer for each in row.layers}:
        return
    for each in row.layers:
        lost_ms[each.layer.split()[0]] += max(0, each.ms - on_cpu[each.layer])
    gap_ms, in_layers_ms = row.step_ms - cpu.step_ms, sum(lost_ms.values())
    whole = max(gap_ms, in_layers_ms)  # layers that are timed alone need not add up
    kind, ms = max(lost_ms.items(), key=lambda item: item[1])
    yield (
        f"At batch {row.batch_size:,} a step loses {time_text(gap_ms / 1000)} to the CPU's, "
        f"{ms / whole:.0%} of it in {kind}."
    )
    if (rest_ms := whole - in_layers_ms) > ms:
        yield f"No layer accounts for {rest_ms / whole:.0%}, which includes the weight update."
    if "Embedding" in lost_ms:
        share = lost_ms["Embedding"] / whole
        part = f"{share:.0%}" if share >= 0.01 else "under 1%"
        blame = "" if share >= _TO_BLAME_FROM else "partly " if share >= _PARTLY_FROM else "not "
        yield f"The embedding look-up is {blame}to blame: it has {part} of the lost time."


def _launches(row: CeilingRow) -> Iterator[str]:
    if row.kernels and row.kernels.ms:
        share = min(1, row.kernels.ms / min(_rounds_ms(row)))  # each at its least disturbed
        count = plural(row.kernels.count, "kernel")
        ran = f"A step launches {count}, which run for {share:.0%} of it"
        if share < _LAUNCH_BOUND_UNDER:
            yield f"{ran}: the rest goes to launching them, which a larger batch spreads out."
        else:
            yield f"{ran}, so the kernels themselves are slow."
