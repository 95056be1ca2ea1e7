"""Without `jit`, a loop must come to rest: in memory, in programs, and after a step that was too large."""

import sys
import weakref

import numpy as np
import pytest
from helpers import python

import nabla_lite as nb
from nabla_lite import nn
from nabla_lite._tracing import lazy


@pytest.mark.parametrize("keeps", ["a list", "a total", "a total in place"])
@pytest.mark.parametrize("grad_mode", [nb.no_grad, nb.enable_grad])
def test_unread_results_let_go_of_their_batches(rng, keeps, grad_mode):
    model, data = nn.Linear(1024, 10), rng.standard_normal((1024, 1024), "f")
    kept, total, batches = [], nb.tensor(0), []
    with grad_mode():
        for _ in range(60):
            batch = nb.tensor(data)
            batches.append(weakref.ref(batch._node.value))
            labels = model(batch).argmax(1)
            if keeps == "a list":
                kept.append(labels)
            else:
                total = total + labels.sum() if keeps == "a total" else total.add_(labels.sum())
            assert sum(buffer() is not None for buffer in batches) <= 16
    expected = model(data).argmax(1).sum().item()
    assert total.item() + sum(x.sum().item() for x in kept) == 60 * expected


def test_an_unread_result_that_fails_does_so_only_when_it_is_read():
    data = np.ones((1024, 1024), "f")
    results = [nb.tensor(data).sum(0)[nb.tensor(1023) + (n == 1)] for n in range(30)]
    assert results[0].item() == results[2].item() == 1024
    with pytest.raises(IndexError):
        results[1].item()


def new_programs(step, steps):
    counts = []
    for _ in range(steps):
        before = list(lazy._programs.values())
        step()
        counts.append(len(set(map(id, lazy._programs.values())) - set(map(id, before))))
    return counts


@pytest.mark.long
def test_a_step_over_many_parameters_settles():
    parameters = [nn.Parameter(nb.ones(3)) for _ in range(300)]
    optimizer, x = nb.optim.AdamW(parameters), nb.ones(3)

    def step():
        optimizer.zero_grad()
        sum((p * x).sum() for p in parameters).backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()

    assert not any(new_programs(step, 9)[4:])


@pytest.mark.long
def test_a_loop_is_cut_at_one_place():
    state = nb.ones(3)

    def step():
        nonlocal state
        state = nb.sin(state) * 0.5 + 1
        state = nb.tanh(state) - nb.cos(state) / 3
        state = nb.exp(-abs(state))

    assert sum(new_programs(step, 600)) <= 3


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")
@pytest.mark.parametrize("norm", ["nn.Identity()", "nn.BatchNorm1d(2048)"])
@pytest.mark.parametrize("zeroes", ["first", "last"])
def test_a_step_that_is_too_large_fails_alone(tmp_path, norm, zeroes):
    source = f"""
    import resource
    from nabla_lite import nn

    def trained(batches):
        nb.manual_seed(0)
        model = nn.Sequential(nn.Linear(2, 2048), {norm}, nn.Tanh(), nn.Linear(2048, 256), nn.Tanh(), nn.Linear(256, 1))
        optimizer = nb.optim.Adam(model.parameters())
        for rows in batches:
            try:
                if {zeroes == "first"}:
                    optimizer.zero_grad()
                loss = model(np.linspace(0, 1, 2 * rows, dtype="f").reshape(-1, 2)).square().mean()
                loss.backward()
                optimizer.step()
                optimizer.zero_grad() if {zeroes == "last"} else None
                last = loss.item()
            except MemoryError:
                print("failed")
        nb.save([model.state_dict(), optimizer.state_dict()], {str(tmp_path / "model")!r})
        return last

    expected = trained([8, 8, 8])
    in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**30,) * 2)
    print(np.isclose(trained([8, 2**20, 8, 8]), expected, rtol=1e-3))
    """
    assert python(source).split() == ["failed", "True"]
