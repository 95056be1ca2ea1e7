"""Training a language model to predict the next token, in a way that can stop after any step and go on exactly."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

import nabla_lite as nb
from nabla_lite import distributed

HELD_OUT_SHARE = 0.1  # of the text, at its end
WARM_UP_SHARE = 0.05  # of the steps
LAST_RATE_SHARE = 0.1  # of the peak learning rate
WEIGHT_DECAY = 0.1
LARGEST_GRADIENT_NORM = 1.0


@dataclasses.dataclass(frozen=True)
class Plan:
    steps: int
    batch_size: int  # over all ranks
    context: int
    learning_rate: float
    held_out_batches: int  # at most

    def rate_factor(self, step: int) -> float:
        """A straight line up, then half a cosine down."""
        warm_up = int(WARM_UP_SHARE * self.steps)
        if step < warm_up:
            return (step + 1) / warm_up
        cosine = (1 + math.cos(math.pi * (step - warm_up) / (self.steps - warm_up))) / 2
        return LAST_RATE_SHARE + (1 - LAST_RATE_SHARE) * cosine


def split_into_windows(tokens: Sequence[int], plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """Rows of `context + 1` tokens: all that are for training, and whole batches of those that are held out."""
    needed = 2 * plan.batch_size * plan.context + 1
    if len(tokens) < needed:
        raise ValueError(
            f"the text has {len(tokens)} tokens, and one batch to train on and one to hold out take {needed}. "
            "Give a longer text, or a smaller --batch-size or --context"
        )
    windows = np.lib.stride_tricks.sliding_window_view(tokens, plan.context + 1)[:: plan.context].copy()
    batches = np.clip(int(HELD_OUT_SHARE * len(windows)) // plan.batch_size, 1, plan.held_out_batches)
    boundary = len(windows) - batches * plan.batch_size
    return windows[:boundary], windows[boundary:].reshape(batches, plan.batch_size, -1)


class Trainer:
    def __init__(self, model: nb.nn.Module, tokens: Sequence[int], plan: Plan) -> None:
        self.model, self.plan = model, plan
        windows, self.held_out = split_into_windows(tokens, plan)
        share, left_over = divmod(plan.batch_size, distributed.world_size())
        if left_over:
            raise ValueError(
                f"--batch-size {plan.batch_size} must be a multiple of the {distributed.world_size()} ranks"
            )
        self.loader = nb.data.DataLoader(windows, share, shuffle=True, drop_last=True)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        groups = [
            {"params": [matrix for matrix in trained if matrix.ndim == 2], "weight_decay": WEIGHT_DECAY},
            {"params": [vector for vector in trained if vector.ndim == 1], "weight_decay": 0.0},
        ]
        self.optimizer = nb.optim.AdamW(groups, lr=plan.learning_rate, betas=(0.9, 0.99))
        distributed.data_parallel(model, self.optimizer)  # which does nothing without mpiexec
        self.scheduler = nb.optim.lr_scheduler.LambdaLR(self.optimizer, plan.rate_factor)
        self.losses: list[float] = []  # one for each step so far
        self.held_out_losses: dict[int, float] = {}  # by the number of steps before it

    def loss(self, windows: nb.Tensor) -> nb.Tensor:
        windows = windows.to(self.model.device)
        logits = self.model(windows[:, :-1])
        return nb.nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())

    @nb.jit  # forward, backward, clipping and the update are one native call
    def step(self, windows: nb.Tensor) -> nb.Tensor:
        loss = self.loss(windows)
        loss.backward()
        nb.nn.utils.clip_grad_norm_(self.model.parameters(), LARGEST_GRADIENT_NORM)
        self.optimizer.step()
        self.optimizer.zero_grad()  # last, so that no gradient outlives the call
        return distributed.all_reduce(loss, "mean")

    @nb.jit
    @nb.no_grad()
    def loss_only(self, windows: nb.Tensor) -> nb.Tensor:
        return self.loss(windows)

    def evaluate(self) -> float:
        """The held-out loss, which is also recorded."""
        self.model.eval()
        loss = sum(self.loss_only(batch).item() for batch in self.held_out) / len(self.held_out)
        self.model.train()
        self.held_out_losses[len(self.losses)] = loss
        return loss

    def train(self) -> Iterator[int]:
        """Take the steps that remain, with a progress bar. After each, yield how many are done."""
        self.model.train()
        with tqdm(
            total=self.plan.steps, initial=len(self.losses), unit="step", disable=distributed.rank() > 0
        ) as progress:
            while len(self.losses) < self.plan.steps:
                for windows in self.loader:
                    loss = self.step(windows).item()
                    if not math.isfinite(loss):
                        raise FloatingPointError(f"the loss has become {loss}. Try a smaller --learning-rate")
                    self.scheduler.step()
                    self.losses.append(loss)
                    progress.set_postfix(loss=f"{loss:.3f}", refresh=False)
                    progress.update()
                    yield len(self.losses)
                    if len(self.losses) == self.plan.steps:
                        return

    def _parts(self) -> dict[str, Any]:
        return {"model": self.model, "optimizer": self.optimizer, "scheduler": self.scheduler, "loader": self.loader}

    def state_dict(self) -> dict[str, Any]:
        """Everything that later steps depend on, down to the next batch and the next dropout mask."""
        state = {name: part.state_dict() for name, part in self._parts().items()}
        return state | {"random": nb.get_rng_state(), "losses": self.losses, "held_out_losses": self.held_out_losses}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        nb.set_rng_state(state["random"])
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.losses, self.held_out_losses = state["losses"], state["held_out_losses"]
