"""Finds whether an IterableDataset shares its samples out among workers, or gives each one all."""

import hashlib
import pickle
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from feedbench.commands.tune.jobs import users_loader
from feedbench.devices.batches import to_array
from feedbench.jobs import job

LOOKED_AT = 256  # samples for each worker


@dataclass(frozen=True)
class Sharding:
    verdict: Literal["shards", "repeats", "unknown"]
    samples: int | None  # in an epoch, if that ended within what was looked at


@dataclass(frozen=True)
class ShardingJob:
    """Reads the dataset with one worker and with two, and compares the samples."""

    loader: Path

    def run(self, context: job.Context) -> Sharding:
        from torch.utils.data import DataLoader

        arguments = users_loader.unpacked(self.loader, with_workers=True)

        def stream(workers: int) -> list[bytes]:
            digests = []
            for digest in DataLoader(
                arguments["dataset"],
                batch_size=None,
                num_workers=workers,
                collate_fn=_digest,
                worker_init_fn=partial(_seeded_alike, arguments.get("worker_init_fn")),
                multiprocessing_context=arguments.get("multiprocessing_context"),
            ):
                context.heartbeat.beat()
                digests.append(digest)
                if len(digests) == workers * LOOKED_AT:
                    break
            return digests

        one, two = stream(1), stream(2)
        if len(one) < LOOKED_AT:
            return Sharding("repeats" if len(two) > len(one) else "shards", len(one))
        # Two workers take turns. Samples that are equal in any case prove nothing.
        shared, twice_in_one = set(two[::2]) & set(two[1::2]), len(one) - len(set(one))
        if two[::2] == two[1::2]:
            return Sharding("repeats", None)
        is_clear = len(shared) <= 2 * twice_in_one and stream(1) == one
        return Sharding("shards" if is_clear else "unknown", None)


def _seeded_alike(users_own: Callable[[int], None] | None, worker: int) -> None:
    # Or random augmentation would disguise a sample that two workers both give.
    import torch

    if users_own:
        users_own(worker)
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)


def _digest(sample: Any) -> bytes:
    if isinstance(sample, Mapping):
        sample = list(sample.values())
    if isinstance(sample, tuple | list):
        contents = b"".join(map(_digest, sample))
    elif hasattr(sample, "detach"):  # a tensor's pickle holds its address
        contents = to_array(sample.double() if sample.is_floating_point() else sample).tobytes()
    elif hasattr(sample, "__dict__") and not hasattr(sample, "tobytes"):
        contents = _digest(vars(sample))
    else:
        contents = pickle.dumps(sample)
    return hashlib.blake2b(contents, digest_size=16).digest()
