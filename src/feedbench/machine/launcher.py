"""Finds this process's place among the ranks that a launcher started."""

import json
import os
import sys
from typing import NamedTuple

import psutil

from feedbench.errors import FeedbenchError

_WAY_ON = "Give the builder `rank` and `world`."


class LaunchedRank(NamedTuple):
    launcher: str
    rank: int
    world: int
    on_this_host: int | None = None  # how many of the ranks are, where the launcher says
    cores: int | None = None  # that are set aside for each rank


def place() -> LaunchedRank | None:
    """Returns this process's rank in its process group or its launch, or None if it is alone."""
    return in_process_group() or in_environment()


def in_environment() -> LaunchedRank | None:
    """Returns the rank that a launcher's environment variables give this process, or None.

    The innermost launcher counts, since srun or mpirun may start torchrun, and so on.
    """
    return (
        _from_variables("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
        or _from_tf_config()
        or _from_variables("HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_SIZE")
        or _from_variables(*(f"OMPI_COMM_WORLD_{n}" for n in ("RANK", "SIZE", "LOCAL_SIZE")))
        or _from_hydra()
        or _from_srun()
    )


def in_process_group() -> LaunchedRank | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return LaunchedRank(
            "torch.distributed", distributed.get_rank(), distributed.get_world_size()
        )
    return None


def _from_variables(rank: str, world: str, on_this_host: str = "") -> LaunchedRank | None:
    """Returns the rank in the environment variables of these names, or None."""
    own, total, local = (os.environ.get(name, "") for name in (rank, world, on_this_host))
    # One of the two is no launch: scripts export a WORLD_SIZE before they start any rank.
    if not own or not total or own == "-1":  # which scripts use for "not distributed"
        return None
    if not (own.isdecimal() and total.isdecimal() and int(own) < int(total)):
        raise FeedbenchError(
            f"{rank}={own} and {world}={total} do not name one of a launcher's ranks. {_WAY_ON}"
        )
    return LaunchedRank(world, int(own), int(total), int(local) if local.isdecimal() else None)


def _from_hydra() -> LaunchedRank | None:
    """Reads the rank from MPICH's or Intel MPI's mpirun. Slurm sets the first two variables too."""
    found = _from_variables("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS")
    return found if found and found.on_this_host else None


def _from_tf_config() -> LaunchedRank | None:
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if not (cluster := config.get("cluster")):
            return None
        own = config["task"]["type"], int(config["task"].get("index", 0))
        if own[0] == "evaluator":  # which works alone
            return LaunchedRank("TF_CONFIG", 0, 1)
        if cluster.get("ps"):
            raise FeedbenchError(
                f"TF_CONFIG has parameter servers, so it does not say who reads data. {_WAY_ON}"
            )
        hosts = {
            (kind, index): address.rpartition(":")[0]
            for kind in ("chief", "master", "worker")
            for index, address in enumerate(cluster.get(kind, []))
        }
        here = list(hosts.values()).count(hosts[own])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FeedbenchError(
            f"TF_CONFIG is not JSON that names this task among the workers. {_WAY_ON}"
        ) from error
    return LaunchedRank("TF_CONFIG", list(hosts).index(own), len(hosts), here)


def _from_srun() -> LaunchedRank | None:
    # Not by SLURM_NTASKS, which the one process of a batch script or of salloc has too.
    found = _from_variables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
    if not found or found.world == 1 or _is_in_sruns_terminal():
        return None
    tasks_here, cores = (os.environ.get(f"SLURM_{n}", "") for n in ("GTIDS", "CPUS_PER_TASK"))
    return found._replace(
        on_this_host=len(tasks_here.split(",")) if tasks_here else None,
        cores=int(cores) if cores.isdecimal() else None,
    )


def _is_in_sruns_terminal() -> bool:
    """Returns whether this was typed into `srun --pty bash`, and so runs once for all its tasks."""
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    # A step that is started from such a shell inherits the variable, but has no terminal.
    try:
        return psutil.Process(int(os.environ["SLURM_TASK_PID"])).terminal() is not None
    except (KeyError, ValueError, psutil.Error) as error:
        raise FeedbenchError(
            f"This may be one of srun's tasks, or the only process in its terminal. {_WAY_ON}"
        ) from error
