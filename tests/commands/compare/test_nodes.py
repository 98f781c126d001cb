"""One comparison over two nodes, on both engines."""

import json
import os
import signal
import subprocess
import sys
from contextlib import nullcontext

import psutil
import pytest
import warm
from faults import PATIENCE_S, is_alive, wait_until
from network import listeners
from nodes import SECRET, command, send_to_all, two_nodes
from outputs import row_of
from small import BUILDERS, SLIM_FCN5

import feedbench as fb
from feedbench.commands.compare.cluster import launch
from feedbench.jobs.job import Heartbeat

STOCK = {"torchrun": "dataloader", "multi-worker": "datasets"}
WARM = {"program": [warm.__file__]}
SLOW = "is_slow_on_rank_1:delay_ms=40"  # far longer than a busy host keeps a rank waiting
TORCHRUNS_STORE = 29500


def said(folder, node):
    return " ".join((folder / f"{node}.txt").read_text().split())


def small(digits):
    work = ["--workload", SLIM_FCN5, "--data", digits, "--batch-size", 4]
    return [*work, "--no-tile", "--repeats", 1, "--epochs", 1]


@pytest.fixture(scope="module", params=STOCK)
def finished(request, digits, tmp_path_factory, warm_python):
    folder, engine = tmp_path_factory.mktemp("nodes"), request.param
    own = (SLOW, "repeats_a_shard", "shifts_labels_where_told", "raises_on_rank_1")
    names = ",".join([STOCK[engine], *(f"{BUILDERS}:{name}" for name in own)])
    options = [*small(digits), "--step-ms", 2, "--pipelines", names]
    with two_nodes(engine, folder, *options, **WARM, apart=True) as nodes:
        statuses = [node.wait(timeout=PATIENCE_S) for node in nodes]
    assert statuses[0] == 1, said(folder, 0)
    return engine, folder, fb.Result.load(folder / "0.json")


def test_rank_0_writes_one_result_for_both_nodes(finished):
    engine, folder, result = finished
    row = next(r for r in result.rows if (r.pipeline, r.gpus) == (STOCK[engine], 2))
    assert (row.status, len(row.replicas), result.run["finished"]) == ("ok", 2, True)
    # Which holds only if both nodes' stamps were put on one clock.
    assert row.samples_per_s == pytest.approx((1 - row.idle_fraction) * 2 * 4 / 0.002, rel=1e-3)
    assert not (folder / "1.json").exists() and not list(folder.glob("home-1/**/result.json"))
    assert "2 ranks under" in said(folder, 0) and "samples/s" not in said(folder, 1)
    for node in (0, 1):
        assert ("listens on every interface" in said(folder, node)) == (engine == "multi-worker")


def test_no_file_of_the_run_holds_the_secret(finished):
    files = [each for each in finished[1].rglob("*") if each.is_file()]
    assert {"0.json", "home-0", "home-1"} <= {
        each.relative_to(finished[1]).parts[0] for each in files
    }
    assert [each for each in files if SECRET.encode() in each.read_bytes()] == []


def test_the_slow_rank_is_named_and_the_other_waits_for_replicas(finished):
    *_, result = finished
    row = row_of(result, SLOW, 2)
    quick, slow = row.replicas
    assert row.straggler["ranks"] == [1]
    assert quick["replica_wait_fraction"] > quick["input_wait_fraction"]
    assert slow["input_wait_fraction"] > slow["replica_wait_fraction"]
    (evidence,) = [
        f.evidence for f in result.findings if (f.code, f.pipeline) == ("straggler", row.pipeline)
    ]
    assert evidence.startswith("rank 1 (")


def test_equivalence_is_checked_over_all_ranks(finished):
    *_, result = finished
    assert [row_of(result, "repeats_a_shard", n).status for n in (1, 2)] == ["ok", "different"]
    (reason,) = row_of(result, "shifts_labels_where_told", 2).reasons
    assert reason.startswith("on rank 1 (") and "label" in reason


def test_a_fault_on_one_rank_fails_its_row_with_that_ranks_cause(finished):
    (reason,) = row_of(finished[2], "raises_on_rank_1", 2).reasons
    assert reason.startswith("on rank 1 (") and "the shard [1] is gone" in reason


@pytest.mark.parametrize(
    ("engine", "lost", "number"),
    [
        ("torchrun", 1, signal.SIGKILL),
        ("multi-worker", 1, signal.SIGSTOP),  # no connection closes, as when a cable is pulled
        ("multi-worker", 0, signal.SIGKILL),
    ],
)
def test_a_lost_rank_ends_the_run_and_is_named(engine, lost, number, digits, tmp_path):
    marker, left = tmp_path / "stepping", 1 - lost
    builder = f"{BUILDERS}:marks_a_step_of_rank_1:marker={marker}"
    options = [*small(digits), "--step-ms", 1, "--pipelines", builder]
    # The timeout must also outlast the start of TensorFlow's jobs on a busy host.
    options += ["--timeout", 15] if number == signal.SIGSTOP else []
    with two_nodes(engine, tmp_path, *options) as nodes:
        wait_until(lambda: marker.exists() or nodes[0].poll() is not None)
        family = psutil.Process(nodes[left].pid).children(recursive=True)
        inward, outward = listeners(nodes[0].pid)
        send_to_all(nodes[lost], number)
        assert nodes[left].wait(timeout=PATIENCE_S) == 1
        wait_until(lambda: not any(map(is_alive, family)))
    assert f"Error: rank {lost} (" in said(tmp_path, left)
    assert ") was lost" in said(tmp_path, left)
    # These ranks are on one host, so all that feedbench started was on loopback.
    assert len(inward) >= 2 and outward == ({TORCHRUNS_STORE} if engine == "torchrun" else set())
    assert "every interface" not in said(tmp_path, left)
    if lost:
        result = fb.Result.load(tmp_path / "0.json")
        assert [row.status for row in result.rows] == ["ok", "ok", "skipped", "skipped"]
        assert result.run["lost"].startswith("rank 1 (")


@pytest.mark.parametrize(
    ("on_node_1", "message"),
    [
        (["--batch-size", 5], "The ranks differ in the batch size: rank 1 ("),
        (["--step-ms", 0], "a step of 0 ms would time only the messages"),
        (["--data", "no/such"], "Cannot open the data at no/such"),
    ],
)
def test_bad_usage_on_one_node_is_told_on_both(on_node_1, message, digits, tmp_path, warm_python):
    with two_nodes("multi-worker", tmp_path, *small(digits), on_node_1=on_node_1, **WARM) as nodes:
        assert [node.wait(timeout=PATIENCE_S) for node in nodes] == [2, 2]
    assert message in said(tmp_path, 0) and message in said(tmp_path, 1)


@pytest.mark.parametrize(
    ("node", "message"), [(0, "rank 1 did not join"), (1, "rank 0 (127.0.0.1) did not answer")]
)
def test_a_rank_that_never_comes_is_named(node, message, isolated):
    words, variables = command("multi-worker", node)
    ran = subprocess.run(
        [*isolated, sys.executable, *words, "--timeout", "0.3"],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert (ran.returncode, message in ran.stderr) == (1, True), ran.stderr


@pytest.mark.parametrize(
    ("cluster", "task", "place"),
    [
        ({"worker": ["a:1", "b:1", "b:2"]}, ("worker", 2), (2, 3, 1, 2)),
        ({"worker": ["[::1]:1", "b:1"], "chief": ["[::1]:2"]}, ("worker", 0), (1, 3, 1, 2)),
        ({"worker": ["a:1"]}, ("worker", 1), None),
        ({"worker": ["a:1"], "ps": ["b:1"]}, ("ps", 0), None),
        ({"worker": ["a", "b"]}, ("worker", 0), None),
        ({"worker": ["a:1", "a:1"]}, ("worker", 0), None),
        ({"worker": ["localhost:1", "127.0.0.2:1"]}, ("worker", 0), None),
    ],
)
def test_tf_config_gives_the_rank_and_the_gpu(cluster, task, place, monkeypatch):
    config = {"cluster": cluster, "task": {"type": task[0], "index": task[1]}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    assert launch.from_environment(multi_worker=False) is None
    with nullcontext() if place else pytest.raises(fb.FeedbenchError, match="TF_CONFIG"):
        found = launch.from_environment(multi_worker=True)
        assert (found.rank, found.world, found.local_rank, found.local_world) == place


@pytest.mark.parametrize(
    ("framework", "rank", "local_rank", "addresses", "answers"),
    [
        ("tensorflow", 0, 0, ("a:1", "a:2", "b:1", "b:2"), [True, False, False]),
        ("tensorflow", 0, 0, ("localhost:1", "[::1]:2", "127.0.0.1:3", "a:4"), [True, True, False]),
        ("torch", 1, 1, ("a:1",), [True, False, False]),
        ("torch", 2, 0, ("a:1",), [False, False, False]),
        ("torch", 2, 0, ("localhost:1",), [True, True, True]),
    ],
)
def test_a_job_knows_whether_it_is_on_one_host(framework, rank, local_rank, addresses, answers):
    place = launch.Launch(framework, rank, 4, local_rank, 2, addresses)
    assert [place.peers(world, 0).on_one_host for world in (2, 3, 4)] == answers


def test_a_rank_knows_whether_it_waits_for_its_own_loader(tmp_path):
    own, as_its_parent_sees_it = Heartbeat.of(tmp_path), Heartbeat.of(tmp_path)
    loader = (as_its_parent_sees_it.is_in_loader for _ in range(2))
    seen = [(each, as_its_parent_sees_it.is_in_loader) for each in own.marking_waits(loader)]
    assert seen == [(True, False)] * 2
