"""A physics-informed network. It learns a damped oscillation from its differential equation alone, with no data.

The equation is u'' + 2 d u' + w**2 u = 0, with u(0) = 1 and u'(0) = 0. The loss holds the network's second derivative,
and training differentiates that once more.
"""

import math

import matplotlib.pyplot as plt
import numpy as np
from command_line import Parser
from tqdm import trange

import nabla_lite as nb
from nabla_lite import nn

DAMPING, FREQUENCY = 1.0, 10.0

parser = Parser(description=__doc__)
parser.add_argument("--steps", type=int, default=8000)
parser.add_argument("--plot", default="pinn.png", help="where to write the picture")
parser.add_device()
options = parser.parse_args()

nb.manual_seed(0)
network = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)).to(options.device)
optimizer = nb.optim.Adam(network.parameters(), lr=5e-3)
scheduler = nb.optim.lr_scheduler.LinearLR(optimizer, start_factor=1, end_factor=0, total_iters=options.steps)


def solution(t):
    """At one time. Its form meets both initial conditions whatever the weights are."""
    return 1 + nb.tanh(5 * t) ** 2 * network((6 * t - 3).reshape(1))[0]


def residual(t):
    velocity = nb.grad(solution)
    return (nb.grad(velocity)(t) + 2 * DAMPING * velocity(t)) / FREQUENCY**2 + solution(t)


@nb.jit
def step():
    loss = (nb.vmap(residual)(nb.rand(128, device=options.device)) ** 2).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


with trange(options.steps, unit="step") as progress:
    for number in progress:
        loss = step()
        scheduler.step()
        if number % 200 == 0:
            progress.set_postfix(loss=f"{loss:.2e}", refresh=False)

times = np.linspace(0, 1, 200, dtype=np.float32)
learned = nb.vmap(solution)(times).numpy()
ringing = math.sqrt(FREQUENCY**2 - DAMPING**2)
exact = np.exp(-DAMPING * times) * (np.cos(ringing * times) + DAMPING / ringing * np.sin(ringing * times))
print(f"largest error against the exact solution: {np.abs(learned - exact).max():.4f}")

figure, axes = plt.subplots(figsize=(6, 3.5), layout="constrained")
axes.plot(times, exact, color="0.75", linewidth=5, label="exact")
axes.plot(times, learned, label="network")
axes.set(xlabel="t", ylabel="u", title="A damped oscillator, learned from its equation")
axes.legend()
figure.savefig(options.plot, dpi=120)
print(f"wrote {options.plot}")
