"""Under `vmap`, a lane that a branch or a loop has switched off stays off, however deep the code that it skips."""

import faulthandler

import numpy as np
import pytest
from helpers import assert_same, kernels

import nabla_lite as nb

TABLE = np.arange(10)


@pytest.fixture(autouse=True)
def _no_hang():
    faulthandler.dump_traceback_later(120, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


def halve(n):
    """Never ends for 0."""
    return nb.while_loop(lambda n: n != 1, lambda n: n // 2, n)


@nb.elementwise
def halve_in_numba(n):
    while n != 1:
        n //= 2
    return n


class Strict(nb.Op):
    def compute(self, n):
        assert n > 0
        return np.ones_like(n)

    def result_type(self, n):
        return n.shape, n.dtype


# Each gives 1 for a positive number below 10, and hangs or fails for 0.
TRAPS = {
    "a loop": halve,
    "a loop in a scan": lambda n: nb.scan(lambda n, _: (halve(n), None), n, length=2)[0],
    "a loop in a branch": lambda n: nb.cond(n < 100, halve, nb.ones_like, n),
    "a loop in a branch that all lanes take": lambda n: nb.cond(nb.tensor(True), halve, nb.ones_like, n),
    "a loop in a loop": lambda n: nb.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, halve(s[1])), (0, n))[1],
    "a loop in a test": lambda n: nb.while_loop(lambda m: halve(n) > m, lambda m: m + 1, 0),
    "a loop in a checkpoint": nb.checkpoint(halve),
    "a loop under another vmap": lambda n: nb.vmap(halve)(nb.stack([n, n]))[0],
    "an index in a scan": lambda n: nb.scan(lambda m, _: (nb.take(TABLE, 10 - n) * 0 + 1, None), n, length=2)[0],
    "a user's op": Strict(),
    "a scalar function": halve_in_numba,
}
GUARDS = {
    "cond": lambda trap: lambda n: nb.cond(n > 0, trap, lambda n: n, n),
    "the other side": lambda trap: lambda n: nb.cond(n <= 0, lambda n: n, trap, n),
    "while": lambda trap: lambda n: nb.while_loop(lambda n: n > 1, trap, n),
}


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("trap", TRAPS)
def test_a_lane_that_is_off_runs_nothing_of_its_own(trap, guard):
    function = nb.jit(nb.vmap(GUARDS[guard](TRAPS[trap])))
    for numbers in ([8, 0, 5], [0, 0, 3], [0, 0, 0]):
        assert function(nb.tensor(numbers)).tolist() == [min(n, 1) for n in numbers]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_two_vmaps_and_no_lanes(device):
    function = nb.vmap(GUARDS["cond"](halve))
    assert nb.vmap(function)(nb.tensor([[8, 0], [0, 0]], device=device)).tolist() == [[1, 0], [0, 0]]
    assert function(nb.zeros(0, dtype="int64", device=device)).tolist() == []


def test_a_bad_index_in_a_lane_that_is_on_still_raises():
    with pytest.raises(IndexError, match="-11"):
        nb.vmap(GUARDS["cond"](TRAPS["an index in a scan"]))(nb.tensor([0, 3, 21])).tolist()


def newton_root(x):
    """Never ends for a negative number."""
    return nb.while_loop(lambda r: abs(r * r - x) > 1e-12, lambda r: (r + x / r) / 2, x + 1.5)


def test_derivatives_through_a_guarded_loop(run):
    @nb.custom_vjp
    def root(x):
        return newton_root(x)

    root.defvjp(lambda x: (newton_root(x), x), lambda x, g: (g / (2 * newton_root(x)),))
    x, slopes = np.array([4.0, -3.0, 16.0]), np.array([0.25, -1, 0.125])
    plain, ruled = (nb.vmap(lambda x, f=f: nb.cond(x > 0, f, nb.negative, x)) for f in (newton_root, root))
    assert_same(run(lambda x: nb.jvp(plain, (x,), (nb.ones_like(x),))[1], x), slopes, slack=1000)
    assert_same(run(nb.grad(lambda x: ruled(x).sum()), x), slopes, slack=1000)


def test_a_plain_branch_still_fuses():
    assert kernels(nb.vmap(lambda x: nb.cond(x > 0, nb.sqrt, nb.exp, x)), np.linspace(-1, 1, 50)) == 1
