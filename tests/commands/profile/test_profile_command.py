"""`feedbench profile` as a wrapper: the script behaves as it does alone, and gets its report."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
from profiling import profiled, script

from feedbench.commands.profile.records import processes

FEEDBENCH = [sys.executable, "-m", "feedbench", "profile"]
# It ends a script soon after a limit, but only once the script has made the file "ready".
IMPATIENCE = """
import os, time
from feedbench.__main__ import main
from feedbench.commands.profile import run
from feedbench.commands.profile.launch import script

def end_when_ready(*args, end=script.Script.end):
    while not os.path.exists("ready"):
        time.sleep(0.05)
    end(*args)

run.GRACE_S, script.BETWEEN_SIGNALS_S, script.Script.end = 0.5, 2, end_when_ready
main()
"""
IMPATIENT = [sys.executable, "-c", IMPATIENCE, "profile"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

# Its signals are blocked and fetched one by one, so that a second one cannot merge with the first.
LISTENER = """
    import os, signal
    wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    print("ready", os.getpid(), all(map(os.isatty, (0, 1, 2))), flush=True)
    while (number := signal.sigwait(wanted)) != signal.SIGUSR2:
        print("got", int(number), flush=True)
    print("done", flush=True)
"""


@pytest.fixture(autouse=True)
def leaves_no_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(scratch := tmp_path_factory.mktemp("scratch")))
    yield scratch
    assert list(scratch.glob("feedbench*")) == []


@contextmanager
def started(folder, *words, feedbench=FEEDBENCH, **streams):
    command = [*feedbench, "--json", "profile.json", *words]
    with subprocess.Popen(
        command, cwd=folder, text=True, start_new_session=True, **(streams or PIPES)
    ) as running:
        try:
            yield running
        finally:
            if running.poll() is None:
                os.killpg(running.pid, signal.SIGKILL)


def saved(folder):
    return json.loads((folder / "profile.json").read_text())


def is_gone(pid):
    for _ in range(1200):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


def witnesses(running):
    """Waits for the helpers that feedbench replaces each time that it has dealt with a signal."""
    while True:
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process(running.pid).children()
            if found := [each.pid for each in children if each.name() == "cat"]:
                return found
        assert running.poll() is None
        time.sleep(0.02)


def test_streams_descriptors_arguments_and_status_pass_through(tmp_path):
    reading, writing = os.pipe()
    code = (
        f"import os, sys; os.write({writing}, b'extra'); print('mine', file=sys.stderr);"
        "print(input(), sys.argv[1:], os.environ['FEEDBENCH_PROFILE_NO_WINDOW']); sys.exit(7)"
    )
    words = [sys.executable, "-c", code, "--json", "--", "--help"]
    ran, result = profiled(
        tmp_path, *words, options=["--no-device-window"], input="typed\n", pass_fds=[writing]
    )
    os.close(writing)
    assert os.read(reading, 9) == b"extra"
    os.close(reading)
    assert (ran.returncode, ran.stdout) == (7, "typed ['--json', '--', '--help'] 1\n")
    assert ran.stderr.startswith("mine\n") and len(ran.stderr) > 50
    assert (result["exit_status"], result["script"], result["stopped_by"]) == (7, words, None)


def test_each_signal_arrives_once_however_it_was_sent(tmp_path):
    with started(tmp_path, "--", sys.executable, script(tmp_path, LISTENER)) as running:
        assert running.stdout.readline().startswith("ready")
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
            for send in (os.killpg, os.kill):
                earlier = witnesses(running)
                send(running.pid, number)
                assert running.stdout.readline() == f"got {int(number)}\n"
                assert all(map(is_gone, earlier))
        running.send_signal(signal.SIGUSR2)
        assert running.stdout.read() == "done\n"
        assert running.wait(60) == 0


def test_a_terminal_and_its_ctrl_c_are_the_scripts(tmp_path):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    own_it = "import os, sys; open(os.ttyname(0), 'r+b', 0); os.execv(sys.argv[1], sys.argv[1:])"
    feedbench = [sys.executable, "-c", own_it, *FEEDBENCH]
    words = ["--", sys.executable, script(tmp_path, LISTENER)]
    with (
        started(tmp_path, *words, feedbench=feedbench, **streams) as running,
        os.fdopen(ours) as screen,
    ):
        os.close(theirs)
        assert screen.readline().endswith("True\n")
        witnesses(running)
        os.write(ours, b"\x03")
        assert screen.readline().endswith("got 2\n")
        running.send_signal(signal.SIGUSR2)
        assert screen.readline() == "done\n"
        with suppress(OSError):
            screen.read()
        assert running.wait(60) == 0


def test_a_killed_script_gets_its_report(tmp_path):
    ran, result = profiled(tmp_path, "sh", "-c", "kill -KILL $$")
    assert ran.returncode == result["exit_status"] == 137
    assert ran.stderr and "Traceback" not in ran.stderr


def test_killing_feedbench_kills_the_script(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # the folder is removed only a moment later
    with started(tmp_path, "--", sys.executable, script(tmp_path, LISTENER)) as running:
        pid = int(running.stdout.readline().split()[1])
        running.kill()
        assert is_gone(pid)


def test_an_ignored_signal_stays_ignored(tmp_path):
    ran, _ = profiled(tmp_path, "sh", "-c", "kill -HUP $$; echo alive", prefix=["nohup"])
    assert ran.stdout == "alive\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "Name the command"),
        (["--", "no-such-program"], "Cannot find the command"),
        (["--", "train.py", "--lr", "1"], "feedbench profile -- python train.py --lr 1"),
        (["--", "./train.sh"], "bash ./train.sh"),
        (["--max-steps", "0", "--", "touch", "ran"], "--max-steps must be"),
        (["--max-seconds", "nan", "--", "touch", "ran"], "--max-seconds must be"),
        (["--json", "missing/p.json", "--", "touch", "ran"], "Cannot write"),
        (["--json", "train.py", "--", sys.executable, "train.py"], "would overwrite"),
    ],
)
def test_bad_usage_is_refused_before_the_run(tmp_path, words, said):
    script(tmp_path, "open('ran', 'w')")
    script(tmp_path, "touch ran", "train.sh")
    ran = subprocess.run([*FEEDBENCH, *words], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (2, "")
    assert said in ran.stderr and "Traceback" not in ran.stderr
    assert not (tmp_path / "ran").exists()


def test_the_report_survives_a_file_that_cannot_be_saved(tmp_path):
    (tmp_path / "out").mkdir()
    words = [*FEEDBENCH, "--json", "out/p.json", "--", "rmdir", "out"]
    ran = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    report, _, error = ran.stderr.partition("Error: ")
    assert ran.returncode == 2 and len(report) > 50 and error.startswith("Cannot write")


def test_a_hung_script_is_ended_with_all_that_it_started(tmp_path):
    stubborn = """
        import os, signal, time
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: os.write(1, b"got %d " % number))
        if not os.fork():
            os.setsid()
            if os.fork():
                os._exit(0)
            os.write(1, b"orphan %d " % os.getpid())
            open("ready", "w")
        time.sleep(600)
    """
    words = ["--max-seconds", "1", "--", sys.executable, script(tmp_path, stubborn)]
    with started(tmp_path, *words, feedbench=IMPATIENT) as running:
        out, _ = running.communicate(timeout=60)
    assert out.split()[2:].count("2") == out.split()[2:].count("15") == 2
    assert is_gone(int(out.split()[1]))
    assert (running.returncode, saved(tmp_path)["stopped_by"]) == (0, "max-seconds")


def test_a_script_that_swallows_the_stop_is_ended_all_the_same(tmp_path):
    swallower = """
        import time, torch
        steps = 0
        try:
            for batch in torch.utils.data.DataLoader(range(1000)):
                torch.ones(1, requires_grad=True).backward()
                steps += 1
        except BaseException:
            print(steps, flush=True)
            open("ready", "w")
            time.sleep(600)
    """
    words = ["--max-steps", "12", "--", sys.executable, script(tmp_path, swallower)]
    with started(tmp_path, *words, feedbench=IMPATIENT) as running:
        assert running.communicate(timeout=120)[0] == "12\n"
    assert (running.returncode, saved(tmp_path)["stopped_by"]) == (0, "max-steps")


def test_python_starts_as_it_does_alone(tmp_path):
    script(tmp_path, "print('customised')", "sitecustomize.py")
    script(
        tmp_path,
        """
        import sys
        hidden = getattr(sys.modules.get("sitecustomize"), "__file__", "")
        print(sys.path, "" if "probe/boot" in hidden else hidden)
        print("_feedbench_probe" in sys.modules, file=sys.stderr)
        """,
        "look.py",
    )
    pythons = [sys.executable, *filter(os.path.exists, ["/usr/bin/python3"])]
    ways = [
        f"{each} {how}" for each in pythons for how in ("look.py", "-m look", "-c 'import look'")
    ]
    unattached = [f"{sys.executable} {flag} look.py" for flag in ("-I", "-E")]
    unattached.append(f"{sys.executable} -S look.py > /dev/null")  # nothing can tidy its path
    unattached.append(f"PYTHONPATH=/ {sys.executable} look.py")
    command = ["sh", "-c", "; ".join(ways + unattached)]
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for env in (plain, plain | {"PYTHONPATH": str(tmp_path)}):
        alone = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        ran, _ = profiled(tmp_path, *command, env=env)
        assert ran.stdout.removeprefix("customised\n") == alone.stdout  # feedbench is Python too
        assert ran.stderr.startswith("True\n" * len(ways) + "False\n" * len(unattached))
    assert ran.stdout.count("customised") == 1 + len(ways)


def test_a_process_may_outlive_the_run(tmp_path):
    later = f"""(while [ -d "$FEEDBENCH_PROFILE_FOLDER" ]; do sleep 0.1; done
        {sys.executable} -c 'print("still here")' 2>&1) &"""
    assert profiled(tmp_path, "sh", "-c", later)[0].stdout == "still here\n"


def test_a_damaged_record_does_not_cost_the_report(tmp_path):
    ran, _ = profiled(tmp_path, "sh", "-c", 'echo { > "$FEEDBENCH_PROFILE_FOLDER/12-34.json"')
    assert ran.returncode == 0 and "Traceback" not in ran.stderr
    (tmp_path / "12-34.json").write_text('{"pid": "twelve"}')
    records, (problem,) = processes.read(tmp_path)
    assert records == [] and problem.startswith("process 12,")
