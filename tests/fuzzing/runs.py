"""Seeded runs of the testers."""

import gc
import warnings

import hypothesis
import simulated_gpu
from hypothesis import HealthCheck, Phase
from hypothesis.internal.conjecture import providers
from hypothesis.stateful import run_state_machine_as_test

from nabla_lite.runtime import disk_cache

from . import lanes, siblings, sizes, states, threads
from .histories import Histories
from .modes import MODES
from .programs import check, programs

# Hypothesis would also draw the constants of whichever modules are imported, and a seed would not fix a run.
providers._get_local_constants = providers.Constants


def settings(count, shrinks):
    return hypothesis.settings(
        max_examples=count,
        stateful_step_count=25,
        phases=[Phase.generate, *[Phase.shrink] * shrinks],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )


def run_programs(seed, count, modes=tuple(MODES), shrinks=True, check=check):
    @hypothesis.seed(seed)
    @settings(count, shrinks)
    @hypothesis.given(programs(modes))
    def run(program):
        check(program)

    run()


# The smaller testers: what each draws, and what checks that
OTHERS = {
    "siblings": (siblings.siblings, siblings.check),
    "sizes": (sizes.cases, sizes.check),
    "states": (states.chains, states.check),
    "threads": (threads.races, threads.check),
    "lanes": (lanes.lanes, lanes.check),
}


def run_other(name, seed, count, shrinks=True, note=lambda case: None, check=None):
    cases, check = OTHERS[name][0], check or OTHERS[name][1]

    @hypothesis.seed(seed)
    @settings(count, shrinks)
    @hypothesis.given(cases())
    def run(case):
        note(case)
        check(case)

    run()


def run_histories(seed, count, shrinks=True):
    run_state_machine_as_test(hypothesis.seed(seed)(lambda: Histories()), settings=settings(count, shrinks))


def run_batch(seed, programs, histories, latest):
    """Gives the programs' texts. The file `latest` says what is running, in case that crashes."""
    simulated_gpu.install()
    warnings.filterwarnings("ignore", "nb.jit has traced")
    gc.freeze()  # the collector would keep rescanning the compiler's long-lived objects
    gc.set_threshold(200_000, 20, 20)
    disk_cache.MOST_BYTES = 2**25  # few kernels come twice, and each trim lists them all
    passed = set()

    def check_and_note(program):
        latest.write_text(repr(program))
        check(program)
        passed.add(repr(program))

    run_programs(seed, programs, check=check_and_note)
    latest.write_text("a history")
    run_histories(seed, histories)
    for name in OTHERS:
        run_other(name, seed, histories, note=lambda case: latest.write_text(repr(case)))
    return passed
