"""An assignment to a module's attribute inside a loop, a branch, `checkpoint` or `vmap` follows the control flow."""

import pytest

import nabla_lite as nb
from nabla_lite import nn

pytestmark = pytest.mark.parametrize("wrap", [lambda function: function, nb.jit], ids=["plain", "jit"])


def holding(**values):
    module = nn.Module()
    for name, value in values.items():
        setattr(module, name, nb.tensor(value) if isinstance(value, float) else value)
    return module


def test_a_branch_assigns_only_if_it_is_taken(wrap):
    m = holding(best=0.0)
    first = m.best
    keep = wrap(lambda x: nb.cond(x > m.best, lambda: setattr(m, "best", x), lambda: None))
    assert [keep(nb.tensor(x)) or m.best.item() for x in (-1.0, 3.0, 2.0)] == [0, 3, 3]
    assert first.item() == 0


def test_each_branch_assigns_its_own_part_of_a_nest(wrap):
    m = holding(pair=(nb.tensor(1.0), nb.tensor(2.0)))

    def left():
        m.pair = m.pair[0] + m.pair[1], m.pair[1]

    def right():
        m.pair = m.pair[0], m.pair[0] + m.pair[1]

    step = wrap(lambda flag: nb.cond(flag, left, right))
    for flag in (True, False, True):
        step(nb.tensor(flag))
    assert [x.item() for x in m.pair] == [8, 5]


def test_a_scan_swaps_two_attributes(wrap):
    m = holding(a=1.0, b=2.0)
    first = m.a

    def body(carry, _):
        m.a, m.b = m.b, m.a
        return carry, m.a * 10 + first

    assert wrap(lambda: nb.scan(body, 0, length=3)[1])().tolist() == [21, 11, 21]
    assert (m.a.item(), m.b.item(), first.item()) == (2, 1, 1)


def test_a_branch_inside_a_loop(wrap):
    m = holding(total=0.0)

    def body(n):
        nb.cond(n % 2 == 1, lambda: setattr(m, "total", m.total + n), lambda: None)
        return n + 1

    run = wrap(lambda end: nb.while_loop(lambda n: n < end, body, 0))
    assert [(run(nb.tensor(end)), m.total.item())[1] for end in (0, 6, 2)] == [0, 9, 10]


def test_gradients_flow_through_an_attribute_that_a_scan_carries(wrap):
    m = holding(h=1.0)

    def cubed(w):
        nb.scan(lambda carry, _: (carry, setattr(m, "h", m.h * w)), 0, length=3)
        return m.h

    assert wrap(nb.grad(cubed))(nb.tensor(2.0)).item() == 12


def test_a_checkpoint_assigns_any_value(wrap):
    m, w = holding(mean=4.0, calls=0), nb.tensor(3.0, requires_grad=True)

    def forward(x):
        m.mean, m.last, m.calls = m.mean / 2 + (x * w).detach(), {"y": x * w}, m.calls + 1
        return x * w

    step = wrap(lambda x: (nb.checkpoint(forward)(x) + m.last["y"]).backward())
    step(nb.tensor(1.0)), step(nb.tensor(2.0))
    assert (m.mean.item(), m.mean.requires_grad, m.last["y"].item(), m.calls) == (8.5, False, 6, 2)
    assert w.grad.item() == 6


def test_vmap_assigns_only_what_all_lanes_share(wrap):
    m = holding(count=0.0)
    wrap(nb.vmap(lambda x: setattr(m, "count", m.count + 1) or x))(nb.ones(3))
    with pytest.raises(RuntimeError, match=r"'count' at .*test_assignments.py:\d+ .* lane.*assign it outside"):
        wrap(nb.vmap(lambda x: setattr(m, "count", x) or x))(nb.ones(3))
    assert m.count.item() == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda m: setattr(m, "flag", 1),
        lambda m: setattr(m, "new", nb.ones(())),
        lambda m: setattr(m, "h", nb.ones(2)),
        lambda m: setattr(m, "h", nn.Parameter(nb.ones(()))),
        lambda m: setattr(m, "h", m.h.add_(1) * 2),
        lambda m: delattr(m, "h"),
        lambda m: m.eval(),
    ],
)
def test_any_other_change_raises_at_its_line(wrap, change):
    m = holding(h=0.0, flag=0)
    before = dict(vars(m))
    regions = (
        lambda: nb.cond(nb.tensor(False), lambda: change(m) and None, lambda: None),
        lambda: nb.scan(lambda carry, _: (carry, change(m) and None), 0, length=2),
    )
    for region in regions:
        with pytest.raises(RuntimeError, match=r"the assignment to '\w+' at .*test_assignments.py:\d+"):
            wrap(region)()
    assert (vars(m).keys(), m.h is before["h"], m.h.item(), m.flag) == (before.keys(), True, 0, 0)


def test_a_change_that_the_body_undoes_and_a_module_that_it_makes(wrap):
    dropout = nn.Dropout(1.0)

    def body(carry, x):
        y = dropout.eval()(x) + nn.Dropout().eval()(x)
        return carry, y + dropout.train()(x)

    assert wrap(lambda xs: nb.scan(body, 0, xs)[1])(nb.ones(2)).tolist() == [2, 2]
