"""The table of where each rank's wall time went."""

from rich import box
from rich.table import Table

from feedbench.commands.profile.result import Figures, ProfileResult
from feedbench.units import number

_BEFORE = {"startup": "start-up", "first_step": "first step"}
_LOOP = {
    "input_wait": "input wait",
    "step": "step",
    "compiling": "compiling again",
    "epoch_boundaries": "epoch boundaries",
    "other_loaders": "other loaders",
    "pauses": "pauses",
}
_AFTER = {"remainder": "remainder"}
_WINDOW = {
    "idle_fraction": "device idle",
    "idle_for_input_fraction": "  for input",
    "host_wait_fraction": "host wait",
}
_NAMES_WIDTH, _RANK_WIDTH = 20, 19


def tables(result: ProfileResult, width: int) -> list[Table]:
    abreast = max(1, (width - _NAMES_WIDTH) // _RANK_WIDTH)
    groups = [result.ranks[at : at + abreast] for at in range(0, len(result.ranks), abreast)]
    return [_table(group, is_alone=len(result.ranks) == 1) for group in groups]


def _table(ranks: list[Figures], *, is_alone: bool) -> Table:
    table = Table(box=box.HORIZONTALS, show_edge=False, padding=0)
    table.add_column("")
    for rank in ranks:
        heading = "seconds" if is_alone else f"rank {rank['rank']}\nseconds"
        table.add_column(heading, justify="right", min_width=8)
        table.add_column("% of loop", justify="right")
    for section in (_BEFORE, _LOOP, _AFTER):
        for key, name in section.items():
            if key != "compiling" or any(rank["seconds"][key] for rank in ranks):
                table.add_row(name, *(cell for rank in ranks for cell in _cells(rank, key)))
        table.add_section()
    if windows := [rank["device"] for rank in ranks if rank["device"]]:
        table.add_row(f"in {windows[0]['steps']} profiled steps", style="dim")
        for key, name in _WINDOW.items():
            shares = (number((rank["device"] or {}).get(key), 100, 1) for rank in ranks)
            table.add_row(name, *(cell for share in shares for cell in ("", share)))
    return table


def _cells(rank: Figures, key: str) -> tuple[str, str]:
    seconds = rank["seconds"][key]
    in_loop = key in _LOOP and rank["loop_s"]
    return number(seconds, 1, 2), number(seconds / rank["loop_s"], 100, 1) if in_loop else ""
