"""Tunes a training script: runs it, lets the variants take turns, and makes the result."""

import shlex
from contextlib import suppress
from time import monotonic

from feedbench import machine
from feedbench.commands.profile.launch import proc
from feedbench.commands.tune.script import edit, fixes, summary
from feedbench.commands.tune.script.known import MOST_RUNS, Known, Over
from feedbench.commands.tune.script.result import Choice, ScriptTuning
from feedbench.commands.tune.script.runs import Runs, allowed_cores
from feedbench.commands.tune.script.search import Search
from feedbench.commands.tune.script.timer import RUNS_TO_SEARCH
from feedbench.jobs.run import CommandRun
from feedbench.jobs.runner import Progress
from feedbench.machine import cores, memory
from feedbench.probe.turns import Variant

_LARGEST_BUFFER = 4_000_000_000


class ScriptTuner(CommandRun[ScriptTuning]):
    def __init__(self, command: list[str], budget_s: float, began: float) -> None:
        super().__init__(began)
        self._command, self._budget_s = command, budget_s
        self._known = Known(began + budget_s, cores.usable_cores(), cores.affinity_cores())
        self._search: Search | None = None
        self._over: Over | None = None
        self._machine, self._patch = machine.describe(), self.log.with_name("fix.patch")
        self.heading = f"Tuning {shlex.join(command)}"
        self.notices = [
            f"This runs the command at most {MOST_RUNS} times, and only once if it trains for long "
            f"enough, within {budget_s:g} s.",
            "The script really trains, and may write its logs and checkpoints. Its code is not "
            "edited.",
        ]

    def _measure(self, progress: Progress) -> None:
        runs = Runs(self._command, self.log, self._known, progress)
        try:
            try:
                runs.find_loader()
                self._search = Search(runs, self._known, _buffer_bytes(self._known.own))
                self._search.run()
            finally:
                runs.end()
        except Over as over:
            self._over = over
        except KeyboardInterrupt:
            self._over = Over("interrupt")
            raise

    def has_failed(self, result: ScriptTuning) -> bool:
        return bool(result.run["failure"])

    def result(self) -> ScriptTuning:
        known, over, search = self._known, self._over, self._search
        if over and over.failure:  # so no variant was to blame for it
            known.taken = [each for each in known.taken if each.turn.get("failure") != over.failure]
        is_cut_short = search and search.is_cut_short
        limit = "runs" if known.runs >= RUNS_TO_SEARCH else "budget"
        result = ScriptTuning(
            created=self.created,
            script=self._command,
            gain=1.0,
            interval=None,
            ceiling=None,
            step_s=None,
            choice=Choice("as it is", {}, "", None, None, []),
            trials=summary.trials(known) if search else [],
            loader=summary.loader(known) if known.record else None,
            machine=self._machine,
            run={
                "stopped_by": over.reason if over else limit if is_cut_short else None,
                "failure": over.failure if over else None,
                "runs": known.runs,
                "most_runs": MOST_RUNS,
                "elapsed_s": monotonic() - self.began,
                "budget_s": self._budget_s,
                "log": str(self.log),
                "patch": None,
            },
            not_tried=summary.not_tried(search.passed_over, known) if search else [],
            notes=[],
        )
        if search and known.turns(known.own):
            self._add_figures(result, search.best)
        return result

    def _add_figures(self, result: ScriptTuning, best: Variant) -> None:
        known, chosen = self._known, None
        stage, is_whole = summary.stage_of(best, known), summary.is_whole(best, known)
        result.step_s = known.step_s(known.own, stage)
        gain = known.gain(best, stage)
        if summary.helps(gain) and not fixes.obstacle(best, known):
            chosen, result.gain, result.interval = best, gain.value, list(gain.interval or ())
            code, folder, patch = edit.of(best, known.record, allowed_cores())
            result.choice = Choice(
                fixes.label(best, known.own),
                fixes.changes(best, known.own),
                code,
                folder,
                "runs" if is_whole else "turns" if stage == "confirmation" else None,
                list(fixes.side_effects(best, known)),
            )
            with suppress(OSError):
                if folder:
                    self._patch.write_bytes(patch)
                    result.run["patch"] = str(self._patch)
        if known.turns(None):  # whose noise must not put it below a speed that was reached
            result.ceiling = max(result.gain, known.gain(None).value)
        result.notes = list(summary.notes(chosen, is_whole, known))


def _buffer_bytes(own: Variant) -> int:
    """Returns the room for the ceiling's batches. Those from workers lie in shared memory."""
    size, used = proc.shared_space()
    shared = (size - used) // 2 if own.workers and size else _LARGEST_BUFFER
    return min(_LARGEST_BUFFER, memory.room().free // 4, shared)
