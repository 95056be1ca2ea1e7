"""Linear algebra against NumPy and SciPy, on the straight-line path (3 rows) and on LAPACK's (8 rows)."""

import numpy as np
import pytest
import scipy.linalg
from helpers import assert_close, assert_same, check_derivatives, kernels, normal, numpy_backend, python

import nabla_lite as nb
from nabla_lite import linalg

SIDES = [3, 8]


def each(function):
    """For one that takes no batch."""
    return lambda *arrays: np.stack([function(*row) for row in zip(*arrays, strict=True)])


def gram(a):
    return a @ a.conj().mT + np.eye(a.shape[-1], dtype=a.dtype)


def projectors(vectors):
    """Which do not depend on a vector's sign or phase."""
    return vectors[..., None, :] * vectors.conj()[..., None, :, :]


def joined(xp, parts):
    return xp.concat([xp.reshape(x, (*x.shape[:1], -1)) for x in parts], axis=-1)


def from_eigh(xp, a, b):
    values, vectors = xp.linalg.eigh(gram(a))
    return joined(xp, [values, projectors(vectors)])


def from_eig(xp, a, b):
    values, vectors = xp.linalg.eig(a)
    return ((projectors(vectors) * values[..., None, None, :] ** 2).sum(-1) + 0j).real


def from_svd(xp, a, full=False):
    u, s, vh = xp.linalg.svd(a, full_matrices=full)
    k = s.shape[-1]
    rest = [x @ x.conj().mT for x in (u[..., k:], vh[..., k:, :].conj().mT)]
    return joined(xp, [s, u[..., None, :k] * vh.mT[..., None, :, :k], *rest])


def from_qr(xp, a):
    q, r = xp.linalg.qr(a, mode="complete")
    k = min(a.shape[-2:])
    return joined(xp, [q[..., :k], q[..., k:] @ q[..., k:].conj().mT, r, *xp.linalg.qr(a)])


# Functions of a batch of square matrices and a batch with two columns: for any library, or ours and a reference.
CASES = {
    "cholesky": lambda xp, a, b: xp.linalg.cholesky(gram(a)) + xp.linalg.cholesky(gram(a), upper=True),
    "solve": lambda xp, a, b: xp.linalg.solve(a, b),
    "solve, broadcast": lambda xp, a, b: xp.linalg.solve(a[0], b) + xp.linalg.solve(a, b[0, :, 0])[..., None],
    "inv": lambda xp, a, b: xp.linalg.inv(a),
    "det": lambda xp, a, b: xp.linalg.det(a),
    "slogdet": lambda xp, a, b: xp.stack(xp.linalg.slogdet(a), axis=-1),
    "qr, tall": lambda xp, a, b: from_qr(xp, a[..., 1:]),
    "qr, wide": lambda xp, a, b: from_qr(xp, a[..., 1:, :]),
    "eigh": from_eigh,
    "eigvalsh": lambda xp, a, b: xp.linalg.eigvalsh(gram(a)),
    "eig": from_eig,
    "svd, tall": lambda xp, a, b: from_svd(xp, a[..., 1:], full=True),
    "svd, wide": lambda xp, a, b: from_svd(xp, a[..., 1:, :]),
    "svdvals": lambda xp, a, b: xp.linalg.svdvals(a),
    "pinv": lambda xp, a, b: xp.linalg.pinv(b) + xp.linalg.pinv(b.mT).mT,
    "matrix_power": lambda xp, a, b: sum(xp.linalg.matrix_power(a / 2, n) for n in (-2, 0, 1, 5)),
    "matrix_norm": lambda xp, a, b: xp.stack(
        [xp.linalg.matrix_norm(b, ord=x) for x in ("fro", "nuc", 1, -2, np.inf)], axis=-1
    ),
}
CASES = {name: (lambda a, b, f=f: f(nb, a, b), lambda a, b, f=f: f(np, a, b)) for name, f in CASES.items()} | {
    "solve_triangular": (
        lambda a, b: (
            linalg.solve_triangular(a, b, upper=True)
            + linalg.solve_triangular(a.mT, b.mT, upper=True, left=False, unitriangular=True).mT
        ),
        each(lambda a, b: np.linalg.solve(np.triu(a), b) + np.linalg.solve(np.tril(a, -1) + np.eye(len(a)), b)),
    ),
    "cholesky_solve": (
        lambda a, b: linalg.cholesky_solve(b, linalg.cholesky(gram(a))),
        lambda a, b: np.linalg.solve(gram(a), b),
    ),
    "lu_factor": (
        lambda a, b: joined(nb, [linalg.lu_factor(x).LU for x in (a[..., 1:], a[..., 1:, :])]),
        lambda a, b: joined(np, [each(lambda x: scipy.linalg.lu_factor(x)[0])(x) for x in (a[..., 1:], a[..., 1:, :])]),
    ),
    "lu_solve": (
        lambda a, b: sum(linalg.lu_solve(*linalg.lu_factor(a), b, adjoint=x) for x in (False, True)),
        lambda a, b: np.linalg.solve(a, b) + np.linalg.solve(a.conj().mT, b),
    ),
    "lstsq": (
        lambda a, b: joined(nb, linalg.lstsq(a[..., 1:], b)[:2]),
        each(lambda a, b: np.concat([x.ravel() for x in np.linalg.lstsq(a[:, 1:], b)[:2]])),
    ),
    "matrix_exp": (lambda a, b: linalg.matrix_exp(a - 2), lambda a, b: scipy.linalg.expm(a - 2)),
}


def operands(rng, side, dtype, batch=5):
    """Well conditioned, and in need of pivoting."""
    a = (
        normal(rng, dtype, batch, side, side) / 3
        + np.eye(side, dtype=dtype)
        + 2 * np.roll(np.eye(side, dtype=dtype), 1, 0)
    )
    return a, normal(rng, dtype, batch, side, 2)


def check_values(name, side, dtype, rng, wrap=nb.jit, batch=5):
    ours, theirs = CASES[name]
    a, b = operands(rng, side, dtype, batch)
    got, expected = wrap(ours)(nb.tensor(a), nb.tensor(b)), theirs(a * np.float64(1), b * np.float64(1))
    assert_close(got, expected.astype(dtype if expected.dtype.kind == "c" else a.real.dtype), slack=20)


@pytest.mark.parametrize("name", CASES)
def test_values(name, rng):
    check_values(name, 3, "float32", rng)
    with numpy_backend():
        check_values(name, 8, "complex128", rng)


@pytest.mark.long
@pytest.mark.usefixtures("checked")
@pytest.mark.parametrize(
    ("side", "dtype", "batch"), [(3, "complex64", 70), (6, "float64", 1), (8, "float32", 300), (8, "complex128", 2)]
)
@pytest.mark.parametrize("name", CASES)
def test_values_on_each_path(name, side, dtype, batch, rng):
    check_values(name, side, dtype, rng, batch=batch)


@pytest.mark.long
@pytest.mark.parametrize(("side", "dtype"), [(3, "complex128"), (8, "float64")])
@pytest.mark.parametrize("name", CASES)
def test_two_derivatives_in_both_modes(name, side, dtype, rng):
    with numpy_backend():
        check_derivatives(CASES[name][0], operands(rng, side, dtype, 2), rng)


@pytest.mark.long
@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("name", ["cholesky", "solve", "slogdet", "eigvalsh", "solve_triangular", "matrix_exp"])
def test_compiled_derivatives_in_a_scan_and_on_a_gpu(name, side, rng):
    def steps(a, b):
        return nb.scan(lambda scale, _: (scale * 0.9, CASES[name][0](a * scale, b)), np.float64(1), length=2)[1]

    check_derivatives(steps, operands(rng, side, "float64", 2), rng, orders=1)
    check_values(name, side, "float64", rng, lambda f: lambda *xs: nb.jit(f)(*(x.cuda() for x in xs)).cpu())


@pytest.mark.parametrize("in_axes", [(0, 0), (None, 0), (0, None)])
@pytest.mark.parametrize("name", ["solve", "solve_triangular", "lu_solve", "det", "lstsq", "eigh", "matrix_exp"])
def test_vmap(name, in_axes, rng):
    lanes = [operands(rng, 3, "float64", 2) for _ in range(3)]
    lanes = [[lane[n] if axis == 0 else lanes[0][n] for n, axis in enumerate(in_axes)] for lane in lanes]
    given = [np.stack(x) if axis == 0 else x[0] for x, axis in zip(zip(*lanes, strict=True), in_axes, strict=True)]
    with numpy_backend():
        found = nb.vmap(CASES[name][0], in_axes)(*map(nb.tensor, given))
        assert_close(found, np.stack([CASES[name][1](*lane) for lane in lanes]), slack=20)


@pytest.mark.parametrize("side", SIDES)
def test_a_failure_spoils_only_its_own_matrix(side, run):
    good, b = 4 * np.eye(side), np.ones((side, 1))
    a = np.stack([good, np.ones((side, side)), good])
    for found, expected in [(run(linalg.cholesky, a), good / 2), (run(linalg.solve, a, b), b / 4)]:
        np.testing.assert_array_equal(found.numpy(), [expected, expected * np.nan, expected])
    assert [x.tolist() for x in run(linalg.slogdet, a[1])] == [0, -np.inf]


def test_nan_and_infinity_never_reach_lapack():
    source = """
        for bad in (np.nan, np.inf):
            a = np.stack([np.eye(9)] * 2)
            a[1, 4, 2] = bad
            found = [*nb.linalg.svd(a), *nb.linalg.eigh(a), *nb.linalg.eig(a), nb.linalg.lstsq(a, a)[0]]
            found += [nb.linalg.cholesky(a), nb.linalg.pinv(a), nb.linalg.matrix_exp(a)]
            assert all(nb.isfinite(x[0]).all() and nb.isnan(x[1]).all() for x in found)
        import ctypes
        ctypes.CDLL(None).fflush(None)
    """
    assert python(source) == ""


def test_pivoting(run):
    assert run(linalg.solve, np.float32([[0, 1], [1, 0]]), np.float32([2, 3])).tolist() == [3, 2]
    assert_close(run(linalg.inv, np.array([[1e-20, 1], [1, 1]])), [[-1, 1], [1, -1e-20]])
    assert run(linalg.lu_factor, np.float32([[1, 2], [3, 4]])).pivots.tolist() == [2, 2]


def test_a_determinant_that_underflows():
    sign, logarithm = linalg.slogdet(1e-3 * nb.eye(200))
    assert_same(sign * logarithm, np.float32(200 * np.log(1e-3)))


@pytest.mark.parametrize(("side", "lost"), [(2, 1), (3, 2), (8, 1), (8, 2)])
def test_the_gradient_of_a_singular_determinant_is_its_cofactors(side, lost, rng):
    a = rng.integers(-3, 4, (side, side)).astype(float)
    a[:, :lost] = 0
    minors = [[np.delete(np.delete(a, i, 0), j, 1) for j in range(side)] for i in range(side)]
    cofactors = np.linalg.det(minors) * (-1.0) ** np.add.outer(range(side), range(side))
    np.testing.assert_allclose(nb.grad(linalg.det)(a), cofactors, atol=1e-9)


@pytest.mark.parametrize(
    "function", [linalg.eigvalsh, linalg.svdvals, lambda a: linalg.svd(a).S, lambda a: -linalg.pinv(a).diag()]
)
def test_repeated_values_have_a_gradient(function):
    assert_close(nb.grad(lambda a: function(a).sum())(nb.eye(3)), np.eye(3, dtype="float32"))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0), (0, 8, 8), (3, 0), (0, 2)])
def test_empty_matrices(shape):
    a, square = np.ones(shape), ["cholesky", "inv", "det", "slogdet", "eigh", "eigvalsh"] * (shape[-1] == shape[-2])
    for name in ["svd", "qr", "pinv", "svdvals", *square]:
        pairs = (getattr(library, name)(a) for library in (linalg, np.linalg))
        for got, expected in zip(*(x if isinstance(x, tuple) else [x] for x in pairs), strict=True):
            assert_same(got, expected)
    assert_same(linalg.matrix_rank(a), np.zeros(shape[:-2], np.int64))


def test_ranks_and_least_squares_of_a_deficient_matrix(rng):
    a, b = rng.standard_normal((6, 2)) @ rng.standard_normal((2, 4)), rng.standard_normal(6)
    found, (solution, _, rank, values) = linalg.lstsq(a, b), np.linalg.lstsq(a, b)
    assert found.rank.item() == rank == linalg.matrix_rank(a).item() == 2
    assert_close(found.solution, solution, slack=10)
    assert_close(found.singular_values, values)
    assert linalg.matrix_rank(np.stack([np.diag([1, 0.1])] * 2), rtol=np.array([0.5, 0.01])).tolist() == [1, 2]


@pytest.mark.parametrize(("order", "axis"), [(None, None), (1, 1), (np.inf, (2, 0)), ("nuc", (0, 1)), (None, (0, 2))])
def test_norm(order, axis, rng):
    x = rng.standard_normal((3, 4, 5))
    assert_close(linalg.norm(x, order, axis, keepdims=True), np.linalg.norm(x, order, axis, keepdims=True))


def test_small_systems_need_no_library(rng):
    source = "import sys; nb.linalg.solve(nb.eye(3), nb.ones(3)).realize(); print('scipy' in sys.modules)"
    assert python(source) == "False"
    assert kernels(linalg.solve, *operands(rng, 3, "float32", 5000)) == 1


def test_a_matrix_is_factorised_once(rng):
    def stepped(a, b):
        return nb.scan(lambda u, _: (linalg.solve(a, u), None), b, length=50)[0].sum()

    a, b = (nb.tensor(x[0]) for x in operands(rng, 80, "float64"))
    assert nb.xpr(nb.grad(lambda a: linalg.solve(a, b).sum()), a, stage="loops").count("getrf(") == 1
    text = nb.xpr(stepped, a, b, stage="optimized")
    assert text.index("dgetrf") < text.index("scan(") < text.index("dtrsm")


def test_the_graph_says_what_goes_through_the_host(capsys):
    for device, words in [("cpu", "LAPACK's spotrf:"), ("cuda", "LAPACK's spotrf, by way of the host")]:
        nb.show_graph(linalg.cholesky, nb.eye(9, device=device))
        assert words in capsys.readouterr().out


def test_any_size_is_one_trace(rng):
    function = nb.jit(lambda a, b: linalg.solve(gram(a), b) + linalg.cholesky(gram(a)) @ b, dynamic=True)
    for side, batch in [(9, 4), (12, 7), (70, 3)]:
        a, b = operands(rng, side, "float64", batch)
        assert_close(function(a, b), np.linalg.solve(gram(a), b) + np.linalg.cholesky(gram(a)) @ b, slack=50)


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: linalg.inv(nb.ones(2, 3)), ValueError, r"inv: needs square matrices .* \(2, 3\)"),
        (lambda: linalg.svd(nb.ones(2)), ValueError, "svd: needs matrices"),
        (lambda: linalg.solve(nb.eye(2), nb.ones(3)), ValueError, "solve: .* do not fit a right-hand side"),
        (lambda: linalg.solve(nb.ones(3, 2, 2), nb.ones(4, 2, 1)), ValueError, "do not broadcast"),
        (lambda: linalg.eigh(nb.empty(20_000, 20_000)), ValueError, "past the limit"),
        (lambda: linalg.norm(nb.ones(2, 2, 2), 1), ValueError, "needs two axes"),
        (lambda: linalg.lu_solve(nb.eye(8), nb.arange(8), nb.ones(8)).realize(), IndexError, "out of bounds"),
    ],
)
def test_mistakes(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake()


def test_without_jit_a_tall_matrix_may_be_followed_by_a_wide_one(rng):
    for shape in [(9, 8), (12, 9), (10, 7), (14, 9), (15, 11), (8, 12), (3, 2), (9, 9)]:
        a = rng.standard_normal(shape)
        assert_close(linalg.svdvals(a), np.linalg.svdvals(a))
        assert_close(linalg.qr(a).R, np.linalg.qr(a).R)


def test_a_shared_batch_leaves_scipy_its_threads(rng):
    threadpoolctl, a = pytest.importorskip("threadpoolctl"), operands(rng, 40, "float64", 200)[0]
    before = threadpoolctl.threadpool_info()
    assert_close(nb.jit(linalg.inv)(a), np.linalg.inv(a), slack=1e4)
    assert threadpoolctl.threadpool_info() == before
