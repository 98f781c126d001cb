"""Whether latency, bandwidth or CPU holds back a row that reads from object storage."""

from dataclasses import dataclass

import pytest
from columnar_files import parquet_images
from hypothesis import given
from hypothesis import strategies as st
from outputs import shown
from shards import write_tars
from small import AMPLE_S, slim

import feedbench as fb
from feedbench.commands.compare import limit, standing
from feedbench.commands.compare.conclusion import conclude
from feedbench.commands.compare.jobs import reading
from feedbench.commands.compare.result import Reading, Row, Storage
from feedbench.commands.compare.rows import streams

LADDER = (1, 4, 8, 16, 32, 128)


@dataclass(frozen=True)
class Modelled:
    """A host with 8 cores. Each figure is the samples a second that one part alone would allow."""

    a_request: float = 1e5
    link: float = 1e5
    client: float = 1e6  # on its one core
    decoding: float = 1e5

    def reading(self, in_flight):
        rate = min(in_flight * self.a_request, self.link, self.client)
        return Reading(True, in_flight, rate, rate * 1e5, rate / self.client)

    def limit(self, in_flight, replicas=1, ladder=LADDER, needed=1000):
        rate = min(self.reading(in_flight).samples_per_s, self.decoding)
        busy = min(8, 8 * rate / self.decoding + rate / self.client)
        load = limit.Load(rate, needed, replicas, in_flight, busy, 8)
        return limit.limit_of(load, [*map(self.reading, ladder)])


def test_latency_comes_with_enough_requests_for_each_replica():
    slow = Modelled(a_request=100)
    assert (slow.limit(1).kind, slow.limit(1).requests) == ("latency", 16)
    assert slow.limit(4, replicas=4).requests == 4
    assert Modelled(a_request=100, link=400).limit(1).requests == 4  # since more would not help


@pytest.mark.parametrize(
    ("host", "ladder", "kind"),
    [
        (Modelled(a_request=100, link=500), LADDER, "bandwidth"),
        (Modelled(link=500), (1, 4), "bandwidth"),  # though there was no time to try its own 8
        (Modelled(decoding=500), LADDER, "cpu"),
        (Modelled(client=500), LADDER, "cpu"),
        (Modelled(link=500, client=900), LADDER, "unclear"),
        (Modelled(a_request=50), (1, 4, 8), "unclear"),
        (Modelled(a_request=50), (1,), "unclear"),
    ],
)
def test_it_claims_only_what_the_readings_show(host, ladder, kind):
    assert host.limit(8, ladder=ladder).kind == kind


def test_a_row_that_leaves_its_cores_idle_is_not_called_cpu_bound():
    load = limit.Load(200, 1000, 1, 8, cores_busy=0.4, cores=8)
    found = limit.limit_of(load, [*map(Modelled().reading, LADDER)])
    assert found.kind == "unclear" and "only 0.4 of 8 cores" in found.evidence
    # Unless the client takes much of the one core on which Python can run.
    readings = [*map(Modelled(client=400).reading, LADDER)]
    assert limit.limit_of(load._replace(cores_busy=1.2), readings).kind == "cpu"


@given(st.builds(Modelled, *[st.floats(10, 1e4)] * 4), st.sampled_from(LADDER[:-1]))
def test_a_named_limit_is_within_reach_of_the_real_one(host, in_flight):
    found = host.limit(in_flight)
    allowed = {
        "latency": in_flight * host.a_request,
        "bandwidth": host.link,
        "cpu": min(host.client, host.decoding),
    }
    if found.kind != "unclear":
        assert allowed[found.kind] <= 1.8 * min(allowed.values())
    if found.kind == "latency":
        assert host.reading(found.requests).samples_per_s > host.reading(in_flight).samples_per_s


def test_the_clients_own_cost_is_met_with_shards():
    row = Row("fast", 1, None, "ok", limit=Modelled(client=500).limit(32))
    assert "from shards, or read each sample once" in limit.fix(row, may_cache=True)
    assert limit.fix(row, may_cache=False).endswith("from shards.")
    row.limit = Modelled(decoding=500).limit(32)
    assert limit.fix(row, may_cache=True) is None  # so it gets the fix of any local row


@pytest.fixture(scope="module")
def tars(tmp_path_factory):
    return write_tars(tmp_path_factory.mktemp("tars"), 80, 4)


def test_replicas_share_the_link_and_cached_rows_do_not_use_it(tars):
    work = fb.workload("alexnet", tars, 2)

    def row(name, rate, requests, **keys):
        keys |= {"settings": {"shuffle_buffer": 9, "requests": requests}, "mixing": 1}
        keys |= {"repeats": [{"samples_per_s": rate}], "cores_busy": 0.1, "idle_fraction": 0}
        return Row(name, 4, None, "ok", samples_per_s=rate, **keys)

    def explained(rows, hosts=()):
        storage = Storage(20, [*map(Modelled(a_request=100, link=1600).reading, LADDER)])
        streams.add_limits(streams.to_explain(rows, work.source), storage, {4: work}, hosts, 8)
        return [each.limit and each.limit.kind for each in rows]

    flat_out = [row("one", 400, 1), row("four", 1500, 4), row("cached", 9000, 4, cached=True)]
    assert explained(flat_out) == [None, "bandwidth", None]
    said = conclude(flat_out, {4: {"kind": "emulated", "step_ms": 0}})
    assert "The limit of four on 4 is bandwidth: reading alone gives at most 1,600" in said
    for each in flat_out:
        each.ceiling_share = each.samples_per_s / 20_000
    standing.add_verdicts(flat_out)
    assert explained(flat_out) == ["latency", "bandwidth", None]
    assert explained(flat_out, "aabb") == ["unclear", "unclear", None]


@pytest.mark.usefixtures("warm_servers")
def test_a_slow_server_is_timed_and_named_in_the_report(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_LONGEST_S", 2)
    work = slim(fb.workload("alexnet", s3.upload(write_tars(tmp_path, 24, 4), "limit"), 1))
    s3.set(delay_ms=60)
    result = fb.compare(work, ["fast:requests=1"], step_ms=2, epochs=1, repeats=1, budget_s=AMPLE_S)
    result.save(tmp_path / "result.json")
    result = fb.Result.load(tmp_path / "result.json")
    found, (finding,) = result.rows[0].limit, result.findings
    assert result.storage.latency_ms >= 60
    assert result.storage.readings[0].samples_per_s <= 4 / 0.06
    assert (found.kind, finding.cause, found.requests > 1) == ("latency", "latency", True)
    assert finding.fix.endswith(f"set requests={found.requests}.")
    assert "The limit of fast:requests=1 is latency" in result.conclusion
    whole = " ".join(shown(result, verbose=True).split())
    assert "answers a tiny request in" in whole and "page cache" not in whole


@pytest.mark.usefixtures("warm_servers")
def test_parquet_that_is_read_at_random_is_told_to_stream(tmp_path):
    parquet_images(tmp_path, rows=24, group=8)
    work, names = slim(fb.workload("alexnet", tmp_path, 2)), ["fast:shuffle_buffer=0", "fast"]
    result = fb.compare(work, names, step_ms=0.01, epochs=1, repeats=1, budget_s=AMPLE_S)
    found = {(each.pipeline, each.code): each for each in result.findings}
    assert found[names[0], "read-amplification"].evidence.endswith("a row group of 8")
    assert "leave out shuffle_buffer=0" in found[names[0], "input-bound"].fix
    assert ("fast", "read-amplification") not in found and result.storage is None
    assert [any("it streams" in note for note in row.notes) for row in result.rows[:2]] == [0, 1]
