"""The probe must load in any Python from 3.8 on, which has no feedbench and no other package."""

import ast
import sys
from importlib import import_module
from pathlib import Path

from feedbench import probe
from feedbench.probe.imports import HOOKS


def test_it_imports_only_itself_and_the_standard_library():
    names = set()
    for file in Path(probe.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 8))):
            if isinstance(node, ast.Import):
                names.update(each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names == {"sitecustomize"}


def test_every_hook_that_is_named_can_be_installed():
    for name in {name for names in HOOKS.values() for name in names}:
        assert callable(import_module(f"feedbench.probe.{name}").install)
