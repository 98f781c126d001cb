import pytest

import feedbench as fb
from feedbench import home
from feedbench.machine import cgroup, cores, gpus, memory


@pytest.fixture
def in_cgroup(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroup, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroup, "MOUNT", tmp_path)

    def write(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/job/task", {"job/cpu.max": "150000 100000", "job/task/cpu.max": "max 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "50000"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "50000"}, None),
    ],
)
def test_cgroup_quota(membership, files, quota, in_cgroup):
    in_cgroup(membership, files)
    assert cores.cgroup_cores() == quota


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/job",
            {
                "pod/job/memory.max": "max",
                "pod/memory.max": "1000",
                "pod/memory.current": "700",
                "pod/memory.stat": "anon 400\nactive_file 100\ninactive_file 200",
            },
        ),
        (
            "4:memory:/job",
            {
                "memory/job/memory.limit_in_bytes": "1000",
                "memory/job/memory.usage_in_bytes": "700",
                "memory/job/memory.stat": "inactive_file 1\ntotal_inactive_file 300",
            },
        ),
    ],
)
def test_room_under_a_containers_memory_limit(membership, files, in_cgroup):
    in_cgroup(membership, files)
    assert memory.room() == memory.Room(600, 1000, "container")
    cgroup.MEMBERSHIP.unlink()
    assert memory.room().limited_by == "machine"


def test_gpus_are_described(three_gpus):
    found = gpus.visible_gpus()
    assert [gpu["peers"] for gpu in found] == [[1], [0], []]
    assert found[0]["clocks_mhz"] == {"sm": 1001, "memory": 1002}
    assert found[0]["max_clocks_mhz"] == {"sm": None, "memory": None}


@pytest.mark.parametrize(
    ("visible", "cards"), [("2,0", [2, 0]), ("", []), ("-1", []), ("1,7,0", [1]), ("GPU-2a", [2])]
)
def test_cuda_visible_devices_is_followed(three_gpus, monkeypatch, visible, cards):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu["name"] for gpu in gpus.visible_gpus()] == [f"card {n}" for n in cards]


def test_only_scratch_whose_owner_is_dead_is_removed(tmp_path):
    live = home.new_scratch(tmp_path)
    prefix = live.name.rsplit("-", 2)[0]
    dead, foreign = tmp_path / f"{prefix}-99999999-x", tmp_path / "feedbench-results"
    dead.mkdir()
    foreign.mkdir()
    home.remove_orphaned_scratch(tmp_path)
    assert set(tmp_path.iterdir()) == {live, foreign}


def test_an_unwritable_home_names_the_way_on(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FEEDBENCH_HOME", str(tmp_path / "file"))
    with pytest.raises(fb.FeedbenchError, match="Set FEEDBENCH_HOME"):
        fb.workload("fcn5")
