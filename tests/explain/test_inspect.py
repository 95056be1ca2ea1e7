"""`show_graph`, `xpr` and `stats`."""

import re

import pytest
from helpers import counting

import nabla_lite as nb


def layer(x, w):
    return nb.tanh(x @ w * 1)


X, W = nb.tensor([[1.0] * 16] * 8), nb.tensor([[1.0] * 32] * 16)


@pytest.mark.parametrize(
    ("stage", "present", "absent"),
    [
        ("traced", "multiply", "kernel"),
        ("optimized", "f32[8,32] = tanh", "multiply"),
        ("kernels", "in 1 kernel", "kernel 1"),
        ("loops", "reduce i2 < 16", "define"),
        ("llvm", "llvm.fmuladd", "fast"),
        ("asm", "kernel:", "define"),
    ],
)
def test_each_stage_prints_without_running(stage, present, absent, capsys):
    with counting() as grown:
        for target in [(layer, X, W), (nb.jit(layer), X, W), (nb.tanh(X @ W * nb.ones(())),)]:
            nb.show_graph(*target, stage=stage)
            printed = capsys.readouterr().out
            assert printed == nb.xpr(*target, stage=stage) + "\n"
            assert present in printed
            assert absent not in printed
    assert grown["launched"] == 0


def test_default_stages_and_source_lines(capsys):
    nb.show_graph(layer, X, w=W)
    assert capsys.readouterr().out.startswith("3 ops in 1 kernel")
    assert re.match(
        rf"graph\(.*\n.*matmul.*# test_inspect.py:{layer.__code__.co_firstlineno + 1}\n", nb.xpr(layer, X, W)
    )
    assert "# gradient of test_inspect.py" in nb.xpr(nb.grad(lambda x: layer(x, W).sum()), X)


def test_showing_a_step_changes_no_state():
    w = nb.Tensor(1.0)
    assert "exp" in nb.xpr(lambda: (nb.exp(w).backward(), w.data.__iadd__(1))[0])
    assert (w.item(), w.grad) == (1, None)


def test_mistakes():
    with pytest.raises(ValueError, match="'kernels'"):
        nb.xpr(X, stage="fused")
    with pytest.raises(TypeError, match="a tensor"):
        nb.xpr(3)


def test_jit_shows_each_trace_and_backward_each_call(capsys):
    w = nb.Tensor([1.0, 2.0])

    def step():
        w.clear_grad()
        nb.exp(w).sum().backward(show_graph=True)

    for function, times in [(nb.jit(lambda: w * 2, show_graph=True), 1), (step, 3), (nb.jit(step), 3)]:
        for _ in range(3):
            function()
        assert capsys.readouterr().out.count("kernel 0:") == times


def test_stats_is_a_snapshot():
    before = nb.stats()
    nb.jit(lambda x: x * 12.375)(X)
    after = nb.stats()
    assert (after.traces - before.traces, after.launched - before.launched) == (1, 1)
    assert after["compiled"] == before.compiled + 1
