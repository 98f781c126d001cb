"""Where the time in a trace goes."""

import random
import sys
from collections import Counter
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest
from paths import ROOT
from trace_files import (
    ALL_REDUCE,
    LOADER,
    call,
    gpu,
    host,
    ranks_in_lock_step,
    result_of,
    step,
    steps_of,
    training,
    write,
)

from feedbench.traces import convolutions, kernels, load
from feedbench.traces.activity import WorkKind
from feedbench.traces.recording import UNLINKED, Recording

REAL = ROOT.parent / "shared" / "data" / "traces"
# In the order in which they win a moment.
STATES = {
    "compute_us": gpu,
    "communication_us": lambda *span, **more: gpu(*span, ALL_REDUCE, **more),
    "decoding_us": lambda *span, **more: gpu(*span, "void nvjpeg::idct<8>()", **more),
    "copy_us": lambda *span, **more: gpu(*span, "Memcpy HtoD", "gpu_memcpy", **more),
    "loader_us": lambda *span: host(LOADER, *span),
    "sync_us": lambda *span: call(*span, name="cudaStreamSynchronize"),
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "trace.json"


@pytest.mark.parametrize("seed", range(40))
def test_every_figure_equals_a_count_of_microseconds(file, seed):
    draw = random.Random(seed)
    events = [step(number, 50 * number, 50 * number + 45) for number in range(4)]
    at = {state: set() for state in (*STATES, "launch_us")}
    starts, last_ends = [], Counter()
    for link in range(draw.randint(1, 40)):
        state = draw.choice(list(STATES)[: 6 if link else 4])
        span = (start := draw.randrange(200), start + draw.choice([0, 1, 3, 8, 30]))
        at[state].update(range(*span))
        if state in ("loader_us", "sync_us"):
            events.append(STATES[state](*span))
            continue
        launch = max(0, start - draw.randrange(40))
        events += [STATES[state](*span, link=link, stream=link), call(launch, launch + 2, link)]
        at["launch_us"].update((launch, launch + 1))
        starts.append(start)
        last_ends[launch // 50] = max(last_ends[launch // 50], span[1])
    draw.shuffle(events)

    expected, edge = [], min(starts)
    for number in sorted(last_ends):
        moments = range(edge, edge := max(edge, last_ends[number]))
        counts = Counter(next((s for s in at if t in at[s]), "other_us") for t in moments)
        idle = sum(counts[state] for state in ("loader_us", "sync_us", "launch_us", "other_us"))
        each = {state: counts[state] for state in (*at, "other_us")}
        expected.append({"span_us": len(moments), "idle_us": idle, **each})
    found = steps_of(write(file, events))
    assert [asdict(each) for each in found] == expected
    assert kernels.total(found).span_us == max(last_ends.values()) - min(starts)


def test_steps_follow_a_host_that_runs_ahead(file):
    events = [step(7, 0, 20), host(LOADER, 1, 5), call(6, 7, 1), gpu(30, 60, link=1)]
    events += [step(8, 20, 40), host(LOADER, 21, 29), call(30, 31, 2), gpu(60, 90, link=2)]
    (activity,) = load.load(write(file, [*events, step(9, 40, 41)])).gpus
    assert activity.steps == (7, 8)
    assert (activity.edges / 1000).tolist() == [30, 60, 90]


def test_each_gpu_has_the_steps_that_it_worked_in(file):
    events = [step(number, 10 * number, 10 * number + 10) for number in range(3)]
    events += [gpu(10 * number, 10 * number + 5, device=1) for number in range(3)]
    gpus = load.load(write(file, [*events, gpu(11, 13), gpu(21, 24)])).gpus
    assert [(each.device, each.steps) for each in gpus] == [(0, (1, 2)), (1, (0, 1, 2))]
    assert [(each.edges[1:] / 1000).tolist() for each in gpus] == [[13, 24], [5, 15, 25]]


def test_a_format_takes_one_module_and_one_entry(tmp_path, monkeypatch):
    def read(file, spool):
        recording = Recording(spool)
        for start, end in np.loadtxt(file, int):
            recording.work[0].append((start, end, UNLINKED, recording.place("gemm", False)))
        return recording

    monkeypatch.setitem(sys.modules, "feedbench.traces.spans", SimpleNamespace(read=read))
    monkeypatch.setattr(load, "FORMATS", (*load.FORMATS, load.TraceFormat("spans", ".txt", "")))
    (tmp_path / "a.txt").write_text("0 1000\n3000 4000\n")
    for path in (tmp_path, tmp_path / "a.txt"):
        assert result_of(path).gpus[0]["idle_fraction"] == 0.5


def test_labels_on_the_gpu_are_not_work(file):
    labels = [
        gpu(0, 100, "ProfilerStep#1", "gpu_user_annotation"),
        gpu(0, 200, "Sync", "cuda_sync"),
    ]
    (whole,) = steps_of(write(file, [gpu(0, 10), gpu(90, 100), *labels]))
    assert (whole.span_us, whole.idle_us) == (100, 80)


def test_only_an_operator_that_launches_counts_as_launching(file):
    events = [gpu(0, 10), host("aten::stack", 10, 40, "cpu_op"), host("aten::mm", 50, 70, "cpu_op")]
    events += [call(65, 68, 1), call(42, 48, 2, "cudaEventQuery"), gpu(70, 80, link=1)]
    (whole,) = steps_of(write(file, events))
    assert (whole.launch_us, whole.other_us) == (20, 40)


@pytest.mark.parametrize("marked", [True, False])
def test_background_threads_explain_no_idle_time(file, marked):
    events = [event for event in training([20] * 10) if marked or "Step" not in event["name"]]
    events = [event for event in events if event["name"] != LOADER] + [host(LOADER, 120, 125)]
    events += [host(LOADER, 0, 1200, thread=5), call(0, 1, 99, thread=5), gpu(30, 31, link=99)]
    events.append(call(0, 1200, name="cudaEventSynchronize", thread=6))
    whole = kernels.total(steps_of(write(file, events)))
    assert (whole.idle_us, whole.loader_us, whole.sync_us) == (180, 5, 0)


@pytest.mark.parametrize(
    ("name", "cat"),
    [
        ("feedbench.loader", "user_annotation"),
        ("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", "cpu_op"),
        ("nvidia/dali/plugin/pytorch/__init__.py(245): __next__", "python_function"),
    ],
)
def test_loaders_are_recognised(file, name, cat):
    (whole,) = steps_of(write(file, [gpu(0, 10), host(name, 5, 30, cat), gpu(40, 50)]))
    assert (whole.loader_us, whole.other_us) == (20, 10)


def test_gaps_and_kernels_are_ranked(file):
    events = [step(1, 0, 50), step(2, 50, 200), host(LOADER, 50, 100), gpu(0, 10, "a")]
    events += [gpu(15, 40, "winograd_b"), gpu(100, 110, "a"), gpu(130, 200, "Memset", "gpu_memset")]
    result = result_of(write(file, events))
    longest, *rest = result.gpus[0]["gaps"]
    assert [gap["duration_us"] for gap in rest] == [20, 5]
    assert longest == {
        "duration_us": 60,
        "at_us": 40,
        "step": 2,
        "after": "winograd_b",
        "before": "a",
        "loader_us": 50,
        "launch_us": 0,
        "sync_us": 0,
        "other_us": 10,
    }
    ranked = [(each["name"], each["calls"], each["total_us"]) for each in result.kernels]
    assert ranked == [("winograd_b", 1, 25), ("a", 2, 20)]
    assert result.convolutions == [{"algorithm": "Winograd", "total_us": 25, "share": 25 / 45}]


@pytest.mark.parametrize(
    ("name", "algorithm"),
    [
        ("volta_scudnn_winograd_128x128_ldg1_ldg4_relu_tile148t_nt_v1", "Winograd"),
        ("miopenSp3AsmConv_v21_1_3_gfx9_fp32_stride1", "Winograd"),
        ("void fft2d_r2c_32x32<float, false, 1u, false>(float2*)", "FFT"),
        ("sm90_xmma_fprop_implicit_gemm_bf16bf16_bf16f32", "implicit GEMM"),
        ("volta_s884cudnn_fp16_128x128_ldg8_relu_exp_interior_nhwc_tn_v1", "implicit GEMM"),
        ("void cudnn::detail::dgrad_engine<float, 512, 6, 5>()", "implicit GEMM"),
        ("void precomputed_convolve_sgemm<float, 128, 5>()", "implicit GEMM"),
        ("sm80_xmma_depthwise_convolution_fprop_tiling_f16f16", "depthwise"),
        ("void cudnn::cnn::dgrad2d_grouped_direct_kernel<float>()", "direct"),
        ("igemm_fwd_gtcx2_nhwc_fp16_bx0_ex1", "implicit GEMM"),
        ("void cudnn::cnn::im2col4d_kernel<float, long>()", "explicit GEMM"),
        ("void cudnn::cnn::conv2d_grouped_direct_kernel<false, true>()", "direct"),
        ("naive_conv_fwd_nchw_float_double_float", "direct"),
        ("ampere_sgemm_128x64_nn", None),
        ("void regular_fft<256u, EPT<16u>>()", None),
        ("void at::native::elementwise_kernel<direct_copy_kernel_cuda()>", None),
        ("void cudnn::bn_fw_tr_1C11_kernel_NCHW<float>(cudnnTensorStruct)", None),
    ],
)
def test_convolution_algorithms(name, algorithm):
    assert convolutions.algorithm_of(name) == algorithm


KERNELS = {
    WorkKind.COMMUNICATION: [
        "rccl_main_kernel()",
        "_Z42ncclKernel_AllReduce_RING_LL_Sum_float",
        "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)",
        "void <unnamed>::two_shot_all_reduce_kernel_inplace<float, (int)16>(T1 **)",
        "c10d::symmetric_memory::wait_signal_kernel(unsigned int**, int)",
        "barrier_kernel(unsigned int**, int)",
        "c10d::nvshmem_extension::exchangeSplitAndOffset(long*, long*, int)",
        "void fcollect_on_stream_kernel<float>(int)",
        "void vllm::cross_device_reduce_1stage<__half, 8>(vllm::RankData*)",
        "std::enable_if<((8)>(0)), void>::type tensorrt_llm::kernels::oneShotAllReduceKernel<8>()",
        "kuserbuffers_pushrecv(int, int)",
        "void deep_ep::intranode::dispatch<8, 768>(int4*, float*)",
        "void stream_executor::gpu::RaggedAllToAllKernelImpl<8l>(void const*)",
        "void stream_executor::gpu::MultiGpuBarrierKernelImpl<1>(long)",
        "oneccl_reduce_pcie<float>",
    ],
    WorkKind.DECODING: ["void dali::kernels::Resample<2>()"],
    WorkKind.COMPUTE: [
        *("ApplyFuncClip", "vandalise", "SmallReduceKernel", "small_gather", "BlockAllReduce", ""),
        "void at::native::reduce_kernel<512, 1, ReduceOp<float>>()",
        "void at::native::_scatter_gather_elementwise_kernel<128, 4>()",
        "void softmax_kernel<flash::Allreduce<4>>(cutlass::arch::ClusterBarrier_kernel)",
        "void c10d::checkForNaN<float>(float*)",
        "triton_poi_fused_all_reduce_0",
        "input_reduce_scatter_fusion",
        "all_gather_gemm_kernel",
    ],
}


@pytest.mark.parametrize("kind", KERNELS)
def test_kinds_of_kernel(kind):
    assert [name for name in KERNELS[kind] if kernels.kind_of(name) != kind] == []


def test_a_gpu_that_only_copies_is_shown_but_not_judged(tmp_path):
    waits = [[0] * 4, [45] * 4]
    alone = result_of(ranks_in_lock_step(tmp_path / "alone", waits))
    path = ranks_in_lock_step(tmp_path / "beside", waits) / "copier.json"
    copies = [gpu(at, at + 1, "Memcpy HtoD", "gpu_memcpy") for at in (0, 9000)]
    write(path, [*copies, host(LOADER, 0, 9000)], rank=-1)
    beside = result_of(path.parent)
    assert beside.conclusion.replace(" that ran kernels", "") == alone.conclusion
    assert beside.findings == alone.findings
    assert beside.straggler == alone.straggler | {"gpu": 2}
    assert beside.warnings == [
        "rank -1: Only copies ran, so it is left out of the average and the findings."
    ]
    assert "rank -1 *" in str(beside)
    assert "No kernel was recorded" in result_of(path).warnings[0]


def test_the_conclusion_names_work_that_is_not_compute(file):
    result = result_of(write(file, [gpu(0, 10), gpu(0, 100, "Memcpy HtoD", "gpu_memcpy")]))
    assert "Copying alone takes 90.0% of the time" in result.conclusion


@pytest.mark.parametrize(("wait", "codes"), [(19, []), (20, ["input-bound"])])
def test_input_bound_starts_at_a_tenth(file, wait, codes):
    result = result_of(write(file, training([0, wait], compute=90)))
    assert [finding["code"] for finding in result.findings] == codes
    assert ("not input-bound" in result.conclusion) == (not codes)


def test_waiting_for_decoding_on_the_gpu_is_waiting_for_input(file):
    result = result_of(write(file, [*training([0, 50]), gpu(100, 150, "dali::Resize")]))
    assert (result.gpus[0]["idle_fraction"], result.gpus[0]["input_wait_fraction"]) == (0, 0.2)
    assert result.findings[0]["code"] == "input-bound"


@pytest.mark.parametrize("events", [training([500]), [gpu(0, 10), gpu(90, 100)]])
def test_a_trace_that_cannot_tell_says_so(file, events):
    result = result_of(write(file, events))
    assert "cannot tell" in result.conclusion
    assert not result.findings


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("slow", [[40] * 6, [0, 0, 150, 0, 0, 150]])
def test_the_straggler_is_found_whatever_the_clocks(tmp_path, slow, marked):
    result = result_of(ranks_in_lock_step(tmp_path, [[1] * 6, [2] * 6, slow, [0] * 6], marked))
    assert [(each["code"], each["rank"]) for each in result.findings] == [
        ("input-bound", 2),
        ("straggler", 2),
    ]
    assert "its loader" in result.findings[1]["evidence"]


def test_the_stragglers_cost(tmp_path):
    result = result_of(ranks_in_lock_step(tmp_path, [[45] * 4, [0] * 4]))
    assert result.straggler["wait_fraction"] == pytest.approx(45 / 150)


@pytest.mark.parametrize(
    "waits",
    [
        pytest.param([[0] * 5, [3] * 5], id="small"),
        pytest.param([[0, 90, 0, 90, 0], [0, 0, 60, 0, 60]], id="in turns"),
        pytest.param([[0] * 5, [900, 0, 0, 0, 0]], id="a late profiler"),
        pytest.param([[0] * 5, [0, 0, 900, 0, 0]], id="once"),
        pytest.param([[0], [900]], id="one step"),
    ],
)
def test_weak_evidence_names_no_straggler(tmp_path, waits):
    result = result_of(ranks_in_lock_step(tmp_path, waits))
    assert result.straggler is None
    assert "straggler" not in [finding["code"] for finding in result.findings]


@pytest.mark.skipif(not REAL.is_dir(), reason="the real traces are not part of the project")
@pytest.mark.parametrize(
    ("name", "spans", "percentages"),
    [
        ("a100-dataloader.json.gz", [464_594], [16.36]),
        ("a100-nccl.json.gz", [660_551], [76.16]),
        ("mi250.json.gz", [8_912], [98.33]),
        ("two-ranks", [1_222_847, 1_231_186], [55.21, 52.89]),
        ("tf2-nvidia-8gpu.xplane.pb", [13_420, 119_310, 490_470], [99.75, 87.44, 96.93]),
        ("jax-mi300-copies-only-gpu.xplane.pb", [27_870, 15_760], [96.81, 77.24]),
        ("torch-b200-symm-mem.json.gz", [84_490], [86.27]),
        ("nsys-h100-2gpu.sqlite", [969_450, 969_260], [0.68, 0.67]),
    ],
)
def test_real_traces(name, spans, percentages):
    gpus = result_of(REAL / name).gpus
    assert [each["span_us"] for each in gpus] == pytest.approx(spans, abs=5)
    assert [round(100 * each["idle_fraction"], 2) for each in gpus] == percentages
