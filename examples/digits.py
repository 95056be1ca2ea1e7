"""Train a small network on scikit-learn's handwritten digits.

The forward pass, `backward()` and the update are one jitted step, which runs as one native call.
"""

import argparse
import itertools
import math
import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import nabla_lite as nb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=40)
parser.add_argument("--batch-size", type=int, default=64)
parser.add_argument("--hidden", type=int, default=128)
parser.add_argument("--learning-rate", type=float, default=0.2)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

started = time.perf_counter()
rng = np.random.default_rng(options.seed)
images, labels = load_digits(return_X_y=True)
train_images, test_images, train_labels, test_labels = train_test_split(
    (images / 8 - 1).astype(np.float32), labels, test_size=0.25, stratify=labels, random_state=options.seed
)

params = []
for inputs, outputs in itertools.pairwise([64, options.hidden, 10]):
    weight = rng.standard_normal((inputs, outputs), np.float32) / math.sqrt(inputs)
    params += [nb.tensor(weight, requires_grad=True), nb.zeros(outputs, requires_grad=True)]
velocities = [nb.zeros_like(param) for param in params]


def model(x):
    w1, b1, w2, b2 = params
    return nb.tanh(x @ w1 + b1) @ w2 + b2


def cross_entropy(logits, targets):
    shifted = logits - logits.max(-1, keepdims=True).detach()
    return (nb.log(nb.exp(shifted).sum(-1)) - shifted[nb.arange(len(targets)), targets]).mean()


@nb.jit
def step(x, targets, learning_rate):
    loss = cross_entropy(model(x), targets)
    loss.backward()
    for param, velocity in zip(params, velocities, strict=True):
        velocity.data = 0.9 * velocity + param.grad
        param.data -= learning_rate * velocity
        param.clear_grad()
    return loss


@nb.jit
@nb.no_grad()
def accuracy(x, targets):
    return (model(x).argmax(-1) == targets).mean()


size = min(options.batch_size, len(train_images))
nb.show_graph(step, train_images[:size], train_labels[:size], options.learning_rate)

with trange(options.epochs, unit="epoch") as progress:
    for epoch in progress:
        rate = options.learning_rate * (1 + math.cos(math.pi * epoch / options.epochs)) / 2  # a float: no recompiling
        batches = rng.permutation(len(train_images))[: len(train_images) // size * size].reshape(-1, size)
        losses = [step(train_images[batch], train_labels[batch], rate).item() for batch in batches]
        progress.set_postfix(loss=f"{np.mean(losses):.4f}", refresh=False)

print(f"accuracy on {len(test_images)} held-out images: {accuracy(test_images, test_labels):.1%}")
print(f"{time.perf_counter() - started:.1f} s; {nb.stats().compiled} kernels compiled, {nb.stats().loaded} loaded")
