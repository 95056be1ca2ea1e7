"""From LLVM IR to PTX, through the NVPTX target inside llvmlite."""

import re

import llvmlite.binding as llvm

from ...llvm.builder import NEXT_MODULE
from ...llvm.machine_code import emit, linked, machine_for
from .target import Gpu
from .user_functions import with_our_math

# LLVM aborts the whole process on an intrinsic that it cannot lower, such as `llvm.exp`, so only these may reach it.
_LOWERABLE = re.compile(
    r"llvm\.(nvvm|masked|lifetime|assume|experimental\.noalias|expect|memset|memcpy|vector\.reduce"
    r"|fma|fmuladd|sqrt|fabs|floor|ceil|trunc|rint|nearbyint|round|roundeven|copysign|minnum|maxnum|minimum|maximum"
    r"|is\.fpclass|abs|[su](min|max|cmp)|[su](add|sub|mul)\.(sat|with\.overflow)|fsh[lr]|ctlz|cttz|ctpop|bswap|bitreverse)\b"
)


def ptx(source: str, target: Gpu) -> bytes:
    own, *users = source.split(NEXT_MODULE)
    with machine_for(target) as machine, linked([own, *with_our_math(users)], machine) as module:
        for function in module.functions:
            if not function.is_declaration and not re.search(rf"^define .*@{re.escape(function.name)}\(", own, re.M):
                function.linkage = "internal"
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
        for function in module.functions:
            if function.is_declaration and not _LOWERABLE.match(function.name):
                raise TypeError(f"an elementwise function calls {function.name}, which is not available on the GPU")
        return emit(machine, module, as_object=False)
