"""`detect_anomaly`."""

import contextlib
import threading

import numpy as np
import pytest
from helpers import line_of, numpy_backend
from op_table import OPS

import nabla_lite as nb
from nabla_lite import nn


def two_faults(x):
    shifted = x - 2
    first = nb.log(shifted)
    return nb.sqrt(shifted) + first


def length(x):
    squares = (x * x).sum()
    return nb.sqrt(squares)


def in_a_scan(x):
    return nb.scan(lambda carry, row: (two_faults(row), None), x[0], x)[0]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("function", [two_faults, in_a_scan, nb.vmap(two_faults), nb.checkpoint(two_faults)])
def test_the_first_op_is_named_with_its_line(run, function, device):
    with pytest.raises(FloatingPointError, match=r"^log made a NaN in the forward pass") as caught, nb.detect_anomaly():
        run(lambda x: function(x.to(device)), np.array([3.0, 1.0]))
    assert f"{line_of(two_faults, 'nb.log')}\n    first = nb.log(shifted)\nIt computed log(-1.0)" in str(caught.value)


def backward_inside(x):
    length(x).backward()


@pytest.mark.parametrize(
    "differentiate", [backward_inside, nb.jit(backward_inside), nb.grad(length), lambda x: nb.jit(length)(x).backward()]
)
def test_a_backward_nan_names_the_forward_line_and_the_infinity(differentiate):
    with (
        pytest.raises(FloatingPointError, match=r"^the gradient of multiply .* backward") as caught,
        nb.detect_anomaly(),
    ):
        differentiate(nb.Tensor([0.0, 0.0]))
    nan, infinity = str(caught.value).split("The infinity came from")
    assert line_of(length, "x * x") in nan
    assert all(piece in infinity for piece in ("the gradient of sqrt", line_of(length, "nb.sqrt"), "1e-12"))


def test_a_warm_step_raises_and_changes_nothing():
    w = nb.Tensor([1.0])
    optimizer = nb.optim.SGD([w], lr=0.25)

    @nb.jit
    def step(x):
        optimizer.zero_grad()
        (w * nb.sqrt(x)).sum().backward()
        optimizer.step()

    for _ in range(5):
        step(nb.ones(1))
    with nb.detect_anomaly():
        step(nb.ones(1))
        with pytest.raises(FloatingPointError, match="sqrt"):
            step(nb.tensor([-1.0]))
    assert w.tolist() == [-0.5]
    step(nb.tensor([-1.0]))
    assert np.isnan(w.item())


def test_the_users_call_is_blamed_and_an_overflow_is_traced():
    class Root(nb.Op):
        def compute(self, x):
            return np.where(x < 0, np.nan, x)

    with pytest.raises(FloatingPointError, match=r"^Root made a NaN"), nb.detect_anomaly():
        Root()(nb.tensor([-1.0]))
    with pytest.raises(FloatingPointError, match=r"(?s)^softmax made.*from exp\(100.0\)"), nb.detect_anomaly():
        nb.softmax(nb.exp(nb.tensor([100.0, 0.0])))
    with pytest.raises(FloatingPointError, match=r"^sum made"), nb.detect_anomaly():
        nb.tensor([np.inf, -np.inf]).sum()


def test_a_nan_that_the_user_hides_still_counts_and_one_in_the_data_does_not():
    x = nb.tensor([-1.0, np.nan, 4.0])
    with nb.detect_anomaly():
        assert nb.where(x.isnan(), 0, x * 2).tolist() == [-2, 0, 8]
        with pytest.raises(FloatingPointError, match=r"sqrt\(-1.0\) for element \[0\]"):
            nb.where(x > 0, nb.sqrt(x), 0).realize()
        nb.ones(1)


def test_nans_that_the_library_discards_are_no_anomaly():
    q, layer = nb.randn(1, 1, 4, 4, requires_grad=True), nn.Linear(4, 4)
    hidden = nb.arange(4)[:, None] > nb.arange(4)
    with nb.detect_anomaly():
        optimizer = nb.optim.AdamW(layer.parameters())
        attended = nn.functional.scaled_dot_product_attention(q, q, q, attn_mask=hidden)
        (layer(attended).sum() + (q * 0).norm() + ((q * 0) ** 2).sum()).backward()
        optimizer.step()
    assert np.isfinite(q.grad.numpy()).all()


@pytest.mark.parametrize("op", [op for op in OPS if op.differentiable], ids=lambda op: op.name)
def test_no_op_raises_unless_a_nan_comes_out(op, rng):
    def results(arrays):
        leaves = [nb.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
        if (value := op.function(*leaves)).requires_grad:
            value.backward()
        return [x.numpy() for x in (value, *(leaf.grad for leaf in leaves if leaf.grad is not None))]

    given = op.arguments(rng, op.shapes[0], "float64")
    edges = [rng.choice([0.0, 1.0, -1.0], x.shape) if x.dtype.kind == "f" else x for x in given]
    for arrays in (given, edges):
        with numpy_backend():
            has_nan = any(np.isnan(x).any() for x in results(arrays))
        with pytest.raises(FloatingPointError) if has_nan else contextlib.nullcontext(), nb.detect_anomaly():
            results(arrays)


def test_it_holds_in_one_thread_and_ends_with_its_block():
    found = []
    with nb.detect_anomaly():
        (thread := threading.Thread(target=lambda: found.append(nb.log(nb.tensor(-1.0)).item()))).start()
        thread.join()
    assert np.isnan([*found, nb.log(nb.tensor(-1.0)).item()]).tolist() == [True, True]
    with pytest.raises(RuntimeError, match="outside the function"):
        nb.jit(nb.detect_anomaly()(nb.exp))(nb.ones(1))
