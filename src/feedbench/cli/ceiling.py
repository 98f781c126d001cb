"""`feedbench ceiling`."""

from time import monotonic
from typing import Annotated, Any

from typer import Exit, Option

from feedbench import names
from feedbench.cli import common, options
from feedbench.errors import FeedbenchError, require_duration

EXAMPLES = """
feedbench ceiling --workload alexnet,googlenet --layout nhwc,nchw
feedbench ceiling --workload char-rnn --device cpu,cuda --batch-size 1,10,50
feedbench ceiling --workload textcnn --sequence-length 5600
feedbench ceiling --workload resnet50 --device cuda --json step.json
"""
_TIMEOUT_S = 600  # autotuning can be silent for minutes


def _listed(text: str, default: str) -> Any:
    return Option(metavar="LIST", help=text, show_default=default)


def _python(title: str) -> Any:
    return Option(metavar="PATH", help=f"An environment, or its Python, for {title}'s jobs.")


def ceiling(
    workload: Annotated[str | None, _listed(options.WORKLOAD, "what fits --data, or fcn5")] = None,
    data: options.Data = None,
    framework: Annotated[str | None, _listed("tensorflow, torch.", "both")] = None,
    device: Annotated[str | None, _listed("cpu, cuda, cuda:N.", "cpu, and cuda if there")] = None,
    batch_size: Annotated[
        str | None, _listed("Such as 1,8,64.", "the workload's, or less on a slow CPU")
    ] = None,
    sequence_length: options.SequenceLength = None,
    layout: Annotated[str | None, _listed("nhwc, nchw.", "as compare has it")] = None,
    precision: Annotated[
        str | None,
        _listed("float32, tf32, bfloat16, float16.", "tf32 on cuda, else float32"),
    ] = None,
    compile: Annotated[str | None, _listed("on, off: XLA, or torch.compile.", "off")] = None,
    xla: Annotated[bool, Option("--xla", help="Compile TensorFlow's rows only.")] = False,
    autotune: Annotated[str | None, _listed("on, off: cuDNN's search.", "on")] = None,
    budget: Annotated[
        float | None,
        Option(
            metavar="SECONDS",
            help="End within this time, by smaller batches on a CPU, then fewer rows.",
            show_default=f"skip a CPU's row that alone needs {names.DEFAULT_BUDGET_S}",
        ),
    ] = None,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="Fail a row whose build or step takes this long.")
    ] = _TIMEOUT_S,
    tensorflow_python: Annotated[str | None, _python("TensorFlow")] = None,
    torch_python: Annotated[str | None, _python("PyTorch")] = None,
    skip_bad: options.SkipBad = False,
    format: options.Format = None,
    sample_key: options.SampleKey = None,
    label_key: options.LabelKey = None,
    encoding: options.Encoding = None,
    image_shape: options.ImageShape = None,
    json: options.Json = None,
) -> None:
    """Time the model alone, on data already in place: the rate that a pipeline has to reach."""
    began = monotonic()
    with common.plain_errors(), common.one_interrupt():
        common.require_fork("ceiling")
        from feedbench.cli import reading, running
        from feedbench.commands.ceiling import request
        from feedbench.commands.ceiling.run import Ceiling
        from feedbench.frameworks import FOR_MODELS
        from feedbench.jobs import pythons
        from feedbench.report import files

        if xla and compile is not None:
            raise FeedbenchError("Give --xla or --compile, not both.")
        choices = request.Choices(
            request.among(framework, "--framework", list(FOR_MODELS)),
            request.devices(device),
            request.batch_sizes(batch_size),
            request.among(layout, "--layout", request.LAYOUTS),
            request.among(precision, "--precision", request.PRECISIONS),
            request.on_or_off(compile, "--compile"),
            request.on_or_off(autotune, "--autotune"),
            xla,
        )
        require_duration("The timeout", timeout)
        if budget is not None:
            require_duration("The budget", budget)
        files.require_usable(json, "json", [data, label_key])
        chosen = pythons.chosen({"tensorflow": tensorflow_python, "torch": torch_python})
        hints = options.hints(format, sample_key, label_key, encoding, image_shape)
        named: list[str | None] = [*request.items(workload, "--workload")]
        works = [
            reading.workload(name, "fcn5", data, None, sequence_length, hints, skip_bad)
            for name in named or [None]
        ]
        run = Ceiling(works, choices, chosen, budget, timeout, began)
        statuses = {row.status for row in running.reported(run, "The model alone.", json).rows}
        raise Exit(common.ROW_FAILED if "failed" in statuses or "ok" not in statuses else 0)
