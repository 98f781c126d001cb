"""Tells from its source whether a `__getitems__` only fetches its samples one after another.

No comparison could tell: it may pad to its longest sample, or mix its samples now and then.
"""

import ast
import functools
import inspect
import re
import textwrap
from typing import Any

from feedbench.loader.in_flight.sharing import attribute

_FORMS = (
    r"return \[.* for \w+ in INDICES\]",
    r"(\w+) = \[.* for \w+ in INDICES\]\nreturn \1",
    r"return list\(map\([\w.]+, INDICES\)\)",
    r"(\w+) = \[\]\nfor \w+ in INDICES:"
    r"(\n    (?!.*\b(\1|break|return)\b| *(if|try|for|while|match)\b).*)*"
    r"\n    \1\.append\((?!.*\b\1\b).*\)\nreturn \1",
)


def is_one_by_one(method: Any) -> bool:
    function = getattr(method, "__func__", None)
    tree = _parsed(function) if inspect.isfunction(function) else None
    if not isinstance(tree, ast.FunctionDef) or tree.decorator_list or len(tree.args.args) != 2:
        return False
    body = _taken(tree.body[bool(ast.get_docstring(tree)) :], method)
    text = "\n".join(map(ast.unparse, body))
    text, uses = re.subn(rf"(?<!\.)\b{tree.args.args[1].arg}\b", "INDICES", text)
    return uses == 1 and any(re.fullmatch(form, text) for form in _FORMS)


@functools.lru_cache(16)
def _parsed(function: Any) -> ast.stmt | None:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, SyntaxError):
        return None


def _taken(body: list[ast.stmt], method: Any) -> list[ast.stmt]:
    """Returns the statements that run, past any opening `if` on a global or an attribute."""
    first = body[0] if body else None
    if not isinstance(first, ast.If):
        return body[:1] if isinstance(first, ast.Return) else body
    if not (flag := re.fullmatch(r"(not )?(self\.)?(\w+)", ast.unparse(first.test))):
        return body
    is_negated, is_attribute, name = flag.groups()
    value = attribute(method.__self__, name) if is_attribute else method.__globals__.get(name, ...)
    if value is not None and not isinstance(value, bool):
        return body
    branch = first.body if bool(value) != bool(is_negated) else first.orelse
    return _taken([*branch, *body[1:]], method)
