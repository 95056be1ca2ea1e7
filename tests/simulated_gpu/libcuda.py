"""A stub `libcuda.so.1` that forwards to the simulated driver, so that NVIDIA's real bindings can be tested over it."""

import ctypes
import subprocess
import tempfile
import traceback
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_float, c_int, c_ubyte, c_uint64, c_void_p
from pathlib import Path

import numpy as np

from . import driver
from .kernels import Kernel
from .machine import machine

# The bindings ask this one function for all the others.
_SOURCE = """
void *(*look_up)(const char *, int);
int cuGetProcAddress_v2(const char *name, void **found, int version, unsigned long long flags, int *status) {
    *found = look_up(name, version);
    return 0;
}
"""
_UNKNOWN_ERROR = 999
_OTHER_NAMES = {"cuGraphInstantiateWithFlags": "cuGraphInstantiate"}

# Each parameter's C type. Capitals are pointers to results.
_TYPES = {"i": c_int, "q": c_uint64, "b": c_ubyte, "s": c_char_p}
_TYPES |= {"I": POINTER(c_int), "Q": POINTER(c_uint64), "F": POINTER(c_float)}
_SIGNATURES = dict(
    entry.split(":")
    for entry in """
    Init:i DriverGetVersion:I DeviceGetCount:I DeviceGet:Ii DeviceGetName:qii DeviceGetAttribute:Iii
    DevicePrimaryCtxRetain:Qi CtxPushCurrent:q CtxPopCurrent:Q CtxSynchronize: MemGetInfo:QQ MemAlloc:Qq MemFree:q
    MemHostAlloc:Qqi PointerGetAttribute:Iiq MemcpyHtoDAsync:qqqq MemcpyDtoHAsync:qqqq MemcpyDtoDAsync:qqqq
    MemsetD8Async:qbqq ModuleLoadDataEx:Qsiqq ModuleGetFunction:Qqs ModuleUnload:q LaunchKernel:qiiiiiiiqqq
    StreamCreate:Qi StreamSynchronize:q StreamWaitEvent:qqi StreamBeginCapture:qi StreamEndCapture:qQ
    EventCreate:Qi EventRecord:qq EventQuery:q EventSynchronize:q EventElapsedTime:Fqq EventDestroy:q
    GraphInstantiate:Qqq GraphLaunch:qq GraphDestroy:q GraphExecDestroy:q
    """.split()  # noqa: SIM905
)


def _get_name(text, length, device):
    status, name = driver.cuDeviceGetName(length, device)
    ctypes.memmove(text, name, length)
    return (status,)


def _load_module(image, count, options, values):
    log, size = (c_uint64 * count).from_address(values)
    given = [(ctypes.c_char * size).from_address(log), size]
    return driver.cuModuleLoadDataEx(image + b"\0", count, list((c_int * count).from_address(options)), given)


def _launch(function, *rest):
    *geometry, parameters, extra = rest
    count = len(machine.look_up(function, Kernel).function.parameters)
    return driver.cuLaunchKernel(function, *geometry, np.array((c_uint64 * count).from_address(parameters)), extra)


_ADAPTERS = {"cuDeviceGetName": _get_name, "cuModuleLoadDataEx": _load_module, "cuLaunchKernel": _launch}


def _as_c_function(name, signature):
    def forward(*arguments):
        given = [x for x, code in zip(arguments, signature, strict=True) if code.islower()]
        places = [x for x, code in zip(arguments, signature, strict=True) if code.isupper()]
        try:
            status, *results = _ADAPTERS.get(name, getattr(driver, name))(*given)
        except Exception:  # it cannot pass through C
            traceback.print_exc()
            return _UNKNOWN_ERROR
        for place, result in zip(places, results, strict=True):
            place[0] = result if isinstance(result, float) else int(result or 0)
        return int(status)

    return CFUNCTYPE(c_int, *map(_TYPES.get, signature))(forward)


_functions = {f"cu{name}": _as_c_function(f"cu{name}", signature) for name, signature in _SIGNATURES.items()}


@CFUNCTYPE(c_void_p, c_char_p, c_int)
def _look_up(name, version):
    function = _functions.get(_OTHER_NAMES.get(name.decode(), name.decode()))
    return ctypes.cast(function, c_void_p).value if function and version <= machine.driver_version else None


def load():
    """Once it is loaded, whoever asks for a library of its name gets this one."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "libcuda.so.1")
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, "-x", "c", "-"]
        subprocess.run(command, input=_SOURCE, text=True, check=True)
        c_void_p.in_dll(ctypes.CDLL(str(path)), "look_up").value = ctypes.cast(_look_up, c_void_p).value
