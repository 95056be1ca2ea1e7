"""The state behind the stand-ins: devices, streams and handles.

Queued work runs as late as it may: when the host waits for it, or for other work that waits for it.
"""

import itertools
import threading
from collections import Counter, deque

from .faults import Fault
from .memory import Memory


class Stream:
    def __init__(self, gpu):
        self.gpu = gpu
        self.capture = None
        self._queue, self._finished = deque(), 0

    def submit(self, kind, work):
        if self.capture is None:
            self._queue.append(work)
        elif self.capture.thread != threading.get_ident():
            raise Fault(f"a {kind} was caught in another thread's capture")
        else:
            self.capture.nodes.append((kind, work))

    def position(self):
        return self._finished + len(self._queue)

    def finish(self, position=None):
        """After a fault the rest of the queue is dropped, so that the next test finds the stream clean."""
        while self._queue and (position is None or self._finished < position):
            self._finished += 1
            try:
                self._queue.popleft()()
            except BaseException:
                self._finished = self.position()
                self._queue.clear()
                raise


class Capture:
    def __init__(self):
        self.thread, self.nodes, self.spoilt = threading.get_ident(), [], False


class Gpu:
    """A device, which is also its own primary context."""

    def __init__(self):
        self.name, self.capability, self.multiprocessors = "Simulated GPU", (9, 0), 4
        self.memory = Memory()
        self.legacy_stream, self.per_thread_streams = Stream(self), {}


class _ThisThread(threading.local):
    def __init__(self):
        self.contexts, self.capture = [], None


class Machine:
    def __init__(self):
        self.gpus = [Gpu(), Gpu()]
        self.driver_version, self.cublas_version, self.initialised = 13000, 13, False
        self.calls = Counter()  # by the name of the driver's or cuBLAS's function
        self.kernels_run = 0
        self.lock, self.this_thread = threading.RLock(), _ThisThread()
        self.objects, self._handles = {}, itertools.count(0x5500_0000_0000, 16)
        self.pinned = []

    @property
    def gpu(self):
        """The one whose context is current on this thread, or None."""
        return self.this_thread.contexts[-1] if self.this_thread.contexts else None

    def register(self, thing):
        handle = next(self._handles)
        self.objects[handle] = thing
        return handle

    def look_up(self, handle, kind):
        thing = self.objects.get(int(handle))
        if not isinstance(thing, kind):
            raise Fault(f"{int(handle):#x} is not a live handle of a {kind.__name__}")
        return thing

    def destroy(self, handle, kind):
        self.look_up(handle, kind)
        return self.objects.pop(int(handle))

    def stream(self, handle):
        if int(handle) in (0, 1):
            return self.gpu.legacy_stream
        if int(handle) == 2:
            return self.gpu.per_thread_streams.setdefault(threading.get_ident(), Stream(self.gpu))
        stream = self.look_up(handle, Stream)
        if stream.gpu is not self.gpu:
            raise Fault("a stream was used while another device's context was current")
        return stream

    def forget(self, stream, address, size):
        """Make a range unwritten again, in a stream's order. For reused blocks, whose old data hides faults."""
        with self.lock:
            queue = self.look_up(stream, Stream)
            queue.submit("forget", lambda: queue.gpu.memory.span(address, size)[1].fill(0))


machine = Machine()
