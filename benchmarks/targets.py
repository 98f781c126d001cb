"""Prints each figure beside its target, and ends with status 1 if any target is missed."""

import sys


class Targets:
    def __init__(self):
        self._missed = 0

    def report(self, name, figure, met):
        self._missed += not met
        print(f"{'ok  ' if met else 'MISS'} {name:<44} {figure}", flush=True)

    def exit(self):
        sys.exit(1 if self._missed else 0)
