"""Run the testers for a long time, on every core. A failure is shrunk and printed, with its batch's seed."""

import argparse
import os
import secrets
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from tqdm import tqdm

from . import runs

PROGRAMS, HISTORIES = 500, 50  # in a batch


def run_alone(seed, folder):
    """In a process of its own, so that a crash ends only this batch."""
    latest = Path(folder, f"{seed}.txt")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as process:
        try:
            return process.submit(runs.run_batch, seed, PROGRAMS, HISTORIES, latest).result()
        except BrokenProcessPool:
            raise RuntimeError(f"the process crashed in {latest.read_text()}") from None


def main():
    parser = argparse.ArgumentParser(prog="fuzzing", description=__doc__)
    parser.add_argument(
        "--batches", type=int, default=100, help=f"of {PROGRAMS} programs, and {HISTORIES} cases of each other tester"
    )
    parser.add_argument(
        "--seed", type=int, default=secrets.randbits(30), help="of the first batch; the others count on"
    )
    options = parser.parse_args()
    seeds, passed, failed = range(options.seed, options.seed + options.batches), set(), []
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(os.cpu_count()) as pool:
        os.environ.update(NABLA_LITE_CACHE_DIR=cache, NABLA_LITE_VERIFY="1", PYTHONFAULTHANDLER="1")
        batches = {pool.submit(run_alone, seed, cache): seed for seed in seeds}
        for batch in tqdm(as_completed(batches), total=len(batches), unit="batch"):
            seed = batches[batch]
            if error := batch.exception():
                failed.append(seed)
                tqdm.write(f"--seed {seed} fails:\n{''.join(traceback.format_exception(error))}")
            else:
                passed |= batch.result()
    print(f"{len(passed):,} distinct programs passed, in the seeds from {seeds[0]} to {seeds[-1]}; failed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
