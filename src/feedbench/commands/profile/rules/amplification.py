"""`read-amplification`: a DataLoader that reads far more than it delivers."""

from collections import defaultdict
from collections.abc import Iterator

from feedbench.commands.profile.records import fetches
from feedbench.commands.profile.records.processes import Loader, Place, Process, Run, share_of
from feedbench.commands.profile.rules import blame
from feedbench.commands.profile.rules.outcomes import WORTH_REPORTING, Verdict, site_keys
from feedbench.probe.facts import AMPLIFIED_FROM
from feedbench.report.finding import Finding
from feedbench.units import size_text

# These hold many samples in one file, which they keep open or open where Python cannot see.
_CONTAINERS = (
    *("h5py.", "tables.", "netCDF4.", "zarr.", "pyarrow.", "pandas.io.", "numpy.lib."),
    *("zipfile.", "gzip.", "bz2.", "lzma.", "tarfile."),
)
_IN_CONTAINERS_FROM = 0.15  # of the time
_HDF5_FIX = "Store the array with one sample a chunk, or with no chunks and no compression."
_FIX = (
    "Store the samples so that one can be read alone, as a memory-mapped array does, or read each "
    "file or block once and shuffle within it."
)


def rule(run: Run) -> Iterator[Verdict]:
    for process in run.ranks:
        for loader in process.loaders:
            is_slow = loader.input_wait_s > WORTH_REPORTING * process.loop_s
            if loader.kind == "DataLoader" and is_slow:
                yield from _of_loader(run, process, loader)


def _of_loader(run: Run, process: Process, loader: Loader) -> Iterator[Finding]:
    seen = fetches.of(run, process, loader)
    reads: defaultdict[str, float] = defaultdict(float)
    for each in seen.passes:
        for name, count in each["reads"].items():
            reads[name] += count
    if reads["read_bytes"] < AMPLIFIED_FROM * max(reads["delivered_bytes"], 65536):
        return
    blamed = blame.of(places := seen.stages or loader.stages)
    # A large photo that becomes a thumbnail is read once and needed whole: that is no fault.
    if reads["files"]:
        is_reread = reads["opens"] >= AMPLIFIED_FROM * reads["files"]
        if not is_reread or reads["read_bytes"] < 2 * reads["file_bytes"]:
            return
    elif not _reads_containers(places, is_stream=loader.facts["size"] is None):
        return
    times = reads["read_bytes"] / reads["delivered_bytes"]
    yield Finding(
        "read-amplification",
        f"{loader} read {size_text(reads['read_bytes'])} from files to deliver "
        f"{size_text(reads['delivered_bytes'])}, {times:,.0f} times as much" + blamed.clause(),
        _HDF5_FIX if any(name.startswith("h5py.") for name in blamed.modules) else _FIX,
        "The data must be written again and may take more space. Shuffling by blocks mixes less.",
        loader.input_wait_s * (1 - 1 / times),
        **site_keys(blamed.site or loader.site),
        rank=process.rank,
        explains_wait=loader in process.training,
    )


def _reads_containers(places: list[Place], *, is_stream: bool) -> bool:
    # A stream reads a tar file from end to end, as WebDataset does, and needs all of it.
    kinds = tuple(each for each in _CONTAINERS if not (is_stream and each == "tarfile."))
    return share_of(places, lambda each: each.is_in(kinds)) > _IN_CONTAINERS_FROM
