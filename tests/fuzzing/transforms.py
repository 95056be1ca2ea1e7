"""Transforms of a function from a list of tensors to a list of tensors, which give another such function."""

import nabla_lite as nb
from nabla_lite.compiler.ir.dtypes import kind_of


def floats(tensors):
    return [x for x in tensors if kind_of(x.dtype) == "f"]


def of_floats(function, inputs):
    """`function`, with only its floating-point inputs and outputs showing."""

    def narrowed(*given):
        given = iter(given)
        return floats(function([next(given) if kind_of(x.dtype) == "f" else x for x in inputs]))

    return narrowed


def direction(x):
    return (nb.arange(x.size) % 5 - 1).reshape(x.shape).astype(x.dtype)


def vjp(function):
    def transformed(inputs):
        if not floats(inputs):
            return function(inputs)
        outputs, pull_back = nb.vjp(of_floats(function, inputs), *floats(inputs))
        return [*pull_back(list(map(direction, outputs))), *outputs[:1]]

    return transformed


def jvp(function):
    def transformed(inputs):
        if not floats(inputs):
            return function(inputs)
        outputs, tangents = nb.jvp(of_floats(function, inputs), floats(inputs), list(map(direction, floats(inputs))))
        return [*tangents, *outputs[:1]]

    return transformed


def backward(function):
    def transformed(inputs):
        leaves = [x.detach().requires_grad_() if kind_of(x.dtype) == "f" else x for x in inputs]
        outputs = function(leaves)
        for output in outputs:
            if output.requires_grad:
                output.backward(direction(output), retain_graph=True)
        return [*(x.grad for x in leaves if x.grad is not None), *(output.detach() for output in outputs[:1])]

    return transformed


def variants(x, axis):
    return nb.stack([x, nb.flip(x), nb.roll(x, 1)], axis=axis)


def vmap(function):
    def transformed(inputs):
        axes = [0, None, -1][: len(inputs)]
        mapped = [x if axis is None else variants(x, axis) for x, axis in zip(inputs, axes, strict=True)]
        return nb.vmap(lambda *given: function(list(given)), in_axes=axes)(*mapped)

    return transformed


def scan(function):
    def transformed(inputs):
        first, *others = inputs
        return nb.scan(lambda carry, x: (x, function([carry, *others])), first, variants(first, 0))[1]

    return transformed


TRANSFORMS = {"jit": nb.jit, "vjp": vjp, "jvp": jvp, "vmap": vmap, "scan": scan, "checkpoint": nb.checkpoint}
OUTERMOST = {"backward": backward}
REVERSE_MODE = {"vjp", "backward"}
