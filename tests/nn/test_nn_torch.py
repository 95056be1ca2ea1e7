"""Layers and functions against PyTorch's, from the same weights: values, gradients, buffers, keys and reprs.

Each row is source text that is evaluated once in each library's vocabulary.
"""

import collections
import types

import numpy as np
import pytest
from helpers import assert_same, numpy_backend, typical

import nabla_lite as nb

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")  # PyTorch, about its own speed

INF = float("inf")


def vocabulary(library):
    nn = library.nn
    names = {name: getattr(space, name) for space in (nb.nn, nb.nn.functional) for name in space.__all__}
    del names["quantize"]  # which PyTorch does not have
    ours = library is nb
    found = names if ours else {name: getattr(nn, name, None) or getattr(nn.functional, name) for name in names}
    return found | {"lib": library, "inf": INF, "OrderedDict": collections.OrderedDict}


def makers(dtype):
    rng = np.random.default_rng(0)
    return {
        "normal": lambda *shape: rng.standard_normal(shape).astype(dtype),
        "uniform": lambda *shape: rng.uniform(0.05, 0.95, shape).astype(dtype),
        "ints": lambda high, *shape: rng.integers(high, size=shape),
        "floats": lambda *values: np.array(values, dtype),
        "array": np.array,
        "tri": lambda *shape, k=0: np.tri(*shape, k=k, dtype=bool),
        "inf": INF,
        "KINKS": np.array([-100, -30, -6, -3, -1, -0.5, 0, 0.5, 1, 2, 3, 6, 19, 25, 100], dtype),
    }


def flat(result):
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in flat(part)]
    return [] if result is None else [result]


def differentiated(library, function, inputs, parameters=()):
    """The results, then the gradients of a weighted sum of them."""
    outputs = flat(function(*inputs))
    tracked = [y for y in outputs if y.requires_grad]
    weights = (np.cos(np.arange(y.numel()) + 0.5).reshape(tuple(y.shape)) for y in tracked)
    if tracked:
        sum((y * library.tensor(w, dtype=y.dtype)).sum() for y, w in zip(tracked, weights, strict=True)).backward()
    return [*outputs, *(x.grad for x in (*inputs, *parameters) if x.grad is not None)]


def leaves(library, arrays):
    return [library.tensor(array, requires_grad=array.dtype.kind == "f") for array in map(np.asarray, arrays)]


def assert_match(ours, theirs):
    assert len(ours) == len(theirs)
    nb.realize(*ours)
    for got, wanted in zip(ours, theirs, strict=True):
        wanted = wanted.detach().numpy()
        assert_same(got, wanted, slack=20 if got.dtype == np.float32 else 1000, terms=max(0.01, typical(wanted)))


@pytest.fixture(params=["lazy", "jit"])
def mode(request):
    """float32 under `jit`, and without it float64, which pins a formula to more digits."""
    if request.param == "jit":
        return types.SimpleNamespace(wrap=nb.jit, dtype="float32")
    return types.SimpleNamespace(wrap=lambda function: function, dtype="float64")


def rows(text):
    """Lines of `first | second`. An empty first column repeats the one above."""
    table = []
    for line in text.strip().splitlines():
        first, second = map(str.strip, line.split(" | ", 1))
        table.append((first or table[-1][0], second))
    return table


FUNCTIONS = rows("""
KINKS | relu(a), relu6(a), leaky_relu(a, 0.2), hardtanh(a, -1, 2), hardswish(a)
      | elu(a, 0.7), selu(a), silu(a), mish(a), sigmoid(a), tanh(a), logsigmoid(a)
      | gelu(a), gelu(a, approximate="tanh"), softplus(a), softplus(a, 2, 3.5)
      | relu(a * 2, inplace=True), silu(a * 1, True), elu(a * 1, inplace=True)
normal(2, 3, 4), normal(3), normal(1) | prelu(a, b), prelu(a, c), glu(a), glu(a, 0)
normal(2, 3, 4) * 30 | softmax(a, 1), log_softmax(a, -1), lib.softmax(a, dim=0), a.log_softmax(1)
floats([1, -inf, 2], [-inf, -inf, 0]) | softmax(a, -1)
normal(2, 3, 4), normal(5, 4), normal(5) | linear(a, b, c), linear(a[0, 0], b), linear(a, b[0])
normal(5, 3), array([[0, 4, 4], [1, 3, 1]]) | embedding(b, a), embedding(b, a, padding_idx=-1), embedding(b[0, 0], a)
ints(4, 2, 3) | one_hot(a, 5)
normal(2, 3, 4, 5) | pad(a, (1, 2)), pad(a, (2, -1, 0, 1, -1, 1), value=1.5), pad(a, (3, -2, 1, 2), "reflect")
      | pad(a, (2, 0, -1, 3), "replicate"), pad(a, (2, -1, 1, 1), "circular")
normal(3, 4) * floats([1], [0], [2]), normal(4) | normalize(a, eps=1e-3), normalize(a, 1, 0)
normal(3, 4), normal(4) | cosine_similarity(a, b), cosine_similarity(a, b, dim=0)
normal(2, 3, 4), normal(3, 4), normal(3, 4) | layer_norm(a, (3, 4), b, c), layer_norm(a, [4], eps=0.1)
      | rms_norm(a, (3, 4), b), rms_norm(a, [4], eps=0.1), layer_norm(a, (3, 4), None, c)
normal(2, 6, 3), normal(6), normal(6) | group_norm(a, 2, b, c), group_norm(a, 6), batch_norm(a, None, None, b, c, True)
normal(3, 4) * 2, normal(3, 4) | mse_loss(a, b), l1_loss(a, b, reduction="sum"), huber_loss(a, b, "none", 1.5)
      | smooth_l1_loss(a, b, beta=0.7), smooth_l1_loss(a, b, beta=0.0), l1_loss(a, a.detach())
uniform(3, 4), uniform(3, 4), uniform(4) | binary_cross_entropy(a, b), binary_cross_entropy(a, b, c.detach())
floats(0, 1), | binary_cross_entropy(a, a.detach(), reduction="none")
floats(0, 1), floats(0.5, 0.5) | binary_cross_entropy(a.detach(), b.detach(), reduction="none")
KINKS, uniform(15), uniform(15) | binary_cross_entropy_with_logits(a, b, reduction="none")
      | binary_cross_entropy_with_logits(a, b, c.detach(), pos_weight=c.detach() * 3)
normal(3, 4), uniform(3, 4) | kl_div(a, b, reduction="batchmean"), kl_div(a, b, reduction="none", log_target=True)
normal(3), floats(0, 0.5, 0.5) | kl_div(a, b.detach(), reduction="sum")
normal(5, 4) * 9, array([3, 0, -100, 1, 1]), uniform(4) | cross_entropy(a, b), cross_entropy(a[0], b[0])
      | cross_entropy(a, b, c.detach(), label_smoothing=0.2), cross_entropy(a, b, reduction="none")
      | nll_loss(a, b, c.detach()), nll_loss(a, b, reduction="sum"), nll_loss(a[2:3], b[2:3])
normal(2, 4, 3, 2), ints(4, 2, 3, 2), uniform(4) | cross_entropy(a, b, c.detach(), ignore_index=1, label_smoothing=0.1)
      | nll_loss(a, b, ignore_index=0, reduction="none")
normal(2, 4, 3), uniform(2, 4, 3), uniform(4) | cross_entropy(a, b, c.detach(), label_smoothing=0.3)
      | cross_entropy(a, b)
floats([1, -inf, 2], [-inf, -inf, 0]), array([2, 2]) | cross_entropy(a, b)
normal(2, 4, 3, 5), normal(2, 4, 6, 5), normal(2, 4, 6, 2), normal(3, 6), tri(3, 6, k=-1) | sdpa(a, b, c, d, scale=0.3)
      | sdpa(a, b[:, :2], c[:, :2], is_causal=True, enable_gqa=True)
      | sdpa(a, b[0], c[0], e), sdpa(a, b, c, d.masked_fill(~e, -inf))
normal(3, 4), ints(4, 2, 5), uniform(4, 3) | a.gather(1, b), a.t().norm(), a.norm(1, 0, True), c.rsqrt(), a.view_as(c)
      | a.eq(a[0]), a.ge(0), b.type_as(a), a[0].expand_as(a), a.unflatten(1, (-1, 2)), a.mul(2).sub(1).div(3).neg()
      | (a * 1).clamp_(-0.5, 0.5).addcmul_(a, a, value=2).addcdiv_(a, c.t()).masked_fill_(a > 1, 7)
      | (a * 1).lerp_(c.t(), 0.25), (a * 1).lerp_(c.t(), c.t())
      | a.mm(c), a.amax(1), a.triu(diagonal=1), a.flip(dims=[0]), a.repeat_interleave(2, 0), b.new_ones(2, 3)
normal(2, 4, 7, 6), normal(6, 2, 3, 2), normal(6) | conv2d(a, b, c, (2, 1), (1, 2), (1, 3), 2)
      | conv2d(a[0, :2], b[:, :, :, :1], padding="same", dilation=2), conv2d(a, b[:4, :1], stride=3, groups=4)
      | conv1d(a[:, :2, 0], b[..., 0], c, 2, 3, 2), conv_transpose1d(a[0, 0].t(), b[..., 0], c[:2], 3, 1, 2)
      | conv_transpose2d(a, b[:4], c[:4], (2, 3), (2, 0), (1, 0), 2, (2, 1))
normal(2, 3, 7, 6).round() | max_pool2d(a, 2), max_pool2d(a, (3, 2), 2, 1, (1, 2), True, True), max_pool1d(a[0], 3, 1)
      | avg_pool2d(a, 3, 2, 1), avg_pool2d(a, 3, 2, 1, True, False), avg_pool2d(a, (2, 3), 3, 1, True)
      | avg_pool1d(a[0], 4, 1, 2), avg_pool2d(a[0], 2, divisor_override=3)
      | adaptive_avg_pool2d(a, (3, 2)), adaptive_avg_pool1d(a[0], 8), adaptive_max_pool2d(a, (4, None), True)
normal(2, 4, 3, 5, 4), normal(4, 2, 2, 3, 2), normal(4) | conv3d(a, b, c, (1, 2, 1), 1, 1, 2)
      | conv_transpose3d(a[0], b, None, 2)
      | max_pool3d(a, 2, 1, 1), avg_pool3d(a, (1, 2, 3)), adaptive_avg_pool3d(a, 2), adaptive_max_pool3d(a, (1, 2, 3))
      | instance_norm(a, weight=c, bias=c * 2), interpolate(a, (4, 3, 5), mode="trilinear"), interpolate(a, None, 2)
normal(2, 3, 5, 7) | interpolate(a, (7, 4)), interpolate(a, scale_factor=1.7, mode="nearest-exact")
      | interpolate(a[0], 9)
      | interpolate(a, scale_factor=(2, 0.6), mode="bilinear"), interpolate(a[0], 3, None, "linear", True)
      | interpolate(a, (8, 3), None, "bicubic"), interpolate(a, None, 1.5, "bilinear", False, True)
      | interpolate(a, (2, 9), mode="bilinear", antialias=True), interpolate(a, 3, mode="bicubic", antialias=True)
      | interpolate(a, (2, 3), mode="area"), unfold(a, (2, 3), (2, 1), 1, (1, 2)), a.unfold(2, 3, 2), unfold(a[0], 2)
normal(2, 3, 4, 5), normal(2, 3, 2, 2) | grid_sample(a, b, align_corners=False)
      | grid_sample(a, b.detach(), "nearest", "border", True)
      | grid_sample(a, b * 2, "bilinear", "reflection", False), grid_sample(a, b, "bicubic", "reflection", True)
normal(1, 2, 3, 4, 5), normal(1, 3, 4) | grid_sample(a, affine_grid(b, a.shape, False), "bilinear", "border", False)
normal(2, 8, 4, 6) | pixel_shuffle(a, 2), pixel_unshuffle(a[0], 2), fold(a.flatten(2), (5, 7), 2)
      | fold(a[0, :, 0], (4, 6), 2, 1, 0, 2)
normal(5, 3), ints(5, 8), array([0, 3, 3, 7]), normal(8) | embedding_bag(b, a, c)
      | embedding_bag(b.view(2, 4), a, padding_idx=1)
      | embedding_bag(b, a, c, mode="max", padding_idx=0), embedding_bag(b.view(4, 2), a, mode="max")
      | embedding_bag(b[:7], a, c, mode="sum", per_sample_weights=d[:7], include_last_offset=True)
normal(4, 5), ints(4, 3, 4), normal(6, 5) | a.scatter_add(0, b, c[:3, :4]), a.scatter(1, b[:, :1], c[:3, :1])
      | lib.scatter(a, 0, b, 2.5)
      | [a.scatter_reduce(1, b, c[:3, :4], how) for how in ("sum", "prod", "mean", "amax", "amin")]
      | [a.scatter_reduce(0, b, c[:3, :4], how, include_self=False) for how in ("sum", "prod", "mean", "amin")]
      | [a.scatter_reduce(0, b[:, :1].expand(3, 5), c[:3], how) for how in ("prod", "mean", "amax")]
      | a.index_select(1, b[0]), a.index_add(0, b[0], c[:4], alpha=3), (a * 1).index_add_(1, b[:, 0], c[:4, :3])
      | lib.bincount(b[0], minlength=6), b[1].bincount(c[0, :4].detach(), 4), b.scatter_reduce(1, b, b - 9, "mean")
      | lib.cdist(a, c), lib.cdist(a[None], c, 1), lib.cdist(a, c, inf), lib.cdist(a, c, 2, "use_mm_for_euclid_dist")
      | lib.flatten(a), lib.bmm(a[None], c.t()[None]), lib.roll(a, shifts=(1, 2), dims=(0, 1))
      | lib.add(a, c[0], alpha=2)
      | a[0, 0].sum(0), a[0, 0].softmax(-1), a[0, 0].argmax(0), a[0, 0].topk(1), a.to(lib.long), lib.dot(a[0], c[0])
normal(4, 5).round(), ints(4, 6, 5), normal(6, 5).round() | a.scatter_reduce(0, b, c, "amax")
      | a.scatter_reduce(0, b, c, "prod")
floats(1, inf, -inf, 2), floats(1 + 1e-7, inf, inf, 3) | a.nan_to_num(posinf=7, neginf=-1)
      | lib.nan_to_num(a - a.detach(), 3), a.isclose(b)
""")


@pytest.mark.parametrize(("inputs", "expression"), FUNCTIONS, ids=[expression for _, expression in FUNCTIONS])
def test_function(inputs, expression, mode):
    arrays = flat(eval(inputs, makers(mode.dtype)))

    def results(library, wrap):
        names = vocabulary(library)
        names["sdpa"] = names["scaled_dot_product_attention"]
        function = eval(f"lambda {', '.join('abcde'[: len(arrays)])}: ({expression})", names)
        return wrap(lambda *inputs: differentiated(library, function, inputs))(*leaves(library, arrays))

    assert_match(results(nb, mode.wrap), results(torch, lambda function: function))


@pytest.mark.parametrize(("inputs", "expression"), FUNCTIONS, ids=[expression for _, expression in FUNCTIONS])
def test_function_in_bfloat16(inputs, expression):
    """It is close to float32 on the same numbers, and has the dtypes that float16 gives."""
    names = vocabulary(nb) | {"sdpa": nb.nn.functional.scaled_dot_product_attention}
    given = leaves(nb, flat(eval(inputs, makers(np.float32))))
    function = eval(f"lambda {', '.join('abcde'[: len(given)])}: ({expression})", names)

    def results(dtype):
        rounded = [x.detach().bfloat16().astype(dtype).requires_grad_() if x.requires_grad else x for x in given]
        if dtype != nb.float32:
            return differentiated(nb, function, rounded)
        # With its results in bfloat16, the gradients that come back to it are the same numbers too.
        return differentiated(
            nb, lambda *x: [y.bfloat16() if y.requires_grad else y for y in flat(function(*x))], rounded
        )

    with numpy_backend():
        for got, half, wide in zip(*map(results, (nb.bfloat16, nb.float16, nb.float32)), strict=True):
            assert got.dtype == (nb.bfloat16 if half.dtype == nb.float16 else half.dtype)
            got, wide = (x.detach().double().numpy() for x in (got, wide))
            is_finite = np.isfinite(wide)
            assert np.linalg.norm(got[is_finite] - wide[is_finite]) <= 0.05 * np.linalg.norm(wide[is_finite]) + 0.01


def test_gradients_that_pytorch_has_to_float32_only():
    """Its constants for these are float32 numbers, whatever the dtype."""
    arrays = np.float32([[-4, -3, -1, 3, 4], [0, 1, 1e-20, 0, 1], [1, 0, 1, 0.5, 0.5]])
    source = "lambda x, p, y: (hardsigmoid(x), binary_cross_entropy(p, y.detach(), reduction='none'))"
    assert_match(*(differentiated(lib, eval(source, vocabulary(lib)), leaves(lib, arrays)) for lib in (nb, torch)))


LAYERS = rows("""
normal(2, 3, 4) | Sequential(Linear(4, 6), ReLU(True), Identity(1), Linear(6, 2, bias=False))
      | Sequential(Flatten(), Unflatten(1, (6, 2)))
      | Sequential(OrderedDict(first=LayerNorm(4), act=GELU("tanh"), last=LayerNorm([3, 4], 0.1, bias=False)))
      | Sequential(PReLU(3), RMSNorm(4), PReLU(init=0.1), RMSNorm((3, 4), 0.1, False), Dropout(0.0))
      | Sequential(ELU(0.5), LeakyReLU(0.3, True), SELU(), SiLU(), Mish(), Hardswish(), Hardtanh(-0.1, 0.7), ReLU6())
      | Sequential(GLU(), Softplus(2.0), Tanh(), Softmax(1), LogSigmoid(), Sigmoid(), LogSoftmax(-1))
      | BatchNorm1d(3, momentum=None)
      | BatchNorm1d(3, track_running_stats=False, bias=False)
normal(6, 4) | BatchNorm1d(4, 0.01, 0.3, affine=False)
normal(2, 4, 3, 2) | BatchNorm2d(4)
      | Sequential(GroupNorm(2, 4), Dropout2d(0.0))
normal(0, 4, 3, 2) | Sequential(BatchNorm2d(4), LayerNorm(2), Linear(2, 3), Softmax(-1), Flatten())
array([[0, 2, 2], [1, 4, 0]]) | Embedding(5, 3, padding_idx=2)
normal(4, 2, 3) | RNN(3, 5, 2, "relu", bias=False)
      | LSTM(3, 5)
normal(4, 3), normal(2, 5) | GRU(3, 5, bidirectional=True, batch_first=True)
normal(2, 4, 3), (normal(4, 2, 2), normal(4, 2, 5)) | LSTM(3, 5, 2, batch_first=True, bidirectional=True, proj_size=2)
normal(2, 3), normal(2, 5) | GRUCell(3, 5)
      | RNNCell(3, 5, False, "relu")
normal(3) | RNNCell(3, 5)
normal(2, 3), (normal(2, 5), normal(2, 5)) | LSTMCell(3, 5)
normal(3, 4), normal(3, 4) | MSELoss(reduction="sum")
      | L1Loss()
      | SmoothL1Loss(beta=0.5)
      | HuberLoss(delta=0.5)
uniform(3, 4), uniform(3, 4) | BCELoss(lib.ones(4))
      | BCEWithLogitsLoss(pos_weight=lib.ones(4))
      | KLDivLoss(reduction="batchmean")
normal(3, 4), ints(4, 3) | CrossEntropyLoss(lib.ones(4), label_smoothing=0.1)
      | NLLLoss(ignore_index=2)
normal(2, 4, 5, 6) | Conv2d(4, 2, 3, 2, 1, groups=2, bias=False)
      | Conv2d(4, 2, (2, 3), padding="same", padding_mode="reflect")
      | Sequential(ConvTranspose2d(4, 2, 4, 2, 1, 1), MaxPool2d(3, 2), AvgPool2d(2, 1), AdaptiveMaxPool2d((2, 1)))
normal(2, 4, 9) | Sequential(Conv1d(4, 3, 2, dilation=2), ConvTranspose1d(3, 2, 3), MaxPool1d(2), AdaptiveAvgPool1d(3))
      | Sequential(InstanceNorm1d(4, affine=True, track_running_stats=True), Upsample(scale_factor=2, mode="linear"))
normal(2, 2, 3, 4, 4) | Sequential(Conv3d(2, 3, 2), BatchNorm3d(3), ConvTranspose3d(3, 2, 2), MaxPool3d(2))
      | Sequential(Dropout3d(0.0), InstanceNorm3d(2), AvgPool3d(2, 1), AdaptiveMaxPool3d(2), AdaptiveAvgPool3d(1))
normal(4, 3, 3) | Sequential(InstanceNorm2d(4), PixelShuffle(2), Unfold(3), Fold(6, 3), PixelUnshuffle(3))
array([0, 2, 2, 1, 4]), array([0, 2]) | EmbeddingBag(5, 3, mode="sum", padding_idx=2)
normal(3, 2, 4), ~tri(3, 3) | TransformerEncoderLayer(4, 2, 6, 0.0, "gelu", norm_first=True, bias=False)
normal(2, 3, 4), normal(2, 5, 4) | Transformer(4, 2, 2, 1, 6, 0.0, batch_first=True)
""")


def twins(source, dtype):
    """The layer in each library, with the same random state."""
    ours, theirs = (eval(source, vocabulary(lib)).to(getattr(lib, dtype)) for lib in (nb, torch))
    assert [name for name, _ in ours.named_parameters()] == [name for name, _ in theirs.named_parameters()]
    assert list(ours.state_dict()) == list(theirs.state_dict())
    rng = np.random.default_rng(1)
    for name, value in theirs.state_dict().items():
        if value.is_floating_point():
            is_positive = name == "running_var" or name.endswith(".running_var") or "Loss" in source
            value.copy_(torch.tensor(rng.uniform(0.1 if is_positive else -0.9, 0.9, value.shape)))
    ours.load_state_dict({name: value.numpy() for name, value in theirs.state_dict().items()})
    return ours, theirs


def stepper(library, layer, call):
    def step(*inputs):
        layer.zero_grad()
        return differentiated(library, lambda *inputs: call(layer, *inputs), inputs, list(layer.parameters()))

    return step


def assert_twins_agree(ours, theirs, call, arrays, wrap):
    """For two steps in training, and one in evaluation."""
    our_step, their_step = wrap(stepper(nb, ours, call)), stepper(torch, theirs, call)
    for step, training in enumerate([True, True, False]):
        ours.train(training), theirs.train(training)
        batch = [array / (step + 1) if array.dtype.kind == "f" else array for array in arrays]
        assert_match(our_step(*leaves(nb, batch)), their_step(*leaves(torch, batch)))
        assert_match(list(ours.buffers()), list(theirs.buffers()))


@pytest.mark.parametrize(("inputs", "source"), LAYERS, ids=[source for _, source in LAYERS])
def test_layer(inputs, source, mode):
    ours, theirs = twins(source, mode.dtype)
    assert repr(ours) == repr(theirs).replace("NonDynamicallyQuantizable", "")

    def call(layer, x, *others):
        return layer(x, others) if len(others) == 2 else layer(x, *others)

    assert_twins_agree(ours, theirs, call, flat(eval(inputs, makers(mode.dtype))), mode.wrap)


ATTENTION = rows("""
normal(3, 2, 4) | (4, 2) | a, a, a
normal(2, 3, 4), ~tri(3, 3) | (4, 2, batch_first=True, bias=False) | a, a, a, None, False, b, is_causal=True
normal(3, 4), normal(5, 4), normal(2, 3, 5), normal(5) | (4, 2) | a, b, b, d, attn_mask=c, average_attn_weights=False
normal(3, 2, 4), normal(5, 2, 3), ~tri(2, 5, k=2), ~tri(3, 5) | (4, 2, 0, True, True, True, 3, 3) | a, b, b, c, True, d
normal(2, 3, 4), normal(4, 3, 3) | (4, 2, batch_first=True, add_zero_attn=True) | a, a, a * 2, attn_mask=b
""")


@pytest.mark.parametrize(("inputs", "source"), ATTENTION, ids=[source for _, source in ATTENTION])
def test_multihead_attention(inputs, source, mode):
    made_with, called_with = source.split(" | ")
    call = eval(f"lambda layer, a, b=None, c=None, d=None: layer({called_with})")
    ours, theirs = twins(f"MultiheadAttention{made_with}", mode.dtype)
    assert_twins_agree(ours, theirs, call, flat(eval(inputs, makers(mode.dtype))), mode.wrap)


@pytest.mark.parametrize(
    "source",
    [
        "Linear(60, 70)",
        "Embedding(60, 70, padding_idx=3)",
        "LSTM(60, 70, proj_size=60)",
        "GRUCell(60, 70)",
        "MultiheadAttention(64, 2, add_bias_kv=True)",
        "MultiheadAttention(64, 2, kdim=20)",
        "Sequential(BatchNorm2d(3), LayerNorm(3), RMSNorm(3), GroupNorm(1, 3), PReLU(2))",
    ],
)
def test_first_values_have_pytorchs_distribution(source):
    nb.manual_seed(0), torch.manual_seed(0)
    ours, theirs = (eval(source, vocabulary(lib)).state_dict() for lib in (nb, torch))
    for name, wanted in theirs.items():
        with numpy_backend():
            got = ours[name].numpy(force=True)
        assert (got.shape, got.dtype) == (wanted.shape, wanted.numpy().dtype)
        quantiles = [np.quantile(x, [0.1, 0.3, 0.5, 0.7, 0.9]) for x in (got, wanted.numpy())]
        np.testing.assert_allclose(*quantiles, atol=8 * wanted.numpy().std() / got.size**0.5, err_msg=name)


@pytest.mark.parametrize(
    "source",
    [
        "ModuleList([ReLU(), ReLU(), Sequential(Tanh()), Sequential(Tanh()), Linear(1, 2)])",
        "ModuleDict({'b': Linear(1, 2), 'a': ModuleList()})",
        "Sequential(ReLU(), Linear(1, 2), Tanh(), Linear(2, 3))[1:]",
        "Sequential(ReLU(), Linear(1, 2)).append(Tanh()).insert(1, Linear(3, 4)) + Sequential(Hardsigmoid())",
        "ModuleList([ReLU(), Linear(1, 2), Tanh(), Linear(2, 3)])[1::2]",
        "LSTM(2, 3, 2, False, True, 0.5, True, 1)",
    ],
)
def test_reprs_and_keys(source):
    ours, theirs = (eval(source, vocabulary(lib)) for lib in (nb, torch))
    assert (repr(ours), list(ours.state_dict())) == (repr(theirs), list(theirs.state_dict()))


@pytest.mark.parametrize(
    "call",
    [
        "clip_grad_norm_(x, 1.5)",
        "clip_grad_norm_(x, 99.0, 1)",
        "clip_grad_norm_(x, 1, inf)",
        "clip_grad_value_(x, 0.5)",
    ],
)
def test_clipping(call, mode):
    arrays = eval("normal(3, 4), normal(2), normal(2)", makers(mode.dtype))

    def clipped(library, *x):
        sum((tensor * tensor).sum() for tensor in x[:2]).backward()
        return flat([eval(call, {**vars(library.nn.utils), "x": iter(x), "inf": INF}), [tensor.grad for tensor in x]])

    assert_match(mode.wrap(lambda *x: clipped(nb, *x))(*leaves(nb, arrays)), clipped(torch, *leaves(torch, arrays)))


@pytest.mark.parametrize("arguments", [("linear",), ("conv2d",), ("tanh",), ("relu",), ("selu",), ("leaky_relu", 0.3)])
def test_gains(arguments):
    assert nb.nn.init.calculate_gain(*arguments) == pytest.approx(torch.nn.init.calculate_gain(*arguments))
