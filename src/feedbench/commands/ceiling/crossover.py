"""When, and from what batch size, a device beats the CPU."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from feedbench.commands.ceiling.result import CeilingRow
from feedbench.frameworks import FOR_MODELS
from feedbench.timing.significance import is_tie


def against_cpu(rows: Sequence[CeilingRow]) -> list[dict[str, Any]]:
    """For each model, framework and GPU. At each batch size, each side has its fastest row."""
    fastest: dict[tuple[str, str, str], dict[int, CeilingRow]] = {}
    for row in (row for row in rows if row.status == "ok"):
        sizes = fastest.setdefault((row.workload, row.framework, row.device), {})
        sizes[row.batch_size] = min(row, sizes.get(row.batch_size, row), key=_ms)
    return [
        _compared(sizes, cpu)
        for (workload, framework, device), sizes in fastest.items()
        if device != "cpu" and (cpu := fastest.get((workload, framework, "cpu")))
    ]


def sentence(compared: dict[str, Any]) -> str:
    sizes, start = compared["by_batch_size"], compared["beats_cpu_from"]
    subject = (
        f"For {compared['workload']} in {FOR_MODELS[compared['framework']].title}, "
        f"{compared['device']} ({compared['device_name']})"
    )
    if not sizes:
        return (
            f"{subject} and the CPU ran at different batch sizes. To compare them, give "
            "--batch-size one that the CPU can take."
        )
    detail = "; ".join(f"{_outcome(each)} at {each['batch_size']:,}" for each in sizes)
    if start == sizes[0]["batch_size"]:
        verdict = "beats the CPU" + (" at every batch size tried" if sizes[1:] else "")
    elif start:
        verdict = f"beats the CPU from batch {start:,}"
    elif any(each["outcome"] == "faster" for each in sizes):
        verdict = "beats the CPU at some batch sizes, but not at the largest"
    else:
        return f"{subject} does not beat the CPU: {detail}. Try a larger --batch-size."
    return f"{subject} {verdict}: {detail}."


def _compared(gpu: dict[int, CeilingRow], cpu: dict[int, CeilingRow]) -> dict[str, Any]:
    sizes = []
    for size in sorted(gpu.keys() & cpu.keys()):
        speedup = _ms(cpu[size]) / _ms(gpu[size])
        tied = is_tie(*(row.rounds_ms or [_ms(row)] for row in (gpu[size], cpu[size])))
        outcome = "tie" if tied else "faster" if speedup > 1 else "slower"
        sizes.append({"batch_size": size, "speedup": speedup, "outcome": outcome})
    wins = list(takewhile(lambda each: each["outcome"] == "faster", reversed(sizes)))
    row = next(iter(gpu.values()))
    return {
        **{key: getattr(row, key) for key in ("workload", "framework", "device", "device_name")},
        "beats_cpu_from": wins[-1]["batch_size"] if wins else None,
        "by_batch_size": sizes,
    }


def _outcome(size: dict[str, Any]) -> str:
    if size["outcome"] == "tie":
        return "a tie"
    speedup = size["speedup"]
    return f"{speedup:,.1f} times as fast" if speedup > 1 else f"{1 / speedup:,.1f} times as slow"


def _ms(row: CeilingRow) -> float:
    assert row.total_ms is not None
    return row.total_ms
