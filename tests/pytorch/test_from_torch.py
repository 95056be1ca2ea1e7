"""`from_torch`: a PyTorch model under our transforms and optimisers."""

import pickle

import numpy as np
import pytest

import nabla_lite as nb

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours.numpy(force=True), theirs.detach().numpy(), rtol=1e-9, atol=1e-12)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.Linear(3, 3))
        self.body[3].weight = self.body[0].weight
        self.constant = torch.tensor([1.0, 2.0, 3.0])

    def forward(self, x, factor=2.0):
        hidden = self.body(x)
        with torch.no_grad():
            fixed = hidden.exp()
        return {"y": hidden * hidden.detach() * self.constant * factor + fixed * hidden.max(1, True).values}


@pytest.fixture
def pair():
    torch.manual_seed(0)
    model, x = Model().double(), torch.randn(5, 3).double()
    return nb.from_torch(model, x), model, x


@pytest.mark.parametrize("wrap", [lambda function: function, nb.jit], ids=["lazy", "jit"])
@pytest.mark.long
def test_it_trains_as_the_model_does(pair, wrap):
    *models, x = pair
    for library, model, batch, wrapper in zip((nb, torch), models, (x.numpy(), x), (wrap, lambda f: f), strict=True):
        optimizer = library.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

        def step(batch, model=model, optimizer=optimizer):
            optimizer.zero_grad()
            model(batch, factor=3.0)["y"].square().mean().backward()
            optimizer.step()

        list(map(wrapper(step), [batch, batch[:3], batch]))
    ours, theirs = (model.state_dict() for model in models)
    assert list(ours) == list(theirs)
    list(map(assert_close, ours.values(), theirs.values()))


def test_transforms_and_copies(pair, capsys):
    ours, theirs, x = pair
    ours.eval(), theirs.eval()
    one, their_one = (lambda row, model=model: model(row[None])["y"].sum() for model in (ours, theirs))
    assert_close(nb.vmap(one)(x.numpy()), theirs(x)["y"].sum(1))
    assert_close(nb.jit(nb.hessian(one))(x.numpy()[0]), torch.autograd.functional.hessian(their_one, x[0]))
    assert_close(pickle.loads(pickle.dumps(ours))(x)["y"], theirs(x)["y"])
    nb.show_graph(ours, x.numpy())
    assert "hidden = self.body(x)" in capsys.readouterr().out


@pytest.mark.long
def test_a_model_from_the_transformers_library():
    transformers = pytest.importorskip("transformers")
    config = transformers.BertConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=24)
    theirs, ids = transformers.BertModel(config).double().eval(), torch.randint(99, (2, 7))
    mask = torch.tensor([[1] * 7, [1] * 4 + [0] * 3])
    result = nb.jit(nb.from_torch(theirs, ids, attention_mask=mask), freeze=True)(
        ids.numpy(), attention_mask=mask.numpy()
    )
    assert_close(result.last_hidden_state, theirs(ids, attention_mask=mask).last_hidden_state)
    assert result[0] is result["last_hidden_state"] is result.last_hidden_state


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.ones(2))

    def forward(self, x):
        return self.function(x * self.weight)


class StraightThrough(torch.autograd.Function):
    forward, backward = staticmethod(lambda ctx, x: x.round()), staticmethod(lambda ctx, gradient: gradient)


def test_what_cannot_be_carried_over_is_named():
    with pytest.warns(UserWarning, match="StraightThrough"):
        nb.from_torch(Applying(StraightThrough.apply), torch.ones(2))
    with pytest.raises(NotImplementedError, match="special_bessel_j0"):
        nb.from_torch(Applying(torch.special.bessel_j0), torch.ones(2))
    with pytest.raises(TypeError, match=r"needs a torch\.nn\.Module"):
        nb.from_torch(torch.sin, torch.ones(2))
