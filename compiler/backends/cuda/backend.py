"""The back end for NVIDIA's GPUs."""

from ...backend import Backend
from ...expand.block_sorts import expand_sorts
from ...expand.half import widen_last
from ...expand.long_axes import split_long_axes
from ...expand.parallel_scatters import parallelize_scatters
from ...expand.predicated_updates import predicate_updates
from ...loops.ir import Kernel
from .kernel import GpuKernel
from .target import Gpu


class Cuda(Gpu, Backend):
    passes = frozenset([expand_sorts, parallelize_scatters, split_long_axes, predicate_updates, widen_last])
    calls_blas = has_atomics = True
    assembly_comment = "//"

    def generate(self, kernel: Kernel) -> GpuKernel:
        return GpuKernel(kernel, self)

    def machine_code(self, llvm_ir: str) -> bytes:
        from .nvptx import ptx  # noqa: PLC0415 - with a warm cache, LLVM is never loaded

        return ptx(llvm_ir, self)
