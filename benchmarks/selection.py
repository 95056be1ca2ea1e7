"""What a run measures: the options that both commands take, each workload's frameworks, and the machine's ceilings."""

import argparse
from pathlib import Path

from frameworks import PEERS, PRODUCT
from report import Report, Row
from workers import measured
from workloads import CEILINGS, SIZES, WORKLOADS

GROUPS = list(dict.fromkeys(workload.group for workload in WORKLOADS.values()))


def parser_for(description, size, peers):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("only", nargs="*", type=named, help=f"of {', '.join([*GROUPS, *WORKLOADS])} (default: all)")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=peers)
    parser.add_argument("--size", choices=SIZES, default=size)
    parser.add_argument("--json", type=Path, help="also write every figure here, and the log of each failure")
    return parser


def named(word):
    """The workloads that a name or a group stands for."""
    if names := [name for name, workload in WORKLOADS.items() if word in (name, workload.group)]:
        return names
    raise argparse.ArgumentTypeError(f"no workload or group is called {word}")


def chosen(options):
    return list(dict.fromkeys(name for names in options.only or [WORKLOADS] for name in names))


def frameworks_for(name, peers):
    """PyTorch has no compiled loop: torch.compile would unroll one for many minutes."""
    is_loop = WORKLOADS[name].group in ("loops", "scan") or name == "kalman_filter_grad"
    return [PRODUCT, *(peer for peer in peers if not (is_loop and peer == "torch_compile"))]


def report_with_ceilings(peers, setting):
    """No one library is the fastest on every machine, so each has a try."""
    ceilings = {}
    for name in CEILINGS:
        work = measured(name, "torch_eager", setting, "expect", "steady")
        others = {x: measured(name, x, setting, "steady") for x in (PRODUCT, "jax") if x in (PRODUCT, *peers)}
        ceilings[name] = Row(work, {"torch_eager": work, **others})
    return Report([PRODUCT, *peers], ceilings)
