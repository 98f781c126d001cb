"""Measures how often `profile` names a line of slow Python, and not the call that follows it.

The sampler needs the GIL, so it is most likely to look when a call has just let the GIL go. Run
this on an idle host: with every core busy, the sampler's thread can wake too late.
"""

import time

import torch
from targets import Targets

import feedbench as fb

RUNS, RIGHT_IN = 20, 18


def tokenise():
    return sum(number * number for number in range(40_000))


class Texts(torch.utils.data.Dataset):
    def __len__(self):
        return 300

    def __getitem__(self, index):
        value = tokenise()
        time.sleep(0)  # lets the GIL go
        return value


def is_named():
    with fb.profile() as run:
        for _ in torch.utils.data.DataLoader(Texts(), 10):
            torch.ones(1, requires_grad=True).backward()
    return run.result.findings[0].line == tokenise.__code__.co_firstlineno + 1


if __name__ == "__main__":
    targets, right = Targets(), sum(is_named() for _ in range(RUNS))
    targets.report("the slow line is named", f"in {right} of {RUNS} runs", right >= RIGHT_IN)
    targets.exit()
