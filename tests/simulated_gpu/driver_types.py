"""The part of the bindings' enumerations and handle types that the stand-in needs."""

from enum import IntEnum


def _enumeration(name, prefix, **members):
    return IntEnum(name, {prefix + member: value for member, value in members.items()})


CUresult = _enumeration(
    "CUresult",
    "CUDA_",
    SUCCESS=0,
    ERROR_INVALID_VALUE=1,
    ERROR_OUT_OF_MEMORY=2,
    ERROR_NOT_INITIALIZED=3,
    ERROR_NO_DEVICE=100,
    ERROR_INVALID_DEVICE=101,
    ERROR_INVALID_CONTEXT=201,
    ERROR_INVALID_PTX=218,
    ERROR_INVALID_HANDLE=400,
    ERROR_ILLEGAL_STATE=401,
    ERROR_NOT_FOUND=500,
    ERROR_NOT_READY=600,
    ERROR_STREAM_CAPTURE_UNSUPPORTED=900,
    ERROR_STREAM_CAPTURE_INVALIDATED=901,
    ERROR_STREAM_CAPTURE_WRONG_THREAD=908,
)
CUdevice_attribute = _enumeration(
    "CUdevice_attribute",
    "CU_DEVICE_ATTRIBUTE_",
    MULTIPROCESSOR_COUNT=16,
    COMPUTE_CAPABILITY_MAJOR=75,
    COMPUTE_CAPABILITY_MINOR=76,
)
CUstream_flags = _enumeration("CUstream_flags", "CU_STREAM_", NON_BLOCKING=1)
CUevent_flags = _enumeration("CUevent_flags", "CU_EVENT_", DISABLE_TIMING=2)
CUjit_option = _enumeration("CUjit_option", "CU_JIT_", ERROR_LOG_BUFFER=5, ERROR_LOG_BUFFER_SIZE_BYTES=6)
CUstreamCaptureMode = _enumeration("CUstreamCaptureMode", "CU_STREAM_CAPTURE_MODE_", THREAD_LOCAL=1)
CUpointer_attribute = _enumeration("CUpointer_attribute", "CU_POINTER_ATTRIBUTE_", DEVICE_ORDINAL=9)


class Handle:
    """Like the bindings' handles and addresses, it converts to an int but is not one."""

    def __init__(self, value=0):
        self._value = value

    def __int__(self):
        return self._value
