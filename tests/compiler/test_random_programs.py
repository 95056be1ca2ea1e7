"""Short, seeded runs of the testers, and proof that they can find what they look for."""

import contextlib
import itertools
import runpy
import shutil
import sys

import numpy as np
import pytest
from fuzzing import rounding, runs, sizes
from fuzzing.modes import MODES
from fuzzing.programs import Input, Program
from fuzzing.rounding import assert_within_rounding
from fuzzing.steps import STEPS
from helpers import ROOT, numpy_backend, python

import nabla_lite as nb
from nabla_lite.compiler.ir import graph


@pytest.mark.parametrize(
    ("seed", "mode"),
    [
        pytest.param(n, mode, marks=[pytest.mark.long] * ("apart" in mode or "gpu" in mode))
        for n, mode in enumerate(MODES)
    ],
)
def test_compiled_results_match_the_evaluator(seed, mode):
    runs.run_programs(seed, 80, [mode])


def test_histories_match_immediate_execution():
    runs.run_histories(0, 100)


@pytest.mark.long
def test_programs_at_several_sizes():
    reused = []
    runs.run_other("sizes", 0, 11, check=lambda case: reused.append(sizes.check(case)))
    assert sum(reused) > 8  # or else it has tested only static programs


@pytest.mark.parametrize(
    ("name", "count"),
    [pytest.param("siblings", 40, marks=pytest.mark.long), ("states", 300), ("threads", 20), ("lanes", 30)],
)
def test_the_other_testers_find_nothing(name, count):
    runs.run_other(name, 0, count)


MADE_BY_PASSES = {"copy", "fail_if_nonzero", "barrier", "unset", "verdict", "partial_argsort", "merge_sort", "sort_key"}
MADE_BY_PASSES |= {"fft_pass"}
ONLY_IN_EXPORTS = {"composite", "operator"}  # which no kernel computes; the second exists once the exporter is imported
NEEDS_RANKS = {"collective"}  # see on_every_rank.py


def test_the_programs_reach_every_primitive(monkeypatch):
    seen, begin = set(), graph.Node.__init__
    monkeypatch.setattr(graph.Node, "__init__", lambda node, op, *rest: seen.add(op.name) or begin(node, op, *rest))
    for name, seed in itertools.product(dict.fromkeys(STEPS), range(150)):
        x = Input((4, 5), ["int32", "float32", "float16"][seed % 3], "normal", 0)
        with numpy_backend():  # a long program runs by itself
            Program([x], [(name, seed)]).function()([nb.tensor(x.array(), requires_grad=x.dtype != "int32")])
    Program([x], [("gentle", 0)], transforms=("jit", "backward")).evaluated()
    with numpy_backend():
        list(map(nb.jit(nb.mean, dynamic=True), [nb.ones(2), nb.ones(3)]))
    modules = [module for name, module in sys.modules.items() if name.startswith("nabla_lite.")]
    ops = [x for module in modules for x in vars(module).values() if isinstance(x, graph.Primitive)]
    assert {
        op.name for op in ops if op.kind is not graph.Kind.ALIAS
    } - seen - ONLY_IN_EXPORTS == MADE_BY_PASSES | NEEDS_RANKS


def test_every_math_function_has_its_error_measured():
    measured = runpy.run_path(str(ROOT / "tests/compiler/llvm/test_math.py"))["NAMES"]
    assert {op.name for op, noise in rounding.NOISE.items() if noise is rounding.math_function} <= set(measured)


@pytest.mark.parametrize(
    ("function", "spoil", "is_rounding"),
    [
        (nb.tanh, lambda y: np.nextafter(y, 9), True),
        (nb.tanh, lambda y: y * np.float32(1.00001), False),
        (lambda x: x * x, lambda y: np.nextafter(y, 9), False),
        (lambda x: x * 0, abs, False),
        (lambda x: nb.floor(nb.exp(x * 0)), lambda y: y - 1, True),
        (lambda x: nb.floor(nb.exp(x)), lambda y: y - 1, False),
        (nb.log, np.nan_to_num, False),
        (lambda x: (x - x.mean()).sum(), lambda y: y + np.float32(1e-6), True),
        (lambda x: nb.round(x).sum(), lambda y: np.nextafter(y, 99), False),
        (lambda x: 1 / nb.concat([x * 2**20, x, x * -(2**20)]).sum(), lambda y: y + np.float32(1e6), True),
        (lambda x: 1 / (nb.fft.fft(nb.ones(2))[1].real + 1e-12), lambda y: y * 8, True),
        (lambda x: x.at[nb.arange(100) % 7].max(x * 2), lambda y: np.nextafter(y, 9), False),
        (lambda x: 1 / x.sum(), lambda y: y * np.float32(1.01), False),
    ],
)
def test_only_rounding_is_forgiven(rng, function, spoil, is_rounding):
    x = nb.tensor(rng.standard_normal(100, np.float32))

    def reference():
        with numpy_backend():
            return [function(x).numpy()]

    with contextlib.nullcontext() if is_rounding else pytest.raises(AssertionError, match="wrong"):
        assert_within_rounding([np.asarray(spoil(*reference()))], reference)


# Each is a line of the source, what is planted in its place, and the tester that must notice.
FAULTS = {
    "fusion ignores what a row reads": ("compiler.schedule.fusion", "if divides(rows, most)}", "}", "programs"),
    "a temporary is freed early": (
        "compiler.memory.arena",
        "if last_use[buffer] == position:",
        "if last_use[buffer] == position + 1:",
        "siblings",
    ),
    "an update overwrites what it reads": (
        "compiler.memory.donation",
        "written > read or",
        "written >= read or",
        "histories",
    ),
    "a shared buffer is overwritten": ("_jit.call", " == references({tensor}._node.value) == ", " == ", "histories"),
    "an exported buffer is not copied": (
        "_tracing.recording",
        "or not node.value.is_exposed:",
        "or True:",
        "histories",
    ),
    "a kernel's key has no ops": (
        "compiler.loops.fingerprint",
        'if name != "variables"',
        'if name != "variables" and (name != "op" or thing.dtype.kind != "f")',
        "siblings",
    ),
    "a kernel's key has no sizes": (
        "compiler.loops.fingerprint",
        "if field.metadata",
        'if field.name != "size" and field.metadata',
        "siblings",
    ),
    "reads of attributes go unseen": (
        "_guards.attribute_reads",
        "reads[id(self)].add(name)",
        "reads[0].add(name)",
        "states",
    ),
    "a symbolic loop is thought to end on a vector": (
        "compiler.llvm.scope",
        "known_factor(length) % lanes",
        "typical(length) % lanes",
        "sizes",
    ),
    "nobody waits for a turn": ("_tracing.turns", "if len(_claims) > 1:", "if False:", "threads"),
    "a lane that is off keeps its operands": (
        "compiler.regions.branches",
        "if x.ndim > formal.ndim",
        "if False",
        "lanes",
    ),
    "a program's key has no wiring": ("compiler.ir.graph", "*map(position, node.inputs), ", "", "histories"),
}
SYMPTOMS = {
    "siblings": "are wrong: at|Segmentation fault",  # at a guard page
    "sizes": "are wrong: at|Segmentation fault",
    "states": r"assert \[jitted",
    "threads": r"assert \+found == expected",
    "lanes": "it hangs|out of bounds",
}


@pytest.mark.long
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(tmp_path, fault):
    """By its results, with the verifier off."""
    module, right, wrong, tester = FAULTS[fault]
    shutil.copytree(ROOT / "nabla_lite", tmp_path / "nabla_lite", ignore=shutil.ignore_patterns("__pycache__"))
    path = (tmp_path / "nabla_lite").joinpath(*module.split(".")).with_suffix(".py")
    assert path.read_text().count(right) == 1
    path.write_text(path.read_text().replace(right, wrong))
    source = f"""
    import contextlib, sys
    sys.path.append({str(ROOT / "tests")!r})
    from fuzzing import lanes, runs, siblings

    def check(program):
        with contextlib.suppress(LookupError):  # the fault may crash the compiler before it has given a wrong number
            runs.check(program)

    lanes.PATIENCE = 3
    if {tester == "siblings"}:
        for seed in range(1000):
            siblings.check(siblings.family(seed, ["miniature"]))
    elif {tester!r} in runs.OTHERS:
        runs.run_other({tester!r}, 0, 1000, shrinks=False)
    else:
        runs.run_{tester}(0, 1000, {"['miniature'], check=check, " * (tester == "programs")}shrinks=False)
    """
    with pytest.raises(AssertionError, match=SYMPTOMS.get(tester, r"are wrong: at|Arrays are not equal")):
        python(
            source,
            timeout=300,  # how soon a fault shows is luck, and changes with every new step
            PYTHONFAULTHANDLER=1,
            PYTHONPATH=tmp_path,
            PYTHONSAFEPATH=1,
            NABLA_LITE_VERIFY=0,
            NABLA_LITE_CACHE_DIR=tmp_path / "cache",
        )
