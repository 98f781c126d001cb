"""Gives the smallest edit that makes the script's loader a variant: as a patch, or in words."""

import ast
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from feedbench.commands.tune.script import fixes
from feedbench.commands.tune.script.source import CannotEdit, Source
from feedbench.probe.turns import Loader, Record, Variant

_OPTIONS_OF = {"transformers": "TrainingArguments", "ultralytics": "model.train"}
_RESET = "use_all_cores"
_ONLY_WITH_WORKERS = {"multiprocessing_context": "None", "timeout": "0"}
_DATA_ARGUMENTS = 3  # the first of any loader, which say nothing of its workers


class Edit(NamedTuple):
    code: str
    folder: str | None = None  # in which a patch applies; None if the code is words
    patch: bytes = b""  # in the encodings of the files


def of(variant: Variant, record: Record, cores: tuple[int, ...]) -> Edit:
    """Returns the edit for a variant. Any reset of the workers' affinity is to these `cores`."""
    loader = record["loader"]
    made = fixes.changes(variant, Variant(*loader["own"]))
    allowed = "range(os.cpu_count())" if len(cores) == os.cpu_count() else str(list(cores))
    is_for_one = bool(record.get("has_odd_twin") and made.keys() & fixes.FOR_WORKERS)
    with suppress(CannotEdit):
        if not is_for_one:
            return _patch(made, loader, allowed)
    return Edit(_words(made, loader, allowed, is_for_one))


def _arguments(made: dict[str, Any], loader: Loader) -> dict[str, str]:
    """Returns the arguments to set, by the names that their maker gives them."""
    names = fixes.OPTIONS.get(loader["library"] or "", fixes.ARGUMENTS | {"cache": "cache"})
    arguments = {argument: repr(made[name]) for name, argument in names.items() if name in made}
    if made.get("workers") == 0:  # PyTorch then refuses these, even the usual prefetch_factor
        arguments |= {names["prefetch"]: "None"} if "prefetch" in names else {}
        arguments |= {name: _ONLY_WITH_WORKERS[name] for name in loader["for_workers"]}
    return arguments


def _patch(made: dict[str, Any], loader: Loader, cores: str) -> Edit:
    sources: dict[Path, Source] = {}

    def source_of(file: str | None) -> Source:
        if not file:
            raise CannotEdit
        path = Path(file).resolve()
        return sources.get(path) or sources.setdefault(path, Source(path))

    if made.get("one_thread"):
        lines = [f'environ["{variable}"] = "1"' for variable in loader["pools"]]
        source_of(loader["main"]).before_libraries(lines)
    if made.keys() - {"one_thread"}:
        file, line = next(iter(loader["lines"]), (None, 0))
        _edit_call(source_of(file), line, made, loader, cores)
    folder = Path.cwd().resolve()
    if not all(path.is_relative_to(folder) for path in sources):
        folder = Path(os.path.commonpath([path.parent for path in sources]))
    diffs = {each: each.diff(path.relative_to(folder).as_posix()) for path, each in sources.items()}
    code = "".join(diff.decode(each.encoding, "replace") for each, diff in diffs.items())
    return Edit(code, str(folder), b"".join(diffs.values()))


def _edit_call(source: Source, line: int, made: dict[str, Any], loader: Loader, cores: str) -> None:
    arguments, places = _arguments(made, loader), loader["places"]
    if loader["library"] == "transformers":
        call, places = source.call(lambda name: name.endswith("TrainingArguments")), []
    elif loader["library"]:
        raise CannotEdit
    else:
        call = source.call(lambda name: name in ("DataLoader", loader["kind"]), line)
        if len(call.args) > max(_DATA_ARGUMENTS, len(places)):
            raise CannotEdit
    for name, value in list(arguments.items()):
        is_spread = any(each.arg is None for each in call.keywords)
        if value == "None" and not is_spread and not source.argument(call, name, places):
            del arguments[name]
    if made.get("fast"):
        source.replace(call.func, f"{source.imported('feedbench', 'fb', before=call)}.DataLoader")
    if made.get("all_cores"):
        arguments["worker_init_fn"] = _reset_affinity(source, call, places, cores)
    if threads := made.get("torch_threads"):
        torch = source.imported("torch", before=call)
        source.before_statement(call, f"{torch}.set_num_threads({threads})")
    if not loader["library"] and arguments.keys() & loader["refuses"]:
        raise CannotEdit
    source.set_arguments(call, arguments, places)


def _reset_affinity(source: Source, call: ast.Call, places: list[str], cores: str) -> str:
    """Defines a `worker_init_fn`, and not as a lambda, which a spawned worker cannot be given."""
    given = source.argument(call, "worker_init_fn", places)
    if not given and any(each.arg is None for each in call.keywords):
        raise CannotEdit  # they may hold one
    name = source.imported("os", before=call)
    reset = f"    {name}.sched_setaffinity(0, {cores.replace('os.', f'{name}.')})\n\n"
    if not given or source.text(given) == "None":
        source.before_statement(call, f"def {_RESET}(worker_id):\n{reset}", at_top_level=True)
        return _RESET
    first = "    if first:\n        first(worker_id)\n"
    text = f"def {_RESET}(first, worker_id):\n{first}{reset}"
    source.before_statement(call, text, at_top_level=True)
    return f"{source.imported('functools', before=call)}.partial({_RESET}, {source.text(given)})"


def _words(made: dict[str, Any], loader: Loader, cores: str, is_for_one: bool) -> str:
    arguments, library, lines = _arguments(made, loader), loader["library"], []
    where = "".join(f" at {file}:{line}" for file, line in loader["lines"][:1])
    if made.get("one_thread"):
        lines += ["# In the script's environment:"]
        lines += [f"export {variable}=1" for variable in loader["pools"]]
    if made.get("torch_threads"):
        lines += ["# Before training:", f"torch.set_num_threads({made['torch_threads']})"]
    if made.get("all_cores"):
        lines += [
            "# At the end of the loader's worker_init_fn:",
            f"os.sched_setaffinity(0, {cores})",
        ]
    if arguments or made.get("fast"):
        maker = "fb.DataLoader" if made.get("fast") else loader["kind"]
        if library in _OPTIONS_OF:
            lines += [f"# In the options of {library}:"]
        elif library:
            lines += [f"# In the training loader that {library} builds{where}:"]
        elif arguments.keys() & loader["refuses"]:
            maker = "super().__init__"
            lines += [f"# In the constructor of {loader['kind']}, which is called{where}:"]
        else:
            only = ", and not in the others that this line makes" * is_for_one
            lines += [f"# In the training loader{where}{only}:"]
        lines += ["import feedbench as fb"] * bool(made.get("fast"))
        given = ["...", *(f"{name}={value}" for name, value in arguments.items())]
        lines += [f"{_OPTIONS_OF.get(library or '', maker)}({', '.join(given)})"]
    return "\n".join(lines) + "\n"
