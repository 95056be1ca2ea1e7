"""Time single operations beside NumPy, matmuls beside the faster of NumPy and PyTorch, and solvers beside SciPy."""

import argparse
import functools
import time

import numpy as np
import scipy
import torch

import nabla_lite as nb

LENGTH = 2**22
RANDOM = np.random.default_rng(0)


def added_at(x, indices):
    total = np.zeros_like(x)
    np.add.at(total, indices, x)
    return total


def written_at(x, indices):
    result = np.zeros_like(x)
    result[indices] = x
    return result


# Each takes a vector and as many random indices into it: (ours, NumPy's).
OPERATIONS = {
    "add": (lambda x, i: x + x,) * 2,
    "exp": (lambda x, i: nb.exp(x), lambda x, i: np.exp(x)),
    "sum": (lambda x, i: x.sum(),) * 2,
    "column sums": (lambda x, i: x.reshape(2048, -1).sum(0),) * 2,
    "argmax": (lambda x, i: x.argmax(),) * 2,
    "cumsum": (lambda x, i: x.cumsum(0),) * 2,
    "transpose": (lambda x, i: x.reshape(2048, -1).T, lambda x, i: x.reshape(2048, -1).T.copy()),
    "gather": (lambda x, i: x[i],) * 2,
    "scatter": (lambda x, i: nb.zeros_like(x).at[i].set(x), written_at),
    "scatter add": (lambda x, i: nb.zeros_like(x).at[i].add(x), added_at),
    "uniform": (lambda x, i: nb.rand(LENGTH), lambda x, i: RANDOM.random(LENGTH, np.float32)),
    "normal": (lambda x, i: nb.randn(LENGTH), lambda x, i: RANDOM.standard_normal(LENGTH, np.float32)),
    "sort": (lambda x, i: nb.sort(x), lambda x, i: np.sort(x)),
    "argsort": (lambda x, i: nb.argsort(x), lambda x, i: np.argsort(x)),
    "argsort of rows": (lambda x, i: nb.argsort(x.reshape(4096, -1)), lambda x, i: np.argsort(x.reshape(4096, -1))),
}

# The shapes in memory, and the product.
MATMULS = {
    "square": ((1024, 1024), (1024, 1024), lambda a, b: a @ b),
    "tall": ((16384, 256), (256, 64), lambda a, b: a @ b),
    "thin": ((8, 2048), (2048, 2048), lambda a, b: a @ b),
    "deep": ((64, 32768), (32768, 64), lambda a, b: a @ b),
    "matrix by vector": ((4096, 4096), (4096,), lambda a, b: a @ b),
    "vector by matrix": ((4096,), (4096, 4096), lambda a, b: a @ b),
    "batched": ((64, 128, 64), (64, 64, 128), lambda a, b: a @ b),
    "left transposed": ((1024, 1024), (1024, 1024), lambda a, b: a.T @ b),
    "right transposed": ((1024, 1024), (1024, 1024), lambda a, b: a @ b.T),
}


# Each takes a positive definite matrix of this side, and a complex vector: (ours, SciPy's).
SIDE = 1000
SOLVERS = {
    "cholesky": (lambda a, z: nb.linalg.cholesky(a), lambda a, z: scipy.linalg.cholesky(a, check_finite=False)),
    "solve": (lambda a, z: nb.linalg.solve(a, a[0]), lambda a, z: scipy.linalg.solve(a, a[0], assume_a="gen")),
    "eigh": (lambda a, z: nb.linalg.eigh(a), lambda a, z: scipy.linalg.eigh(a, driver="evd")),
    "svd": (lambda a, z: nb.linalg.svd(a), lambda a, z: scipy.linalg.svd(a)),
    "fft": (lambda a, z: nb.fft.fft(z), lambda a, z: scipy.fft.fft(z)),
    "rfft of rows": (lambda a, z: nb.fft.rfft(a), lambda a, z: scipy.fft.rfft(a, workers=-1)),
}


def best_seconds(calls, rounds):
    """They take turns, with a pause in which one library's idle threads stop spinning."""
    times = np.empty((rounds, len(calls), 6))
    for round_, position, repeat in np.ndindex(times.shape):
        time.sleep(0.15 * (repeat == 0))
        start = time.perf_counter()
        calls[position]()
        times[round_, position, repeat] = time.perf_counter() - start
    return times.min((0, 2))


def report(name, ours, peers, arrays, rounds):
    function, tensors = nb.jit(ours), list(map(nb.tensor, arrays))
    own, *others = best_seconds([lambda: function(*tensors), *peers], rounds)
    print(f"{name:28}{own * 1e3:10.3f}{min(others) * 1e3:10.3f}{min(others) / own:13.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="names of rows (default: all)")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{'ms a call':28}{'ours':>10}{'peer':>10}{'peer / ours':>13}")
    arrays = RANDOM.standard_normal(LENGTH, np.float32), RANDOM.integers(LENGTH, size=LENGTH)
    for name, (ours, theirs) in OPERATIONS.items():
        if name in (options.only or OPERATIONS):
            report(name, ours, [lambda theirs=theirs: theirs(*arrays)], arrays, options.rounds)
    for name, (*shapes, product) in MATMULS.items():
        for dtype in ("float32", "float64") if name in (options.only or MATMULS) else ():
            operands = [RANDOM.standard_normal(shape, dtype) for shape in shapes]
            peers = [functools.partial(product, *each) for each in (operands, map(torch.from_numpy, operands))]
            report(f"{name}, {dtype}", product, peers, operands, options.rounds)
    for name, (ours, theirs) in SOLVERS.items():
        for dtype in ("float32", "float64") if name in (options.only or SOLVERS) else ():
            x = RANDOM.standard_normal((SIDE, SIDE), dtype)
            operands = x @ x.T + SIDE * np.eye(SIDE, dtype=dtype), x[0] + 1j * x[1]
            report(f"{name}, {dtype}", ours, [functools.partial(theirs, *operands)], operands, options.rounds)


if __name__ == "__main__":
    main()
