"""Runs commands for a test to interfere with, and finds whatever they leave behind."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from small import BUILDERS

FEEDBENCH = [sys.executable, "-m", "feedbench"]
# No fault depends on the framework, whose import would be most of a test's time.
_WITHOUT_FRAMEWORKS = (
    "import sys; sys.modules.update(torch=None, tensorflow=None)\n"
    "from feedbench.__main__ import main; main()"
)
BARE = [sys.executable, "-c", _WITHOUT_FRAMEWORKS]
PATIENCE_S = 900  # only what hangs takes this long, however busy the host
_MARK = "FAULT_TEST"


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, seconds=PATIENCE_S):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def comparing(data, *pipelines, command="compare"):
    """Arguments for a brief run. A name that begins with a colon is one of the faulty builders."""
    names = [f"{BUILDERS}{name}" if name.startswith(":") else name for name in pipelines]
    words = [command, "--pipelines", ",".join(names), "--batch-size", 2, "--device", "emulated"]
    words += ["--step-ms", 1, "--repeats", 1, "--epochs", 2 if command == "cache" else 1]
    return [*words, "--json", "out.json", *(["--data", data] if data else [])]


class Site:
    """A working folder, home and temporary folder for one test's commands."""

    def __init__(self, folder, temporary):
        self.folder, self.home, self.temporary = folder, folder / "home", temporary
        self.home.mkdir()
        self.variables = {"FEEDBENCH_HOME": self.home, "TMPDIR": temporary, _MARK: folder}
        self._enter, self._root = [], Path("/")

    def start(self, words, program=BARE, output="output.txt", **streams):
        variables = {k: str(v) for k, v in (os.environ | self.variables).items() if v is not None}
        with (self.folder / output).open("w") as file:
            return subprocess.Popen(
                [*self._enter, "env", "--default-signal", *program, *map(str, words)],
                cwd=self.folder,
                env=variables,
                start_new_session=True,
                **{"stdout": file, "stderr": file} | streams,
            )

    def finish(self, running, output="output.txt"):
        """Gives its exit status, having found no traceback, process or folder of its."""
        status = running.wait(PATIENCE_S)
        if status < 0:
            wait_until(lambda: not self.processes())
        assert "Traceback" not in self.said(output) and "Exception ignored" not in self.said(output)
        assert self.processes() == []
        left = [*self.seen(self.home).glob("scratch/*"), *self.folder.glob(".*.partial")]
        left += self.seen(self.temporary).glob("feedbench-*")
        assert [path for path in left if not path.name.startswith("feedbench-home")] == []
        return status

    def run(self, words, program=BARE, **streams):
        return self.finish(self.start(words, program, **streams))

    def said(self, output="output.txt"):
        return " ".join((self.folder / output).read_text().split())

    def wait_for(self, text):
        def has_ended():  # asked twice, since a process shows no variables during its exec
            return not self.processes() and not (time.sleep(0.5) or self.processes())

        wait_until(lambda: text in self.said() or has_ended())
        assert text in self.said()

    def statuses(self, file="out.json"):
        return [row["status"] for row in json.loads((self.folder / file).read_text())["rows"]]

    def kept(self):
        """The result that the only run so far has saved in the home."""
        (file,) = self.seen(self.home).glob("runs/*/result.json")
        return file

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(_MARK) == str(self.folder) and is_alive(process):
                    found.append(process)
        return found

    def seen(self, path):
        """As the commands see it."""
        return self._root / path.relative_to("/")

    @contextmanager
    def with_own_mounts(self):
        is_root = os.geteuid() == 0
        make = ["unshare", "--mount"] + ([] if is_root else ["--map-root-user"])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*make, "sh", "-c", "echo up; read _"], **pipes) as holder:
            assert holder.stdout.readline() == b"up\n", "these tests need mount namespaces"
            as_user = [] if is_root else ["--user", "--preserve-credentials"]
            self._enter = ["nsenter", f"--target={holder.pid}", "--mount", *as_user]
            self._enter += ["env", f"--chdir={self.folder}"]
            self._root = Path(f"/proc/{holder.pid}/root")
            yield self

    def small_disk(self, path, size, *, full=False):
        path.mkdir(exist_ok=True)
        self._mount("-t", "tmpfs", "-o", f"size={size}", "tmpfs", path)
        if full:
            (self.seen(path) / "filler").write_bytes(bytes(size))

    def read_only(self, path):
        self._mount("--bind", "-o", "ro", path, path)

    def _mount(self, *words):
        assert self._enter, "a mount must not reach the host"
        subprocess.run([*self._enter, "mount", *words], check=True)


@contextmanager
def new_site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("t"))
    try:
        yield site
    finally:
        for process in site.processes():
            with suppress(psutil.Error):
                process.kill()
