"""No cache serves other data or keeps one random draw, and none that is superseded stays."""

import argparse
import gc
import gzip
import os
import random
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas
import pytest
import tensorflow as tf
import torch
from small import textured
from typer.testing import CliRunner

import feedbench as fb
from feedbench.cache import isolation
from feedbench.cache.store import Store
from feedbench.cli import app
from feedbench.data import randomness
from feedbench.data.files import unpacked
from feedbench.workloads.workload import taken

Dataset = tf.data.Dataset
COUNT, ODD_ONE = 40, 13  # which is neither among the first few nor among those spread over all
LASTING = ["fast_cached", "datasets_disk"]
NUMBER = tf.TensorSpec([], tf.float64)


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDBENCH_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


def entries():
    return Store.at(None).entries()


def command(*words):
    return CliRunner().invoke(app, ["cache", *words]).stdout


def defined(samples, load=None, version="1", **more):
    return fb.define_workload(
        "mine", samples, [0] * len(samples), load=load, version=version, batch_size=4, **more
    )


def served(work, builder="fast_cached"):
    batches = getattr(fb.pipelines, builder)(work, shuffle=False)
    return [float(x) for batch in batches for x in np.asarray(batch["x"])[:, 0]]


def values(odd):
    return [float(odd if n == ODD_ONE else n) for n in range(COUNT)]


def written(folder, odd):
    """Only the file that differs is written again."""
    Path(folder).mkdir(exist_ok=True)
    paths = [f"{folder}/{n}.txt" for n in range(COUNT)]
    for path, value in zip(map(Path, paths), values(odd), strict=True):
        if not path.exists() or path.read_text() != str(value):
            path.write_text(str(value))
    return paths


def number_in(path):
    return float(Path(path).read_text())


class Holder:
    def __init__(self, held, root=None):
        self.held, self.root = held, root

    def __len__(self):
        return COUNT

    def __getitem__(self, n):
        return number_in(f"{self.root}/{n}.txt") if self.root else self.held[n]


def from_a_module(odd):
    code = f"def load(n):\n return helper(n)\ndef helper(n):\n return {odd} if n == 13 else n"
    exec(code, scope := {"__name__": "users_module"})
    return range(COUNT), scope["load"]


def with_a_closure(odd):
    table = values(odd)
    return range(COUNT), lambda n: table[n]


def logged_beside_the_data(n):
    with Path("a/loads.log").open("a") as log:
        log.write("x")
    return number_in(f"a/{n}.txt")


FOLDS = {
    "files beside a log": lambda odd: (range(len(written("a", odd))), logged_beside_the_data),
    "a dataset": lambda odd: (Holder(values(odd)), None),
    "a series": lambda odd: (pandas.Series(values(odd), index=range(COUNT, 0, -1)), None),
    "a tensor": lambda odd: (torch.tensor(values(odd)), None),
    "a subset": lambda odd: (torch.utils.data.Subset(range(999), [*map(int, values(odd))]), None),
    "a closure": with_a_closure,
    "a helper's code": from_a_module,
    "files in pairs": lambda odd: ([(p, 0) for p in written("a", odd)], lambda s: number_in(s[0])),
    "files in dicts": lambda odd: (
        [{"at": Path(path)} for path in written("a", odd)],
        lambda sample: number_in(sample["at"]),
    ),
    "files in a column": lambda odd: (pandas.Series(written("a", odd)).values, number_in),
    "files under a root": lambda odd: (Holder(len(written("a", odd)), "a"), None),
    "files in the project": lambda odd: (Holder(len(written(".", odd)), str(Path.cwd())), None),
    "files below the project": lambda odd: (
        range(len(written("a", odd))),
        lambda n: number_in(f"{Path.cwd()}/a/{n}.txt"),
    ),
}


@pytest.mark.parametrize(
    ("fold", "builder"),
    [*((fold, "fast_cached") for fold in FOLDS), ("files in pairs", "datasets_disk")],
)
def test_a_change_to_one_sample_is_seen_and_no_change_reuses_the_cache(fold, builder):
    for odd in (100, 200):
        assert served(defined(*FOLDS[fold](odd)), builder) == values(odd)
    before = {entry.key for entry in entries()}
    assert served(defined(*FOLDS[fold](200)), builder) == values(200)
    assert before >= {entry.key for entry in entries()} != set()


def in_a_dict(**settings):
    return lambda n: settings["odd"] if n == ODD_ONE else n


def in_a_class(**given):
    settings = type("Settings", (), given)
    return lambda n: settings.odd if n == ODD_ONE else n


def in_arguments(**given):
    return lambda n, arguments=argparse.Namespace(**given): arguments.odd if n == ODD_ONE else n  # noqa: B008


@pytest.mark.parametrize("load", [in_a_dict, in_a_class, in_arguments])
def test_only_the_settings_that_the_code_uses_count(load):
    Path("checkpoints").mkdir()
    for run, (odd, caches) in enumerate([(100, 1), (100, 1), (200, 2)]):
        Path(f"checkpoints/{run}").touch()
        work = defined(range(COUNT), load(odd=odd, rate=run, out="checkpoints"))
        assert served(work) == values(odd)
        assert len(entries()) == caches


@pytest.mark.parametrize("builder", LASTING)
def test_a_change_that_cannot_be_seen_shows_in_fresh_samples(builder, monkeypatch):
    for shift in (1, 2):
        monkeypatch.setenv("SHIFT", str(shift))
        work = defined(range(8), lambda n: n + int(os.environ["SHIFT"]))
        assert served(work, builder) == list(range(shift, 8 + shift))


@pytest.mark.parametrize("builder", LASTING)
def test_samples_that_change_after_the_build_fill_no_cache(builder):
    work = defined(samples := np.arange(8.0), float)
    pipeline = getattr(fb.pipelines, builder)(work)
    samples += 8
    with pytest.raises((fb.FeedbenchError, tf.errors.OpError), match="since this pipeline was"):
        list(pipeline)
    samples -= 8
    assert served(work, builder) == list(range(8))


def test_files_are_found_through_an_environment_variable(monkeypatch):
    monkeypatch.setenv("DATA_ROOT", "a")
    for odd in (100, 200):
        written("a", odd)
        work = defined(range(COUNT), lambda n: number_in(f"{os.environ['DATA_ROOT']}/{n}.txt"))
        assert served(work) == values(odd)


def test_another_run_finds_the_cache_and_loads_only_a_few_samples():
    Path("train.py").write_text("""
import feedbench as fb
class Samples:
    kinds = {"a", "b", "c"}
    def __len__(self):
        return 400
    def __getitem__(self, n):
        with open("loads.log", "a") as log:
            log.write("x")
        return n + len(self.kinds)
list(fb.pipelines.fast_cached(fb.define_workload("m", Samples(), [0] * 400, version="1")))
""")
    for least, most in ((400, 500), (1, 30)):
        Path("loads.log").write_text("")
        subprocess.run([sys.executable, "train.py"], check=True)
        assert least <= len(Path("loads.log").read_text()) <= most
    assert len(entries()) == 1


DATABASE = sqlite3.connect(":memory:", check_same_thread=False)


def queried(n):
    return n if DATABASE else 0


@pytest.mark.parametrize("builder", LASTING)
def test_what_cannot_be_told_apart_is_not_kept(builder):
    assert served(defined(range(8), float, version=None), builder) == list(range(8))
    with pytest.warns(RuntimeWarning, match="not kept for later runs.*sqlite3"):
        assert served(defined(range(8), queried), builder) == list(range(8))
    assert not entries()


def listed(dataset):
    return [float(each) for each in dataset.as_numpy_iterator()]


def read_as_numbers(paths):
    return paths.map(lambda path: tf.strings.to_number(tf.io.read_file(path)))


def by_manifest(odd):
    names = "\n".join(written("a", odd))
    if not Path("list.txt").exists():
        Path("list.txt").write_text(names)
    return read_as_numbers(tf.data.TextLineDataset("list.txt")), "list.txt"


def by_generator(odd):
    table = values(odd)
    return Dataset.from_generator(lambda: iter(table), output_signature=NUMBER), []


class Reader:
    def __init__(self, table):
        self.table, self.passes = table, 0

    def read(self):
        self.passes += 1
        return iter(self.table)


def by_counting_reader(odd):
    reader = Reader(values(odd))
    return Dataset.from_generator(lambda: reader.read(), output_signature=NUMBER), []


def by_function(odd):
    def scaled(n):
        return tf.numpy_function(lambda n: np.float64(odd if n == ODD_ONE else n), [n], tf.float64)

    return Dataset.range(COUNT).map(scaled, 2, deterministic=False), []


DATASETS = {
    "no files": lambda odd: (read_as_numbers(Dataset.from_tensor_slices(written("a", odd))), []),
    "a manifest": by_manifest,
    "a generator": by_generator,
    "a function": by_function,
    "a reader that counts": by_counting_reader,
}


@pytest.mark.filterwarnings("error:This cache is not kept")
@pytest.mark.parametrize("build", DATASETS.values(), ids=DATASETS)
def test_cached_sees_a_change_to_one_element(build):
    keys = []
    for odd in (100, 200, 200):
        dataset, files = build(odd)
        assert sorted(listed(fb.cached(dataset, files=files, version="1"))) == sorted(values(odd))
        keys.append({entry.key for entry in entries()})
    assert keys[2] <= keys[1] != keys[0]


def test_cached_tells_one_relative_path_from_another(tmp_path, monkeypatch):
    for name, odd in (("p", 100), ("q", 200)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text("\n".join(map(str, values(odd))))
    for name, odd in (("p", 100), ("q", 200)):
        monkeypatch.chdir(tmp_path / name)
        assert listed(fb.cached(tf.data.TextLineDataset("a.txt"), files=tmp_path)) == values(odd)
    built_in_q = fb.cached(tf.data.TextLineDataset("a.txt"), files=[])
    monkeypatch.chdir(tmp_path / "p")
    with pytest.raises(tf.errors.OpError, match="working directory has changed"):
        listed(built_in_q)


def test_cached_keeps_nothing_of_files_that_it_cannot_find():
    for path in map(Path, written(".", 100)):
        path.rename(path.stem)
    names = Dataset.range(COUNT).map(tf.strings.as_string)
    with pytest.warns(RuntimeWarning, match="not kept for later runs.*Name their folder"):
        assert listed(fb.cached(read_as_numbers(names), files=[])) == values(100)
    assert not entries()


DRAWS = {
    "all": lambda n: np.random.rand(),
    "one, from a new generator": lambda n: np.random.default_rng().random() * (n == ODD_ONE),
    "one, out of sight": lambda n: eval("__import__('random').random()") if n == ODD_ONE else 0.0,
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
@pytest.mark.parametrize("builder", [*LASTING, "datasets_memory"])
def test_a_random_load_is_refused(draw, builder):
    with pytest.raises((fb.FeedbenchError, tf.errors.OpError), match="so it is random"):
        served(defined(range(COUNT), draw), builder)
    assert "complete" not in [entry.state for entry in entries()]


@pytest.mark.parametrize("builder", ["fast_cached", "datasets_memory"])
def test_a_load_that_draws_from_its_samples_seed_is_cached(builder):
    def load(n):
        return np.random.default_rng(n).random()

    assert served(defined(range(8), load), builder) == list(map(load, range(8)))


def test_a_load_whose_draws_change_nothing_is_not_repeated_over_and_over():
    def load(n):
        with Path("loads.log").open("a") as log:
            log.write("x")
        return n if random.random() < 1 else 0

    assert served(defined(range(1000), load)) == list(range(1000))
    assert len(Path("loads.log").read_text()) < 3000


def test_another_thread_that_draws_is_not_blamed_on_load():
    def load(n):
        time.sleep(0.0005)
        return n

    def train():
        while not done.wait(0.0001):
            random.random()

    done = threading.Event()
    (thread := threading.Thread(target=train)).start()
    try:
        assert served(defined(range(8), load)) == list(range(8))
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("keywords", [{"files": [], "version": "1"}, {"memory": True}])
def test_random_python_code_before_cached_is_refused(keywords, monkeypatch):
    def sometimes():
        yield from (random.random() if n == ODD_ONE else n for n in range(COUNT))

    monkeypatch.setattr(randomness, "REHEARSAL_S", 3600)  # so that it sees all, on any host
    once = iter(range(COUNT))
    for generate in (sometimes, lambda: once):
        with pytest.raises(fb.FeedbenchError, match="Python code is random"):
            fb.cached(Dataset.from_generator(generate, output_signature=NUMBER), **keywords)
    monkeypatch.setattr(randomness, "REHEARSAL_S", 0)  # as if it came too late for the rehearsal
    dataset = fb.cached(Dataset.from_generator(sometimes, output_signature=NUMBER), **keywords)
    with pytest.raises(tf.errors.InvalidArgumentError, match="Python code is random"):
        listed(dataset)


def seeds_for_one_sample(row, generator):
    if row[0] == ODD_ONE:
        np.random.seed(generator.integers(99))
    return row


def seeds_and_restores(row, generator):
    with torch.random.fork_rng():
        torch.manual_seed(int(generator.integers(99)))
        return row + torch.rand(1).numpy()


def seeds_out_of_sight(row, generator):
    eval("__import__('random').seed")(int(generator.integers(2**31)))
    return row


@pytest.mark.parametrize("augment", [seeds_for_one_sample, seeds_and_restores, seeds_out_of_sight])
def test_an_augment_that_seeds_a_global_generator_is_refused(augment):
    with pytest.raises(fb.FeedbenchError, match="`augment` seeds a global random generator"):
        defined(np.arange(40.0), augment=augment)


def test_seeding_is_refused_in_load_and_allowed_where_it_cannot_race():
    class Noise:
        def __init__(self):
            np.random.seed(0)

        def __call__(self, row, generator):
            own = torch.Generator().manual_seed(int(generator.integers(2**31)))
            return row + torch.rand(1, generator=own).numpy()

    work = defined(np.arange(40.0), augment=Noise())
    assert served(work, "fast") == served(work, "fast")
    with pytest.raises(fb.FeedbenchError, match=r"`load` seeds .* with np\.random\.seed"):
        defined(range(8), lambda n: np.random.seed(n) or np.random.rand())


def test_a_load_that_seeds_under_another_name_is_refused():
    import torch as th

    with pytest.raises(fb.FeedbenchError, match="`load` seeds a global random generator"):
        defined(range(8), lambda n: th.rand(1, generator=th.manual_seed(n)))


def add_photo(number):
    Path("photos/a").mkdir(parents=True, exist_ok=True)
    time.sleep(0.02)  # a tick of the file system's clock
    textured(number, 30, 20).save(f"photos/a/{number}.bmp")


@pytest.mark.parametrize("builder", LASTING)
def test_only_a_cache_that_is_superseded_and_unused_is_removed(builder):
    def filled(name="alexnet", rows=None):
        work = fb.workload(name, "photos", 2)
        gc.collect()
        list(pipeline := getattr(fb.pipelines, builder)(taken(work, rows) if rows else work))
        return pipeline

    for number in range(4):
        add_photo(number)
    time.sleep(0.02)
    filled(rows=[0, 1])
    filled("resnet50")
    different = set(entries())
    in_use = filled()
    assert len(entries()) == 3
    add_photo(3)
    filled()
    assert len(entries()) == 4
    del in_use
    filled()
    assert len(entries()) == 3 and different < set(entries())
    add_photo(4)
    filled()
    assert len(entries()) == 3 and different < set(entries())


def test_users_caches_are_superseded_by_their_own_files_only():
    served(defined(written("val", 1), number_in))
    for odd in (100, 200):
        gc.collect()
        served(defined(written("train", odd), number_in))
        listed(fb.cached(DATASETS["no files"](odd)[0], files=[]))
    assert len(entries()) == 3


def test_a_list_of_files_that_has_grown_supersedes_its_cache():
    paths = written("a", 100)
    served(defined(paths, number_in))
    gc.collect()
    time.sleep(0.02)  # a tick of the file system's clock
    Path("a/new.txt").write_text("1")
    served(defined([*paths, "a/new.txt"], number_in))
    assert len(entries()) == 1


def test_a_path_that_a_builder_computes_is_left_alone_in_a_job(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "current", None)
    isolation.begin(isolation.Isolation())
    names = Dataset.from_tensor_slices([f"{tmp_path}/mine", ""])
    assert listed(names.flat_map(lambda name: Dataset.range(2).cache(name))) == [0, 1, 0, 1]
    assert not list(tmp_path.glob("mine*")) and len(isolation.current.files()) == 2


def corpus(name, text):
    Path(name).write_bytes(gzip.compress(text.encode() * 99))
    return fb.workload("char-rnn", name, 1, format="corpus")


def test_copies_are_private_listed_cleared_and_removed_once_outdated_and_unused():
    program = "import feedbench as fb; fb.workload('char-rnn', '{}', 1, format='corpus'); "
    Path("a.txt.gz").write_bytes(gzip.compress(b"one" * 99))
    Path("home/unpacked").mkdir(0o755, parents=True)  # as an earlier release left it
    words = [sys.executable, "-c", program.format("a.txt.gz") + "print(flush=True); input()"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        (first,) = unpacked.copies()
        assert not (first.folder.stat().st_mode | first.folder.parent.stat().st_mode) & 0o77
        corpus("a.txt.gz", "two")
        assert len(unpacked.copies()) == 2
        assert f"{first.folder.name}  " in (shown := command("list")) and "in use" in shown
        assert "a.txt.gz" in shown and "2 unpacked copies" in shown
        assert "Removed 1 unpacked copy" in command("clear")
        assert unpacked.copies() == [first]
        reader.communicate(b"\n")
    corpus("b.txt.gz", "three")
    subprocess.run([sys.executable, "-c", program.format("b.txt.gz")], check=True)
    (left,) = unpacked.copies()
    assert left != first and "Removed 1 unpacked copy" in command("clear", left.folder.name)


def test_a_copy_of_a_file_that_this_locale_cannot_name_is_left_alone():
    corpus("é.txt.gz", "one")
    corpus("a.txt.gz", "two")
    program = "import feedbench as fb; fb.workload('char-rnn', 'a.txt.gz', 1, format='corpus')"
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", program], env=os.environ | ascii_only, check=True)
    assert len(unpacked.copies()) == 2
