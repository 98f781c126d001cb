"""Says which code is followed, which objects threads may share, and whether one has changed."""

import functools
import gc
import sys
import types
from collections import deque
from itertools import islice
from typing import Any

import numpy as np
import torch

UNKNOWN: Any = object()
_TRUSTED = sys.stdlib_module_names | {
    *("requests", "urllib3", "httpx", "httpcore", "httpx2", "httpcore2", "h11", "h2", "aiohttp"),
    *("idna", "certifi", "chardet", "charset_normalizer", "yarl", "multidict", "OpenSSL"),
    *("boto3", "botocore", "s3transfer", "jmespath", "dateutil", "google", "azure", "minio"),
    *("fsspec", "s3fs", "gcsfs", "adlfs", "simplejson", "yaml", "tenacity", "backoff", "six"),
    *("numpy", "pandas", "pyarrow", "PIL", "cv2", "soundfile", "simplejpeg", "cykooz_resizer"),
    *("torch", "feedbench", "truststore", "awscrt"),
}
_TRANSFORMS = ("torch.nn.", "torchvision.transforms.", "feedbench.loader.images.compose")
_THREAD_SAFE = {  # by package and class, with their subclasses
    *("requests.Session", "urllib3.PoolManager", "urllib3.HTTPConnectionPool", "httpx.Client"),
    *("httpx2.Client", "botocore.BaseClient", "google.Client", "google.Bucket", "minio.Minio"),
    *("azure.ContainerClient", "azure.BlobServiceClient", "urllib.OpenerDirector"),
    *("fsspec.AsyncFileSystem", "fsspec.LocalFileSystem", "fsspec.MemoryFileSystem"),
    *("pyarrow.FileSystem", "pyarrow.Table", "pyarrow.Array", "pyarrow.ChunkedArray"),
    *("pandas.NDFrame", "pandas.Index", "numpy.ndarray", "numpy.generic", "numpy.dtype"),
    *("numpy.ufunc", "numpy._ArrayFunctionDispatcher", "torch.Tensor", "torch.dtype"),
    *("torch.device", "pathlib.PurePath", "re.Pattern", "enum.Enum", "datetime.date"),
    *("datetime.timedelta", "datetime.tzinfo", "uuid.UUID", "decimal.Decimal"),
    *("logging.Logger", "os._Environ", "ssl.SSLContext", "_struct.Struct", "_thread._local"),
    *("argparse.Namespace", "types.SimpleNamespace", "requests.CaseInsensitiveDict"),
    *("functools._lru_list_elem", "torch.OpOverloadPacket", "boto3.ServiceResource"),
    *("pyarrow.RecordBatch", "pyarrow.Schema", "pyarrow.Field", "pyarrow.DataType"),
}
_BASES = {"builtins.object", "typing.Generic", "typing.Protocol", "abc.ABC"}
CONSTANTS = (type(None), bool, int, float, str, bytes, slice, range, type(...), np.generic)
ARRAYS = (np.ndarray, torch.Tensor)
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
CACHED = type(functools.cache(len))
_IN_C = (types.BuiltinFunctionType, types.WrapperDescriptorType, types.MethodDescriptorType)
_CODE = (
    *(types.FunctionType, types.ModuleType, type, staticmethod, classmethod, *_IN_C),
    types.ClassMethodDescriptorType,
)
_IN_CYTHON = "cython_function_or_method"
_BOUND = (types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType)
_MOST_PARTS, _MOST_ELEMENTS, _HEAP_TYPE = 64, 1024, 1 << 9


@functools.cache
def is_followed(module: str) -> bool:
    is_trusted = module.partition(".")[0] in _TRUSTED or is_transform(module)
    is_trusted |= module.startswith(("torchvision.io.", "torchvision.utils", "namedtuple_"))
    return not is_trusted or module == "torch.utils.data.dataset"


@functools.cache
def is_transform(module: str) -> bool:
    return module.startswith(_TRANSFORMS)


def is_call_in_sight(callee: Any) -> bool:
    """Returns whether a call will be followed or stopped, so that its name does not matter."""
    if type(callee) is functools.partial:
        return is_call_in_sight(callee.func)
    if type(callee) in (types.FunctionType, CACHED) and "__wrapped__" in vars(callee):
        return is_call_in_sight(callee.__wrapped__)
    is_function = type(callee) is types.FunctionType
    module = str(callee.__globals__.get("__name__") if is_function else type(callee).__module__)
    is_python = is_function or type(attribute(type(callee), "__call__")) is types.FunctionType
    return is_python and (is_followed(module) or is_transform(module))


def unshareable_in(value: Any, depth: int = 0) -> Any:
    """Returns the value, or a part of it down to some depth, if threads cannot share that."""
    kind: Any = type(value)
    if kind in _BOUND:
        return unshareable_in(value.__self__)
    if issubclass(kind, (functools.partial, CACHED)):
        parts, depth = gc.get_referents(value)[:_MOST_PARTS], 2
        parts = [each for each in parts if type(each) is not object]
    elif not _is_shareable(kind):
        return value
    else:
        parts = contents(value) if depth and issubclass(kind, _CONTAINERS) else []
    found = (unshareable_in(each, depth - 1) for each in parts)
    return next((each for each in found if each is not None), None)


@functools.lru_cache(1024)
def _is_shareable(kind: type) -> bool:
    names = {
        f"{str(each.__module__).partition('.')[0]}.{each.__name__}": each for each in kind.__mro__
    }
    if kind.__name__ == _IN_CYTHON:
        return True
    if issubclass(kind, (*CONSTANTS, *_CONTAINERS, *_CODE)) or _THREAD_SAFE & names.keys():
        return True
    # An object that is all Python does nothing that a watch does not see.
    return all(name in _BASES or _is_in_sight(each) for name, each in names.items())


def _is_in_sight(kind: type) -> bool:
    module = str(kind.__module__)
    has_c = not kind.__flags__ & _HEAP_TYPE or any(
        type(each) in _IN_C or type(each).__name__ == _IN_CYTHON for each in vars(kind).values()
    )
    is_seen = is_followed(module) or is_transform(module) or module == "collections.abc"
    return is_seen and not has_c


def attribute(owner: Any, name: str) -> Any:
    """Returns an attribute without running any code, or UNKNOWN. A method is not bound."""
    kind = type(owner)
    classes = (owner if issubclass(kind, type) else kind).__mro__
    found = next((vars(each)[name] for each in classes if name in vars(each)), UNKNOWN)
    try:
        if type(found) is types.MemberDescriptorType and not issubclass(kind, type):
            return found.__get__(owner)
        if hasattr(type(found), "__set__"):
            return UNKNOWN
        found = object.__getattribute__(owner, "__dict__")[name]
    except (AttributeError, KeyError, TypeError):
        pass
    return UNKNOWN if hasattr(type(found), "__get__") and not callable(found) else found


def item(container: Any, key: Any) -> Any:
    """Returns what a built-in container has under a plain key, or UNKNOWN if it has nothing."""
    if issubclass(type(container), dict):
        return dict.get(container, key, UNKNOWN)
    if type(container) is set:
        return key in container
    try:
        return container[key]
    except IndexError:
        return UNKNOWN


def has_items(container: Any, key: Any) -> bool:
    """Returns whether `item` can look this key up."""
    parts = key if type(key) is tuple else (key,)
    if issubclass(type(container), dict) or type(container) is set:
        return all(isinstance(each, int | str | bytes | np.generic) for each in parts)
    if type(container) is np.ndarray:
        return all(isinstance(each, int | np.integer) for each in parts)
    return type(container) in (list, tuple) and isinstance(key, int | np.integer)


def contents(value: Any) -> list[Any]:
    """Returns enough of what a container or an array holds to show nearly any change to it."""
    kind = type(value)
    if issubclass(kind, dict):
        return [len(value), *islice(dict.values(value), _MOST_PARTS)]
    if issubclass(kind, _CONTAINERS):
        return [len(value), *islice(value, _MOST_PARTS)]
    if kind is np.ndarray:
        return [value.flat[:: value.size // _MOST_ELEMENTS + 1].tobytes()]
    return [value._version] if kind is torch.Tensor and not value.is_inference() else []


def are_same(now: Any, then: Any) -> bool:
    if now is then or type(now) is not type(then):
        return now is then
    if isinstance(now, np.ndarray | np.generic):  # each look at a row makes a new object
        return contents(np.asarray(now)) == contents(np.asarray(then))
    return type(now) in (int, str, bytes) and bool(now == then)
