"""Throughput of the GPT training step on one rank and on more, each with one thread. Run it without mpiexec."""

import argparse
import shutil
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
BATCH, STEPS = 8, 20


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


def measured(ranks, batch):
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    return float(subprocess.check_output([mpiexec, "-n", str(ranks), sys.executable, __file__, "--batch", str(batch)]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batch", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.batch:
        rate = tokens_a_second(options.batch)
        if distributed.rank() == 0:
            print(rate)
        return
    jobs = [(1, BATCH), (options.ranks, BATCH * options.ranks), (options.ranks, BATCH // options.ranks * options.ranks)]
    rounds = [[measured(*job) for job in jobs] for _ in range(options.rounds)]  # in turns, so that noise hits all
    best = [max(rates) for rates in zip(*rounds, strict=True)]
    for (ranks, batch), rate, rates in zip(jobs, best, zip(*rounds, strict=True), strict=True):
        each = ", ".join(f"{x:,.0f}" for x in rates)
        print(
            f"{ranks} x {batch // ranks} sequences: {rate:,.0f} tokens a second, {rate / best[0]:.2f}x (rounds: {each})"
        )


if __name__ == "__main__":
    main()
