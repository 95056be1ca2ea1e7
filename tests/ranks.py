"""Runs a script under mpiexec."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import textwrap

from helpers import ROOT

MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
PRELUDE = """
import numpy as np, nabla_lite as nb
from nabla_lite import distributed as dist, nn
"""


def launch(ranks, *command, **environment):
    """Returns the exit status and all the output. A hang is an error."""
    path = os.pathsep.join(map(str, [ROOT, ROOT / "examples", ROOT / "tests"]))
    env = os.environ | {"PYTHONPATH": path} | environment
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*launcher, sys.executable, *command], env=env, process_group=0, **streams) as process:
        try:
            output, _ = process.communicate(timeout=180)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGTERM)
            raise
    return process.returncode, output


def script(ranks, source, **environment):
    return launch(ranks, "-c", PRELUDE + textwrap.dedent(source), **environment)
