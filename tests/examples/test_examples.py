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


@pytest.mark.long
def test_the_gaussian_process_forecasts_the_held_out_years(tmp_path):
    assert float(re.search(r"square error ([\d.]+)", printed_by("gaussian_process", tmp_path))[1]) < 3


@pytest.mark.long
def test_the_chains_agree_with_the_known_posterior(tmp_path):
    """The means are those of the reference draws in posteriordb."""
    rows = re.findall(r"mean ([\d.]+)  deviation [\d.]+  R-hat ([\d.]+)", printed_by("nuts", tmp_path))
    assert [float(mean) for mean, _ in rows] == pytest.approx([4.41, 3.60], abs=0.25)
    assert all(float(r_hat) < 1.01 for _, r_hat in rows)
