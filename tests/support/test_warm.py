"""The warm Python that other tests rely on behaves as a new one does."""

import os
import subprocess
import sys

import psutil
from faults import is_alive, wait_until
from nodes import ANOTHER_CLOCK

WHERE = """
import os, sys
namespaces = [os.readlink(f"/proc/self/ns/{name}") for name in ("user", "net", "time")]
print(namespaces, os.getcwd(), os.environ["SAID"], sys.argv, input())
sys.exit(7)
"""


def test_it_has_its_callers_network_clock_folder_and_streams(warm_python, isolated, tmp_path):
    both = ["sh", "-c", 'for each; do echo typed | $each -c "$WHERE" word; echo $?; done', "sh"]
    ran = subprocess.run(
        [*isolated, *ANOTHER_CLOCK, *both, sys.executable, " ".join(warm_python("torch"))],
        env=os.environ | {"WHERE": WHERE, "SAID": "this"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    new, new_status, forked, forked_status = ran.stdout.splitlines()
    assert (forked, forked_status) == (new, new_status) and new_status == "7"


def test_it_has_the_framework_and_ends_with_its_stand_in(warm_python):
    code = "import os, sys, time; print(os.getpid(), 'torch' in sys.modules); time.sleep(600)"
    with subprocess.Popen([*warm_python("torch"), "-c", code], stdout=subprocess.PIPE) as stand_in:
        pid, has_torch = stand_in.stdout.readline().split()
        fork = psutil.Process(int(pid))
        stand_in.kill()
    assert has_torch == b"True"
    wait_until(lambda: not is_alive(fork))
