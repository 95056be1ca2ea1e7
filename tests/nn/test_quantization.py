import copy
import pickle

import numpy as np
import pytest
from helpers import assert_same, typical

import nabla_lite as nb
from nabla_lite import nn

widths = pytest.mark.parametrize("bits", [8, 4])


def layer_with(weight):
    layer = nn.Linear(*weight.shape[::-1])
    layer.weight.data = nb.tensor(weight, dtype="float32")
    return layer


@widths
def test_each_weight_is_within_half_a_step_of_its_group(bits, rng):
    """With a group of zeros, an outlier, tiny and huge groups, both signs at the extreme, and a ragged end."""
    weight = rng.standard_normal((6, 75)).astype(np.float32)
    weight[0, :32], weight[1, 3], weight[4, :2] = 0, 1000, (-5, 5)
    weight[2:4] *= np.float32([[1e-20], [1e20]])
    layer = nn.quantize(layer_with(weight), bits)
    steps = abs(layer.weight_scales.float().numpy()).repeat(32).reshape(6, -1)[:, :75]
    largest = abs(np.pad(weight, ((0, 0), (0, 21)))).reshape(6, 3, 32).max(-1).repeat(32, -1)[:, :75]
    assert (abs(layer.weight.numpy() - weight) <= steps * 0.5001).all()
    assert (steps <= largest / (2 ** (bits - 1) - 1) * 1.01).all()
    assert layer.weight_codes.numpy().nbytes == 6 * 96 * bits // 8


@widths
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_results_and_the_gradient_of_the_input(bits, device, rng, run):
    layer = nn.quantize(layer_with(rng.standard_normal((9, 44))), bits, group_size=16).to(device)
    x, w, b = rng.standard_normal((2, 3, 44)).astype("float32"), layer.weight.numpy(), layer.bias.detach().numpy()
    y, slope = run(lambda x: (layer(x.to(device)), nb.grad(lambda x: layer(x).square().sum())(x.to(device))), x)
    steps = abs(x).max(-1, keepdims=True) / 32767
    result = np.round(x / steps) * steps @ w.T + b
    for got, expected in ((y.detach(), result), (slope, 2 * result @ w)):
        assert_same(got, expected, slack=5, terms=typical(expected))


def tied():
    model = nn.Sequential(nn.Embedding(50, 32), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 50, bias=False))
    model[3].weight = model[0].weight
    return model


@widths
def test_tied_weights_stay_tied_through_saving_and_copying(bits, tmp_path):
    model, ids = tied(), nb.tensor([[1, 49, 7]])
    before = model(ids).detach().numpy()
    assert nn.quantize(model, bits) is model
    after = model(ids).detach().numpy()
    assert 0 < abs(after - before).max() < abs(before).max() * 5 / 2**bits
    nb.save(model.state_dict(), tmp_path / "model")
    loaded = nn.quantize(tied(), bits)
    loaded.load_state_dict(nb.load(tmp_path / "model"))
    for other in (model, loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model)), nn.quantize(model)):
        assert other[0].weight_codes is other[3].weight_codes
        np.testing.assert_array_equal(other(ids).detach(), after)
    assert [name for name, _ in model.named_parameters()] == ["1.bias"]
    assert f"bits={bits}, group_size=32" in repr(model)
    with pytest.raises(IndexError, match="id 50"):
        model(nb.tensor([50]))


def test_a_narrow_model_keeps_its_dtype_and_a_jitted_call_sees_the_change():
    model, ids = tied().bfloat16().requires_grad_(False), nb.tensor([3, 4])
    forward = nb.jit(model)
    before = [forward(ids) for _ in range(5)][-1]
    nn.quantize(model, 4)
    assert forward(ids).dtype == model[0].weight.dtype == nb.bfloat16
    assert forward(ids).tolist() == model(ids).tolist() != before.tolist()


def test_layers_that_read_their_childrens_weights():
    model, x = nn.TransformerEncoderLayer(32, 2, 64, dropout=0.0), nb.randn(5, 2, 32)
    before = model(x).detach().numpy()
    np.testing.assert_allclose(nn.quantize(model)(x).detach(), before, atol=0.03)


def test_mistakes_change_nothing():
    model = nn.Sequential(nn.Linear(4, 4), layer_with(np.full((2, 4), np.nan)))
    for options, message in [({"bits": 3}, "8 or 4"), ({"group_size": 0}, "group_size"), ({}, "'1' has a NaN")]:
        with pytest.raises(ValueError, match=message):
            nn.quantize(model, **options)
    with pytest.raises(ValueError, match="even"):
        nn.quantize(model, 4, 7)
    with pytest.raises(TypeError, match="needs a module"):
        nn.quantize(nb.ones(3))
    assert type(model[0]) is nn.Linear
