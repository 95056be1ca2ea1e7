"""A training run that is stopped and resumed is the run that was not."""

import itertools

import numpy as np
from helpers import counting

import nabla_lite as nb


class Run:
    def __init__(self, seed):
        nb.manual_seed(seed)
        x = np.random.default_rng(0).standard_normal((24, 4), np.float32)
        model = nb.nn.Sequential(nb.nn.Linear(4, 4), nb.nn.Dropout(0.3))
        optimizer = nb.optim.AdamW(model.parameters(), lr=0.1)
        self.scheduler = nb.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)
        self.loader = nb.data.DataLoader(x, 8, shuffle=True)
        self.parts = [model, optimizer, self.scheduler, self.loader]

        @nb.jit
        def step(x):
            optimizer.zero_grad()
            loss = ((model(x) - x) ** 2).mean()
            loss.backward()
            optimizer.step()
            return loss

        self.step = step

    def train(self, steps):
        losses = []
        for x in itertools.islice(itertools.chain.from_iterable(itertools.repeat(self.loader)), steps):
            losses.append(self.step(x).item())
            self.scheduler.step()
        return losses

    def state(self):
        return [part.state_dict() for part in self.parts], nb.get_rng_state()

    def restore(self, states, random):
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)
        nb.set_rng_state(random)


def test_the_losses_are_the_same_bit_for_bit(tmp_path):
    with counting() as grown:
        whole = Run(0).train(11)
    assert (grown["traces"], len(set(whole))) == (1, 11)

    stopped = Run(0)
    assert stopped.train(4) == whole[:4]
    nb.save(stopped.state(), tmp_path / "run")
    stopped.train(1)
    for run in (Run(1), stopped):  # a new one, and one whose step is already traced
        run.restore(*nb.load(tmp_path / "run"))
        assert run.train(7) == whole[4:]
