"""Workloads whose models are tiny, or misbehave at chosen batch sizes."""

import time

import numpy as np

import feedbench as fb

ROWS = np.random.default_rng(0).normal(size=(40, 6)).astype(np.float32)
LABELS = np.arange(40) % 3


def in_torch():
    from torch import nn

    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(inplace=True), nn.Linear(8, 3))


def in_keras():
    from keras import Sequential, layers

    return Sequential([layers.Dense(8, name="hidden"), layers.BatchNormalization(name="norm")])


def tiny():
    return fb.define_workload("tiny", ROWS, LABELS, torch_model=in_torch, tensorflow_model=in_keras)


def without_model():
    return fb.define_workload("bare", ROWS, LABELS)


def troubled():
    def build():
        import torch

        class Troubled(torch.nn.Linear):
            def forward(self, x):
                if len(x) == 1:
                    torch.empty(2**50)
                time.sleep(600 if len(x) == 4 else 0)
                return super().forward(x)

        return Troubled(6, 3)

    return fb.define_workload("troubled", ROWS, LABELS, torch_model=build)


def slow():
    """A step at its usual batch would take most of an hour."""

    def build():
        import torch

        class Slow(torch.nn.Linear):
            def forward(self, x):
                time.sleep(0.03 * len(x))
                return super().forward(x)

        return Slow(6, 3)

    return fb.define_workload("slow", ROWS, LABELS, torch_model=build, batch_size=100_000)
