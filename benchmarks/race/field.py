"""The contenders of one race: entering them, tuning them, and ending their processes."""

import importlib
from contextlib import ExitStack
from statistics import median

from race.contender import Contender, LeftOutError, rates_in_turns

SWEEP_TURNS, SWEEP_TURN_S = 2, 0.25


def note(text):
    print(f"     {text}", flush=True)


def installed(files, work, cached):
    """Imports them here, so that each contender is forked ready to start."""
    rivals = []
    for name in files:
        try:
            rivals += importlib.import_module(f"rivals.{name}").rivals(work, cached)
        except ImportError as error:
            note(f"{name}: not run: {error}")
    return rivals


class Field(ExitStack):
    def __init__(self, work, warm_epochs=0):
        super().__init__()
        self._work, self._warm_epochs = work, warm_epochs

    def enter(self, rival, settings):
        """Those that run and deliver the workload's data."""
        entered = []
        for setting in settings:
            try:
                entered.append(Contender(rival, setting, self._work, self._warm_epochs))
                self.callback(entered[-1].close)
            except LeftOutError as why:
                note(f"{rival.name} {' '.join(map(str, setting.values()))}: {why}")
        return entered

    def tuned(self, rival):
        """A list of its fastest contender, or of none."""
        best, setting = [], {axis: values[0] for axis, values in rival.axes.items()}
        for axis, values in rival.axes.items():
            untried = [setting | {axis: value} for value in values[len(best) :]]
            best += self.enter(rival, untried)
            if not best:
                break
            if len(best) > 1:
                rates = medians(rates_in_turns(best, SWEEP_TURNS, SWEEP_TURN_S))
                swept = (f"{each.setting[axis]}: {rate:,.0f}" for each, rate in rates.items())
                note(f"{rival.name} {axis}: {', '.join(swept)}")
                best = _winner(rates, favourite=best[0])
            setting = best[0].setting
        return best


def _winner(rates, favourite):
    """An upset must happen twice, since a pick that noise made would slow the rival."""
    leader = max(rates, key=rates.get)
    if leader is not favourite:
        again = medians(rates_in_turns([favourite, leader], SWEEP_TURNS, SWEEP_TURN_S))
        if again[favourite] > again[leader]:
            rates = rates | {leader: 0, favourite: rates[leader]}
    return fastest(rates, 1)


def medians(rates):
    return {each: median(turns) for each, turns in rates.items()}


def fastest(rates, count):
    """Closes the others."""
    ranked = sorted(rates, key=rates.get, reverse=True)
    for each in ranked[count:]:
        each.close()
    return ranked[:count]
