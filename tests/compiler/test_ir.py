"""The graph IR's own types, and what users see of them."""

import pickle

import numpy as np
import pytest

import nabla_lite as nb
from nabla_lite.compiler import primitives as p
from nabla_lite.compiler.backends.cpu.backend import host
from nabla_lite.compiler.ir import FLOAT32, Graph, Kind, Node, Primitive, Type
from nabla_lite.compiler.pipeline import optimize


def test_structure_tells_parameters_apart_by_name():
    op = Primitive("op", Kind.MAP, infer=lambda x, **params: x.type, numpy=None)
    x = p.parameter(type=Type((2,), FLOAT32))
    low, again, high = (Graph((x,), (op(x, **params),)).structure for params in ({"low": 1}, {"low": 1}, {"high": 1}))
    assert low == again != high


def test_the_passes_see_no_tape():
    x = p.parameter(type=Type((2,), FLOAT32))
    optimized = optimize(Graph((x,), (p.exp(p.add(x, 1)),)), host())
    assert {type(node) for node in (*optimized.inputs, *optimized.nodes) if node.op is not p.literal} == {Node}


@pytest.mark.parametrize("name", ["bool", "uint8", "int64", "float16", "float32", "float64"])
def test_users_see_numpys_dtypes_and_plain_tuples(name):
    x = nb.ones(2, 3, dtype=name)
    for tensor in (x, x.T.T, nb.jit(nb.maximum)(x, x), pickle.loads(pickle.dumps(x))):
        assert tensor.dtype is np.dtype(name)
        assert type(tensor.shape) is tuple
        assert tensor.shape == (2, 3)
