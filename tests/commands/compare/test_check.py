"""The equivalence check, on builders that are each wrong in one way."""

import numpy as np
import pytest
from small import BUILDERS, slim

import feedbench as fb
from feedbench.commands.compare.checks import values
from feedbench.commands.compare.jobs.check import LossJob, sample_of
from feedbench.jobs import job

pytestmark = pytest.mark.usefixtures("warm_servers")

WRONG = {
    "drops_a_sample": "it drops samples",
    "shifts_labels": "labels are not their samples' labels",
    "gives_doubles": "x is float64, not float32",
    "gives_tuples": "a batch is a tuple, not a dict",
    "gives_a_column_of_ids": "id has shape (32, 1), not (32,)",
    "never_ends": "it goes on past",
    "freezes_order": "has the same order",
}
WRONG_ON_TWO = {
    "repeats_a_shard": "epoch 0 repeats",
    "shards_an_unseeded_order": "repeats",
    "runs_dry_on_rank_1": "it ended after",
}
SLOW = "correct:delay_ms=20"  # which no noise makes look as fast as the ceiling, or as a straggler


def compared(work, names, **options):
    result = fb.compare(work, [f"{BUILDERS}:{n}" for n in names], repeats=1, epochs=1, **options)
    rows = {(row.pipeline.removeprefix(f"{BUILDERS}:"), row.gpus): row for row in result.rows}
    return result, rows


@pytest.fixture(scope="module")
def on_digits(digits):
    names = [SLOW, "shuffles_only_batches", *WRONG, *WRONG_ON_TWO]
    return compared(slim(fb.workload("fcn5", digits, 8)), names, gpus=2, step_ms=1)


@pytest.fixture(scope="module")
def on_photos(photos):
    resizes = [f"resizes_with_tensorflow:antialias={on}" for on in ("true", "false")]
    return compared(
        slim(fb.workload("alexnet", photos, 1)), [*resizes, "freezes_augmentation"], step_ms=1
    )


def test_a_correct_builder_passes(on_digits):
    for gpus in (1, 2):
        row = on_digits[1][SLOW, gpus]
        assert (row.status, row.reasons, row.worst_sample_error) == ("ok", [], 0)
        assert row.check_loss == row.reference_loss > 0


@pytest.mark.parametrize(("name", "how"), WRONG.items())
def test_a_wrong_builder_is_different_and_says_how(on_digits, name, how):
    for gpus in (1, 2):
        row = on_digits[1][name, gpus]
        assert row.status == "different"
        assert how in row.reasons[0]


@pytest.mark.parametrize(("name", "how"), WRONG_ON_TWO.items())
def test_faults_between_replicas_are_caught_in_the_timed_run(on_digits, name, how):
    rows = on_digits[1]
    assert (rows[name, 1].status, rows[name, 2].status) == ("ok", "different")
    assert how in rows[name, 2].reasons[0]


def test_only_equivalent_well_mixed_rows_can_win(on_digits):
    result, rows = on_digits
    poorly_mixed = rows["shuffles_only_batches", 2]
    assert (poorly_mixed.status, poorly_mixed.mixing) == ("ok", 0)
    assert "cannot win" in poorly_mixed.notes[0]
    assert SLOW in result.conclusion
    assert result.conclusion.count(BUILDERS.name) == 1


def test_faults_become_findings(on_digits, on_photos):
    found = {
        (f.pipeline.split(":")[1], f.code) for f in on_digits[0].findings + on_photos[0].findings
    }
    assert {
        ("repeats_a_shard", "duplicate-samples"),
        ("freezes_order", "frozen-order"),
        ("freezes_augmentation", "frozen-augmentation"),
    } <= found
    assert {code for name, code in found if name == "correct"} == {"input-bound"}


def test_a_resize_without_antialiasing_is_caught(on_photos):
    with_it, without = (
        on_photos[1][f"resizes_with_tensorflow:antialias={on}", 1] for on in ("true", "false")
    )
    assert (with_it.status, with_it.framework) == ("ok", "tensorflow")
    assert without.status == "different"
    assert "/255 on average for" in without.reasons[0]
    assert without.worst_sample_error > 1 > with_it.worst_sample_error


def test_the_loss_check_alone_tells_wrong_data(digits, tmp_path, request):
    import torch

    # The job turns that on for its process, and Hypothesis then refuses to draw floats.
    request.addfinalizer(lambda: torch.set_flush_denormal(False))
    work = sample_of(fb.workload("fcn5", digits), world=1)
    right = [work.reference(ids, 0) for ids in work.batch_ids(0, shuffle=False)[:3]]
    wrong = [batch | {"y": (batch["y"] + 1) % 10} for batch in right]
    training = LossJob("torch", job.store(work, tmp_path / "work"), [right, wrong])
    same, different = training.run(job.Context(tmp_path, 0, job.Heartbeat.of(tmp_path)))
    assert values.loss_problem(*same) is None
    assert "the loss at step" in values.loss_problem(*different).text


def test_long_sequences_of_a_large_vocabulary_are_checked_in_small_batches(tmp_path):
    np.save(tmp_path / "train.npy", np.arange(200_000, dtype=np.uint32) % 50_257)
    short, long = (fb.workload("char-rnn", tmp_path, sequence_length=n) for n in (8, 1024))
    assert [sample_of(each, world=1).batch_size for each in (short, long)] == [32, 2]
