"""From LLVM IR to PTX, through the NVPTX target inside llvmlite."""

import functools
import re
from typing import Any

import llvmlite.binding as llvm

from ...llvm.builder import NEXT_MODULE
from .target import Gpu
from .user_functions import with_our_math

# LLVM aborts the whole process on an intrinsic that it cannot lower, such as `llvm.exp`, so only these may reach it.
_LOWERABLE = re.compile(
    r"llvm\.(nvvm|masked|lifetime|assume|experimental\.noalias|expect|memset|memcpy|vector\.reduce"
    r"|fma|fmuladd|sqrt|fabs|floor|ceil|trunc|rint|nearbyint|round|roundeven|copysign|minnum|maxnum|minimum|maximum"
    r"|is\.fpclass|abs|[su](min|max|cmp)|[su](add|sub|mul)\.(sat|with\.overflow)|fsh[lr]|ctlz|cttz|ctpop|bswap|bitreverse)\b"
)


@functools.cache
def _machine(target: Gpu) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.chip, features=target.features, opt=2
    )


def ptx(source: str, target: Gpu) -> str:
    machine, context = _machine(target), llvm.create_context()
    own, *users = source.split(NEXT_MODULE)
    module, *linked = (llvm.parse_assembly(text, context) for text in (own, *with_our_math(users)))
    for part in (module, *linked):
        part.triple, part.data_layout = target.triple, str(machine.target_data)
    kernels = {function.name for function in module.functions if not function.is_declaration}
    for other in linked:
        module.link_in(other)
    for function in module.functions:
        if not function.is_declaration and function.name not in kernels:
            function.linkage = "internal"
    module.verify()

    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    for function in module.functions:
        if function.is_declaration and not _LOWERABLE.match(function.name):
            raise TypeError(f"an elementwise function calls {function.name}, which is not available on the GPU")
    return str(machine.emit_assembly(module))
