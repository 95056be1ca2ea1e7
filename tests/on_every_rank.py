"""Checks that `test_distributed.py` runs in each rank of a job, or in a process on its own."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import simulated_gpu
from helpers import assert_same, counting, numpy_backend

import nabla_lite as nb
from nabla_lite import distributed as dist
from nabla_lite import nn
from nabla_lite.runtime import threads
from nabla_lite.runtime.cores import usable_cores
from nabla_lite.runtime.mpi import transport

RANK, SIZE = dist.rank(), dist.world_size()
PLAIN_AND_JITTED = (lambda function: function, nb.jit)


def everyones(*shape, dtype="float64"):
    return np.random.default_rng(len(shape)).uniform(0, 9, (SIZE, *shape)).astype(dtype)


def collectives(x):
    return {
        "sum": dist.all_reduce(x),
        "mean": dist.all_reduce(x, "mean"),
        "max": dist.all_reduce(x, op="max"),
        "gather": dist.all_gather(x),
        "broadcast": dist.broadcast(x, src=SIZE - 1),
    }


def meanings(every):
    """What each of those gives on every rank, from all the ranks' values."""
    found = {"sum": every.sum(0), "mean": every.mean(0), "max": every.max(0), "gather": every, "broadcast": every[-1]}
    return {name: nb.asarray(value) for name, value in found.items()}


def check_values_of_nests_in_each_dtype():
    every = [everyones(5, 3, dtype=name) for name in ("float32", "float16", "int8", "uint64")]
    every += [everyones(), everyones(0, 2), everyones(40) > 5, np.where(everyones(9) > 6, np.nan, everyones(9))]
    transport._MESSAGE_BYTES, whole = 32, transport._MESSAGE_BYTES
    for wrap in PLAIN_AND_JITTED:
        found = wrap(collectives)([nb.tensor(x[RANK]) for x in every])
        for position, x in enumerate(every):
            for name, expected in meanings(x).items():
                got = found[name][position]
                dtype = "int64" if x.dtype == bool and name == "sum" else x.dtype
                assert_same(got, expected.astype("float32" if x.dtype.kind != "f" and name == "mean" else dtype))
    transport._MESSAGE_BYTES = whole
    assert dist.all_reduce(nb.tensor(60_000, dtype="float16"), "mean").item() == 60_000


def check_derivatives_are_those_of_the_sum_over_ranks():
    every, tangents = everyones(4), np.cos(everyones(4))
    every[:, 0] = 1  # a tie
    for name in collectives(nb.ones(())):

        def own(x, name=name):
            return nb.sin(collectives(x * x)[name] * (RANK + 1)).sum()

        def total(every, name=name):
            return sum(nb.sin(meanings(every * every)[name] * (rank + 1)).sum() for rank in range(SIZE))

        with numpy_backend():
            expected = nb.grad(total)(every)[RANK].realize()
            slope = nb.jvp(total, [every], [tangents])[1].realize()
        for wrap in PLAIN_AND_JITTED:
            assert_same(wrap(nb.grad(own))(every[RANK]), expected, slack=1000)
            leaf = nb.Tensor(every[RANK])
            wrap(own)(leaf).backward()
            assert_same(leaf.grad, expected, slack=1000)
        assert_same(dist.all_reduce(nb.jvp(own, [every[RANK]], [tangents[RANK]])[1]), slope, slack=1000)


def check_transforms():
    every = everyones(3, 2)
    for wrap in PLAIN_AND_JITTED:
        assert_same(wrap(nb.vmap(dist.all_gather))(every[RANK]), every.swapaxes(0, 1))

        def running(xs):
            before = dist.all_reduce(xs.sum(), "max")
            total, _ = nb.scan(lambda carry, x: (carry + dist.all_reduce(x * x), None), xs[0] * 0, xs)
            return total.sum() + 0 * before + 0 * nb.cond(before > 0, dist.all_reduce, nb.negative, before)

        assert_same(wrap(running)(every[RANK]), (every**2).sum())
        assert_same(wrap(nb.grad(running))(every[RANK]), 2 * SIZE * every[RANK])


def check_order_holds_whatever_each_rank_uses():
    def function(x):
        slow = x
        for _ in range(3 * (RANK == 0)):
            slow = nb.sort(slow)
        first, second = dist.all_reduce(slow), dist.all_reduce(x * 10)
        dist.barrier()
        dist.barrier()
        gradient = nb.grad(lambda x: dist.all_reduce(x).sum())(x)
        state.add_(1)
        return (second, first, gradient) if RANK == 0 else (second,)

    state = nb.zeros(3)
    for wrap in PLAIN_AND_JITTED:
        call = wrap(function)
        for _ in range(5):
            with nb.profile():
                found = [x.tolist() for x in call(nb.ones(3))]
            assert found == [[10 * SIZE] * 3, [SIZE] * 3, [SIZE] * 3][: len(found)]
    assert ("collective" in nb.xpr(dist.all_reduce, nb.ones(3), stage="kernels")) == (SIZE > 1)


def new_model(seed, device="cpu"):
    nb.manual_seed(seed)
    model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1)).to(device)
    return model, nb.optim.AdamW(model.parameters(), lr=0.05)


def train(model, optimizer, wrap, epochs=3, **batches):
    @wrap
    def step(x):
        x = x.to(model[0].weight.device)
        optimizer.zero_grad()
        for half in x.chunk(2):
            loss = (model(half)[:, 0] - half.prod(1).sin()).square().mean()
            loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return (model(x)[:, 0] - x.prod(1).sin()).square().mean().detach()

    loader = nb.data.DataLoader(
        np.random.default_rng(0).normal(size=(48, 4)).astype("float32"), shuffle=True, **batches
    )
    return nb.stack([step(x) for _ in range(epochs) for x in loader])


def check_training_gives_the_losses_of_one_process():
    for wrap, device in ((PLAIN_AND_JITTED[0], "cpu"), (nb.jit, "cpu"), (nb.jit, "cuda")):
        alone, together = new_model(0, device), new_model(RANK, device)
        for pair in (alone, together)[: 1 + (RANK == 0)]:  # so only rank 0 has the optimiser's state
            train(*pair, wrap, epochs=1, batch_size=12, shard=False, seed=0)
        expected = train(*alone, wrap, batch_size=12, shard=False, seed=1)
        dist.data_parallel(*together)
        with counting() as grown:
            losses = train(*together, wrap, batch_size=12 // SIZE, seed=1 + RANK)
        assert_same(dist.all_reduce(losses, "mean").cpu(), expected.cpu(), slack=20)
        assert grown["traces"] <= 2
        for weights in dist.all_gather(list(together[0].parameters())):
            assert (weights == weights[0]).all()
        nb._random.set_stream(0)


def check_ranks_may_use_parameters_in_any_order():
    models = [nn.ParameterList([nb.ones(2)]) for _ in range(2)]
    for model in models:
        dist.data_parallel(model)
    pair, copied = [model[0] for model in models], copy.deepcopy(models[0])[0]
    sum((pair[n] * (n + 1)).sum() for n in (RANK % 2, 1 - RANK % 2)).backward()
    (copied * RANK).sum().backward()
    assert [x.grad.tolist() for x in (*pair, copied)] == [[1, 1], [2, 2], [RANK, RANK]]


def check_each_rank_has_its_own_stream_and_one_state_restores_all():
    nb._random.set_stream(0)
    (dropout := nb.jit(lambda: nn.functional.dropout(nb.ones(200))))()
    dist.data_parallel(new_model(RANK)[0])
    state = dist.broadcast(nb.get_rng_state())
    masks = dist.all_gather(dropout()).tolist()
    nb.set_rng_state(state)
    assert (len(set(map(tuple, masks))), dropout().tolist()) == (SIZE, masks[RANK])


def check_the_loader_shares_out_every_item_in_equal_steps():
    for items in (1, 12, 13, 17):
        loader = nb.data.DataLoader(np.arange(items), 2, shuffle=True)
        batches = [dist.all_gather(batch).flatten().tolist() for batch in loader]
        seen = [item for batch in batches for item in batch]
        assert (sorted(seen[:items]), len(seen) - items, len(batches)) == ([*range(items)], -items % SIZE, len(loader))
        assert len(list(nb.data.DataLoader(np.arange(items), 2, drop_last=True))) == items // (2 * SIZE)
    with ThreadPoolExecutor() as background:
        batches = background.submit(list, nb.data.DataLoader(np.arange(12), 2, shuffle=True, seed=0))
        dist.barrier()
    assert sorted(dist.all_gather(nb.concat(batches.result())).flatten().tolist()) == [*range(12)]
    first = next(iter(loader))
    resumed = nb.data.DataLoader(np.arange(17), 2, shuffle=True)
    resumed.load_state_dict(loader.state_dict())
    assert set(dist.all_gather(nb.concat([first, *resumed])).flatten().tolist()) == set(range(17))


def check_the_cores_are_divided():
    assert (threads.pool().threads, dist.local_rank()) == (max(1, usable_cores() // SIZE), RANK)
    assert ("mpi4py" in sys.modules) == (SIZE > 1)


if __name__ == "__main__":
    simulated_gpu.install()
    checks = [check for name, check in list(globals().items()) if name.startswith("check_")]
    for check in checks:
        check()
    print(f"rank {RANK} of {SIZE} passed {len(checks)}")
