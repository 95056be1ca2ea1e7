"""What both targets do with whole programs, sizes that vary, and what they cannot hold."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from exported import c_function, onnx_function
from helpers import assert_same, line_of, numpy_backend, typical

import nabla_lite as nb
from nabla_lite import nn
from nabla_lite._export.onnx import model as onnx_model
from nabla_lite.nn import functional


class RefusedError(Exception):
    pass


def expected_of(function, arrays):
    with numpy_backend():
        results = function(*map(nb.tensor, arrays))
        return [x.detach().numpy() for x in (results if isinstance(results, tuple | list) else [results])]


@pytest.fixture(params=["net.onnx", "net.o"])
def path(request, tmp_path):
    return tmp_path / request.param


@pytest.fixture
def checker(path):
    """Exports a function, and gives one that checks the file on some arrays. `like` has the shapes of the results."""

    def export(function, args, **options):
        run = (onnx_function if path.suffix == ".onnx" else c_function)(function, args, path, **options)

        def check(*arrays, sizes=(), like=None):
            expected = like or expected_of(function, arrays)
            got = list(map(np.zeros_like, expected))
            if path.suffix == ".o" and (code := run(arrays, got, *sizes)):
                raise RefusedError(code)
            try:
                got = got if path.suffix == ".o" else run(*arrays)
            except Exception as error:
                raise RefusedError from error
            for one, wanted in zip(got, expected, strict=True):
                assert_same(one, wanted, slack=20, terms=typical(wanted))

        return check

    return export


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def recurrence(x):
    def step(h, row):
        h = nb.cond(row[0] > 0, lambda: nb.tanh(h + row), lambda: h / 2)
        return h, h.sum()

    last, sums = nb.scan(step, x[0] * 0, x, reverse=True)
    return (last * last).sum() + (sums * nb.arange(sums.shape[0])).sum()


def network():
    layers = nn.Conv2d(2, 4, 3, 2, 1, groups=2), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(16, 8), nn.LayerNorm(8), nn.GELU(), nn.Softmax(-1))
    model(nb.randn(5, 2, 8, 8)).realize()
    return model.eval()


PROGRAMS = {
    "a gradient through loops": (lambda: nb.value_and_grad(recurrence), (5, 3)),
    "while": (lambda: lambda x: nb.while_loop(lambda y: abs(y).max() < 50, lambda y: y * 1.5, x), (4, 3)),
    "vmap of grad": (lambda: nb.vmap(nb.grad(lambda x: (nb.softmax(x) * x).sum())), (4, 3)),
    "a module": (network, (3, 2, 8, 8)),
    "a module's gradient": (lambda: nb.grad(lambda x, model=network(): model(x)[:, 0].sum()), (3, 2, 8, 8)),  # noqa: B008
    "attention": (lambda: nb.jit(lambda x: functional.scaled_dot_product_attention(x, x, x, is_causal=True)), (5, 4)),
    "arguments and twins as results": (lambda: lambda x: (x, y := x * 2, y, x.flatten(), nb.ones(2)), (4, 3)),
    "quantised": (lambda: nn.quantize(nn.Linear(40, 5), 4), (3, 40)),
    "spectra and small solves": (
        lambda: lambda x: nb.linalg.solve(x + 9 * nb.eye(3), nb.fft.irfft(nb.fft.rfft(x) * 1j, 3)),
        (4, 3, 3),
    ),
}


@pytest.mark.parametrize(("make", "shape"), PROGRAMS.values(), ids=PROGRAMS)
def test_programs_at_any_batch_size(make, shape, checker):
    nb.manual_seed(0)
    function = make()
    check = checker(lambda x: function(x), (normal(1, *shape[1:]),), dynamic_axes={"x": {0: "batch"}})
    for batch in (shape[0], 1, 70):
        check(normal(batch, *shape[1:]), sizes=[batch])


def test_a_model_from_pytorch(checker):
    torch = pytest.importorskip("torch")
    layers = torch.nn.Conv1d(2, 3, 3), torch.nn.LayerNorm(4), torch.nn.SiLU()
    checker(nb.from_torch(torch.nn.Sequential(*layers), torch.ones(2, 2, 6)), (normal(2, 2, 6),))(normal(2, 2, 6))


def test_bad_indices_and_sizes_are_refused(checker):
    table, positions = nn.Embedding(9, 3), nb.randn(6, 3)

    def embed(ids, weights):
        return (table(ids) + positions[: ids.shape[1]]) * weights[:, None, None]

    axes = {"ids": {0: "batch", 1: "length"}, "weights": {0: "batch"}}
    check = checker(embed, (np.zeros((2, 4), int), normal(2)), dynamic_axes=axes)
    for batch, length in [(1, 1), (3, 6), (1, 5), (4, 1)]:
        check(np.full((batch, length), 8), normal(batch), sizes=[batch, length])
    for ids in (np.full((2, 3), 9), np.full((2, 3), -1), np.zeros((2, 7), int)):
        with pytest.raises(RefusedError) as caught:
            check(ids, normal(2), sizes=ids.shape, like=[normal(*ids.shape, 3)])
        assert caught.value.args in [(), (1 if ids.any() else 2,)]


class Doubled(nb.Op):
    def compute(self, x):
        return 2 * x


STATE = nb.zeros(9, 9)


def with_an_op(x):
    return Doubled()(x)  # here


def with_lapack(x):
    return nb.linalg.cholesky(x)  # here


def with_state(x):
    STATE[...] = STATE + x  # here
    return x


@pytest.mark.parametrize(
    ("function", "named"), [(with_an_op, "Doubled"), (with_lapack, "LAPACK"), (with_state, "outside state")]
)
def test_what_cannot_be_held_is_named_and_the_old_file_stays(function, named, path):
    path.write_text("old")
    with pytest.raises(NotImplementedError, match=named) as caught:
        nb.export(function, (normal(9, 9),), path)
    assert line_of(function, "# here") in str(caught.value)
    assert (list(path.parent.iterdir()), path.read_text(), STATE.sum().item()) == ([path], "old", 0)


@pytest.mark.parametrize(
    ("function", "args", "options", "message"),
    [
        (nb.sin, normal(3), {}, "args must be a tuple"),
        (lambda x: 1, (normal(3),), {}, "must return tensors, and returns int"),
        (functional.dropout, (normal(3),), {}, "use eval"),
        (lambda x: x, (normal(3),), {"dynamic_axes": {"y": [0]}}, "names 'y', and the inputs are x"),
        (lambda x: x, (normal(3),), {"dynamic_axes": {"x": [1]}}, "of which it has 1"),
        (lambda x: x + nb.ones(3), (normal(3),), {"dynamic_axes": {"x": {0: "n"}}}, "'n' cannot vary.*test_export.py"),
        (lambda x: x, (normal(3),), {"target": "z80"}, "target"),
    ],
)
def test_mistakes(function, args, options, message, path):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=message):
        nb.export(function, args, path, **options)
    assert list(path.parent.iterdir()) == []


def test_onnx_has_its_own_operators_and_the_users_names(tmp_path):
    model = network()

    def classify(images, options):
        return {"chances": model(images) * options["scale"] * options["built in"]}

    args = normal(2, 2, 8, 8), {"scale": normal(1), "built in": 2.0}
    nb.export(classify, args, tmp_path / "m.onnx", dynamic_axes={"images": {0: "batch"}})
    graph = onnx.load(tmp_path / "m.onnx").graph
    own = {"Conv", "BatchNormalization", "Relu", "MaxPool", "LayerNormalization", "Gelu", "Softmax"}
    assert own <= {node.op_type for node in graph.node}
    ends = [(x.name, x.type.tensor_type.shape.dim[0].dim_param) for x in (*graph.input, *graph.output)]
    assert ends == [("images", "batch"), ("options_scale", ""), ("output_chances", "batch")]


def test_large_weights_go_into_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_model, "MOST_INLINE_BYTES", 1000)
    model, x = nn.Sequential(nn.Linear(30, 40), nn.Linear(40, 50)), normal(2, 30)
    got = onnx_function(model, (x,), tmp_path / "m.onnx")(x)[0]
    assert_same(got, expected_of(model, [x])[0], slack=10, terms=1)
    assert (tmp_path / "m.onnx").stat().st_size < 2000 < 12800 < (tmp_path / "m.onnx.data").stat().st_size


def test_two_exports_with_awkward_names_link_into_one_program(tmp_path):
    twice, weights = nb.elementwise(lambda x: 2 * x), nb.tensor([1.0, 2, 3])
    nb.export(lambda double, workspace: twice(double) + workspace, (normal(3), normal(3)), tmp_path / "2 net.o")
    nb.export(lambda größe: (twice(größe) @ weights).half().float(), (normal(3),), tmp_path / "exp.o", target="x86-64")
    (tmp_path / "main.c").write_text("""
        #include <math.h>
        #include <stdio.h>
        #include "2 net.h"
        #include "exp.h"
        int main(void) {
            char first[N_2_NET_WORKSPACE_BYTES], second[EXP__WORKSPACE_BYTES];
            float x[3] = {1, 2, 3}, y[3], z;
            int failed = n_2_net(x, x, y, first) || exp_(y, &z, second);
            printf("%d %g", failed, z);
        }""")
    subprocess.run(["cc", "-Wall", "-Werror", "main.c", "2 net.o", "exp.o", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out") == b"0 84"


def test_threads_share_one_function(tmp_path):
    model = nn.Sequential(nn.Linear(200, 300), nn.Tanh(), nn.Linear(300, 4)).requires_grad_(False)
    call, inputs = c_function(model, (normal(64, 200),), tmp_path / "net.o"), [normal(64, 200) + n for n in range(24)]
    results = np.zeros((24, 64, 4), np.float32)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda x, y: call([x], [y]), inputs, results)) == {0}
    np.testing.assert_array_equal(results, list(map(nb.jit(model), inputs)))


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF")
@pytest.mark.parametrize(("target", "machine"), [("aarch64", 183), ("x86-64-v4", 62)])
def test_other_cpus(target, machine, tmp_path):
    nb.export(network(), (normal(2, 2, 8, 8),), tmp_path / "net.o", target=target)
    assert (tmp_path / "net.o").read_bytes()[18] == machine
