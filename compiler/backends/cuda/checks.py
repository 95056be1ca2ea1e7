"""The two kernels behind index checks. A program on a GPU cannot stop, so a failure is noted and it carries on.

Word 0 of the program's table says whether this run has failed. The device's record, of two words, keeps the number of
the first check that has failed since the host last looked, and the bad index.
"""

from ...ir import BOOL, INT64
from ...llvm.builder import Module
from ...llvm.memory import Pointer
from ...llvm.values import Value
from .kernel import at_place, entry_point, in_global_memory

CHECK, VERDICT = "check", "verdict"


def checks_ir() -> str:
    module = Module()
    code = entry_point(module, CHECK, ["offender", "record", "number"], threads=1)
    offender = at_place(code, "offender").viewed_as(INT64).load()
    with code.when(offender.differs(0)):
        Pointer(code, "%table", INT64).store(offender)
        record = in_global_memory(Value(code, "%record", INT64)).viewed_as(INT64)
        with code.when(record.load().equals(0)):
            record.store(Value(code, "%number", INT64))
            (record + 1).store(offender)
    code.do("ret void")

    code = entry_point(module, VERDICT, ["passed"], threads=1)
    at_place(code, "passed").viewed_as(BOOL).store(Pointer(code, "%table", INT64).load().equals(0))
    code.do("ret void")
    return str(module)
