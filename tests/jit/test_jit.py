"""A jitted function gives what the plain one gives, or raises."""

import collections
import copy
import dataclasses
import gc
import math
import weakref

import numpy as np
import pytest
from helpers import assert_same, check_gradient, counting, softmax

import nabla_lite as nb

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Box:
    content: object
    label: str = "box"


def test_nests_go_in_and_come_out():
    @nb.jit
    def rearrange(pair, *, boxes):
        return {"sum": [pair.first + boxes["a"].content, None], "box": Box(Pair(pair.second, 3), boxes["a"].label)}

    result = rearrange(Pair(nb.ones(()), np.float32(2)), boxes={"a": Box(np.array(5.0), "mine")})
    assert (result["sum"][0].item(), result["sum"][1], result["box"].label) == (6, None, "mine")
    assert (result["box"].content.first.item(), result["box"].content.second) == (2, 3)


def test_results_are_computed_when_the_call_returns():
    assert all(y.cached_data is not None for y in nb.jit(lambda x: (x + 1, x.T, nb.zeros(2)))(nb.ones(2, 3)))


def test_what_causes_a_trace():
    scale = nb.jit(lambda x, factor: x * factor)
    calls = [
        (nb.ones(2), 2.0),
        (nb.zeros(2), 3.0),
        (nb.ones(3), 2.0),
        (nb.ones(2), 2),
        (nb.ones(2), 3),
        (nb.ones(2), 2),
    ]
    traces = []
    for x, factor in calls:
        with counting() as grown:
            assert_same(scale(x, factor), x.numpy() * factor)
        traces.append(grown["traces"])
    assert traces == [1, 0, 1, 1, 1, 0]


def test_static_arguments_by_position_or_name():
    for options in ({"static_argnums": 1}, {"static_argnames": "count"}, {"static_argnums": (-1,)}):
        head = nb.jit(**options)(lambda x, count: x[:count])
        assert [head(nb.arange(5), np.int64(2)).shape, head(nb.arange(5), count=np.int64(3)).shape] == [(2,), (3,)]
    with pytest.raises(TypeError, match="static argument of type Tensor"):
        head(nb.arange(5), nb.tensor(2))
    with pytest.raises(ValueError, match="'cuont'"):
        nb.jit(lambda count: count, static_argnames="cuont")


def test_a_float_that_python_reads_is_traced_again_when_it_matters():
    def function(x, p):
        assert isinstance(p, float)
        return (x / p if p > 0 else x * math.exp(p)), 1 - p, np.float32(2) * np.ones(1, "f4") * p * x

    jitted = nb.jit(function)
    for p in (2.0, 4.0, 0.0, -1.0, 2.0):
        for got, expected in zip(jitted(nb.ones(()), p), function(nb.ones(()), p), strict=True):
            assert_same(got, expected)

    branch = nb.jit(lambda x, p: x * p if p > 0 else x)
    with counting() as grown:
        assert [branch(nb.ones(()), p).item() for p in (2.0, 3.0, -1.0, -2.0)] == [2, 3, 1, 1]
    assert grown["traces"] == 2


def reciprocal_or_zero(a):
    try:
        return 1 / a
    except ZeroDivisionError:
        return 0.0


@pytest.mark.parametrize(
    "use",
    [
        lambda a: math.sqrt(dataclasses.asdict(Box(a))["content"]),
        lambda a: copy.deepcopy(a),
        reciprocal_or_zero,
        lambda a: [a, 0.1],
        lambda a: np.array([a, 1.0]) + np.full(2, a) + np.linspace(0, a, 2) + np.clip(a, 0, 1),
        lambda a: divmod(a, 0.3)[1],
    ],
)
def test_every_use_of_a_float_argument_is_seen(use):
    def function(a):
        return nb.tensor(use(a), dtype="float64")

    jitted = nb.jit(function)
    for a in (0.0, 0.1, 9.0, 0.0):
        assert jitted(a).tolist() == function(a).tolist()


def test_a_returned_array_is_the_callers_own():
    function = nb.jit(lambda: np.zeros(1))
    function()[0] = 1
    assert function()[0] == 0


def test_backward_frees_only_the_history_that_it_uses():
    g, d = nb.Tensor([1.0, 2.0]), nb.Tensor([3.0, 4.0])
    fake = g * g
    first, second = nb.jit(lambda fake: ((d * fake.detach()).sum(), (d.detach() * fake).sum()))(fake)
    first.backward()
    second.backward()
    assert (d.grad.tolist(), g.grad.tolist()) == ([1, 4], [6, 16])


SCALE = nb.tensor(2.0)


def scaled_by_global(x):
    return x * SCALE


def test_rebinding_a_name_is_noticed(monkeypatch):
    shift, layers = 1, [nb.tensor(1.0)]
    function = nb.jit(lambda x: scaled_by_global(x) * layers[0] + shift)
    results = [function(1.0)]
    monkeypatch.setitem(globals(), "SCALE", nb.tensor(3.0))
    results.append(function(1.0))
    shift = 2
    results.append(function(1.0))
    layers[0] = nb.tensor(10.0)
    results.append(function(1.0))
    assert [result.item() for result in results] == [3, 4, 5, 32]


def test_python_side_effects_happen_only_when_tracing():
    calls = 0

    @nb.jit
    def function(x):
        nonlocal calls
        calls += 1
        return x + 1

    for length in (1, 2, 1, 2):
        function(nb.ones(length))
    assert calls == 2


class Counter:
    def __init__(self, start):
        self.total, self.doubling = nb.tensor(start), False

    @nb.jit(static_argnums=1)
    def add(self, amount):
        self.total += self.increment(amount)
        return self.total.clone()

    def increment(self, amount):
        return amount * 2 if self.doubling else amount


def test_each_instance_of_a_method_has_its_own_state():
    first, second = Counter(0.0), Counter(100.0)
    assert [counter.add(1.0).item() for counter in (first, second, first)] == [1, 101, 2]
    first.doubling = True
    second.total = nb.tensor(0.0)
    assert [counter.add(1.0).item() for counter in (first, second)] == [4, 1]
    reference = weakref.ref(first.total)
    del first
    gc.collect()
    assert reference() is None


def test_backward_on_results_to_second_order():
    for wrap in (nb.jit, lambda function: function):
        x, w, unused = nb.Tensor([1.0, 2.0]), nb.Tensor([3.0, 1.0]), nb.Tensor(1.0)
        y, _, count = wrap(lambda x, w=w, unused=unused: ((x * x * w).sum() ** 2, unused * 2, x.argmax()))(x * 1)
        y.backward(create_graph=True)
        assert (x.grad.tolist(), w.grad.tolist(), unused.grad, count.requires_grad) == ([84, 56], [14, 56], None, False)
        slope = x.grad.sum()
        x.clear_grad()
        slope.backward()
        assert x.grad.tolist() == [204, 108]


def test_backward_on_results_saves_matmuls_and_recomputes_maps(rng):
    w = nb.Tensor(rng.standard_normal((9, 9)))
    nb.jit(lambda x: nb.tanh(x @ w).sum())(rng.standard_normal((9, 9))).backward()
    assert [nb.xpr(w.grad).count(op) for op in ("matmul", "tanh")] == [1, 1]


def test_jit_and_grad_compose_in_any_order(rng):
    def loss(x, w):
        return nb.jit(softmax)(nb.tanh(x @ w))[:, 0].sum()

    arrays = [rng.standard_normal((3, 4)), rng.standard_normal((4, 5))]
    for function in (nb.jit(loss), nb.grad(nb.jit(loss)), nb.jit(nb.grad(loss)), nb.jit(nb.grad(nb.jit(loss), 1))):
        check_gradient(function, arrays, rng)


def test_the_grad_mode_of_the_caller_counts():
    w = nb.Tensor(1.0)
    double = nb.jit(lambda: w * 2)
    with nb.no_grad():
        assert not double().requires_grad
    assert double().requires_grad


def test_inside_a_trace_the_graph_lasts_until_the_trace_ends():
    w = nb.Tensor(3.0)

    @nb.jit
    def twice():
        loss = w * w
        loss.backward()
        loss.backward()
        return loss

    with pytest.raises(RuntimeError, match="retain_graph"):
        twice().backward()
    assert w.grad.item() == 12


def test_gradients_that_jit_cannot_give_raise():
    w = nb.Tensor(3.0)
    with pytest.raises(RuntimeError, match="history lies outside"):
        nb.jit(lambda y: (y * y).backward())(w * 2)

    def after_an_update():
        w.data += 1
        return w * w

    with pytest.raises(RuntimeError, match="updated"):
        nb.jit(after_an_update)().backward()
    hidden, _ = nb.jit(lambda: (y := w * 2, y * y))()
    with pytest.raises(RuntimeError, match="retain_grad"):
        hidden.retain_grad()


def test_a_leaf_made_inside_is_a_leaf_outside():
    w = nb.jit(lambda: nb.ones(2, requires_grad=True))()
    (w * 3).backward()
    assert w.grad.tolist() == [3, 3]


@pytest.mark.long
def test_a_tensor_that_escapes_raises():
    log, params = [], [nb.ones(1)]
    for function, argument in [
        (lambda x: log.append(x * 2), nb.ones(1)),
        (lambda x: log.append(x), nb.ones(1)),
        (lambda given: given.__setitem__(0, given[0] + 1), params),
        (lambda x: params.__setitem__(0, x + 1), nb.ones(1)),
    ]:
        with pytest.raises(RuntimeError, match="Return it instead"):
            nb.jit(function)(argument)
    with pytest.raises(RuntimeError, match="no value outside"):
        log[0] + 1
    with pytest.raises(RuntimeError, match="NumPy argument"):
        nb.jit(lambda x: x.__iadd__(1))(np.ones(1))


@pytest.mark.parametrize("read", [bool, float, nb.Tensor.item, nb.Tensor.numpy, np.asarray, "{:.2f}".format])
def test_reading_a_value_while_tracing_raises_and_changes_nothing(read):
    w = nb.Tensor(1.0)

    @nb.jit
    def step():
        (w * w).backward()
        w.data += 1
        read(w)

    with pytest.raises(RuntimeError, match=rf"test_jit.py:{step.__wrapped__.__code__.co_firstlineno + 4}.*nb.where"):
        step()
    assert (w.item(), w.grad) == (1, None)


def test_small_arrays_that_come_again_and_again(rng):
    """After a few calls they are no longer made into tensors."""
    function = nb.jit(lambda t, y, flags, n: (y * t + flags.sum() + n, y))
    scaled = nb.jit(lambda t, y, flags, n: y * t + flags.sum() + n)
    for step in range(12):
        whole = rng.standard_normal((3, 4)).astype("float32" if step == 9 else ">f8" if step == 10 else "float64")
        y = whole[::-1, step % 2] if step != 8 else whole[0]
        arguments = np.float64(step), y, np.array([True, step > 5, False]), np.int8(step)
        wanted = y * step + 1 + (step > 5) + step
        np.testing.assert_allclose(scaled(*arguments), wanted, 1e-6)
        for got, expected in zip(function(*arguments), (wanted, y), strict=True):
            np.testing.assert_allclose(got, expected, 1e-6)
