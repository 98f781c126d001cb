"""`profile` beside torch.compile, and how it tells that a batch was trained on."""

import pytest
import torch
import torch._dynamo
from profiling import add_rule, codes, finding
from torch.utils.data import DataLoader

import feedbench as fb


@pytest.fixture(autouse=True)
def runs(monkeypatch):
    seen = []
    add_rule(monkeypatch, seen.append)
    torch._dynamo.reset()
    yield seen
    torch._dynamo.reset()


def batches(lengths):
    return DataLoader([torch.ones(length) for length in lengths], batch_size=None)


def energy(x, weight):
    return (x * weight).sum()


def train(step, lengths):
    weight = torch.ones((), requires_grad=True)
    for x in batches(lengths):
        step(x, weight).backward()


def test_a_compile_for_each_shape_is_found(runs):
    with fb.profile() as profile:
        train(torch.compile(energy, backend="eager", dynamic=False), range(2, 8))
    found = finding(profile.result, "recompilation")
    assert "`energy` again 5 times" in found["evidence"]
    assert "size mismatch" in found["evidence"]
    assert "Pad" in found["fix"]
    assert 0 < found["seconds_lost"] <= runs[0].ranks[0].loaders[0].compile_s + 0.001
    assert found["file"] == __file__


def test_the_limit_is_found_and_no_sample_is_stored(runs):
    @torch.compile(backend="eager")
    def step(x, caption):
        return x * len(caption)

    with fb.profile() as profile, torch._dynamo.config.patch(recompile_limit=2):
        for caption in DataLoader([f"private {n}" for n in range(5)], batch_size=None):
            step(torch.ones(2, requires_grad=True), caption).sum().backward()
    evidence = finding(profile.result, "recompilation")["evidence"]
    assert "reached its limit" in evidence
    assert "caption" in evidence
    assert "private" not in str(runs[0].ranks[0].sections["compiles"])


def test_a_dynamic_size_and_evaluation_are_healthy():
    with fb.profile() as profile:
        step = torch.compile(energy, backend="eager")
        train(step, [*range(2, 8), 1])
        with torch.no_grad():
            for x in batches([3, 4]):
                step(x, torch.ones((), requires_grad=True))
    assert "recompilation" not in codes(profile.result)


@pytest.mark.parametrize("fetches_inside", [False, True])
def test_dynamo_does_the_same_with_the_probe(fetches_inside, runs, recwarn):
    def script():
        torch._dynamo.reset()
        torch._dynamo.utils.counters.clear()
        torch.manual_seed(0)
        model, graphs = torch.nn.Linear(3, 1), []
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        source = iter(DataLoader(torch.randn(8, 3), batch_size=2, shuffle=True))

        @torch.compile(backend=lambda graph, _: graphs.append(graph.code) or graph.forward)
        def step(x):
            loss = model(next(source) if x is None else x).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        recwarn.clear()
        losses = [step(None if fetches_inside else next(source)).item() for _ in range(4)]
        breaks = sum(torch._dynamo.utils.counters["graph_break"].values())
        return losses, graphs, breaks, torch._dynamo.convert_frame.FRAME_COUNTER, len(recwarn)

    script()  # Dynamo does some things only once in a process
    with fb.profile():
        watched = script()
    assert watched == script()
    (process,) = runs[0].ranks
    assert not process.failures
    assert process.loaders[0].trained == 4


def test_an_update_counts_as_training_and_gradients_alone_do_not(runs):
    weight = torch.ones((), requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.1)
    with fb.profile():
        for x in batches([2] * 3):
            (weight.grad,) = torch.autograd.grad(energy(x, weight), weight)
            optimizer.step()
        for x in batches([2] * 5):
            torch.autograd.grad(energy(x, weight), weight)
    assert [each.trained for each in runs[0].ranks[0].loaders] == [3, 0]


def test_the_rank_comes_from_the_process_group(runs):
    from torch.distributed import distributed_c10d
    from torch.testing._internal.distributed.fake_pg import FakeStore

    with fb.profile():
        distributed_c10d.init_process_group("fake", rank=2, world_size=3, store=FakeStore())
        try:
            train(energy, [2, 2])
        finally:
            torch.distributed.destroy_process_group()
    assert (runs[0].ranks[0].rank, runs[0].ranks[0].world) == (2, 3)
