"""Tests that start tf.data servers. test_service.py runs them in a network of their own."""

import multiprocessing
import os
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import shards
import tensorflow as tf
from network import listeners
from reference_checks import assert_reference, read

import feedbench as fb
from feedbench.commands.compare.checks import values
from feedbench.machine import loopback
from feedbench.pipelines._service import client, servers
from feedbench.workloads import evaluation

assert os.environ.get("IN_OWN_NETWORK"), "the service at DISPATCHER listens on every interface"
service = tf.data.experimental.service
DISPATCHER = "localhost:5050"
left_at_exit = []


def serve(role, ready):
    if role == "dispatcher":
        server = service.DispatchServer(service.DispatcherConfig(port=5050))
    else:
        server = service.WorkerServer(service.WorkerConfig(DISPATCHER))
    ready.set()
    server.join()


@pytest.fixture(scope="module", autouse=True)
def remote_workers():
    """Forked before TensorFlow has started here, which saves importing it three times."""
    context, processes = multiprocessing.get_context("fork"), []
    for role in ("dispatcher", "worker", "worker"):
        ready = context.Event()
        processes.append(context.Process(target=serve, args=(role, ready), daemon=True))
        processes[-1].start()
        assert ready.wait(60)
    yield [psutil.Process(process.pid) for process in processes[1:]]
    for process in processes:
        process.kill()


def listening():
    return sum(each.status == "LISTEN" for each in psutil.Process().net_connections())


def test_no_server_starts_where_it_cannot_be_kept_from_other_hosts(digits, monkeypatch):
    monkeypatch.setattr(loopback, "_INTERFACE", "missing")
    monkeypatch.setattr(service, "DispatchServer", None)
    with pytest.raises(fb.FeedbenchError, match=r"cannot be kept from other hosts.*Use datasets"):
        fb.pipelines.datasets_service(fb.workload("fcn5", digits, 8))


def test_towers_share_servers_on_loopback_that_stop_with_the_last(digits):
    work, (_, others) = fb.workload("fcn5", digits, 8), listeners(os.getpid())
    towers = [fb.pipelines.datasets_service(work, rank=r, world=2, workers=2) for r in (0, 1)]
    inward, outward = listeners(os.getpid())
    assert (len(inward), outward) == (3, others)
    assert isinstance(towers[0], tf.data.Dataset)
    assert listening() == 3
    batches = iter(towers[1])
    del towers
    assert_reference(work, read(batches, most=2), 0, steps=12)
    del batches
    assert listening() == 0


def test_every_worker_at_an_address_helps_and_the_order_is_kept(
    photos, remote_workers, monkeypatch
):
    work, starts = fb.workload("alexnet", photos, 2), []
    start_job = client._Client._start_job
    monkeypatch.setattr(
        client._Client, "_start_job", lambda *given: starts.append(1) or start_job(*given)
    )
    before = [worker.io_counters().read_chars for worker in remote_workers]
    dataset = fb.pipelines.datasets_service(work, address=f"grpc://{DISPATCHER}")
    batches = read(dataset) + read(dataset)
    expected = read(fb.pipelines.datasets(work, epochs=2))
    for key in ("id", "x", "y"):
        assert np.array_equal([each[key] for each in batches], [each[key] for each in expected])
    assert len(starts) == 1, "the second pass goes on with the first one's job"
    assert listening() == 0
    one_photo = min(Path(path).stat().st_size for path in work.source.paths)
    for worker, earlier in zip(remote_workers, before, strict=True):
        assert worker.io_counters().read_chars - earlier > one_photo


def test_a_service_that_cannot_work_is_an_error(digits, monkeypatch):
    def refuses(message, **settings):
        with pytest.raises(fb.FeedbenchError, match=message):
            fb.pipelines.datasets_service(fb.workload("fcn5", digits, 8), **settings)

    monkeypatch.setattr(servers, "PATIENCE_S", 0)
    refuses("has 2 workers after 0 s, and needs 3", address=DISPATCHER, workers=3)
    dispatcher = service.DispatchServer()
    refuses("has 0 workers", address=dispatcher.target)
    config = service.WorkerConfig(dispatcher.target.removeprefix("grpc://"))
    service.WorkerServer(config).stop()
    refuses("lists 1 worker, but nothing answers at localhost", address=dispatcher.target)
    address = dispatcher.target
    dispatcher.stop()
    refuses("No tf.data service dispatcher answered at localhost", address=address)


def test_servers_stop_while_their_workers_are_calling_python(odd_photos, monkeypatch):
    from feedbench.data import images

    decode = images.decode
    monkeypatch.setattr(images, "decode", lambda path: time.sleep(0.05) or decode(path))
    work = fb.workload("alexnet", odd_photos, 2)
    next(iter(fb.pipelines.datasets_service(work, epochs=100)))
    assert listening() == 0


def test_the_program_can_end_with_servers_at_work(odd_photos):
    """It is the exit that is tested, by the caller."""
    dataset = fb.pipelines.datasets_service(fb.workload("alexnet", odd_photos, 5))
    left_at_exit.append(unfinished := iter(dataset.repeat()))
    assert len(read(unfinished, most=3)) == 3


@pytest.mark.parametrize("evaluate", [False, True])
def test_workers_share_one_stream(evaluate, tmp_path):
    local = fb.workload("alexnet", shards.write_tars(tmp_path, 123, 10), 4)
    remote, steps = shards.counted(local), 30 + evaluate
    keywords = {"workers": 2, "shuffle_buffer": 8, "requests": 1, "evaluate": evaluate}
    dataset = fb.pipelines.datasets_service(remote, **keywords)
    batches = read(dataset) + read(dataset)
    assert shards.READS.value <= 2 * 13 + 11  # it works ahead into the next epoch
    expected = fb.pipelines.fast(local, shuffle_buffer=8, evaluate=evaluate, epochs=2)
    assert [each["id"].tolist() for each in batches] == [each["id"].tolist() for each in expected]
    work = evaluation.of(local) if evaluate else local
    for step in range(0, 2 * steps, 5):
        assert not values.content_problem(work, batches[step], step // steps)[0]
