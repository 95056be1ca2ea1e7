"""`@nb.elementwise`."""

import math

import numpy as np
import pytest
from helpers import assert_same, check_gradient, kernels, python

import nabla_lite as nb


@nb.elementwise(
    derivative=nb.elementwise(
        lambda x: 1.0 if x > 0 else math.exp(x), derivative=lambda x: 0.0 if x > 0 else math.exp(x)
    )
)
def elu(x):
    if x > 0:
        return x
    return math.expm1(x)


@nb.elementwise
def gcd(a, b):
    while b:
        a, b = b, a % b
    return a


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_branches(run, rng, dtype):
    for shape in [(), (3, 37)]:
        x = rng.standard_normal(shape).astype(dtype)
        assert_same(run(elu, x), np.where(x > 0, x, np.expm1(x)))


def test_loops_broadcasting_and_other_dtypes(run, rng):
    a, b = rng.integers(0, 99, (5, 1)), rng.integers(0, 99, 11)
    assert_same(run(gcd, a, b), np.gcd(a, b))
    assert_same(run(nb.vmap(lambda a: gcd(a, 12)), a), np.gcd(a, 12))
    assert_same(run(nb.elementwise(lambda x: x % 3 == 1), b), b % 3 == 1)
    assert_same(run(nb.elementwise(lambda x: 0.5 if x else 2.0), b > 50), np.float32(np.where(b > 50, 0.5, 2)))


def test_it_is_inlined_into_the_kernel_around_it(rng):
    arrays = rng.standard_normal((40, 30)), rng.standard_normal((30, 20))
    assert kernels(lambda x, w: elu(x @ w + 1).sum(-1), *arrays) == 1
    code = nb.xpr(lambda x: elu(x) + 1, arrays[0], stage="asm")
    assert [line for line in code.splitlines() if "call" in line and "function_" in line] == []


def test_derivatives(rng):
    check_gradient(elu, [rng.standard_normal(9)], rng)
    check_gradient(nb.grad(lambda x: elu(x).sum()), [rng.standard_normal(9)], rng)
    product = nb.elementwise(lambda x, y: x * y * y, derivative=(lambda x, y: y * y, lambda x, y: 2 * x * y))
    check_gradient(product, [rng.standard_normal((2, 1)), rng.standard_normal(3)], rng)


def test_functions_with_one_name_are_not_confused_and_a_second_process_compiles_no_kernel(tmp_path):
    source = "print([nb.elementwise(lambda x: x + k)(nb.ones(())).item() for k in (1, 2)], nb.stats().compiled)"
    assert [python(source, NABLA_LITE_CACHE_DIR=tmp_path) for _ in range(2)] == ["[2.0, 3.0] 2", "[2.0, 3.0] 0"]


def raises(x):
    if x < 0:
        raise ValueError("negative")
    return x


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nb.elementwise(raises)(1.0), "raises can raise"),
        (lambda: nb.elementwise(lambda x: open(x).read())(1.0), "cannot compile"),  # noqa: SIM115
        (lambda: nb.elementwise(lambda x: (x, x))(1.0), "one real number"),
        (lambda: nb.elementwise(lambda x: np.ones(int(x)).sum())(1.0), "inside a kernel"),
        (lambda: nb.grad(nb.elementwise(lambda x: x * x))(1.0), "derivative="),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(TypeError, match=message):
        mistake()


def test_the_function_never_sees_filler():
    """It would not end for the zeros in a vector's spare lanes, or past the edge of a concat."""
    source = """
    @nb.elementwise
    def steps(n):
        count = 0
        while n != 1:
            n, count = n // 2 if n % 2 == 0 else 3 * n + 1, count + 1
        return count
    x = nb.tensor([3, 6, 7] * 13)
    print(steps(x[:3]).tolist(), steps(x).sum().item(), nb.concat([x, steps(x), x]).sum().item())
    """
    assert python(source, timeout=60) == "[7, 8, 16] 403 819"
