"""Reads of one object, through faults, threads and forks, from MinIO on loopback."""

import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from importlib import util

import pytest
from object_store import BUCKET, PUBLIC_BUCKET

from feedbench.data import formats
from feedbench.data.found import BadSample
from feedbench.data.storage import attempts, objects, stores
from feedbench.errors import FeedbenchError

DATA = os.urandom(100_000)


@pytest.fixture(params=["s3", "http"])
def file(request, s3, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    monkeypatch.setattr(attempts, "_PAUSES_S", (0.001,) * 3)
    s3.client.put_object(Bucket=PUBLIC_BUCKET, Key="a b+é", Body=DATA)
    url = f"s3://{PUBLIC_BUCKET}/a b+é"
    url = url if request.param == "s3" else f"{s3.endpoint}/{PUBLIC_BUCKET}/a%20b%2B%C3%A9"
    stores.forget(url)
    return objects.at(url)


def failure(action):
    with pytest.raises(FeedbenchError) as raised:
        action()
    error = raised.value
    assert not isinstance(error, OSError | BadSample)  # or --skip-bad would skip it
    assert str(type(error)(str(error))) == str(error)  # as a DataLoader makes it again
    return str(error)


def test_it_reads_only_the_range_that_is_asked_for(file, s3):
    s3.set()
    assert [file.read(10, 5), file.read(99_998, 9), file.read(100_000, 1)] == [
        *(DATA[10:15], DATA[-2:], b"")
    ]
    with file.open() as stream:
        assert (stream.seek(-4, os.SEEK_END), stream.read(), stream.tell()) == (
            *(99_996, DATA[-4:], 100_000),
        )
    assert s3.counts() == {"requests": 3, "bytes": 11, "most_in_flight": 1}


@pytest.mark.parametrize("fault", ["slow-down", "too-many", "drop", "cut", "expired"])
def test_a_fault_that_passes_is_retried(fault, file, s3):
    s3.set(faults=[fault])
    assert file.read(7, 50_000) == DATA[7:50_007]
    assert s3.counts()["requests"] == 2


@pytest.mark.parametrize(
    ("fault", "message"), [("slow-down", "throttling"), ("cut", "again and"), ("expired", "expire")]
)
def test_a_fault_that_lasts_ends_in_an_error(fault, message, file, s3, monkeypatch):
    monkeypatch.setattr("urllib3.Retry.sleep", lambda *_: None)
    s3.set(faults=[fault] * 99)
    assert message in failure(lambda: file.read(7, 50_000))
    assert 2 <= s3.counts()["requests"] <= 6


@pytest.mark.parametrize("new", [DATA[::-1], DATA[:5]])
def test_a_changed_object_is_an_error_and_has_another_state(new, file, s3):
    assert file.state() == objects.at(file.location).state()
    s3.client.put_object(Bucket=PUBLIC_BUCKET, Key="a b+é", Body=new)
    assert "has changed since it was listed" in failure(lambda: file.read(10, 5))
    assert file.state() != objects.at(file.location).state()


@pytest.mark.parametrize(
    ("fault", "message"), [("ignore-range", "the range"), ("ignore-if-match", "has changed")]
)
def test_a_server_that_ignores_a_header_gives_no_wrong_bytes(fault, message, s3, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")  # a signature would cover the header
    stores.forget(url := f"s3://{PUBLIC_BUCKET}/plain")
    s3.client.put_object(Bucket=PUBLIC_BUCKET, Key="plain", Body=DATA)
    assert (file := objects.at(url)).read(10, 5) == DATA[10:15]
    if fault == "ignore-if-match":
        s3.client.put_object(Bucket=PUBLIC_BUCKET, Key="plain", Body=DATA[::-1])
    s3.set(faults=[fault])
    assert message in failure(lambda: file.read(10, 5))


def test_credentials_that_were_renewed_are_found(s3, monkeypatch):
    s3.client.put_object(Bucket=BUCKET, Key="private", Body=DATA)
    stores.forget(url := f"s3://{BUCKET}/private")
    file = objects.at(url)
    with monkeypatch.context() as expired:
        expired.setenv("AWS_SECRET_ACCESS_KEY", "out of date")
        stores.forget(url)
        assert "AWS_PROFILE" in failure(lambda: file.read(0, 5))
    assert file.read(0, 5) == DATA[:5]


def test_s3_is_tried_more_than_three_times(s3, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda _: None)
    s3.client.put_object(Bucket=BUCKET, Key="private", Body=DATA)
    stores.forget(url := f"s3://{BUCKET}/private")
    file = objects.at(url)
    s3.set(faults=["slow-down", "drop", "too-many", "slow-down", "drop"])
    assert file.read(0, 5) == DATA[:5]


def test_128_threads_have_128_requests_in_flight(file, s3):
    # A busy host needs a longer delay to start them all.
    with ThreadPoolExecutor(128) as pool:
        for delay_ms in (500, 2000, 8000):
            s3.set(delay_ms=delay_ms)
            assert b"".join(pool.map(file.read, range(128), [1] * 128)) == DATA[:128]
            if s3.counts()["most_in_flight"] == 128:
                break
    assert s3.counts()["most_in_flight"] == 128


def test_forked_processes_share_no_connection_with_their_parent(file):
    def check(start):
        assert all(file.read(n, 99) == DATA[n : n + 99] for n in range(start, start + 30))

    file = pickle.loads(pickle.dumps(file))
    check(0)
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=check, args=[start]) for start in (1000, 2000)]
    for child in children:
        child.start()
    check(0)
    assert [child.join(60) or child.exitcode for child in children] == [0, 0]
    check(0)


@pytest.mark.parametrize("scheme", ["s3", "gs", "hf", "https"])
def test_a_missing_extra_is_named(scheme, monkeypatch):
    monkeypatch.setattr(util, "find_spec", lambda name: None)
    monkeypatch.setattr(stores.kind_of(f"{scheme}://"), "__init__", None)  # so that none is made
    extra = {"gs": "gcs"}.get(scheme, scheme)
    message = failure(lambda: formats.read(f"{scheme}://127.0.0.1/a.tar"))
    assert message.endswith(f"pip install 'feedbench[{extra}]'")


def test_keys_in_a_buckets_url_are_refused_and_not_shown(s3):
    message = failure(lambda: formats.read("s3://id:se/cret@data/a.tar"))
    assert message.startswith("Leave the keys out of s3://data/a.tar.")


def test_an_unknown_scheme_is_refused():
    assert "one of: s3://, gs://" in failure(lambda: formats.read("ftp://127.0.0.1/a.tar"))
