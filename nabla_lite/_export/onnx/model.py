"""The model around the translated graph: its named ends, the checks on its sizes, and its weights."""

import operator
from pathlib import Path
from typing import Any

from onnx import TensorProto, helper, numpy_helper

from ..._tracing.modes import modes
from ...compiler.ir import INT64, Array, DType
from ..tracing import Signature, Traced, refusal, spelled
from .translations import Translator, described
from .writer import Writer, element_type

OPSET, IR_VERSION = 20, 9
MOST_INLINE_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the nodes
_SMALL, _PAGE = 1024, 4096


def write_model(signature: Signature, path: Path) -> None:
    modes.marks_composites = True
    try:
        traced = signature.trace()
    finally:
        modes.marks_composites = False
    graph, names = traced.graph, list(signature.inputs)
    for node in (*graph.inputs[: len(names)], *graph.outputs):
        if node.dtype.kind == "c":
            raise refusal("a complex argument or result", node, "ONNX Runtime has none. Use nb.view_as_real")

    writer = Writer([*names, *traced.outputs])
    is_refused = _write_sizes(writer, signature, traced)
    weights = (x[..., None].view(x.real.dtype) if x.dtype.kind == "c" else x for x in traced.constants)
    results = Translator(writer, graph, [*names, *map(writer.weight, weights)]).outputs
    if is_refused:  # ONNX has no assertion, but an index out of range is an error
        stacked = writer("Unsqueeze", results[0], writer.size(0))
        results[0] = writer("Gather", stacked, writer("Squeeze", is_refused))
    writer.nodes += (helper.make_node("Identity", [x], [name]) for x, name in zip(results, traced.outputs, strict=True))

    symbols = [spelled(length, traced.given) for length in traced.symbols]
    inputs = [
        described(name, node.type, lambda n: spelled(n, symbols))
        for name, node in zip(names, graph.inputs, strict=False)
    ]
    for info in inputs:
        for axis, size in signature.axes.get(info.name, {}).items():
            info.type.tensor_type.shape.dim[axis].dim_param = size
    outputs = [
        described(name, x.type, lambda n: spelled(n, symbols))
        for name, x in zip(traced.outputs, graph.outputs, strict=True)
    ]
    nodes = [*writer.prelude, *writer.nodes]
    read = set(_names_read(nodes))
    constants = _initializers({name: x for name, x in writer.constants.items() if name in read}, path)
    model = helper.make_model(
        helper.make_graph(nodes, path.stem or "model", inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="nabla_lite",
    )
    path.write_bytes(model.SerializeToString())


def _write_sizes(writer: Writer, signature: Signature, traced: Traced) -> str | None:
    """Gives 1 if the sizes break something that the trace relied on, and else 0. None if they cannot."""
    with writer.into(writer.prelude):
        places = ((name, axis) for name in signature.inputs for axis in signature.axes.get(name, ()))
        given = [writer("Shape", name, start=axis, end=axis + 1) for name, axis in places]
        writer.symbols = [writer.size(length, given) for length in traced.symbols]
        broken = []
        for relation, size in traced.guards:
            test = writer("Less" if relation is operator.ge else "Equal", writer.size(size, given), writer.size(0))
            broken.append(writer.cast(writer("Not", test) if relation is operator.eq else test, INT64))
        return writer("Max", *broken) if broken else None


def _names_read(nodes: Any) -> list[str]:
    inner = (x.g.node for node in nodes for x in node.attribute if x.HasField("g"))
    return [*(name for node in nodes for name in node.input), *(name for each in inner for name in _names_read(each))]


def _initializers(arrays: dict[str, Array], path: Path) -> list[Any]:
    if sum(array.nbytes for array in arrays.values()) <= MOST_INLINE_BYTES:
        return [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    tensors = []
    with path.with_name(f"{path.name}.data").open("wb") as file:
        for name, array in arrays.items():
            if array.nbytes < _SMALL:  # shapes and axes, which tools must be able to read
                tensors.append(numpy_helper.from_array(array, name))
                continue
            place = {
                "location": Path(file.name).name,
                "offset": file.seek(-file.tell() % _PAGE, 1),
                "length": array.nbytes,
            }
            file.write(array.reshape(-1).view("u1").data)
            tensor = TensorProto(name=name, dims=array.shape, data_type=element_type(DType.of(array.dtype)))
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            tensors.append(tensor)
    return tensors
