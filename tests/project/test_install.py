"""The wheel, as built from the sdist, in environments that really lack the other packages."""

import ast
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from paths import ROOT
from reference_checks import FOR_ANY_DATA

from feedbench.jobs import pythons

PACKAGE = ROOT / "src" / "feedbench"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SHARED_FOLDERS = ("google", "nvidia")  # several distributions install into each

FAST = {"fast", "fast_cached"}
RUNS_WITH = {
    "neither": FAST,
    "torch": FAST | {"dataloader"},
    "tensorflow": FAST | {"feed_dict", "queue", "datasets", "datasets_memory", "datasets_disk"},
}
SMALL_WORKLOAD = """
from dataclasses import replace

import feedbench as fb

def make():
    work = fb.workload("fcn5", {data!r}, 4)
    return replace(work, model=replace(work.model, layers=work.model.layers[-1:]))
"""


def run(*command, status=0, **options):
    outside = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    ran = subprocess.run(
        command, env=outside, capture_output=True, text=True, timeout=300, **options
    )
    assert ran.returncode == status, ran.stdout + ran.stderr
    return ran.stderr if status else ran.stdout


def built(kind, source, *settings):
    hook = f"from setuptools import build_meta; build_meta.build_{kind}('dist')"
    run("env", *settings, sys.executable, "-c", hook, cwd=source)
    (file,) = (source / "dist").iterdir()
    return file


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    clone = tmp_path_factory.mktemp("clone")
    # An earlier build's list of files would hide one that pyproject.toml leaves out.
    leftovers = shutil.ignore_patterns("__pycache__", "*.egg-info", "*.so")
    for folder in ("src", "datasets"):
        shutil.copytree(ROOT / folder, clone / folder, symlinks=True, ignore=leftovers)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, clone)
    return built("sdist", clone)


def wheel_of(sdist, folder, *settings):
    run("tar", "--extract", "--file", sdist, cwd=folder)
    return built("wheel", *folder.iterdir(), *settings)


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    return wheel_of(sdist, tmp_path_factory.mktemp("sdist"))


def needed(requirements):
    """The installed distributions that pip would install for these."""
    seen, waiting = {}, [(text, "") for text in requirements]
    while waiting:
        text, extra = waiting.pop()
        asked = Requirement(text)
        key = canonicalize_name(asked.name), frozenset(asked.extras)
        if key not in seen and (not asked.marker or asked.marker.evaluate({"extra": extra})):
            seen[key] = found = importlib.metadata.distribution(asked.name)
            waiting += [(each, e) for each in found.requires or [] for e in ("", *asked.extras)]
    return seen.values()


def top_entries(distribution):
    parts = (line.partition(",")[0].split("/") for line in distribution.read_text("RECORD").split())
    tops = {"/".join(each[: 1 + (each[0] in SHARED_FOLDERS)]) for each in parts}
    return tops - {"..", "__pycache__"}


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    """It has the wheel, and nothing else."""
    venv.create(folder := tmp_path_factory.mktemp("environment"), symlinks=True)
    pip = [sys.executable, "-m", "pip", "--isolated", "--python", folder / "bin" / "python"]
    run(*pip, "install", "--no-index", "--no-deps", "--no-compile", wheel)
    return folder


def give_dependencies(environment, extra, links):
    """Links to this environment's packages stand in for a download. They replace the last ones."""
    asked = PROJECT["dependencies"] + PROJECT["optional-dependencies"].get(extra, [])
    tops = {top: each.locate_file(top) for each in needed(asked) for top in top_entries(each)}
    for top, target in tops.items():
        (links / top).parent.mkdir(parents=True, exist_ok=True)
        (links / top).symlink_to(target)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    (packages / "dependencies.pth").write_text(str(links))


@pytest.mark.parametrize("extra", RUNS_WITH)
def test_compare_runs_the_pipelines_that_an_install_has(extra, environment, digits, tmp_path):
    give_dependencies(environment, extra, tmp_path / "links")
    command = environment / "bin" / "feedbench"
    (tmp_path / "small.py").write_text(SMALL_WORKLOAD.format(data=str(digits)))
    brief = ["--workload", "small.py:make", "--step-ms", "1", "--repeats", "1", "--epochs", "1"]
    said = run(command, "compare", "--device", "emulated", *brief, "--json", "r.json", cwd=tmp_path)
    rows = json.loads((tmp_path / "r.json").read_text())["rows"]
    assert {row["pipeline"]: row["status"] for row in rows if row["pipeline"] != "synthetic"} == {
        name: "ok" if name in RUNS_WITH[extra] else "skipped" for name in FOR_ANY_DATA
    }
    assert "pip install nvidia-dali-cuda120" in " ".join(said.split())
    assert ("pip install tensorflow" in " ".join(said.split())) == (extra != "tensorflow")


@pytest.mark.parametrize(
    ("name", "package"), [("dali", "nvidia-dali-cuda120"), ("torchvision", "torchvision")]
)
def test_a_missing_package_is_an_error_when_named(name, package, environment, photos, tmp_path):
    give_dependencies(environment, "torch", tmp_path / "links")
    words = ["compare", "--data", photos, "--pipelines", name]
    said = run(environment / "bin" / "feedbench", *words, status=2)
    assert f"pip install {package}" in " ".join(said.split())


def test_the_wheel_has_every_file_of_the_package(wheel):
    files = {
        (Path(folder) / name).relative_to(PACKAGE.parent).as_posix()
        for folder, _, names in os.walk(PACKAGE, followlinks=True)
        for name in names
        if "__pycache__" not in folder
    }
    assert "feedbench/commands/data/get/datasets/mnist.toml" in files
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == files


def test_it_installs_and_decodes_with_no_compiler(sdist, photos, tmp_path):
    (tmp_path / "source").mkdir()
    with zipfile.ZipFile(wheel_of(sdist, tmp_path / "source", "CC=no-compiler")) as archive:
        archive.extractall(tmp_path)
    code = f"""import feedbench as fb, feedbench.data.kernel as kernel
print(next(iter(fb.pipelines.fast(fb.workload(data={str(photos)!r}, batch_size=2))))["x"].shape)
print(*kernel.notes())"""
    said = run(sys.executable, "-c", code, cwd=tmp_path)
    assert "(2, 224, 224, 3)" in said and "it was not built" in said


def third_party_imports(folder):
    names = set()
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
    tops = {name.partition(".")[0] for name in names}
    return tops - sys.stdlib_module_names - {"feedbench", "sitecustomize"}


def names_of(requirements):
    return {canonicalize_name(Requirement(each).name) for each in requirements}


def test_every_import_is_declared():
    extras = (asked for name, asked in PROJECT["optional-dependencies"].items() if name != "dev")
    declared = names_of(PROJECT["dependencies"]).union(*map(names_of, extras))
    distributions = map(importlib.metadata.distribution, declared - {"feedbench"})
    given = {re.split("[./]", top)[0] for each in distributions for top in top_entries(each)}
    imports = third_party_imports(PACKAGE)
    assert "numpy" in imports
    # The first is in Python 3.14. The second is used once the user has told Accelerate to.
    assert imports - given - {"compression"} == {"torchdata"}


def test_another_python_is_asked_only_for_declared_packages():
    assert names_of(pythons._NEEDED.values()) <= names_of(PROJECT["dependencies"])
