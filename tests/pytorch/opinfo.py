"""Checks the back end against PyTorch's own OpInfo samples: `make test-opinfo`, or with some operators' names.

Every sample runs in PyTorch, forward and backward. Each call of an operator in our table is repeated here, on the
evaluator, and the first few of each also as kernels. Then some samples go all the way through `torch.compile`.
"""

import collections
import contextlib
import itertools
import multiprocessing
import operator
import sys
import warnings

import torch
from helpers import numpy_backend
from torch.fx import Graph, GraphModule
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from nabla_lite._torch.aten import TABLE
from nabla_lite._torch.decompositions import draws
from nabla_lite._torch.partition import partitioned
from nabla_lite._torch.translation import obstacle

aten = torch.ops.aten
DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.uint8, torch.bool]
TOLERANCES = {torch.float64: 1e-6, torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 8e-2}
COMPILED_CALLS, WHOLE_SAMPLES = 1, 2
UNDEFINED = ("empty", "new_empty", "resize")  # their results are whatever the memory held


def assert_same(got, wanted, **options):
    """The tolerance is relative to the largest finite element."""
    for ours, theirs in zip(pytree.tree_leaves(got), pytree.tree_leaves(wanted), strict=True):
        tolerance = TOLERANCES.get(getattr(theirs, "dtype", None), 0)
        is_float = isinstance(theirs, torch.Tensor) and theirs.layout == torch.strided and tolerance and theirs.numel()
        scale = max(theirs.nan_to_num(0, 0, 0).abs().max().item(), 1) if is_float else 1
        limits = {"rtol": tolerance, "atol": tolerance * scale} if tolerance else {}
        torch.testing.assert_close(ours, theirs, equal_nan=True, **limits, **options)


def defined_part(op, args, results):
    """Without the order of ties, and without what only a backward operator reads."""
    if op in (aten.topk.default, aten.sort.default) and args[0].ndim:
        dim = [*args[1 + (op is aten.topk.default) :], -1][0]
        return [x.sort(dim).values for x in (results[0], args[0].gather(dim, results[1]))]
    return results[0] if op.__name__.startswith("_embedding_bag") and isinstance(results, tuple | list) else results


def reference(op, args, results):
    """PyTorch rounds a grid's coordinates to 16 bits, and so may read another pixel. We do not."""
    if not op.__name__.startswith("grid_sampler") or args[0].dtype.itemsize != 2:
        return results
    wide = op(*pytree.tree_map_only(torch.Tensor, torch.Tensor.float, args))
    return pytree.tree_map_only(torch.Tensor, lambda x: x.to(args[0].dtype), wide)


def as_graph(op, args, kwargs, results):
    graph, inputs = Graph(), []

    def placeholder(tensor):
        inputs.append(tensor)
        (node := graph.placeholder(f"x{len(inputs)}")).meta["val"] = tensor
        return node

    call = graph.call_function(op, *pytree.tree_map_only(torch.Tensor, placeholder, (args, kwargs)))
    call.meta["val"], parts = results, []
    for number, part in enumerate(results if isinstance(results, tuple | list) else ()):
        parts.append(graph.call_function(operator.getitem, (call, number)))
        parts[-1].meta["val"] = part
    if parts:
        graph.output(parts)
    else:  # a view alone would be left to PyTorch
        graph.output([graph.call_function(aten.clone.default, (call,))])
        graph.output_node().args[0][0].meta["val"] = results
    return GraphModule(torch.nn.Module(), graph), inputs, call


class Repeating(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.failures, self.seen = collections.Counter(), [], set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = op(*args, **(kwargs := kwargs or {}))
        described = pytree.tree_map_only(torch.Tensor, lambda x: (x.shape, x.dtype, x.layout), (op, args, kwargs))
        is_defined = not draws(op) and not op.__name__.startswith(UNDEFINED) and pytree.tree_leaves(results)
        if op in TABLE and is_defined and repr(described) not in self.seen:
            self.seen.add(repr(described))
            try:
                self.repeat(op, args, kwargs, results)
            except Exception as error:
                self.failures.append(f"{described}: {error!r}")
        return results

    def repeat(self, op, args, kwargs, results):
        module, inputs, call = as_graph(op, args, kwargs, results)
        if obstacle(call) is None:
            self.calls[op] += 1
            with contextlib.nullcontext() if self.calls[op] <= COMPILED_CALLS else numpy_backend():
                got = partitioned(module, "test")(*inputs)
            got = got if isinstance(results, tuple | list) else got[0]
            assert_same(defined_part(op, args, got), defined_part(op, args, reference(op, args, results)))


def with_gradients(function, sample):
    """The results, the gradients of a weighted sum of them, and the arguments afterwards."""
    torch.manual_seed(0)
    arguments = pytree.tree_map_only(torch.Tensor, fresh, (sample.input, sample.args, sample.kwargs))
    results = function(arguments[0], *arguments[1], **arguments[2])
    inputs, outputs = ([x for x in pytree.tree_leaves(tree) if is_tracked(x)] for tree in (arguments, results))
    weights = [torch.arange(x.numel()).view(x.shape).cos().to(x.dtype) for x in outputs]
    found = (
        torch.autograd.grad(outputs, inputs, weights, allow_unused=True, materialize_grads=True)
        if inputs and outputs
        else ()
    )
    return results, found, [x for x in pytree.tree_leaves(arguments) if isinstance(x, torch.Tensor)]


def fresh(x):
    """A copy that keeps the strides, and what lies around it in memory."""
    if x.layout != torch.strided:
        return x
    storage = x.untyped_storage().clone()
    return (
        x.new_empty(0).detach().set_(storage, x.storage_offset(), x.shape, x.stride()).requires_grad_(x.requires_grad)
    )


def is_tracked(x):
    return isinstance(x, torch.Tensor) and x.requires_grad


def samples_of(info, dtype):
    torch.manual_seed(0)
    is_differentiable = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    return info.sample_inputs("cpu", dtype, requires_grad=is_differentiable and dtype.is_floating_point)


def through_compile(info, sample):
    """Whether it could be judged: some of PyTorch's samples fail or differ under its own reference back end."""

    def agrees(backend):
        torch._dynamo.reset()
        compiled = torch.compile(lambda *args, **kwargs: info.op(*args, **kwargs), backend=backend)
        assert_same(with_gradients(compiled, sample), with_gradients(info.op, sample))

    try:
        agrees("nabla_lite")
    except Exception as ours:
        with contextlib.suppress(Exception):
            agrees("aot_eager")
            return ours
        return False
    return True


def check(number):
    """The calls of each operator, the number of whole samples, and the failures."""
    info, mode, whole = op_db[number], Repeating(), 0
    warnings.simplefilter("ignore")
    for dtype in [x for x in DTYPES if x in info.supported_dtypes("cpu")]:
        for sample in samples_of(info, dtype):
            with contextlib.suppress(Exception), mode:  # PyTorch's own: `mode` keeps ours
                with_gradients(info.op, sample)
    if torch.float32 in info.supported_dtypes("cpu") and not info.name.startswith(UNDEFINED):
        samples = list(samples_of(info, torch.float32))
        for sample in itertools.islice(samples[::-1], 0, None, -(-len(samples) // WHOLE_SAMPLES) or 1):
            outcome = through_compile(info, sample)
            whole += bool(outcome)
            mode.failures += [f"torch.compile of {sample.summary()}: {outcome!r}"] * isinstance(outcome, Exception)
    return (
        {str(op): count for op, count in mode.calls.items()},
        whole,
        [f"{info.full_name}: {x}" for x in mode.failures],
    )


def main(names):
    chosen = [n for n, info in enumerate(op_db) if not names or info.name in names]
    calls, whole, failures = collections.Counter(), 0, 0
    with multiprocessing.get_context("spawn").Pool(initializer=torch.set_num_threads, initargs=[1]) as pool:
        for own, samples, wrong in pool.imap_unordered(check, chosen):
            calls.update(own)
            whole, failures = whole + samples, failures + len(wrong)
            for line in wrong[:3]:
                print(line[:700], flush=True)
    print(f"{len(chosen)} OpInfos: {calls.total():,} calls of {len(calls)} of the table's {len(TABLE)} operators, and")
    print(f"{whole:,} samples through torch.compile. {failures} failed.")
    print("Not called:", *sorted(set(map(str, TABLE)) - set(calls)) if not names else ["..."])
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
