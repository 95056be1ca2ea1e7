"""Forecast the carbon dioxide at Mauna Loa with a Gaussian process, whose kernel is fitted by SciPy's L-BFGS.

The kernel follows Rasmussen and Williams (2006): a smooth trend, a yearly cycle that drifts, and irregularities.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize
from command_line import Parser, bounded

import nabla_lite as nb
from nabla_lite.distributions import MultivariateNormal

FIRST_GUESS = {"trend": 50, "trend_years": 50, "cycle": 2, "cycle_years": 100, "cycle_shape": 1}
FIRST_GUESS |= {"wobble": 0.5, "wobble_years": 1, "wobble_tail": 1, "noise": 0.2}

parser = Parser(description=__doc__)
parser.add_argument("--until", type=bounded(int, 1965, 2002), default=1997, help="the first year that is held out")
parser.add_argument("--plot", default="gaussian_process.png", help="where to write the picture")
parser.add_device()
options = parser.parse_args()
nb.set_default_dtype(nb.float64)

year, month, ppm = np.loadtxt(Path(__file__).with_name("mauna_loa_co2.csv"), delimiter=",").T
times, is_seen = year + (month - 0.5) / 12, year < options.until
level = ppm[is_seen].mean()
seen, later, rise = (
    nb.tensor(x, device=options.device) for x in (times[is_seen], times[~is_seen], ppm[is_seen] - level)
)


def covariance(logarithms, a, b):
    trend, trend_years, cycle, cycle_years, cycle_shape, wobble, wobble_years, wobble_tail, noise = nb.exp(logarithms)
    gap = a[:, None] - b
    return (
        trend**2 * nb.exp(-0.5 * (gap / trend_years) ** 2)
        + cycle**2 * nb.exp(-0.5 * (gap / cycle_years) ** 2 - 2 * (nb.sin(nb.pi * gap) / cycle_shape) ** 2)
        + wobble**2 * (1 + (gap / wobble_years) ** 2 / (2 * wobble_tail)) ** -wobble_tail
        + noise**2 * (gap == 0)
    )


@nb.jit
@nb.value_and_grad
def surprise(logarithms):
    return -MultivariateNormal(nb.zeros_like(seen), covariance(logarithms, seen, seen)).log_prob(rise)


@nb.jit
def forecast(logarithms):
    factor = nb.linalg.cholesky(covariance(logarithms, seen, seen))
    across = covariance(logarithms, seen, later)
    weights = nb.linalg.cholesky_solve(across, factor)
    variance = nb.diagonal(covariance(logarithms, later, later)) - (weights * across).sum(0)
    return rise @ weights + level, nb.sqrt(variance)


def for_scipy(logarithms):
    value, gradient = surprise(nb.tensor(logarithms, device=options.device))
    return value.item(), gradient.numpy()


fit = scipy.optimize.minimize(for_scipy, np.log(list(FIRST_GUESS.values())), jac=True, method="L-BFGS-B")
print(f"log likelihood {-fit.fun:.1f}, after {fit.nfev} gradients")
for name, value in zip(FIRST_GUESS, np.exp(fit.x), strict=True):
    print(f"{name:13}{value:8.3g}")

mean, deviation = (x.numpy() for x in forecast(nb.tensor(fit.x, device=options.device)))
errors = ppm[~is_seen] - mean
print(f"held out: root mean square error {np.sqrt(np.mean(errors**2)):.2f} ppm")

figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
axes.plot(times[is_seen], ppm[is_seen], ".", markersize=2, label="fitted to")
axes.plot(times[~is_seen], ppm[~is_seen], ".", markersize=2, color="black", label="held out")
axes.plot(times[~is_seen], mean, color="C1", linewidth=1, label="forecast")
axes.fill_between(times[~is_seen], mean - 2 * deviation, mean + 2 * deviation, color="C1", alpha=0.25, label="95% band")
axes.set(xlabel="year", ylabel="parts per million", title="Carbon dioxide at Mauna Loa (Keeling and Whorf)")
axes.legend()
figure.savefig(options.plot, dpi=120)
print(f"wrote {options.plot}")
