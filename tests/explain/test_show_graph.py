"""What `show_graph` says of kernels, and the picture of the same."""

import functools
import itertools
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from fuzzing import runs
from helpers import counting, line_of, on_a_terminal, python, softmax

import nabla_lite as nb
from nabla_lite import nn
from nabla_lite._explain import picture
from nabla_lite.compiler.loops.refusals import Refusal

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
ODD = '<b>"a" & \\N\n\x1b[31m{x|y}\\'


kernels = functools.partial(nb.xpr, stage="kernels")


def training(widths):
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.Tanh())]
    model = nn.Sequential(*layers)
    optimizer = nb.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    @nb.jit
    def step(batch):
        optimizer.zero_grad()
        loss = model(batch["x"]).sum()
        loss.backward()
        optimizer.step()
        return loss

    return step, {"x": nb.ones(64, widths[0])}


def test_the_summary_counts_bytes_arithmetic_and_memory():
    text = kernels(lambda x, w: nb.tanh(x @ w), nb.ones(100, 200), nb.ones(200, 300))
    moved = 4 * (100 * 200 + 200 * 300 + 100 * 300)
    assert (moved, 2 * 100 * 200 * 300 + 100 * 300) == (440_000, 12_030_000)
    assert text.startswith("2 ops in 1 kernel: 440 kB moved, 12 MFLOP\npeak memory 440 kB, with 0 B of temporaries\n")
    assert "kernel 0: forward, 864 B" in kernels(lambda table: table[5] + 1, nb.ones(1000, 108))


def test_a_step_is_told_in_the_users_names_and_lines():
    step, batch = training([32, 16])
    with counting() as grown:
        text = kernels(step, batch)
    assert grown["compiled"] == grown["launched"] == 0
    forward, update = line_of(step, "model(batch"), line_of(step, "optimizer.step")
    for piece in (
        "batch.x: f32[64,32], model.0.weight: f32[16,32], model.0.bias: f32[16]",
        f'\n  {forward}  loss = model(batch["x"]).sum()\n         linear (matmul, add), tanh -> f32[64,16]\n',
        f"\n  gradient of {forward} ",
        f"\n  {update}  optimizer.step()\n",
        *("model.0.weight.grad: f32[16,32]", "model.0.weight.momentum_buffer", "result: f32[]"),
        *(": forward", ": backward", "after backward", "updated in place"),
    ):
        assert piece in text


def test_tensors_are_named_by_their_variables_or_their_own_names():
    weights, other = nb.Tensor(np.ones((4, 4))), nb.Tensor(np.ones(4), name="shift")
    loss = (weights + other).exp().sum()
    assert all(piece in kernels(loss) for piece in ("weights: f64[4,4]", "shift: f64[4]", "writes loss: f64[]"))
    loss.backward()
    assert "weights.grad: f64[4,4]" in kernels(weights.grad)

    def function(x):
        hidden = nb.exp(x)
        hidden.name = "hidden"
        return hidden.sum(), x + 1

    assert all(piece in kernels(function, np.ones(4)) for piece in ("x: f64[4]", "hidden = exp", "result[1]: f64[4]"))


def test_names_are_found_with_a_jitted_function_in_scope():
    step, batch = training([4, 4])
    batch["x"].realize()
    step(batch)
    assert "batch.x: f32[64,4]" in kernels(batch["x"] * 2)


def test_a_loop_that_runs_again_for_its_gradient_is_not_after_backward():
    text = kernels(nb.grad(lambda xs: nb.scan(lambda c, x: (nb.sin(c * x), None), xs[0], xs)[0].sum()), nb.ones(5, 4))
    assert ("scan, 5 steps: backward" in text, "after backward" in text) == (True, False)


def test_a_computed_tensor_shows_its_history_or_says_why_not():
    assert "exp" in kernels(nb.exp(nb.Tensor([1.0, 2.0])).realize())
    assert "before it is read" in kernels(nb.exp(nb.ones(2)).realize())


@pytest.mark.parametrize(
    ("function", "shapes", "refusal"),
    [
        (lambda x: nb.sort(x) + 1, [(64, 64)], Refusal.NEVER_FUSES),
        (lambda x: x - x.mean(), [(1000, 1000)], Refusal.UNFINISHED),
        (lambda x: x.sum(1) * x, [(600, 600)], Refusal.NEEDS_ALL),
        (lambda x, w: softmax(x @ w), [(256, 512), (512, 512)], Refusal.WIDE_MATMUL),
        (lambda x, w: ((x @ w).tanh() @ w).tanh() @ w, [(64, 32), (32, 32)], Refusal.OTHER_MATMULS),
        (softmax, [(2, 500_000)], Refusal.LONG_ROWS),
        (lambda x: nb.scan(lambda c, row: (c + row, None), x[0], x)[0] + 1, [(8, 8)], Refusal.REGION),
        (lambda x, w: (x.to("cuda") @ w.to("cuda")).tanh(), [(64, 128), (128, 64)], Refusal.LIBRARY),
    ],
)
def test_the_reason_that_two_kernels_are_apart(function, shapes, refusal):
    assert re.search(rf"not fused with .*: {re.escape(refusal)}$", kernels(function, *map(nb.ones, shapes)), re.M)


def test_repeated_layers_fold():
    shallow, deep = (kernels(*training([512] * depth)) for depth in (13, 49))
    assert re.search(r"kernels \d+-\d+: like kernels? [\d, -]+, on other tensors", deep)
    assert len(deep.splitlines()) < 1.2 * len(shallow.splitlines())
    text = kernels(*training([512, 640, 768, 896]))
    assert all(f"tanh -> f32[64,{width}]" in text for width in (640, 768, 896))


SHOW = """
from nabla_lite import nn
model = nn.Sequential(nn.Linear(64, 64), nn.Dropout(), nn.LayerNorm(64), nn.Linear(64, 3))
optimizer = nb.optim.AdamW(model.parameters())
def step(x):
    model(x).sum().backward()
    optimizer.step()
nb.show_graph(step, nb.ones(32, 64))
"""


def test_the_text_is_the_same_in_every_run_and_has_colour_only_on_a_terminal():
    plain, again = (python(SHOW, PYTHONHASHSEED=seed) for seed in (1, 2))
    coloured = on_a_terminal(SHOW)
    assert ("\x1b" in plain, "\x1b" in coloured, "\x1b" in on_a_terminal(SHOW, NO_COLOR="1")) == (False, True, False)
    assert plain == again == re.sub(r"\x1b\[[\d;]+m|\r", "", coloured).strip()


@pytest.mark.long
def test_any_program_can_be_shown_and_drawn():
    def check(program):
        inputs = [nb.tensor(each.array()) for each in program.inputs]
        subject = nb.jit(program.function())._subject([inputs], {})
        assert re.match(r"[\d,]+ ops? in", kernels(program.function(), inputs))
        for is_full in (False, True):
            source = picture.draw(subject, is_full).source
            assert set(re.findall(r"(n\d+) ->|-> (n\d+)", source)) <= {
                pair for box in re.findall(r"(n\d+) \[label", source) for pair in ((box, ""), ("", box))
            }

    runs.run_programs(0, 40, ["plain"], check=check)


def texts_in(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


@needs_dot
def test_a_picture_in_each_format(tmp_path):
    step, batch = training([32, 16])
    for name in ("step.svg", "step.PNG", "step.dot"):
        shown = step.plot_dag(batch, path=tmp_path / name)
    assert (tmp_path / "step.PNG").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "step.dot").read_text().count("subgraph cluster") == kernels(step, batch).count("\nkernel ")
    assert {"kernel 0", "batch.x: f32[64,32]", "linear, tanh"} <= set(texts_in((tmp_path / "step.svg").read_bytes()))
    assert "<svg" in shown._repr_mimebundle_()["image/svg+xml"]
    assert len(list(tmp_path.iterdir())) == 3


@needs_dot
def test_without_a_path_a_script_gets_a_file_and_a_notebook_none(capsys, monkeypatch):
    y = nb.exp(nb.ones(3))
    y.plot_dag()
    written = Path(capsys.readouterr().out.removeprefix("plot_dag wrote ").strip())
    assert "exp" in texts_in(written.read_bytes())
    written.unlink()
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    assert ("exp" in y.plot_dag().source, capsys.readouterr().out) == (True, "")


def test_the_full_graph_has_primitives_and_gradients(tmp_path):
    w = nb.Tensor([1.0, 2.0])
    loss = nn.functional.gelu(w).sum()
    loss.backward()
    brief, full = (loss.plot_dag(is_full, tmp_path / "loss.dot").source for is_full in (False, True))
    assert [piece in brief for piece in ("gelu", "normal_cdf", "w.grad")] == [True, False, False]
    assert all(piece in full for piece in ("normal_cdf", "w.grad", "gradient of"))


@needs_dot
@pytest.mark.parametrize("name", [ODD, 'a <i>"b"</i> & \\N \\', "権重"])
def test_names_stay_text(tmp_path, name):
    y = nb.exp(nb.Tensor([1.0], name=name))
    shown = f"{name if name.isprintable() else repr(name)}: f32[1]"
    assert shown in kernels(y)
    y.plot_dag(path=tmp_path / "y.dot")
    assert shown in texts_in(
        subprocess.run(["dot", "-Tsvg", tmp_path / "y.dot"], capture_output=True, check=True).stdout
    )


def test_what_is_missing_for_a_picture_is_named(tmp_path, monkeypatch):
    y = nb.exp(nb.ones(3))
    with pytest.raises(ValueError, match=r"\.svg, \.png.*'y\.jpeg'"):
        y.plot_dag(path="y.jpeg")
    with pytest.raises(TypeError, match="path="):
        y.plot_dag("y.svg")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(RuntimeError, match="apt install graphviz"):
        y.plot_dag(path=tmp_path / "y.svg")
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(ImportError, match="pip install graphviz"):
        y.plot_dag(path=tmp_path / "y.dot")
    assert not any(tmp_path.iterdir())


def test_the_schedule_says_what_is_fused_and_why_the_rest_is_not():
    text = nb.xpr(lambda x: nb.argsort(nb.softmax(x * 2, axis=-1)), nb.ones(512, 64), stage="schedule")
    fused, apart = text.split("group 1")
    assert "512 rows, in tiles of 64" in fused
    assert "= max, in the tile" in fused
    assert "= divide, in memory" in fused
    assert "a sort, cumsum, scatter or long concat always has kernels of its own" in apart


def test_the_schedule_of_a_loops_body_follows():
    text = nb.xpr(
        lambda xs: nb.scan(lambda c, x: (nb.tanh(c + x), None), xs[0], xs)[0], nb.ones(5, 3), stage="schedule"
    )
    outer, body, *_ = text.split("in the body of a loop or a branch:")
    assert "not tiled" in outer
    assert "tanh" in body
