"""`jit(dynamic=True)`: the results are the plain function's, and a new shape costs no trace and no kernel."""

import math
import pickle
import re
import warnings
import zlib

import numpy as np
import pytest
from helpers import assert_same, counting, line_of, numpy_backend, typical
from op_table import OPS

import nabla_lite as nb
from nabla_lite import nn
from nabla_lite.nn import functional

pytestmark = pytest.mark.usefixtures("checked")
SIZES = [5, 9, 2, 3, 7, 8, 16, 17, 63, 64, 65, 300]


def leaves(tree):
    found = []
    nb.tree.map(found.append, tree)
    return found


def agree(got, wanted):
    for x, y in zip(leaves(got), leaves(wanted), strict=True):
        if isinstance(y, nb.Tensor):
            assert_same(x, y.numpy(), slack=50, terms=typical(y))
        else:
            assert (type(x), x) == (type(y), y)


def compare(function, shapes_for, sizes=SIZES, device=None, traces=2):
    """`shapes_for(n)` gives a shape for each argument. Once it has had so many traces, nothing more is compiled."""
    rng, jitted, total = np.random.default_rng(0), nb.jit(function, dynamic=True), 0
    for n in sizes:
        arrays = [rng.standard_normal(shape, np.float32) for shape in shapes_for(n)]
        with numpy_backend():
            wanted = function(*map(nb.tensor, arrays))
            nb.realize(*(x for x in leaves(wanted) if nb.is_tensor(x)))
        tensors = [nb.tensor(array, device=device) for array in arrays]
        with counting() as grown:
            got = jitted(*tensors)
        agree(got, wanted)
        total += grown["traces"]
        assert grown["traces"] or grown["compiled"] == grown["loaded"] == 0
    assert total == traces


NEEDS_VALUES = ("prod", "searchsorted", "unstack", "fft")  # the number of their steps follows from a length


@pytest.mark.parametrize("op", OPS, ids=[op.name for op in OPS])
def test_the_op_table(op, rng, pytestconfig):
    """Every row takes its turn on the simulated GPU, which is slow."""
    is_on_gpu = pytestconfig.getoption("--real-gpu") or zlib.crc32(op.name.encode()) % 8 == 0
    jitted, traces = nb.jit(op.function, dynamic=True), 0
    for more in (0, 3, 12, 30) if sum(map(len, op.shapes[0])) < 5 else (0, 2, 4, 8):  # NumPy's einsum is slow
        shapes = [tuple(n + more * (1 + n % 2) * (n > 1) for n in shape) for shape in op.shapes[0]]
        arrays = op.arguments(rng, shapes, op.dtypes[0])
        try:
            with np.errstate(all="ignore"):
                expected = (op.numpy or op.function)(*arrays)
        except (ValueError, IndexError):  # the row is for one shape only
            continue
        tensors = [nb.tensor(array, device="cuda" if is_on_gpu else None) for array in arrays]
        with counting() as grown:
            assert_same(jitted(*tensors), expected, terms=op.terms(arrays))
        traces += grown["traces"]
    assert traces <= 2 or any(name in op.name for name in NEEDS_VALUES)


def arithmetic(x):
    n = x.shape[0]
    halves = x[: n // 2].sum(0) - x[n - n // 2 :].sum(0)
    grid = nb.arange(2 * n * 3).reshape(n, -1)[:, ::2] * x + nb.zeros(n, 1) + nb.eye(n)[:, -1:]
    return halves / n, grid * n**-0.5, x[n - 1] * (n % 3), nb.tensor([n, n * n]), x.shape, n / 4, (n + 1) // 2


def test_a_size_works_in_arithmetic_slices_and_new_tensors():
    compare(arithmetic, lambda n: [(n, 3)], sizes=[5, 9, 4, 6, 7, 16, 17, 65, 300])


def attention(q, k, v):
    def loss(*qkv):
        return nb.sin(functional.scaled_dot_product_attention(*qkv, is_causal=True)).sum()

    return nb.value_and_grad(loss, (0, 1, 2))(q, k, v)


def convolution(x, w):
    def loss(x, w):
        y = functional.max_pool2d(functional.conv2d(x, w, stride=2, padding=1), 3, 2, 1)
        pooled = functional.adaptive_avg_pool2d(y, 3).square().sum() + functional.avg_pool2d(x, 3, 2, 1, True).mean()
        return pooled + functional.conv_transpose2d(y, w, stride=2).square().mean()

    return nb.value_and_grad(loss, (0, 1))(x, w)


def recurrence(xs, w):
    def loss(xs, w):
        return nb.scan(lambda h, x: (nb.tanh(h @ w + x), h.sum()), nb.zeros_like(xs[0]), xs)[1].mean()

    return nb.value_and_grad(loss, (0, 1))(xs, w)


def per_example(xs, w):
    return nb.vmap(nb.grad(lambda w, x: nb.cond(x.sum() > 0, nb.sin, nb.cos, x @ w).sum()), (None, 0))(w, xs)


def messages(x, scores):
    senders, receivers = (nb.argsort(column) % x.shape[0] for column in (scores[:, 0], scores[:, 1]))
    return nb.grad(lambda x: nb.tanh(nb.zeros(x.shape, device=x.device).at[receivers].add(x[senders])).sum())(x)


PROGRAMS = {
    attention: lambda n: [(2, n, 8), (2, n + n // 2, 8), (2, n + n // 2, 4)],
    convolution: lambda n: [(2 + n % 3, 2, n + 4, 35 - n % 29), (3, 2, 3, 3)],
    recurrence: lambda n: [(n, 2 + n % 5, 4), (4, 4)],
    per_example: lambda n: [(n, 2 + n % 7), (2 + n % 7, 3)],
    messages: lambda n: [(n, 4), (3 * n + 1, 2)],
}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_gradients_and_regions(function, device):
    compare(function, PROGRAMS[function], [5, 9, 2, 16, 49, 130] if device == "cpu" else [5, 9, 2, 19], device)


def test_attention_stays_out_of_memory_at_any_length():
    jitted = nb.jit(functional.scaled_dot_product_attention, dynamic=True)
    for n in (3, 5):
        jitted(*[nb.ones(2, n, 16)] * 3)
    assert "with 0 B of temporaries" in nb.xpr(jitted, *[nb.ones(2, 4096, 16)] * 3, stage="kernels")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_training_step(rng, device):
    def trained(wrap):
        nb.manual_seed(0)
        layers = nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.AdaptiveAvgPool1d(1), nn.Flatten()
        model = nn.Sequential(*layers, nn.Linear(4, 3)).to(device)
        optimizer = nb.optim.SGD(model.parameters(), 0.1, momentum=0.9)

        @wrap
        def step(x, labels):
            optimizer.zero_grad()
            loss = functional.cross_entropy(model(x), labels)
            loss.backward()
            optimizer.step()
            return loss.detach()

        losses = [step(nb.tensor(x, device=device), nb.tensor(labels, device=device)) for x, labels in batches]
        return [x.numpy(force=True) for x in (*losses, *model.state_dict().values())]

    shapes = [(8, 11), (5, 20), (3, 6), (3, 6), (3, 6), (3, 6), (3, 6), (17, 33), (2, 4)]
    batches = [(rng.standard_normal((n, 2, length), np.float32), rng.integers(3, size=n)) for n, length in shapes]
    with counting() as grown:
        got = trained(lambda step: nb.jit(step, dynamic=True))
    with numpy_backend():
        wanted = trained(lambda step: step)
    assert grown["traces"] <= 3
    for x, y in zip(got, wanted, strict=True):
        np.testing.assert_allclose(x, y, 1e-4, 1e-6)


def test_backward_from_outside_the_call(rng):
    w, jitted = (
        nb.tensor(rng.standard_normal((3, 2)), requires_grad=True),
        nb.jit(lambda x, w: (x @ w).mean(0), dynamic=True),
    )
    for position, n in enumerate(range(2, 14)):
        x, w.grad = rng.standard_normal((n, 3)), None
        with counting() as grown:
            jitted(x, w).sum().backward()
            np.testing.assert_allclose(w.grad.numpy(), np.broadcast_to(x.mean(0)[:, None], (3, 2)))
        assert position < 6 or grown["compiled"] == grown["loaded"] == grown["traces"] == 0


def test_a_rule_that_runs_after_the_call_sees_that_calls_sizes():
    scaled = nb.custom_vjp(lambda x: x)
    scaled.defvjp(lambda x: (x, x.shape[0]), lambda n, gradient: (gradient * n,))
    jitted = nb.jit(lambda x: scaled(x).sum(), dynamic=True)
    for n in (3, 4, 5, 4):
        jitted(x := nb.ones(n, requires_grad=True)).backward()
        assert x.grad.tolist() == [n] * n


def test_lengths_of_zero_and_one_broadcast_as_they_do_without_jit():
    sizes = [(4, 4), (6, 6), (1, 6), (6, 1), (1, 1), (0, 1), (9, 9), (1, 9), (0, 0)]
    compare(lambda x, y: ((x + y).sum(), x.squeeze().shape), lambda pair: [(n,) for n in pair], sizes, traces=7)


def test_sizes_that_were_equal_when_traced_may_part():
    sizes = [(4, 4), (6, 6), (3, 8), (8, 3), (7, 7)]
    compare(lambda x, y: x[:, None] * y, lambda pair: [(n,) for n in pair], sizes)
    compare(lambda x, y: x * (x.shape == y.shape), lambda pair: [(n,) for n in pair], sizes, traces=3)


@pytest.mark.parametrize(
    ("function", "shapes_for"),
    [
        (lambda x, y: x + y[1:], lambda n: [(n,), (n + 1,)]),
        (lambda x, y: x.reshape(-1) * y, lambda n: [(n, n + 1), (n * n + n,)]),
        (lambda x, y: x.reshape(-1) * y.reshape(-1), lambda n: [(n, n + 3), (n, n + 3)]),
        (lambda x, y: x.reshape(-1) * y.reshape(-1), lambda n: [(n, n + n % 9), (n, n + n % 9)]),
        (lambda x: x.reshape(-1, 4).sum(0), lambda n: [(2 * n, 6)]),
        (lambda x: x + nb.repeat(nb.repeat(x[::2][::2], 2), 2), lambda n: [(4 * n,)]),
        (lambda x, y: y[x.shape[0] :] * 2, lambda n: [(n,), (2 * n + 5,)]),
        (lambda x: x * nb.arange(400.0)[: x.shape[0]], lambda n: [(n,)]),
    ],
)
def test_lengths_that_must_fit_each_other(function, shapes_for):
    compare(function, shapes_for)


@pytest.mark.parametrize("shapes", [[(5, 3), (4,)], [(5, 7), (7,)], [(3, 4), (4,)], [(600, 2), (2,)]])
def test_sizes_that_do_not_fit_raise_the_plain_functions_error(shapes):
    def function(x, y):
        return (x + y).reshape(-1, 2)[7] + (x[:, 0] * nb.ones(512)[: x.shape[0]])[0]

    jitted = nb.jit(function, dynamic=True)
    jitted(nb.ones(8, 2), nb.ones(2)), jitted(nb.ones(6, 4), nb.ones(4))
    with pytest.raises((ValueError, IndexError)) as plain:
        function(*map(nb.ones, shapes))
    with pytest.raises(plain.type, match=re.escape(str(plain.value))):
        jitted(*map(nb.ones, shapes))
    with counting() as grown:
        assert jitted(nb.ones(10, 6), nb.ones(6)).tolist() == [3, 3]
    assert grown["traces"] == 0


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_bad_index_names_this_calls_length(device):
    pick = nb.jit(lambda x, i: x[i], dynamic=True)
    for n in (9, 8):
        pick(nb.ones(n, device=device), np.array([7]))
    with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0 with size 6"):
        pick(nb.ones(6, device=device), np.array([7])).tolist()


LOOKS = [
    lambda n: n > 6,
    lambda n: n == 7,
    lambda n: n != 7,
    lambda n: n % 2,
    lambda n: bool(n % 3),
    lambda n: n in {7, 9},
    lambda n: {7: 1}.get(n, 0),
    lambda n: (n, 3) == (7, 3),
    lambda n: sum(range(n)),
    lambda n: len(nb.ones(n)),
    lambda n: min(n, 7),
    lambda n: math.sqrt(n),
    lambda n: math.ceil(n / 4),
    lambda n: n / 2 > 3.5,
    lambda n: 7.0 == n,  # noqa: SIM300
    lambda n: int(np.prod((n, 2))),
    lambda n: len(f"{n}"),
    lambda n: n.bit_length() + (n & 3) + (1 << n % 4),
    lambda n: abs(7 - n) + n // -3 + divmod(20, n)[1],
    lambda n: isinstance(n, int),
]


@pytest.mark.parametrize("look", LOOKS)
def test_python_sees_each_calls_own_size(look):
    jitted = nb.jit(lambda x: (x.sum(), look(x.shape[0])), dynamic=True)
    with numpy_backend():
        found = [jitted(nb.ones(n))[1] for n in (4, 5, 6, 7, 8, 9, 10, 7, 5)]
    assert [(type(x), x) for x in found] == [(type(x), x) for x in map(look, (4, 5, 6, 7, 8, 9, 10, 7, 5))]


def test_a_branch_is_traced_again_only_when_its_answer_changes():
    compare(lambda x: x * 2 if x.shape[0] > 10 else x + 1, lambda n: [(n,)], traces=3)


def test_the_retrace_report_names_the_line_or_suggests_the_flag():
    def unrolled(x):
        return sum(x[i] for i in range(x.shape[0]))

    for dynamic, expected in ((True, f"a size at .*{line_of(unrolled, 'range')} keeps"), (False, "dynamic=True")):
        jitted = nb.jit(unrolled, dynamic=dynamic)
        with pytest.warns(UserWarning, match=expected), numpy_backend():
            assert [jitted(nb.ones(n)).item() for n in range(2, 10)] == list(range(2, 10))


def test_an_int_argument_is_a_size_too():
    jitted = nb.jit(lambda x, n, axis: nb.scan(lambda c, _: (c + 1, c), x.sum(axis), length=n)[1], dynamic=True)
    with counting() as grown, warnings.catch_warnings():
        warnings.simplefilter("error")
        for n in range(3, 20):
            assert jitted(nb.zeros(1, 1, 1), n, 2).reshape(-1).tolist() == list(range(n))
    assert grown["traces"] == 2


def test_state_that_grows():
    class Cache(nn.Module):
        def __init__(self):
            super().__init__()
            self.keys = nb.zeros(0, 2)

        @nb.jit(dynamic=True)
        def forward(self, key):
            self.keys = nb.concat([self.keys, key])
            self.length = self.keys.shape[0]
            return self.keys.mean(0)

    cache = Cache()
    with counting() as grown:
        means = [cache(nb.full((1, 2), float(n)))[0].item() for n in range(40)]
    assert (means, cache.length, type(cache.length), grown["traces"]) == ([n / 2 for n in range(40)], 40, int, 3)


def test_users_ops_and_prints(capsys):
    class Flipped(nb.Op):
        def compute(self, x):
            return x[::-1]

        def result_type(self, x):
            return x.shape, x.dtype

    def function(x):
        nb.debug_print("{} rows", x.shape[0])
        return nb.vmap(Flipped())(x)

    compare(function, lambda n: [(n, n + 1)], [2, 3, 4])
    assert capsys.readouterr().out.split()[::2] == ["2", "2", "3", "3", "4", "4"]


def test_a_constant_mask_of_symbolic_size():
    compare(lambda x: x[nb.tril(nb.ones(x.shape)) > 0], lambda n: [(n, n)], [2, 3, 4, 3], traces=3)


def test_sizes_have_no_bound_and_large_ones_use_tiles():
    total = nb.jit(lambda x: (x / x.sum()).sum(), dynamic=True)
    total(nb.ones(2)), total(nb.ones(3))
    large = nb.ones(30_000_000).realize()
    with counting() as grown:
        assert total(large).item() == pytest.approx(1, 1e-5)
    assert grown["traces"] == grown["compiled"] == 0
    assert "parallel t0 <" in nb.xpr(total, large, stage="loops")


def test_the_tools_show_it_at_this_calls_sizes():
    jitted = nb.jit(lambda x: nb.log(x).sum(1), dynamic=True)
    jitted(nb.ones(4, 5)), jitted(nb.ones(6, 5))
    assert "in0: f32[s0,5]" in nb.xpr(jitted, nb.ones(1000, 5))
    assert "24 kB moved" in nb.xpr(jitted, nb.ones(1000, 5), stage="kernels")
    with nb.profile() as report:
        jitted(nb.ones(1000, 5).realize())
    assert max(row.bytes for row in report.kernels) == 24_000
    with pytest.raises(FloatingPointError, match=r"of f32\[7,5\]"), nb.detect_anomaly():
        jitted(-nb.ones(7, 5))


def test_without_the_flag_shapes_are_plain_ints():
    kinds = []
    jitted = nb.jit(lambda x: kinds.append(type(x.shape[0])) or x)
    assert [jitted(nb.ones(n)).shape for n in (2, 3, 4)] == [(2,), (3,), (4,)]
    assert kinds == [int] * 3


def test_a_copy_is_dynamic_too():
    jitted = pickle.loads(pickle.dumps(nb.jit(nn.Linear(2, 1), dynamic=True)))
    with counting() as grown:
        assert [jitted(nb.ones(n, 2)).shape for n in range(2, 6)] == [(n, 1) for n in range(2, 6)]
    assert grown["traces"] == 2
