"""Tells the role of a host's call or range from its name, and adds it to a Recording."""

import re

from feedbench.traces.recording import LOADER_MARK, UNLINKED, Recording, ThreadEvents

_STEP = re.compile(r"ProfilerStep ?#\d{1,18}$")
_STEP_NUMBER = re.compile(r"\d+$")
_LOADER = re.compile(
    r"enumerate\(Data(Loader|Pipe)\)#|DALI\w*Iterator|^IteratorGetNext|^QueueDequeue"
    r"|(dali/plugin/.*|utils/data/dataloader)\.py\(\d+\): __next__$"  # from with_stack=True
    r"|DataLoaderIter\.__next__$"  # from Nsight's tracing of Python's functions
)
# A call to the driver has the first role that it matches. Nsight ends a name with its version.
_CALLS = {
    "blocking call": re.compile(
        r"Synchronize|^(cu|hip)(?!.*(Async|Graph)).*Memcpy|^(cuda|hip)Free($|_)"
        r"|^ur(EventWait|QueueFinish)$"
    ),
    "kernel launch": re.compile(r"^(cu|hip)\w*Launch\w*Kernel"),
    "graph capture": re.compile(r"Stream(Begin|End)Capture"),
    "call": re.compile(""),
}


def role_of_call(name: str) -> str:
    return next(role for role, names in _CALLS.items() if names.search(name))


def role_of_range(name: str) -> str | None:
    if _STEP.match(name):
        return "step"
    if name == LOADER_MARK:
        return "wait"
    return "load" if _LOADER.search(name) else None


def add(
    recording: Recording,
    thread: ThreadEvents,
    role: str,
    name: str,
    start: int,
    end: int,
    link: int = UNLINKED,
) -> None:
    """Adds an event whose role is "operator", or one that the functions above return."""
    if role in _CALLS:
        thread.calls.append((start, end, link))
        if role == "blocking call":
            thread.syncs.append((start, end))
        elif role == "kernel launch" and link != UNLINKED:
            recording.kernel_launches.append((start, link))
        elif role == "graph capture":
            recording.graph_captures.append(start)
    elif role == "operator":
        last = thread.operators.held[-2:]
        if not (last and last[0] <= start and end <= last[1]):  # one inside another adds nothing
            thread.operators.append((start, end))
    elif role == "step":
        thread.steps.append((start, end, int(_STEP_NUMBER.findall(name)[0])))
    else:
        (recording.waits if role == "wait" else thread.loads).append((start, end))
