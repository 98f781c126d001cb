"""Edits a copy of a Python file at the places that `ast` gives, so that its layout is kept."""

import ast
import difflib
import io
import os
import sys
import tokenize
from collections.abc import Callable
from pathlib import Path


class CannotEdit(Exception):
    """The file does not show what is to be changed, so the fix is given in words."""


class Source:
    def __init__(self, path: Path) -> None:
        try:
            self._stored = path.read_bytes()
            self.encoding = tokenize.detect_encoding(io.BytesIO(self._stored).readline)[0]
            text = self._stored.decode(self.encoding)
            self.tree, self._bytes = ast.parse(text), text.encode()  # its offsets count UTF-8
        except (OSError, ValueError, SyntaxError) as error:
            raise CannotEdit from error
        self._lines = self._bytes.splitlines(keepends=True)
        self._newline = "\r\n" if self._lines and self._lines[0].endswith(b"\r\n") else "\n"
        self._edits: list[tuple[int, int, str]] = []
        self._libraries_from = 1  # the first line at which one may be imported

    def call(self, is_wanted: Callable[[str], bool], line: int | None = None) -> ast.Call:
        """Returns the one call, on that line, of something whose real name is wanted."""
        nodes = list(ast.walk(self.tree))
        real = {each.asname: each.name for each in nodes if isinstance(each, ast.alias)}
        calls = [
            each
            for each in nodes
            if isinstance(each, ast.Call)
            and (name := getattr(each.func, "id", None) or getattr(each.func, "attr", ""))
            and is_wanted(real.get(name, name))
            and (line is None or each.lineno <= line <= (each.func.end_lineno or 0))
        ]
        if len(calls) != 1:
            raise CannotEdit
        return calls[0]

    def text(self, node: ast.expr) -> str:
        start, end = self._span(node)
        return self._bytes[start:end].decode()

    def replace(self, node: ast.expr, text: str) -> None:
        self._edits.append((*self._span(node), text))

    def argument(self, call: ast.Call, name: str, places: list[str]) -> ast.expr | None:
        """Returns a call's argument. `places` names those that may be given by position."""
        if name in places and any(isinstance(each, ast.Starred) for each in call.args):
            raise CannotEdit
        if name in places[: len(call.args)]:
            return call.args[places.index(name)]
        return next((each.value for each in call.keywords if each.arg == name), None)

    def set_arguments(self, call: ast.Call, values: dict[str, str], places: list[str]) -> None:
        new = {}
        for name, value in values.items():
            if given := self.argument(call, name, places):
                self.replace(given, value)
            else:
                new[name] = value
        spread = [each.value for each in call.keywords if each.arg is None]
        if len(spread) > 1:
            raise CannotEdit
        if new and spread:  # which may hold the same names
            pairs = ", ".join(f'"{name}": {value}' for name, value in new.items())
            self.replace(spread[0], f"{{**{self._bare(spread[0])}, {pairs}}}")
        elif new:
            self._append(call, [f"{name}={value}" for name, value in new.items()])

    def _bare(self, node: ast.expr) -> str:
        is_atom = isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
        return self.text(node) if is_atom else f"({self.text(node)})"

    def _append(self, call: ast.Call, arguments: list[str]) -> None:
        """Adds arguments after the last one: on lines of their own if that has its own."""
        start, end = self._span(call)
        text = f"({self._bytes[start:end].decode()})"
        layout = (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.ENDMARKER)
        tokens = tokenize.generate_tokens(io.StringIO(text, newline="").readline)
        last, closing, _ = [each for each in tokens if each.type not in layout][-3:]
        lines = io.StringIO(text, newline="").readlines()
        row, column = last.end
        after = start - 1 + len("".join([*lines[: row - 1], lines[row - 1][:column]]).encode())
        comma = "" if last.string in ("(", ",") else ","
        if closing.start[0] > row:
            indent = self._indent(call.lineno + row - 1)
            added = "".join(f"{indent}{each},\n" for each in arguments)
            closing_line = self._offset(call.end_lineno or 0, 0)
            self._edits += [(after, after, comma), (closing_line, closing_line, added)]
        else:
            space = "" if last.string == "(" else " "
            self._edits.append((after, after, f"{comma}{space}{', '.join(arguments)}"))

    def imported(self, module: str, alias: str | None = None, *, before: ast.AST) -> str:
        """Returns the name by which the file knows a module, and imports it if need be."""
        line = getattr(before, "lineno", 0)
        imports = [each for each in self._imports() if each.lineno < line]
        for statement in imports:
            for each in statement.names if isinstance(statement, ast.Import) else ():
                if each.name == module or (each.name.startswith(f"{module}.") and not each.asname):
                    return each.asname or module
        keys = ("id", "arg", "name", "asname")
        names = {getattr(node, key, None) for node in ast.walk(self.tree) for key in keys}
        alias = None if alias in names else alias
        is_standard = module in sys.stdlib_module_names
        alike = [each for each in imports if _is_standard(each)] if is_standard else imports
        at = (alike[-1].end_lineno or 0) + 1 if alike else self._first_line()
        at = at if is_standard else max(at, self._libraries_from)
        self._insert(at, f"import {module}{f' as {alias}' * bool(alias)}\n")
        return alias or module

    def before_libraries(self, lines: list[str]) -> None:
        """Adds lines that use `os` before anything is imported that may load a library."""
        for statement in self.tree.body:
            nodes = (n for n in ast.walk(statement) if isinstance(n, ast.Import | ast.ImportFrom))
            if not all(map(_is_standard, nodes)):
                name = self.imported("os", before=statement)
                self._libraries_from = _top(statement)
                self._insert(_top(statement), "".join(f"{name}.{line}\n" for line in lines))
                return
        raise CannotEdit

    def before_statement(self, node: ast.AST, text: str, *, at_top_level: bool = False) -> None:
        around = [
            each
            for each in (self.tree.body if at_top_level else ast.walk(self.tree))
            if isinstance(each, ast.stmt) and any(inner is node for inner in ast.walk(each))
        ]
        line = _top(statement := around[-1])
        indent = self._indent(line)
        is_branch = self._lines[line - 1].lstrip().startswith(b"elif")
        if len(indent) != statement.col_offset or is_branch:
            raise CannotEdit  # it shares its line
        self._insert(line, "".join(f"{indent * bool(x)}{x}\n" for x in text.split("\n")))

    def diff(self, name: str) -> bytes:
        """Returns the edits as a patch, in the file's own encoding."""
        edited, done = b"", 0
        for start, end, text in sorted(dict.fromkeys(self._edits), key=lambda edit: edit[:2]):
            edited += self._bytes[done:start] + text.replace("\n", self._newline).encode()
            done = end
        edited = (edited + self._bytes[done:]).decode().encode(self.encoding)
        try:
            compile(edited, name, "exec", dont_inherit=True)
        except SyntaxError as error:
            raise CannotEdit from error
        old, new = (list(io.BytesIO(each)) for each in (self._stored, edited))
        names = _named("a", name), _named("b", name)
        return b"".join(
            line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
            for line in difflib.diff_bytes(difflib.unified_diff, old, new, *names)
        )

    def _imports(self) -> list[ast.Import | ast.ImportFrom]:
        return [each for each in self.tree.body if isinstance(each, ast.Import | ast.ImportFrom)]

    def _first_line(self) -> int:
        body = self.tree.body[ast.get_docstring(self.tree) is not None :]
        return _top(body[0])

    def _insert(self, line: int, text: str) -> None:
        self._edits.append((self._offset(line, 0), self._offset(line, 0), text))

    def _indent(self, line: int) -> str:
        text = self._lines[line - 1].decode()
        return text[: len(text) - len(text.lstrip())]

    def _offset(self, line: int, column: int) -> int:
        return sum(map(len, self._lines[: line - 1])) + column

    def _span(self, node: ast.expr) -> tuple[int, int]:
        end = self._offset(node.end_lineno or 0, node.end_col_offset or 0)
        return self._offset(node.lineno, node.col_offset), end


def _is_standard(statement: ast.Import | ast.ImportFrom) -> bool:
    if isinstance(statement, ast.ImportFrom):
        names = ["" if statement.level else statement.module or ""]
    else:
        names = [each.name for each in statement.names]
    return all(name.partition(".")[0] in sys.stdlib_module_names for name in names)


def _top(statement: ast.stmt) -> int:
    return min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))


def _named(side: str, name: str) -> bytes:
    return os.fsencode(f"{side}/{name}" + "\t" * (" " in name))  # or `patch` stops at the space
