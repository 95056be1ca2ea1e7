"""Whole training scripts, run in PyTorch and here from the same weights and batches, and compared at every step."""

import numpy as np
import pytest
from helpers import assert_same, typical

import nabla_lite as nb

torch = pytest.importorskip("torch")


def mlp(nn):
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3))


def cnn(nn):
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 6, 2, stride=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3)),
    )


def tagger(nn):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.lstm = nn.Embedding(3, 4), nn.LSTM(4, 4, batch_first=True)
            self.attention, self.norm = nn.MultiheadAttention(4, 2, batch_first=True), nn.LayerNorm(4)
            self.head, self.unused = nn.Linear(4, 3), nn.Linear(1, 1)
            self.head.weight = self.embed.weight

        def forward(self, ids):
            x = self.lstm(self.embed(ids))[0]
            return self.head(self.norm(x + self.attention(x, x, x)[0])[:, -1])

    return Tagger()


def train(lib, wrap, model, optimizer, inputs, labels, accumulate, clip):
    """Yields every number that the script sees. The last batch of an epoch is short."""
    schedule = lib.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)

    @wrap
    def step(x, y, updates):
        loss = lib.nn.functional.cross_entropy(model(x), y) / accumulate
        loss.backward()
        if updates:
            if clip:
                lib.nn.utils.clip_grad_norm_(model.parameters(), clip)
            optimizer.step()
            optimizer.zero_grad()
        return loss

    predict = wrap(lib.no_grad()(lambda x: model(x)))
    for _ in range(2):
        model.train()
        for n, start in enumerate(range(0, len(inputs), 4)):
            updates = (n + 1) % accumulate == 0
            yield step(lib.tensor(inputs[start : start + 4]), lib.tensor(labels[start : start + 4]), updates)
            if updates:
                schedule.step()
        model.eval()
        yield predict(lib.tensor(inputs[:4]))
    yield from model.state_dict().values()


def compare(make_model, make_optimizer, inputs, wrap, accumulate=1, clip=None, dtype="float64", slack=1e4):
    torch.manual_seed(0)
    theirs, ours = make_model(torch.nn).to(getattr(torch, dtype)), make_model(nb.nn).to(dtype)
    ours.load_state_dict(theirs.state_dict())
    inputs = inputs.astype(dtype) if inputs.dtype.kind == "f" else inputs
    script = inputs, np.arange(len(inputs)) % 3, accumulate, clip
    expected = train(torch, lambda function: function, theirs, make_optimizer(torch.optim, theirs), *script)
    for got, wanted in zip(train(nb, wrap, ours, make_optimizer(nb.optim, ours), *script), expected, strict=True):
        assert_same(got, wanted.detach().numpy(), slack, typical(wanted.detach()))


@pytest.fixture(params=["lazy", "jit"])
def wrap(request):
    return nb.jit if request.param == "jit" else lambda function: function


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
        ("Adam", {"weight_decay": 0.1, "amsgrad": True, "betas": (0.8, 0.7)}),
        ("AdamW", {}),
        ("Adagrad", {}),
        ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
        ("RMSprop", {}),
        ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1, "alpha": 0.9}),
    ],
    ids=str,
)
def test_optimisers(name, options, wrap, rng):
    def make_optimizer(optim, model):
        groups = [{"params": model[0].parameters()}, {"params": model[2].parameters(), "lr": 0.01}]
        return getattr(optim, name)(groups, lr=0.05, **options)

    compare(mlp, make_optimizer, rng.standard_normal((12, 5)), wrap)


def test_a_cnn_with_batch_norm_accumulation_and_a_short_last_batch(wrap, rng):
    def make_optimizer(optim, model):
        return optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    compare(cnn, make_optimizer, rng.standard_normal((15, 2, 8, 8)), wrap, accumulate=2, dtype="float32", slack=20)


def test_a_sequence_model_with_tied_and_unused_weights_and_clipping(wrap, rng):
    def make_optimizer(optim, model):
        return optim.AdamW(model.parameters(), lr=0.02, eps=1e-4)

    compare(tagger, make_optimizer, rng.integers(3, size=(8, 5)), wrap, clip=0.5)


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop", "Adagrad"])
def test_optimiser_state_moves_between_the_libraries(name):
    def steps(lib, state=None):
        weight = lib.nn.Parameter(lib.tensor(np.arange(3.0)))
        optimizer = getattr(lib.optim, name)([weight], lr=0.1, **{"momentum": 0.5} if "Ada" not in name else {})
        if state:
            optimizer.load_state_dict(state)
        for _ in range(2):
            weight.grad = weight.detach() + 1
            optimizer.step()
        return weight.detach().numpy(), optimizer.state_dict()

    ours = nb.tree.map(lambda x: torch.tensor(x.numpy()) if isinstance(x, nb.Tensor) else x, steps(nb)[1])
    expected, _ = steps(torch, steps(torch)[1])
    assert_same(steps(nb, steps(torch)[1])[0], expected, slack=10)
    assert_same(steps(torch, ours)[0], expected, slack=10)
