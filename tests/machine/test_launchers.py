"""Where builders get `rank` and `world` from, when they are not given."""

import json
import os
import pty
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
from reference_checks import read

import feedbench as fb
from feedbench.machine import cores

CLUSTER = {"chief": ["a:1"], "worker": ["a:2", "b:1"]}
TORCHRUN = {"RANK": 1, "WORLD_SIZE": 2}
BATCH_SCRIPT = {"SLURM_PROCID": 0, "SLURM_NTASKS": 4}
SRUN = {"SLURM_PROCID": 3, "SLURM_NTASKS": 8, "SLURM_STEP_NUM_TASKS": 4}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": 2, "OMPI_COMM_WORLD_SIZE": 3}
WORK = fb.define_workload("rows", np.zeros((24, 1), np.float32), [0] * 24, batch_size=2)


def tf_config(kind, index, cluster=CLUSTER):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})}


@pytest.fixture
def launch(monkeypatch):
    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


def assert_place(pipeline, rank, world, epoch=0):
    due = WORK.batch_ids(epoch, rank, world).tolist()
    assert (len(pipeline), [batch["id"].tolist() for batch in read(pipeline)]) == (len(due), due)


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        (TORCHRUN, (1, 2)),
        (tf_config("chief", 0), (0, 3)),
        (tf_config("worker", 1), (2, 3)),
        (SRUN, (3, 4)),
        (OPEN_MPI, (2, 3)),
        ({"PMI_RANK": 1, "PMI_SIZE": 3, "MPI_LOCALNRANKS": 3}, (1, 3)),
        ({"HOROVOD_RANK": 1, "HOROVOD_SIZE": 3}, (1, 3)),
        # One launcher inside another.
        (SRUN | TORCHRUN, (1, 2)),
        (SRUN | OPEN_MPI, (2, 3)),
        (SRUN | tf_config("evaluator", 0), (0, 1)),
        # A process that is alone.
        (BATCH_SCRIPT, (0, 1)),
        (BATCH_SCRIPT | {"SLURM_STEP_NUM_TASKS": 1, "SLURM_PTY_PORT": 1}, (0, 1)),
        ({"WORLD_SIZE": 8}, (0, 1)),
        ({"RANK": -1, "WORLD_SIZE": 1}, (0, 1)),
        ({"TF_CONFIG": "{}"}, (0, 1)),
    ],
)
def test_a_builder_takes_the_launchers_place(variables, place, launch):
    launch(variables)
    assert_place(fb.pipelines.fast(WORK), *place)


@pytest.mark.parametrize(("has_terminal", "world"), [(True, 1), (False, 4)])
def test_what_is_typed_into_sruns_shell_runs_alone(has_terminal, world, launch):
    ends = pty.openpty()
    script = f"{f'exec 3<>{os.ttyname(ends[1])};' if has_terminal else ''} echo; read line"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", script], start_new_session=True, **pipes) as task:
        task.stdout.readline()
        launch(SRUN | {"SLURM_PROCID": 0, "SLURM_PTY_PORT": 1, "SLURM_TASK_PID": task.pid})
        assert_place(fb.pipelines.fast(WORK), 0, world)
    for end in ends:
        os.close(end)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"RANK": 2, "WORLD_SIZE": 2}, "RANK=2 and WORLD_SIZE=2 do not name"),
        ({"RANK": "first", "WORLD_SIZE": 2}, "RANK=first"),
        ({"TF_CONFIG": "{"}, "TF_CONFIG is not JSON"),
        (tf_config("worker", 2), "names this task"),
        (tf_config("chief", 0, CLUSTER | {"ps": ["c:1"]}), "parameter servers"),
        (SRUN | {"SLURM_PTY_PORT": 1}, "or the only process in its terminal"),
    ],
)
def test_an_unclear_launch_is_refused_unless_both_are_given(variables, message, launch):
    launch(variables)
    with pytest.raises(fb.FeedbenchError, match=message):
        fb.pipelines.fast(WORK)
    assert_place(fb.pipelines.fast(WORK, rank=2, world=3), 2, 3)


def test_one_of_the_two_must_agree_with_the_launcher(launch):
    with pytest.raises(fb.FeedbenchError, match="rank=1 is given without `world`, and no launcher"):
        fb.pipelines.fast(WORK, rank=1)
    assert_place(fb.pipelines.fast(WORK, world=3), 0, 3)
    launch(TORCHRUN)
    assert_place(fb.pipelines.fast(WORK, rank=1), 1, 2)
    assert_place(fb.pipelines.fast(WORK, world=2), 1, 2)
    assert_place(fb.pipelines.fast(WORK, world=1), 0, 1)
    for given in ({"rank": 0}, {"world": 4}):
        with pytest.raises(fb.FeedbenchError, match="WORLD_SIZE makes this rank 1 of 2"):
            fb.pipelines.fast(WORK, **given)


@pytest.mark.parametrize(
    ("variables", "world", "due"),
    [
        (OPEN_MPI | {"OMPI_COMM_WORLD_LOCAL_SIZE": 1}, 3, 24),
        (tf_config("chief", 0), 3, 12),
        (SRUN | {"SLURM_GTIDS": "2,3"}, 4, 12),
        (SRUN | {"SLURM_GTIDS": "2,3", "SLURM_CPUS_PER_TASK": 24}, 4, 24),
        (SRUN | {"SLURM_GTIDS": "2,3", "SLURM_CPUS_PER_TASK": 24}, 8, 3),  # not its ranks
    ],
)
def test_only_this_hosts_ranks_share_its_cores(variables, world, due, launch, monkeypatch):
    monkeypatch.setattr(cores, "usable_cores", lambda: 24)
    launch(variables)
    assert cores.cores_per_replica(world) == due


@contextmanager
def process_group(rank, world):
    from torch import distributed
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", rank=rank, world_size=world, store=FakeStore())
    try:
        yield
    finally:
        distributed.destroy_process_group()


@pytest.mark.parametrize("name", ["fast", "dataloader", "queue"])
def test_a_process_group_counts_even_if_it_starts_later(name, launch):
    launch(TORCHRUN)  # as where a scheduler numbers the hosts, and each spawns its ranks
    build = getattr(fb.pipelines, name)
    early, fixed = build(WORK), build(WORK, rank=0, world=2)
    with process_group(2, 3):
        assert_place(build(WORK), 2, 3)
        assert_place(early, 2, 3)
        assert_place(fixed, 0, 2)


def test_dali_cannot_follow_a_later_group_and_says_so():
    early = fb.pipelines.dali(WORK)
    with process_group(2, 3):
        assert_place(fb.pipelines.dali(WORK), 2, 3)
        with pytest.raises(fb.FeedbenchError, match="Build it afterwards"):
            read(early)


def test_a_trainer_sets_the_epoch_of_a_dataloader():
    loader = fb.pipelines.dataloader(WORK, first_epoch=2)
    loader.sampler.set_epoch(3)
    assert_place(loader, 0, 1, epoch=5)


def test_a_strategy_does_not_share_out_a_share(launch):
    from tensorflow.python.distribute.input_ops import auto_shard_dataset

    launch(tf_config("worker", 0))
    dataset = fb.pipelines.datasets(WORK).map(lambda batch: batch["id"])
    assert len(list(auto_shard_dataset(dataset, num_shards=3, index=1))) == 24 // (3 * 2)


LIGHTNING = """
import sys, numpy as np, pytorch_lightning as pl, torch, feedbench as fb

class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def note(self, stage, batch):
        with open(f"{sys.argv[1]}/{stage}", "a") as file:
            file.write(" ".join(map(str, batch["id"].tolist())) + " ")
    def training_step(self, batch):
        self.note("train", batch)
        return self.layer(batch["x"]).sum()
    def validation_step(self, batch):
        self.note("validate", batch)
        self.log("size", float(len(batch["id"])), on_step=True, sync_dist=True)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

def work(count):
    return fb.define_workload("rows", np.zeros((count, 1), "f4"), [0] * count, batch_size=2)

pl.Trainer(accelerator="cpu", devices=2, strategy="ddp_fork", max_epochs=1, logger=False,
    enable_checkpointing=False, num_sanity_val_steps=0, default_root_dir=sys.argv[1],
).fit(Model(), fb.pipelines.dataloader(work(12)), fb.pipelines.dataloader(work(9), evaluate=True))
"""


def test_lightning_sees_every_sample_once(isolated, tmp_path, warm_python):
    command = [*isolated, *warm_python("torch"), "-c", LIGHTNING, tmp_path]
    subprocess.run(command, check=True, timeout=200)
    for stage, count in {"train": 12, "validate": 9}.items():
        assert sorted(map(int, (tmp_path / stage).read_text().split())) == list(range(count))
