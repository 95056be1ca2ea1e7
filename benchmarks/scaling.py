"""Throughput of the GPT training step on one rank and on more, each with one thread. Run it without mpiexec."""

import argparse
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))
from gpt import GPT, Config
from training import Plan, Trainer

import nabla_lite as nb
from nabla_lite import distributed

CONFIG = Config(vocabulary=1024, context=128, width=256, layers=4, heads=4)  # the sizes of `gpt_step`
BATCH, STEPS = 8, 15


def tokens_a_second(batch):
    nb.set_num_threads(1)
    tokens = nb.randint(CONFIG.vocabulary, (4 * batch * CONFIG.context,)).tolist()
    trainer = Trainer(GPT(CONFIG), tokens, Plan(STEPS, batch, CONFIG.context, 1e-3, held_out_batches=1))
    windows = next(iter(trainer.loader))
    for _ in range(5):
        trainer.step(windows)
    start = time.perf_counter()
    for _ in range(STEPS):
        trainer.step(windows)
    return STEPS * batch * CONFIG.context / (time.perf_counter() - start)


def measured(jobs, ranks, batch):
    """The total of some jobs that run at once."""
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    command = [mpiexec, "-n", str(ranks), sys.executable, __file__, "--batch", str(batch)]
    running = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(jobs)]
    return sum(float(job.communicate()[0]) for job in running)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, choices=(2, 4, 8), default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batch", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.batch:
        rate = tokens_a_second(options.batch)
        if distributed.rank() == 0:
            print(rate)
        return
    n = options.ranks
    cases = {
        f"1 rank, {BATCH} sequences": (1, 1, BATCH),
        f"{n} ranks, {BATCH} each": (1, n, BATCH * n),
        f"{n} ranks, {BATCH // n} each": (1, n, BATCH),
        f"{n} separate jobs, {BATCH} each": (n, 1, BATCH),  # the most that the machine allows
    }
    rounds = [[measured(*case) for case in cases.values()] for _ in range(options.rounds)]  # noise then hits all
    for name, rates in zip(cases, zip(*rounds, strict=True), strict=True):
        ratios = [rate / each[0] for rate, each in zip(rates, rounds, strict=True)]
        spread = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{name:26}{statistics.median(rates):8,.0f} tokens a second, {spread}")


if __name__ == "__main__":
    main()
