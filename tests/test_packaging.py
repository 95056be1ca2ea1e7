"""The wheel, an install from a git URL, and the demo, used from outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture
def repository(tmp_path):
    """A git repository with the working tree's files, committed or not."""
    copy = tmp_path / "repository"
    shutil.copytree(
        ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info")
    )
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "copy"]):
        call(*git, *arguments, cwd=copy)
    return copy


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_and_adds_one_name(source, repository, tmp_path):
    requirement, site = f"git+{repository.as_uri()}", tmp_path / "site"
    if source == "wheel":  # built from the source distribution, so that is tested too
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, repository)
        (requirement,) = tmp_path.glob("*.whl")
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, requirement)

    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["nabla_lite"]
    assert (site / "nabla_lite" / "py.typed").exists()
    for folder in ("compiler", "runtime", "nabla_lite/_jit"):
        installed = site / "nabla_lite" / Path(folder).name
        assert modules(installed) == modules(ROOT / folder)

    outside = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": str(site), "NABLA_LITE_CACHE_DIR": str(tmp_path / "cache")},
    }
    where = call(sys.executable, "-c", "import nabla_lite.compiler as c; print(c.__file__)", **outside)
    assert where.stdout.startswith(str(site))
    demo = call(sys.executable, shutil.copy(ROOT / "examples" / "digits.py", tmp_path), **outside)
    assert "kernel 0:" in demo.stdout
    assert "40/40" in demo.stderr
    assert float(re.search(r"held-out images: ([\d.]+)%", demo.stdout)[1]) >= 96


def modules(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.py")}
