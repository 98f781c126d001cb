"""`profile` on real launchers: Lightning with spawned workers, and torchrun."""

import json
import subprocess
import sys

from paths import ROOT
from profiling import codes, finding, profiled, script

SUPPORT = ROOT / "tests" / "support"
LIGHTNING = """
    import time
    import pytorch_lightning as lightning
    import torch
    from data import Spectra

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 1)

        def training_step(self, rows):
            return self.layer(rows).square().mean()

        def validation_step(self, rows):
            self.layer(rows)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    def fit():
        Loader = torch.utils.data.DataLoader
        workers = {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True}
        trainer = lightning.Trainer(max_epochs=9, logger=False, enable_checkpointing=False)
        trainer.fit(Model(), Loader(Spectra(), 4, True, **workers), Loader(torch.randn(40, 8)))
"""
SPECTRA = """
    import time
    import torch

    class Spectra:
        def __len__(self):
            return 48

        def __getitem__(self, index):
            time.sleep(0.03)
            return torch.randn(8)
"""


def test_lightning_with_a_spawned_worker(tmp_path):
    script(tmp_path, LIGHTNING, "model.py")
    script(tmp_path, SPECTRA, "data.py")
    script(tmp_path, "if __name__ == '__main__':\n    import model\n    model.fit()\n")
    ran, result = profiled(tmp_path, sys.executable, "-m", "train", options=["--max-steps", "30"])
    assert (ran.returncode, result["stopped_by"]) == (0, "max-steps"), ran.stderr
    found = finding(result, "input-bound")
    assert (found["file"], found["line"]) == (str(tmp_path / "data.py"), 10)
    assert codes(result) <= {"input-bound", "slow-first-step", "periodic-stall"}  # on a busy host
    (rank,) = result["ranks"]
    assert (rank["steps"], rank["seconds"]["other_loaders"] > 0) == (30, True)


RANKS = """
    import sys, time
    import torch
    from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

    is_faulty = sys.argv[1] == "faulty"
    if not is_faulty:  # a host that stalls would make the healthy loop wait in truth
        sys.path.append(sys.argv[2])
        from profiling import fake_clock
        (clock := fake_clock(__name__, "_feedbench_probe")).__enter__()
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    torch.manual_seed(0)
    rows = torch.randn(80, 4)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))

    def collate(samples):
        time.sleep(0.1 if is_faulty and rank == 1 else 0)
        return torch.stack(samples)

    class Stream(IterableDataset):
        def __iter__(self):
            return iter(rows if is_faulty else rows[rank::2])

    torch.manual_seed(rank)
    sampler = None if is_faulty else DistributedSampler(rows)
    indexed = DataLoader(rows, 8, shuffle=is_faulty, sampler=sampler, collate_fn=collate)
    streamed = DataLoader(Stream(), 8)
    own_shard = DataLoader(torch.randn(len(rows) if is_faulty else 40, 4), 8, shuffle=True)
    for epoch in range(3 if is_faulty else 10_000):
        if sampler:
            sampler.set_epoch(epoch)
        for batches in zip(indexed, streamed, own_shard):
            model(torch.cat(batches)).sum().backward()
            time.sleep(0.03)
"""


def on_two_ranks(folder, isolated, kind, *options):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command = [*torchrun, "--master-addr=127.0.0.1", script(folder, RANKS), kind, SUPPORT]
    ran, result = profiled(folder, *command, prefix=isolated, options=options)
    assert ran.returncode == 0, ran.stderr
    assert [each["rank"] for each in result["ranks"]] == [0, 1]
    return result


def test_torchrun_with_a_straggler_and_data_that_is_not_shared_out(tmp_path, isolated):
    result = on_two_ranks(tmp_path, isolated, "faulty")
    assert finding(result, "straggler")["ranks"] == finding(result, "input-bound")["ranks"] == [1]
    duplicated = [each for each in result["findings"] if each["code"] == "duplicate-samples"]
    assert sorted(each["line"] for each in duplicated) == [27, 28]
    assert result["findings"][:2] == duplicated


def test_a_healthy_torchrun_is_ended_at_one_step_on_both_ranks(tmp_path, isolated):
    result = on_two_ranks(tmp_path, isolated, "healthy", "--max-steps", "40")
    assert codes(result) == set()
    assert [each["steps"] for each in result["ranks"]] == [40, 40]


# Each training is two forked ranks, so that one import of PyTorch serves them all.
TRAININGS = """
    import itertools, json, multiprocessing, os, random
    import torch
    import torch.distributed as dist
    from accelerate.data_loader import prepare_data_loader
    from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, Subset
    import feedbench as fb

    ROWS = torch.randn(192, 4)

    class Noisy(list):
        def __getitem__(self, index):
            return ROWS[index] + sum(self.draw() for _ in range(1 + index % 3))

    def noisy(draw):
        dataset = Noisy(range(len(ROWS)))
        dataset.draw = draw
        return dataset

    def train(batches):
        for rows in batches:
            model(rows).sum().backward()

    def augmented(seed, draw, ways=2, **settings):
        torch.manual_seed(seed), random.seed(seed)
        sampler = DistributedSampler(ROWS, ways, rank % ways)
        train(DataLoader(noisy(draw), 8, sampler=sampler, **settings))

    def prepared(rows=ROWS, **settings):
        loader = DataLoader(rows, 8, **settings)
        train(prepare_data_loader(loader, num_processes=2, process_index=rank))

    def endless():
        def rounds(sampler):
            for epoch in itertools.count():
                sampler.set_epoch(epoch)
                yield from BatchSampler(sampler, 10, True)

        loader = DataLoader(ROWS, batch_sampler=rounds(DistributedSampler(ROWS)))
        train(itertools.islice(loader, 30))

    def uneven():
        return DataLoader(ROWS[:64] if rank else ROWS[64:], 8)

    def joined():
        with model.join():
            train(itertools.islice(uneven(), 12))
            if not rank:
                os._exit(1)

    def agreed():
        batches = iter(uneven())
        while True:
            rows = next(batches, None)
            dist.all_reduce(ended := torch.tensor(int(rows is None)))
            if ended:
                break
            train([rows])

    def crashed():
        train(itertools.islice(batches := iter(uneven()), 8))
        next(batches, None)
        dist.barrier()
        dist.barrier() if rank else 1 / 0

    TRAININGS = {
        "one seed": lambda: augmented(0, lambda: torch.randn(4)),
        "one seed, in workers": lambda: augmented(0, lambda: torch.rand(4), num_workers=1),
        "a seed each": lambda: augmented(rank, random.random),
        "one model in two parts": lambda: augmented(0, random.random, ways=1),
        "split twice": lambda: prepared(sampler=DistributedSampler(ROWS)),
        "split for four": lambda: train(DataLoader(ROWS, 8, sampler=DistributedSampler(ROWS, 4))),
        "a Subset, split again": lambda: prepared(Subset(ROWS, range(rank, 192, 2))),
        "split once": lambda: prepared(Subset(ROWS, range(96))),
        "endless": endless,
        "uneven": lambda: train(uneven()),
        "joined": joined,
        "agreed": agreed,
        "crashed": crashed,
    }

    def main(training, number, store):
        global model, rank
        rank = number
        dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        training()

    import torch._dynamo  # which each rank would import otherwise
    found = {}
    for at, (name, training) in enumerate(TRAININGS.items()):
        with fb.profile() as run:
            fork, store = multiprocessing.get_context("fork"), os.path.abspath(f"store-{at}")
            ranks = [fork.Process(target=main, args=(training, n, store)) for n in range(2)]
            [each.start() for each in ranks], [each.join() for each in ranks]
        found[name] = {each.code: each.evidence for each in run.result.findings}
    print(json.dumps(found))
"""


def test_ranks_that_share_a_seed_skip_samples_or_run_out(tmp_path, isolated, warm_python):
    command = [*isolated, *warm_python("torch"), script(tmp_path, TRAININGS)]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=400, cwd=tmp_path)
    assert ran.returncode == 0, ran.stderr
    found = json.loads(ran.stdout.splitlines()[-1])
    faults = {"frozen-augmentation", "skipped-samples", "uneven-ranks", "duplicate-samples"}
    assert {name: sorted(faults & set(each)) for name, each in found.items()} == {
        "one seed": ["frozen-augmentation"],
        "one seed, in workers": ["frozen-augmentation"],
        "a seed each": [],
        "one model in two parts": ["duplicate-samples"],
        "split twice": ["skipped-samples"],
        "split for four": ["skipped-samples"],
        "a Subset, split again": ["skipped-samples"],
        "split once": [],
        "endless": [],
        "uneven": ["uneven-ranks"],
        "joined": [],
        "agreed": [],
        "crashed": [],
    }, ran.stderr
    assert "about 96 of 192" in found["split twice"]["skipped-samples"]
    assert "on rank 1 after 8 batches" in found["uneven"]["uneven-ranks"]
