"""Adds what a row on several GPUs gained over one GPU, where the rest went, and who held it up."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np

from feedbench.commands.compare.candidate import Candidate
from feedbench.commands.compare.request import Request
from feedbench.commands.compare.result import Row
from feedbench.timing.straggler import stragglers


def add_scaling(
    rows: Mapping[tuple[Candidate, int], Row], request: Request, hosts: Sequence[str]
) -> None:
    """Adds each row's speed-up, losses and replicas. `hosts` are the ranks', if there are any."""
    timed = {key: row for key, row in rows.items() if row.samples_per_s}
    synthetics = {each.framework: each for each, _ in rows if each.spec is None}
    for (candidate, gpus), row in timed.items():
        rate, synthetic = row.samples_per_s or 0, synthetics.get(candidate.framework)
        was_searched = candidate is synthetic or len(candidate.flat_out_s) >= gpus
        _add_replicas(row, candidate, hosts, crowded=request.is_crowded(hosts))
        ceiling = timed.get((synthetic, gpus)) if synthetic else None
        if ceiling and ceiling.samples_per_s:
            row.ceiling_share = rate / ceiling.samples_per_s
        if (single := timed.get((candidate, 1))) and single.samples_per_s:
            row.speedup = rate / single.samples_per_s
            row.scaling_efficiency = row.speedup / gpus
            if gpus > 1:
                exchange_s = synthetic.runs[gpus].exchange_s if synthetic else None
                row.scaling_loss = _loss(row, single, exchange_s)
                if not was_searched:
                    row.scaling_loss["straggler"] = None


def add_gpus_fed(rows: Sequence[Row], hosts: Sequence[str]) -> None:
    """Adds the most GPUs that a host could feed, to one pipeline's rows.

    They must have their verdicts, which this bound never contradicts.
    """

    def on_a_host(row: Row) -> float:
        return row.gpus / max(1, len(set(hosts[: row.gpus])))

    for row in rows:
        if row.flat_out_samples_per_s and row.samples_per_s and row.ceiling_share:
            headroom = 1 if row.input_bound else row.flat_out_samples_per_s / row.samples_per_s
            fed = [on_a_host(each) for each in rows if each.input_bound is False]
            row.most_gpus_fed = max([on_a_host(row) * row.ceiling_share * headroom, *fed])


def _add_replicas(row: Row, candidate: Candidate, hosts: Sequence[str], *, crowded: bool) -> None:
    repeats, flat_out_s = candidate.runs[row.gpus].repeats, np.array(candidate.flat_out_s)
    wall_s = sum(repeat.measurement.wall_s for repeat in repeats)
    own = np.hstack([repeat.input_waits for repeat in repeats])
    for_others = np.hstack([repeat.replica_waits for repeat in repeats])
    ran_flat_out = len(flat_out_s) == row.gpus
    row.replicas = [
        {
            "rank": rank,
            "host": hosts[rank] if hosts else None,
            "input_wait_fraction": float(own[rank].sum() / wall_s),
            "replica_wait_fraction": float(for_others[rank].sum() / wall_s),
            "flat_out_batch_ms": float(1000 * flat_out_s[rank].mean()) if ran_flat_out else None,
        }
        for rank in range(row.gpus)
    ]
    if ran_flat_out and row.batch_size:  # in lock step, the slowest sets the pace
        row.flat_out_samples_per_s = float(
            row.gpus * row.batch_size / flat_out_s.mean(axis=1).max()
        )
    if len(flat_out_s) >= row.gpus > 1:
        found = stragglers(flat_out_s[: row.gpus], own, wall_s, crowded=crowded)
        row.straggler = asdict(found) if found else None


def _loss(row: Row, single: Row, exchange_s: float | None) -> dict[str, float | None]:
    """Returns the shares of wall time that were lost to each cause. They sum to 1 - efficiency.

    What one GPU lost already is not in them.
    """
    assert row.scaling_efficiency and row.samples_per_s and row.batch_size
    waited, waited_alone = (each.slowest_input_wait_fraction or 0 for each in (row, single))
    more_waiting = waited - row.scaling_efficiency * waited_alone
    # A slow rank 0 slows the single GPU too, and then costs the scaling nothing.
    straggler = min(row.straggler["lost_fraction"], max(0.0, more_waiting)) if row.straggler else 0
    step_s = row.gpus * row.batch_size / row.samples_per_s
    exchange = None if exchange_s is None else exchange_s / step_s
    return {
        "input": more_waiting - straggler,
        "straggler": straggler,
        "exchange": exchange,
        "other": 1 - row.scaling_efficiency - more_waiting - (exchange or 0),
    }
