"""One vocabulary over each framework, on "cpu" or "cuda", so that a workload is written once.

Each gets its own best operator, as its users would write, and computes in true float32. Imports are local because each
framework is timed in a process of its own. After a call, `submit` makes sure that its work is under way, and `finish`
that all work is done. Only a GPU's calls are left to queue up.
"""

# ruff: noqa: PLC0415

import functools
from types import SimpleNamespace

import numpy as np

PRODUCT = "nabla_lite"
PEERS = ["jax", "torch_compile", "torch_eager"]

SAME_NAME = ["exp", "log", "log1p", "sqrt", "tanh", "sin", "sum", "mean", "reshape", "concat", "stack", "roll"]
SAME_NAME += ["zeros_like", "diagonal", "linalg", "fft"]
NEURAL = ["relu", "gelu", "silu", "sigmoid", "softmax", "layer_norm", "group_norm", "cross_entropy"]
NEURAL += ["conv2d", "conv_transpose2d", "max_pool2d"]
TRANSFORMS = ["jit", "grad", "value_and_grad"]


def _pick(module, names):
    return {name: getattr(module, name) for name in names}


def nabla_lite(device):
    import nabla_lite as nb
    from nabla_lite.nn import functional

    def submit(outputs):
        outputs[-1].realize()

    def finish(outputs):
        submit(outputs)
        nb.cuda.synchronize(device)

    return SimpleNamespace(
        **_pick(nb, [*SAME_NAME, *TRANSFORMS, "erf", "lgamma", "logsumexp", "permute_dims", "scan", "sort", "profile"]),
        **_pick(functional, NEURAL),
        attention=functools.partial(functional.scaled_dot_product_attention, is_causal=True),
        batch_norm=lambda x, weight, bias: functional.batch_norm(x, None, None, weight, bias, training=True),
        segment_sum=lambda rows, ids, count: nb.zeros(count, *rows.shape[1:], device=device).at[ids].add(rows),
        with_row=lambda table, index, row: table.at[index].set(row),
        largest=lambda x, k: nb.topk(x, k)[0],
        solve_lower=functools.partial(nb.linalg.solve_triangular, upper=False),
        put=lambda array: nb.tensor(array, device=device).realize(),
        submit=submit,
        finish=finish,
        fetch=lambda tensor: tensor.cached_data,  # None, and so wrong, if the timed call left this output uncomputed
    )


def jax(device):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_platforms", device)  # so that a missing GPU is an error, not a run on the CPU
    if device == "cuda":
        jax.config.update("jax_default_matmul_precision", "highest")

    def layer_norm(x, _shape, weight, bias):
        return jax.nn.standardize(x, epsilon=1e-5) * weight + bias

    def cross_entropy(logits, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1).mean()

    def normalize(x, axes, weight, bias):
        return jax.nn.standardize(x, axes, epsilon=1e-5) * weight[..., None, None] + bias[..., None, None]

    def group_norm(x, groups, weight, bias):
        grouped = x.reshape(len(x), groups, -1, *x.shape[2:])
        return normalize(grouped, (2, 3, 4), weight.reshape(groups, -1), bias.reshape(groups, -1)).reshape(x.shape)

    def conv2d(x, weight, bias=None, stride=1, padding=0, groups=1):
        y = jax.lax.conv_general_dilated(x, weight, [stride] * 2, [(padding, padding)] * 2, feature_group_count=groups)
        return y if bias is None else y + bias[:, None, None]

    def conv_transpose2d(x, weight, stride):
        layouts = ("NCHW", "OIHW", "NCHW")
        return jax.lax.conv_transpose(
            x, weight, [stride] * 2, "VALID", dimension_numbers=layouts, transpose_kernel=True
        )

    def max_pool2d(x, size):
        window = (1, 1, size, size)
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")

    def attention(q, k, v):
        return jax.nn.dot_product_attention(*(t.swapaxes(1, 2) for t in (q, k, v)), is_causal=True).swapaxes(1, 2)

    def finish(outputs):
        outputs[-1].block_until_ready()

    return SimpleNamespace(
        **_pick(jnp, [*SAME_NAME, "permute_dims", "sort"]),
        **_pick(jax, TRANSFORMS),
        **_pick(jax.nn, ["relu", "silu", "sigmoid", "softmax", "logsumexp"]),
        **_pick(jax.lax, ["erf", "lgamma", "scan"]),
        gelu=lambda x, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
        layer_norm=layer_norm,
        cross_entropy=cross_entropy,
        batch_norm=lambda x, weight, bias: normalize(x, (0, 2, 3), weight, bias),
        group_norm=group_norm,
        conv2d=conv2d,
        conv_transpose2d=conv_transpose2d,
        max_pool2d=max_pool2d,
        attention=attention,
        segment_sum=jax.ops.segment_sum,
        with_row=lambda table, index, row: table.at[index].set(row),
        largest=lambda x, k: jax.lax.top_k(x, k)[0],
        solve_lower=functools.partial(jax.scipy.linalg.solve_triangular, lower=True),
        put=lambda array: jnp.asarray(array).block_until_ready(),
        submit=finish if device == "cpu" else lambda outputs: None,
        finish=finish,
        fetch=np.asarray,
    )


def torch_eager(device):
    import torch
    from torch.nn import functional

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False

    def value_and_grad(function):
        """Plain autograd, which has less overhead than torch.func."""

        def wrapped(params, *rest):
            leaves = [param.detach().requires_grad_() for param in params]
            value = function(leaves, *rest)
            return value.detach(), torch.autograd.grad(value, leaves)

        return wrapped

    def scan(step, carry, xs=None, length=None):
        ys = []
        for x in [None] * length if xs is None else xs:
            carry, y = step(carry, x)
            ys.append(y)
        return carry, None if ys[0] is None else torch.stack(ys)

    def with_row(table, index, row):
        """In place, as its users would write it. Only for a table that the workload has made."""
        table[index] = row
        return table

    return SimpleNamespace(
        **_pick(torch, [*SAME_NAME, "erf", "lgamma", "logsumexp"]),
        **_pick(functional, NEURAL),
        permute_dims=torch.permute,
        attention=lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
        batch_norm=lambda x, weight, bias: torch.batch_norm(x, weight, bias, None, None, True, 0.1, 1e-5, x.is_cuda),
        segment_sum=lambda rows, ids, count: rows.new_zeros(count, *rows.shape[1:]).index_add(0, ids, rows),
        with_row=with_row,
        largest=lambda x, k: torch.topk(x, k).values,
        solve_lower=functools.partial(torch.linalg.solve_triangular, upper=False),
        sort=lambda x: torch.sort(x).values,
        scan=scan,
        jit=lambda function: function,
        grad=torch.func.grad,
        value_and_grad=value_and_grad,
        put=lambda array: torch.from_numpy(array).to(device),
        submit=lambda outputs: None,
        finish=lambda outputs: torch.cuda.synchronize() if device == "cuda" else None,
        fetch=lambda tensor: tensor.detach().cpu().numpy(),
    )


def torch_compile(device):
    import torch

    xp = torch_eager(device)
    xp.jit = lambda function: torch.compile(function, dynamic=False)
    xp.value_and_grad = lambda function: lambda *args: torch.func.grad_and_value(function)(*args)[::-1]
    return xp


def reference(device):
    """PyTorch in float64: the values that every framework is checked against."""
    import torch

    xp = torch_eager(device)
    put, finish = xp.put, xp.finish
    xp.put = lambda array: put(array).double() if array.dtype.kind == "f" else put(array)
    xp.finish = lambda outputs: (finish(outputs), torch.cuda.empty_cache())  # other processes share the GPU
    return xp
