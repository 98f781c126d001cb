"""TensorFlow across launches: a worker for each replica, under MultiWorkerMirroredStrategy."""

import json
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import tensorflow as tf

from feedbench.devices.peers import WITHOUT_WORKERS, Peers, host_and_port
from feedbench.machine import loopback

_PARTING_S = 5


class Workers:
    """Starts this worker's server. TensorFlow must be configured, and must not have run."""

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
        gather = self.on_each(lambda value: _replica().all_reduce("SUM", own * value))
        self._gather = tf.function(gather, [tf.TensorSpec([], tf.float64)], autograph=False)

    def on_each(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        without_autograph = tf.autograph.experimental.do_not_convert(function)
        return lambda argument: self._strategy.run(without_autograph, (argument,))

    def averaged(self, gradients: list[Any]) -> Any:
        """Only inside `on_each`."""
        return _replica().all_reduce("MEAN", gradients)

    def largest(self, value: float) -> float:
        return float(self._gather(value).numpy().max())

    def barrier(self) -> None:
        self.largest(0.0)

    def part(self) -> None:
        """A barrier after which this worker's server may stop.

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


def _replica() -> Any:
    return tf.distribute.get_replica_context()
