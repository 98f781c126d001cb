"""Defines the flags of `feedbench ceiling`."""

from time import monotonic
from typing import Annotated

from typer import Exit, Option

from feedbench import names
from feedbench.cli import common, options
from feedbench.cli.options import flag
from feedbench.errors import require_duration

EXAMPLES = """
feedbench ceiling --workload alexnet,googlenet --layout nhwc,nchw
feedbench ceiling --workload char-rnn --device cpu,cuda --batch-size 1,10,50
feedbench ceiling --workload char-rnn --sequence-length 4 --device cpu,opencl
feedbench ceiling --workload textcnn --sequence-length 5600
feedbench ceiling --workload resnet50 --device cuda --json step.json
"""
_TIMEOUT_S = 600  # autotuning can be silent for minutes


@common.one_interrupt()
def ceiling(
    *,
    workload: Annotated[str | None, options.workload("fcn5", "LIST")] = None,
    data: options.Data = None,
    framework: Annotated[
        str | None, flag("LIST", "tensorflow, torch. OpenCL always uses tinygrad.", "both")
    ] = None,
    device: Annotated[
        str | None, flag("LIST", "cpu, cuda, cuda:N, opencl, opencl:N.", "cpu, and cuda if there")
    ] = None,
    batch_size: Annotated[
        str | None, flag("LIST", "Such as 1,8,64.", "the workload's, or less on a slow CPU")
    ] = None,
    layout: Annotated[str | None, flag("LIST", "nhwc, nchw.", "as compare has it")] = None,
    precision: Annotated[
        str | None, flag("LIST", "float32, tf32, bfloat16, float16.", "tf32 on cuda, else float32")
    ] = None,
    compile: Annotated[str | None, flag("LIST", "on, off: XLA, or torch.compile.", "off")] = None,
    xla: Annotated[bool, Option("--xla", help="Compile TensorFlow's rows only.")] = False,
    autotune: Annotated[
        str | None, flag("LIST", "on, off: cuDNN's search.", "both, for convolutions")
    ] = None,
    budget: Annotated[
        float | None,
        flag(
            "SECONDS",
            "End within this time, by smaller batches on a CPU, then fewer rows.",
            f"skip a CPU's row that alone needs {names.DEFAULT_BUDGET_S}",
        ),
    ] = None,
    timeout: Annotated[
        float, flag("SECONDS", "Fail a row whose build or step takes this long.")
    ] = _TIMEOUT_S,
    tensorflow_python: options.TensorFlowPython = None,
    torch_python: options.TorchPython = None,
    reading: options.ReadOptions,
    json: options.Json = None,
) -> None:
    """Time the model alone, on data already in place: the rate that a pipeline has to reach."""
    began = monotonic()
    common.require_fork("ceiling")
    from feedbench.cli import running
    from feedbench.commands.ceiling import request
    from feedbench.commands.ceiling.run import CeilingRun
    from feedbench.jobs import pythons
    from feedbench.report import files

    choices = request.checked_choices(
        framework=framework,
        device=device,
        batch_size=batch_size,
        layout=layout,
        precision=precision,
        compile=compile,
        autotune=autotune,
        xla=xla,
    )
    require_duration("The timeout", timeout)
    if budget is not None:
        require_duration("The budget", budget)
    files.require_usable(json, "json", [data, reading.label_key])
    chosen = pythons.chosen({"tensorflow": tensorflow_python, "torch": torch_python})
    named: list[str | None] = [*request.items(workload, "--workload")]
    works = [reading.workload(name, data, default="fcn5") for name in named or [None]]
    run = CeilingRun(works, choices, chosen, budget, timeout, began)
    raise Exit(common.ROW_FAILED if run.has_failed(running.reported(run, json)) else 0)
