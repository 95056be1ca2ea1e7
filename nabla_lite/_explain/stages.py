"""A graph as text, at any stage of its compilation."""

from ..compiler.backends.cuda.backend import Cuda
from ..compiler.interruptions import uninterrupted
from ..compiler.ir.text import format_graph
from ..compiler.loops.ir import Kernel
from ..compiler.loops.text import format_kernel
from ..compiler.pipeline import new_job, optimize, run_passes
from .outline import Outline
from .outline_text import format_outline
from .subjects import Subject

STAGES = ("traced", "optimized", "schedule", "kernels", "loops", "llvm", "asm", "ptx")


def describe(subject: Subject, stage: str = "kernels", is_printed: bool = False) -> str:
    """For the device that the graph is on, or for a GPU if the stage is "ptx". What is printed may have colour."""
    if stage not in STAGES:
        raise ValueError(f"stage must be one of {', '.join(map(repr, STAGES))}, not {stage!r}")
    if stage == "kernels":
        return format_outline(Outline(subject), may_colour=is_printed)
    if stage == "traced":
        return format_graph(subject.graph)
    backend = Cuda() if stage == "ptx" else subject.backend
    if stage == "optimized":
        return format_graph(optimize(subject.graph, backend))
    program = run_passes(subject.graph, job := new_job(backend, subject.updates))
    if stage == "schedule":
        return "\n\nin the body of a loop or a branch:\n".join("\n".join(each.lines()) for each in job.schedules)

    @uninterrupted()
    def code(kernel: Kernel) -> str:
        if stage == "loops":
            return format_kernel(kernel)
        llvm_ir = backend.generate(kernel).llvm_ir()
        return llvm_ir if stage == "llvm" else backend.assembly(llvm_ir)

    comment = {"loops": "#", "llvm": ";"}.get(stage, backend.assembly_comment)
    kernels = ((n, step) for step, n in program.numbers.items() if isinstance(step, Kernel))
    return "\n\n".join(f"{comment} kernel {n}\n{code(kernel).strip()}" for n, kernel in kernels)
