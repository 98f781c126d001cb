"""How `ceiling` names convolutions' algorithms, as far as that can run without a GPU."""

import gzip
import json
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from ceilings import built
from nvml_stand_in import host_with
from paths import RESULTS, ROOT
from trace_files import call, gpu, step, write

import feedbench as fb
from feedbench.commands.ceiling import autotuning, request, rules, step_from
from feedbench.commands.ceiling.jobs import layers
from feedbench.commands.ceiling.rows import Convolution, FirstStep, LayerTime
from feedbench.commands.ceiling.run import CeilingRun
from feedbench.jobs import pythons
from feedbench.jobs.job import Unsupported
from feedbench.models import catalog
from feedbench.report import markdown
from feedbench.traces import convolutions, load

RESNET = ROOT.parent / "shared" / "data" / "traces" / "a100-nccl.json.gz"
FPROP = "sm80_xmma_fprop_implicit_gemm_tf32f32_tf32f32_f32_nhwckrsc_nhwc"
WGRAD = "void cudnn::cnn::wgrad_alg0_engine<float, 128, 6, 7, 3, 3, 5, false, 512>()"
WINOGRAD = "void cudnn::winograd_nonfused::winogradForwardData4x4<float, float>()"
FFT = "void fft2d_r2c_32x32<float, false, 1u, false>(float2*)"
PRODUCT, TO_NHWC = "ampere_sgemm_128x64_nn", "void cudnn::ops::nchwToNhwcKernel<float>()"
BIAS = "void at::native::reduce_kernel<512, 1>()"


@pytest.mark.parametrize(
    ("forward", "backward", "named"),
    [
        ([FPROP], [WGRAD, BIAS], ("implicit GEMM", "implicit GEMM")),
        ([WINOGRAD, PRODUCT], [WINOGRAD, PRODUCT, WGRAD], ("Winograd", "Winograd + implicit GEMM")),
        ([FFT, "ampere_gcgemm_32x32_nt"], [WGRAD], ("FFT", "implicit GEMM")),
        ([PRODUCT], [PRODUCT, WGRAD], ("plain GEMM", "implicit GEMM + plain GEMM")),
        (["a kernel of next year's"], [BIAS], (None, None)),
    ],
)
def test_each_pass_is_named_by_its_own_kernels(forward, backward, named):
    found = convolutions.passes([(k, 5) for k in forward], [(k, 5) for k in forward + backward])
    assert (found.forward, found.backward) == named


def test_tensorflows_own_transposes_count_as_layout():
    swap = "void tensorflow::functor::SwapDimension1And2InTensor3UsingTiles<unsigned int, 256>()"
    assert convolutions.passes([], [(swap, 3), (FPROP, 1)]).layout_fraction == 0.75


if RESNET.exists():

    def test_every_convolution_of_a_real_resnet_is_named(tmp_path):
        """Each call in an A100's trace is marked as a step, as `ceiling` marks its passes."""
        events = json.loads(gzip.decompress(RESNET.read_bytes()))["traceEvents"]
        names = ("aten::cudnn_convolution", "aten::convolution_backward")
        calls = sorted((e for e in events if e.get("name") in names), key=lambda e: e["ts"])
        marks = []
        for number, each in enumerate(calls):
            end = each["ts"] + each["dur"]
            marks += [step(number, each["ts"], end), step(len(calls) + number, end, end)]
        rest = [e for e in events if not str(e.get("name")).startswith("ProfilerStep")]
        (activity,) = load.load(write(tmp_path / "marked.json", rest + marks)).gpus
        ran = convolutions.kernels_by_step(activity)
        found = [convolutions.passes(ran[n], ran[n]) for n in range(len(calls))]
        forward = Counter(
            each.forward for each, op in zip(found, calls, strict=True) if op["name"] == names[0]
        )
        assert len(calls) == 2 * 3 * 53 and all(each.forward for each in found)
        kernels = [e["name"].lower() for e in events if e.get("cat") == "kernel"]
        implicit = sum("fprop" in name or "scudnn" in name for name in kernels)
        assert forward == {"implicit GEMM": implicit, "plain GEMM": 3 * 53 - implicit}
        assert max(each.layout_fraction for each in found) > 0.3


class Recorded:
    """Runs a real step's passes on the CPU, and writes the trace that a GPU would have left."""

    def __init__(self):
        self.profiler, self._events, self._readings = self, [], 0

    def gpu_bytes(self):
        self._readings += 1
        return 100, 100 + self._readings

    @contextmanager
    def recording(self, folder):
        yield
        write(folder / "trace.json", self._events)

    @contextmanager
    def step(self, number):
        yield
        forward = [TO_NHWC, FPROP] if number < 2 else [FFT]
        self._events.append(step(number, start := 1000 * number, start + 900))
        for place, name in enumerate(forward + [WGRAD, WGRAD] * (number % 2)):
            at, link = start + 100 * place, 10 * number + place
            self._events += [call(at, at + 1, link), gpu(at + 1500, at + 1550, name, link=link)]


@pytest.fixture(params=["torch", "tensorflow"])
def model_step(request, tmp_path, monkeypatch):
    """`start` is for a new process, and would change this one's threads."""
    started = "cpu" if request.param == "torch" else ["/CPU:0"]
    monkeypatch.setattr(f"feedbench.devices.with_{request.param}.start", lambda *_: started)
    row = built("cpu", 2, 1, request.param)
    if request.param == "torch":
        from feedbench.commands.ceiling.jobs.in_torch import TorchStep

        made = TorchStep(row, tmp_path)
    else:
        from feedbench.commands.ceiling.jobs.in_tensorflow import TensorFlowStep

        made = TensorFlowStep(row, np.dtype(np.int32))
    made.build(catalog.textcnn((6,), 2, 9))
    made.place({"id": np.arange(2), "x": np.ones((2, 6), np.int32), "y": np.arange(2)})
    return made


def test_each_convolution_gets_its_own_kernels_and_memory(model_step, tmp_path):
    calls = list(model_step.layer_calls())
    found = layers.convolutions_among(Recorded(), calls, tmp_path / "trace")
    assert list(found) == [f"Conv 128, {span}x128, on 6x128x1" for span in (3, 4, 5)]
    first, second, _ = found.values()
    assert first == Convolution("implicit GEMM", "implicit GEMM", 0.25, [WGRAD, TO_NHWC, FPROP], 4)
    assert (second.forward, second.layout_fraction, second.extra_memory_bytes) == ("FFT", 0, 8)

    model_step.gpu_bytes = Recorded().gpu_bytes
    with pytest.raises(Unsupported, match="the profiler saw no kernels"):
        layers.convolutions_among(model_step, calls, tmp_path / "real")


def tuned_and_not():
    def row(autotune, ms, compile_s, megabytes, algorithm, kernel):
        same = Convolution("plain GEMM", "plain GEMM", 0, [PRODUCT], 0)
        other = Convolution(algorithm, "implicit GEMM", 0.2, [kernel], megabytes * 10**6)
        timed = [LayerTime("Conv 192, 5x5, on 27x27x64", 2, ms / 2, other)]
        timed += [LayerTime("Conv 64, 1x1, on 27x27x64", 1, 2, same), LayerTime("relu on 8", 1, 1)]
        first = FirstStep(0.3, compile_s, ms / 1000, 0.01, "feed_dict")
        figures = {"extra_memory_bytes": megabytes * 10**6, "samples_per_s": 64_000 / ms}
        return built("cuda:0", 64, ms, autotune=autotune, first_step=first, layers=timed, **figures)

    return [row(True, 20, 6.5, 900, "FFT", FFT), row(False, 32, 0.5, 100, "implicit GEMM", FPROP)]


def test_autotuning_is_set_against_the_same_row_without():
    rows = tuned_and_not()
    assert autotuning.entries([built("cpu", 64, 900), *rows]) == [
        {
            "row": 1,
            "untuned_row": 2,
            "speedup": 1.6,
            "outcome": "faster",
            "cost_s": 6,
            "repaid_after_steps": 500,
            "added_memory_bytes": 800_000_000,
            "changed": ["Conv 192, 5x5, on 27x27x64"],
        }
    ]
    assert (
        "autotuning adds 6 s to the first step. It chose other kernels for 2 of 3 convolutions. "
        "Later steps are 1.6 times as fast, with 800 MB more memory. That repays it in 500 steps"
    ) in rules.conclude(rows)
    (futile,) = autotuning.sentences([replace(rows[0], total_ms=32.1), rows[1]])
    assert "no faster" in futile and "repays" not in futile


def test_the_report_has_each_algorithm_and_what_changed(tmp_path):
    stored, path = step_from.load(RESULTS / "schema-1-ceiling.json"), tmp_path / "gpu.json"
    replace(stored, rows=tuned_and_not(), findings=[]).save(path)
    text = " ".join(markdown.whole(step_from.load(path).page()).split())
    assert "| Conv 192, 5x5, on 27x27x64 | FFT | implicit GEMM | 2 | 5.00 | 900 | 20 |" in text
    assert "| implicit GEMM to FFT | implicit GEMM | 8.00 to 5.00 | 100 to 900 |" in text
    assert text.count("plain GEMM | plain GEMM") == 1


@pytest.mark.parametrize(("name", "tunings"), [("textcnn", [True, False]), ("char-rnn", [True])])
def test_by_default_convolutions_run_with_autotuning_and_without(name, tunings):
    choices = request.Choices(["torch"], ["cuda:0"], [], [], [], [], [], xla=False)
    assert [row.autotune for row in request.rows_for(fb.workload(name), choices, 1)] == tunings


@pytest.mark.parametrize("tunings", [[True, False], [False, True], [True]])
def test_neither_row_of_a_pair_pays_for_a_cold_start(tunings, monkeypatch):
    tuned = []

    def run_job(self, runner, title, row, work):
        tuned.append(work.row.autotune)
        return work.row

    monkeypatch.setattr(CeilingRun, "_run_job", run_job)
    monkeypatch.setattr("feedbench.jobs.runner.Runner.prepare", lambda *_: None)
    monkeypatch.setattr("feedbench.devices.cuda_access.obstacles", lambda *_: {})
    choices = request.Choices(["torch"], ["cuda:0"], [], [], [], [], tunings, xla=False)
    with host_with(1):
        CeilingRun([fb.workload("textcnn")], choices, pythons.chosen({}), None, 60, 0).run()
    assert tuned == [False] * (len(tunings) - 1) + tunings
