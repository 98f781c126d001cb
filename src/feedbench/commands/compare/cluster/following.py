"""What every rank but 0 does: its own checks, then its part of each job that it is sent."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic

from feedbench.commands.compare import session
from feedbench.commands.compare.candidate import candidate_for
from feedbench.commands.compare.cluster import agreement, leading
from feedbench.commands.compare.cluster.orders import Order
from feedbench.commands.compare.cluster.team import Dismissed, Team
from feedbench.commands.compare.request import Request
from feedbench.commands.compare.stages import checking
from feedbench.jobs import run_files

_LEADER = [0]


def new_log(team: Team) -> Path:
    return run_files.new_log(f"rank-{team.launch.rank}-")


def follow(request: Request, team: Team, log: Path) -> None:
    def stop_if_told() -> None:
        if team.unheard(_LEADER):
            raise leading.Stopped

    team.tell(_LEADER, agreement.terms(request))
    request = replace(request, budget_s=None)  # rank 0 keeps the time
    candidates = [candidate_for(spec, request) for spec in request.specs]
    by_label = {each.label: each for each in candidates}
    synthetic = candidate_for(None, request)
    opened = session.opened(request, candidates, log, monotonic(), lambda title: None, team)
    with opened as own, suppress(Dismissed):
        checking.check_candidates(own)
        team.tell(_LEADER, agreement.verdicts(candidates))
        while True:
            if isinstance(order := team.hear(_LEADER)[0], Order):  # a stop may come too late
                title = f"{order.pipeline} on {order.epoch.gpus}: {order.job}"
                share = own.share_of(title, order, by_label.get(order.pipeline, synthetic))
                team.tell(_LEADER, "ready")
                team.hear(_LEADER)
                team.tell(_LEADER, leading.attempt(share, stop_if_told))
