"""`make test-hosts`: the small GPT across two network namespaces, under MPICH and Open MPI. It needs root."""

import os
import subprocess
import sys
import time

import pytest
from helpers import ROOT
from ranks import MPIEXEC
from test_models_small_gpt import arguments, saved

ADDRESSES = ["10.213.0.1", "10.213.0.2"]
SHORT = "--batch-size=6", "--steps=30", "--save-every=10"

# Takes the place of ssh. Each host gets a name and shared memory of its own, so that ranks must use the network.
REMOTE_SHELL = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=nabla%d-${1##*.}
shift
exec ip netns exec "$host" unshare --uts --ipc sh -c "hostname $host; mount -t tmpfs none /dev/shm; $*"
"""

RUN = """
import os, signal, socket, sys, small_gpt, training
train, fatal_step = training.Trainer.train, int(sys.argv[1])

def dying(trainer):
    print(f"<{socket.gethostname()[-1]}:{training.distributed.local_rank()}>", flush=True)
    for done in train(trainer):
        if done == fatal_step and training.distributed.rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        yield done

training.Trainer.train = dying
small_gpt.main(sys.argv[2:])
"""


def ip(words):
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def hosts():
    names = [f"nabla{os.getpid()}-{n}" for n in (1, 2)]
    try:
        for name in names:
            ip(f"netns add {name}")
        ip(f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
        for name, address in zip(names, ADDRESSES, strict=True):
            for words in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                ip(f"-n {name} {words}")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def launcher(mpi, shell):
    """The command, and what tells mpi4py which library to load."""
    listed = ",".join(ADDRESSES)
    if mpi == "mpich":
        return f"{MPIEXEC} -launcher ssh -launcher-exec {shell} -iface wire -hosts {listed} -ppn 1 -n 2", {}
    options = f"--allow-run-as-root --mca plm_rsh_agent {shell} --mca btl tcp,self -x PYTHONPATH -x MPI4PY_LIBMPI"
    return f"mpiexec.openmpi {options} --host {listed} --bind-to none", {"MPI4PY_LIBMPI": "libmpi.so.40"}


@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_a_job_ends_when_a_rank_dies_and_goes_on_from_its_checkpoint(mpi, hosts, tmp_path):
    (shell := tmp_path / "remote_shell").write_text(REMOTE_SHELL.replace("%d", str(os.getpid())))
    shell.chmod(0o755)
    (script := tmp_path / "run.py").write_text(RUN)
    command, environment = launcher(mpi, shell)
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT / "examples"), os.environ["PYTHONPATH"]])

    def run(name, fatal_step):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        words = [command, sys.executable, script, fatal_step, *arguments(folder, *SHORT)]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(
            [shell, ADDRESSES[0], *map(str, words)], env=os.environ | environment, timeout=400, **streams
        )
        assert ("<1:0>" in done.stdout, "<2:0>" in done.stdout) == (True, True), done.stdout
        return done.returncode, saved(folder)["losses"]

    status, unbroken = run("whole", 0)
    assert (status, len(unbroken)) == (0, 30)
    assert int(ip(f"netns exec {hosts[1]} cat /sys/class/net/wire/statistics/tx_bytes")) > 100_000

    status, losses = run("broken", 14)
    assert (status != 0, losses) == (True, unbroken[:10])
    time.sleep(2)
    assert [ip(f"netns pids {name}") for name in hosts] == ["", ""]
    assert run("broken", 0) == (0, unbroken)
