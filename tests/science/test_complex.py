"""Complex numbers, against NumPy's values and PyTorch's convention for gradients."""

import pickle

import numpy as np
import pytest
from helpers import NUMPY, assert_close, assert_same, check_derivatives, kernels, normal, numpy_backend

import nabla_lite as nb

FUNCTIONS = [
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("asin", "acos", "atan", "asinh", "acosh", "atanh"),
]
DTYPES = ["complex64", "complex128"]


def grid(values, dtype):
    real, imag = np.meshgrid(values, values)
    return np.stack([real, imag], -1).astype(np.finfo(dtype).dtype).view(dtype).ravel()


def exact(name, z):
    """NumPy's own log1p and expm1 lose digits near 0."""
    mpmath = pytest.importorskip("mpmath")
    function = (lambda z: mpmath.log(z, 2)) if name == "log2" else getattr(mpmath, name)
    with mpmath.workprec(400):
        return np.array([complex(function(mpmath.mpc(x))) for x in z.tolist()])


@pytest.mark.long
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_at_every_magnitude(name, dtype, rng):
    sizes = 10.0 ** rng.uniform(-30, 30, (2, 300)) * rng.choice([-1, 1], (2, 300))
    near_one = rng.choice([1, -1, 1j, -1j], 200) + normal(rng, "complex128", 200) * 10.0 ** rng.uniform(-6, 0, 200)
    z = np.concat([sizes[0] + 1j * sizes[1], near_one, 3 * normal(rng, "complex128", 300), [89 + 1.5j]]).astype(dtype)
    z = z[abs(z) < 1e4] if name[0] in "esct" and name != "sqrt" else z
    expected, limits = exact(name, z), np.finfo(dtype)
    fits = abs(expected) < limits.max
    error = abs(getattr(nb, name)(z).numpy()[fits] - expected[fits])
    assert np.max(error / (limits.eps * abs(expected[fits]) + limits.tiny)) < 5


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in ("expm1", "log1p")])
def test_cuts_zeros_infinities_and_nan(name):
    z = grid([0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, np.inf, -np.inf, np.nan], "complex128")
    with np.errstate(all="ignore"):
        got, expected = (x.view(float).reshape(-1, 2) for x in (getattr(nb, name)(z).numpy(), getattr(np, name)(z)))
    if name == "acosh":  # as corrected in C17, which not every NumPy follows
        expected[(z.real == 0) & np.isnan(z.imag), 1] = np.pi / 2
    np.testing.assert_allclose(abs(got), abs(expected), 1e-14, 1e-16)
    has_sign = np.isfinite(z)[:, None] & ~np.isnan(expected) | np.isfinite(expected) & (expected != 0)
    np.testing.assert_array_equal(np.signbit(got)[has_sign], np.signbit(expected)[has_sign])


def test_the_edges_of_magnitude(run):
    z = np.complex64(1e30 + 1e30j)
    assert_same(run(nb.abs, z), np.float32(2**0.5 * 1e30))
    assert_same(run(nb.divide, z, z), np.complex64(1))
    assert run(nb.sqrt, np.complex64(complex(-1, -0.0))).item() == -1j
    assert_close(run(nb.pow, np.complex64([0, 0, 2j]), np.complex64([0, 2, 1j])), np.complex64([1, 0, (2j) ** 1j]))
    assert_same(run(lambda z: z**5 + z**-2, np.complex64([1j, 1 + 1j])), np.complex64([1j - 1, -4 - 4.5j]))


ARRAY_FUNCTIONS = {
    "arithmetic": lambda xp, z, w: (z * w - z / w + 2j) * 1.5 - xp.conj(w) ** 2 + xp.real(z) * xp.imag(w),
    "parts": lambda xp, z, w: xp.abs(z) + xp.angle(w) + xp.sign(z) + xp.round(3 * w),
    "tests": lambda xp, z, w: xp.stack([z == w, z != z, xp.isfinite(z), xp.isinf(w), xp.isnan(z), xp.logical_not(z)]),
    "products": lambda xp, z, w: z @ w.T + z @ xp.real(w).T + xp.vecdot(z, w) + xp.einsum("ij,kj->k", z, w),
    "reductions": lambda xp, z, w: xp.stack([z.sum(), z.mean(), xp.prod(z), xp.var(w), xp.linalg.vector_norm(w)]),
    "running": lambda xp, z, w: xp.cumulative_sum(z, axis=1) + xp.cumulative_prod(w, axis=0),
    "moves": lambda xp, z, w: xp.concat(
        [z[::-1, [0, 2]], xp.tril(w), xp.where(xp.real(z) > 0, z, 1), xp.diff(z)], axis=1
    ),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ARRAY_FUNCTIONS)
def test_array_functions(name, dtype, rng):
    function, arrays = ARRAY_FUNCTIONS[name], normal(rng, dtype, 2, 5, 19)
    assert_close(nb.jit(lambda z, w: function(nb, z, w))(*arrays), function(NUMPY, *arrays))
    with numpy_backend():
        assert_close(function(nb, *map(nb.tensor, arrays)), function(NUMPY, *arrays))


@pytest.mark.parametrize("name", [*FUNCTIONS, "pow", *(name for name in ARRAY_FUNCTIONS if name != "tests")])
def test_derivatives(name, rng):
    def function(z, w):
        if name in ARRAY_FUNCTIONS:
            return ARRAY_FUNCTIONS[name](nb, z, w)
        return z**w if name == "pow" else getattr(nb, name)(z * w)

    with numpy_backend():
        check_derivatives(function, normal(rng, "complex128", 2, 3, 4), rng)


def test_a_gradient_points_uphill(run):
    z = np.complex64([3 + 4j, -1j, 0])
    assert_close(run(nb.grad(lambda z: (abs(z) ** 2).sum()), z), 2 * z)


def test_a_chain_is_one_kernel(rng):
    assert (
        kernels(lambda z, x: nb.exp(1j * x) * z / (z + 1), normal(rng, "complex64", 999), normal(rng, "float32", 999))
        == 1
    )


def test_dtypes():
    assert (nb.ones(1) * 1j).dtype == (nb.arange(2) + 1j).dtype == nb.tensor([1j, 2]).dtype == nb.complex64
    assert (nb.ones(1, dtype=nb.float64) * nb.tensor(1j)).dtype == nb.complex128
    assert_same(nb.ones(1, dtype=nb.float64) * 0.1j, np.array([0.1j]))
    assert_same(nb.linspace(0, 1j, 3), np.complex64([0, 0.5j, 1j]))
    assert_same(nb.unique_values(nb.tensor([1j, 1, 1j, -1j])), np.complex64([-1j, 1j, 1]))
    assert_close(nb.polar(2, np.pi / 2) + nb.complex(1, np.inf).real, np.complex64(1 + 2j))
    assert complex(nb.view_as_complex(nb.view_as_real(nb.tensor(1 + 2j)))) == 1 + 2j
    assert nb.jit(lambda x, t: x * nb.exp(-1j * t * x))(nb.ones(1), 0.0).item() == 1
    assert abs(nb.randn(20_000, dtype=nb.complex64).var().item() - 1) < 0.05


@pytest.mark.parametrize(
    "mistake",
    [
        *(nb.floor, nb.sort, nb.max, nb.argmin, nb.sigmoid, nb.relu, nb.softmax, nb.erf, nb.logsumexp, nb.median),
        *(lambda z: z < 1, lambda z: z % 2, lambda z: z.clip(0, 1), lambda z: z.float(), lambda z: nb.maximum(z, z)),
        lambda z: nb.nn.functional.mse_loss(z, z),
        lambda z: nb.zeros(2).copy_(z),
        lambda z: nb.zeros(2).fill_(1j),
        lambda z: nb.tensor(z.numpy(), dtype=nb.float32),
        lambda z: z.requires_grad_().sum().backward(),
        lambda z: nb.grad(nb.sum)(z),
        lambda z: nb.jacrev(nb.exp)(z),
    ],
)
def test_the_imaginary_part_is_never_dropped(mistake):
    with pytest.raises(TypeError, match="complex"):
        mistake(nb.tensor([1j, 2]))


class Doubled(nb.Op):
    def compute(self, z):
        return z * 2j

    def gradient(self, out_grad, out_node):
        return out_grad * -2j


def test_regions(rng, capsys):
    def function(z, w):
        last, steps = nb.scan(lambda carry, x: (nb.cond(x.real[0] > 0, nb.multiply, nb.add, carry, x), carry), z[0], w)
        return Doubled()(steps) + nb.while_loop(lambda x: abs(x).sum() < 99, lambda x: x * (2 + 1j), last, max_steps=9)

    arrays = normal(rng, "complex128", 2, 4, 3)
    kernels(function, *arrays)
    check_derivatives(function, arrays, rng, orders=1)
    nb.jit(lambda z: nb.debug_print("{}", z * 2))(nb.tensor(1 + 1j))
    assert capsys.readouterr().out == "(2+2j)\n"


def test_checkpoints_and_pickles(rng, tmp_path):
    state = [
        *(nb.tensor(normal(rng, dtype, *shape)) for dtype in DTYPES for shape in [(), (2, 3), (0,)]),
        np.array([1j]),
    ]
    nb.save([state, 2 - 1j], tmp_path / "z")
    for loaded, number in (nb.load(tmp_path / "z"), pickle.loads(pickle.dumps([state, 2 - 1j]))):
        assert number == 2 - 1j
        for got, expected in zip(loaded, state, strict=True):
            np.testing.assert_array_equal(np.asarray(got), np.asarray(expected), strict=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9}),
        ("AdamW", {"amsgrad": True}),
        ("RMSprop", {"centered": True}),
        ("Adagrad", {"initial_accumulator_value": 0.5}),
    ],
)
def test_optimisers_follow_pytorch(name, options, rng):
    torch, (start, target) = pytest.importorskip("torch"), normal(rng, "complex128", 2, 5)

    def trained(library):
        z = library.tensor(start, requires_grad=True)
        optimiser = getattr(library.optim, name)([z], lr=0.1, **options)
        for _ in range(3):
            optimiser.zero_grad()
            (z * z - library.tensor(target)).abs().sum().backward()
            library.nn.utils.clip_grad_norm_([z], 1.0)
            optimiser.step()
        return z.detach().numpy()

    with numpy_backend():
        assert_close(trained(nb), trained(torch))
