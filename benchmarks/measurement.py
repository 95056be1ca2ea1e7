"""One workload on one framework. As a script it serves a `Worker`: a request a line in, and its figures a line out."""

import functools
import json
import os
import statistics
import sys
import time
from pathlib import Path

import frameworks
import numpy as np
from workloads import CEILINGS, WORKLOADS

SAMPLES, SAMPLE_SECONDS = 11, 0.03
LONGEST_TIMING = 2.0  # seconds, after which three samples are enough


class Maker:
    """Seeded inputs: the same values for every framework. It counts their bytes."""

    def __init__(self, put):
        self._put, self._rng, self.nbytes = put, np.random.default_rng(0), 0

    def _placed(self, array):
        self.nbytes += array.nbytes
        return self._put(array)

    def normal(self, *shape, scale=1.0):
        return self._placed(self._rng.standard_normal(shape, np.float32) * scale)

    def uniform(self, low, high, *shape):
        return self._placed(low + (high - low) * self._rng.random(shape, np.float32))

    def weight(self, rows, columns):
        return self.normal(rows, columns, scale=rows**-0.5)

    def identity(self, side):
        return self._placed(np.eye(side, dtype=np.float32))

    def counts(self, mean, *shape):
        return self._placed(self._rng.poisson(mean, shape).astype(np.float32))

    def integers(self, high, *shape):
        return self._placed(self._rng.integers(high, size=shape))


def relative_error(got, want):
    """In the 2-norm."""
    return np.linalg.norm(got - want) / np.linalg.norm(want) if got.shape == want.shape else np.inf


class Measurement:
    """Each public method is a request, and gives a dict of figures."""

    def __init__(self, name, framework, device, size, folder):
        self._xp = getattr(frameworks, framework)(device)
        make = Maker(self._xp.put)
        function, arguments, self._operations = (WORKLOADS | CEILINGS)[name](self._xp, make, size)
        self._call, self._input_bytes = functools.partial(self._xp.jit(function), *arguments), make.nbytes
        self._expected = Path(folder, f"{name}.npz")

    def _seconds(self, calls):
        call, submit, start = self._call, self._xp.submit, time.perf_counter()
        for _ in range(calls - 1):
            submit(call())
        self._xp.finish(call())
        return (time.perf_counter() - start) / calls

    def _values(self):
        outputs = self._call()
        self._xp.finish(outputs)
        return [self._xp.fetch(output) for output in outputs]

    def expect(self):
        """Keep the values for `error`, and give the work: the least bytes are those of the inputs and the outputs."""
        values = self._values()
        np.savez(self._expected, *values)
        output_bytes = np.float32().itemsize * sum(value.size for value in values)
        return {"bytes": self._input_bytes + output_bytes, "operations": self._operations}

    def first(self):
        return {"first": self._seconds(1)}

    def steady(self):
        self._seconds(2)  # a GPU's graphs are captured at the second call
        calls = max(1, int(SAMPLE_SECONDS / self._seconds(3)))
        samples = []
        while len(samples) < 3 or (len(samples) < SAMPLES and calls * sum(samples) < LONGEST_TIMING):
            samples.append(self._seconds(calls))
        return {"steady": statistics.median(samples)}

    def kernels(self):
        """Where our own time goes."""
        with self._xp.profile() as profile:
            self._seconds(1)
        return {"kernels": profile.table(limit=30).splitlines()}

    def error(self):
        """Of the worst output."""
        with np.load(self._expected) as expected:
            errors = [relative_error(*pair) for pair in zip(self._values(), expected.values(), strict=True)]
        return {"error": float(np.max(errors))}


def serve(kind, *arguments):
    with open(os.dup(sys.stdout.fileno()), "w") as answers:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that nothing a library prints is taken for an answer
        measurement = kind(*arguments)
        for request in sys.stdin:
            print(json.dumps(getattr(measurement, request.strip())()), file=answers, flush=True)


if __name__ == "__main__":
    serve(Measurement, *sys.argv[1:])
