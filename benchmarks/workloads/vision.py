"""Blocks of convolutional networks. Their activations are smooth, since rounding flips some of a ReLU's kinks."""

from .registry import workload
from .training import (
    filters,
    gain_and_shift,
    training_operations,
    with_gradients,
)


@workload("vision", batch=(2, 8, 128), side=(4, 56, 56), channels=(2, 64, 64))
def residual_stage_grad(xp, make, batch, side, channels):
    def loss(params, x, target):
        first, second, shortcut, *norms = params
        y = xp.silu(xp.batch_norm(xp.conv2d(x, first, stride=2, padding=1), *norms[:2]))
        y = xp.batch_norm(xp.conv2d(y, second, padding=1), *norms[2:])
        return xp.mean((xp.silu(y + xp.conv2d(x, shortcut, stride=2)) - target) ** 2)

    wider, half = 2 * channels, side // 2
    params = [filters(make, wider, *rest) for rest in ((channels, 3), (wider, 3), (channels, 1))]
    params += gain_and_shift(make, wider) + gain_and_shift(make, wider)
    arguments = [params, make.normal(batch, channels, side, side), make.normal(batch, wider, half, half)]
    return (
        with_gradients(xp, loss),
        arguments,
        batch * half**2 * wider * training_operations([10 * channels, 9 * wider]),
    )


@workload("vision", batch=(2, 8, 128), side=(4, 56, 56), channels=(2, 24, 24))
def depthwise_block_grad(xp, make, batch, side, channels):
    def loss(params, x, target):
        expand, depthwise, project, *norms = params
        y = xp.silu(xp.batch_norm(xp.conv2d(x, expand), *norms[:2]))
        y = xp.silu(xp.batch_norm(xp.conv2d(y, depthwise, padding=1, groups=wider), *norms[2:]))
        return xp.mean((x + xp.conv2d(y, project) - target) ** 2)

    wider = 6 * channels
    params = [filters(make, wider, channels, 1), filters(make, wider, 1, 3), filters(make, channels, wider, 1)]
    params += gain_and_shift(make, wider) + gain_and_shift(make, wider)
    arguments = [params, *(make.normal(batch, channels, side, side) for _ in range(2))]
    return with_gradients(xp, loss), arguments, batch * side**2 * wider * training_operations([channels, 9, channels])


@workload("vision", batch=(1, 4, 64), side=(2, 32, 32), channels=(8, 32, 32))
def decoder_block_grad(xp, make, batch, side, channels):
    def loss(params, x, skip, target):
        up, merge, *norm = params
        y = xp.conv2d(xp.concat([xp.conv_transpose2d(x, up, stride=2), skip], axis=1), merge, padding=1)
        return xp.mean((xp.silu(xp.group_norm(y, 8, *norm)) - target) ** 2)

    params = [filters(make, 2 * channels, channels, 2), filters(make, channels, 2 * channels, 3)]
    images = [make.normal(batch, channels, 2 * side, 2 * side) for _ in range(2)]
    arguments = [params + gain_and_shift(make, channels), make.normal(batch, 2 * channels, side, side), *images]
    return with_gradients(xp, loss), arguments, batch * 8 * (side * channels) ** 2 * training_operations([1, 9])
