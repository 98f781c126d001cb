"""Trains in TensorFlow: a tower for each replica in one process, or a worker in each launch."""

import json
import os
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from time import monotonic, time
from typing import Any

import tensorflow as tf

from feedbench.devices.loop import Step
from feedbench.devices.peers import WITHOUT_WORKERS, Peers, host_and_port
from feedbench.errors import FeedbenchError
from feedbench.machine import loopback
from feedbench.machine.cores import usable_cores
from feedbench.models.in_tensorflow import Towers
from feedbench.models.layers import Model
from feedbench.pipelines import GraphInput
from feedbench.traces.recording import LOADER_MARK
from feedbench.workloads import layout
from feedbench.workloads.workload import Workload

_PARTING_S = 5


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


class Workers:
    """Joins other launches under MultiWorkerMirroredStrategy, and starts this worker's server.

    TensorFlow must be configured, and must not have run.
    """

    def __init__(self, peers: Peers, *, on_gpus: bool) -> None:
        if peers.on_one_host:
            ports = [host_and_port(address)[1] for address in peers.addresses]
            addresses = [f"{loopback.ADDRESS}:{port}" for port in ports]
            loopback.hold_collectives()
            os.environ["TF_GRPC_REUSE_PORT"] = "true"
            with loopback.confined(WITHOUT_WORKERS, ports[peers.rank]):
                self._strategy = _strategy(addresses, peers.rank, on_gpus)
        else:
            self._strategy = _strategy(peers.addresses, peers.rank, on_gpus)
        (self.device,) = self._strategy.extended.worker_devices
        # One sum, where `all_gather` would first exchange the shapes.
        own = tf.one_hot(peers.rank, len(peers.addresses), dtype=tf.float64)
        replica = tf.distribute.get_replica_context
        gather = self.on_each(lambda value: replica().all_reduce("SUM", own * value))
        self._gather = tf.function(gather, [tf.TensorSpec([], tf.float64)], autograph=False)

    def on_each(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        without_autograph = tf.autograph.experimental.do_not_convert(function)
        return lambda argument: self._strategy.run(without_autograph, (argument,))

    def averaged(self, gradients: list[Any]) -> Any:
        """Returns the mean of every worker's gradients. It works only inside `on_each`."""
        return tf.distribute.get_replica_context().all_reduce("MEAN", gradients)

    def largest(self, value: float) -> float:
        return float(self._gather(value).numpy().max())

    def barrier(self) -> None:
        self.largest(0.0)

    def part(self) -> None:
        """Waits for the other workers, so that this one's server may stop.

        One worker can leave a barrier while another still fetches its part of it. So a second
        follows: none leaves that before all have finished the first, and it is allowed to fail.
        """

        def barrier_that_may_fail() -> None:
            with suppress(tf.errors.OpError):
                self.barrier()

        self.barrier()
        second = threading.Thread(target=barrier_that_may_fail, daemon=True)
        second.start()
        second.join(_PARTING_S)


def _strategy(addresses: Sequence[str], rank: int, on_gpus: bool) -> Any:
    task = {"type": "worker", "index": rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})
    # Left to itself, it sends a GPU's gradients through the hosts' memory.
    ways = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=ways.NCCL if on_gpus else ways.AUTO
    )
    return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)


def eager_trainer(
    work: Workload, devices: Sequence[str], workers: Workers | None = None, *, dropout: bool = True
) -> Callable[..., float]:
    """Returns a function that trains on a batch for each tower, waits, and gives the loss."""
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
    """Returns a loss tensor whose fetching runs a whole training step."""
    towers = Towers(model, devices, x_dtype=batches[0]["x"].dtype, graph=session.graph)
    with session.graph.as_default():
        loss = towers.step(batches)
    towers.initialize(session)
    return loss


class SessionSteps:
    """Yields steps through `Session.run`, where the wait for input is inside the call.

    A timer around the call's feeds would see none of it, so the graph stamps each batch's arrival.
    `train`, if given, runs in the same call. The batches that come back hold only their ids.
    """

    def __init__(self, session: Any, inputs: Sequence[GraphInput], train: Any = None) -> None:
        self._session, self._inputs = session, inputs
        with session.graph.as_default(), tf.device("/CPU:0"):
            stamps = []
            for source in inputs:
                with tf.control_dependencies([tf.identity(t) for t in source.batch.values()]):
                    stamps.append(tf.timestamp())
            ids = tf.stack([source.batch["id"] for source in inputs])
            self._fetches = [tf.stack(stamps), ids] + ([] if train is None else [train])
        self._run_without_feed = session.make_callable(self._fetches)

    def __iter__(self) -> Generator[Step, None, None]:
        with ExitStack() as stack:
            passes = [stack.enter_context(i.running(self._session)) for i in self._inputs]
            while True:
                feed, moments = dict[Any, Any](), [monotonic()]
                for feeds in passes:
                    if (part := next(feeds, None)) is None:
                        return
                    feed |= part
                    moments.append(monotonic())
                called = moments[-1]
                fetched = (
                    self._session.run(self._fetches, feed) if feed else self._run_without_feed()
                )
                # tf.timestamp reads the wall clock, which may be adjusted at any moment.
                returned = monotonic()
                offset = returned - time()
                ready = [
                    min(max(stamp + offset, called), returned) for stamp in fetched[0].tolist()
                ]
                queued = [called - moments[0] - (end - start) for start, end in pairwise(moments)]
                yield [{"id": row} for row in fetched[1]], ready, queued


class TensorFlowProfiler:
    def __init__(self, *, uses_session: bool) -> None:
        self._uses_session = uses_session

    def recording(self, folder: Path) -> Any:
        return tf.profiler.experimental.Profile(str(folder))

    def step(self, number: int) -> Any:
        return tf.profiler.experimental.Trace("train", step_num=number, _r=1)

    def loader(self) -> Any:
        # `Session.run` takes the batch and trains in one call.
        return nullcontext() if self._uses_session else tf.profiler.experimental.Trace(LOADER_MARK)
