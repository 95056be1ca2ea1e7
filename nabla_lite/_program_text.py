"""A graph as text, at any stage of its compilation."""

from collections.abc import Iterator, Sequence

from ._recording.placement import gpu_of
from .compiler.cpu.kernel import CpuKernel
from .compiler.cpu.target import host
from .compiler.cuda.kernel import GpuKernel
from .compiler.cuda.target import Gpu
from .compiler.graph import Graph
from .compiler.graph_text import format_graph, name_nodes, node_lines, signature
from .compiler.interruptions import uninterrupted
from .compiler.limits import CPU, GPU
from .compiler.loops.ir import Kernel
from .compiler.loops.program import Check, Gemm, Point, Program, Update, every_step
from .compiler.loops.text import format_kernel
from .compiler.pipeline import build_program, optimize
from .compiler.primitives import literal

STAGES = ("traced", "optimized", "kernels", "loops", "llvm", "asm", "ptx")


def describe(graph: Graph, stage: str, updates: Sequence[Update] = ()) -> str:
    """For the device that the graph is on, or for a GPU if the stage is "ptx"."""
    if stage not in STAGES:
        raise ValueError(f"stage must be one of {', '.join(map(repr, STAGES))}, not {stage!r}")
    is_gpu = stage == "ptx" or gpu_of((*graph.inputs, *graph.nodes)) is not None
    if stage in ("traced", "optimized"):
        return format_graph(graph if stage == "traced" else optimize(graph, GPU if is_gpu else CPU))
    program = build_program(graph, Gpu() if is_gpu else host(), updates)
    if stage == "kernels":
        return "\n".join(_fused_graph(graph, program))
    comment = "#" if stage == "loops" else ";" if stage == "llvm" else "//" if is_gpu else "#"
    code = (_code(kernel, stage, is_gpu).strip() for kernel in program.kernels)
    return "\n\n".join(f"{comment} kernel {n}\n{text}" for n, text in enumerate(code))


@uninterrupted()
def _code(kernel: Kernel, stage: str, is_gpu: bool) -> str:
    if stage == "loops":
        return format_kernel(kernel)
    source = (GpuKernel(kernel, Gpu()) if is_gpu else CpuKernel(kernel, host())).llvm_ir()
    if stage == "llvm":
        return source
    if is_gpu:
        from .compiler.cuda.nvptx import ptx  # noqa: PLC0415 - LLVM is slow to load

        return ptx(source, Gpu())
    from .compiler.cpu.numba_library import assembly  # noqa: PLC0415 - Numba is slow to import

    return assembly(source, host())


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _fused_graph(traced: Graph, program: Program) -> Iterator[str]:
    names = name_nodes(program.graph)
    operations = _counted(sum(node.op is not literal for node in traced.nodes), "op")
    kernels = _counted(len(program.kernels), "kernel")
    yield f"{operations} in {kernels}, {_counted(program.arena_bytes, 'byte')} of temporaries"
    yield f"inputs: {signature(program.graph, names)}"
    shown = set()
    numbers = {kernel: number for number, kernel in enumerate(program.kernels)}
    for step in program.steps:
        assert not isinstance(step, Point)
        if isinstance(step, Check | Gemm):
            yield "check:" if isinstance(step, Check) else "cuBLAS:"
            nodes = [step.node]
        elif not isinstance(step, Kernel):
            inner = [numbers[kernel] for kernel in every_step([step]) if isinstance(kernel, Kernel)]
            yield f"{step.node.op}, with kernels {inner[0]} to {inner[-1]}:" if inner else f"{step.node.op}:"
            nodes = [step.node]
        else:
            yield f"kernel {numbers[step]}: {_counted(step.tiles, 'tile')}, {_counted(len(step.stages), 'stage')}"
            nodes = [node for node in step.nodes if node in names]
        shown.update(nodes)
        yield from (f"  {line}" for line in node_lines(nodes, names))
    yield from node_lines((node for node in program.graph.nodes if node not in shown), names)  # reshapes of results
    yield f"outputs: {', '.join(names[node] for node in program.graph.outputs)}"
    if program.overwrites:
        overwritten = {overwrite.input for overwrite in program.overwrites.values()}
        inputs = zip(program.graph.inputs, program.inputs, strict=True)
        yield f"updated in place: {', '.join(names[node] for node, buffer in inputs if buffer in overwritten)}"
