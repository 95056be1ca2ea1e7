"""`backward()` and `grad`: what they do to tensors. The derivatives themselves are checked by the op table."""

import dataclasses
import threading
import weakref

import numpy as np
import pytest
from helpers import counting

import nabla_lite as nb


def test_gradients_accumulate_on_leaves_until_cleared():
    x, constant = nb.Tensor([1, 2]), nb.tensor([3.0, 4.0])
    assert x.grad is None
    y = x * constant
    y.backward()
    first = x.grad
    (x * x).sum().backward()
    assert (first.tolist(), x.grad.tolist(), x.grad.requires_grad) == ([3, 4], [5, 8], False)
    assert (y.grad, constant.grad) == (None, None)
    x.clear_grad()
    assert x.grad is None
    x.grad = np.array([1.0, 1.0])
    x.backward()
    assert (x.grad.tolist(), x.grad.dtype) == ([2, 2], np.float32)


@pytest.mark.parametrize("name", ["grad", "out_grad", "vector"])
def test_a_seed(name):
    x = nb.Tensor([1, 2])
    (x * 2).backward(**{name: np.array([1.0, 10.0])})
    assert x.grad.tolist() == [2, 20]


def test_clip_clamps_only_this_call():
    x = nb.Tensor([1, 1, 1])
    for _ in range(2):
        (x * nb.tensor([-5, 0.5, 5])).backward(clip=1)
    assert x.grad.tolist() == [-2, 1, 2]


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda x: x.backward(1.0), TypeError, "clip="),
        (lambda x: x.backward(nb.ones(3)), ValueError, r"\(3,\).*\(2,\)"),
        (lambda x: x.detach().backward(), RuntimeError, "requires_grad"),
        (lambda x: setattr(x, "grad", nb.ones(3)), ValueError, r"\(3,\).*\(2,\)"),
        (lambda x: x.__isub__(x * 2), RuntimeError, "no_grad"),
        (lambda x: nb.grad(nb.exp)(x), TypeError, r"scalar.*\(2,\)"),
        (lambda x: nb.grad(nb.sum)(nb.arange(2)), TypeError, "int64"),
        (lambda x: nb.grad(nb.sum, argnums=1)(x), TypeError, "argnums"),
        (lambda x: nb.grad(lambda x: (x.sum(), 1))(x), TypeError, "has_aux"),
        (lambda x: nb.grad(nb.sum, has_aux=True)(x), TypeError, "pair"),
    ],
)
def test_mistakes(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake(nb.Tensor([1, 2]))


def test_the_graph_is_freed_unless_retained():
    x = nb.Tensor(3.0)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    assert (x.grad.item(), y.item()) == (12, 9)
    for result in (y, y + 1):
        with pytest.raises(RuntimeError, match="retain_graph"):
            result.backward()


def test_a_loss_pins_no_old_weights():
    for wrap in (nb.jit, lambda function: function):
        w = nb.Tensor([1.0, 2.0])
        old = weakref.ref(w._node.value)

        def step(w=w):
            loss = (w * w).sum()
            loss.backward()
            w.data -= w.grad
            return loss * 2

        loss = wrap(step)()
        nb.realize(loss, w, w.grad)
        assert old() in (None, w._node.value)  # gone, or overwritten with the new ones


def test_create_graph_to_third_order(run):
    def derivatives(x):
        x.requires_grad = True
        current, found = x**4, []
        for _ in range(3):
            x.clear_grad()
            current.backward(create_graph=True)
            current = x.grad
            found.append(current)
        return found

    assert [derivative.item() for derivative in run(derivatives, 2.0)] == [32, 48, 48]


def test_retain_grad(run):
    def both(x):
        hidden = x.requires_grad_() * 2
        loss = hidden * hidden + hidden
        hidden.retain_grad()
        loss.backward()
        return hidden.grad, x.grad

    assert [gradient.item() for gradient in run(both, 3.0)] == [13, 26]


def test_an_op_that_changes_nothing_gives_a_tensor_of_its_own():
    x = nb.Tensor([1.0])
    y = x.reshape(1).astype("float32")
    y *= 3
    y.backward()
    assert (x.item(), x.grad.item(), y.grad) == (1, 3, None)


def test_no_grad_and_detach_stop_gradients(run):
    def slope(x):
        with nb.no_grad():
            frozen = x * x
            with nb.enable_grad():
                live = x * 5
        assert (frozen.requires_grad, live.requires_grad) == (False, True)
        return x * frozen + live + x.detach() + x.data + nb.no_grad(nb.exp)(x)

    assert run(nb.grad(slope), 3.0).item() == 14


def test_no_grad_is_per_thread():
    x, seen = nb.Tensor(1.0), []
    with nb.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
    assert seen == [True]


def test_overwriting_all_of_a_tensor_replaces_its_history():
    old, new = nb.ones(3, requires_grad=True), nb.ones(3, requires_grad=True)
    h = old * 2
    h[...] = new * 3
    h.sum().backward()
    assert old.grad is None
    assert new.grad.tolist() == [3, 3, 3]
    assert not h.copy_(h.detach()).requires_grad


def test_updates_keep_a_leaf_a_leaf():
    w = nb.Tensor([1.0, 2.0])
    before = (w * w).sum()
    with nb.no_grad():
        w *= w
    w.data += 1
    w[0] = 3
    before.backward()
    assert w.grad.tolist() == [2, 4]
    w.clear_grad()
    (w * w).backward()
    assert w.grad.tolist() == [6, 10]


def test_an_update_of_data_keeps_the_history():
    x = nb.Tensor([0.3, 1.7])
    y = x * 2
    y.data = y.data // 1
    (y * y).backward()
    assert (y.tolist(), x.grad.tolist()) == ([0, 3], [0, 12])


def test_in_place_updates_are_differentiated(run):
    def loss(x):
        total = nb.zeros(2)
        total += x
        total *= x
        total[0] = total[1] * 3
        return total.sum()

    assert run(nb.grad(loss), [5.0, 2.0]).tolist() == [0, 16]


def test_reading_the_loss_first_does_not_repeat_its_matmuls(rng):
    w, x = nb.Tensor(rng.standard_normal((40, 40))), rng.standard_normal((40, 40))
    loss = nb.tanh(x @ w).sum()
    loss.item()
    loss.backward()
    assert nb.xpr(w.grad).count("matmul") == 1


@dataclasses.dataclass
class Line:
    slope: object
    offsets: object


def test_grad_of_nests_with_argnums_and_aux(run):
    def loss(line, x, unused):
        y = line.slope * x + line.offsets["a"][0]
        return y * y, {"y": y, "note": "text"}

    def differentiate(slope, offset, x):
        return nb.value_and_grad(loss, argnums=(0, 2), has_aux=True)(Line(slope, {"a": [offset]}), x, 1.0)

    (value, aux), (line, unused) = run(differentiate, 2.0, 1.0, 3.0)
    assert (value.item(), aux["y"].item(), aux["note"]) == (49, 7, "text")
    assert (line.slope.item(), line.offsets["a"][0].item(), unused.item()) == (42, 14, 0)
    assert not any(tensor.requires_grad for tensor in (value, aux["y"], line.slope))


def test_nested_gradients_are_not_confused(run):
    assert run(nb.grad(lambda x: x * nb.grad(lambda y: x + y)(x)), 5.0).item() == 1
    assert run(nb.grad(lambda x: x * nb.grad(lambda y: x * y * y)(x)), 5.0).item() == 150
    assert run(lambda x: nb.stack(nb.grad(lambda a, b: a * b * b, (0, 1))(x, x)), 5.0).tolist() == [25, 50]


def test_grad_leaves_grad_attributes_alone_and_stays_differentiable():
    w = nb.Tensor(3.0)
    slope = nb.grad(lambda x: w * w * x * x)(2.0)
    assert w.grad is None
    slope.backward()
    assert (slope.item(), w.grad.item()) == (36, 24)
    with nb.no_grad():
        assert not nb.grad(lambda x: w * x)(2.0).requires_grad


def test_without_jit_grad_lets_a_function_branch_on_values():
    slope = nb.grad(lambda x: x * x if nb.exp(x) > 1 else -x)
    assert (slope(3.0).item(), slope(-3.0).item()) == (6, -1)


def test_a_loop_of_grad_settles():
    w = nb.tensor([1.0, 2.0, 3.0])
    for step in range(20):
        with counting() as grown:
            w = w - 0.25 * nb.grad(lambda w: (w * w).sum())(w)
        assert step < 3 or grown["compiled"] + grown["loaded"] == 0
    assert w.tolist() == [n * 2.0**-20 for n in (1, 2, 3)]


def test_retain_grad_follows_its_tensor_through_exports_and_updates():
    w = nb.Tensor(1.0)
    y = w * 2
    early = y * 3
    y.numpy()
    y.retain_grad()
    (early + y).backward()
    z = w * 2
    z.retain_grad()
    z *= 3
    z.backward()
    assert (y.grad.item(), z.grad.item()) == (4, 1)
    with pytest.raises(RuntimeError, match="outside the function"):
        nb.jit(nb.Tensor.retain_grad)(w * 2)


def test_a_leaf_that_is_frozen_before_backward_gets_no_gradient():
    w, u = nb.Tensor(1.0), nb.Tensor(2.0)
    product = w * u
    w.requires_grad = False
    product.backward()
    assert (w.grad, u.grad.item()) == (None, 1)


def test_updates_through_slices_of_a_tensor_with_a_gradient():
    w = nb.ones(4, requires_grad=True)
    w[:2].data -= 1
    assert (w.tolist(), w.requires_grad) == ([0, 0, 1, 1], True)
    y = w * 2
    with nb.no_grad():
        head = y[:2]
    with pytest.raises(RuntimeError, match="only under no_grad"):
        head *= 3
