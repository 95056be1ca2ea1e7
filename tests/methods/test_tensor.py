"""Making tensors, their dtypes, and the spellings of their methods."""

import copy
import pickle

import numpy as np
import pytest
from helpers import assert_same

import nabla_lite as nb


@pytest.mark.parametrize(
    ("make", "dtype", "requires_grad"),
    [
        (lambda: nb.tensor([1.5]), "float32", False),
        (lambda: nb.tensor([1]), "int64", False),
        (lambda: nb.tensor([[True]]), "bool", False),
        (lambda: nb.tensor([1, 2.5]), "float32", False),
        (lambda: nb.tensor([]), "float32", False),
        (lambda: nb.tensor(np.ones(2)), "float64", False),
        (lambda: nb.tensor(np.float64(2)), "float64", False),
        (lambda: nb.tensor([np.ones(2)]), "float64", False),
        (lambda: nb.tensor(range(3)), "int64", False),
        (lambda: nb.tensor([1], requires_grad=True), "float32", True),
        (lambda: nb.tensor([nb.ones(2), nb.ones(2, requires_grad=True)]), "float32", False),
        (lambda: nb.Tensor((1, 2, 3)), "float32", True),
        (lambda: nb.Tensor(np.ones(2)), "float64", True),
        (lambda: nb.Tensor([1], dtype="int32"), "int32", False),
        (lambda: nb.Tensor([1], requires_grad=False), "int64", False),
        (lambda: nb.zeros(2, 3), "float32", False),
        (lambda: nb.ones((), dtype=np.uint8), "uint8", False),
        (lambda: nb.full((2,), 3), "int64", False),
        (lambda: nb.full_like(nb.ones(2), 3, requires_grad=True), "float32", True),
        (lambda: nb.ones_like(np.ones(2, "int8")), "int8", False),
    ],
)
def test_defaults(make, dtype, requires_grad):
    made = make()
    assert (made.dtype, made.numpy().dtype, made.requires_grad) == (dtype, dtype, requires_grad)


@pytest.mark.parametrize("bounds", [(5,), (0,), (-3,), (2, 9), (9, 2, -3), (0, 1, 0.1), (2.5,), (1, -1, -0.25)])
def test_arange(bounds):
    expected = np.arange(*bounds)
    assert_same(nb.arange(*bounds), expected.astype("float32") if expected.dtype.kind == "f" else expected)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("float32", 2.5, "float32"),
        ("float16", 2.5, "float16"),
        ("int8", 2, "int8"),
        ("int64", 0.5, "float32"),
        ("bool", 2, "int64"),
        ("bool", True, "bool"),
        ("int64", np.ones(1, "float16"), "float16"),
        ("float32", np.ones(1, "float64"), "float64"),
        ("float32", np.float64(1), "float64"),
        ("int8", np.ones(1, "uint8"), "int16"),
    ],
)
def test_promotion(run, left, right, result):
    for product in run(lambda x: (x * right, right * x), np.ones(1, left)):
        assert isinstance(product, nb.Tensor)
        assert product.numpy().dtype == result


def test_a_python_float_keeps_its_digits_until_it_meets_a_tensor():
    x = nb.ones((), dtype="float64")
    assert (x * 0.1).item() == nb.jit(lambda x: x * 0.1)(x).item() == nb.jit(nb.multiply)(x, 0.1).item() == 0.1
    assert nb.tensor([0.1], dtype="float64").item() == 0.1
    assert nb.jit(lambda x, beta: x * (1 - beta))(nb.ones(()), 0.999999999).item() == np.float32(1 - 0.999999999)


def awkward_arrays():
    base = np.arange(12, dtype=np.float32).reshape(3, 4)
    frozen = base.copy()
    frozen.flags.writeable = False
    unaligned = np.zeros(49, np.uint8)[1:].view(np.float32).reshape(3, 4)
    unaligned[:] = base
    repeated = np.broadcast_to(base[0], (3, 4))
    return [base[:, ::2], base[::-1], np.asfortranarray(base), frozen, unaligned, base.astype(">f4"), repeated]


@pytest.mark.parametrize("array", awkward_arrays())
def test_arrays_of_any_layout(array):
    one, expected = nb.ones(()), (array + 1).astype(np.float32)
    for result in (one + array, array + one, nb.from_numpy(array) + 1, nb.jit(lambda x: x + 1)(array)):
        assert_same(result, expected)


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: nb.tensor(np.array([1], "m8[s]")), TypeError, "timedelta64"),
        (lambda: nb.tensor(np.array(["a"])), TypeError, "str"),
        (lambda: nb.tensor(None), TypeError, "NoneType"),
        (lambda: nb.zeros(2, dtype="float8_e5m2"), TypeError, "float8_e5m2"),
        (lambda: nb.tensor([[1], [1, 2]]), ValueError, "inhomogeneous"),
        (lambda: nb.tensor([1], dtype="int32", requires_grad=True), TypeError, "int32"),
        (lambda: nb.zeros(2, -1), ValueError, r"zeros: shape \(2, -1\)"),
        (lambda: nb.zeros(2.5), TypeError, "zeros: .* integers"),
        (lambda: nb.zeros((1,) * 65), ValueError, "64 axes"),
        (lambda: nb.zeros(2**50).realize(), MemoryError, "allocate"),
        (lambda: nb.ones(2, dtype="uint8") + 300, OverflowError, "300"),
        (lambda: nb.ones(2, dtype="int32") ** -1, ValueError, "pow: .*int32"),
        (lambda: nb.ones(2, 3).sum((0, -2)), ValueError, r"sum: .*\(2, 3\) twice"),
        (lambda: nb.ones(2).sum(0, dim=0), TypeError, "two of its names"),
        (lambda: nb.ones(2).sum(axsi=0), TypeError, "axsi"),
        (lambda: nb.ones(2).item(), ValueError, r"shape \(2,\)"),
        (lambda: bool(nb.ones(2)), ValueError, r"shape \(2,\)"),
        (lambda: nb.ones(2)[0.5], IndexError, "0.5"),
        (lambda: nb.ones(2)[nb.ones(1)], IndexError, "float32"),
        (lambda: nb.ones(2)[nb.ones(3) > 0], IndexError, r"\(3,\).*\(2,\)"),
        (lambda: nb.concat([]), ValueError, "at least one"),
        (lambda: nb.ones(2).__iadd__(nb.ones(3, 2)), ValueError, r"add: .*\(3, 2\).*\(2,\)"),
        (lambda: nb.arange(2).__imul__(0.5), TypeError, "multiply: .*float32.*int64"),
        (lambda: nb.ones(2).__setitem__(0, [1, 2]), ValueError, r"\(2,\) does not broadcast to \(\)"),
    ],
)
def test_mistakes(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake()


def test_spellings():
    x = nb.ones(2, 3, 4)
    assert x.sum(axis=1, keepdims=True).shape == x.sum(dim=1, keepdim=True).shape == (2, 1, 4)
    assert x.mean(axes=[1], keep_dims=True).shape == (2, 1, 4)
    assert x.reshape(6, -1).shape == x.reshape((6, 4)).shape == (6, 4)
    assert x.transpose().shape == x.T.shape == x.permute(2, 1, 0).shape == (4, 3, 2)
    assert x.transpose(0, 1).shape == x.transpose((0, 1)).shape == x.transpose((1, 0, 2)).shape == (3, 2, 4)
    assert (x[0].transpose(0, 1).shape, x[0].transpose((0, 1)).shape) == ((4, 3), (3, 4))
    assert nb.concat([x, x], dim=1).shape == (2, 6, 4)


def test_python_protocols():
    x = nb.Tensor([1.5, 2.5], name="x")
    assert str(x) == repr(x) == "Tensor([1.5, 2.5], dtype=float32, requires_grad=True)"
    assert (f"{x.sum():.3f}", float(x[0]), int(x[1]), len(x), [y.item() for y in x]) == ("4.000", 1.5, 2, 2, [1.5, 2.5])
    assert "abc"[nb.tensor(1)] == "b"
    assert len({x, x, x.clone()}) == 2
    assert x not in [None, "x"]
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        twin.sum().backward()
        assert (twin.tolist(), twin.name, twin.grad.tolist(), x.grad) == ([1.5, 2.5], "x", [1, 1], None)


def test_forty_axes(run, rng):
    x = rng.standard_normal((2, 1, 1, 1) * 10).astype(np.float32)
    assert_same(
        run(lambda x: (x.T * 2).sum((3, 39)) + x[0, ..., 1, :, :, :].max(), x),
        (x.T * 2).sum((3, 39)) + x[0, ..., 1, :, :, :].max(),
        terms=4,
    )


def test_assignment_through_a_mask(run):
    def clamped(x):
        x[x < 0] = 0
        return x

    assert run(clamped, [-1.0, 2.0]).tolist() == [0, 2]


def test_lengths_are_not_taken_for_data_and_requires_grad():
    for lengths in ((2, 3), (2, 1)):
        with pytest.raises(TypeError, match=r"nb\.empty"):
            nb.Tensor(*lengths)
