"""`--framework`, and a Python for each framework."""

import re
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import numpy as np
import pytest
from paths import ROOT
from small import slim

import feedbench as fb
from feedbench.devices.handover import Handover, framework_of
from feedbench.jobs import pythons

pytestmark = pytest.mark.usefixtures("warm_servers")

QUICK = {"step_ms": 1, "repeats": 1, "epochs": 1, "tile": False}


@pytest.mark.parametrize(
    ("framework", "own", "others"),
    [
        ("torch", "dataloader", ["datasets"]),
        ("tensorflow", "queue", ["dataloader:workers=1", "dali"]),
    ],
)
def test_one_model_is_fed_by_both_frameworks(framework, own, others, digits):
    work = slim(fb.workload("fcn5", digits, batch_size=9))
    result = fb.compare(work, [*others, own, "queue"], framework=framework, **QUICK)
    rows = {row.pipeline: row for row in result.rows}
    assert {row.framework for row in result.rows} == {framework}
    assert [rows[name].status for name in [*others, own]] == ["ok"] * (len(others) + 1)
    assert [name for name, row in rows.items() if row.handover_ms] == others
    assert rows[others[0]].check_loss == pytest.approx(rows[own].check_loss, rel=1e-6)
    assert "DLPack" in str(result)
    if framework == "torch":
        assert rows["queue"].status == "skipped" and "Session" in rows["queue"].reasons[0]


def test_a_handover_shares_memory_unless_tensorflow_could_not_read_it():
    import tensorflow as tf
    import torch

    whole = torch.arange(64.0)
    batch = {"x": whole[:32], "unaligned": whole[1:33], "strided": whole[::2]}
    handed = Handover("tensorflow").of_batch(batch)
    back = Handover("torch").of_batch(handed)
    for key, tensor in batch.items():
        assert (framework_of(handed[key]), framework_of(back[key])) == ("tensorflow", "torch")
        assert np.array_equal(tf.square(handed[key]), tensor**2)
        assert (back[key].data_ptr() == tensor.data_ptr()) == (key == "x")


def environment(folder, without):
    """A virtual environment with links to the installed packages, but not to feedbench."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith((*without, "feedbench", "__editable__")):
            (packages / entry.name).symlink_to(entry)
    return folder


def test_each_framework_runs_in_its_own_python(digits, tmp_path, monkeypatch):
    for_torch = environment(tmp_path / "for torch", without=["tensorflow", "nvidia"])
    (packages,) = for_torch.glob("lib/*/site-packages")
    (packages / "only_here.py").touch()
    builder = tmp_path / "builder.py"
    builder.write_text(
        "import only_here, importlib.util, feedbench as fb\n"
        "assert not importlib.util.find_spec('tensorflow')\n"
        "build = fb.pipelines.dataloader\n"
    )
    monkeypatch.setenv("FEEDBENCH_TORCH_PYTHON", str(for_torch))
    work = slim(fb.workload("fcn5", digits, batch_size=9))
    result = fb.compare(work, [f"{builder}:build"], **QUICK)
    assert [row.status for row in result.rows] == ["ok", "ok"], result.rows[0].reasons
    assert result.run["pythons"]["torch"]["path"] == str(for_torch / "bin" / "python")
    with pytest.raises(fb.FeedbenchError, match=r"datasets cannot run: .* in .*for torch"):
        fb.compare(work, ["datasets"], framework="torch")


def test_a_python_that_cannot_do_the_work_is_refused(tmp_path, monkeypatch):
    def refusal(path):
        with pytest.raises(fb.FeedbenchError) as raised:
            pythons.chosen({"tensorflow": path})
        return str(raised.value)

    assert "no such program" in refusal(tmp_path)
    assert "does not run as Python" in refusal("true")
    assert refusal(environment(tmp_path / "a", ["PIL"])).endswith("-m pip install pillow")
    assert refusal(environment(tmp_path / "b", ["tensorflow"])).endswith("pip install tensorflow")
    monkeypatch.setattr(np, "__version__", "1.26.4")
    assert "with NumPy 1. Make them the same" in refusal(sys.executable)


def test_another_python_is_asked_for_every_dependency_that_a_job_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = {re.match(r"[\w-]+", each)[0] for each in project["dependencies"]}
    # TensorFlow, whose profiles need protobuf, brings it, and xopen brings zstd.
    for_reports = {"rich", "typer", "jinja2", "markupsafe", "matplotlib"}
    for_urls = {"requests", "urllib3", "fsspec"}  # which the extra for a kind of storage brings
    brought = {"protobuf", "backports-zstd"}
    assert required - for_reports - for_urls - brought == set(pythons._NEEDED.values())
