"""The likeliest mistakes of someone who comes from PyTorch or JAX. Each message has the cause, and then the fix."""

import numpy as np
import pytest

import nabla_lite as nb
from nabla_lite import nn

FROM_PYTORCH = [
    ("x.size(0)", TypeError, "number of elements", "x.shape[0]"),
    ("_, predicted = x.max(1)", ValueError, "only the values", "argmax"),
    ("_, predicted = nb.max(x, dim=1)", ValueError, "only the values", "argmax"),
    ("x.max(dim=1).indices", AttributeError, "only the values", "argmax"),
    ("x.repeat(2, 1)", TypeError, "adds a last axis", "nb.tile(x, (2, 1))"),
    ("x.split(2, dim=0)", TypeError, "gives n parts", "chunk"),
    ("nb.cat(x, x)", TypeError, "one list", "([a, b]"),
    ("nb.compile(model)", AttributeError, "no attribute", "nb.jit"),
    ("nb.utils.data.DataLoader", AttributeError, "no attribute", "nb.data"),
    ("x.to('mps')", ValueError, "mps is not supported", '"cpu"'),
    ("x.sum().backward()", RuntimeError, "requires_grad=True", "requires_grad_()"),
    ("loss = model(x).sum(); loss.backward(); loss.backward()", RuntimeError, "freed", "retain_graph=True"),
    ("w = model.weight; w -= w * 0.1", RuntimeError, "leaf tensor", "no_grad"),
    ("model(nb.ones(8, 2, 2))", ValueError, "(8, 2, 2) and (3, 4)", "flatten(1)"),
    ("cross_entropy(model(x), labels.float())", TypeError, "must be an integer", "astype(nb.int64)"),
    ("cross_entropy(model(x), labels[:, None])", ValueError, "must have shape (8,)", "squeeze"),
    ("cross_entropy(model(x), nb.tensor([3] * 8))", IndexError, "label 3 is out of bounds", "from 0 to 2"),
    ("nn.CrossEntropyLoss(model(x), labels)", TypeError, "is a layer", "nn.CrossEntropyLoss()(input, target)"),
    ("nn.ReLU(x)", TypeError, "is a layer", "nn.ReLU()(x)"),
    ("nn.Sequential(model, nn.ReLU)", TypeError, "takes a Module", "ReLU()"),
    ("nn.Sequential([model])", TypeError, "not list", "*layers"),
    ("net = nn.Module(); net.layers = [model]; net.parameters()", UserWarning, "not be trained", "nn.ModuleList"),
    ("model(np.ones((8, 4)))", UserWarning, "float64", "astype('float32')"),
    ("nb.save(model, 'model.pt')", TypeError, "cannot be saved", "state_dict()"),
    ("nb.jit(lambda x: model(x).sum().item())(x)", RuntimeError, "traced without values", "read it outside"),
    ("log = []; nb.jit(lambda x: log.append(x + 1))(x)", RuntimeError, "escaped", "Return it"),
    ("(x > 0) and (x < 1)", ValueError, "one element", "& and |"),
]
FROM_JAX = [
    ("nb.random.PRNGKey(0)", AttributeError, "no keys", "nb.manual_seed"),
    ("nb.lax.scan", AttributeError, "no attribute", "nb.scan"),
    ("nn.Conv2d(3, 4, 3)(nb.ones(2, 8, 8, 3))", ValueError, "needs 3 input channels", "permute(0, 3, 1, 2)"),
    ("nb.optim.Adam(model.parameters(), learning_rate=0.1)", TypeError, "learning_rate=0.1", "is lr"),
    ("nb.grad(lambda model: model(x).sum())(model)", TypeError, "not Linear", "loss.backward()"),
    ("nb.grad(lambda x: x * 2)(x)", TypeError, "scalar", "sum()"),
    ("nb.grad(lambda x: x * 2.0)(3)", TypeError, "int64", "3.0"),
    ("nb.grad(model(x).sum(), x)", TypeError, "takes a function", "backward()"),
    ("nb.grad(lambda x: np.sin(x).sum())(x)", UserWarning, "no gradient flows", "nb.sin"),
    ("nb.jit(lambda x: x if x.sum() > 0 else -x)(x)", RuntimeError, "traced without values", "nb.cond"),
    ("nb.jit(lambda x: x[x > 0])(x)", RuntimeError, "depends on data", "nb.where"),
    ("nb.vmap(nb.matmul)(x, nb.ones(4))", ValueError, "all of one length", "in_axes=(0, None)"),
]


@pytest.mark.filterwarnings("ignore:max.dim=. gives only")
@pytest.mark.parametrize(("code", "kind", "cause", "fix"), FROM_PYTORCH + FROM_JAX)
def test_the_message_has_the_cause_and_the_fix(code, kind, cause, fix, monkeypatch):
    monkeypatch.setattr(nn._operands, "_has_warned_of_widening", False)
    names = {"nb": nb, "nn": nn, "np": np, "cross_entropy": nn.functional.cross_entropy}
    with pytest.raises(kind) as caught:
        exec(code, names | {"x": nb.ones(8, 4), "labels": nb.zeros(8, dtype=nb.int64), "model": nn.Linear(4, 3)})
    assert fix in str(caught.value).partition(cause)[2]


def test_the_hints_leave_right_programs_alone():
    x = nb.ones(2, 3)
    first, second = x
    x.values = "the user's own"
    assert (type(x.size), first.shape, second.shape, x.values) == (int, (3,), (3,), "the user's own")
    a, b = map(list, [x.max(0), x.min(0)])
    assert (len(a), len(b)) == (3, 3)

    class Focal(nn.CrossEntropyLoss):
        def __init__(self, weight, gamma):
            super().__init__(weight)

    assert Focal(nb.ones(3), nb.ones(())).weight.shape == (3,)
    assert not hasattr(nb, "lax")
    assert not hasattr(first, "values")
