"""Tells from its source whether a `__getitems__` only fetches its samples one after another.

No comparison could tell: it may pad to its longest sample, or mix its samples now and then.
"""

import ast
import inspect
import re
import textwrap
from typing import Any

_FORMS = (
    r"return \[.* for \w+ in INDICES\]",
    r"(\w+) = \[.* for \w+ in INDICES\]\nreturn \1",
    r"return list\(map\([\w.]+, INDICES\)\)",
    r"(\w+) = \[\]\nfor \w+ in INDICES:(\n    (?!.*\b(\1|break|return)\b| *(if|try|for|while|match)\b).*)*"
    r"\n    \1\.append\((?!.*\b\1\b).*\)\nreturn \1",
)


def is_one_by_one(method: Any) -> bool:
    try:
        (function,) = ast.parse(textwrap.dedent(inspect.getsource(method))).body
        (indices,) = inspect.signature(method).parameters
    except (OSError, SyntaxError, TypeError, ValueError):
        return False
    if not isinstance(function, ast.FunctionDef) or function.decorator_list:
        return False
    body = _taken(function.body[bool(ast.get_docstring(function)) :], method)
    text, uses = re.subn(rf"\b{indices}\b", "INDICES", "\n".join(map(ast.unparse, body)))
    return uses == 1 and any(re.fullmatch(form, text) for form in _FORMS)


def _taken(body: list[ast.stmt], method: Any) -> list[ast.stmt]:
    """Returns the statements that run, past any `if` on a global or an attribute that is set."""
    if not body or not isinstance(first := body[0], ast.If):
        return body if not body or not isinstance(body[0], ast.Return) else body[:1]
    flag = re.fullmatch(r"(not )?(self\.)?(\w+)", ast.unparse(first.test))
    if not flag:
        return body
    owner = getattr(method, "__self__", None)
    value = inspect.getattr_static(owner, flag[3], ...) if flag[2] else None
    value = value if flag[2] else getattr(method, "__globals__", {}).get(flag[3], ...)
    if value is not None and not isinstance(value, bool):
        return body
    return _taken(
        [*(first.body if bool(value) != bool(flag[1]) else first.orelse), *body[1:]], method
    )
