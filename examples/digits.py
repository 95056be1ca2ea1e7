"""Train a small network on scikit-learn's handwritten digits.

The forward pass, `backward()` and the update are one jitted step, which runs as one native call.
"""

import argparse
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
parser.add_argument("--device", default="cpu", help="cpu, cuda, or cuda:1 for another GPU")
options = parser.parse_args()
try:
    device = nb.empty(0, device=options.device).device
except (nb.GPUDisabledException, ValueError) as error:
    raise SystemExit(f"error: {error}") from None

started = time.perf_counter()
nb.manual_seed(options.seed)
images, labels = load_digits(return_X_y=True)
train_images, test_images, train_labels, test_labels = train_test_split(
    (images / 8 - 1).astype(np.float32), labels, test_size=0.25, stratify=labels, random_state=options.seed
)
loader = nb.data.DataLoader(
    (train_images, train_labels), min(options.batch_size, len(train_images)), shuffle=True, drop_last=True
)

model = nb.nn.Sequential(nb.nn.Linear(64, options.hidden), nb.nn.Tanh(), nb.nn.Linear(options.hidden, 10)).to(device)
optimizer = nb.optim.SGD(model.parameters(), lr=options.learning_rate, momentum=0.9)
scheduler = nb.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs)


@nb.jit
def step(x, targets):
    loss = nb.nn.functional.cross_entropy(model(x.to(device)), targets.to(device))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


@nb.jit
@nb.no_grad()
def accuracy(x, targets):
    return (model(x).argmax(-1) == targets).mean()


nb.show_graph(step, *next(iter(loader)))

with trange(options.epochs, unit="epoch") as progress:
    for _ in progress:
        losses = [step(x, targets).item() for x, targets in loader]
        scheduler.step()  # a new learning rate compiles nothing
        progress.set_postfix(loss=f"{np.mean(losses):.4f}", refresh=False)

print(f"accuracy on {len(test_images)} held-out images: {accuracy(test_images, test_labels):.1%}")
print(f"{time.perf_counter() - started:.1f} s; {nb.stats().compiled} kernels compiled, {nb.stats().loaded} loaded")
