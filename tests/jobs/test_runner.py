"""The Runner that every command shares, on jobs that need no framework."""

import math
import os
import subprocess
import sys
from functools import partial
from operator import attrgetter
from types import SimpleNamespace

import pytest

from feedbench.jobs.job import Unsupported
from feedbench.jobs.runner import JobFailed, OutOfTime, opened
from feedbench.jobs.server_handle import ServerSpec

BARE = ServerSpec(None, ())
SAYS_ITS_PROCESS = SimpleNamespace(run=attrgetter("process"))
# A job may run in a framework's own Python, which need not have the libraries that draw reports.
JOBS = [
    *(f"commands.compare.jobs.{name}" for name in ("check", "timed", "side")),
    *(f"commands.ceiling.jobs.{name}" for name in ("row", "sizing")),
    *(f"commands.tune.jobs.{name}" for name in ("timed", "stages", "sharding")),
    "commands.cache.scenarios",
    "jobs.fork_server",
]


def refuse(context):
    raise Unsupported("no bfloat16")


def test_a_fault_costs_one_job_and_nothing_outlasts_the_runner(tmp_path):
    titles = []
    with opened(tmp_path / "log", 600, titles.append) as runner:
        with pytest.raises(JobFailed, match="TypeError"):
            runner.run("first", SimpleNamespace(run=int), BARE)
        assert runner.run("second", SAYS_ITS_PROCESS, BARE, processes=2).outcomes == [0, 1]
    assert titles == ["first", "second"] and not runner.scratch.exists()
    assert "==== first" in (tmp_path / "log").read_text()


def test_a_job_that_cannot_run_here_has_not_failed(tmp_path):
    refuses = SimpleNamespace(run=refuse)
    with opened(tmp_path / "log", 600) as runner, pytest.raises(Unsupported, match="no bfloat16"):
        runner.run("refused", refuses, BARE)


def test_no_job_starts_after_the_deadline(tmp_path):
    titles = []
    with opened(tmp_path / "log", 600, titles.append) as runner:
        runner.deadline = -math.inf
        with pytest.raises(OutOfTime):
            runner.run("late", SAYS_ITS_PROCESS, BARE)
    assert titles == []


def test_a_job_sees_the_gpus_only_if_its_server_is_for_them(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    looks = SimpleNamespace(run=partial(os.getenv, "CUDA_VISIBLE_DEVICES"))
    with opened(tmp_path / "log", 600) as runner:
        seen = [runner.run("", looks, ServerSpec(None, (), on)).outcomes for on in (False, True)]
    assert seen == [[""], ["3"]]


def test_jobs_import_nothing_that_only_the_parent_needs():
    lacking = ["rich", "typer", "jinja2", "markupsafe", "matplotlib", "requests"]
    imports = ", ".join(f"feedbench.{name}" for name in JOBS)
    program = f"import sys; sys.modules.update(dict.fromkeys({lacking})); import {imports}"
    subprocess.run([sys.executable, "-c", program], check=True)
