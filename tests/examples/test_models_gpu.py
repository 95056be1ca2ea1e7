"""The examples with `--device cuda` print what they print on the CPU."""

import json
import re
import runpy
import sys

import numpy as np
import pytest
import tiny_gpt2
from helpers import ROOT, numpy_backend
from PIL import Image

sys.path.append(str(ROOT / "examples"))
import resnet

import nabla_lite as nb
from nabla_lite.runtime.cuda import driver
from nabla_lite.runtime.cuda.executable import GpuCompiled


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    def run(name, arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def on_gpu(run_example, monkeypatch):
    def run(name, arguments):
        programs, call = [], GpuCompiled.__call__
        with monkeypatch.context() as patch:
            patch.setattr(GpuCompiled, "__call__", lambda *a, **k: programs.append(a[0]) or call(*a, **k))
            printed = run_example(name, f"{arguments} --device cuda")
        assert programs
        return printed

    return run


@pytest.fixture
def on_cpu(run_example):
    def run(name, arguments):
        with numpy_backend():
            return run_example(name, arguments)

    return run


def test_digits(on_gpu, on_cpu):
    printed = [run("digits", "--epochs 1 --batch-size 700 --hidden 6") for run in (on_gpu, on_cpu)]
    assert "cuBLAS:" in printed[0]
    found, expected = (float(re.search(r"images: ([\d.]+)%", text)[1]) for text in printed)
    assert found == pytest.approx(expected, abs=0.5)


def test_generating(on_gpu, on_cpu, tmp_path):
    arguments = f"generate abc --model {tiny_gpt2.write(tmp_path)} --tokens 3 --temperature 3 --top-k 0 --seed 1"
    assert on_gpu("gpt2", arguments) == on_cpu("gpt2", arguments)


def test_training_that_begins_on_the_cpu_and_resumes_on_a_gpu(on_gpu, on_cpu, tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)  # slow, and tested on the CPU
    (tmp_path / "text").write_text("a lazy dog " * 4)
    arguments = "text --layers 1 --heads 2 --width 8 --context 4 --batch-size 2 --steps 4 --samples 0"
    on_cpu("small_gpt", f"{arguments} --out unbroken --stop-after 3")
    on_cpu("small_gpt", f"{arguments} --out moved --stop-after 1")
    assert "after step 1" in on_gpu("small_gpt", f"{arguments} --out moved --stop-after 2")
    moved, unbroken = (nb.load(tmp_path / out / "checkpoint.safetensors")["trainer"] for out in ("moved", "unbroken"))
    assert moved["losses"] == pytest.approx(unbroken["losses"], rel=1e-4)


def test_resnet(tmp_path, rng, capsys, monkeypatch):
    monkeypatch.setattr(resnet, "WIDTH", 2)
    nb.manual_seed(0)
    with numpy_backend():
        nb.save(resnet.ResNet18(3).state_dict(), tmp_path / "model.safetensors")
    settings = {"input_size": [3, 8, 8], "crop_pct": 1, "interpolation": "bicubic", "mean": 0.5, "std": 0.01}
    config = {"architecture": "resnet18", "num_classes": 3, "pretrained_cfg": settings}
    (tmp_path / "config.json").write_text(json.dumps(config | {"id2label": dict(enumerate("abc"))}))
    Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(tmp_path / "noise.png")

    arguments = [str(tmp_path / "noise.png"), "--model", str(tmp_path), "--class-names", str(tmp_path)]
    with numpy_backend():
        resnet.main(arguments)
    expected = capsys.readouterr().out
    resnet.main([*arguments, "--device", "cuda"])
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize("command", ["digits", "fit_ode", "pinn", "small_gpt", "gpt2 generate", "resnet a.png"])
def test_a_missing_gpu_gets_a_short_message(command, run_example, monkeypatch):
    def refuse(ordinal):
        raise nb.GPUDisabledException("there is no driver")

    monkeypatch.setattr(driver, "device", refuse)
    name, _, arguments = command.partition(" ")
    with pytest.raises(SystemExit, match=r"^error: there is no driver$"):
        run_example(name, f"{arguments} --device cuda")
