"""Says what a trace's figures mean: the findings, what it cannot tell, and the conclusion."""

from collections.abc import Iterator
from statistics import median

from feedbench.commands.trace.result import Figures, label, share, working
from feedbench.report.finding import Finding
from feedbench.timing.metrics import INPUT_BOUND_FROM
from feedbench.traces.recording import LOADER_MARK
from feedbench.units import time_text

HOST_STATES = {
    "loader_us": "in the loader",
    "launch_us": "launching kernels",
    "sync_us": "synchronising",
    "other_us": "doing other work",
}
_NOT_COMPUTE = {
    "copy_us": "Copying",
    "communication_us": "Communication",
    "decoding_us": "Decoding",
}
_INPUT_FIX = (
    "Make batches ahead of the step: add DataLoader workers, or parallel map and prefetch in "
    "tf.data, or cache decoded samples. `feedbench compare` shows which pipeline ends the wait."
)
# What a straggler can spend more time on than the others, and what to do about it.
_STRAGGLER_CAUSES = {
    "loader_us": ("waiting for its loader", "Check its share of the data, its disk and its cores."),
    "compute_us": ("computing", "Even out the batches, and check that GPU's clocks and cooling."),
    "copy_us": ("copying", "Pin its batches, and check that GPU's PCIe link."),
    "decoding_us": ("decoding", "Even out the sizes of the samples between ranks."),
    "launch_us": ("waiting for launches", "Check what else runs on that host's cores."),
    "sync_us": ("idle in synchronising calls", "Look for values that only this rank reads back."),
    "other_us": ("waiting for its host", "Look for work that only it does, such as logging."),
}


def findings(gpus: list[Figures], straggler: Figures | None) -> Iterator[Finding]:
    for gpu in filter(_is_input_bound, working(gpus)):
        evidence = (
            f"{label(gpu, gpus)} ran none of the model for {gpu['input_wait_fraction']:.1%} of the "
            "time while its host was in the loader"
        )
        yield Finding("input-bound", evidence, _INPUT_FIX, rank=gpu["rank"], device=gpu["device"])
    if straggler:
        yield _straggling(straggler, gpus)


def _is_input_bound(gpu: Figures) -> bool:
    return (gpu["input_wait_fraction"] or 0) >= INPUT_BOUND_FROM


def _straggling(straggler: Figures, gpus: list[Figures]) -> Finding:
    gpu = gpus[straggler["gpu"]]
    others = [each for each in working(gpus) if each is not gpu]

    def excess(key: str) -> float:
        usual = median(share(each[key], each["span_us"]) for each in others)
        return share(gpu[key], gpu["span_us"]) - usual

    cause = max(_STRAGGLER_CAUSES, key=excess)
    doing, fix = _STRAGGLER_CAUSES[cause]
    evidence = (
        f"the others wait for {label(gpu, gpus)} for {straggler['wait_fraction']:.1%} of the time: "
        f"it spends {time_text(straggler['collectives_us'] / 1e6)} in collectives against their "
        f"{time_text(straggler['others_collectives_us'] / 1e6)}"
    )
    if excess(cause) < straggler["wait_fraction"] / 3:
        fix = "Compare its steps with another rank's."
    else:
        evidence += f", and {100 * excess(cause):.1f} points more of its time {doing}"
    return Finding("straggler", evidence, fix, rank=gpu["rank"], device=gpu["device"])


def warnings(gpus: list[Figures]) -> Iterator[str]:
    judged = working(gpus)

    def about(chosen: list[Figures], warning: str) -> Iterator[str]:
        if chosen == judged:
            yield warning
        elif chosen:
            yield f"{', '.join(label(gpu, gpus) for gpu in chosen)}: {warning}"

    yield from about(
        [gpu for gpu in gpus if not gpu["kernels"]],
        "Only copies ran, so it is left out of the average and the findings."
        if judged[0]["kernels"]
        else "No kernel was recorded, so the figures are those of copies alone.",
    )
    yield from about(
        [gpu for gpu in judged if gpu["steps"][0]["step"] is None],
        "No steps are marked, so the trace is read as one, with any start-up. Give torch.profiler "
        "a schedule and call its step(), give TensorFlow's or JAX's step range a step_num, or for "
        'Nsight Systems wrap each in an NVTX range named "step N".',
    )
    yield from about(
        [gpu for gpu in judged if gpu["input_wait_fraction"] is None],
        "No loader is marked on the training thread, so any wait for input is under the other "
        f'headings. Wrap the wait in a profiler range named "{LOADER_MARK}".',
    )
    yield from about(
        [gpu for gpu in judged if _waited_only_before(gpu)],
        "The loader took a long time before the first GPU event, which is outside the span. "
        "Record more steps to see whether that recurs.",
    )


def _waited_only_before(gpu: Figures) -> bool:
    before = share(gpu["first_wait_us"], gpu["first_wait_us"] + gpu["span_us"])
    return before >= INPUT_BOUND_FROM and not _is_input_bound(gpu)


def conclusion(gpus: list[Figures]) -> str:
    judged = working(gpus)
    whole = {key: sum(gpu[key] for gpu in judged) for key in ("span_us", "idle_us", "compute_us")}
    idle = share(whole["idle_us"], whole["span_us"])
    no_compute = share(whole["span_us"] - whole["compute_us"], whole["span_us"])
    subject = "The GPU" if len(judged) == 1 else "On average, a GPU"
    subject += " is" if len(judged) == len(gpus) else " that ran kernels is"
    figures = f"{subject} idle {idle:.1%} of the time and runs no compute for {no_compute:.1%}."
    if idle >= INPUT_BOUND_FROM:
        states = {key: sum(gpu[key] for gpu in judged) for key in HOST_STATES}
        most = max(states, key=states.__getitem__)
        part = share(states[most], whole["idle_us"])
        figures += f" For {part:.0%} of the idle time, the host is {HOST_STATES[most]}."
    for key, doing in _NOT_COMPUTE.items():
        if (part := share(sum(gpu[key] for gpu in judged), whole["span_us"])) >= INPUT_BOUND_FROM:
            figures += f" {doing} alone takes {part:.1%} of the time."
    return f"{figures} {_about_input(gpus)}"


def _about_input(gpus: list[Figures]) -> str:
    def most_possible(gpu: Figures) -> float:
        """Returns what input costs at most: with no loader marked, all the time unused."""
        if gpu["input_wait_fraction"] is not None:
            return float(gpu["input_wait_fraction"])
        return share(gpu["idle_us"] + gpu["copy_us"] + gpu["decoding_us"], gpu["span_us"])

    judged = working(gpus)
    if bound := [gpu for gpu in judged if _is_input_bound(gpu)]:
        worst = max(bound, key=most_possible)
        where = f" on {label(worst, gpus)}" if len(gpus) > 1 else ""
        return f"Training waits for data {most_possible(worst):.1%} of the time{where}."
    most = max(map(most_possible, judged))
    if most >= INPUT_BOUND_FROM or any(map(_waited_only_before, judged)):
        return "This trace cannot tell whether training waits for data."
    return f"Training is not input-bound: the loader costs it at most {most:.1%} of the time."
