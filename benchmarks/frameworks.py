"""One vocabulary over each framework, so that a workload is written once.

nabla_lite's layers are written out from primitives. Each peer gets its own best operator, as its users would write.
Imports are local because each framework is timed in a process of its own.
"""

# ruff: noqa: PLC0415

import math
from types import SimpleNamespace

import numpy as np


def nabla_lite():
    import nabla_lite as nb

    def gelu(x, approximate="none"):
        if approximate == "tanh":
            return 0.5 * x * (1 + nb.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        return 0.5 * x * (1 + nb.erf(x * math.sqrt(0.5)))

    def softmax(x, axis):
        weights = nb.exp(x - x.max(axis, keepdims=True))
        return weights / weights.sum(axis, keepdims=True)

    def cross_entropy(logits, labels):
        shifted = logits - logits.max(-1, keepdims=True)
        return (nb.log(nb.exp(shifted).sum(-1)) - shifted[nb.arange(len(labels)), labels]).mean()

    return SimpleNamespace(
        gelu=gelu,
        softmax=softmax,
        cross_entropy=cross_entropy,
        tanh=nb.tanh,
        scan=nb.scan,
        jit=nb.jit,
        value_and_grad=nb.value_and_grad,
        put=nb.tensor,
        wait=lambda outputs: outputs[-1].realize(),
        fetch=lambda tensor: tensor.cached_data,  # None, and so wrong, if the timed call left this output uncomputed
    )


def jax():
    import jax
    import jax.numpy as jnp

    def cross_entropy(logits, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1).mean()

    return SimpleNamespace(
        gelu=lambda x, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
        softmax=jax.nn.softmax,
        cross_entropy=cross_entropy,
        tanh=jnp.tanh,
        scan=jax.lax.scan,
        jit=jax.jit,
        value_and_grad=jax.value_and_grad,
        put=jnp.asarray,
        wait=lambda outputs: outputs[-1].block_until_ready(),
        fetch=np.asarray,
    )


def torch_eager():
    import torch
    from torch.nn import functional

    def value_and_grad(function):
        """Plain autograd, which has less overhead than torch.func."""

        def wrapped(params, *rest):
            leaves = [param.detach().requires_grad_() for param in params]
            value = function(leaves, *rest)
            return value.detach(), torch.autograd.grad(value, leaves)

        return wrapped

    def scan(step, carry, xs):
        ys = []
        for x in xs:
            carry, y = step(carry, x)
            ys.append(y)
        return carry, torch.stack(ys)

    return SimpleNamespace(
        tanh=torch.tanh,
        scan=scan,
        gelu=functional.gelu,
        softmax=functional.softmax,
        cross_entropy=functional.cross_entropy,
        jit=lambda function: function,
        value_and_grad=value_and_grad,
        put=torch.from_numpy,
        wait=lambda outputs: None,
        fetch=lambda tensor: tensor.detach().numpy(),
    )


def torch_compile():
    import torch

    xp = torch_eager()
    xp.jit = lambda function: torch.compile(function, dynamic=False)
    xp.value_and_grad = lambda function: lambda *args: torch.func.grad_and_value(function)(*args)[::-1]
    return xp


def reference():
    """PyTorch in float64: the values that every framework is checked against."""
    xp = torch_eager()
    put = xp.put
    xp.put = lambda array: put(array.astype(np.float64) if array.dtype.kind == "f" else array)
    return xp
