"""Things that differ must never share a cache entry, and things that are alike still must."""

import dataclasses

import numpy as np
import pytest
from helpers import assert_same, counting, python

import nabla_lite as nb
from nabla_lite.compiler.ir.graph import IRError
from nabla_lite.compiler.loops import fingerprint, ir


@pytest.mark.parametrize("rows", [(256, 1024), (1024, 256)])
def test_a_kernel_that_differs_only_in_the_size_of_a_buffer(tmp_path, rows):
    """With the verifier off, and then again from the disk."""
    source = """
    rng, f = np.random.default_rng(0), nb.jit(lambda a, w: a.T @ w[:256])
    for rows in {}:
        a, w = rng.standard_normal((256, 16), "f"), rng.standard_normal((rows, 192), "f")
        np.testing.assert_allclose(f(a, w), a.T @ w[:256], atol=1e-4)
    print(nb.stats().compiled)
    """
    settings = {"NABLA_LITE_CACHE_DIR": tmp_path, "NABLA_LITE_VERIFY": 0}
    assert [python(source.format(order), **settings) for order in (rows, rows[::-1])] == ["3", "0"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_verifier_finds_a_key_that_leaves_something_out(monkeypatch, tmp_path, device):
    monkeypatch.setenv("NABLA_LITE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(f"nabla_lite.compiler.backends.{device}.kernel.fingerprint", lambda kernel: str(tmp_path))
    x = nb.tensor(np.ones(4, "f"), device=device)
    nb.jit(nb.exp)(x)
    with pytest.raises(IRError, match="one key"):
        nb.jit(nb.sin)(x)


def test_only_offsets_and_notes_for_people_are_outside_the_key():
    kinds = [kind for kind in vars(ir).values() if dataclasses.is_dataclass(kind)]
    outside = {x.name for kind in kinds for x in dataclasses.fields(kind) if x.name not in fingerprint._fields(kind)}
    assert outside == {"start", "holds", "nodes", "refusals"}


def test_equal_layers_still_share_their_kernels():
    def layers(x, weights):
        for weight in weights:
            x = nb.tanh(x @ weight)
        return x

    with counting() as grown:
        nb.jit(layers)(nb.ones(37, 53).realize(), [nb.ones(53, 53).realize() for _ in range(10)])
    assert grown["compiled"] <= 4


@pytest.mark.parametrize("options", [{"legacy": "1.13"}, {"precision": 1, "floatmode": "fixed"}])
def test_no_key_follows_the_print_options(options):
    class Add(nb.Op):
        def __init__(self, amount):
            self.amount = amount

        def compute(self, x):
            return x + self.amount

    x, amount, wide = nb.zeros(3).realize(), None, nb.zeros(3, dtype="float64").realize()
    static, closed = nb.jit(lambda x, c: x + c, static_argnums=1), nb.jit(lambda x: x + amount)
    with np.printoptions(**options):
        for amount in map(np.float32, (1000001, 1000004)):
            literal = nb.jit(lambda x, c=float(amount): x + c)
            assert [y.tolist() for y in (literal(x), static(x, amount), closed(x))] == [[amount] * 3] * 3
        for amount in map(np.float64, (1, 1 + 2**-52)):
            assert Add(amount)(wide).tolist() == [amount] * 3


class Slotted(nb.Op):
    __slots__ = ("__factor",)

    def __init__(self, factor):
        self.__factor = factor

    def compute(self, x):
        return x * np.float32(np.sum(self.__factor))


class Listed(nb.Op, list):
    def __init__(self, factor):
        self.append(factor)

    def compute(self, x):
        return x * self[0]


@pytest.mark.parametrize("kind", [Slotted, Listed])
def test_ops_that_differ_outside_their_dict_are_not_merged(run, kind):
    assert_same(run(lambda x: kind(5)(x) + kind(7)(x), np.ones(2, "f")), np.full(2, 12, "f"))
    assert [run(kind(factor), np.ones(1, "f")).item() for factor in (2, 3)] == [2, 3]


def test_an_op_keeps_what_its_slots_held_at_the_call():
    factors = [[1, 2]]
    y = Slotted(factors)(nb.ones(1))
    factors[0][0] = 100
    assert (y.item(), Slotted([[1, 2]])(nb.ones(1)).item()) == (3, 3)
