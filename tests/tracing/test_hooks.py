"""`register_hook`."""

import pickle

import pytest

import nabla_lite as nb

WRAPPERS = pytest.mark.parametrize("wrap", [lambda function: function, nb.jit], ids=["lazy", "jit"])


@WRAPPERS
def test_a_hook_gets_the_gradient_of_every_use_and_may_replace_it(wrap):
    def gradients(x):
        hidden = x * 2
        earlier = hidden.square()
        hidden.register_hook(lambda g: g + 100)
        hidden.register_hook(lambda g: g * 10)
        hidden.retain_grad()
        (earlier + hidden).sum().backward()
        return x.grad, hidden.grad

    found = wrap(gradients)(nb.tensor([1.0, 2.0], requires_grad=True))
    assert [g.tolist() for g in found] == [[2100, 2180], [1050, 1090]]


def test_a_hook_outlives_its_tensor_and_can_read_the_gradient():
    x, seen = nb.tensor([1.0, 2.0], requires_grad=True), []

    def loss():
        (hidden := x * 2).register_hook(lambda g: seen.append(g.numpy().tolist()))
        return hidden.square().sum()

    loss().backward()
    assert (seen, x.grad.tolist()) == ([[4, 8]], [8, 16])


@WRAPPERS
def test_a_parameter_keeps_its_hook_through_updates_until_it_is_removed(wrap):
    w = nb.nn.Parameter(nb.zeros(2))
    optimizer = nb.optim.SGD([w], lr=1)

    @wrap
    def step():
        optimizer.zero_grad()
        (w * 5).sum().backward()
        optimizer.step()

    def after_five_steps():
        for _ in range(5):
            step()
        return w.tolist()

    assert after_five_steps() == [-25, -25]
    with w.register_hook(lambda g: g * nb.tensor([0.0, 1.0])):
        assert after_five_steps() == [-25, -50]
        assert pickle.loads(pickle.dumps(w)).tolist() == [-25, -50]
    assert after_five_steps() == [-50, -75]


def test_grad_calls_hooks():
    def f(x):
        x.register_hook(lambda g: g + 1)
        (y := x * 3).register_hook(lambda g: -g)
        return y

    assert nb.grad(f)(1.0).item() == -2


def doubled(x):
    (y := x * 1).register_hook(lambda g: g * 2)
    return y.sum()


@pytest.mark.parametrize("wrap", [nb.jit, nb.checkpoint, nb.vmap])
def test_a_hook_that_would_be_lost_raises(wrap):
    with pytest.raises(RuntimeError, match="hook"):
        wrap(doubled)(nb.ones(2, requires_grad=True)).sum().backward()


@pytest.mark.parametrize(("hook", "error"), [(lambda g: g.sum(), ValueError), (lambda g: 1.0, TypeError)])
def test_a_bad_replacement_raises_and_leaves_no_gradient(hook, error):
    (x := nb.ones(2, requires_grad=True)).register_hook(hook)
    with pytest.raises(error, match="hook"):
        x.sum().backward()
    assert x.grad is None
