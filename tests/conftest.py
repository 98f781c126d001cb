import gc
import os
import shutil
from ctypes.util import find_library
from functools import cache
from pathlib import Path

import numpy as np
import object_store
import pytest
import warm
from network import own_network
from nvml_stand_in import host_with
from paths import SUPPORT
from PIL import Image
from small import textured

from feedbench import frameworks
from feedbench.data import generated
from feedbench.devices import cuda_access
from feedbench.jobs import pythons
from feedbench.machine.gpus import visible_gpus

# Threads that spin while they wait would take the cores from the other worker's tests.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Tests read TensorFlow's log. It imports JAX where that is installed, and JAX would quieten it.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "0")
# Every Python that the tests start runs the sitecustomize there, and so do xdist's workers.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(SUPPORT / "startup"), os.environ.get("PYTHONPATH")])
)

# A forked worker that collected an earlier test's tf.data iterator would hang on its threads.
os.register_at_fork(after_in_child=gc.freeze)


# The files that take longest, in that order. They go first, so that the workers end together.
LONGEST = [
    *(
        "nodes",
        "cache_command",
        "compare",
        "conformance",
        "notebooks",
        "models",
        "opencl",
        "service",
    ),
    *("faults_signals", "faults_disks", "any_host", "safe_caches", "scaling"),
    *("faults", "speech", "project", "manual", "install", "profile_launchers"),
    *("profile_keras", "profile_jax"),
    *("profile_time", "profile_memory", "check", "profile_command", "one_model", "workloads"),
    *("profile_tensorflow", "own_workload", "storage", "ceiling", "fast", "fast_cache"),
]

POCL = Path("/etc/OpenCL/vendors/pocl.icd")
# The fixtures whose programs are not installed, with what to say of the tests that use them.
ABSENT = {}
if not object_store.MINIO:
    ABSENT["s3"] = "The tests of S3 are deselected: `make minio` installs their server."
# Removing PoCL's package leaves its .icd file behind.
if not (POCL.exists() and find_library("pocl") and find_library("OpenCL")):
    ABSENT["pocl"] = (
        "The tests of OpenCL are deselected: `apt install pocl-opencl-icd ocl-icd-libopencl1` "
        "installs their driver."
    )


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and every worker must name its tests alike."""
    return argname if isinstance(val, bytes) else None


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would start with the files that have most tests
    if config.option.markexpr != "gpu":  # whose tests need nothing but pytest
        from hypothesis import settings

        os.environ.pop("FEEDBENCH_TENSORFLOW_PYTHON", None)  # which `make` sets on a GPU host
        quick = {"derandomize": True, "max_examples": 40, "deadline": None, "database": None}
        settings.register_profile("quick", **quick)
        settings.load_profile("quick")


def place_of(item):
    name = item.path.stem.removeprefix("test_")
    return LONGEST.index(name) if name in LONGEST else len(LONGEST)


def pytest_ignore_collect(collection_path, config):
    """The other files may import a framework that a GPU's host does not have."""
    if config.option.markexpr == "gpu" and collection_path.match("test_*.py"):
        return "mark.gpu" not in collection_path.read_text() or None
    return None


@cache
def lack_on_gpu(need):
    """Why a need of the `gpu` mark is not met, or None."""
    if packages := {"dali": frameworks.DALI, "tf.data": frameworks.TENSORFLOW}.get(need):
        return pythons.OWN.lack(packages)
    name, _, here = need.partition(" ")
    python = pythons.OWN if here else pythons.chosen({})[name]
    missing = python.lack(frameworks.FOR_MODELS[name])
    return missing or cuda_access.obstacles(visible_gpus(), 1, {name: python}).get(name)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    found = len(visible_gpus())
    if config.option.markexpr == "gpu" and not found:
        pytest.exit("No NVIDIA GPU is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES.", 1)
    marks = {item: [mark.args for mark in item.iter_markers("gpu")] for item in items}
    beyond = [item for item in items if any(count > found for count, *_ in marks[item])]
    beyond += [item for item in items if ABSENT.keys() & item.fixturenames and item not in beyond]
    config.hook.pytest_deselected(items=beyond)
    items[:] = [item for item in items if item not in beyond]
    for item in items:
        for lack in filter(None, (lack_on_gpu(n) for _, *needs in marks[item] for n in needs)):
            item.add_marker(pytest.mark.skip(reason=lack))
    if hasattr(config, "workerinput"):  # without xdist the order is the caller's
        items.sort(key=place_of)


def pytest_terminal_summary(terminalreporter, config):
    if config.option.markexpr != "gpu":
        for notice in ABSENT.values():
            terminalreporter.line(notice)


@pytest.fixture(scope="session")
def pocl(tmp_path_factory):
    """Gives the variables under which a process finds PoCL, and no other OpenCL driver."""
    shutil.copy(POCL, vendors := tmp_path_factory.mktemp("vendors"))
    # Compiling each kernel again for its size would only make it run faster.
    return {"OCL_ICD_VENDORS": f"{vendors}/", "POCL_WORK_GROUP_SPECIALIZATION": "0"}


@pytest.fixture(scope="module")
def s3_server():
    with object_store.running() as store:
        yield store


@pytest.fixture
def s3(s3_server):
    """Gives a MinIO on loopback, which the environment points at, with no delay and no faults."""
    s3_server.set()
    return s3_server


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    os.environ["FEEDBENCH_HOME"] = str(path := tmp_path_factory.mktemp("home"))
    if "PYTEST_XDIST_WORKER" in os.environ:  # so that the built-in data is generated only once
        (shared := tmp_path_factory.getbasetemp().parent / "built-in").mkdir(exist_ok=True)
        (path / "data").symlink_to(shared)
    return path


@pytest.fixture(autouse=True)
def small_heap_for_profile(request):
    """Collecting what all earlier tests left is a pause, which `profile` would rightly report."""
    if request.path.name.startswith("test_profile"):
        gc.freeze()
        request.addfinalizer(gc.unfreeze)


@pytest.fixture(scope="session")
def warm_python(home):
    """Gives the words that start a Python which has imported the named framework."""
    with warm.templates():
        yield warm.python


@pytest.fixture(scope="module")
def warm_servers(warm_python):
    """Runs in this module fork their servers from a process that has the framework imported."""
    with warm.servers():
        yield


@pytest.fixture
def three_gpus():
    with host_with(3):
        yield


@pytest.fixture(scope="module")
def xplane():
    import tensorflow  # noqa: F401  which must load its own protocol buffers first
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    return xplane_pb2


@pytest.fixture
def isolated():
    with own_network() as prefix:
        yield prefix


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    generated.write_digits(folder, count=203)
    return folder


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clïps with spaces")
    generated.write_clips(folder, count=51, seconds=(0.3, 1.5))
    return folder


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phötos with spaces")
    sizes = [(400, 300), (301, 433), (256, 256), (120, 90), (511, 337)]
    for number in range(25):
        path = folder / f"class {number % 3}" / f"{number}.jpg"
        path.parent.mkdir(exist_ok=True)
        textured(number, *sizes[number % len(sizes)]).save(path, quality=90)
    return folder


@pytest.fixture(scope="session")
def odd_photos(tmp_path_factory):
    """Seven files for the reference decoder, and three that only look odd."""
    folder = tmp_path_factory.mktemp("odd") / "class"
    folder.mkdir()
    image, rotated = textured(0, 300, 280), Image.Exif()
    rotated[0x0112] = 6
    image.save(folder / "rotated.jpg", exif=rotated)
    image.convert("L").save(folder / "grey.JPG")
    image.save(folder / "png.jpeg", "PNG")
    image.convert("CMYK").save(folder / "cmyk.jpg")
    image.convert("P").save(folder / "palette.png")
    image.convert("RGBA").save(folder / "alpha.png")
    Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257).save(folder / "16.png")
    for suffix in ("gif", "tiff", "webp"):
        image.save(folder / f"other.{suffix}")
    return folder.parent
