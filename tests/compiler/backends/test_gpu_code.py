"""The PTX itself: what instructions it has, and what NVIDIA's assembler makes of it. None of this needs a GPU."""

import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

import nabla_lite as nb
from nabla_lite import nn
from nabla_lite.nn import functional

PTXAS = shutil.which("ptxas") or shutil.which("ptxas", path=Path(sysconfig.get_path("purelib"), "nvidia/cuda_nvcc/bin"))


def modules(function, *shapes):
    text = nb.xpr(function, *(nb.ones(shape) for shape in shapes), stage="ptx")
    return re.split(r"^// kernel \d+\n", text, flags=re.MULTILINE)[1:]


def training_step():
    model = nn.Sequential(nn.Linear(256, 256), nn.LayerNorm(256), nn.GELU(), nn.Dropout(), nn.Linear(256, 1001))
    optimizer = nb.optim.AdamW(model.parameters())

    def step(x, labels):
        functional.cross_entropy(model(x), labels.long()).backward()
        optimizer.step()

    return step


def every_function(x):
    names = "exp log tanh erf sin cos tan expm1 log1p log10 asin atan sinh acosh sqrt round"
    return [getattr(nb, name)(x) for name in names.split()] + [x**x, x % (x + 1), x // 3, nb.randn_like(x)]


PROGRAMS = {
    "math": lambda: modules(every_function, (1000,)),
    "training": lambda: modules(training_step(), (4096, 256), (4096,)),
    "long sums": lambda: modules(lambda x: (x.sum(), x.sum(0), x.cumsum(1), x.var(1)), (200, 200_000)),
    "moving": lambda: modules(lambda x: (x.T + 1, nb.sort(x), x.at[x[0].long()].set(x)), (512, 512)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_float32_kernels_have_no_float64_and_assemble_without_spills(name, tmp_path):
    found = list(dict.fromkeys(PROGRAMS[name]()))
    assert found
    assert [line for text in found for line in text.splitlines() if ".f64" in line] == []
    if PTXAS is None:
        pytest.skip("ptxas is not installed")
    for text in found:
        (tmp_path / "kernel.ptx").write_text(text)
        for chip in ("sm_80", "sm_90"):
            command = [PTXAS, "-v", "-arch", chip, "kernel.ptx", "-o", "kernel.cubin"]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            assert "0 bytes spill stores, 0 bytes spill loads" in done.stderr


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, b: functional.gelu(x + b), [(4096, 1024), (1024,)]),
        (lambda x: functional.softmax(x, -1), [(4096, 1024)]),
        (lambda x, w: functional.layer_norm(x, (768,), w), [(4096, 768), (768,)]),
        (lambda x: x.T + 1, [(1024, 2048)]),
    ],
)
def test_one_kernel_that_moves_16_bytes_at_a_time(function, shapes):
    (text,) = modules(function, *shapes)
    accesses = set(re.findall(r"\b(?:ld|st)\.(?!param|shared|global\.nc\.b64)\S+", text))  # the last reads the table
    assert accesses == {"ld.global.v4.b32", "st.global.v4.b32"}


def test_reductions_use_shuffles_and_transposes_shared_memory():
    assert "shfl.sync" in modules(lambda x: x.sum(1), (4096, 256))[0]
    assert len(modules(lambda x: x.sum(0), (40960, 256))) == len(modules(lambda x: x.sum(), (40960, 256))) == 2
    assert "ld.shared" in modules(lambda x: x.T + 1, (1024, 1024))[0]


def test_users_arithmetic_cannot_be_contracted():
    (text,) = modules(lambda x, y: x * y + x, (1024,), (1024,))
    assert set(re.findall(r"\b(?:add|mul|fma|mad)\S*\.f32", text)) == {"mul.rn.f32", "add.rn.f32"}


def test_a_matmul_reads_views_where_they_lie():
    x = nb.ones(8, 64, 32, device="cuda")
    text = nb.xpr(lambda x: x[:, 8:].mT @ x[:, 8:, 3:], x, stage="kernels")
    assert ("in 1 kernel:" in text, text.count("cuBLAS:")) == (True, 1)
