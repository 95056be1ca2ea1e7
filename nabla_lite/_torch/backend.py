"""`torch.compile(model, backend="nabla_lite")`. Dynamo captures a graph, and AOTAutograd puts it in ATen."""

from collections.abc import Mapping, Sequence
from typing import Any

from functorch.compile import default_partition, make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule

from .decompositions import decompositions
from .partition import partitioned


def compile_graph(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """The entry point that PyTorch finds. `mode` chooses among Inductor's trade-offs, and changes nothing here."""
    if unknown := sorted(set(options or ()) - {"freezing"}):
        raise ValueError(f"the only option of the nabla_lite back end is 'freezing', and it was given {unknown[0]!r}")
    visible: list[int] = []

    def split(joint: GraphModule, inputs: Any, **settings: Any) -> Any:
        visible.append(settings["num_fwd_outputs"])
        return default_partition(joint, inputs, **settings)

    def for_inference(module: GraphModule, _: Any) -> Any:
        return _boxed(partitioned(module, "inference", frozen=_weights() if (options or {}).get("freezing") else ()))

    return aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=lambda module, _: _boxed(partitioned(module, "forward", visible[-1])),
        bw_compiler=lambda module, _: _boxed(partitioned(module, "backward")),
        partition_fn=split,
        decompositions=decompositions(),
    )(graph, example_inputs)


def _weights() -> set[int]:
    """The positions of the parameters and buffers that the graph does not update."""
    facts = TracingContext.get().fw_metadata
    return set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)


def _boxed(module: GraphModule) -> Any:
    return make_boxed_func(module.forward)
