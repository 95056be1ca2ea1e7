"""`torch.compile(backend="nabla_lite")` means what eager mode does. An operator left to PyTorch warns, and so fails."""

import copy
import gc
import subprocess
import sys
import threading
import weakref

import pytest
from helpers import counting

import nabla_lite as nb

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

pytestmark = [pytest.mark.filterwarnings("ignore::DeprecationWarning"), pytest.mark.usefixtures("fresh_dynamo")]


@pytest.fixture
def fresh_dynamo():
    torch._dynamo.reset()
    torch.manual_seed(0)


def compiled(function, **options):
    return torch.compile(function, backend="nabla_lite", fullgraph=True, **options)


def assert_close(got, wanted, **options):
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-5, **options)


def trained(model, forward, *inputs):
    """The result, the gradients and the state after one pass."""
    torch.manual_seed(1)
    model.zero_grad()
    result = forward(*inputs)
    (result * torch.arange(result.numel()).view(result.shape).cos()).sum().backward()
    return result, [x.grad for x in model.parameters()], model.state_dict()


def assert_trains_alike(model, *batches, **options):
    twin = copy.deepcopy(model)
    forward = compiled(model, **options)
    for inputs in batches:
        assert_close(trained(model, forward, *inputs), trained(twin, twin, *inputs))


def test_the_package_does_not_import_pytorch_and_pytorch_finds_the_package():
    source = "import sys, nabla_lite; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", source], check=True)
    assert "nabla_lite" in torch.compiler.list_backends()


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.middle = nn.Sequential(
            nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, 1, 1, groups=8), nn.GroupNorm(2, 8), nn.Hardswish()
        )
        self.up = nn.Sequential(nn.Dropout2d(0.2), nn.ConvTranspose2d(16, 2, 2, 2), nn.AdaptiveAvgPool2d(3))

    def forward(self, x):
        near = self.down(x)
        return self.up(torch.cat([near, F.interpolate(self.middle(near), scale_factor=2, mode="bilinear")], 1))


def test_a_convolutional_network_trains_alike():
    assert_trains_alike(UNet().double(), *[[torch.randn(2, 3, 8, 6).double()] for _ in range(2)])


class Language(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.embed, self.head = nn.Embedding(11, 8, padding_idx=0), nn.Linear(8, 11)
        self.layer = nn.TransformerEncoderLayer(8, 2, 12, dropout, "gelu", batch_first=True)

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1] - 1)
        logits = self.head(self.layer(self.embed(tokens[:, :-1]), mask, is_causal=True))
        return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten(), ignore_index=3)


@pytest.mark.parametrize("dropout", [0.0, 0.3])
@pytest.mark.long
def test_one_trace_serves_every_size_and_a_seed_gives_eager_modes_dropout(dropout):
    with counting() as counts:
        batches = ([torch.randint(11, shape)] for shape in [(3, 6), (5, 9), (2, 20), (7, 4)])
        assert_trains_alike(Language(dropout), *batches, dynamic=True)
    assert counts["traces"] == 2  # forward and backward


def test_a_transformer_layer_in_eval():
    layer, x = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True).eval(), torch.randn(2, 5, 8)
    padding = torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
    with torch.no_grad():
        assert_close(compiled(layer)(x, src_key_padding_mask=padding), layer(x, src_key_padding_mask=padding))


LAYOUTS = {
    "transposed": lambda n: torch.randn(4, n).t(),
    "sliced": lambda n: torch.randn(2 * n, 9)[1::2, 2:6],
    "expanded": lambda n: torch.randn(n, 1).expand(n, 4),
    "overlapping": lambda n: torch.randn(n + 3).unfold(0, 4, 1),
    "narrowed": lambda n: torch.randn(4, n + 2)[:, 1:-1].t(),
}


@pytest.mark.parametrize("make", LAYOUTS.values(), ids=list(LAYOUTS))
def test_any_strides_come_in_and_eager_modes_go_out(make):
    def function(x):
        return x.exp(), x.t() @ x, x.sum(0), (x * 2)[1:, ::2].t()

    forward = compiled(function)
    with counting() as counts:
        for x in map(make, (5, 7, 19, 40)):
            assert_close(forward(x), function(x), check_stride=True)
    assert counts["traces"] == 2


def test_results_alias_as_in_eager_mode():
    x = torch.ones(2, 3)
    view, copied, first, second, part = compiled(lambda x: (x.t(), x.clone(), x * 2, (y := x * 2), y[0]))(x)
    x.add_(1), second.add_(5)
    assert [each.flatten()[0].item() for each in (view, copied, first, second, part)] == [2, 1, 2, 7, 7]


def test_updates_reach_the_inputs_and_their_views():
    def function(whole, x):
        whole[1:].mul_(2)
        x[:, 0] += whole.sum()
        return whole.as_strided((2, 2), (1, 1), 1) + (x + 1).as_strided((2,), (3,), 1)

    found = []
    for forward in (function, compiled(function)):
        whole, base = torch.arange(4.0), torch.arange(12.0).view(3, 4)
        found.append((forward(whole, base[:, 1:]), whole, base))
    assert_close(*found)


def test_dtypes_promote_by_pytorchs_rules():
    def function(small, half, scalar):
        return small + 300, small / 2, small * scalar, half * scalar, half * 1e5 > 1, (small > 2).sum(), half + small

    inputs = torch.arange(5, dtype=torch.uint8), torch.rand(5).half(), torch.tensor(0.1, dtype=torch.float64)
    torch.testing.assert_close(compiled(function)(*inputs), function(*inputs))


def test_numbers_that_change_are_inputs():
    forward, x = compiled(lambda x, count, factor: x[:count] * factor + count), torch.randn(30)
    with counting() as counts:
        for count in range(3, 12):
            assert_close(forward(x, count, count / 7), x[:count] * (count / 7) + count)
    assert counts["traces"] == 2


def test_an_operator_outside_the_table_runs_in_pytorch_with_one_warning():
    def function(x):
        return torch.special.zeta(torch.special.zeta(x.exp() + 1, 2) + 1, 2).sin() + x

    x = torch.rand(5)
    with pytest.warns(UserWarning, match="aten.special_zeta") as caught:
        assert_close(compiled(function)(x), function(x))
    assert len(caught) == 1


def test_only_draws_stay_in_pytorch_without_a_warning():
    from nabla_lite._torch.aten import TABLE  # noqa: PLC0415 - it imports PyTorch
    from nabla_lite._torch.decompositions import draws  # noqa: PLC0415

    names = {op.overloadpacket.__name__ for op in TABLE if draws(op)}
    assert names == {"bernoulli", "rand", "rand_like", "randn", "randn_like", "randperm"}


def test_a_bad_index_raises_and_leaves_the_function_usable():
    forward = compiled(nn.Embedding(3, 2))
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        forward(torch.tensor([0, 3]))
    assert forward(torch.tensor([0, 2])).shape == (2, 2)


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="'max_autotune'"):
        compiled(torch.sin, options={"max_autotune": True})(torch.ones(1))


def test_threads_call_at_once_and_run_backward():
    model, inputs = nn.Sequential(nn.Linear(256, 256), nn.Tanh()), torch.randn(4, 200, 256)
    forward, found = compiled(model), {}
    losses = [forward(x).square().mean() for x in inputs]

    def work(number):
        for _ in range(20):
            found[number] = torch.autograd.grad(losses[number], model[0].weight, retain_graph=True)

    threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert_close(
        found, {n: torch.autograd.grad(model(x).square().mean(), model[0].weight) for n, x in enumerate(inputs)}
    )


def small_network():
    model = nn.Sequential(nn.Conv2d(3, 20, 3), nn.BatchNorm2d(20), nn.ReLU(), nn.Flatten(), nn.Linear(80, 70))
    model[1].running_var.uniform_(0.5, 2), model[1].running_mean.normal_()
    return model.eval()


@torch.no_grad()
def test_without_freezing_every_change_to_a_weight_is_seen():
    model, x = small_network(), torch.randn(2, 3, 4, 4)
    (forward := compiled(model))(x)
    model[0].weight.data.mul_(2), model[1].running_mean.numpy().fill(3)
    assert_close(forward(x), model(x))


@torch.no_grad()
def test_freezing_prepares_each_models_weights_once_and_lets_them_go():
    models, x = [small_network(), small_network()], torch.randn(2, 3, 4, 4)
    forwards = [compiled(model, options={"freezing": True}) for model in models]
    launches = []
    for number in (0, 1, 0, 1):
        with counting() as counts:
            assert_close(forwards[number](x), models[number](x))
        launches.append(counts["launched"])
    assert launches[0] == launches[1] > launches[2] == launches[3]
    models[0].load_state_dict(models[1].state_dict())
    assert_close(forwards[0](x), models[1](x))

    storage = weakref.ref(models[1][4].bias.untyped_storage())
    del models[1], forwards[1]
    gc.collect()
    assert storage() is None


def test_a_profile_names_the_models_lines():
    forward, x = compiled(lambda x: x.sin() @ x), torch.ones(4, 4)
    with nb.profile() as profile:
        forward(x)
    assert "test_backend.py" in str(profile)


@pytest.mark.long
@torch.no_grad()
def test_generate_does_not_compile_for_each_token():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_hidden_layers=2, vocab_size=99)).eval()
    prompt, options = torch.randint(99, (1, 5)), {"min_new_tokens": 30, "max_new_tokens": 30, "do_sample": False}
    wanted = model.generate(prompt, **options)
    model.forward = torch.compile(model.forward, backend="nabla_lite")
    model.generate(prompt, **options | {"min_new_tokens": 4, "max_new_tokens": 4})
    with counting() as counts:
        assert model.generate(prompt, **options).tolist() == wanted.tolist()
    assert counts["traces"] == counts["compiled"] == 0


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["div", "index_put", "scatter_reduce", "nn.functional.layer_norm", "nn.functional.nll_loss"]
)
def test_some_of_pytorchs_own_samples(name):
    pytest.importorskip("expecttest")
    import opinfo  # noqa: PLC0415 - it takes seconds to import

    for number in [number for number, info in enumerate(opinfo.op_db) if info.name == name]:
        calls, whole, failures = opinfo.check(number)
        assert (bool(calls), bool(whole), failures) == (True, True, [])


def test_the_table_covers_the_core_operators():
    from nabla_lite._torch.aten import TABLE  # noqa: PLC0415 - it imports PyTorch
    from nabla_lite._torch.decompositions import decompositions  # noqa: PLC0415

    names = (name[6:].partition(".") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    ops = [getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in names]
    functional = [op for op in ops if torch.Tag.core in op.tags and not op._schema.is_mutable]
    left = {
        op.__name__ for op in functional if op not in TABLE and op not in decompositions() and "sym_" not in op.__name__
    }
    assert left == {"_fft_c2r.default", "_fft_r2c.default", "_local_scalar_dense.default", "nonzero.default"}


@pytest.mark.parametrize("is_autocast", [False, True])
def test_bfloat16(is_autocast):
    dtype = torch.float32 if is_autocast else torch.bfloat16
    model = nn.Sequential(nn.Conv1d(3, 4, 3), nn.GELU(), nn.Linear(6, 8), nn.LayerNorm(8)).to(dtype)
    twin, x = copy.deepcopy(model), torch.randn(5, 3, 8, dtype=dtype)
    with torch.autocast("cpu", enabled=is_autocast):
        got, wanted = trained(model, compiled(model), x), trained(twin, twin, x)
    torch.testing.assert_close(got, wanted, rtol=0.05, atol=0.3)
    torch.testing.assert_close(got[0], wanted[0], rtol=0.02, atol=0.03)
    assert nb.from_torch(twin, x)(nb.from_dlpack(x)).dtype == (nb.float32 if is_autocast else nb.bfloat16)
