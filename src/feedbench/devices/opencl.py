"""Lists the OpenCL devices, and makes one of them tinygrad's. Only a job may load their drivers."""

import ctypes
import importlib
import os
from dataclasses import dataclass
from typing import Any

from feedbench import home


@dataclass(frozen=True)
class OpenClDevice:
    name: str
    platform: str
    type: str  # cpu, gpu or accelerator


def listed() -> list[OpenClDevice]:
    """Returns the devices of all platforms, in the order that `opencl:N` counts them."""
    return [device for device, _ in _found()]


def start(index: int) -> OpenClDevice:
    """Makes a device tinygrad's default, and returns what its driver says of it."""
    described, handle = _found()[index]
    from tinygrad.runtime.ops_cl import CLDevice

    CLDevice.device_ids = (type(handle) * 1)(handle)  # tinygrad looks only at the first platform
    return described


def _import_tinygrad() -> None:
    """Imports tinygrad with these settings, and none of the user's.

    It reads variables as common as DEBUG and IMAGE, which would break it or change its times.
    """
    from unittest.mock import patch

    cache = home.folder("kernels")
    os.environ["POCL_CACHE_DIR"] = str(cache / "pocl")
    # As both frameworks do on a CPU, where denormals slow a step several times.
    os.environ["POCL_EXTRA_BUILD_FLAGS"] = "-cl-denorms-are-zero"
    settings = {
        "DEV": "CL",
        "CACHEDB": str(cache / "tinygrad.db"),
        "NO_COLOR": "1",
        # Its pool of compiling processes would outlive a job, which runs no exit hooks.
        "PARALLEL": "0",
        # OpenCL promises a kernel only 1,024 bytes of arguments, and it would fuse beyond that.
        "MAX_KERNEL_BUFFERS": "24",
    }
    with patch.dict(os.environ, settings, clear=True):
        importlib.import_module("tinygrad")


def _found() -> list[tuple[OpenClDevice, Any]]:
    _import_tinygrad()
    from tinygrad.runtime.autogen import opencl as cl

    try:
        platforms = _handles(cl.clGetPlatformIDs, cl.cl_platform_id)
    except AttributeError:  # which is how tinygrad says that there is no libOpenCL
        return []
    found = []
    for platform in platforms:
        for handle in _handles(cl.clGetDeviceIDs, cl.cl_device_id, platform, cl.CL_DEVICE_TYPE_ALL):
            cl.clGetDeviceInfo(
                handle, cl.CL_DEVICE_TYPE, 8, ctypes.byref(bits := cl.cl_ulong()), None
            )
            types = {cl.CL_DEVICE_TYPE_CPU: "cpu", cl.CL_DEVICE_TYPE_GPU: "gpu"}
            device = OpenClDevice(
                _text(cl.clGetDeviceInfo, handle, cl.CL_DEVICE_NAME),
                _text(cl.clGetPlatformInfo, platform, cl.CL_PLATFORM_NAME),
                next((name for bit, name in types.items() if bits.value & bit), "accelerator"),
            )
            found.append((device, handle))
    return found


def _handles(ask: Any, kind: Any, *among: Any) -> list[Any]:
    """Returns the platforms, or a platform's devices. OpenCL reports having none as an error."""
    if ask(*among, 0, None, count := ctypes.c_uint32()) or not count.value:
        return []
    ask(*among, count.value, handles := (kind * count.value)(), None)
    return list(handles)


def _text(ask: Any, handle: Any, key: int) -> str:
    ask(handle, key, 1024, text := ctypes.create_string_buffer(1024), None)
    return text.value.decode(errors="replace").strip()
