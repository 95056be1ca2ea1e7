"""Buffer donation: lets a value take over the memory of the one that it replaces.

    before:  w' = w - g      cache' = copy(cache); cache'[i] = k      two new buffers
    after:   w -= g          cache[i] = k                             none

An output may overwrite its input if nothing reads the input afterwards and nothing that can fail comes afterwards. A
loop that may be long can fail too, by Ctrl-C. This only grants permission: at each call, the front end still has to see
that nobody else holds the input. A scatter into a temporary that is not read again needs no permission.
"""

from dataclasses import replace

from ..backend import Job
from ..loops.ir import Buffer, Kernel, Load, Nest, reads
from ..loops.program import Callback, Check, Overwrite, Program, Step, every_step, last_home, may_run_long


def donate_buffers(program: Program, job: Job) -> Program:
    steps, external = program.steps, {*program.inputs, *program.outputs}
    uses = [(buffer.whole, position) for position, step in enumerate(steps) for buffer in step.arguments]
    last_use = dict(uses)
    risks = (position for position, step in enumerate(steps) if not job.is_body and _can_fail(step))
    last_failure = max(risks, default=-1)  # a loop's carry is a copy, which a failure may spoil
    both = set(program.inputs).intersection(program.outputs)
    donors = {program.outputs[new]: program.inputs[old] for old, new, donates in job.updates if donates}
    donors = {new: old for new, old in donors.items() if new not in both and old not in both}

    homes: dict[Buffer, Buffer] = {}
    overwrites: dict[Buffer, Overwrite] = {}
    needless = set()
    for position, step in reversed(list(enumerate(steps))):
        if isinstance(step, Kernel) and step.is_copy:
            source, target = step.arguments
            home = homes.get(target, target)
            if last_use[source] == position and source not in external:
                homes[source] = home
                needless.add(step)
            elif last_use[source] == position > last_failure and donors.get(home) is source:
                overwrites[home] = Overwrite(source, is_partial=True)
                needless.add(step)

    first_use = {homes.get(buffer, buffer): position for buffer, position in reversed(uses)}
    for new, old in donors.items():
        written, read = first_use.get(new, -1), last_use.get(old, -1)
        is_safe = written > read or (written == read >= 0 and _reads_where_it_writes(steps[written], old, new))
        if is_safe and written > last_failure:
            overwrites.setdefault(new, Overwrite(old, is_partial=False))
    kept = tuple(step for step in steps if step not in needless)
    if not job.is_body:
        moves = job.homes | homes
        homes |= {x: last_home(x, moves) for x in job.homes}
    return replace(program, steps=kept, homes=homes, overwrites=overwrites)


def _can_fail(step: Step) -> bool:
    return may_run_long(step) or any(isinstance(inner, Check | Callback) for inner in every_step([step]))


def _reads_where_it_writes(step: Step, old: Buffer, new: Buffer) -> bool:
    """Whether each element of `old` is read only by the step of a loop that then writes that element of `new`."""
    if not isinstance(step, Kernel):
        return False
    stage, *others = (stage for stage in step.stages if any(buffer.whole is old for buffer in reads(stage)))
    if others or not isinstance(stage, Nest):
        return False
    places = [store.index for store in stage.stores if store.buffer is new and not store.reduction]
    loads = (expr for expr in stage.expressions if isinstance(expr, Load) and expr.buffer.whole is old)
    return all(load.buffer is old and [load.index] == places for load in loads)
