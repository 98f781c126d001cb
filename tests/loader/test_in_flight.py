"""Samples that wait go in flight, and whatever a dataset does, its batches are PyTorch's own."""

import collections
import datetime
import functools
import gc
import http.server
import io
import itertools
import os
import random
import signal
import sqlite3
import threading
import time

import fsspec
import h5py
import numpy as np
import pyarrow as pa
import pytest
import requests
import torch
from PIL import Image
from torch.utils import data
from torchvision import datasets, transforms

import feedbench as fb
from feedbench.loader.images import lazy
from feedbench.loader.in_flight import way
from feedbench.loader.in_flight.splitting import is_one_by_one
from feedbench.loader.sameness import require_same
from feedbench.loader.verdicts import IN_FLIGHT

SIZE, BATCH = 36, 12
STOPWATCH = way._Stopwatch


def untraced(source):
    """Returns the names of some code that passes for a storage client's."""
    names = {"__name__": "botocore.mock"}
    exec(source, names)
    return names


CLIENT = untraced("""
import functools, random, threading, time

WAITED = []

class Response:
    def __init__(self, status_code, content):
        self.status_code, self.content, self.ok = status_code, content, status_code == 200

def checked(response):
    if not response.ok:
        raise ConnectionError(response.status_code)
    return response.content

def retried(function):
    return functools.wraps(function)(lambda *arguments: function(*arguments))

class BaseClient:
    def __init__(self, seconds=0.003):
        self.seconds, self.keys, self.waiting, self.most = seconds, [], [], 0

    def get(self, key):
        self.keys.append(key)
        self.waiting.append(key)
        self.most = max(self.most, len(self.waiting))
        WAITED.append(self.seconds)
        if self.seconds:
            time.sleep(self.seconds * (1.5 - key % 4 / 4))  # so that they end out of order
        self.waiting.remove(key)
        return key

    def get_with_jitter(self, key):
        return self.get(key) + random.random()

    def get_unless_crowded(self, key):
        is_crowded = len(self.waiting) > 3
        return Response(429 if is_crowded else 200, self.get(key))

    def under_lock(self, call, lock=threading.Lock()):
        with lock:
            return call()
""")
Client, WAITED, checked = CLIENT["BaseClient"], CLIENT["WAITED"], CLIENT["checked"]


class Remote(data.Dataset):
    def __init__(self, fetch, seconds=0.003, **state):
        self.fetch, self.client = fetch, Client(seconds)
        vars(self).update(state)

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return self.fetch(self, index)


def epoch(kind, dataset, **options):
    """Returns a loader, and its batches followed by the next random numbers."""
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(5)
    loader = kind(dataset, **({"batch_size": BATCH, "shuffle": True} | options))
    return loader, [*loader, random.random(), np.random.rand(), torch.rand(1)]


def same_as_stock(make, **options):
    _, expected = epoch(data.DataLoader, make(0), **options)
    loader, made = epoch(fb.DataLoader, make(0.003), **options)
    require_same(made, expected)
    return loader


def verdict(loader):
    return loader._plan.verdicts[IN_FLIGHT]


def plain(self, index):
    return self.client.get(index)


def draws_afterwards(self, index):
    return self.client.get(index) + torch.rand(1) + np.random.rand() + random.random()


def draws_under_another_name(self, index, noise=random.gauss, more=np.random.beta):
    return self.client.get(index) + noise(0, 1) + more(1, 1)


def builds_a_dict(self, index):
    sample, parts = {}, []
    sample["index"] = index
    parts.append(self.rows[index].sum())
    sample["value"] = self.client.get(index) + parts[0]
    return sample


def makes_its_client_lazily(self, index):
    if getattr(self, "lazy", None) is None:
        self.lazy = self.client
    return self.lazy.get(index)


def keeps_a_memo(self, index):
    if index not in self.memo:
        self.memo[index] = self.client.get(index) + random.random()
    return self.memo[index]


def counts_afterwards(self, index):
    value = self.client.get(index)
    with self.lock:
        self.count += 1
        self.memo["calls"] = self.memo.get("calls", 0) + 1
    return value, self.count, self.memo["calls"]


def fills_a_scratch_buffer(self, index):
    self.scratch[:] = self.client.get(index)
    return self.scratch.copy()


def draws_privately(self, index):
    return self.client.get(index) + self.noise.integers(100) + next(self.ticks)


def transforms_a_tensor(self, index):
    return self.dropout(torch.full([8], float(self.client.get(index))))


@CLIENT["retried"]
def fetch_sample(self, index):
    return self.client.get(index)


def calls_a_wrapped_function(self, index):
    return fetch_sample(self, index)


def seeds_a_generator_first(self, index):
    return np.random.default_rng(index).random() + self.client.get(index)


Key = collections.namedtuple("Key", "index zone")


def makes_a_key(self, index):
    return self.client.get(Key(int.from_bytes([index]), datetime.UTC)[0])


def draws_first(self, index):
    return random.random() + self.client.get(index)


def sets_current(self, index):
    self.current = index
    self.client.get(index)
    return self.current


def seeks(self, index):
    self.file.seek(index)
    self.client.get(index)
    return self.file.read(1)[0]


def reads_a_stream_from_a_table(self, index):
    return self.client.get(index) + self.files.get(str(index % 1)).read(1)[0]


def reads_before_it_counts(self, index):
    count = self.count
    value = self.client.get(index)
    self.count = count + 1
    return value, count


def keeps_the_latest_shard(self, index):
    if self.count != index % 3 + 1:
        self.scratch = np.full(4, self.client.get(index % 3))
        self.count = index % 3 + 1
    return random.random(), self.scratch[0]


def keeps_a_running_sum(self, index):
    value = self.client.get(index) - self.scratch
    self.scratch[index % 4] += 1
    return value


def keeps_a_cell_of_a_large_array(self, index):
    value = self.client.get(index) + self.large[3, 1]
    self.large[3, 1] = index
    return value


def keeps_a_generator_for_each_thread(self, index):
    value = self.client.get(index)
    self.count += 1
    if not hasattr(self.local, "noise"):
        self.local.noise = np.random.default_rng(0)
    return value + self.local.noise.random()


def counts_finally(self, index):
    try:
        return reads_before_it_counts(self, index)
    finally:
        self.count += 1


def writes_through_a_view(self, index):
    view = self.rows[0]
    np.add(np.zeros(2), index, view)
    self.client.get(index)
    return view.copy()


def multiplies_into_a_buffer(self, index):
    np.multiply(np.ones(4), index, self.scratch)
    self.client.get(index)
    return self.scratch.copy()


def queries_sqlite(self, index):
    value = self.client.get(index) + random.random()
    try:
        return value + self.database.execute("select ?", [index]).fetchone()[0]
    except sqlite3.Error:
        return -1.0


def queries_sqlite_now_and_then(self, index):
    value = self.client.get(index) + random.random()
    return value + self.database.execute("select 1").fetchone()[0] if index == 20 else value


def uses_a_scratch_file(self, index):
    with open(self.path, "w") as file:  # noqa: PTH123
        file.write("x" * self.client.get(index))
    return len(self.path.read_text())


def draws_inside_a_client(self, index):
    return self.client.get_with_jitter(index)


def depends_on_its_thread(self, index):
    return self.client.get(index) + getattr(self.local, "offset", 0)


def catches_everything(self, index):
    try:
        return reads_before_it_counts(self, index)
    except:  # noqa: E722
        self.count += 100
        return -1, -1


def parks_with_a_lock(self, index):
    return self.client.get(index) + self.client.under_lock(lambda: random.random())


def draws_in_a_cached_function():
    @functools.cache
    def shard(self, number):
        return self.client.get(number) + random.random()

    return lambda self, index: shard(self, index if index < 4 else index // 2)


def counts_in_a_closure():
    count = 0

    def fetch(self, index):
        nonlocal count
        value = self.client.get(index)
        count += 1
        return value, count

    return fetch


def stateful(fetch, seconds, tmp_path):
    local = threading.local()
    local.offset = 7
    return Remote(
        fetch if fetch.__code__.co_argcount else fetch(),
        seconds,
        count=0,
        memo={},
        scratch=np.zeros(4),
        rows=np.ones((SIZE, 2)),
        large=np.zeros((5000, 2)),
        noise=np.random.default_rng(1),
        ticks=itertools.count(),
        local=local,
        lock=threading.Lock(),
        dropout=torch.nn.Dropout(),
        path=tmp_path / "scratch",
        file=io.BytesIO(bytes(range(99))),
        files={"0": io.BytesIO(bytes(range(99)))},
        database=sqlite3.connect(":memory:"),
    )


@pytest.fixture(autouse=True)
def _given_waits(monkeypatch):
    """A busy host would hide such short waits, so the storage says how long it took."""

    class Stopwatch:
        def __init__(self, **_):
            self._before = len(WAITED)

        def wait_s(self, count=1):
            return sum(WAITED[self._before :]) / count

        def wall_s(self):
            return 0

    monkeypatch.setattr(way, "_Stopwatch", Stopwatch)


@pytest.mark.parametrize(
    "fetch",
    [
        *(plain, draws_afterwards, draws_under_another_name, builds_a_dict, keeps_a_memo),
        *(makes_its_client_lazily, counts_afterwards, counts_in_a_closure, fills_a_scratch_buffer),
        *(draws_privately, transforms_a_tensor, reads_a_stream_from_a_table),
        *(calls_a_wrapped_function, seeds_a_generator_first, makes_a_key),
    ],
)
def test_samples_overlap_and_are_pytorchs(fetch, tmp_path):
    loader = same_as_stock(functools.partial(stateful, fetch, tmp_path=tmp_path))
    assert verdict(loader).is_used, verdict(loader).text
    assert loader.dataset.client.most > 1
    assert len(loader.dataset.client.keys) <= SIZE + 2


@pytest.mark.parametrize(
    ("fetch", "reason"),
    [
        (draws_first, "draws a random number"),
        (sets_current, "sets `current`"),
        (seeks, "uses a shared BytesIO (file)"),
        (reads_before_it_counts, "reads what an earlier sample changes"),
        (keeps_the_latest_shard, "reads what an earlier sample changes"),
        (keeps_a_running_sum, "reads what an earlier sample changes"),
        (keeps_a_cell_of_a_large_array, "reads what an earlier sample changes"),
        (counts_finally, "reads what an earlier sample changes"),
        (writes_through_a_view, "reads what an earlier sample changes"),
        (multiplies_into_a_buffer, "changes unseen"),
        (keeps_a_generator_for_each_thread, "a random generator for each thread"),
        (queries_sqlite, "works in one thread only"),
        (queries_sqlite_now_and_then, "same thread"),
        (uses_a_scratch_file, "writes a file"),
        (draws_inside_a_client, "drawn out of turn"),
        (depends_on_its_thread, "sample has another value"),
        (catches_everything, "bare `except`"),
        (draws_in_a_cached_function, "would run twice"),
        (parks_with_a_lock, "needed a lock"),
    ],
)
def test_what_threads_would_spoil_is_pytorchs_too(fetch, reason, tmp_path, monkeypatch):
    if fetch is parks_with_a_lock:
        monkeypatch.setattr(way, "_PATIENCE_S", 0.1)
    if fetch is catches_everything:
        monkeypatch.setattr(way, "_MOST_LEFT_PARKED", 2)
    loader = same_as_stock(functools.partial(stateful, fetch, tmp_path=tmp_path), shuffle=False)
    assert not verdict(loader).is_used
    assert reason in verdict(loader).text


def test_files_that_libraries_read_in_c_take_turns(tmp_path):
    def fetch(self, index):
        key = self.client.get(self.keys.slice(index, 1)[0][0].as_py())
        return self.hdf5["rows"][key] + os.read(self.descriptor, 1)[0]

    (path := tmp_path / "bytes").write_bytes(bytes(range(99)))
    keys = pa.record_batch({"key": range(SIZE)})
    with h5py.File(tmp_path / "h5", "w") as hdf5, path.open() as one, path.open() as other:
        hdf5["rows"], files = np.arange(SIZE), [one, other]
        loader = same_as_stock(
            lambda s: Remote(fetch, s, keys=keys, hdf5=hdf5, descriptor=files.pop().fileno())
        )
    assert verdict(loader).is_used, verdict(loader).text


def test_an_unseeded_generator_is_no_sign_that_threads_do_harm():
    def fetch(self, index):
        noise = np.random.default_rng()
        return self.client.get(index) + noise.random()

    loader, _ = epoch(fb.DataLoader, Remote(fetch))
    assert verdict(loader).is_used, verdict(loader).text


def catches_a_refusal(self, index):
    try:
        return checked(self.client.get_unless_crowded(index))
    except OSError:
        return -1


def looks_for_a_refusal(self, index):
    response = self.client.get_unless_crowded(index)
    return response.content if response.ok else -1


@pytest.mark.parametrize("fetch", [catches_a_refusal, looks_for_a_refusal])
def test_a_request_that_a_crowded_server_refuses_gives_no_fallback_sample(fetch):
    loader = same_as_stock(functools.partial(Remote, fetch))
    assert loader.dataset.client.most > 1


def test_a_missing_file_is_asked_for_once():
    def fetch(self, index):
        try:
            return checked(CLIENT["Response"](404 if index % 2 else 200, self.client.get(index)))
        except OSError:
            return -1

    assert len(same_as_stock(functools.partial(Remote, fetch)).dataset.client.keys) == SIZE + 2


@pytest.mark.parametrize(("most", "is_used"), [(5, True), (0, False)])
def test_flights_that_are_slower_than_no_flight_get_narrower(most, is_used, monkeypatch):
    def wall_s(self):
        return 1 if len(WAITED) - self._before > max(1, most) else 0

    monkeypatch.setattr(way._Stopwatch, "wall_s", wall_s)
    assert verdict(same_as_stock(functools.partial(Remote, plain))).is_used == is_used


@pytest.mark.parametrize("is_before", [False, True])
def test_a_long_computation_is_followed_only_if_the_request_comes_after_it(is_before):
    def fetch(self, index):
        value = is_before or self.client.get(index)
        for _ in range(200):
            pass
        note()
        return self.client.get(index) if is_before else value

    followed = untraced("import sys; SEEN = []\ndef note(): SEEN.append(bool(sys.gettrace()))")
    note = followed["note"]
    loader = same_as_stock(functools.partial(Remote, fetch))
    assert verdict(loader).is_used and loader.dataset.client.most > 1
    assert followed["SEEN"][-BATCH:] == [is_before] * BATCH


def test_a_memo_serves_an_index_that_a_batch_has_twice():
    order = [*range(20), 19, 18, *range(20, 34)]
    same_as_stock(lambda s: Remote(keeps_a_memo, s, memo={}), shuffle=False, sampler=order)


@pytest.mark.parametrize("is_after_a_draw", [False, True])
def test_the_first_failing_index_gives_the_error(is_after_a_draw):
    def fetch(self, index):
        value = self.client.get(index) + (is_after_a_draw and random.random())
        if index in (16, 19):
            raise KeyError(index)
        return value

    def outcome(kind):
        random.seed(1)
        batches = iter(kind(Remote(fetch), BATCH))
        next(batches)
        with pytest.raises(KeyError, match="16"):
            next(batches)
        return next(batches)

    assert torch.equal(outcome(fb.DataLoader), outcome(data.DataLoader))


def test_ctrl_c_does_not_wait_for_a_request():
    answered, main = threading.Event(), threading.get_ident()
    names = untraced("def hang(): interrupt(); wait(60)")
    names |= {"interrupt": functools.partial(signal.pthread_kill, main, signal.SIGINT)}
    names["wait"], hang = answered.wait, names["hang"]
    loader = fb.DataLoader(Remote(lambda self, i: hang() if i == 20 else plain(self, i)), BATCH)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(loader)
        threads = [each for each in threading.enumerate() if "in-flight" in each.name]
        assert {each.daemon for each in threads} == {True}
    finally:
        answered.set()
        signal.signal(signal.SIGINT, previous)


def test_workers_that_start_again_trust_the_verdict():
    def collate(samples):
        client = data.get_worker_info().dataset.client
        return samples, len(client.keys), client.most

    options = {"num_workers": 1, "collate_fn": collate, "multiprocessing_context": "fork"}
    loader, first = epoch(fb.DataLoader, Remote(draws_afterwards), **options)
    _, expected = epoch(data.DataLoader, Remote(draws_afterwards, 0), **options)
    require_same([each[0] for each in first[:3]], [each[0] for each in expected[:3]])
    *_, (_, requests_again, most) = loader
    assert (first[2][1], requests_again) == (SIZE + 2, SIZE)
    assert most > 1


def test_a_draw_for_one_retry_costs_one_flight():
    def fetch(self, index):
        return self.client.get_with_jitter(index) if index == 15 else self.client.get(index) + 0.0

    assert verdict(same_as_stock(functools.partial(Remote, fetch), shuffle=False)).is_used


def test_a_sample_fetched_again_does_not_hang_on_a_parked_ones_lock(monkeypatch):
    def fetch(self, index):
        value = self.client.get(index)
        if index == 11:
            time.sleep(0.05)  # until the others have passed the lock
        return value + self.client.under_lock(lambda: random.random() if index == 11 else 0.0)

    monkeypatch.setattr(way, "_PATIENCE_S", 0.1)
    same_as_stock(functools.partial(Remote, fetch), shuffle=False)


def test_a_dataset_may_start_and_stop_waiting(monkeypatch):
    monkeypatch.setattr(way, "_REST_S", 0)
    loader = fb.DataLoader(dataset := Remote(plain, 0), BATCH)
    assert torch.cat(list(loader)).tolist() == dataset.client.keys  # and so no extra calls
    assert "do not wait" in verdict(loader).text
    for seconds in (0.003, 0):
        dataset.client.seconds = seconds
        list(loader)
        assert verdict(loader).is_used == bool(seconds)


class OneByOne(Remote):
    def __getitems__(self, indices):
        """Is a batch."""
        if not self.is_pooled:
            return [draws_afterwards(self, index) for index in indices]
        return [self.client.get(indices[0])] * len(indices)


@pytest.mark.parametrize("is_pooled", [False, True])
def test_getitems_is_split_only_if_it_fetches_one_by_one(is_pooled):
    loader = same_as_stock(lambda seconds: OneByOne(None, seconds, is_pooled=is_pooled))
    assert verdict(loader).is_used != is_pooled
    assert len(loader.dataset.client.keys) == (SIZE // BATCH if is_pooled else SIZE + 2)


class Forms:
    def mapped(self, indices):
        return list(map(self.get, indices))

    def looped(self, indices):
        samples = []
        for index in indices:
            sample = self.get(index)
            samples.append(sample)
        return samples

    def padded(self, indices):
        samples = [self.get(index) for index in indices]
        return self.pad(samples)

    def mixed(self, indices):
        return [self.get(index) + self.get(indices[0]) for index in indices]

    def numbered(self, indices):
        samples = []
        for index in indices:
            samples.append(self.get(index) + len(samples))
        return samples


def test_forms_of_getitems():
    names = ("mapped", "looped", "padded", "mixed", "numbered")
    assert [name for name in names if is_one_by_one(getattr(Forms(), name))] == ["mapped", "looped"]


def test_waiting_for_the_gil_is_not_waiting_on_storage():
    def compute(seconds):
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass

    def waited_s():
        start, done = threading.Event(), threading.Event()
        threading.Thread(target=lambda: (start.wait(), compute(0.05), done.wait())).start()
        stopwatch = STOPWATCH(of_all_threads=True)
        start.set()
        compute(0.05)  # and stands still for about as long
        try:
            return stopwatch.wait_s()
        finally:
            done.set()

    assert any(waited_s() == 0 for _ in range(20))


def test_sleeping_is_waiting():
    def waited_s():
        stopwatch = STOPWATCH()
        time.sleep(0.02)
        return stopwatch.wait_s()

    assert any(waited_s() > 0.01 for _ in range(20))


def photo(index):
    pixels = np.random.default_rng(index).integers(0, 255, (6, 8, 3), np.uint8)
    Image.fromarray(pixels).resize((112, 96)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def augmentation():
    steps = [transforms.RandomResizedCrop(24), transforms.RandomHorizontalFlip()]
    return transforms.Compose([*steps, transforms.ToTensor()])


@pytest.fixture(scope="module")
def url():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = photo(Client().get(int(self.path[1:])))
            self.send_response(200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def with_requests(self, index):
    image = Image.open(io.BytesIO(self.session.get(f"{self.url}/{index}").content))
    return self.transform(image.convert("RGB")), index


def with_fsspec(self, index):
    with self.fs.open(f"{self.url}/{index}", size=self.sizes[index]) as file:
        return self.transform(Image.open(io.BytesIO(file.read())).convert("RGB")), index


def assert_both_ways_are_used(dataset):
    _, expected = epoch(data.DataLoader, dataset)
    loader, made = epoch(fb.DataLoader, dataset)
    require_same(made, expected, image_scale=1)
    assert loader.ways == ("images", IN_FLIGHT), verdict(loader).text
    return verdict(loader).text


@pytest.mark.parametrize("fetch", [with_requests, with_fsspec])
def test_photos_from_a_server(fetch, url):
    with requests.Session() as session:
        session.trust_env = False
        state = {"session": session, "fs": fsspec.filesystem("http"), "url": url}
        sizes = [len(photo(index)) for index in range(SIZE)]
        assert_both_ways_are_used(Remote(fetch, sizes=sizes, transform=augmentation(), **state))


def test_a_sample_is_followed_again_after_a_request(url):
    def fetch(self, index):
        with requests.Session() as session:
            session.trust_env = False
            size = len(session.request("GET", f"{url}/{index}").content)
        self.count += 1
        return size, self.count

    before = requests.Session.request
    assert verdict(same_as_stock(lambda _: Remote(fetch, count=0))).is_used
    assert requests.Session.request is before


def test_image_folder_on_a_slow_mount(tmp_path, monkeypatch):
    (tmp_path / "cats").mkdir()
    for index in range(SIZE):
        (tmp_path / "cats" / f"{index}.jpg").write_bytes(photo(index))
    mount = untraced("def slow_open(*arguments): client.get(0); return open(*arguments)")
    mount["client"] = Client()
    for module in (datasets.folder, lazy):
        monkeypatch.setattr(module, "open", mount["slow_open"], raising=False)
    said = assert_both_ways_are_used(datasets.ImageFolder(tmp_path, augmentation()))
    assert "fetching 2 again" in said
    assert mount["client"].most > 1


def test_a_librarys_callback_from_the_collector_does_no_harm(url):
    def count(*_):
        seen.collections += 1

    seen, thresholds = Remote(with_requests, collections=0), gc.get_threshold()
    gc.callbacks.append(count)
    gc.set_threshold(10)
    try:
        test_photos_from_a_server(with_requests, url)
    finally:
        gc.callbacks.remove(count)
        gc.set_threshold(*thresholds)
    assert seen.collections and gc.isenabled()
