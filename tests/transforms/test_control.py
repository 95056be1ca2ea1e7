"""`scan`, `cond` and `while_loop`. Their derivatives and batching are in `test_transforms.py`."""

import numpy as np
import pytest
from helpers import assert_same, counting

import nabla_lite as nb

LEAF = nb.Tensor(1.0)


@pytest.mark.parametrize("length", [0, 1, 2, 7])
def test_scan_over_nests(run, length):
    def running(xs):
        def step(carry, x):
            return {"total": carry["total"] + x, "pair": carry["pair"][::-1]}, (carry["total"], None, x, nb.ones(2))

        return nb.scan(step, {"total": 0, "pair": (nb.zeros(2), nb.ones(2))}, xs)

    xs = np.arange(1.0, length + 1)
    carry, (before, nothing, same, ones) = run(running, xs)
    assert_same(carry["total"], xs.sum())
    assert_same(before, xs.cumsum() - xs)
    assert (nothing, same.tolist(), ones.shape) == (None, xs.tolist(), (length, 2))
    assert [x.tolist() for x in carry["pair"]] == [[length % 2] * 2, [1 - length % 2] * 2]


def test_a_long_scan_is_the_same_program_as_a_short_one():
    def decay(rate, steps):
        return nb.scan(lambda x, _: (x - 1e-4 * rate * x, None), nb.ones(3, dtype="float64"), length=steps)[0].sum()

    slope = nb.jit(nb.value_and_grad(decay))
    slope(np.float64(1), 10)
    with counting() as grown:
        value, derivative = slope(np.float64(1), 10_000)
    assert grown["compiled"] == 0
    assert_same(value, 3 * 0.9999**10_000, slack=1000)
    assert_same(derivative, -3 * 0.9999**9999, slack=1000)
    assert nb.xpr(slope, np.float64(1), 10, stage="optimized").count("= scan(") == 2


def test_without_jit_a_scan_runs_once_for_all_its_results_and_reuses_its_program():
    for round, rate in enumerate([0.5, 0.25]):
        with counting() as grown:
            last, every = nb.scan(lambda x, _, rate=rate: (x * rate, x), nb.tensor(8.0), length=3)
            assert last.item() == 8 * rate**3
        assert not round or grown["compiled"] == 0
        with counting() as grown:
            assert every.tolist() == [8, 8 * rate, 8 * rate**2]
        assert grown["launched"] == 0


def test_large_steps_use_threads_and_split_sums(run, rng):
    w, xs = rng.standard_normal((300, 300)) / 17, rng.standard_normal((3, 200, 300))
    hidden = np.zeros((200, 300))
    got, _ = run(lambda h, xs: nb.scan(lambda h, x: (nb.tanh(h @ w + x - x.mean()), None), h, xs), hidden, xs)
    for x in xs:
        hidden = np.tanh(hidden @ w + x - x.mean())
    assert_same(got, hidden, slack=10, terms=1)


def test_outside_tensors_can_be_updated(run):
    def counted(x):
        calls, total = nb.zeros((), dtype="int64"), nb.zeros(())

        def add(amount):
            calls.data += 1
            total.__iadd__(amount)
            return amount

        nb.scan(lambda carry, y: (carry, nb.cond(y > 1, add, lambda y: y, y)), None, x)
        nb.while_loop(lambda n: n < 2, lambda n: n + add(nb.ones(())), 0.0)
        return calls, total

    assert [value.item() for value in run(counted, [1.0, 2.0, 3.0])] == [4, 7]


def test_only_the_chosen_branch_runs(run):
    def guarded(x, i):
        return nb.cond(i < len(x), lambda: x[i], lambda: nb.full((), -1.0))

    assert [run(guarded, [5.0, 6.0], i).item() for i in (1, 9)] == [6, -1]
    assert run(nb.vmap(guarded, (None, 0)), [5.0, 6.0], [1, 9]).tolist() == [6, -1]
    slope = nb.grad(lambda x: nb.cond(x > 0, nb.sqrt, lambda x: x * 2, x))
    assert [run(slope, x).item() for x in (4.0, -1.0)] == [0.25, 2]
    mapped = nb.vmap(lambda x: nb.cond(x > 0, nb.sqrt, lambda x: x * 2, x))
    assert run(nb.grad(lambda x: mapped(x).sum()), [4.0, -1.0]).tolist() == [0.25, 2]


def test_a_bad_index_in_a_loop_raises(run):
    with pytest.raises(IndexError, match="index 3"):
        run(lambda x: nb.scan(lambda i, _: (i + 1, x[i]), 0, length=5)[1], [1.0, 2.0, 3.0]).realize()


def collatz_steps(start):
    def step(state):
        n, steps = state
        return nb.where(n % 2 == 0, n // 2, 3 * n + 1), steps + 1

    return nb.while_loop(lambda state: state[0] != 1, step, (start, 0))[1]


def newton_root(x):
    return nb.while_loop(lambda y: abs(y * y - x) > 1e-13, lambda y: (y + x / y) / 2, x)


def test_while_loop(run):
    assert [run(collatz_steps, n).item() for n in (1, 6, 27)] == [0, 8, 111]
    assert run(nb.vmap(collatz_steps), [1, 6, 27]).tolist() == [0, 8, 111]
    x = np.array([2.0, 9.0])
    assert_same(run(nb.vmap(nb.jacfwd(nb.jacfwd(newton_root))), x), -0.25 * x**-1.5, slack=1e4)


def test_show_graph_prints_the_body():
    text = nb.xpr(lambda xs: nb.scan(lambda c, x: (c + nb.exp(x), c), 0.0, xs), nb.ones(5), stage="kernels")
    assert all(piece in text for piece in ("scan, 5 steps:", "  | kernel 2:", "exp, add -> f32[]"))


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: nb.scan(lambda c, x: (c, x), 0.0), ValueError, "one length"),
        (lambda: nb.scan(lambda c, x: (c, x), 0.0, (nb.ones(2), nb.ones(3))), ValueError, r"\(2,\).*\(3,\)"),
        (lambda: nb.scan(lambda c, x: c, 0.0, nb.ones(2)), TypeError, "pair"),
        (lambda: nb.scan(lambda c, x: (c + x, None), 0.0, nb.ones(2, 3)), TypeError, r"float32\(\) and float32\(3,\)"),
        (lambda: nb.scan(lambda c, x: (c, LEAF.backward()), 0.0, length=1), RuntimeError, "nb.grad"),
        (lambda: nb.cond(nb.ones(2) > 0, abs, abs, 1.0), TypeError, r"\(2,\).*nb.where"),
        (lambda: nb.cond(True, lambda: nb.ones(2), lambda: nb.ones(3)), TypeError, r"\(2,\) and float32\(3,\)"),
        (lambda: nb.while_loop(lambda x: x < nb.rand(), abs, 1.0), RuntimeError, "random numbers"),
        (lambda: nb.grad(newton_root)(2.0), TypeError, "nb.scan"),
    ],
)
def test_mistakes(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake()


def test_carries_that_do_not_matter_make_no_nan(run):
    def with_a_diagnostic(carry, v):
        y = carry[0] * v
        return (y, nb.sqrt((y - carry[0]) ** 2)), None

    def with_a_constant(x):
        def step(carry):
            return carry[0] + nb.sqrt(carry[1]), carry[1], carry[2] + 1

        scanned = nb.scan(lambda carry, _: (step(carry), None), (x, 0.0, 0), length=2)[0]
        return nb.while_loop(lambda carry: carry[2] < 2, step, (scanned[0], 0.0, 0))[0]

    assert run(nb.grad(lambda x: nb.scan(with_a_diagnostic, (x, 0.0), nb.tensor([2.0, 1.0]))[0][0]), 1.0).item() == 2
    assert run(nb.jacfwd(with_a_constant), 1.0).item() == 1


def test_python_numbers_and_the_order_of_keys_in_a_carry(run):
    def step(carry, x):
        return {"b": carry["b"] + x, "a": carry["b"]}, None

    carry, _ = run(lambda xs: nb.scan(step, {"a": 0.1, "b": 0.1}, xs), np.ones(1))
    assert (carry["a"].item(), carry["b"].item()) == (0.1, 1.1)
    assert run(lambda xs: nb.scan(lambda c, x: (x, c), 0, xs)[1], np.int32([4, 5])).dtype == np.int32
    assert run(lambda x: nb.cond(x > 0, nb.multiply, nb.add, x, 0.1), np.float64(1)).item() == 0.1


REGIONS = {
    "checkpoint": lambda f, x: nb.checkpoint(f)(x),
    "cond": lambda f, x: nb.cond(x > 0, f, lambda x: x, x),
    "scan": lambda f, x: nb.scan(lambda x, _: (f(x), None), x, length=1)[0],
}


@pytest.mark.parametrize("region", REGIONS.values(), ids=REGIONS)
@pytest.mark.parametrize("wrap", [lambda function: function, nb.jit], ids=["plain", "jit"])
def test_updates_inside_a_region_keep_their_history_or_lack_of_it(region, wrap):
    w, mean, calls = nb.Tensor(2.0), nb.zeros(()), nb.zeros(())

    def block(x):
        with nb.no_grad():
            w.copy_(nb.clip(w, -1, 1))
            mean.add_(x * w)
        calls.add_(1)
        return x * w + mean * calls

    step = wrap(lambda x: region(block, x).backward())
    for _ in range(3):
        step(nb.tensor(3.0))
    assert [tensor.item() for tensor in (w, w.grad, mean, calls)] == [1, 9, 9, 3]
    assert (w.is_leaf(), mean.requires_grad, calls.requires_grad) == (True, False, False)


def test_no_update_inside_a_region_is_lost():
    total = nb.zeros(3)
    assert nb.checkpoint(lambda x: (x.add_(1), "note"))(total)[1] == "note"
    nb.cond(True, lambda x: x.add_(1), lambda x: x, total)
    tail = total[1:]
    with pytest.raises(RuntimeError, match="take the slice inside"):
        nb.checkpoint(lambda: tail.add_(1) + total[0])()
    with pytest.raises(RuntimeError, match=r"nb\.grad"):
        nb.vmap(lambda x: x.backward())(nb.Tensor([1.0]))
    assert total.tolist() == [2, 2, 2]


def test_a_lane_that_has_finished_has_no_index_checked(run):
    def total_from(x, start):
        return nb.while_loop(lambda c: c[0] < len(x), lambda c: (c[0] + 1, c[1] + x[c[0]]), (start, 0.0))[1]

    assert run(nb.vmap(total_from, (None, 0)), [1.0, 2.0, 3.0], [0, 2]).tolist() == [6, 3]
    with pytest.raises(IndexError, match="index -4"):
        run(nb.vmap(total_from, (None, 0)), [1.0, 2.0, 3.0], [-4, 2]).realize()


@pytest.mark.parametrize(
    "region",
    [
        lambda look_up: nb.scan(lambda carry, _: (carry, look_up()), 0, length=2),
        lambda look_up: nb.checkpoint(look_up)(),
        lambda look_up: nb.cond(True, lambda: (look_up(), None)[1], lambda: None),
        lambda look_up: nb.while_loop(lambda n: n + look_up() < 0, lambda n: n, 0.0),
    ],
)
def test_a_bad_index_raises_even_if_the_regions_results_are_unused(region):
    function = nb.jit(lambda index: (region(lambda: nb.ones(3)[index]), index)[1])
    assert function(nb.tensor(2)).item() == 2
    with pytest.raises(IndexError, match="index 3"):
        function(nb.tensor(3))
