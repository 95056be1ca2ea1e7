"""Sample a hierarchical model with the No-U-Turn Sampler (Hoffman and Gelman, 2014). All the chains are one program.

The data are the effects of coaching at eight schools (Rubin, 1981). The sampler is written for one chain, with loops in
place of recursion, and `vmap` runs several.
"""

from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from command_line import Parser, bounded

import nabla_lite as nb
from nabla_lite.distributions import Cauchy, Normal

EFFECTS, ERRORS = [28.0, 8, -3, 7, -1, 1, 18, 12], [15.0, 10, 16, 11, 9, 11, 10, 18]
DIMENSIONS, DEEPEST, DIVERGENT, WANTED_ACCEPTANCE = 10, 10, 1000, 0.9

parser = Parser(description=__doc__)
parser.add_argument("--chains", type=bounded(int, 2), default=4)
parser.add_argument("--draws", type=bounded(int, 10), default=2000, help="for each chain, after as many to warm up")
parser.add_argument("--plot", default="nuts.png", help="where to write the picture")
parser.add_device()
options = parser.parse_args()


def log_density(position):
    """Of the mean effect, the logarithm of the effects' spread, and how many spreads each school is off the mean."""
    mean, log_spread, offsets = position[0], position[1], position[2:]
    prior = Normal(0, 5).log_prob(mean) + Cauchy(0, 5).log_prob(nb.exp(log_spread)) + log_spread
    schools = Normal(0, 1).log_prob(offsets) + Normal(mean + nb.exp(log_spread) * offsets, ERRORS).log_prob(EFFECTS)
    return prior + schools.sum()


class Point(NamedTuple):
    position: nb.Tensor
    momentum: nb.Tensor
    slope: nb.Tensor
    energy: nb.Tensor


class Path(NamedTuple):
    """Consecutive points, of which one has been picked in proportion to its density."""

    end: Point
    pick: nb.Tensor
    log_weight: nb.Tensor
    momenta: nb.Tensor  # their sum
    length: nb.Tensor
    acceptance: nb.Tensor  # summed too
    has_ended: nb.Tensor


def choose(condition, if_true, if_false):
    return nb.tree.map(lambda a, b: nb.where(condition, a, b), if_true, if_false)


def leapfrog(point, step):
    halfway = point.momentum + step / 2 * point.slope
    position = point.position + step * halfway
    density, slope = nb.value_and_grad(log_density)(position)
    momentum = halfway + step / 2 * slope
    return Point(position, momentum, slope, momentum @ momentum / 2 - density)


def turns_back(first, last, momenta):
    return ((first * momenta).sum(-1) <= 0) | ((last * momenta).sum(-1) <= 0)


def extension(start, step, depth, first_energy):
    """Up to 2**depth points after `start`. It ends early if a run of 2, 4, 8 or more of them turns back."""
    runs = 2 ** nb.arange(1, DEEPEST + 1, device=options.device)

    def advance(state):
        path, first_momenta, earlier_sums = state  # the last two have a row for the current run of each length
        point = leapfrog(path.end, step)
        log_weight = nb.nan_to_num(first_energy - point.energy, nan=-nb.inf)
        total, momenta = nb.logaddexp(path.log_weight, log_weight), path.momenta + point.momentum
        begins = (path.length % runs == 0)[:, None]
        first_momenta, earlier_sums = choose(begins, (point.momentum, path.momenta), (first_momenta, earlier_sums))
        turned = turns_back(first_momenta, point.momentum, momenta - earlier_sums) & ((path.length + 1) % runs == 0)
        pick = nb.where(nb.rand_like(total) < nb.exp(log_weight - total), point.position, path.pick)
        acceptance = path.acceptance + nb.exp(nb.minimum(log_weight, 0))
        has_ended = turned.any() | (log_weight < -DIVERGENT)
        return Path(point, pick, total, momenta, path.length + 1, acceptance, has_ended), first_momenta, earlier_sums

    empty, rows = (
        Path(start, start.position, -nb.inf, 0 * start.momentum, 0, 0.0, False),
        0 * runs[:, None] * start.slope,
    )
    return nb.while_loop(lambda s: (s[0].length < 2**depth) & ~s[0].has_ended, advance, (empty, rows, rows))[0]


def transition(position, step):
    """Doubles a path, forwards or backwards at random, until it turns back. Gives the pick, and the mean acceptance."""
    momentum, (density, slope) = nb.randn_like(position), nb.value_and_grad(log_density)(position)
    start = Point(position, momentum, slope, momentum @ momentum / 2 - density)

    def double(state):
        depth, beginning, path = state
        forwards = nb.rand_like(step) < 0.5
        more = extension(choose(forwards, path.end, beginning), nb.where(forwards, step, -step), depth, start.energy)
        beginning, end = choose(forwards, (beginning, more.end), (more.end, path.end))
        moves = ~more.has_ended & (nb.rand_like(step) < nb.exp(more.log_weight - path.log_weight))
        pick, total = nb.where(moves, more.pick, path.pick), nb.logaddexp(path.log_weight, more.log_weight)
        momenta = path.momenta + more.momenta
        has_ended = more.has_ended | turns_back(beginning.momentum, end.momentum, momenta)
        sums = path.length + more.length, path.acceptance + more.acceptance
        return depth + 1, beginning, Path(end, pick, total, momenta, *sums, has_ended)

    alone = Path(start, position, 0.0, momentum, 0, 0.0, False)
    *_, path = nb.while_loop(lambda s: (s[0] < DEEPEST) & ~s[2].has_ended, double, (0, start, alone))
    return path.pick, path.acceptance / path.length


def chain(position):
    """While it warms up, the step follows the acceptance, by ever smaller changes."""

    def draw(state, number):
        position, acceptance = transition(state[0], nb.exp(state[1]))
        change = nb.where(number < options.draws, (acceptance - WANTED_ACCEPTANCE) / (number + 1) ** 0.6, 0)
        return (position, state[1] + change), position

    numbers = nb.arange(2 * options.draws, device=options.device)
    return nb.scan(draw, (position, nb.zeros_like(position[0])), numbers)[1][options.draws :]


nb.manual_seed(0)
draws = nb.jit(nb.vmap(chain))(nb.randn(options.chains, DIMENSIONS, device=options.device)).numpy()

figure, rows = plt.subplots(2, 2, figsize=(8, 4.5), layout="constrained", width_ratios=[2, 1], sharey="row")
results = {"mean effect": draws[..., 0], "spread": np.exp(draws[..., 1])}
for (name, chains), (trace, histogram) in zip(results.items(), rows, strict=True):
    r_hat = np.sqrt(1 + chains.mean(1).var(ddof=1) / chains.var(1, ddof=1).mean())  # near 1 if the chains agree
    print(f"{name:12} mean {chains.mean():.2f}  deviation {chains.std():.2f}  R-hat {r_hat:.3f}")
    trace.plot(chains.T, linewidth=0.4, alpha=0.7)
    trace.set(xlabel="draw", ylabel=name)
    histogram.hist(chains.T, 40, histtype="step", density=True, orientation="horizontal")
    histogram.set(xlabel="density")
figure.suptitle(f"Eight schools, {options.chains} chains")
figure.savefig(options.plot, dpi=120)
print(f"wrote {options.plot}")
