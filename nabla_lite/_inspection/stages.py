"""A graph as text, at any stage of its compilation."""

from ..compiler.cpu.kernel import CpuKernel
from ..compiler.cpu.target import host
from ..compiler.cuda.kernel import GpuKernel
from ..compiler.cuda.target import Gpu
from ..compiler.graph_text import format_graph
from ..compiler.interruptions import uninterrupted
from ..compiler.limits import CPU, GPU
from ..compiler.loops.ir import Kernel
from ..compiler.loops.text import format_kernel
from ..compiler.pipeline import build_program, optimize
from .outline import Outline
from .outline_text import format_outline
from .subjects import Subject

STAGES = ("traced", "optimized", "kernels", "loops", "llvm", "asm", "ptx")


def describe(subject: Subject, stage: str = "kernels", is_printed: bool = False) -> str:
    """For the device that the graph is on, or for a GPU if the stage is "ptx". What is printed may have colour."""
    if stage not in STAGES:
        raise ValueError(f"stage must be one of {', '.join(map(repr, STAGES))}, not {stage!r}")
    if stage == "kernels":
        return format_outline(Outline(subject), may_colour=is_printed)
    graph, is_gpu = subject.graph, stage == "ptx" or subject.is_on_gpu
    if stage in ("traced", "optimized"):
        return format_graph(graph if stage == "traced" else optimize(graph, GPU if is_gpu else CPU))
    numbers = build_program(graph, Gpu() if is_gpu else host(), subject.updates).numbers
    comment = "#" if stage == "loops" else ";" if stage == "llvm" else "//" if is_gpu else "#"
    code = {n: _code(step, stage, is_gpu).strip() for step, n in numbers.items() if isinstance(step, Kernel)}
    return "\n\n".join(f"{comment} kernel {n}\n{text}" for n, text in code.items())


@uninterrupted()
def _code(kernel: Kernel, stage: str, is_gpu: bool) -> str:
    if stage == "loops":
        return format_kernel(kernel)
    source = (GpuKernel(kernel, Gpu()) if is_gpu else CpuKernel(kernel, host())).llvm_ir()
    if stage == "llvm":
        return source
    if is_gpu:
        from ..compiler.cuda.nvptx import ptx  # noqa: PLC0415 - LLVM is slow to load

        return ptx(source, Gpu())
    from ..compiler.cpu.numba_library import assembly  # noqa: PLC0415 - Numba is slow to import

    return assembly(source, host())
