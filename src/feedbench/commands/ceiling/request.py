"""Checks what `ceiling` is asked to do before any work starts, and lists the rows to measure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from feedbench.commands.ceiling import opencl
from feedbench.commands.ceiling.rows import CeilingRow
from feedbench.errors import FeedbenchError, unknown_name
from feedbench.frameworks import FOR_CEILING, FOR_MODELS
from feedbench.jobs.pythons import Python
from feedbench.models import layers, sites
from feedbench.units import plural
from feedbench.workloads.workload import Workload

_LARGEST_BATCH = 10_000_000


@dataclass(frozen=True)
class Choices:
    """The values whose every combination is a row. An empty list leaves it to feedbench."""

    frameworks: Sequence[str]
    devices: Sequence[str]
    batch_sizes: Sequence[int]
    layouts: Sequence[str]
    precisions: Sequence[str]
    compiled: Sequence[bool]
    autotune: Sequence[bool]
    xla: bool  # compiles TensorFlow's rows only


def checked_choices(*, xla: bool, **flags: str | None) -> Choices:
    """Parses the lists that the command's flags were given, which come by the flags' names."""
    if xla and flags["compile"] is not None:
        raise FeedbenchError("Give --xla or --compile, not both.")

    def among(name: str, *known: str) -> list[str]:
        chosen = items((text := flags[name]) and text.lower(), f"--{name}")
        if unknown := [each for each in chosen if each not in known]:
            raise unknown_name(f"value of --{name}", unknown[0], known)
        return chosen

    return Choices(
        among("framework", *FOR_MODELS),
        _devices(flags["device"]),
        _batch_sizes(flags["batch_size"]),
        among("layout", "nhwc", "nchw"),
        among("precision", "float32", "tf32", "bfloat16", "float16"),
        [each == "on" for each in among("compile", "on", "off")],
        [each == "on" for each in among("autotune", "on", "off")],
        xla,
    )


def items(text: str | None, flag: str) -> list[str]:
    """Splits a flag's list at its commas, and drops any repeats."""
    parts = [] if text is None else [part.strip() for part in text.split(",")]
    if not all(parts):
        raise FeedbenchError(f"{flag} takes a list with commas between, not '{text}'.")
    return list(dict.fromkeys(parts))


def _devices(text: str | None) -> list[str]:
    named = []
    for name in items(text and text.lower(), "--device"):
        if not (found := re.fullmatch(r"cpu|(cuda|opencl)(?::([0-9]{1,4}))?", name)):
            raise unknown_name("device", name, ("cpu", "cuda", "cuda:N", "opencl", "opencl:N"))
        is_numbered = found[2] or name == "cuda"
        named.append(f"{found[1]}:{int(found[2] or 0)}" if is_numbered else name)
    return list(dict.fromkeys(named))


def _batch_sizes(text: str | None) -> list[int]:
    parts = items(text, "--batch-size")
    if not all(re.fullmatch("[0-9]{1,9}", n) and 1 <= int(n) <= _LARGEST_BATCH for n in parts):
        raise FeedbenchError(
            f"--batch-size takes sizes from 1 to {_LARGEST_BATCH}, as 64 or 1,8,64; not '{text}'."
        )
    return sorted(set(map(int, parts)))


def rows_for(work: Workload, choices: Choices, gpus: int) -> Iterator[CeilingRow]:
    if not work.has_model:
        raise FeedbenchError(
            f"{work.name} has no model to time. Give define_workload a torch_model or a "
            "tensorflow_model."
        )
    devices = choices.devices or (["cuda:0", "cpu"] if gpus else ["cpu"])
    on_opencl = [device for device in devices if device.startswith("opencl")]
    others = [device for device in devices if device not in on_opencl]
    named, sizes = (
        (work.name, list(work.model.input_shape)),
        choices.batch_sizes or [work.batch_size],
    )
    layouts: Sequence[str | None] = choices.layouts if _has_convolutions(work) else ()
    for framework, device in product(choices.frameworks or work.model.frameworks, others):
        on_gpu = device != "cpu"
        tunings: Sequence[bool | None] = [None]
        if on_gpu:
            tunings = choices.autotune or (
                [True, False] if gpus and _has_convolutions(work) else [True]
            )
        for layout, precision, compiled, autotune, size in product(
            layouts or [None],
            choices.precisions or ["tf32" if on_gpu else "float32"],
            choices.compiled or [choices.xla and framework == "tensorflow"],
            tunings,
            sizes,
        ):
            yield CeilingRow(*named, framework, device, size, precision, layout, compiled, autotune)
    for device, precision, size in product(on_opencl, choices.precisions or ["float32"], sizes):
        yield CeilingRow(*named, "tinygrad", device, size, precision)


def _has_convolutions(work: Workload) -> bool:
    leaves = sites.leaves(sites.sites(work.model))
    return any(isinstance(site.layer, layers.Conv) for site in leaves)


def unused(works: Sequence[Workload], choices: Choices, rows: Sequence[CeilingRow]) -> list[str]:
    """Returns a warning for each switch that changes nothing."""
    warnings = [
        f"--layout does not apply to {work.name}: it is for the named models' convolutions."
        for work in works
        if choices.layouts and not _has_convolutions(work)
    ]
    if choices.autotune and not any(row.on_cuda for row in rows):
        warnings.append("--autotune applies only to cuda: it is cuDNN's.")
    if (choices.layouts or any(choices.compiled)) and any(row.on_opencl for row in rows):
        warnings.append("--layout and --compile do not apply to OpenCL: tinygrad decides those.")
    if choices.xla and not any(row.compiled for row in rows):
        warnings.append("--xla applies only to TensorFlow. For torch.compile, use --compile on.")
    return warnings


def obstacle(row: CeilingRow, work: Workload, python: Python, gpus: int) -> str | None:
    """Returns why the row cannot run, as far as is known without starting it."""
    if row.on_opencl:
        return opencl.obstacle(row, work) or python.lack(FOR_CEILING[row.framework])
    if row.framework not in work.model.frameworks:
        return f"{work.name} has no {row.framework}_model"
    if advice := python.lack(FOR_MODELS[row.framework]):
        return advice
    if row.on_gpu and row.device_index >= gpus:
        shown = plural(gpus, "GPU") if gpus else "no GPU"
        return f"this machine shows {shown}. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    if not row.on_gpu and row.precision == "tf32":
        return "only a GPU has tf32. Use --precision float32"
    return work.model.xla_obstacle if row.compiled and row.framework == "tensorflow" else None
