"""`fb.cached` around a user's own dataset."""

import subprocess

import numpy as np
import pytest
import tensorflow as tf

import feedbench as fb
from feedbench.cache.store import Store
from feedbench.machine import memory

Dataset = tf.data.Dataset


def listed(dataset):
    return [
        element.tolist() if hasattr(element, "tolist") else element
        for element in dataset.as_numpy_iterator()
    ]


def table_of(value):
    initializer = tf.lookup.KeyValueTensorInitializer(np.array([0]), np.array([value]))
    return tf.lookup.StaticHashTable(initializer, -1)


def keras_noise():
    layer = tf.keras.layers.GaussianNoise(1)
    return lambda n: layer(tf.cast(n, tf.float32), training=True)


CHANGES = {
    "length": lambda n: Dataset.range(3 * n),
    "constant": lambda n: Dataset.range(3).map(lambda x: x * n),
    "operation": lambda n: Dataset.range(3).map([tf.square, tf.negative][n - 1]),
    "array": lambda n: Dataset.from_tensor_slices(np.append(np.zeros(5000), n)).batch(5001),
    "seed": lambda n: Dataset.range(99).shuffle(99, n, reshuffle_each_iteration=False).take(3),
    "variable": lambda n: Dataset.range(3).map(tf.Variable(n, dtype=tf.int64).__add__),
    "table": lambda n: Dataset.range(3).map(table_of(n).lookup),
    "branch": lambda n: Dataset.range(3).map(lambda x: tf.cond(x > 0, lambda: x * n, lambda: x)),
    "key": lambda n: Dataset.range(3).map(lambda x: {"ab"[n - 1]: x}),
    "inner dataset": lambda n: Dataset.range(3).flat_map(lambda x: Dataset.range(n)),
    "inner seed": lambda n: Dataset.range(1).flat_map(
        lambda _: Dataset.range(99).shuffle(99, n, reshuffle_each_iteration=False).take(3)
    ),
}


@pytest.mark.parametrize("build", CHANGES.values(), ids=CHANGES)
def test_a_changed_dataset_gets_no_old_elements_and_the_same_one_is_reused(build, tmp_path):
    for n in (1, 2, 1):
        assert listed(fb.cached(build(n), files=[], directory=tmp_path)) == listed(build(n))
    assert len(Store.at(tmp_path).entries()) == 2


def test_files_and_folders_are_part_of_the_key(tmp_path):
    (text := tmp_path / "deep" / "lines.txt").parent.mkdir()
    for contents, entries in (("one", 1), (None, 1), ("two", 2)):  # `lines` still uses the old one
        if contents:
            text.write_text(contents)
        lines = fb.cached(tf.data.TextLineDataset(text), files=tmp_path, directory=tmp_path)
        assert listed(lines) == [text.read_bytes()]
        assert len(Store.at(tmp_path).entries()) == entries


def test_another_process_reuses_the_cache(tmp_path, warm_python):
    build = "tf.data.Dataset.range(5).map(lambda n: {'n': 2 * n})"
    program = f"list(fb.cached({build}, files=[], directory={str(tmp_path)!r}))"
    imports = "import tensorflow as tf, feedbench as fb"
    subprocess.run([*warm_python("tensorflow"), "-c", f"{imports}; {program}"], check=True)
    assert len(eval(program)) == 5
    assert len(Store.at(tmp_path).entries()) == 1


def test_python_code_runs_to_its_end_once_for_each_version(tmp_path):
    calls = []

    def generate():
        for number in range(30):
            calls.append(number)
            yield number

    numbers = Dataset.from_generator(generate, output_signature=tf.TensorSpec([], tf.int32))
    for version in ("1", "1", "2"):
        dataset = fb.cached(numbers, files=[], version=version, directory=tmp_path)
        assert listed(dataset.repeat(2)) == [*range(30)] * 2
    assert calls.count(29) == 2


@pytest.mark.parametrize("keywords", [{"files": []}, {"memory": True}])
def test_structure_length_and_options_pass_through(keywords):
    options = tf.data.Options()
    options.threading.private_threadpool_size = 3
    dataset = Dataset.range(1, 4).map(
        lambda n: ({"text": tf.strings.as_string(n)}, tf.ragged.range([n, 1]))
    )
    protected = fb.cached(dataset.with_options(options), **keywords)
    assert (protected.element_spec, len(protected)) == (dataset.element_spec, 3)
    assert protected.options().threading.private_threadpool_size == 3
    for _ in range(2):
        assert [rows.to_list() for _, rows in protected][-1] == [[0, 1, 2], [0]]


def test_a_variable_that_is_set_after_the_call_is_part_of_the_key(tmp_path):
    def scaled_by(variable):
        return fb.cached(Dataset.range(3).map(variable.__mul__), files=[], directory=tmp_path)

    dataset = scaled_by(variable := tf.Variable(11, dtype=tf.int64))
    variable.assign(7)
    assert listed(dataset) == [0, 7, 14]
    assert listed(scaled_by(tf.Variable(11, dtype=tf.int64))) == [0, 11, 22]
    assert [entry.state for entry in Store.at(tmp_path).entries()] == ["complete"] * 2


@pytest.mark.parametrize("texts", [["1", "x", "3"], ["1", "3", "x", "x"]])
@pytest.mark.parametrize("length_known", [True, False])
def test_a_pass_that_skips_an_error_ends_and_seals_nothing(texts, length_known, tmp_path):
    numbers = Dataset.from_tensor_slices(texts).map(tf.strings.to_number)
    numbers = numbers if length_known else numbers.filter(lambda _: True)
    assert listed(fb.cached(numbers, files=[], directory=tmp_path).ignore_errors()) == [1, 3]
    assert [entry.state for entry in Store.at(tmp_path).entries()] == ["unfinished"]
    assert listed(fb.cached(numbers.ignore_errors(), files=[], directory=tmp_path)) == [1, 3]
    assert "complete" in [entry.state for entry in Store.at(tmp_path).entries()]


def test_inspection_finds_the_cache_in_its_directory(tmp_path):
    listed(fb.cached(Dataset.range(3), files=[], directory=tmp_path))
    assert fb.inspect_cache(tmp_path).elements == 3
    listed(fb.cached(Dataset.range(4), files=[], directory=tmp_path))
    with pytest.raises(fb.FeedbenchError, match="holds 2 of feedbench's caches"):
        fb.inspect_cache(tmp_path)


def test_two_iterators_can_fill_at_once(tmp_path):
    dataset = fb.cached(Dataset.range(500), files=[], directory=tmp_path)
    assert listed(Dataset.zip(dataset, dataset).map(tf.add)) == list(range(0, 1000, 2))
    assert listed(dataset) == list(range(500))


@pytest.mark.parametrize(
    ("build", "keywords", "message"),
    [
        (lambda: Dataset.range(3).repeat(), {}, "Call repeat after cached"),
        (lambda: Dataset.range(3).filter(lambda n: n > 0).repeat().batch(2), {}, "never ends"),
        (lambda: Dataset.range(3).repeat().filter(lambda n: n > 0), {}, "never ends"),
        (lambda: Dataset.range(3).shuffle(3), {}, "Shuffle after cached"),
        (lambda: Dataset.list_files(__file__), {}, "list_files shuffle=False"),
        (lambda: Dataset.range(3).map(lambda _: tf.random.normal([])), {}, "Augment after"),
        (lambda: Dataset.zip(Dataset.range(3), Dataset.random()), {}, "Augment after"),
        (lambda: Dataset.range(3).map(lambda n: tf.py_function(abs, [n], n.dtype)), {}, "version="),
        (lambda: Dataset.range(3).shuffle(3, reshuffle_each_iteration=False), {}, "no seed"),
        (lambda: Dataset.range(3).map(keras_noise()), {"memory": True}, "Keras's random layers"),
        (lambda: Dataset.range(3).cache(), {}, "a cache of its own"),
        (lambda: Dataset.range(3), {"files": None}, "Name the files"),
        (lambda: Dataset.range(3), {"files": "no/such"}, "Cannot open .*no/such"),
        (lambda: Dataset.range(3), {"directory": "no/such"}, "a folder that exists"),
        (lambda: Dataset.range(10**15), {}, "A disk cache would need about 8,000.0 TB"),
        (lambda: Dataset.range(10**13), {"memory": True}, "A memory cache would need"),
        (lambda: [1, 2], {}, "takes a tf.data.Dataset, not list"),
    ],
)
def test_mistakes_are_refused_with_the_way_on(build, keywords, message):
    with pytest.raises(fb.FeedbenchError, match=message):
        fb.cached(build(), **{"files": []} | keywords)


def test_memory_is_guarded_whether_or_not_its_size_can_be_predicted(monkeypatch):
    monkeypatch.setattr(memory, "room", lambda: memory.Room(10**6, 10**7, "container"))
    ever_longer = Dataset.range(2000).map(lambda n: tf.zeros([n]))
    with pytest.raises(fb.FeedbenchError, match=r"about 10\.\d MB, and 1 MB is free of this cont"):
        fb.cached(ever_longer, memory=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="has filled the 1 MB that was free"):
        list(fb.cached(ever_longer.filter(lambda _: True), memory=True))
