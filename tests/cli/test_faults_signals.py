"""Signals at each phase of each command. `Site.finish` looks for tracebacks and leftovers."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest
import trace_files
from faults import FEEDBENCH, PATIENCE_S, comparing, new_site, wait_until
from paths import SUPPORT

WORKLOADS = SUPPORT / "faulty_workloads.py"
MODELS = SUPPORT / "ceiling_workloads.py"


@pytest.fixture
def site(tmp_path_factory):
    with new_site(tmp_path_factory) as made:
        yield made


def press_ctrl_c_until_it_ends(running):
    wait_until(lambda: os.killpg(running.pid, signal.SIGINT) or running.poll() is not None)


def stalled(site, words, **streams):
    running = site.start(words, **streams)
    wait_until(lambda: (site.folder / "stalled").exists() or running.poll() is not None)
    return running


def test_an_interrupt_inside_exec_still_gives_the_exit_status(tmp_path):
    (tmp_path / "cut_short.py").write_text(
        "import feedbench.cli, feedbench.__main__\n"
        "feedbench.cli.app = lambda **_: exec('import signal; signal.raise_signal(2)')\n"
        "feedbench.__main__.main()"
    )
    command = ["env", "--default-signal", sys.executable, "-m", "cut_short"]
    assert subprocess.run(command, cwd=tmp_path, check=False).returncode == 130


@pytest.mark.parametrize(
    ("command", "imported", "number"),
    [
        ("trace", "typer", signal.SIGINT),
        ("trace", "numpy", signal.SIGTERM),
        ("data info", "feedbench.data.formats", signal.SIGINT),
    ],
)
def test_a_signal_during_the_imports(command, imported, number, site, digits):
    trace = site.folder / "trace.json"
    trace_files.write(trace, trace_files.training([10, 10, 10]))
    os.mkfifo(site.folder / "unread")  # so that it cannot finish first
    words = [*command.split(), trace if command == "trace" else digits, "--json", "unread"]
    running = site.start(words, [sys.executable, "-X", "importtime", *FEEDBENCH[1:]])
    site.wait_for(f"| {imported}")
    os.killpg(running.pid, number)
    assert site.finish(running) == 130


@pytest.mark.parametrize(
    "name",
    ["swallows_it", "meets_it_in_a_finalizer", "makes_it_another_error", "has_a_stuck_reader"],
)
def test_one_ctrl_c_is_enough(name, site):
    running = site.start([*comparing(None, "fast"), "--workload", f"{WORKLOADS}:{name}"])
    site.wait_for("waiting")
    os.killpg(running.pid, signal.SIGINT)
    assert site.finish(running) == 130


def test_ctrl_c_while_data_is_generated_leaves_none_of_it(site):
    running = site.start([*comparing(None, "fast"), "--workload", "alexnet"])
    wait_until(lambda: any(site.home.glob("data/*.partial/*/*.jpg")))
    os.killpg(running.pid, signal.SIGINT)
    assert site.finish(running) == 130
    assert not any(site.home.rglob("*.jpg"))


def test_impatience_during_the_check_does_not_cut_the_report_short(site, digits):
    running = stalled(site, comparing(digits, ":stalls:when=checked"))
    press_ctrl_c_until_it_ends(running)
    assert (site.finish(running), site.statuses()) == (130, ["skipped"])
    assert "Framework output:" in site.said()


def test_sigterm_to_every_process_as_a_scheduler_sends_it(site, digits):
    running = stalled(site, comparing(digits, "fast", ":stalls:when=timed", command="cache"))
    others = [each for each in site.processes() if each.pid != running.pid]
    running.terminate()
    subprocess.run(["kill", *(str(each.pid) for each in others)], capture_output=True)
    assert (site.finish(running), site.statuses()) == (130, ["ok", "skipped"])


def test_a_closed_terminal_still_gets_the_result_saved(site, digits):
    ours, theirs = pty.openpty()
    words = comparing(digits, "fast", ":stalls:when=timed")
    running = stalled(site, words, stdout=theirs, stderr=theirs)
    os.close(theirs)
    os.close(ours)
    os.killpg(running.pid, signal.SIGHUP)
    assert (site.finish(running), site.statuses()) == (130, ["ok", "skipped", "skipped"])


def test_ctrl_c_during_the_clearing_up_lets_it_finish(site, digits):
    running = site.start(comparing(digits, ":litters"))
    site.wait_for("row 2 of 2")
    wait_until(lambda: not any(site.home.glob("scratch/*")))  # the litter goes next
    os.killpg(running.pid, signal.SIGINT)
    assert site.finish(running) in (130, 0)  # a slow test may come too late
    assert site.statuses(site.kept()) == ["ok", "ok"]


def test_killing_the_command_and_its_fork_servers_leaves_nothing(site, digits):
    running = stalled(site, comparing(digits, "fast", ":stalls:when=timed"))
    servers = [p for p in site.processes() if p.ppid() == running.pid and "-u" in p.cmdline()]
    assert servers
    for process in [*servers, running]:
        process.send_signal(signal.SIGSTOP)
    for process in [*servers, running]:
        process.kill()
    assert site.finish(running) == -signal.SIGKILL
    assert site.statuses(site.kept()) == ["ok", "skipped", "skipped"]


def test_a_killed_tuning_keeps_its_trials(site, digits):
    running = site.start(["tune", "--data", digits, "--step-ms", 200, "--batch-size", 4])
    site.wait_for("Trying fast")
    running.kill()
    assert site.finish(running) == -signal.SIGKILL
    assert json.loads(site.kept().read_text())["trials"]


def test_killing_ceiling_ends_an_import_that_hangs(site):
    (site.folder / "torch.py").write_text("import time; open('stalled', 'w'); time.sleep(600)")
    words = ["ceiling", "--workload", f"{MODELS}:tiny", "--framework", "torch", "--device", "cpu"]
    running = stalled(site, words, program=FEEDBENCH)
    running.kill()
    assert site.finish(running) == -signal.SIGKILL


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_ending_profile_ends_all_that_its_script_started(number, status, site):
    script = "setsid sleep 600 & sleep 600 & touch stalled; wait"
    running = stalled(site, ["profile", "--", "sh", "-c", script])
    running.send_signal(number)
    assert site.finish(running) == status


def test_two_runs_generate_the_same_data_once(site):
    words = ["tune", "--memory-mb", 1, "--step-ms", 1]  # which ends as soon as it has the data
    runs = [site.start(words, output=name) for name in "ab"]
    assert [running.wait(PATIENCE_S) for running in runs] == [2, 2]
    for running, name in zip(runs, "ab", strict=True):
        assert site.finish(running, name) == 2 and "The memory budget is" in site.said(name)
    assert len([path for path in site.home.glob("data/*") if path.is_dir()]) == 1


def test_two_runs_share_a_home_a_cache_and_a_result_file(site, clips):
    words = comparing(clips, ":waits_for_another_run", "fast_cached", command="cache")
    runs = [site.start([*words, "--keep", "--timeout", PATIENCE_S], output=name) for name in "ab"]
    assert [running.wait(PATIENCE_S) for running in runs] == [0, 0]
    assert (site.finish(runs[0], "a"), site.statuses()) == (0, ["ok", "ok"])
    assert "another feedbench run" in site.said("a") + site.said("b")
    assert len(list(site.home.glob("runs/*/result.json"))) == 2
    assert len(list(site.home.glob("caches/*/complete.json"))) == 1
