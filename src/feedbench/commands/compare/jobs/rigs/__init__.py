"""A Rig is one process's share of a row, ready to run: its replicas' pipelines and devices."""

from feedbench.commands.compare.jobs.rigs.base import Rig, Setup
from feedbench.jobs import job


def rig_for(setup: Setup, context: job.Context) -> Rig:
    if setup.framework == "torch":
        from feedbench.commands.compare.jobs.rigs.in_torch import TorchRig

        return TorchRig(setup, context)
    if setup.framework == "tensorflow":
        from feedbench.commands.compare.jobs.rigs.in_tensorflow import TensorFlowRig

        return TensorFlowRig(setup, context)
    return Rig(setup, context)
