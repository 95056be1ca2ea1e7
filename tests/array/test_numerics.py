"""Right answers at the edges. Each is a kind of fault that tensor compilers have had."""

import math

import numpy as np
import pytest
from helpers import counting, softmax
from numpy.testing import assert_allclose, assert_array_equal

import nabla_lite as nb

NAN, INF = math.nan, math.inf


def gradient(run, function, values):
    return run(nb.grad(lambda x: function(x).sum()), values).tolist()


def test_rewrites_keep_nan_inf_and_negative_zero(run):
    assert math.isnan(run(lambda x: x * 0, NAN))
    assert math.isnan(run(lambda x: x - x, INF))
    assert math.isnan(run(lambda x: x / x, 0.0))
    assert run(lambda x: 1 / (x + 0.0), -0.0).item() == INF
    assert run(lambda x: 1 / (x + nb.zeros(())), -0.0).item() == INF
    assert run(lambda x: 1 / (x - -0.0), -0.0).item() == INF
    assert run(lambda x: 1 / (0.0 - x), 0.0).item() == INF
    assert run(lambda x: 1 / -x, 0.0).item() == -INF


def test_nothing_assumes_that_numbers_are_finite(run):
    assert run(nb.isnan, [NAN, 1]).tolist() == [True, False]
    assert run(lambda x: x == x, [NAN, 1]).tolist() == [False, True]
    assert run(lambda x: (x < 1) | (x >= 1), [NAN, 1]).tolist() == [False, True]
    for function in (nb.maximum, nb.minimum):
        assert_array_equal(run(function, [NAN, 1, NAN], [1, NAN, NAN]), [NAN] * 3)
    assert math.isnan(run(lambda x: nb.maximum(x, 0), NAN))


def test_one_value_rounds_one_way(run):
    assert run(lambda x: softmax(x * 1e14), [1.1, 2.3]).tolist() == [0, 1]
    assert run(lambda x: x * 1.7e9 - x.max() * 1.7e9, [2.3] * 37).tolist() == [0] * 37
    assert run(lambda x: nb.erf(x) - nb.erf(nb.full((), 0.3)), 0.3).item() == 0


def test_math_out_of_the_usual_range(run):
    for function, values in [("exp", [-200, -100, 89]), ("log", [0, -1, 1e-42]), ("sin", [1e10]), ("tanh", [1e-6])]:
        x = np.float32(values)
        with np.errstate(all="ignore"):
            assert_allclose(run(getattr(nb, function), x), getattr(np, function)(x), rtol=4 * 2.0**-23)


@pytest.mark.parametrize(("shape", "axis"), [((2**25,), 0), ((2**25, 2), 0), ((2, 2**25), 1), ((2, 2**25, 2), 1)])
def test_long_float32_sums(run, shape, axis):
    assert np.all(run(lambda x: x.sum(axis), np.ones(shape, np.float32)).numpy() == 2**25)


def test_long_float32_products_of_matrices(run):
    assert run(lambda x: x @ x, np.ones(2**25, np.float32)).item() == 2**25
    assert run(lambda x: x @ x.T, np.ones((2, 2**25), np.float32)).tolist() == [[2**25] * 2] * 2


def test_variance_far_from_zero(run, rng):
    x = (1e4 + rng.standard_normal(1_000_003)).astype(np.float32)
    assert_allclose(run(lambda x: ((x - x.mean()) ** 2).mean(), x), x.astype(np.float64).var(), rtol=1e-6)


def test_nan_and_ties_in_reductions(run):
    assert run(nb.argmax, [3, NAN, 1, 5]).item() == 1
    assert run(nb.argmin, [3, NAN, 1, NAN]).item() == 1
    assert run(nb.argmax, [1, 5, 5]).item() == 1
    assert run(nb.argmax, [-INF, -INF]).item() == 0
    assert gradient(run, nb.max, [5.0, 5.0]) == [0.5, 0.5]
    assert gradient(run, lambda x: nb.maximum(x[0], x[1]), [5.0, 5.0]) == [0.5, 0.5]


@pytest.mark.parametrize("length", [5, 100, 100_003])
def test_a_nan_anywhere_reaches_the_maximum(run, length):
    for position in (0, length // 2, length - 1):
        x = np.arange(length, dtype=np.float32)
        x[position] = NAN
        high, low, where = run(lambda x: (x.max(), x.min(), x.argmax()), x)
        assert_array_equal([high.item(), low.item(), where.item()], [NAN, NAN, position])


def test_a_fully_masked_row(run):
    assert run(lambda x: nb.log(nb.exp(x).sum()), [-INF, -INF]).item() == -INF
    assert run(softmax, [-INF, 0.0]).tolist() == [0, 1]


def test_a_smooth_function_built_from_kinks(run):
    assert gradient(run, lambda x: nb.maximum(x, 0) + nb.log(1 + nb.exp(-abs(x))), [0.0]) == [0.5]
    assert gradient(run, lambda x: 0.5 + 0.5 * nb.tanh(x / 2), [-100.0]) == [0]


def test_zeros_in_gradients(run):
    for exponent in (2, 0, 2.0, 0.0, 7):
        assert gradient(run, lambda x, exponent=exponent: x**exponent, [0.0]) == [0]
    assert gradient(run, lambda x: x**1, [0.0]) == [1]
    assert gradient(run, lambda x: 0.0**x, [0.0, 2.0]) == [0, 0]
    assert gradient(run, abs, [0.0]) == [0]
    assert gradient(run, nb.grad(lambda x: (x**2).sum()), [0.0]) == [2]
    assert gradient(run, nb.grad(lambda x: (x**1).sum()), [0.0]) == [0]


def test_repeated_indices(run):
    assert gradient(run, lambda x: x[[0, 0]], [1.0, 1.0]) == [2, 0]
    assert gradient(run, lambda x: x[nb.zeros(100_000, dtype="int64")], [1.0, 1.0]) == [100_000, 0]


@pytest.mark.parametrize("bad", [2, -3, 2**40, -(2**63), np.uint64(2**64 - 1), np.int8(-128)])
def test_a_bad_index(run, bad):
    indices = np.array([0, bad], type(bad))
    with pytest.raises(IndexError, match="axis 0 with size 2"):
        run(lambda x, i: x[i], [1.0, 2.0], indices)
    with pytest.raises(IndexError, match="axis 0 with size 2"):
        run(lambda x, i: x[i * 1][0], [1.0, 2.0], indices).item()


def test_a_bad_label_updates_no_state():
    w, steps = nb.ones((4, 10), requires_grad=True), nb.zeros(())

    @nb.jit
    def step(labels):
        steps.data += 1
        softmax(w)[nb.arange(4), labels].sum().backward()
        w.data -= w.grad

    with pytest.raises(IndexError, match="index 10 is out of bounds for axis 1 with size 10") as caught:
        step(np.array([0, 1, 10, 3]))
    assert __file__ in caught.value.__notes__[0]
    assert (steps.item(), w.grad, w.min().item()) == (0, None, 1)
    step(np.array([0, 1, 9, 3]))
    assert steps.item() == 1


def test_an_unused_bad_index_still_raises_under_jit():
    with pytest.raises(IndexError):
        nb.jit(lambda x, i: (x[i], x + 1)[1])(nb.ones(2), nb.tensor([2]))


def test_padding_does_not_move_across_an_op(run):
    def padded(x):
        y = nb.zeros(3)
        y[1:2] = nb.exp(x)
        return y

    assert run(padded, [0.0]).tolist() == [0, 1, 0]
    assert run(lambda x: nb.exp(nb.concat([nb.zeros(1), nb.log(x)])), [0.0]).tolist() == [1, 0]


def test_integer_traps(run):
    assert run(nb.floor_divide, 1, -2).item() == -1
    assert run(nb.floor_divide, np.int32(-(2**31)), np.int32(-1)).item() == -(2**31)
    assert run(nb.remainder, -(2**63), -1).item() == 0
    assert run(nb.remainder, [15, -8], [4, 0]).tolist() == [3, 0]
    assert run(lambda x: x // 0, [15, -8]).tolist() == [0, 0]
    assert run(nb.pow, [2, 1, -1, -1, 0], [-1, -5, -3, -2, -1]).tolist() == [0, 1, -1, 1, 0]


def test_integers_compare_by_their_true_values(run):
    assert run(lambda x: (x < 300) & (x > -1) & (x != 256), np.uint8([0, 255])).tolist() == [True, True]
    big = np.uint64([2**63, 2**64 - 1, 2**62 + 1])
    assert run(nb.greater, big, np.int64([2**63 - 1, -1, 2**62])).tolist() == [True] * 3


def test_fusion_keeps_every_wrap_and_rounding(run):
    assert run(lambda x: (x + x).astype("int16"), np.uint8(128)).item() == 0
    assert run(lambda x: x.astype("float32").astype("float64"), np.float64(0.1)).item() == float(np.float32(0.1))
    assert run(lambda x: (x + 1) - x, np.float16(2048)).item() == 0
    assert run(lambda x: x.astype("int32").astype("float32"), -2.7).item() == -2


def test_empty_and_zero_dimensional(run):
    assert run(nb.matmul, np.ones((10, 0)), np.ones(0)).tolist() == [0] * 10
    assert run(lambda x: x.sum() + x.max() + x.argmax(), 2.0).item() == 4
    with pytest.raises(ValueError, match="no elements"):
        run(nb.max, np.ones(0))


def test_more_than_two_to_the_31_elements():
    array = np.zeros(2**31 + 77, np.uint8)  # pages that are never written cost nothing
    array[[5, 2**31 - 1, 2**31 + 70]] = 1, 2, 200
    total, position = nb.jit(lambda x: (x.sum(), x.argmax()))(array)
    assert (total.item(), position.item()) == (203, 2**31 + 70)
    x = nb.from_numpy(array)
    assert (x[2**31 + 70].item(), x[[-7]].item()) == (200, 200)
    assert nb.ones(2**31 + 77, dtype="uint8").sum().item() == 2**31 + 77


def test_aliasing(run):
    x = nb.arange(4).realize()
    y = nb.jit(lambda x: x * 1)(x)
    y += 1
    nb.jit(lambda x: x * 1)(x).numpy()[:] = 9
    assert x.tolist() == [0, 1, 2, 3]

    def shifted(x):
        x[1:] = x[:-1]
        return x

    assert run(shifted, [0, 1, 2, 3]).tolist() == [0, 0, 1, 2]


def test_cache_keys_tell_apart_what_differs(run):
    scaled = nb.jit(lambda x, s: x * s, static_argnums=1)
    assert [scaled(nb.tensor(True), s).dtype.name for s in (1, True, 1.0)] == ["int64", "bool", "float32"]
    assert [(1 / scaled(nb.tensor(1.0), s)).item() for s in (0.0, -0.0)] == [INF, -INF]
    assert run(lambda x: nb.stack([1 / (x * 0.0), 1 / (x * -0.0)]), 1.0).tolist() == [INF, -INF]
    assert [run(f, 5.0, 3.0).item() for f in (lambda a, b: a - b, lambda a, b: b - a)] == [2, -2]
    x, y = nb.tensor(5.0), nb.tensor(3.0)
    for f in (nb.subtract, nb.jit(nb.subtract)):
        assert [f(x, x).item(), f(x, y).item(), f(y, y).item()] == [0, 2, 0]


@pytest.mark.long
def test_a_chain_of_100_000_ops(run):
    def chain(x):
        for _ in range(100_000):
            x = x + 1
        return x

    with counting() as grown:
        value, slope = run(nb.value_and_grad(chain), 0.0)
        assert (value.item(), slope.item()) == (100_000, 1)
    assert grown["compiled"] < 10


@pytest.mark.long
def test_a_stack_of_6000_tensors(monkeypatch):
    monkeypatch.setenv("NABLA_LITE_VERIFY", "0")  # which would generate each of 24,000 equal kernels again
    for wrap in (nb.jit, lambda function: function):
        parts = [nb.tensor([n, 1.0]) for n in range(6000)]
        with counting() as grown:
            value, slopes = wrap(nb.value_and_grad(lambda parts: (nb.stack(parts) ** 2).mean()))(parts)
            assert_allclose(nb.stack(slopes)[:, 0], np.arange(6000) / 6000, rtol=1e-6)
        assert_allclose(value, (np.arange(6000.0) ** 2).mean() / 2 + 0.5, rtol=1e-6)
        assert grown["compiled"] < 20


def test_a_graph_with_exponentially_many_paths(run):
    def entangled(a, b):
        for _ in range(50):
            a, b = a + b, a * b
        return a

    def with_backward(a, b):
        value = entangled(a.requires_grad_(), b)
        value.backward()
        return value, a.grad

    value, slope = run(with_backward, np.float64(0.1), np.float64(0.2))
    assert value.item() == entangled(0.1, 0.2)
    assert_allclose(slope, entangled(0.1 + 1e-20j, 0.2).imag / 1e-20, rtol=1e-12)


@pytest.mark.parametrize(("dtype", "length"), [("float16", 64), ("float32", 64), ("float32", 5000), ("float64", 400)])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_zero_among_factors_whose_product_overflows(run, dtype, length, device):
    x, only_the_first = np.arange(length).astype(dtype), [INF] + [0] * (length - 1)
    for function in (nb.prod, nb.cumulative_prod):
        assert not run(lambda x, f=function: f(x.to(device)), x).numpy().any()
        assert gradient(run, lambda x, f=function: f(x.to(device)), x) == only_the_first
    assert run(lambda x: x.reshape(2, -1).T.prod(0), np.tile(x, 2)).tolist() == [0, 0]


@pytest.mark.parametrize(("dtype", "large"), [("float32", 2.0**100), ("float64", 2.0**600)])
def test_factors_that_balance_each_other(run, dtype, large):
    x = np.tile(np.array([large, 1 / large], dtype), 100)
    assert run(nb.prod, x).item() == 1
    assert_array_equal(run(nb.cumulative_prod, x), np.cumprod(x))
    assert gradient(run, nb.prod, x) == (1 / x).tolist()


def test_a_real_infinity_and_a_zero_give_nan(run):
    x = np.array([[-2, 0, 3, INF, 1], [2, -INF, 3, 1, 1], [0, NAN, 1, 1, 1]], "f")
    with np.errstate(invalid="ignore"):
        assert_array_equal(run(lambda x: nb.prod(x, 1), x), x.prod(1))
        assert_array_equal(run(lambda x: nb.cumulative_prod(x, axis=1), x), x.cumprod(1))


@pytest.mark.parametrize("value", [101325.3, -0.1, 1e12, 3e30])
@pytest.mark.parametrize("width", [7, 1001, 50_001])
def test_a_constant_row_has_no_spread(run, value, width):
    f = nb.nn.functional

    def spreads(x):
        norms = f.layer_norm(x, width), f.group_norm(x, 1), f.batch_norm(x.T, None, None, training=True)
        return *norms, *(x.var(1), x.std(1)) * (value < 1e30)

    for result in run(spreads, np.full((2, width), value, "f")):
        assert not result.numpy().any()


def test_a_small_spread_about_a_large_mean(run, rng):
    x = (101325.3 + 0.05 * rng.standard_normal((3, 1001))).astype("f")
    exact = x.astype("d") - x.astype("d").mean(1, keepdims=True)
    assert_allclose(run(lambda x: x.var(1), x), exact.var(1), rtol=1e-5)
    found = run(lambda x: nb.nn.functional.layer_norm(x, 1001), x)
    assert_allclose(found, exact / np.sqrt(exact.var(1, keepdims=True) + 1e-5), rtol=1e-4)


@pytest.mark.parametrize("pos_weight", [None, 3.0])
def test_a_confident_and_right_logit_keeps_its_loss(run, pos_weight):
    def loss(x):
        f = nb.nn.functional.binary_cross_entropy_with_logits
        return f(x, nb.tensor([0.0, 1, 0, 1, 0]), pos_weight=pos_weight, reduction="none")

    x, tail, weight = np.array([-20, 20, 20, -20, 0], "f"), math.exp(-20), pos_weight or 1
    assert_allclose(run(loss, x), [tail, weight * tail, 20, weight * 20, math.log(2)], rtol=1e-6)
    assert_allclose(gradient(run, loss, x), [tail, -weight * tail, 1, -weight, 0.5], rtol=1e-6)


def test_the_slope_of_expm1_far_below_zero(run):
    assert_allclose(gradient(run, nb.expm1, np.float32([-20])), [math.exp(-20)], rtol=1e-6)
