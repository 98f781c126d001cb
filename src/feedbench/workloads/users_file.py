"""A function that a user names as `path/to/file.py:function`."""

import ast
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from feedbench.errors import BadFunction, FeedbenchError, unknown_name


def checked_path(text: str, function: str, role: str) -> Path:
    """It runs nothing."""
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
