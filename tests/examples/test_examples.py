"""The examples run, get the right answer, and draw it. `test_packaging.py` runs the digits."""

import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT


def printed_by(example, folder):
    command = [sys.executable, ROOT / "examples" / f"{example}.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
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


def eight_schools_by_quadrature():
    """The posterior means of the mean and the spread. Given the spread, all else is normal and integrates exactly."""
    effects, errors = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    spread = np.arange(0.005, 200, 0.01)
    weights = 1 / (errors**2 + spread[:, None] ** 2)
    precision = weights.sum(1) + 1 / 5**2
    mean = weights @ effects / precision
    evidence = np.sqrt(weights.prod(1) / precision) * np.exp((mean**2 * precision - weights @ effects**2) / 2)
    return np.average([mean, spread], axis=1, weights=evidence / (1 + (spread / 5) ** 2))


@pytest.mark.long
def test_the_chains_agree_with_the_known_posterior(tmp_path):
    rows = re.findall(r"mean ([\d.]+)  deviation [\d.]+  R-hat ([\d.]+)", printed_by("nuts", tmp_path))
    assert [float(mean) for mean, _ in rows] == pytest.approx(eight_schools_by_quadrature(), abs=0.25)
    assert all(float(r_hat) < 1.01 for _, r_hat in rows)


@pytest.mark.long
def test_the_c_program_classifies_digits(tmp_path):
    command = [sys.executable, ROOT / "examples" / "digits_in_c.py"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert float(re.search(r"450 held-out images: ([\d.]+)%", printed)[1]) > 96
