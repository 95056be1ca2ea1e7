"""The examples run, get the right answer, and draw it. `test_packaging.py` runs the digits."""

import os
import re
import subprocess
import sys

import pytest
from helpers import ROOT


def printed_by(example, folder):
    command = [sys.executable, ROOT / "examples" / f"{example}.py"]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert (folder / f"{example}.png").read_bytes().startswith(b"\x89PNG")
    return done.stdout


def test_the_network_solves_its_equation(tmp_path):
    assert float(re.search(r"exact solution: ([\d.]+)", printed_by("pinn", tmp_path))[1]) < 0.02


def test_the_rates_are_recovered(tmp_path):
    pairs = re.findall(r"true ([\d.]+)  fitted ([\d.]+)", printed_by("fit_ode", tmp_path))
    assert len(pairs) == 4
    assert [float(fitted) for _, fitted in pairs] == pytest.approx([float(true) for true, _ in pairs], rel=0.06)
