"""The CPU's back end."""

import functools
import os

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from ...backend import Backend
from ...expand.sorts import choose_sorts
from ...expand.split_k import split_k
from ...expand.winograd import convolve_by_winograd
from ...interruptions import uninterrupted
from ...loops.ir import Kernel
from ...lowering.small_kernels import concatenate_kernels
from ...schedule.flash_attention import rematerialize_attention
from ...simplify.shared_weights import share_weights
from ...simplify.sparse_updates import update_sparsely
from .kernel import CpuKernel
from .target import Target


class Cpu(Target, Backend):
    passes = frozenset(
        [
            split_k,
            choose_sorts,
            share_weights,
            update_sparsely,
            convolve_by_winograd,
            rematerialize_attention,
            concatenate_kernels,
        ]
    )
    runs_routines = True

    def generate(self, kernel: Kernel) -> CpuKernel:
        return CpuKernel(kernel, self)

    def machine_code(self, llvm_ir: str, as_object: bool = True) -> bytes:
        from ...llvm.machine_code import for_cpu  # noqa: PLC0415 - see `host`

        return for_cpu(llvm_ir, self, as_object)

    def assembly(self, llvm_ir: str) -> str:
        return self.machine_code(llvm_ir, as_object=False).decode()


@functools.cache
@uninterrupted()
def host() -> Cpu:
    """This machine's CPU, or the older one that Numba's two variables name."""
    import llvmlite.binding as llvm  # noqa: PLC0415 - loading LLVM would double the time of `import nabla_lite`

    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    if __cpu_features__.get("ASIMDDP") and "NUMBA_CPU_NAME" not in os.environ:  # which LLVM's list leaves out
        features = f"{features},+dotprod".lstrip(",")
    return Cpu(llvm.get_process_triple(), name, os.environ.get("NUMBA_CPU_FEATURES", features))
