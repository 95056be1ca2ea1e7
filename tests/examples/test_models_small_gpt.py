"""`examples/small_gpt.py` learns, and a run that is stopped goes on as if it had not been."""

import os
import signal
import subprocess
import sys

import pytest
from helpers import ROOT, numpy_backend

sys.path.append(str(ROOT / "examples"))
import small_gpt
from training import Plan, split_into_windows

import nabla_lite as nb

TEXT = "the quick brown fox jumps over a lazy dog.\n" * 12  # 7 batches an epoch
OPTIONS = "--layers 1 --heads 2 --width 16 --context 16 --batch-size 4 --dropout 0.1 --learning-rate 0.02 --steps 60"


def arguments(folder, *more):
    (folder / "text.txt").write_text(TEXT)
    return [str(folder / "text.txt"), "--out", str(folder), *OPTIONS.split(), "--save-every=20", "--samples=0", *more]


def saved(folder):
    return nb.load(folder / "checkpoint.safetensors")["trainer"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    small_gpt.main(arguments(folder))
    return folder


def test_it_learns_plots_and_samples(finished, capsys):
    state = saved(finished)
    assert list(state["held_out_losses"]) == [20, 40, 60]
    assert state["held_out_losses"][60] < state["losses"][0] / 3
    assert (finished / "loss.png").read_bytes().startswith(b"\x89PNG")
    with numpy_backend():
        small_gpt.main(arguments(finished, "--samples=1", "--prompt=the qu", "--temperature=0", "--sample-length=20"))
    assert "--- sample 1 ---\nthe quick " in capsys.readouterr().out


SIGNALLED_RUN = """
import signal, sys, small_gpt, training
train, number, step = training.Trainer.train, *map(int, sys.argv[1:3])

def signalling(trainer):
    for done in train(trainer):
        if done == step:
            signal.raise_signal(number)
        yield done

training.Trainer.train = signalling
small_gpt.main(sys.argv[3:])
"""


def test_a_run_that_is_stopped_in_every_way_has_the_same_bits(finished, tmp_path):
    small_gpt.main(arguments(tmp_path, "--stop-after", "7"))  # at the end of an epoch
    assert len(saved(tmp_path)["losses"]) == 7

    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "examples"), os.environ["PYTHONPATH"]])}
    for number, step, status, kept in [(signal.SIGINT, 17, 0, 17), (signal.SIGKILL, 25, -signal.SIGKILL, 20)]:
        command = [sys.executable, "-c", SIGNALLED_RUN, str(number.value), str(step), *arguments(tmp_path)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        assert (done.returncode, len(saved(tmp_path)["losses"])) == (status, kept), done.stderr

    small_gpt.main(arguments(tmp_path))
    resumed, unbroken = saved(tmp_path), saved(finished)
    assert len(resumed["losses"]) == 60
    assert (resumed["losses"], resumed["held_out_losses"]) == (unbroken["losses"], unbroken["held_out_losses"])
    assert all(weight.tolist() == unbroken["model"][name].tolist() for name, weight in resumed["model"].items())


@pytest.mark.parametrize(
    ("more", "text", "message"),
    [
        (["--seed=1", "--batch-size=2"], TEXT, "other options. To go on with it, give --batch-size 4 --seed 0"),
        ([], TEXT[::-1], "another text"),
        ([], TEXT[:128], "the text has 128 tokens, and .* take 129"),
        (["--prompt=thé"], TEXT, "'é', which is nowhere in the text"),
    ],
    ids=["options", "text", "short", "prompt"],
)
def test_mistakes_get_a_short_message_and_leave_the_checkpoint(more, text, message, finished):
    given, before = arguments(finished, *more), (finished / "checkpoint.safetensors").read_bytes()
    (finished / "text.txt").write_text(text)
    with pytest.raises(SystemExit, match=message):
        small_gpt.main(given)
    assert (finished / "checkpoint.safetensors").read_bytes() == before


@pytest.mark.parametrize("length", [25, 26, 1000])
def test_no_held_out_token_is_a_training_target(length):
    windows, held_out = split_into_windows(range(length), Plan(1, 3, 4, 0.1, held_out_batches=5))
    assert min(len(windows), held_out.shape[1]) >= 3
    assert [*windows[:, 1:].flat, *held_out[..., 1:].flat] == list(range(1, (length - 1) // 4 * 4 + 1))


def test_the_rate_rises_then_falls_to_a_tenth():
    factor = Plan(200, 1, 1, 0.1, held_out_batches=1).rate_factor
    assert [factor(step) for step in (0, 9, 10, 105, 200)] == pytest.approx([0.1, 1, 1, 0.55, 0.1])
