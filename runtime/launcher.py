"""The native loop that runs a program's steps, and the native half of the thread pool.

Both are written in LLVM IR, like the kernels, so that they need no C compiler and work without the GIL.

To share out a kernel, the caller describes it in the pool's state, and gives each thread a range of its tiles. A thread
thus meets the same rows in one kernel after another, while they are still in its own cache. It takes shares of its
range by lowering its REMAINING, and then steals from the others. A worker that is asleep or descheduled takes none, so
nobody ever waits for a thread that has no work in hand.

Arm may reorder plain accesses, so every word that threads share is atomic. Setting REMAINING releases the kernel's
description and its operands, and taking a share acquires them. Adding to DONE releases the results, and reading it
acquires them. Only sleeping needs more, since there each side writes one word and then reads another.
"""

import enum
from collections.abc import Iterator
from contextlib import contextmanager

from ..compiler.backends.cpu.target import Target
from ..compiler.ir import BOOL, INT32, INT64, UINT8, DType
from ..compiler.llvm.builder import Function, Module
from ..compiler.llvm.memory import Pointer
from ..compiler.llvm.values import Value, Variable, constant, count, scalar_type

LINE = 8  # words in a cache line
_WORK_BETWEEN_POLLS = 2**29  # in the units of `Primitive.cost`: some tens of milliseconds


class Pool(enum.IntEnum):
    """The words of the pool's state. Those that threads contend for have a cache line each."""

    THREADS, ACQUIRE, RELEASE, YIELD, STOP, DROP_GIL, TAKE_GIL, CHECK_SIGNALS = range(8)
    IN_USE = LINE
    RANGES, KERNEL, ARGUMENTS, TILES, SCRATCH, SCRATCH_STRIDE = range(2 * LINE, 2 * LINE + 6)
    DONE = 3 * LINE
    SPINS, IN_PARALLEL, THREAD_NUMBER = range(4 * LINE, 4 * LINE + 3)  # the last two are OpenMP's functions
    WORKERS = 5 * LINE  # a line for each thread follows


class Worker(enum.IntEnum):
    POOL, NUMBER, ASLEEP, LOCK, REMAINING = range(5)


class Action(enum.IntEnum):
    """What a step does with its arguments and with the two words A and B."""

    RUN = 0  # the kernel A, for B tiles
    SHARE = 1  # the same, on all threads
    CHECK = 2  # stop if the first argument holds anything but 0
    POINT = 3  # put the arguments in the registers from A on
    JUMP = 4  # to the word B of the table
    JUMP_UNLESS = 5  # the first argument holds true
    REPEAT = 6  # put the first argument, a count, in the register A, and jump if it is positive
    POLL = 7  # count the work B, and if much has been done, let Python handle any signal and stop if that raises


class Step(enum.IntEnum):
    """The words of one step in a program's table. A (slot, byte offset) pair for each argument follows them.

    A negative slot `~n` is the register n.
    """

    ACTION, A, B, ARGUMENT_COUNT, ARGUMENTS = range(5)


class Call(enum.IntEnum):
    """The words that describe one run of a program. The address in each slot follows them."""

    TABLE, WORDS, MOST_ARGUMENTS, REGISTERS, POOL, SCRATCH, SCRATCH_STRIDE, LOG, SLOTS = range(9)


class Log(enum.IntEnum):
    """The words in which a profiled call is timed.

    From TOTALS on, a kernel's calls and ticks are at its position in the table. After those, from the word NEXT up to
    END, is room for the (position, start, ticks) of each launch.
    """

    NEXT, END, TOTALS = range(3)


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


def _ask(address: Value, dtype: DType) -> Value:
    """Call a function that has no parameters."""
    return Value(
        address.code, address.code.let(f"call {scalar_type(dtype)} {Pointer.at(address, UINT8).name}()"), dtype
    )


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
        elif target.is_arm:  # whose `yield` takes no time
            code.call("void", "llvm.aarch64.isb", "i32 15")


def _worker(pool: _Words, number: Value) -> _Words:
    return _Words(pool.pointer + (number * LINE + int(Pool.WORKERS)))


def _start_of_range(pool: _Words, number: Value) -> Value:
    return pool[Pool.TILES] * number / pool[Pool.RANGES]


def _define_take_shares(module: Module) -> None:
    """Run tiles until none remain. Shares shrink as the work runs out, so that threads finish together."""
    code = Function(module, "take_shares", "internal void", "ptr %pool, i64 %number")
    pool, number = _parameter(code, "pool"), Value(code, "%number", INT64)
    ranges, done = pool[Pool.RANGES], Variable(constant(code, 0, INT64))
    with count(code, ranges) as turn:
        owner = number + turn - (number + turn) / ranges * ranges
        worker = _worker(pool, owner)
        with code.forever() as leave:
            remaining = worker[Worker.REMAINING]
            with code.when(remaining.equals(0)):
                code.leave(leave)
            share = (remaining + 1) / 2
            with code.when(worker.replace(Worker.REMAINING, remaining, remaining - share)):
                # Read only now: the kernel cannot change until this share is counted as done.
                first = _start_of_range(pool, owner + 1) - remaining
                scratch = pool[Pool.SCRATCH] + pool[Pool.SCRATCH_STRIDE] * number
                arguments = Pointer.at(pool[Pool.ARGUMENTS], UINT8)
                _call(pool[Pool.KERNEL], arguments, first, first + share, Pointer.at(scratch, UINT8))
                done.set(done.get() + share)
        with code.when(done.get() > 0):
            tiles = pool[Pool.TILES]
            with code.when((pool.update("add", Pool.DONE, done.get()) + done.get()).equals(tiles)):
                code.leave("ret void")
            done.set(constant(code, 0, INT64))
    code.do("ret void")


def _define_work(module: Module, target: Target) -> None:
    """A worker's life: spin for a while after each kernel, then sleep on a lock."""
    code = Function(module, "work", "void", "ptr %worker")
    worker = _parameter(code, "worker")
    pool = _Words.at(worker[Worker.POOL])
    with _spinning(code, target) as (spins, leave):
        with code.when(worker[Worker.REMAINING] > 0):
            code.call("void", "take_shares", str(pool.pointer), str(worker[Worker.NUMBER]))
            spins.set(constant(code, 0, INT64))
        with code.when(spins.get() > pool[Pool.SPINS]):
            worker.update("xchg", Worker.ASLEEP, 1)
            with code.when(pool.replace(Pool.STOP, 1, 1)):  # either we see this, or `stop` sees us asleep
                code.leave(leave)
            _call(pool[Pool.ACQUIRE], Pointer.at(worker[Worker.LOCK], UINT8), "i32 1")
            spins.set(constant(code, 0, INT64))
    code.do("ret void")


def _wake(pool: _Words, worker: _Words) -> None:
    """Whoever clears ASLEEP releases the lock, once. Releasing one that is not held is a fatal error."""
    with pool.code.when(worker.update("xchg", Worker.ASLEEP, 0).differs(0)):
        _call(pool[Pool.RELEASE], Pointer.at(worker[Worker.LOCK], UINT8))


def _define_stop(module: Module) -> None:
    code = Function(module, "stop", "void", "ptr %pool")
    pool = _parameter(code, "pool")
    pool.update("xchg", Pool.STOP, 1)
    with count(code, pool[Pool.THREADS]) as number:
        _wake(pool, _worker(pool, number))
    code.do("ret void")


def _define_share_out(module: Module, target: Target) -> None:
    """Run the kernel that the pool's state describes on all threads, and wait for its last tile."""
    code = Function(module, "share_out", "internal void", "ptr %pool")
    pool = _parameter(code, "pool")
    tiles = pool[Pool.TILES]
    pool[Pool.DONE], pool[Pool.RANGES] = 0, pool[Pool.THREADS].at_most(tiles)
    with count(code, pool[Pool.RANGES]) as number:
        worker = _worker(pool, number)
        worker.update("xchg", Worker.REMAINING, _start_of_range(pool, number + 1) - _start_of_range(pool, number))
        with code.when(worker[Worker.ASLEEP].differs(0)):  # if we miss it going to sleep, others take its share
            _wake(pool, worker)
    code.call("void", "take_shares", str(pool.pointer), "i64 0")
    with _spinning(code, target) as (spins, leave):
        with code.when(pool[Pool.DONE].equals(tiles)):
            code.leave(leave)
        with code.when(spins.get() > pool[Pool.SPINS]):  # the thread that we wait for may need this core
            _call(pool[Pool.YIELD])
    code.do("ret void")


def _define_launch(module: Module) -> None:
    """Run a kernel on all threads. The pool serves one caller at a time, and any other works alone."""
    code = Function(module, "launch", "internal void", "ptr %call, ptr %step, ptr %arguments")
    call, step, arguments = _parameter(code, "call"), _parameter(code, "step"), Pointer(code, "%arguments", INT64)
    pool = _Words.at(call[Call.POOL])
    wants_pool = step[Step.ACTION].equals(Action.SHARE) & (pool[Pool.THREADS] > 1)
    with code.when(wants_pool), code.when(pool.replace(Pool.IN_USE, 0, 1)):
        pool[Pool.KERNEL], pool[Pool.TILES] = step[Step.A], step[Step.B]
        pool[Pool.ARGUMENTS] = arguments.address
        pool[Pool.SCRATCH], pool[Pool.SCRATCH_STRIDE] = call[Call.SCRATCH], call[Call.SCRATCH_STRIDE]
        code.call("void", "share_out", str(pool.pointer))
        pool[Pool.IN_USE] = 0
        code.leave("ret void")
    _call(step[Step.A], arguments, "i64 0", step[Step.B], Pointer.at(call[Call.SCRATCH], UINT8))
    code.do("ret void")


def _ticks(code: Function) -> Value:
    return Value(code, code.call("i64", "llvm.readcyclecounter"), INT64)


def _define_timing(module: Module) -> None:
    code = Function(module, "ticks", "i64", "")
    code.do(f"ret {_ticks(code)}")

    code = Function(module, "timed_launch", "internal void", "ptr %call, ptr %step, ptr %arguments, i64 %position")
    log, position = _Words.at(_parameter(code, "call")[Call.LOG]), Value(code, "%position", INT64)
    start = _ticks(code)
    code.call("void", "launch", "ptr %call", "ptr %step", "ptr %arguments")
    ticks = _ticks(code) - start
    totals, event = _Words(log.pointer + (position + int(Log.TOTALS))), _Words(log.pointer + log[Log.NEXT])
    totals[0], totals[1] = totals[0] + 1, totals[1] + ticks
    with code.when(log[Log.NEXT] < log[Log.END]):
        event[0], event[1], event[2] = position, start, ticks
        log[Log.NEXT] = log[Log.NEXT] + 3
    code.do("ret void")


def _define_run(module: Module) -> None:
    """Run the table. Returns how many kernels ran, or `~n` if the check at word n of the table failed.

    It is called with the GIL, so that a signal's handler can leave an exception for the caller.
    """
    code = Function(module, "run", "i64", "ptr %call")
    call = _parameter(code, "call")
    table, slots = Pointer.at(call[Call.TABLE], INT64), call.pointer + int(Call.SLOTS)
    arguments, registers = (
        Pointer(code, code.let(f"alloca i64, {call[size]}"), INT64) for size in (Call.MOST_ARGUMENTS, Call.REGISTERS)
    )
    following, launched = Variable(constant(code, 0, INT64)), Variable(constant(code, 0, INT64))
    pool, work = _Words.at(call[Call.POOL]), Variable(constant(code, 0, INT64))
    thread = _ask(pool[Pool.DROP_GIL], INT64)

    def finish(outcome: Value) -> None:
        _call(pool[Pool.TAKE_GIL], thread)
        code.leave(f"ret {outcome}")

    with code.forever():
        position = following.get()
        with code.when(position.equals(call[Call.WORDS])):
            finish(launched.get())
        step = _Words(table + position)
        action, length = step[Step.ACTION], step[Step.ARGUMENT_COUNT]
        following.set(position + length * 2 + int(Step.ARGUMENTS))
        with code.when(length > 0), count(code, length) as number:
            pair = _Words(step.pointer + (number * 2 + int(Step.ARGUMENTS)))
            slot = pair[0]
            holder = code.let(f"select {slot < 0}, {registers + ~slot}, {slots + slot}")
            (arguments + number).store(Pointer(code, holder, INT64).load() + pair[1])

        with code.when(action <= Action.SHARE):
            launch = str(call.pointer), str(step.pointer), str(arguments)
            with code.when(call[Call.LOG].equals(0)):
                code.call("void", "launch", *launch)
            with code.when(call[Call.LOG].differs(0)):
                code.call("void", "timed_launch", *launch, str(position))
            launched.set(launched.get() + 1)
        with code.when(action.equals(Action.CHECK)), code.when(Pointer.at(arguments.load(), INT64).load().differs(0)):
            finish(~position)
        with code.when(action.equals(Action.POINT)), count(code, length) as number:
            (registers + (step[Step.A] + number)).store((arguments + number).load())
        with code.when(action.equals(Action.JUMP)):
            following.set(step[Step.B])
        with code.when(action.equals(Action.JUMP_UNLESS)), code.when(~Pointer.at(arguments.load(), BOOL).load()):
            following.set(step[Step.B])
        with code.when(action.equals(Action.REPEAT)):
            (registers + step[Step.A]).store(arguments.load())
            with code.when(arguments.load() > 0):
                following.set(step[Step.B])
        with code.when(action.equals(Action.POLL)):
            work.set(work.get() + step[Step.B])
            with code.when(work.get() > _WORK_BETWEEN_POLLS):
                work.set(constant(code, 0, INT64))
                _call(pool[Pool.TAKE_GIL], thread)
                with code.when(_ask(pool[Pool.CHECK_SIGNALS], INT32) < 0):
                    code.leave(f"ret {~position}")
                _ask(pool[Pool.DROP_GIL], INT64)
    code.do("unreachable")


def _define_run_on_team(module: Module, target: Target) -> None:
    """As `run`, in one parallel region of OpenMP's, whose other threads are the workers for as long as it lasts."""
    code = Function(module, "take_part", "internal void", "ptr %job")
    job = _parameter(code, "job")  # the call, and then its outcome
    pool = _Words.at((call := _Words.at(job[0]))[Call.POOL])
    number = _ask(pool[Pool.THREAD_NUMBER], INT32).convert("sext", INT64)
    with code.when(number.equals(0)):
        job[1] = Value(code, code.call("i64", "run", str(call.pointer)), INT64)
        pool[Pool.STOP] = 1
    with _spinning(code, target) as (spins, leave):
        with code.when(pool[Pool.STOP].differs(0)):
            code.leave(leave)
        with code.when(_worker(pool, number)[Worker.REMAINING] > 0):
            code.call("void", "take_shares", str(pool.pointer), str(number))
            spins.set(constant(code, 0, INT64))
        with code.when(spins.get() > pool[Pool.SPINS]):
            _call(pool[Pool.YIELD])
    code.do("ret void")

    code = Function(module, "run_on_team", "i64", "ptr %call")
    call, job = _parameter(code, "call"), _Words(Pointer(code, code.let("alloca i64, i64 2"), INT64))
    pool = _Words.at(call[Call.POOL])
    job[0], pool[Pool.STOP] = call.pointer.address, 0
    _call(pool[Pool.IN_PARALLEL], "ptr @take_part", job.pointer, pool[Pool.THREADS].convert("trunc", INT32), "i32 0")
    code.do(f"ret {job[1]}")


def launcher_ir(target: Target) -> str:
    module = Module()
    _define_take_shares(module)
    _define_work(module, target)
    _define_stop(module)
    _define_share_out(module, target)
    _define_launch(module)
    _define_timing(module)
    _define_run(module)
    _define_run_on_team(module, target)
    return str(module)
