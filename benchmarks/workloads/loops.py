"""Programs that are one `scan`, which torch.compile would unroll for many minutes."""

from .registry import workload
from .training import (
    training_operations,
    with_gradients,
)


@workload("loops", side=(4, 192, 2048), steps=(3, 100, 100))
def wave_equation_grad(xp, make, side, steps):
    def loss(params, u):
        def advance(state, _):
            before, now = state
            around = xp.roll(now, 1, 0) + xp.roll(now, -1, 0) + xp.roll(now, 1, 1) + xp.roll(now, -1, 1)
            return (now, 2 * now - before + params[0] * (around - 4 * now)), None

        return xp.mean(xp.scan(advance, (u, u), length=steps)[0][1] ** 2)

    arguments = [[make.uniform(0.1, 0.2, side, side)], make.normal(side, side)]
    return with_gradients(xp, loss), arguments, 20 * steps * side**2


@workload("loops", steps=(3, 1000, 1000))
def oscillator_fit(xp, make, steps):
    def loss(params, state, observed):
        def slope(s):
            return xp.stack([s[1], -params[0][0] * xp.sin(s[0]) - params[0][1] * s[1]])

        def midpoint_step(s, _):
            s = s + 0.01 * slope(s + 0.005 * slope(s))
            return s, s[0]

        return xp.mean((xp.scan(midpoint_step, state, length=steps)[1] - observed) ** 2)

    return with_gradients(xp, loss), [[make.uniform(0.5, 1, 2)], make.normal(2), make.normal(steps)], 50 * steps


@workload("loops", steps=(4, 2000, 2000), width=(4, 256, 256))
def ring_buffer(xp, make, steps, width):
    def run(table, slots, x):
        def advance(state, slot):
            x = xp.tanh(state[1] + table[slot])
            return (xp.with_row(state[0], slot, x), x), None

        return list(xp.scan(advance, (xp.zeros_like(table), x), slots)[0])

    return run, [make.normal(steps, width), make.integers(steps, steps), make.normal(width)], 2 * steps * width


@workload("loops", steps=(3, 500, 500), width=(4, 64, 64))
def lookup_in_loop_grad(xp, make, steps, width):
    def loss(params, tokens, start):
        return xp.sum(xp.scan(lambda h, token: (xp.tanh(0.5 * h + params[0][token]), None), start, tokens)[0] ** 2)

    arguments = [[make.normal(10 * steps, width)], make.integers(10 * steps, steps), make.normal(width)]
    return with_gradients(xp, loss), arguments, 8 * steps * width


def recurrence_with_gradient(xp, make, steps, batch, width):
    def loss(params, inputs, start):
        def step(hidden, x):
            hidden = xp.tanh(hidden @ params[0] + x + params[1])
            return hidden, (hidden * hidden).sum()

        return xp.scan(step, start, inputs)[1].mean()

    params = [make.normal(width, width, scale=0.5 * width**-0.5), make.normal(width, scale=0.1)]
    arguments = [params, make.normal(steps, batch, width), make.normal(batch, width)]
    return with_gradients(xp, loss), arguments, training_operations([batch * width * width] * steps)


@workload("scan", steps=(3, 10, 10))
def scan_10(xp, make, steps):
    return recurrence_with_gradient(xp, make, steps, 1, 16)


@workload("scan", steps=(3, 10_000, 10_000))
def scan_10000(xp, make, steps):
    return recurrence_with_gradient(xp, make, steps, 1, 16)


@workload("scan", steps=(3, 10_000, 10_000), batch=(2, 16, 16))
def scan_10000_wide(xp, make, steps, batch):
    return recurrence_with_gradient(xp, make, steps, batch, 64)
