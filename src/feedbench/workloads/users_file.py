"""Loads a function that a user names as `path/to/file.py:function`."""

import ast
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle

from feedbench.errors import BadFunction, FeedbenchError, unknown_name
from feedbench.workloads.defining import OWN_DATA
from feedbench.workloads.workload import Workload

_IN_A_FILE = re.compile(r"(.+\.py)(?::(.*))?")


def checked_path(text: str, function: str, role: str) -> Path:
    """Returns the path of a user's file once it is known to be Python, without running it."""
    path = Path(text).expanduser().absolute()
    if not function.isidentifier():
        raise FeedbenchError(f"Name the {role} in {text} after a colon, as in {text}:build.")
    try:
        ast.parse(path.read_bytes())
    except OSError as error:
        raise FeedbenchError(f"Cannot open {text}: {error.strerror}. Check the path.") from error
    except (SyntaxError, ValueError) as error:
        raise FeedbenchError(f"{text} is not valid Python: {error}. Correct it.") from error
    return path


def function_in(file: Path, name: str) -> Callable[..., Any]:
    """Runs a user's file, and returns its function `name`."""
    sys.path.append(str(file.parent))  # for the modules beside it
    # Under its own name where that finds it, so that spawned workers can import its classes.
    found = importlib.util.find_spec(file.stem) if file.stem.isidentifier() else None
    module_name = file.stem if found and found.origin == str(file) else "feedbench_users_file"
    spec = importlib.util.spec_from_file_location(module_name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    functions = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in functions:
        own = [key for key, f in functions.items() if getattr(f, "__module__", "") == spec.name]
        raise BadFunction(unknown_name(f"function in {file.name}", name, own))
    function: Callable[..., Any] = functions[name]
    return function


def names_a_file(name: object) -> bool:
    return isinstance(name, str) and bool(_IN_A_FILE.fullmatch(name))


def from_file(text: str, data: str | os.PathLike[str] | None) -> Workload:
    """Returns the workload that `file.py:function` makes. The function is given any `data`."""
    file, _, name = text.partition(".py:")
    path = checked_path(f"{file}.py" if name else text.rstrip(":"), name, "function")
    try:
        make = function_in(path, name)
        _send_by_value(path)
        work = make() if data is None else make(os.fspath(data))
    except FeedbenchError:
        raise
    except (Exception, SystemExit) as error:
        own = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        where = f" at line {own[-1].lineno}" if own else ""
        advice = (
            "Correct it" if own else "It is called with --data if that is given, else with nothing"
        )
        raise FeedbenchError(
            f"{text} raised {type(error).__name__}{where}: {str(error).rstrip('.')}. {advice}."
        ) from error
    if not isinstance(work, Workload):
        raise FeedbenchError(
            f"{text} returned {type(work).__name__}. Return what feedbench.define_workload gives."
        )
    if data is None or work.source.origin != OWN_DATA:
        return work
    return replace(work, source=replace(work.source, origin=os.fspath(data)))


def _send_by_value(file: Path) -> None:
    """Has the file's code pickled by value, or each job would have to run the file again."""
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == str(file):
            cloudpickle.register_pickle_by_value(module)
