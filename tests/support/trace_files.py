"""Small PyTorch traces, made event by event. Times are microseconds."""

import gzip
import json

from feedbench.commands.trace import run
from feedbench.traces import kernels, load

LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
PROCESS = 100


def host(name, start, end, cat="user_annotation", thread=PROCESS, **args):
    where = {"pid": PROCESS, "tid": thread, "ts": start, "dur": end - start}
    return {"ph": "X", "cat": cat, "name": name, **where, "args": args}


def step(number, start, end):
    return host(f"ProfilerStep#{number}", start, end)


def call(start, end, link=None, name="cudaLaunchKernel", thread=PROCESS):
    return host(name, start, end, "cuda_runtime", thread, correlation=link)


def gpu(start, end, name="gemm", cat="kernel", link=None, device=0, stream=7):
    event = host(name, start, end, cat, stream, correlation=link, device=device)
    return event | {"pid": device}


def write(path, events, rank=None, **header):
    if rank is not None:
        header["distributedInfo"] = {"rank": rank}
    text = json.dumps({"schemaVersion": 1, **header, "traceEvents": events}).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def training(waits, compute=100, collectives=None, clock=0):
    """A step for each wait in the loader. Each then computes, and may join a collective."""
    events, now = [], clock
    for number, wait in enumerate(waits):
        ready, links = now + wait, (2 * number, 2 * number + 1)
        end = computed = ready + compute
        events += [host(LOADER, now, ready), call(ready, ready, links[0])]
        events.append(gpu(ready, computed, link=links[0]))
        if collectives:
            end += collectives[number]
            events += [call(ready, ready, links[1]), gpu(computed, end, ALL_REDUCE, link=links[1])]
        events.append(step(number, now, end))
        now = end
    return events


def ranks_in_lock_step(folder, waits_by_rank, marked=True):
    """Each collective ends 5 us after the last rank joins it. No two clocks agree."""
    slowest = [max(waits) for waits in zip(*waits_by_rank, strict=True)]
    for rank, waits in enumerate(waits_by_rank):
        collectives = [5 + most - own for most, own in zip(slowest, waits, strict=True)]
        events = training(waits, collectives=collectives, clock=(7 - rank) * 10**6)
        events = [event for event in events if marked or "Step" not in event["name"]]
        write(folder / f"worker{9 - rank}.json", events, rank)
    return folder


def steps_of(path):
    (activity,) = load.load(path).gpus
    return kernels.by_step(activity)


def result_of(path):
    return run.result(path, load.load(path))
