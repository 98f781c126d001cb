"""One process of a few real training steps, since a framework's devices are set only once."""

import sys
from pathlib import Path

import numpy as np

import feedbench as fb

framework, kind, rank, world, data, folder = sys.argv[1:]
rank, world, folder = int(rank), int(world), Path(folder)
work = fb.workload("fcn5", data, batch_size=32 // world)
STEPS = 4


def batches(replica):
    return [work.reference(ids, 0) for ids in work.batch_ids(0, replica, world)[:STEPS]]


if framework == "torch":
    from feedbench.devices import with_torch
    from feedbench.models.in_torch import Replica

    device = with_torch.start(kind, rank, world, folder / "rendezvous")
    replica = Replica(work.model, device)
    placed = [with_torch.in_place(batch, device) for batch in batches(rank)]
    losses = [float(replica.step(batch)) for batch in placed]
    with_torch.barrier()
else:
    import tensorflow as tf

    from feedbench.devices import with_tensorflow
    from feedbench.devices.peers import Peers
    from feedbench.devices.with_tensorflow import Workers

    devices = with_tensorflow.start(kind, *((1, rank) if "workers" in framework else (world,)))
    steps = list(zip(*map(batches, range(world)), strict=True))
    if framework == "tensorflow-workers":
        peers = Peers(rank, rank, ("127.0.0.1:2222", "127.0.0.1:2223"), "test")
        workers = Workers(peers, on_gpus=kind == "cuda")
        train = with_tensorflow.eager_trainer(work, [workers.device], workers)
        losses = [train([batch]) for batch in batches(rank)]
        workers.part()
    elif framework == "tensorflow":
        losses = list(map(with_tensorflow.eager_trainer(work, devices), steps))
    else:
        with tf.Graph().as_default() as graph:
            towers = [fb.pipelines.feed_dict(work, rank=n, world=world).batch for n in range(world)]
        session = with_tensorflow.new_session(graph)
        loss = with_tensorflow.graph_trainer(work.model, devices, session, towers)
        feeds = (
            {
                tower[key]: batch[key]
                for tower, batch in zip(towers, step, strict=True)
                for key in batch
            }
            for step in steps
        )
        losses = [session.run(loss, feed) for feed in feeds]

np.save(folder / f"{rank}.npy", losses)
