"""`jit(freeze=True)` gives the same values, with less work at each call."""

import numpy as np
import pytest
from helpers import assert_same, counting, numpy_backend

import nabla_lite as nb
from nabla_lite import nn


def norm(kind, channels):
    layer = kind(channels)
    for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        nn.init.uniform_(tensor, 0.5, 2)
    return layer


class Branching(nn.Module):
    """The convolution's result is also read without the norm."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 8, 1), norm(nn.BatchNorm2d, 8)

    def forward(self, x):
        return self.norm(y := self.conv(x)) + y


MODELS = {
    "conv": (lambda: nn.Sequential(nn.Conv2d(4, 70, 3, 2, 1), norm(nn.BatchNorm2d, 70), nn.ReLU()), (4, 9, 9)),
    "winograd": (lambda: nn.Sequential(nn.Conv2d(64, 72, 3, padding=(1, 2)), norm(nn.BatchNorm2d, 72)), (64, 7, 8)),
    "groups": (lambda: nn.Sequential(nn.Conv2d(12, 24, 3, groups=2), norm(nn.BatchNorm2d, 24)), (12, 5, 5)),
    "depthwise": (lambda: nn.Sequential(nn.Conv2d(16, 16, 3, groups=16), norm(nn.BatchNorm2d, 16)), (16, 5, 5)),
    "transposed": (lambda: nn.Sequential(nn.ConvTranspose2d(4, 6, 2, 2), norm(nn.BatchNorm2d, 6)), (4, 3, 3)),
    "linear": (lambda: nn.Sequential(nn.Linear(300, 200), norm(nn.BatchNorm1d, 200), nn.Linear(200, 7)), (300,)),
    "another axis": (lambda: nn.Sequential(nn.Linear(8, 8), norm(nn.BatchNorm1d, 8)), (8, 8)),
    "deep": (lambda: nn.Linear(4100, 17), (4100,)),
    "branching": (Branching, (4, 3, 3)),
    "attention": (lambda: nn.TransformerEncoderLayer(24, 2, 130), (3, 24)),
}


@pytest.mark.usefixtures("checked")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_values(name, dynamic):
    make, shape = MODELS[name]
    model = make().eval().requires_grad_(False)
    frozen = nb.jit(model, freeze=True, dynamic=dynamic)
    for x in [nb.randn(count, *shape).realize() for count in ((2, 7, 61) if dynamic else (1, 13))]:
        with numpy_backend():
            wanted = model(x).numpy()
        assert_same(frozen(x), wanted, slack=20, terms=1)


def test_on_a_gpu():
    model, x = MODELS["conv"][0]().eval().requires_grad_(False), nb.randn(2, 4, 9, 9)
    wanted = model(x).numpy()
    assert_same(nb.jit(model.to("cuda"), freeze=True)(x.to("cuda")), wanted, slack=20, terms=1)


def test_a_batch_norm_leaves_one_addition(capsys):
    model = MODELS["conv"][0]().eval().requires_grad_(False)
    nb.show_graph(nb.jit(model, freeze=True), nb.ones(2, 4, 9, 9), stage="optimized")
    text = capsys.readouterr().out
    assert [text.count(f" {op}(") for op in ("matmul", "add", "subtract", "multiply", "sqrt")] == [1, 1, 0, 0, 0]


def test_the_weights_are_prepared_once_and_again_after_an_update():
    model, x = MODELS["linear"][0]().eval(), nb.randn(9, 300)
    frozen, launches = nb.jit(nb.no_grad(model), freeze=True), []
    for updates in (False, False, False, False, True, False):
        if updates:
            model[0].weight.data.mul_(2).realize()
        wanted = model(x).numpy(force=True)
        with counting() as counts:
            assert_same(frozen(x), wanted, slack=20, terms=1)
        launches.append(counts["launched"])
    assert min(launches[0], launches[4]) > launches[1] == launches[3] == launches[5]


def test_what_the_function_trains_is_not_frozen():
    def trained(freeze):
        nb.manual_seed(0)
        body, head = nn.Linear(20, 20).requires_grad_(False), nn.Linear(20, 8)
        optimizer = nb.optim.Adam(head.parameters())

        def step(x):
            optimizer.zero_grad()
            head(nn.functional.dropout(body(x))).square().mean().backward()
            optimizer.step()

        list(map(nb.jit(step, freeze=freeze), nb.randn(5, 6, 20)))
        return head.weight.numpy(force=True)

    np.testing.assert_allclose(trained(True), trained(False), atol=1e-6)


def test_a_bad_frozen_index_raises_at_every_call():
    table, ids = nb.ones(3, 2), nb.tensor([0, 5])
    function = nb.jit(lambda x: table[ids] + x, freeze=True)
    for _ in range(2):
        with pytest.raises(IndexError, match="index 5"):
            function(nb.ones(2))


def test_winograd_has_a_matmuls_error_and_spreads_no_infinity(capsys):
    layer, x = nn.Conv2d(64, 64, 3, padding=1).requires_grad_(False), nb.randn(1, 64, 13, 12).relu()
    exact = nn.functional.conv2d(x.double(), layer.weight.double(), layer.bias.double(), padding=1)
    frozen = nb.jit(layer, freeze=True)
    nb.show_graph(frozen, x, stage="optimized")
    assert "f32[16,42,64] = matmul" in capsys.readouterr().out
    assert (frozen(x) - exact).norm() < 2 * (layer(x) - exact).norm()
    x[0, 3, 4, 5] = x[0, 0, 9, 2] = np.inf
    assert_same(frozen(x).isfinite(), layer(x).isfinite().numpy())
