"""Fit the four rates of a predator-prey model (Lotka-Volterra) to noisy counts, by differentiating through its solver.

The solver is a `scan` of Runge-Kutta steps. It compiles once, however many steps there are.
"""

import matplotlib.pyplot as plt
import numpy as np
from command_line import Parser
from tqdm import trange

import nabla_lite as nb

TRUE_RATES = {"birth": 1.1, "predation": 0.4, "death": 0.4, "growth": 0.1}
START, DURATION, SOLVER_STEPS, SEEN_EVERY = [6.0, 2.0], 20.0, 1000, 20

parser = Parser(description=__doc__)
parser.add_argument("--steps", type=int, default=1500)
parser.add_argument("--plot", default="fit_ode.png", help="where to write the picture")
parser.add_device()
options = parser.parse_args()


def simulate(rates):
    birth, predation, death, growth = rates
    dt = DURATION / SOLVER_STEPS

    def slope(state):
        prey, predators = state
        return state * nb.stack([birth - predation * predators, growth * prey - death])

    def advance(state, _):
        k1 = slope(state)
        k2 = slope(state + dt / 2 * k1)
        k3 = slope(state + dt / 2 * k2)
        k4 = slope(state + dt * k3)
        return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), state

    return nb.scan(advance, nb.tensor(START, device=rates.device), length=SOLVER_STEPS)[1]


nb.manual_seed(0)
truth = simulate(nb.tensor(list(TRUE_RATES.values()), device=options.device))[::SEEN_EVERY]
observed = truth * nb.exp(0.05 * nb.randn_like(truth))  # synthetic, with 5% noise

log_rates = nb.tensor(np.log([0.8, 0.3, 0.6, 0.15]), dtype="float32", device=options.device, requires_grad=True)
first_guess = simulate(nb.exp(log_rates)).numpy()
optimizer = nb.optim.Adam([log_rates], lr=0.02)
scheduler = nb.optim.lr_scheduler.LinearLR(optimizer, start_factor=1, end_factor=0, total_iters=options.steps)


@nb.jit
def step():
    loss = (nb.log(simulate(nb.exp(log_rates))[::SEEN_EVERY] / observed) ** 2).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


with trange(options.steps, unit="step") as progress:
    for _ in progress:
        loss = step()
        scheduler.step()
        progress.set_postfix(loss=f"{loss:.4f}", refresh=False)

rates = nb.exp(log_rates)
for (name, true), fitted in zip(TRUE_RATES.items(), rates.tolist(), strict=True):
    print(f"{name:10} true {true:.3f}  fitted {fitted:.3f}")

times, fitted = np.linspace(0, DURATION, SOLVER_STEPS, endpoint=False), simulate(rates).numpy()
figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
for column, (name, colour) in enumerate([("prey", "C0"), ("predators", "C1")]):
    axes.plot(times[::SEEN_EVERY], observed[:, column].numpy(), ".", color=colour, label=f"{name}, observed")
    axes.plot(times, first_guess[:, column], ":", color=colour, alpha=0.6, label="first guess")
    axes.plot(times, fitted[:, column], color=colour, label="fitted")
axes.set(xlabel="time", ylabel="population", title="Rates fitted through the solver")
figure.legend(loc="outside right center")
figure.savefig(options.plot, dpi=120)
print(f"wrote {options.plot}")
