"""The state that a jitted function reads and updates without declaring it."""

import collections
import copy
import dataclasses

import numpy as np
import pytest
from helpers import assert_same, counting, softmax

import nabla_lite as nb


def train(wrap, clear):
    rng = np.random.default_rng(0)
    w, b = nb.Tensor(rng.standard_normal((6, 4))), nb.zeros(4, dtype="float64", requires_grad=True)
    momentum, steps = nb.zeros_like(w), nb.zeros((), dtype="int64")

    @wrap
    def accumulate(x, labels):
        loss = -nb.log(softmax(x @ w + b)[nb.arange(len(x)), labels]).mean()
        loss.backward()
        return loss

    @wrap
    def step(x, labels, rate):
        nonlocal momentum, steps, b
        if clear == "first":
            w.grad = b.grad = None
        loss = accumulate(x, labels)
        with nb.no_grad():
            momentum *= 0.9
            momentum += w.grad
            b -= rate * b.grad
        w.data -= rate * momentum
        steps += 1
        if clear == "last":
            w.grad = b.grad = None
        elif clear == "in place":
            w.grad *= 0
            b.grad[:] = 0
        return loss

    losses = []
    for n in range(8):
        batch = rng.standard_normal((5 - n // 7, 6)), rng.integers(4, size=5 - n // 7)
        losses.append((accumulate(*batch) if n % 3 == 1 else step(*batch, 0.5 / (n + 1))).item())
    return [np.array(losses), w, b, momentum, steps, nb.zeros(()) if w.grad is None else w.grad]


@pytest.mark.parametrize("clear", ["first", "last", "in place", "never"])
def test_state_needs_no_declaring(clear):
    for got, expected in zip(train(nb.jit, clear), train(lambda function: function, clear), strict=True):
        assert_same(got, expected, slack=10)


def test_outside_tensors_are_read_afresh():
    w = nb.tensor([1.0])
    scaled = nb.jit(lambda x: x * w)
    results = [scaled(1.0)]
    with counting() as grown:
        w += 1
        results.append(scaled(1.0))
        w.numpy()[0] = 3
        results.append(scaled(1.0))
    assert grown["traces"] == 0
    w.data = nb.tensor([4, 5])
    assert [result.tolist() for result in (*results, scaled(1.0))] == [[1], [2], [3], [4, 5]]


def test_one_tensor_reached_in_two_ways():
    w = nb.tensor(1.0)

    @nb.jit
    def bump(x, y):
        x += 1
        return x * 100 + y * 10 + w

    a, b = nb.tensor(1.0), nb.tensor(1.0)
    assert [bump(*pair).item() for pair in [(w, b), (a, b), (a, a), (b, w), (w, w)]] == [212, 212, 332, 222, 333]


def test_no_write_through_a_view_is_lost():
    x = nb.zeros(3)
    bump = nb.jit(lambda *parts: [part.__iadd__(1) for part in parts])
    bump(x.data)
    for parts in [(x[1:],), (x.data, x), (x.data, x.data)]:
        with pytest.raises(RuntimeError, match="take the slice inside"):
            bump(*parts)
    with pytest.raises(RuntimeError, match="sliced inside a jitted"):
        nb.jit(lambda x: x[:2])(x).__iadd__(1)
    nb.jit(lambda i: x[i].__iadd__(5))(np.int64(2))
    assert x.tolist() == [1, 1, 6]


def test_setting_requires_grad_is_no_update():
    x = nb.ones(2).realize()
    array = x.numpy()
    nb.jit(lambda: x.requires_grad_())()
    array[0] = 5
    assert (x.requires_grad, x.tolist()) == (True, [5, 1])


class Weight(nb.Tensor):
    pass


def test_arguments_keep_their_identity_class_and_attributes():
    w, u, other = (nb.tensor(1.0) for _ in range(3))
    frozen, extra = {w}, {id(u): nb.tensor(10.0)}
    step = nb.jit(lambda p: p if p in frozen else p + extra.get(id(p), 1))
    assert [step(p).item() for p in (other, w, u, other)] == [2, 1, 11, 2]
    frozen.add(other)
    assert step(other).item() == 1

    w.scale, u.name = 3, "bias"
    describe = nb.jit(lambda p: p * getattr(p, "scale", 1) * (p.name != "bias") + isinstance(p, Weight))
    assert [describe(p).item() for p in (other, w, u, Weight(1.0, False))] == [1, 3, 0, 2]


@dataclasses.dataclass(slots=True, eq=False)
class Slotted:
    w: object

    @nb.jit
    def double(self):
        return self.w * 2


class Model:
    training = True

    def __init__(self):
        self.w0, self.layers, self.options = nb.tensor(1.0), collections.deque([nb.tensor(1.0)]), {"mask": None}
        self.slotted, self.extra, self.losses = Slotted(nb.tensor(1.0)), [], []

    def __getitem__(self, position):
        return self.layers[position]

    def forward(self):
        mask = 1 if self.options["mask"] is None else self.options["mask"]
        return getattr(self, f"w{0}") * self[0] * self.slotted.w * mask * (1 if self.training else 5) + sum(self.extra)


@pytest.mark.parametrize(
    "change",
    [
        lambda m, five: setattr(m, "w0", five),
        lambda m, five: setattr(m, "training", False),
        lambda m, five: setattr(type(m), "training", False),
        lambda m, five: setattr(m, "forward", lambda: five),
        lambda m, five: setattr(m.slotted, "w", five),
        lambda m, five: m.layers.appendleft(five),
        lambda m, five: m.options.update(mask=five),
        lambda m, five: m.extra.append(five - 1),
    ],
)
def test_a_change_of_state_is_noticed_wherever_it_is_held(change):
    model = type("Fresh", (Model,), {"training": True})()
    function = nb.jit(lambda: model.forward())
    with counting() as grown:
        for _ in range(2):
            model.losses.append(function())
            model.last = model.losses[-1]
    change(model, nb.tensor(5.0))
    assert (grown["traces"], model.last.item(), function().item()) == (1, 1, 5)


def test_methods_of_objects_with_slots_and_copies_of_jitted_functions():
    assert [Slotted(nb.tensor(n)).double().item() for n in range(3)] == [0, 2, 4]
    model = Model()
    model.step = nb.jit(model.forward)
    model.step()
    twin = copy.deepcopy(model)
    twin.w0 += 1
    assert (model.step().item(), twin.step().item()) == (1, 2)


def test_changes_that_a_replay_could_not_repeat_raise():
    a, b = nb.zeros(()), nb.ones(())

    def swap():
        nonlocal a, b
        a, b = b, a

    with pytest.raises(RuntimeError, match="rebinds"):
        nb.jit(swap)()
    with pytest.raises(RuntimeError, match="among its arguments"):
        nb.jit(lambda options: options.update(rate=options["rate"] / 2))({"rate": 1.0})
