"""The contract that every stock builder keeps."""

import multiprocessing
import threading

import numpy as np
import pytest
from reference_checks import FOR_ANY_DATA, NAMES, applying, assert_reference, read

import feedbench as fb
from feedbench.commands.compare.checks import ids, values
from feedbench.devices.batches import to_array
from feedbench.pipelines._specs import parse
from feedbench.workloads import evaluation
from feedbench.workloads.workload import resized

SETTINGS = [
    "feed_dict:prefetch=2",
    "queue:threads=2",
    "datasets:threads=2",
    "datasets_disk:shuffle_batches=3",
    "dataloader:workers=0",
    "dataloader:workers=2",
]


def on_every_workload(names):
    pairs = applying(names, ["fcn5", "alexnet", "speech"], of_images=["alexnet"])
    return pytest.mark.parametrize(("work", "name"), pairs, indirect=["work"])


@pytest.fixture
def for_it(name, digits, photos):
    """The cheapest workload that the pipeline applies to, with batches of 8 or 2."""
    return fb.workload(*(("fcn5", digits, 8) if name in FOR_ANY_DATA else ("resnet50", photos, 2)))


@pytest.fixture
def work(request, digits, photos, clips):
    data, size = {"fcn5": (digits, 8), "alexnet": (photos, 2), "speech": (clips, 2)}[request.param]
    return fb.workload(request.param, data, size)


@on_every_workload([*NAMES, *SETTINGS])
def test_builder_conforms(name, work):
    build, steps = parse(name).load(), work.steps_per_epoch(world=2)
    pipelines = [build(work, rank=rank, world=2, first_epoch=3, epochs=2) for rank in (0, 1)]
    assert [len(pipeline) for pipeline in pipelines] == [2 * steps] * 2

    epochs = []
    for first_epoch in (3, 5):
        passes = [read(pipeline) for pipeline in pipelines]
        assert [len(batches) for batches in passes] == [2 * steps] * 2
        assert_reference(work, passes[1], first_epoch, steps)
        both = [np.concatenate([a["id"], b["id"]]) for a, b in zip(*passes, strict=True)]
        epochs += [both[:steps], both[steps:]]
    assert ids.coverage_problems(epochs, len(work), 2 * work.batch_size) == []
    assert ids.order_problems(epochs) == []

    # A pass that is left early is still spent.
    assert_reference(work, read(pipelines[0], most=2), 7, steps)
    assert_reference(work, read(pipelines[0], most=steps + 1), 9, steps)

    unshuffled = np.concatenate([batch["id"] for batch in read(build(work, shuffle=False))])
    assert len(unshuffled) == work.steps_per_epoch() * work.batch_size
    # The clips are listed shortest first, and one of the short ones is left over.
    assert (np.diff(unshuffled) > 0).all()
    assert unshuffled[-1] == (len(work) if work.name == "speech" else len(unshuffled)) - 1


@pytest.mark.parametrize("name", NAMES)
def test_an_iterator_keeps_its_place(name, for_it):
    batches = iter(parse(name).load()(for_it, shuffle=False))
    firsts = [batch["id"][0] for _ in range(2) for batch in read(batches, most=2)]
    assert firsts == [step * for_it.batch_size for step in range(4)]


@pytest.mark.parametrize("name", FOR_ANY_DATA)
def test_default_shuffle_clears_the_floor(name):
    work = fb.workload("fcn5", batch_size=500)
    delivered = [to_array(batch["id"]) for batch in parse(name).load()(work, epochs=2)]
    assert ids.mixing([delivered[:120], delivered[120:]]) >= ids.MIXING_FLOOR


@pytest.mark.parametrize("name", NAMES)
def test_unusual_files_are_delivered_as_the_reference_decodes_them(name, odd_photos):
    work = fb.workload("alexnet", odd_photos, batch_size=5)
    assert work.source.needs_reference_decoder("dali").sum() == 7
    assert_reference(work, read(parse(name).load()(work)), 0, steps=2)


@on_every_workload(NAMES)
def test_a_kept_batch_is_never_overwritten(name, work):
    kept = list(parse(name).load()(work))
    assert_reference(work, read(kept), 0, work.steps_per_epoch())


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"rank": 2, "world": 2}, "rank must be below world"),
        ({"rank": 1}, "rank=1 is given without `world`, and no launcher gives it"),
        ({"epochs": 0}, "epochs must be a whole number of at least 1, not 0"),
        ({"world": 100}, "too few for a batch of [82] on 100 replicas"),
        ({"prefetch": -1}, "prefetch must be a whole number"),
    ],
)
def test_bad_keywords_are_named(name, keywords, message, for_it):
    with pytest.raises(fb.FeedbenchError, match=message):
        getattr(fb.pipelines, name)(for_it, **keywords)


@pytest.mark.parametrize("name", ["datasets_memory", "datasets_disk"])
def test_a_cache_fills_once_and_then_needs_no_files(name, photos, tmp_path):
    (tmp_path / "link").symlink_to(photos / "class 0")
    work = fb.workload("alexnet", tmp_path, batch_size=2)
    dataset = getattr(fb.pipelines, name)(work)
    read(dataset)
    (tmp_path / "link").unlink()
    assert len(read(dataset)) == 4


def test_builders_return_their_frameworks_own_objects(digits):
    import tensorflow as tf
    import torch
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    work = fb.workload("fcn5", digits, 8)
    assert isinstance(fb.pipelines.datasets(work), tf.data.Dataset)
    assert isinstance(fb.pipelines.dataloader(work), torch.utils.data.DataLoader)
    assert isinstance(fb.pipelines.dali(work), DALIGenericIterator)
    assert fb.pipelines.feed_dict(work).batch["x"].op.type == "Placeholder"
    assert "FIFOQueueV2" in {op.type for op in fb.pipelines.queue(work).graph.get_operations()}


@on_every_workload(["feed_dict:prefetch=2", "queue"])
def test_leaving_a_graph_input_early_stops_its_threads_and_it_runs_again(name, work):
    import tensorflow as tf

    source = parse(name).load()(work)
    with tf.compat.v1.Session(graph=source.graph) as session:
        for epoch in range(2):
            with source.running(session) as feeds:
                assert_reference(work, [session.run(source.batch, next(feeds))], epoch, 1)
            assert not [t for t in threading.enumerate() if t.name.startswith("feedbench")]


@pytest.mark.parametrize("name", ["feed_dict", "queue", "dataloader:workers=1", "torchvision"])
def test_a_file_that_goes_missing_is_named(name, photos, tmp_path):
    (tmp_path / "link").symlink_to(photos / "class 0")
    pipeline = parse(name).load()(fb.workload("alexnet", tmp_path, batch_size=2))
    (tmp_path / "link").unlink()
    with pytest.raises(fb.FeedbenchError, match=r"Cannot read the image .*link"):
        read(pipeline)
    # The error leaves it in a cycle, whose collection would wait 5 s for each worker.
    if workers := getattr(pipeline, "_iterator", None):
        workers._shutdown_workers()


def test_dataloader_works_where_workers_are_spawned(digits):
    work = fb.workload("fcn5", digits, 8)
    loader = fb.pipelines.dataloader(work, workers=1)
    loader.multiprocessing_context = multiprocessing.get_context("spawn")
    assert_reference(work, read(loader), 0, work.steps_per_epoch())


@pytest.mark.parametrize("name", NAMES)
def test_it_takes_its_place_from_the_launcher(name, for_it, monkeypatch):
    work, build = for_it, parse(name).load()
    given = [batch["id"].tolist() for batch in read(build(work, rank=1, world=2))]
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert [batch["id"].tolist() for batch in read(build(work))] == given


@pytest.fixture(scope="module")
def nine_samples(request, digits, photos, clips, tmp_path_factory):
    if request.param == "own":
        functions = {"load": lambda n: np.full(3, n / 2), "augment": lambda x, r: x + r.random()}
        return fb.define_workload("own", range(9), range(9), **functions, batch_size=2)
    texts = tmp_path_factory.mktemp("texts")
    for label in "ab" if request.param == "textcnn" else "a":
        (texts / f"{label}.txt").write_text("".join(f"{label} line {n}\n" for n in range(60)))
    data = {"fcn5": digits, "resnet50": photos, "speech": clips}.get(request.param, texts)
    return resized(fb.workload(request.param, data, 2), 9)


@pytest.mark.parametrize(
    ("nine_samples", "name"),
    applying(NAMES, ["fcn5", "resnet50", "speech", "textcnn", "char-rnn", "own"], ["resnet50"]),
    indirect=["nine_samples"],
)
def test_evaluation_gives_every_sample_once_as_the_reference_does(name, nine_samples):
    build, plain = parse(name).load(), evaluation.of(nine_samples)
    order = np.arange(9) if plain.lengths is None else np.argsort(plain.lengths, kind="stable")
    # Rank 1's four samples would fill two batches, but rank 0 has three.
    for rank, places in enumerate([[[0, 2], [4, 6], [8]], [[1, 3], [5], [7]]]):
        pipeline = build(nine_samples, rank=rank, world=2, epochs=1 + rank, evaluate=True)
        assert len(pipeline) == 3 * (1 + rank)
        batches = read(pipeline) + read(pipeline)
        due = [order[each].tolist() for each in places] * 2 * (1 + rank)
        assert [batch["id"].tolist() for batch in batches] == due
        for batch, first in zip(batches, batches[:3] * 4, strict=False):
            np.testing.assert_array_equal(batch["x"], first["x"])
        for batch in batches[:3]:
            forms = [
                {key: (each[key].shape, each[key].dtype) for key in each}
                for each in (batch, plain.reference(batch["id"], 0))
            ]
            assert forms[0] == forms[1]
            assert values.content_problem(plain, batch, 0)[0] is None
