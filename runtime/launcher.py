"""The native loop that runs a program's steps, and the native half of the thread pool.

Both are written in LLVM IR, like the kernels, so that they need no C compiler and never hold the GIL.

To share out a kernel, the caller describes it in the pool's state and sets REMAINING to its number of tiles. Each
thread, the caller included, then takes a share by lowering REMAINING. A worker that is asleep or descheduled simply
takes none, so nobody ever waits for a thread that has no work in hand.
"""

import enum
from collections.abc import Iterator
from contextlib import contextmanager

from ..compiler.codegen.builder import Function, Module
from ..compiler.codegen.memory import Pointer
from ..compiler.codegen.values import Value, Variable, constant, count
from ..compiler.cpu.target import Target
from ..compiler.dtypes import BOOL, INT64, UINT8

LINE = 8  # words in a cache line
_SPINS = 8192  # before a worker sleeps: some hundreds of microseconds


class Pool(enum.IntEnum):
    """The words of the pool's state. Those that threads contend for have a cache line each."""

    THREADS, ACQUIRE, RELEASE, YIELD, STOP = range(5)
    IN_USE = LINE
    REMAINING, KERNEL, ARGUMENTS, TILES, SCRATCH, SCRATCH_STRIDE = range(2 * LINE, 2 * LINE + 6)
    DONE = 3 * LINE
    WORKERS = 4 * LINE  # a line for each thread follows


class Worker(enum.IntEnum):
    POOL, NUMBER, ASLEEP, LOCK = range(4)


class Step(enum.IntEnum):
    """The words of one step in a program's table. A (slot, byte offset) pair for each argument follows them."""

    KERNEL, TILES, IS_PARALLEL, ARGUMENT_COUNT, ARGUMENTS = range(5)  # a check has no kernel


class Call(enum.IntEnum):
    """The words that describe one run of a program. The address in each slot follows them."""

    TABLE, STEPS, MOST_ARGUMENTS, POOL, SCRATCH, SCRATCH_STRIDE, SLOTS = range(7)


class _Words:
    """An array of int64 that other threads may be using."""

    def __init__(self, pointer: Pointer) -> None:
        self.pointer, self.code = pointer, pointer.code

    @staticmethod
    def at(address: Value) -> "_Words":
        return _Words(Pointer.at(address, INT64))

    def __getitem__(self, word: Value | int) -> Value:
        return self._result(f"load atomic i64, {self.pointer + word} acquire, align 8")

    def __setitem__(self, word: Value | int, value: Value | int) -> None:
        self.code.do(f"store atomic {self._word(value)}, {self.pointer + word} release, align 8")

    def update(self, operation: str, word: int, value: Value | int) -> Value:
        """Atomically, returning what was there."""
        return self._result(f"atomicrmw {operation} {self.pointer + word}, {self._word(value)} seq_cst")

    def replace(self, word: int, expected: Value | int, value: Value | int) -> Value:
        """Atomically, if the word is as expected. Returns whether it was."""
        pair = self.code.let(
            f"cmpxchg {self.pointer + word}, {self._word(expected)}, {self._word(value)} seq_cst seq_cst"
        )
        return Value(self.code, self.code.let(f"extractvalue {{i64, i1}} {pair}, 1"), BOOL)

    def _word(self, value: Value | int) -> Value:
        return value if isinstance(value, Value) else constant(self.code, int(value), INT64)

    def _result(self, instruction: str) -> Value:
        return Value(self.code, self.code.let(instruction), INT64)


def _call(address: Value, *arguments: object) -> None:
    address.code.do(f"call void {Pointer.at(address, UINT8).name}({', '.join(map(str, arguments))})")


def _parameter(code: Function, name: str) -> _Words:
    return _Words(Pointer(code, f"%{name}", INT64))


@contextmanager
def _spinning(code: Function, target: Target) -> Iterator[tuple[Variable, str]]:
    """A loop that pauses between steps. Yields its count of steps, and the instruction that leaves it."""
    spins = Variable(constant(code, 0, INT64))
    with code.forever() as leave:
        yield spins, leave
        spins.set(spins.get() + 1)
        if target.is_x86:
            code.call("void", "llvm.x86.sse2.pause")


def _define_take_shares(module: Module) -> None:
    """Run tiles until none remain. Shares shrink as the work runs out, so that threads finish together."""
    code = Function(module, "take_shares", "internal void", "ptr %pool, i64 %number")
    pool = _parameter(code, "pool")
    with code.forever() as leave:
        remaining = pool[Pool.REMAINING]
        with code.when(remaining.equals(0)):
            code.leave(leave)
        share = (remaining / (pool[Pool.THREADS] * 2)).at_least(1)
        with code.when(pool.replace(Pool.REMAINING, remaining, remaining - share)):
            # Read only now: the kernel cannot change until this share is done.
            first = pool[Pool.TILES] - remaining
            scratch = pool[Pool.SCRATCH] + pool[Pool.SCRATCH_STRIDE] * Value(code, "%number", INT64)
            arguments = Pointer.at(pool[Pool.ARGUMENTS], UINT8)
            _call(pool[Pool.KERNEL], arguments, first, first + share, Pointer.at(scratch, UINT8))
            pool.update("add", Pool.DONE, share)
    code.do("ret void")


def _define_work(module: Module, target: Target) -> None:
    """A worker's life: spin for a while after each kernel, then sleep on a lock."""
    code = Function(module, "work", "void", "ptr %worker")
    worker = _parameter(code, "worker")
    pool = _Words.at(worker[Worker.POOL])
    with _spinning(code, target) as (spins, leave):
        with code.when(pool[Pool.REMAINING] > 0):
            code.call("void", "take_shares", str(pool.pointer), str(worker[Worker.NUMBER]))
            spins.set(constant(code, 0, INT64))
        with code.when(spins.get() > _SPINS):
            with code.when(pool[Pool.STOP].differs(0)):
                code.leave(leave)
            worker[Worker.ASLEEP] = 1
            _call(pool[Pool.ACQUIRE], Pointer.at(worker[Worker.LOCK], UINT8), "i32 1")
            spins.set(constant(code, 0, INT64))
    code.do("ret void")


def _define_share_out(module: Module, target: Target) -> None:
    """Run the kernel that the pool's state describes on all threads, and wait for its last tile."""
    code = Function(module, "share_out", "internal void", "ptr %pool")
    pool = _parameter(code, "pool")
    tiles = pool[Pool.TILES]
    pool[Pool.DONE] = 0
    pool.update("xchg", Pool.REMAINING, tiles)
    with count(code, pool[Pool.THREADS].at_most(tiles), start=1) as number:
        worker = _Words(pool.pointer + (number * LINE + int(Pool.WORKERS)))
        with code.when(worker[Worker.ASLEEP].differs(0)):
            worker[Worker.ASLEEP] = 0
            _call(pool[Pool.RELEASE], Pointer.at(worker[Worker.LOCK], UINT8))
    code.call("void", "take_shares", str(pool.pointer), "i64 0")
    with _spinning(code, target) as (spins, leave):
        with code.when(pool[Pool.DONE].equals(tiles)):
            code.leave(leave)
        with code.when(spins.get() > _SPINS):  # the thread that we wait for may need this core
            _call(pool[Pool.YIELD])
    code.do("ret void")


def _define_run(module: Module) -> None:
    """Run every step. Returns 0, or one more than the position of the check that failed."""
    code = Function(module, "run", "i64", "ptr %call")
    call = _parameter(code, "call")
    pool = _Words.at(call[Call.POOL])
    arguments = Pointer(code, code.let(f"alloca i64, {call[Call.MOST_ARGUMENTS]}"), INT64)
    cursor = Variable(call[Call.TABLE])
    with count(code, call[Call.STEPS]) as position:
        step = _Words.at(cursor.get())
        with count(code, step[Step.ARGUMENT_COUNT]) as number:
            pair = _Words(step.pointer + (number * 2 + int(Step.ARGUMENTS)))
            (arguments + number).store(call[pair[0] + int(Call.SLOTS)] + pair[1])
        cursor.set(cursor.get() + (step[Step.ARGUMENT_COUNT] * 2 + int(Step.ARGUMENTS)) * 8)

        is_check = step[Step.KERNEL].equals(0)
        with code.when(is_check), code.when(Pointer.at(arguments.load(), INT64).load().differs(0)):
            code.leave(f"ret {position + 1}")

        # The pool serves one caller at a time. Any other runs its kernels alone.
        alone = Variable(~is_check)
        wants_pool = step[Step.IS_PARALLEL].differs(0) & (pool[Pool.THREADS] > 1)
        with code.when(wants_pool), code.when(pool.replace(Pool.IN_USE, 0, 1)):
            pool[Pool.KERNEL], pool[Pool.TILES] = step[Step.KERNEL], step[Step.TILES]
            pool[Pool.ARGUMENTS] = Value(code, code.let(f"ptrtoint {arguments} to i64"), INT64)
            pool[Pool.SCRATCH], pool[Pool.SCRATCH_STRIDE] = call[Call.SCRATCH], call[Call.SCRATCH_STRIDE]
            code.call("void", "share_out", str(pool.pointer))
            pool[Pool.IN_USE] = 0
            alone.set(constant(code, False, BOOL))
        with code.when(alone.get()):
            _call(step[Step.KERNEL], arguments, "i64 0", step[Step.TILES], Pointer.at(call[Call.SCRATCH], UINT8))
    code.do("ret i64 0")


def launcher_ir(target: Target) -> str:
    module = Module()
    _define_take_shares(module)
    _define_work(module, target)
    _define_share_out(module, target)
    _define_run(module)
    return str(module)
