"""From LLVM IR to machine code, through llvmlite, which is Numba's LLVM. Several threads can do that side by side.

This is the only file that uses llvmlite's internal API. `pyproject.toml` pins the version that it is tested with.
"""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from .builder import NEXT_MODULE

_idle: defaultdict[Any, list[Any]] = defaultdict(list)  # machines, by target


@contextmanager
def machine_for(target: Any) -> Iterator[Any]:
    """One that no other thread is using."""
    try:
        machine = _idle[target].pop()
    except IndexError:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = llvm.Target.from_triple(target.triple).create_target_machine(**target.machine_options)
    yield machine
    _idle[target].append(machine)


def linked(sources: list[str], machine: Any, context: Any = None) -> Any:
    """One module, by default in a new context: a context is for one thread, and keeps every constant for ever."""
    context = context or llvm.create_context()
    module, *others = parts = [llvm.parse_assembly(source, context) for source in sources]
    for part in parts:
        part.triple, part.data_layout = machine.triple, str(machine.target_data)
    for other in others:
        defined = [function.name for function in other.functions if not function.is_declaration]
        module.link_in(other)
        for function in map(module.get_function, defined):
            if not any(b"noinline" in attributes for attributes in function.attributes):
                function.add_function_attribute("alwaysinline")
    module.verify()
    return module


def emit(machine: Any, module: Any, as_object: bool) -> bytes:
    """What `TargetMachine.emit_object` does, but outside the one lock that llvmlite holds over every call."""
    with ffi.OutputString() as error:
        if not (memory := ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, int(as_object), error)):
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(memory), ffi.lib.LLVMPY_GetBufferSize(memory))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(memory)


def for_cpu(source: str, target: Any, as_object: bool = True) -> bytes:
    """LLVM's full optimiser looks for vectors and invariants, which our IR already spells out, so we skip it."""
    with machine_for(target) as machine, linked(source.split(NEXT_MODULE), machine) as module:
        return emit(machine, _cleaned(module, machine), as_object)


def as_one_object(source: str, entry: str, parts: dict[str, str], target: Any) -> bytes:
    """`source`, with the `entry` of each part under that part's name. Only what `source` exports is visible."""
    with machine_for(target) as machine, linked([source], machine, context := llvm.create_context()) as whole:
        for name, part in parts.items():
            module = linked(part.split(NEXT_MODULE), machine, context)
            module.get_function(entry).name = name
            _hide(module, lambda symbol, name=name: symbol != name)
            whole.link_in(module)
        _hide(whole, parts.__contains__)
        return emit(machine, _cleaned(whole, machine), as_object=True)


def _hide(module: Any, is_hidden: Callable[..., bool]) -> None:
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and is_hidden(symbol.name):
            symbol.linkage = "internal"


def _cleaned(module: Any, machine: Any) -> Any:
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()  # users' scalar functions
    passes.add_sroa_pass()  # variables into registers
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module
