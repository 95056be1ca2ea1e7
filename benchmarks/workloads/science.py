"""Programs that need linear algebra, FFTs or special functions."""

import math

from .registry import workload
from .training import with_gradients


@workload("science", points=(9, 768, 4096))
def gaussian_process_grad(xp, make, points):
    def loss(params, x, y, identity):
        scaled = x * params[0]
        kernel = xp.exp(-0.5 * xp.sum((scaled[:, None] - scaled[None]) ** 2, axis=-1)) + params[1] * identity
        factor = xp.linalg.cholesky(kernel)
        return 0.5 * xp.sum(xp.solve_lower(factor, y) ** 2) + xp.sum(xp.log(xp.diagonal(factor)))

    params = [make.uniform(0.5, 1.5, 4), make.uniform(0.4, 0.6, 1)]
    arguments = [params, make.normal(points, 4), make.normal(points, 1), make.identity(points)]
    return with_gradients(xp, loss), arguments, 13 * points**3 // 3


@workload("science", steps=(3, 500, 500))
def kalman_filter_grad(xp, make, steps):
    def loss(params, readings, start, drift, noise):
        motion, sensor = params

        def advance(state, reading):
            mean, covariance = motion @ state[0], motion @ state[1] @ motion.T + 0.1 * drift
            spread, surprise = sensor @ covariance @ sensor.T + noise, reading - sensor @ mean
            gain = xp.linalg.solve(spread, sensor @ covariance).T
            return (mean + gain @ surprise, covariance - gain @ spread @ gain.T), xp.sum(surprise * surprise)

        return xp.mean(xp.scan(advance, (start, drift), readings)[1])

    params = [make.normal(6, 6, scale=0.25), make.normal(3, 6)]
    arguments = [params, make.normal(steps, 3), make.normal(6), make.identity(6), make.identity(3)]
    return with_gradients(xp, loss), arguments, 6000 * steps


@workload("science", count=(70, 20_000, 2_000_000))
def many_small_solves(xp, make, count):
    def run(a, b, identity):
        return [xp.linalg.solve(a @ a.mT + identity, b)]

    return run, [make.normal(count, 4, 4), make.normal(count, 4, 1), make.identity(4)], 220 * count


@workload("science", channels=(2, 64, 512), length=(16, 1024, 1024))
def spectral_layer_grad(xp, make, channels, length):
    def loss(params, x, target):
        filtered = xp.fft.irfft(xp.fft.rfft(x) * (params[0] + 1j * params[1]))
        return xp.mean((xp.tanh(filtered) - target) ** 2)

    params = [make.normal(channels, length // 2 + 1) for _ in range(2)]
    arguments = [params, *(make.normal(16, channels, length) for _ in range(2))]
    return with_gradients(xp, loss), arguments, 16 * channels * length * int(7.5 * math.log2(length) + 15)


@workload("science", count=(20, 100_000, 10_000_000))
def count_model_grad(xp, make, count):
    def log_density(params, x, counts):
        rate, shape = xp.exp(x @ params[0]), xp.exp(params[1])
        odds = shape * xp.log(shape / (shape + rate)) + counts * xp.log(rate / (shape + rate))
        return xp.sum(xp.lgamma(counts + shape) - xp.lgamma(shape) + odds)

    arguments = [[make.normal(8, scale=0.2), make.normal(1)], make.normal(count, 8), make.counts(3, count)]
    return with_gradients(xp, log_density), arguments, 60 * count
