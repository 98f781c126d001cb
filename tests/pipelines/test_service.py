"""datasets_service. Whatever starts a server is in service_checks.py, in a network of its own."""

import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from paths import SUPPORT

import feedbench as fb
from feedbench.commands.compare.request import pipeline_specs
from feedbench.pipelines._specs import DEFAULT, STOCK, parse


def test_it_conforms_and_its_servers_behave(isolated, tmp_path, warm_python):
    files = ["support/service_checks.py", "workloads/test_speech.py"]
    files += ["pipelines/test_conformance.py", "pipelines/test_every_source.py"]
    alike = "large or floats or grey or webdataset or resized or jpegs or rows"
    kinds = f"datasets_service and not ({alike})"
    options = ["-k", f"({kinds}) or service_checks", "-p", "no:cacheprovider", "-v"]
    python = warm_python("tensorflow")
    ran = subprocess.run(
        [*isolated, *python, "-m", "pytest", *files, *options, f"--basetemp={tmp_path}"],
        cwd=SUPPORT.parent,
        env=os.environ | {"IN_OWN_NETWORK": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "Failed to" not in ran.stderr, "at exit, jobs end before workers, then the dispatcher"
    assert "test_builder_conforms[speech-datasets_service] PASSED" in ran.stdout


def test_only_naming_it_starts_servers():
    assert set(STOCK) - set(DEFAULT) == {"datasets_service"}
    assert tuple(spec.name for spec in pipeline_specs(None)) == DEFAULT


@pytest.mark.parametrize(
    "address", ["host:5050", "grpc://my-host.lan:5050", "127.0.0.1:5050", "[::1]:5050"]
)
def test_an_address_keeps_its_colons(address):
    spec = parse(f"datasets_service:threads=2:address={address}:prefetch=4")
    assert spec.settings == {"threads": 2, "address": address, "prefetch": 4}


@pytest.mark.parametrize("address", ["", "host", "5050", "host:0", "host:65536", "http://host:80"])
def test_a_bad_address_is_named(address):
    with pytest.raises(fb.FeedbenchError, match="address must be a dispatcher's host and port"):
        parse(f"datasets_service:address={address}")


def test_what_cannot_reach_a_worker_is_refused_before_any_connection(
    odd_photos, digits, monkeypatch
):
    monkeypatch.setattr("feedbench.pipelines._service.client.served", None)
    with pytest.raises(
        fb.FeedbenchError, match=r"Only Python can decode 7 files, such as .*16.png"
    ):
        fb.pipelines.datasets_service(fb.workload("alexnet", odd_photos, 5), address="localhost:1")
    work = fb.workload("fcn5", digits, 8)
    huge = replace(work.source, array=np.broadcast_to(np.uint8(0), (len(work), 4000, 4000)))
    with pytest.raises(fb.FeedbenchError, match="cannot be sent an array of over 2 GB"):
        fb.pipelines.datasets_service(replace(work, source=huge))


def reordered(numbers, most_held):
    import tensorflow as tf

    from feedbench.pipelines._service.client import in_order

    arriving = tf.data.Dataset.from_tensor_slices(np.array(numbers))
    return in_order(arriving.map(lambda n: (n, (tf.range(n),))), 5, most_held).as_numpy_iterator()


def test_batches_are_put_back_in_order():
    numbers = np.random.default_rng(0).permutation(np.arange(5, 45))
    assert [len(batch) for (batch,) in reordered(numbers, 40)] == list(range(5, 45))


def test_a_lost_batch_is_an_error_and_stays_one():
    import tensorflow as tf

    batches = reordered([5, 7, 8, 9, 10, 6], 3)
    assert len(next(batches)[0]) == 5
    for _ in range(2):
        with pytest.raises(tf.errors.InvalidArgumentError, match="missing after 3 later ones"):
            next(batches)
