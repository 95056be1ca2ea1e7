"""bfloat16 and `autocast`. `test_ops.py` takes the dtype through the op table."""

import pickle

import numpy as np
import pytest
from helpers import assert_same, counting, temporary_bytes

import nabla_lite as nb
from nabla_lite import nn
from nabla_lite.nn import functional

devices = pytest.mark.parametrize("device", ["cpu", "cuda"])
EVERY = np.arange(2**16, dtype=np.uint16)


def bits(x):
    return np.asarray(x).view(f"u{x.dtype.itemsize}")


@devices
def test_rounding_is_to_the_nearest_even_and_keeps_nan(device):
    low_nan = np.uint32([0x7F800001, 0xFFFFFFFF]).view(np.float32)
    x = np.concat([np.float32([1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -0.0, 2.0**-133]), low_nan])
    got = nb.tensor(x, device=device).bfloat16().float().numpy()
    np.testing.assert_array_equal(got, np.float32([1, 1 + 2**-6, np.inf, 0, 2.0**-133, np.nan, np.nan]))
    assert np.signbit(got[3])


@pytest.mark.parametrize("dtype", [nb.bfloat16, nb.float16])
def test_every_half_converts_exactly_and_so_do_its_neighbours(dtype, run):
    halves = EVERY.view(dtype)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        np.testing.assert_array_equal(run(lambda x: x.float(), halves), wide)
        between = np.concat([wide[:-1] / 2 + wide[1:] / 2, np.nextafter(wide, np.float32(0))])
        expected = between.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(run(lambda x: x.astype(dtype), between).numpy().astype(np.float32), expected)


@devices
def test_long_sums_are_rounded_once(device):
    x = nb.tensor(np.ones(10_000, nb.bfloat16), device=device)
    square = nb.stack([x, x])
    assert [x.sum().item(), (x @ x).item(), (square @ square.T)[0, 0].item(), x.cumsum(0)[-1].item()] == [9984] * 4
    assert (x.mean().item(), nb.softmax(x)[0].item()) == (1, float(nb.bfloat16(1e-4)))


def test_promotion_and_questions():
    x = nb.ones(2, dtype=nb.bfloat16)
    found = [x + 1.5, x * nb.arange(2), x + x.half(), x + x.float(), x + x.double(), x * 1j]
    assert [y.dtype.name for y in found] == ["bfloat16", "bfloat16", "float32", "float32", "float64", "complex64"]
    assert (nb.finfo(x).eps, nb.finfo("bfloat16").bits) == (2**-7, 16)
    assert nb.isdtype(x.dtype, "real floating")
    assert nb.isdtype(x.dtype, ("bool", nb.bfloat16))
    assert not any([nb.isdtype(x.dtype, ("integral", nb.float16)), nb.isdtype(nb.int8, x.dtype)])
    x += x.float()
    assert (x.tolist(), x.is_floating_point()) == ([2, 2], True)
    assert "bfloat16" in repr(x)
    assert_same(pickle.loads(pickle.dumps(x)), x.numpy())


def test_random_numbers_and_float_arguments():
    uniform, normal = nb.rand(20_000, dtype=nb.bfloat16), nb.randn(20_000, dtype=nb.bfloat16)
    assert uniform.dtype == normal.dtype == nb.bfloat16
    assert (uniform.min().item(), uniform.max().item()) == (0, 1 - 2**-8)
    assert normal.std().item() == pytest.approx(1, abs=0.03)
    scaled, x = nb.jit(lambda x, factor: x * factor), nb.ones(3, dtype=nb.bfloat16)
    assert [scaled(x, n + 0.5)[0].item() for n in range(6)] == [n + 0.5 for n in range(6)]


def test_checkpoints_widen_unless_told_not_to(tmp_path):
    halves = EVERY.view(nb.bfloat16)
    nb.save({"tensor": nb.tensor(halves), "array": halves[:3], "scalar": nb.bfloat16(2)}, path := tmp_path / "w")
    kept, widened = nb.load(path, widen=False), nb.load(path)
    assert {x.dtype.name for x in kept.values()} == {"bfloat16"}
    assert {x.dtype.name for x in widened.values()} == {"float32"}
    np.testing.assert_array_equal(bits(kept["tensor"]), EVERY)
    np.testing.assert_array_equal(bits(widened["tensor"]), EVERY.astype(np.uint32) << 16)


def test_large_random_weights_are_not_computed_before_others_are_loaded():
    assert nn.Embedding(50_000, 1024).bfloat16().weight._node.value is None


def test_a_loaded_model_holds_the_files_memory_and_no_copy(tmp_path):
    nb.save(nn.Linear(30, 20).bfloat16().state_dict(), path := tmp_path / "w")
    model, state = nn.Linear(30, 20, dtype=nb.bfloat16), nb.load(path, widen=False)
    model.load_state_dict(state)
    assert model.weight.realize()._node.value is state["weight"]._node.value


@devices
def test_dlpack_shares_memory(device):
    x = nb.tensor([[1.5, -2], [3, 4]], dtype=nb.bfloat16, device=device)
    y = nb.from_dlpack(x, copy=False)
    assert (y.dtype, y.device, y.tolist()) == (nb.bfloat16, x.device, x.tolist())


def test_dlpack_with_pytorch():
    torch = pytest.importorskip("torch")
    theirs = torch.tensor([[1.5, -2], [3, 4]], dtype=torch.bfloat16)
    ours = nb.from_dlpack(theirs)
    theirs[0, 0] = 7
    assert ours.tolist() == nb.from_dlpack(theirs.T).T.tolist() == [[7, -2], [3, 4]]
    assert torch.equal(torch.from_dlpack(ours * 2), theirs * 2)


def network():
    nb.manual_seed(0)
    layers = nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.GELU(), nn.AvgPool1d(2), nn.Flatten(), nn.Linear(12, 8)
    return nn.Sequential(*layers, nn.LayerNorm(8), nn.Linear(8, 3))


def losses(wrap, inputs, labels, dtype=nb.float32, device="cpu", enabled=False, steps=8):
    model = network().to(device, dtype)
    optimizer = nb.optim.Adam(model.parameters(), lr=0.02)

    @wrap
    def step(x, labels):
        optimizer.zero_grad()
        with nb.autocast(enabled=enabled):
            loss = functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    found = [
        step(nb.tensor(inputs, dtype=dtype, device=device), nb.tensor(labels, device=device)) for _ in range(steps)
    ]
    assert {x.dtype for p in model.parameters() for x in (p, p.grad, found[0])} == {np.dtype(dtype)}
    return [loss.item() for loss in found]


@pytest.mark.parametrize(
    "options", [{"enabled": True}, {"dtype": nb.bfloat16}, {"enabled": True, "device": "cuda", "steps": 2}]
)
def test_training_follows_float32(options, rng):
    data = rng.standard_normal((16, 2, 8)), rng.integers(0, 3, 16)
    found = losses(nb.jit, *data, **options)
    expected = losses(nb.jit, *data)[: len(found)]
    assert found != expected
    assert found == pytest.approx(expected, abs=0.03)


def test_what_autocast_narrows():
    x, weight = nb.ones(2, 4, 4), nb.ones(4, 4, 1)
    with nb.autocast():
        narrow = [
            x @ x,
            nb.einsum("bij,bjk", x, x),
            functional.linear(x, x[0], x[0, 0]),
            functional.conv1d(x, weight, x[0, 0]),
        ]
        narrow += [functional.scaled_dot_product_attention(x, x, x), nn.MultiheadAttention(4, 2)(x, x, x)[0]]
        wide = [functional.layer_norm(x @ x, 4), functional.mse_loss(x @ x, x @ x), x + x, nb.linalg.matrix_exp(x)]
        with nb.autocast(enabled=False):
            wide.append(x @ x)
        assert [(y @ y).dtype for y in (x.double(), x.long(), x.half())] == [nb.float64, nb.int64, nb.bfloat16]
    with nb.autocast("cuda"):
        wide.append(x @ x)
        narrow.append(x.to("cuda") @ x.to("cuda"))
    assert {y.dtype.name for y in narrow} == {"bfloat16"}
    assert {y.dtype.name for y in (*wide, x @ x)} == {"float32"}
    assert nb.autocast("cpu", nb.float16)(nb.matmul)(x, x).dtype == nb.float16
    with pytest.raises(ValueError, match="dtype must be bfloat16 or float16, not float32"):
        nb.autocast(dtype=nb.float32)
    with pytest.raises(ValueError, match="device_type"):
        nb.autocast("tpu")


def test_a_jitted_function_follows_the_setting_around_its_call():
    square, x = nb.jit(lambda x: x @ x), nb.ones(3, 3)
    with counting() as grown:
        for enabled in [False] * 5 + [True] * 5 + [False]:
            with nb.autocast(enabled=enabled):
                assert square(x).dtype == (nb.bfloat16 if enabled else nb.float32)
    assert grown["traces"] == 2


def test_saved_activations_are_narrow():
    model = nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(320, 320), nn.Tanh())))

    def held(enabled):
        return temporary_bytes(
            nb.grad(nb.autocast(enabled=enabled)(lambda x: model(x).float().sum())), nb.ones(4096, 320)
        )

    assert held(True) < 0.7 * held(False)


@pytest.mark.parametrize("dtype", [nb.bfloat16, nb.float16])
def test_cublas_is_given_the_halves(dtype, rng, monkeypatch):
    from nabla_lite.runtime.cuda.cublas import Blas  # noqa: PLC0415

    seen, matmul = [], Blas.matmul
    monkeypatch.setattr(Blas, "matmul", lambda self, kind, *a, **k: seen.append(kind) or matmul(self, kind, *a, **k))
    x, w = (rng.integers(-1, 2, shape).astype(np.float32) for shape in [(250, 7), (160, 7)])
    both = nb.value_and_grad(
        nb.autocast(dtype=dtype)(lambda x, w: functional.linear(x, w).float().square().sum()), (0, 1)
    )
    _, (dx, dw) = nb.jit(both)(nb.tensor(x, device="cuda"), nb.tensor(w, device="cuda"))
    assert [kind.dtype for kind in seen] == [dtype] * 3
    for got, expected in ((dx, 2 * x @ w.T @ w), (dw, 2 * w @ x.T @ x)):
        assert_same(got, expected.astype(dtype).astype(np.float32))
