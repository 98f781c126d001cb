"""Real training in TensorFlow: a tower for each replica, all in one process."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from feedbench.devices.tf_workers import Workers
from feedbench.errors import FeedbenchError
from feedbench.machine.cores import usable_cores
from feedbench.models.in_tensorflow import Towers
from feedbench.models.layers import Model
from feedbench.workloads import layout
from feedbench.workloads.workload import Workload


def start(kind: str, world: int, first_gpu: int = 0, processes: int = 1) -> list[str]:
    """Configures TensorFlow, which must not have run yet, and names each tower's device.

    `processes` share this host's cores.
    """
    # TensorFlow sizes its pools by affinity and would overrun a cgroup's quota.
    tf.config.threading.set_intra_op_parallelism_threads(max(1, usable_cores() // processes))
    if kind == "cuda":
        gpus = tf.config.list_physical_devices("GPU")
        if len(own := gpus[first_gpu : first_gpu + world]) < world:
            raise FeedbenchError(
                f"TensorFlow sees {len(gpus)} GPUs and needs {first_gpu + world}. Check nvidia-smi."
            )
        tf.config.set_visible_devices(own, "GPU")
        for gpu in own:
            tf.config.experimental.set_memory_growth(gpu, True)
        return [f"/GPU:{rank}" for rank in range(world)]
    tf.config.set_visible_devices([], "GPU")
    if kind == "emulated":
        return ["/CPU:0"] * world
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * world
    )
    return [f"/CPU:{rank}" for rank in range(world)]


def new_session(graph: Any) -> Any:
    # With no config of its own, a Session takes the one that `start` has set.
    return tf.compat.v1.Session(graph=graph)


def in_place(batch: Mapping[str, Any], device: str) -> dict[str, Any]:
    with tf.device("/CPU:0"):
        ids = tf.constant(batch["id"])
    with tf.device(device):
        return {"id": ids} | {key: tf.identity(batch[key]) for key in batch if key != "id"}


def eager_trainer(
    work: Workload, devices: Sequence[str], workers: Workers | None = None, *, dropout: bool = True
) -> Callable[..., float]:
    """Takes a batch for each tower, and returns when the step is over."""
    # With no signature, each new padded length would be traced afresh.
    specs = {key: tf.TensorSpec(*spec) for key, spec in layout.columns(work).items() if key != "id"}
    towers = Towers(work.model, devices, dropout=dropout, x_dtype=specs["x"].dtype)
    joined: Callable[[Any], Any] = towers.step
    if workers:
        joined = workers.on_each(partial(towers.step, across=workers.averaged))
    steps = {
        alone: tf.function(step, [[specs] * len(devices)], autograph=False)
        for alone, step in ((False, joined), (True, lambda each: towers.step(each, alone=True)))
    }
    return lambda batches, alone=False: float(
        steps[alone]([{key: batch[key] for key in specs} for batch in batches])
    )


def graph_trainer(
    model: Model, devices: Sequence[str], session: Any, batches: Sequence[Mapping[str, Any]]
) -> Any:
    """The loss tensor; fetching it runs a whole training step."""
    towers = Towers(model, devices, x_dtype=batches[0]["x"].dtype, graph=session.graph)
    with session.graph.as_default():
        loss = towers.step(batches)
    towers.initialize(session)
    return loss
