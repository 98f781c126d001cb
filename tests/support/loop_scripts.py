"""Runs the scripts in this folder that profile many loops, and print the results as JSON."""

import json
import os
import subprocess
import sys
from pathlib import Path


def printed_by(script, python=(sys.executable,), **variables):
    command = [*python, Path(__file__).with_name(script)]
    variables["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # compiling is most of the time
    ran = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert not ran.returncode, ran.stderr
    return json.loads(ran.stdout)
