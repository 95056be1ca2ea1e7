"""Two scripts written for PyTorch give its losses with the imports changed and `jit` on the step."""

import math

import numpy as np
import pytest

import nabla_lite as nb

torch = pytest.importorskip("torch")


def image_classifier(lib, rng):
    nn, functional = lib.nn, lib.nn.functional

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.features = nn.Sequential(nn.Conv2d(1, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
            self.fc = nn.Linear(36, 3)

        def forward(self, x):
            x = functional.max_pool2d(self.features(x), 2)
            return functional.log_softmax(self.fc(x.view(x.shape[0], -1)), dim=1)

    model = Net()
    optimizer = lib.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

    def step(data, target):
        optimizer.zero_grad()
        output = model(data)
        loss = functional.nll_loss(output, target)
        loss.backward()
        optimizer.step()
        prediction = output.argmax(dim=1, keepdim=True)
        return loss, prediction.eq(target.view_as(prediction)).sum()

    return model, step, (rng.standard_normal((6, 1, 8, 8), "f"), rng.integers(3, size=6))


def language_model(lib, rng):
    nn, functional = lib.nn, lib.nn.functional

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = nn.ModuleDict({"tokens": nn.Embedding(11, 8), "norm": nn.LayerNorm(8)})
            self.qkv, self.head = nn.Linear(8, 24, bias=False), nn.Linear(8, 11, bias=False)
            self.head.weight = self.parts.tokens.weight
            self.register_buffer("future", lib.triu(lib.ones(5, 5), diagonal=1).bool(), persistent=False)
            self.apply(lambda module: isinstance(module, nn.Linear) and module.weight.data.normal_(0, 0.3))

        def forward(self, ids):
            x = self.parts.tokens(ids)
            q, k, v = (t.view(*ids.shape, 2, 4).transpose(1, 2) for t in self.qkv(self.parts.norm(x)).chunk(3, dim=2))
            scores = (q @ k.transpose(-2, -1) / math.sqrt(4)).masked_fill(self.future, float("-inf"))
            mixed = (lib.softmax(scores, dim=-1) @ v).transpose(1, 2).contiguous().view_as(x)
            return self.head(x + functional.gelu(mixed))

    model = Net()
    optimizer = lib.optim.AdamW(model.parameters(), lr=0.01)

    def step(text):
        logits = model(text[:, :-1])
        loss = functional.cross_entropy(logits.view(-1, 11), text[:, 1:].reshape(-1), ignore_index=-1)
        optimizer.zero_grad(set_to_none=True)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss, norm

    return model, step, (rng.integers(11, size=(3, 6)),)


@pytest.mark.parametrize("script", [image_classifier, language_model])
def test_the_curves_agree(script):
    torch.manual_seed(0)
    (ours, our_step, batch), (theirs, their_step, _) = (script(lib, np.random.default_rng(0)) for lib in (nb, torch))
    ours.load_state_dict({name: value.numpy() for name, value in theirs.state_dict().items()})
    got, wanted = (
        [[result.item() for result in step(*map(lib.tensor, batch))] for _ in range(8)]
        for lib, step in ((nb, nb.jit(our_step)), (torch, their_step))
    )
    np.testing.assert_allclose(got, wanted, rtol=1e-4)
    assert got[-1][0] < got[0][0]
