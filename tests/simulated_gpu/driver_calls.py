"""What every function of the stand-in driver has in common: its statuses, and the rules of capture."""

import functools

from .driver_types import CUresult, Handle
from .machine import machine


class StatusError(Exception):
    pass


def require(condition, status):
    if not condition:
        raise StatusError(CUresult[f"CUDA_ERROR_{status}"])


def entry(results=0, needs="context", in_capture=True):
    """Gives a function the bindings' form: it returns a status and then its results, which are None on failure."""

    def decorate(function):
        @functools.wraps(function)
        def checked(*arguments):
            with machine.lock:
                machine.calls[function.__name__] += 1
                try:
                    require(machine.initialised or not needs, "NOT_INITIALIZED")
                    require(machine.gpu or needs != "context", "INVALID_CONTEXT")
                    if not in_capture:
                        forbid_during(machine.this_thread.capture)
                    returned = function(*arguments)
                except StatusError as refusal:
                    return (*refusal.args, *[None] * results)
                return (CUresult.CUDA_SUCCESS, *([returned] if results == 1 else returned or ()))

        checked.results = results
        return checked

    return decorate


def forbid_during(capture):
    if capture:
        capture.spoilt = True
    require(not capture, "STREAM_CAPTURE_UNSUPPORTED")


def submit(handle, kind, work):
    stream = machine.stream(handle)
    require(not (stream.capture and stream.capture.spoilt), "STREAM_CAPTURE_INVALIDATED")
    stream.submit(kind, work)


def new_handle(thing):
    return Handle(machine.register(thing))
