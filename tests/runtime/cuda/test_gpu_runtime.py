"""Devices, training, graphs, failures and sharing memory, on the GPU. By default it is simulated."""

import copy
import gc
import pickle
import signal
import sys
import threading
import types
import weakref

import numpy as np
import pytest
from helpers import assert_same, counting, python

import nabla_lite as nb
from nabla_lite import nn
from nabla_lite.runtime.cuda import bindings, driver, graphs

GPU = nb.cuda()
IDS, LABELS = np.array([[1, 5], [5, 8], [0, 2], [3, 3]]), np.array([0, 1, 2, 1])


def trainer(device, wrap=nb.jit):
    nb.manual_seed(0)
    model = nn.Sequential(nn.Embedding(9, 4), nn.Flatten(), nn.Linear(8, 8, bias=False), nn.BatchNorm1d(8), nn.GELU())
    model.extend([nn.Dropout(0.2), nn.Linear(8, 3)]).to(device)
    optimizer = nb.optim.AdamW(model.parameters(), lr=0.05)

    @wrap
    def step(ids, labels):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(ids), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    return model, optimizer, step


def state_of(model, optimizer):
    return nb.tree.map(lambda x: x.tolist(), [dict(model.state_dict()), optimizer.state_dict()["state"]])


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(1) or original(*args, **kwargs))
    return calls


@pytest.mark.parametrize("wrap", [nb.jit, lambda function: function], ids=["jit", "lazy"])
def test_training_follows_the_cpu(wrap):
    def losses(device, wrap):
        _, optimizer, step = trainer(device, wrap)
        found = []
        for _ in range(4):
            optimizer.param_groups[0]["lr"] *= 0.9
            found.append(step(nb.tensor(IDS, device=device), LABELS))
        return nb.stack(found)

    assert_same(losses("cuda", wrap), losses("cpu", nb.jit).numpy(), slack=20)


def test_a_step_settles_into_one_graph_and_one_upload(monkeypatch):
    model, optimizer, step = trainer("cuda")
    ids, labels = nb.tensor(IDS, device=GPU), nb.tensor(LABELS, device=GPU)
    kept = [step(ids, labels) for _ in range(10)]
    address = model[2].weight._node.value.pointer
    calls = [counted(monkeypatch, driver.Device, name) for name in ("launch", "capture", "download", "upload")]
    replays = counted(monkeypatch, graphs.Graph, "launch")
    for _ in range(3):
        optimizer.param_groups[0]["lr"] *= 0.5
        kept.append(step(ids, labels))
    assert list(map(len, (*calls, replays))) == [0, 0, 0, 3, 3]
    assert model[2].weight._node.value.pointer == address
    assert kept[-1].item() < kept[0].item()


def test_a_bad_index_skips_the_updates_and_raises_at_the_next_read():
    model, optimizer, step = trainer("cuda")
    step(IDS, LABELS)
    for ids, labels, bad in ((IDS, LABELS + 1, 3), (IDS - 1, LABELS, -1)):
        before = state_of(model, optimizer)
        loss = step(ids, labels)
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            loss.item()
        assert state_of(model, optimizer) == before
    assert np.isfinite(step(IDS, LABELS).item())
    assert state_of(model, optimizer) != before


def test_a_bad_index_leaves_a_cache_a_gradient_and_an_attribute_as_they_were():
    module, weight = nn.Module(), nb.ones(3, device=GPU, requires_grad=True)
    module.cache, module.total, weight.grad = nb.zeros(2, 3, device=GPU), nb.zeros(2, device=GPU), np.zeros(3)

    @nb.jit
    def step(position, later):
        module.cache[:, position] = 5
        module.total = module.total + module.cache.sum(1)
        nb.scan(lambda carry, index: (carry, weight[index]), 0, later)[1].sum().backward()

    step(np.array(1), np.array([0, 0]))
    for arguments in ((np.array(3), np.array([0, 1])), (np.array(0), np.array([1, 7]))):
        step(*arguments)
        with pytest.raises(IndexError):
            nb.cuda.synchronize()
        assert [x.tolist() for x in (module.cache, module.total, weight.grad)] == [[[0, 5, 0]] * 2, [5, 5], [2, 0, 0]]


def test_without_jit_a_bad_index_is_never_applied():
    x = nb.ones(4, device=GPU)
    with pytest.raises(IndexError, match="index 9"):
        x[nb.tensor([8], device=GPU) + 1] = 5
    assert x.tolist() == [1] * 4


def test_a_loop_ends_after_a_bad_index():
    table = nb.tensor([1, 7], device=GPU)
    with pytest.raises(IndexError, match="index 7"):
        nb.while_loop(lambda n: n >= 0, lambda n: table[n], table[0]).item()


def test_an_interruption_waits_until_all_of_the_state_is_updated(monkeypatch):
    x = nb.ones(3, device=GPU).realize()
    bump, launch = nb.jit(lambda: x.add_(1)), driver.Device.launch
    monkeypatch.setattr(driver.Device, "launch", lambda *args: (launch(*args), signal.raise_signal(signal.SIGINT)))
    version = x._version
    with pytest.raises(KeyboardInterrupt):
        bump()
    assert (x.tolist(), x._version) == ([2, 2, 2], version + 1)


def test_moving_is_differentiable(run):
    def function(x):
        x.requires_grad = True
        y = x.to("cuda").square().cpu() * 3
        y.sum().backward()
        return y, x.grad, nb.grad(lambda x: x.sum())(x.detach().cuda())

    results = run(function, np.float32([1, 2]))
    assert [(x.tolist(), x.device) for x in results] == [([3, 12], nb.cpu()), ([6, 12], nb.cpu()), ([1, 1], GPU)]


def test_moving_in_place_copies_and_checkpoints(tmp_path):
    x = nn.Parameter(nb.ones(2))
    x.grad = np.float32([1, 2])
    assert (x.to_gpu() is x, x.on_gpu, x.grad.device, x.to("cuda") is x) == (True, True, GPU, True)
    assert repr(x).endswith("dtype=float32, device='cuda:0', requires_grad=True)")
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert (type(twin), twin.device, twin.requires_grad, twin.tolist()) == (nn.Parameter, GPU, True, [1, 1])
    nb.save({"x": x}, tmp_path / "x")
    assert nb.load(tmp_path / "x")["x"].tolist() == [1, 1]
    x.numpy()[:] = 7
    assert (x.from_gpu() is x, x.on_gpu, x.grad.device, x.numpy().tolist()) == (True, False, nb.cpu(), [1, 1])


def test_state_loads_onto_the_models_device():
    (source, trained, step), (model, optimizer, _) = trainer("cpu"), trainer("cuda")
    step(IDS, LABELS)
    model.load_state_dict(source.state_dict())
    optimizer.load_state_dict(trained.state_dict())
    tensors = [*model.state_dict().values(), *(x for state in optimizer.state.values() for x in state.values())]
    assert {x.device for x in tensors} == {GPU}
    assert state_of(model, optimizer) == state_of(source, trained)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x + np.ones(4, "float32") + nb.tensor(1.0),
        lambda x: nb.zeros_like(x) + nb.rand_like(x) + x.new_ones(4),
        lambda x: x.clone().zero_(),
        lambda x: x.clone().copy_(nb.ones(4)),
        lambda x: x.clone().normal_(),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x[nb.randperm(4)],
        lambda x: x[nb.arange(4) > 1],
        lambda x: x.copy_from(nb.zeros(4)) or x,
        lambda x: nb.ones(2).to(x) + nb.ones(2).type_as(x),
        lambda x: nb.scan(lambda total, each: (total + each, total), 0.0, x)[1],
        lambda x: nb.vmap(lambda row: nb.ones(2, device=row.device) * row)(x),
        lambda x: nb.scan(lambda carry, row: (carry, nb.ones_like(row)), 0, x)[1],
        lambda x: nb.checkpoint(lambda: nb.ones(2, device="cuda"))(),
        lambda x: nb.hessian(lambda x: x.sum())(x),
        lambda x: nb.jvp(nb.sin, (x,), (x,))[1],
        lambda x: nb.multinomial(x, 2),
        lambda x: nn.functional.one_hot(x.long(), 3),
        lambda x: nn.functional.adaptive_max_pool1d(x[None], 3),
        lambda x: nn.GRU(4, 2, device="cuda")(x[None])[0],
        lambda x: nn.MultiheadAttention(4, 2, add_zero_attn=True).cuda()(x[None], x[None], x[None])[0],
        lambda x: nb.ops.dilate(x, (0,), 1),
    ],
)
def test_results_stay_on_the_gpu(make):
    assert make(nb.ones(4, device=GPU)).device == GPU


@pytest.mark.parametrize(
    "mix",
    [
        lambda x, y: x + y,
        lambda x, y: nb.concat([y, x]),
        lambda x, y: x.__setitem__(slice(1, None), y[1:]),
        lambda x, y: nn.Linear(2, 2)(x),
        lambda x, y: nb.jit(lambda: x @ y)(),
        lambda x, y: nb.scan(lambda carry, row: (carry, row * y), 0, x),
        lambda x, y: x * nb.from_numpy(np.ones(2)),
    ],
)
def test_mixing_devices_names_both(mix):
    with pytest.raises(RuntimeError, match="on cpu and on cuda:0"):
        mix(nb.ones(2, device=GPU), nb.ones(2))


def test_each_gpu_that_there_is():
    x = nb.tensor([1.0, 2.0], requires_grad=True)
    y = x
    for number in range(nb.cuda.device_count()):
        y = y.to(nb.cuda(number)) * 2
    y.sum().backward()
    assert x.grad.tolist() == [2.0 ** nb.cuda.device_count()] * 2
    with pytest.raises(nb.GPUDisabledException, match="there is no GPU 99"):
        x.to("cuda:99")


def test_one_function_serves_both_devices():
    double = nb.jit(lambda x: x * 2)
    assert [double(nb.ones(2, device=device)).device for device in (GPU, "cpu", GPU)] == [GPU, nb.cpu(), GPU]


def test_running_out_of_memory_leaves_the_process_usable():
    x = nb.ones(4, device=GPU).realize()
    with pytest.raises(MemoryError, match="GPU 0 cannot allocate"):
        nb.jit(lambda: (x.add_(1), nb.arange(2**37, device=GPU)))()
    nb.cuda.empty_cache()
    assert (x + 1).tolist() == [2] * 4


def test_tf32_is_a_switch(rng):
    a = rng.standard_normal((128, 128)).astype("float32")
    product, x = nb.jit(lambda x: (x @ x) * 2), nb.tensor(a, device=GPU)

    def error(precision):
        nb.set_float32_matmul_precision(precision)
        return max(np.abs(product(x).numpy() / 2 - a.astype("float64") @ a).max() for _ in range(3))

    assert 1e-3 < error("high") < 0.1
    assert error("highest") < 1e-4


class Foreign:
    """Another library's array, which shows its memory in one way only."""

    def __init__(self, tensor, **changes):
        self.tensor, self.__cuda_array_interface__ = tensor, tensor.__cuda_array_interface__ | changes


@pytest.mark.parametrize("share", [nb.from_dlpack, lambda x: nb.asarray(Foreign(x), copy=False)])
def test_memory_is_shared_and_laziness_changes_no_value(share):
    x = nb.arange(4.0, device=GPU)
    earlier, twin = x + 1, share(x)
    later = twin + 1
    address = x.__cuda_array_interface__["data"][0]
    assert (twin.device, twin.__cuda_array_interface__["data"][0]) == (GPU, address)
    driver.device().upload(address, np.float32([9, 9, 9, 9]))
    assert (earlier.tolist(), later.tolist(), (x * 1).tolist()) == ([1, 2, 3, 4], [1, 2, 3, 4], [9] * 4)
    nb.jit(lambda x: x.add_(1))(x)
    del x
    gc.collect()
    nb.zeros(4, device=GPU).realize()
    assert twin.tolist() == [9] * 4


def test_a_write_is_seen_though_the_writer_has_let_go():
    x, device = nb.ones(4, device=GPU), driver.device()
    address = nb.from_dlpack(x)._node.value.pointer
    with device:
        bindings.call(device.cuda.cuMemsetD8Async, address, 0, 16, device.cuda.CUstream(driver.LEGACY_STREAM))
    assert (x + 1).tolist() == [1] * 4


def test_strided_unaligned_and_empty_arrays_come_in():
    x = nb.arange(12.0, device=GPU).reshape(3, 4)
    start = x.__cuda_array_interface__["data"][0]
    turned = Foreign(x, shape=(2, 3), strides=(-4, 16), data=(start + 12, False))
    assert nb.asarray(turned).tolist() == [[3, 7, 11], [2, 6, 10]]
    assert (nb.tensor(Foreign(x, shape=(8,), data=(start + 4, False))) * 1).tolist() == list(range(1, 9))
    assert nb.asarray(Foreign(x[:0])).tolist() == []
    with pytest.raises(ValueError, match="copy=False"):
        nb.asarray(turned, copy=False)
    assert nb.from_dlpack(x, device="cpu").tolist() == x.tolist()
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":  # which first takes a device
        assert np.from_dlpack(x, device="cpu").tolist() == x.tolist()
    assert (x.__dlpack_device__(), hasattr(x.cpu(), "__cuda_array_interface__")) == ((2, 0), False)


def test_sharing_with_pytorch_and_cupy(pytestconfig):
    if not pytestconfig.getoption("--real-gpu"):
        pytest.skip("other libraries need a real GPU")
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    x = nb.arange(4.0, device=GPU)
    torch.from_dlpack(x).add_(1)
    cupy.asarray(x)[0] = 7
    assert x.tolist() == [7, 2, 3, 4]
    assert (nb.from_dlpack(torch.ones(3, 2, device="cuda").T) + nb.asarray(cupy.ones(3))).tolist() == [[2] * 3] * 2


def test_the_array_library(monkeypatch):
    x = nb.ones(1, device=GPU)
    monkeypatch.setitem(sys.modules, "cupy", cupy := types.ModuleType("cupy"))
    assert (x.xp, nb.select_backend(x.cpu(), x), x.cpu().xp) == (cupy, cupy, np)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(nb.GPUDisabledException, match="CuPy"):
        nb.select_backend(x)


def test_threads_share_the_gpu():
    function, results = nb.jit(lambda x, scale: (x * scale).sum() + x), {}

    def work(n):
        results[n] = [function(nb.full(3, float(n), device=GPU), float(k)).tolist()[0] for k in range(4)]

    threads = [threading.Thread(target=work, args=(n,)) for n in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: [3 * n * k + n for k in range(4)] for n in range(3)}


def test_a_capture_that_another_library_spoils_falls_back_to_launches(monkeypatch):
    device, x = driver.device(), nb.ones(80, 80, device=GPU).realize()
    function, capture, statuses = nb.jit(lambda: (x + 1) @ x + 1), driver.Device.capture, []

    def wait_for_the_whole_device():
        bindings.call(device.cuda.cuCtxPushCurrent, device._context)
        statuses.append(device.cuda.cuCtxSynchronize()[0].name)

    def disturb():
        (other := threading.Thread(target=wait_for_the_whole_device)).start()
        other.join()

    with monkeypatch.context() as patch:
        patch.setattr(driver.Device, "capture", lambda self, work: capture(self, lambda: (disturb(), work())))
        assert [function().numpy()[0, 0] for _ in range(6)] == [161] * 6
    assert set(statuses) == {"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"}
    replays = counted(monkeypatch, graphs.Graph, "launch")
    assert [function().numpy()[0, 0] for _ in range(4)] == [161] * 4
    assert replays


def test_borrowed_memory_is_let_go_after_our_work_on_it_and_nothing_waits(monkeypatch):
    source = Foreign(nb.ones(4, device=GPU))
    watched, borrowed = weakref.ref(source), nb.asarray(source, copy=False)
    doubled = (borrowed * 2).realize()
    gc.collect()
    waits = counted(monkeypatch, driver.device().cuda, "cuStreamSynchronize")
    del source, borrowed
    gc.collect()
    assert not waits
    assert doubled.tolist() == [2] * 4
    assert watched() is None


def test_our_stream_is_given_out_under_the_lock():
    x, held = nb.ones(4, device=GPU), []

    def export(**options):
        held.append(driver.device().lock._is_owned())
        return x.__dlpack__(**options)

    source = types.SimpleNamespace(__dlpack__=export, __dlpack_device__=x.__dlpack_device__)
    assert (nb.from_dlpack(source).tolist(), held) == ([1] * 4, [True])


def test_a_later_process_loads_ptx_from_disk(pytestconfig):
    setup = "import simulated_gpu; simulated_gpu.install()\n"
    program = "print(nb.jit(lambda x: x * 1234.5)(nb.tensor([2.0], device='cuda')).item(), nb.stats().compiled)"
    with counting() as grown:
        nb.jit(lambda x: x * 1234.5)(nb.tensor([2.0], device="cuda"))
    assert grown["compiled"] == 1
    assert python(setup * (not pytestconfig.getoption("--real-gpu")) + program) == "2469.0 0"


def test_without_a_gpu_asking_for_one_says_what_is_missing():
    program = """
        print(nb.cuda.is_available(), "ld.global" in nb.xpr(nb.exp, nb.ones(8), stage="ptx"))
        for ask in (lambda: nb.ones(1, device="cuda"), nb.ones(1).to_gpu, nb.nn.Linear(1, 1).cuda):
            try:
                ask()
            except nb.GPUDisabledException as error:
                print(error)
    """
    first, *errors = python(program, CUDA_VISIBLE_DEVICES="").splitlines()
    assert first == "False True"
    assert [any(cause in error for cause in ("cuda-bindings", "NVIDIA driver")) for error in errors] == [True] * 3


def test_a_traceback_or_a_debugger_can_print_every_variable(pytestconfig):
    source = f"""
    import sys, traceback, types
    if {not pytestconfig.getoption("--real-gpu")}:
        import simulated_gpu
        simulated_gpu.install()

    def debugger(frame, event, _):
        if frame.f_code.co_filename.endswith(("interchange.py", "dlpack.py")):
            [repr(value) for value in frame.f_locals.values() if not isinstance(value, nb.Tensor)]
            return debugger

    x = nb.ones(4, 4, device="cuda")
    sys.settrace(debugger)
    nb.asarray(types.SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)), nb.from_dlpack(x)
    sys.settrace(None)
    for change in ({{"typestr": "<c32", "shape": (2,)}}, {{"typestr": ">f4"}}, {{"strides": (4, 16)}}):
        try:
            nb.asarray(types.SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__ | change), copy=False)
        except (TypeError, ValueError) as error:
            print("shape" in "".join(traceback.TracebackException.from_exception(error, capture_locals=True).format()))
    """
    assert python(source).split() == ["True"] * 3
