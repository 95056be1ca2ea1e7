"""Jobs of several ranks: their results, and how they end when something goes wrong."""

import numpy as np
import pytest
from helpers import ROOT
from ranks import launch, script
from test_models_small_gpt import arguments, saved

import nabla_lite as nb


@pytest.mark.parametrize("ranks", [None, 2, 3])
@pytest.mark.long
def test_the_checks_pass_on_every_rank(ranks):
    status, output = launch(ranks, ROOT / "tests" / "on_every_rank.py", NABLA_LITE_NUM_THREADS="")
    assert (status, output.count("passed 9")) == (0, ranks or 1), output


STEP = "x = nb.ones(3); step = nb.jit(dist.all_reduce); [step(x) for _ in range(5)]\n"
FAULTS = {
    "an exception": (STEP + "assert dist.rank() != 1, 'out of cheese'", ["out of cheese", "rank 1 of 2 has failed"]),
    "an exit": (STEP + "dist.rank() == 1 and exit('no data')", ["no data", "rank 1: the end of its script"]),
    "a death": (STEP + "import os; dist.rank() == 1 and os.kill(os.getpid(), 9)", ["signal 9"]),
    "an exit before any exchange": ("import os; os.environ['PMI_RANK'] == '1' and exit('too early')", ["too early"]),
    "a shape": (
        STEP + "step(nb.ones(3 + dist.rank()))",
        ["rank 0: all_reduce(op='sum') of f32[3]", "rank 1:", "f32[4]"],
    ),
    "the order of keys": ("dist.all_reduce(dict.fromkeys('ab'[:: 1 - 2 * dist.rank()], 1.0))", ["x['b'], x['a']"]),
    "a model": ("dist.data_parallel(nn.Linear(2, 3 + dist.rank()))", ["f32[3,2]", "f32[4,2]"]),
    "an unused layer": (
        "m = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)); dist.data_parallel(m)\n"
        "m[dist.rank()](nb.ones(2)).sum().backward()",
        ["gradients for 0.bias, 0.weight", "gradients for 1.bias, 1.weight"],
    ),
    "a loader on one rank": ("dist.rank() or list(nb.data.DataLoader(np.ones(4)))", ["shard=False"]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_one_rank_ends_the_job_with_its_message(fault):
    source, pieces = FAULTS[fault]
    status, output = script(2, f"{source}\ndist.barrier()\nprint('went ' + 'on')")
    assert (status != 0, [piece for piece in pieces if piece not in output], "went on" in output) == (
        True,
        [],
        False,
    ), output


def test_an_exception_before_the_job_is_joined_ends_it():
    source = "import os, nabla_lite as nb; assert os.environ['PMI_RANK'] != '1', 'too early'; nb.distributed.barrier()"
    status, output = launch(2, "-c", source)
    assert (status != 0, "AssertionError: too early" in output) == (True, True), output


def test_a_ranks_child_process_is_on_its_own():
    child = "from nabla_lite import distributed; print('size', distributed.world_size())"
    status, output = script(2, f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], check=True)")
    assert (status, output.count("size")) == (0, 2), output
    assert "2" not in output


def test_a_disagreement_changes_no_state_and_can_be_caught():
    source = """
    w = nb.ones(4)
    step = nb.jit(lambda x: w.add_(dist.all_reduce(x).sum()))
    try:
        step(nb.ones(1 + dist.rank()))
    except RuntimeError:
        print(step(nb.ones(1)).tolist())
    """
    status, output = script(2, source)
    assert (status, output.count("[3.0, 3.0, 3.0, 3.0]")) == (0, 2), output


def test_a_launch_that_cannot_work_is_refused():
    assert "use the mpiexec that belongs" in script(None, "dist.rank()", OMPI_COMM_WORLD_SIZE="2")[1]
    assert (
        "pip install mpi4py"
        in launch(
            None,
            "-c",
            "import sys; sys.modules['mpi4py'] = None; import nabla_lite as nb; nb.distributed.rank()",
            PMI_SIZE="2",
        )[1]
    )
    with pytest.raises(ValueError, match="not 'min'"):
        nb.distributed.all_reduce(nb.ones(1), "min")
    with pytest.raises(ValueError, match="from 0 to 0, not 1"):
        nb.distributed.broadcast(nb.ones(1), src=1)
    with pytest.raises(TypeError, match="not generator"):
        nb.distributed.data_parallel(nb.nn.Linear(1, 1).parameters())


SMALL_GPT = ROOT / "examples" / "small_gpt.py"
SHORT = "--batch-size=6", "--steps=30", "--save-every=10"


@pytest.mark.long
def test_the_small_gpt_has_the_losses_of_one_process(tmp_path):
    losses = {}
    for ranks in (None, 2, 3):
        (folder := tmp_path / str(ranks)).mkdir()
        status, output = launch(ranks, SMALL_GPT, *arguments(folder, *SHORT, "--dropout=0"))
        assert (status, output.count("step 30: held-out loss")) == (0, 1), output
        losses[ranks] = saved(folder)["losses"]
    np.testing.assert_allclose([losses[2], losses[3]], [losses[None]] * 2, rtol=2e-5)


SIGNALLED_RUN = """
import signal, sys, small_gpt, training
train, number, step = training.Trainer.train, *map(int, sys.argv[1:3])

def signalling(trainer):
    for done in train(trainer):
        if done == step and training.distributed.rank() == 1:
            signal.raise_signal(number)
        yield done

training.Trainer.train = signalling
small_gpt.main(sys.argv[3:])
"""


@pytest.mark.long
def test_a_job_resumes_with_the_same_bits_after_a_rank_dies(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    whole.mkdir(), broken.mkdir()
    assert launch(2, SMALL_GPT, *arguments(whole, *SHORT))[0] == 0
    for number, step, fails, kept in [(9, 14, True, 10), (2, 17, False, 17), (0, 0, False, 30)]:
        status, output = launch(2, "-c", SIGNALLED_RUN, str(number), str(step), *arguments(broken, *SHORT))
        assert (status != 0, len(saved(broken)["losses"])) == (fails, kept), output
    assert saved(broken)["losses"] == saved(whole)["losses"]
