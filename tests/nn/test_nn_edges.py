"""What `nn` does at the edges: bad arguments, extreme values, other dtypes, transforms, randomness and fusion."""

import copy
import math
import pickle
import re

import numpy as np
import pytest
from helpers import ROOT, assert_same, check_gradient, counting, kernels, numpy_backend, python

import nabla_lite as nb
from nabla_lite import nn
from nabla_lite.nn import functional

NAMES = {name: getattr(space, name) for space in (nn, functional, nn.init, nn.utils) for name in space.__all__}
NAMES |= {"nb": nb, "ones": nb.ones, "sdpa": functional.scaled_dot_product_attention}


def test_every_name_is_documented():
    text = (ROOT / "docs" / "nn.md").read_text()
    names = [name for space in (nn, functional, nn.init, nn.utils) for name in space.__all__]
    assert [name for name in names if not re.search(rf"`(nn\.)?{name}[`(.]", text)] == []


@pytest.mark.parametrize("space", [nn, functional, nn.init, nn.utils])
def test_no_other_name_is_public(space):
    assert sorted(name for name in vars(space) if not name.startswith("_")) == sorted(space.__all__)


MISTAKES = r"""
Linear(3, 2)(ones(4, 5)) | ValueError: linear: .*in_features.*\(4, 5\) and \(2, 3\)
linear(ones(3), ones(2, 3), ones(3)) | ValueError: linear: the bias must have shape \(2,\)
Linear(3, 2, device="mps") | ValueError: mps.* not supported
Embedding(3, 2)(ones(2)) | TypeError: embedding: each id must be an integer, not float32
Embedding(3, 2)([0, -1]) | IndexError: embedding: id -1 is out of bounds
Embedding(3, 2, padding_idx=3) | ValueError: padding_idx 3
Embedding(3, 2, max_norm=1.0) | NotImplementedError: max_norm
embedding([0], ones(3, 2), sparse=True) | NotImplementedError: sparse
Embedding.from_pretrained(ones(3)) | ValueError: from_pretrained: .*\(3,\)
one_hot([0, 4], 4) | IndexError: one_hot: label 4
LayerNorm(4)(ones(4, 3)) | ValueError: layer_norm: .*\(4,\).*\(4, 3\)
rms_norm(ones(2, 3), 3, ones(1)) | ValueError: rms_norm: the weight must have shape \(3,\), not \(1,\)
GroupNorm(2, 3) | ValueError: GroupNorm: 3 channels
GroupNorm(2, 4)(ones(1, 6, 2)) | ValueError: group_norm: the weight must have shape \(6,\)
BatchNorm2d(3)(ones(2, 3)) | ValueError: BatchNorm2d: .*\(N, C, H, W\) with C = 3, not \(2, 3\)
BatchNorm1d(3)(ones(1, 3)) | ValueError: more than one value
batch_norm(ones(2, 3), None, None) | ValueError: needs both running_mean and running_var
Dropout(1.5) | ValueError: Dropout: p must be from 0 to 1
dropout2d(ones(2, 3)) | ValueError: dropout2d: .*\(2, 3\)
gelu(ones(2), "erf") | ValueError: gelu: approximate must be one of
glu(ones(2, 3)) | ValueError: glu: .*even
softmax(ones(2, 3, 4)) | TypeError: softmax: needs dim=
prelu(ones(2, 3), ones(2)) | ValueError: prelu: .*\(2, 3\)
hardtanh(ones(2), 1, -1) | ValueError: hardtanh: min_val
relu(ones(2, requires_grad=True), inplace=True) | RuntimeError: a leaf tensor
Unflatten(1, (2, 2))(ones(2, 6)) | ValueError: unflatten: axis 1 of shape \(2, 6\)
pad(ones(3), (1, 1, 1, 1)) | ValueError: pad: needs two widths
pad(ones(3), (-2, -2)) | ValueError: crop more
pad(ones(3), (1, 1), "reflect", 2.0) | ValueError: takes no value
mse_loss(ones(2, 3), ones(2)) | ValueError: mse_loss: shapes \(2, 3\) and \(2,\)
mse_loss(ones(2, 1), ones(2)) | UserWarning: mse_loss: .*broadcast to \(2, 2\)
mse_loss(ones(2), ones(2), reduction="avg") | ValueError: mse_loss: reduction must be one of
MSELoss(size_average=False) | TypeError: size_average
huber_loss(ones(2), ones(2), delta=0) | ValueError: delta must be positive
smooth_l1_loss(ones(2), ones(2), beta=-1) | ValueError: beta must not be negative
binary_cross_entropy(ones(2, 1), ones(2)) | ValueError: binary_cross_entropy: the target.*\(2, 1\), not \(2,\)
BCEWithLogitsLoss(pos_weight=ones(2, 1))(ones(2), ones(2)) | ValueError: does not broadcast
cross_entropy(ones(2, 5, 3), nb.zeros(2, 5).long()) | ValueError: cross_entropy: .*must have shape \(2, 3\)
cross_entropy(ones(2, 3), ones(2)) | TypeError: cross_entropy: each label must be an integer
cross_entropy(ones(2, 3), [0, 3]) | IndexError: cross_entropy: label 3 is out of bounds
cross_entropy(ones(2, 3), ones(2, 3), ignore_index=0) | ValueError: ignore_index needs labels
nll_loss(ones(2, 3), [0, 1], ones(2)) | ValueError: nll_loss: the weight must have shape \(3,\)
sdpa(ones(2, 3), ones(4, 5), ones(4, 5)) | ValueError: scaled_dot_product_attention: .*\(2, 3\), \(4, 5\) and \(4, 5\)
sdpa(ones(4, 2, 3), ones(2, 2, 3), ones(2, 2, 3)) | ValueError: scaled_dot_product_attention: .*do not broadcast
sdpa(ones(3, 2, 3), ones(2, 2, 3), ones(2, 2, 3), enable_gqa=True) | ValueError: enable_gqa needs
sdpa(ones(2, 3), ones(4, 3), ones(4, 3), ones(2, 2)) | ValueError: attn_mask: shape \(2, 2\)
sdpa(ones(2, 3), ones(4, 3), ones(4, 3), ones(2, 4).long()) | TypeError: a mask must be bool or floating
MultiheadAttention(5, 2) | ValueError: embed_dim 5
MultiheadAttention(4, 2)(ones(3, 2, 4), ones(3, 1, 4), ones(3, 1, 4)) | ValueError: MultiheadAttention: .*\(L, N, 4\)
MultiheadAttention(4, 2)(*[ones(3, 2, 4)] * 3, ones(3, 2)) | ValueError: key_padding_mask must have shape \(2, 3\)
LSTM(3, 4)(ones(5, 2, 4)) | ValueError: LSTM: the input must have shape \(L, N, 3\)
LSTM(3, 4)(ones(5, 2, 3), ones(1, 2, 4)) | TypeError: LSTM: the state must be a pair
GRU(3, 4)(ones(5, 2, 3), ones(2, 4)) | ValueError: GRU: the state h must have shape \(1, 2, 4\), not \(2, 4\)
GRU(3, 4, proj_size=2) | ValueError: proj_size 2 needs an LSTM
RNN(3, 4, nonlinearity="gelu") | ValueError: RNN: nonlinearity
GRUCell(3, 4)(ones(5, 2, 3)) | ValueError: GRUCell: the input
Sequential(ReLU) | TypeError: takes a Module
Sequential(ReLU())[1] | IndexError: Sequential: index 1 is out of range for 1 items
ModuleDict({"keys": ReLU()}) | KeyError: already has an attribute
xavier_normal_(ones(3)) | ValueError: xavier_normal_: .*\(3,\)
kaiming_normal_(ones(3, 3), mode="in") | ValueError: kaiming_normal_: mode
trunc_normal_(ones(3), a=9, b=10) | ValueError: trunc_normal_: needs
normal_(ones(3), std=-1) | ValueError: std must not be negative
uniform_(ones(3), 1, 0) | ValueError: the lower bound
clip_grad_norm_([], 1, norm_type=0) | ValueError: norm_type must be positive
ones(2, 3).gather(1, [[0], [0], [0]]) | ValueError: gather: an index of shape \(3, 1\)
ones(2, 3, 4).t() | ValueError: t: shape \(2, 3, 4\)
ones(2).long().clamp_(0.5) | TypeError: clamp_: a float32 result
ones(2).masked_fill_(ones(1, 2) > 0, 0) | ValueError: masked_fill_: a result of shape \(1, 2\)
"""


@pytest.mark.parametrize(("source", "expected"), [line.split(" | ") for line in MISTAKES.strip().splitlines()])
def test_a_mistake_is_named(source, expected):
    kind, message = expected.split(": ", 1)
    with numpy_backend(), pytest.raises(eval(kind), match=message):
        eval(source, NAMES)


@pytest.mark.parametrize("bad", [-1, -4, 4, -(2**63), 2**32])
@pytest.mark.parametrize("loss", ["cross_entropy(w, ids)", "nll_loss(w, ids)", "embedding(ids, w).sum()"])
def test_a_bad_id_stops_compiled_code_and_changes_nothing(loss, bad):
    w = nb.ones(2, 4, requires_grad=True)
    function = eval(f"lambda w, ids: {loss}", NAMES)
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
        nb.jit(lambda ids: function(w, ids).backward())(np.array([1, bad]))
    assert w.grad is None
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
        nb.grad(function)(w, nb.tensor([1, bad]) + 0).realize()


@pytest.mark.parametrize("dtype", ["uint8", "int32", "uint64"])
def test_labels_may_be_any_integers(dtype, run):
    assert_same(run(functional.cross_entropy, np.zeros((2, 4), "f"), np.array([0, 3], dtype)), np.log(np.float32(4)))


def test_one_hot_counts_the_classes_itself():
    assert_same(functional.one_hot([2, 0]), np.array([[0, 0, 1], [1, 0, 0]]))


@pytest.mark.parametrize(
    ("source", "x", "value", "gradient"),
    [
        ("softplus(x)", [0, -200, 200], [math.log(2), 0, 200], [0.5, 0, 1]),
        ("logsigmoid(x)", [0, -200, 200], [-math.log(2), -200, 0], [0.5, 1, 0]),
        ("elu(x)", [0, -200, 200], [0, -1, 200], [1, 0, 1]),
        ("gelu(x, 'tanh')", [0, -1e6, 1e6], [0, 0, 1e6], [0.5, 0, 1]),
        ("relu6(x) + leaky_relu(x)", [math.nan], [math.nan], [1.01]),
        ("softmax(x * 1e14)", [1.1, 2.3], [0, 1], [0, 0]),
        ("cross_entropy(x, 0)", [-1e30, 0, -math.inf], 1e30, [-1, 1, 0]),
        ("cross_entropy(x, [0.0, 1.0])", [-math.inf, 0], 0, [0, 0]),
        ("cross_entropy(x, [-100])", [[1, 2]], math.nan, [[0, 0]]),
        ("huber_loss(x, nb.zeros(2), 'none')", [math.inf, 1e30], [math.inf, 1e30], [1, 1]),
        ("layer_norm(x, 2, eps=0)", [1e4 - 0.125, 1e4 + 0.125], [-1, 1], [0, 0]),
        ("cosine_similarity(x, nb.zeros(2), 0)", [1, 2], 0, [0, 0]),
        ("sdpa(x, x[:0], x[:0])", [[1, 2]], [[0, 0]], [[0, 0]]),
    ],
)
def test_extreme_values(source, x, value, gradient):
    function = eval(f"lambda x: {source}", NAMES)
    got = nb.jit(lambda x: (function(x), nb.grad(lambda x: function(x).sum())(x)))(np.float32(x))
    assert_same(got[0], np.float32(value))
    assert_same(got[1], np.float32(gradient))


MODELS = [
    "Sequential(Linear(4, 4), LayerNorm(4), GELU('tanh'), RMSNorm(4), GroupNorm(1, 3), SiLU(), Softmax(-1))",
    "Sequential(BatchNorm1d(3, track_running_stats=False), ELU(), BatchNorm1d(3).eval(), PReLU(3), LogSoftmax(1))",
    "LSTM(4, 3, proj_size=2)",
    "GRU(4, 2, bidirectional=True)",
    "MultiheadAttention(4, 2)",
]


def as_function(model):
    if isinstance(model, nn.MultiheadAttention):
        return lambda x: model(x, x, x, is_causal=True)[0]
    return model if isinstance(model, nn.Sequential) else lambda x: model(x)[0]


@pytest.mark.parametrize("source", MODELS)
def test_layers_under_the_transforms(source, rng):
    nb.manual_seed(0)
    lanes, direction = rng.standard_normal((2, 2, 3, 4)), rng.standard_normal((2, 3, 4))
    with numpy_backend():
        function = as_function(eval(source, NAMES).double())
        assert_same(nb.vmap(function)(lanes), np.stack([function(lane).numpy() for lane in lanes]), slack=100)
        above, below = (function(lanes[0] + step * direction).numpy() for step in (1e-6, -1e-6))
        np.testing.assert_allclose(nb.jvp(function, (lanes[0],), (direction,))[1], (above - below) / 2e-6, atol=1e-6)
        check_gradient(nb.grad(lambda x: function(x).sin().sum()), [lanes[0]], rng)


def test_losses_under_the_transforms(rng):
    logits, labels = rng.standard_normal((2, 3, 4)), np.array([[0, 3, -100], [1, 1, 2]])
    gradient = nb.grad(lambda x, y: functional.cross_entropy(x, y, label_smoothing=0.1))
    batched = nb.jit(nb.vmap(gradient))(logits, labels)
    with numpy_backend():
        assert_same(batched, np.stack([gradient(*pair).numpy() for pair in zip(logits, labels, strict=True)]))
        check_gradient(gradient, [logits[0], labels[0]], rng)
        check_gradient(nb.grad(functional.binary_cross_entropy), list(rng.uniform(0.1, 0.9, (2, 3))), rng)


@pytest.mark.parametrize("source", MODELS)
def test_float16_stays_float16(source, rng):
    nb.manual_seed(0)
    x = rng.standard_normal((2, 3, 4)).astype("float16")
    with numpy_backend():
        model = eval(source, NAMES).half()
        expected = as_function(copy.deepcopy(model).float())(x.astype("float32")).numpy()
    assert_same(nb.jit(as_function(model))(x), expected.astype("float16"), slack=5, terms=0.1)


def test_float16_sums_do_not_overflow():
    x = np.tile(np.float16([-300, 300]), (1, 4))
    assert_same(functional.layer_norm(x, 8), np.sign(x))
    assert_same(functional.mse_loss(x[0, :4] * np.float16([1, 0, 0, 0]), np.zeros(4, "e")), np.float16(22500))


@pytest.mark.parametrize("source", MODELS)
def test_empty_batches(source):
    with numpy_backend():
        model = eval(source, NAMES)
        y = as_function(model)(np.zeros((0, 3, 4) if isinstance(model, nn.Sequential) else (3, 0, 4), "f"))
        y.sum().backward()
        assert y.size == 0
        assert not any(parameter.grad.any() for parameter in model.parameters())


@pytest.mark.parametrize("source", [*MODELS, "Sequential(Dropout(0.0), ReLU(), Flatten())"])
def test_layers_can_be_pickled(source):
    with numpy_backend():
        model, x = eval(source, NAMES), nb.randn(2, 3, 4)
        assert_same(as_function(pickle.loads(pickle.dumps(model)))(x), as_function(model)(x))


def test_float64_input_to_a_float32_model_warns_once():
    shown = python(
        """
        import warnings
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            nb.nn.Linear(2, 2)(np.ones(2, "f")), nb.nn.Linear(2, 2).double()(np.ones(2))
            print(len(caught), nb.nn.Linear(2, 2)(np.ones(2)).dtype, nb.nn.LayerNorm(2)(np.ones(2)).dtype)
        print([(warning.filename, str(warning.message)[:21]) for warning in caught])
        """
    )
    assert shown.splitlines() == ["0 float64 float64", "[('<string>', 'linear: float64 input')]"]


def test_inplace_updates_its_input():
    x, array = nb.tensor([-1.0, 2.0]), np.float32([-1, 2])
    assert nn.ReLU(inplace=True)(x) is x
    assert (x.tolist(), functional.relu(array, inplace=True).tolist(), array.tolist()) == ([0, 2],) * 3
    assert functional.dropout(x, 1.0, inplace=True).tolist() == x.tolist() == [0, 0]


def test_a_setting_that_is_changed_takes_effect_under_jit():
    layer = nn.Sequential(nn.LeakyReLU(0.5))
    jitted, x = nb.jit(lambda x: layer(x)), np.float32([-4])
    assert jitted(x).item() == -2
    layer[0].negative_slope = 0.25
    assert jitted(x).item() == -1
    layer.append(nn.ReLU())
    assert jitted(x).item() == 0
    del layer[0]
    assert jitted(-x).item() == 4


def test_dropout_keeps_the_mean_and_its_gradient_uses_the_same_mask(run):
    nb.manual_seed(0)
    x = np.ones(20_000, "f")

    def twice(x):
        y, pull_back = nb.vjp(nn.Dropout(0.25), x)
        return y, pull_back(x)[0], functional.dropout(x, 0.25)

    y, gradient, other = (result.numpy() for result in run(twice, x))
    assert set(y) == {0, np.float32(4 / 3)}
    assert abs(y.mean() - 1) < 0.02
    assert_same(gradient, y)
    assert 0.3 < (y != other).mean() < 0.45


def test_dropout_takes_a_new_probability_without_a_new_trace():
    jitted = nb.jit(functional.dropout)
    with counting() as grown:
        dropped = [(jitted(np.ones(20_000, "f"), p).numpy() == 0).mean() for p in (0.1, 0.7)]
    assert (grown["traces"], dropped) == (1, pytest.approx([0.1, 0.7], abs=0.03))


def test_dropout2d_drops_whole_channels():
    nb.manual_seed(0)
    y = nn.Dropout2d()(nb.ones(8, 8, 2, 3)).numpy().reshape(64, 6)
    assert (y == y[:, :1]).all()
    assert set(y[:, 0]) == {0, 2}


@pytest.mark.parametrize(
    "source", ["Sequential(Dropout())", "GRU(4, 4, 2, dropout=0.5)", "MultiheadAttention(4, 2, 0.5)"]
)
def test_dropout_acts_only_in_training(source):
    nb.manual_seed(0)
    with numpy_backend():
        model, x = eval(source, NAMES), nb.randn(5, 3, 4)
        function = as_function(model)
        assert (function(x) != function(x)).any()
        model.eval()
        assert (function(x) == function(x)).all()


def test_a_batch_that_is_refused_leaves_the_statistics_alone():
    layer = nn.BatchNorm1d(2)
    with pytest.raises(ValueError, match="more than one value"):
        layer(nb.ones(1, 2))
    assert [buffer.tolist() for buffer in layer.buffers()] == [[0, 0], [1, 1], 0]
    layer(nb.ones(2, 2, requires_grad=True))
    assert [buffer.requires_grad for buffer in layer.buffers()] == [False] * 3
    layer.reset_parameters()
    assert [buffer.tolist() for buffer in layer.buffers()] == [[0, 0], [1, 1], 0]


def test_batch_norm_can_be_told_to_stop_tracking():
    layer, x = nn.BatchNorm1d(1, eps=0), np.float32([[2], [4]])
    layer.track_running_stats = False
    assert (layer(x).tolist(), layer.eval()(x).tolist()) == ([[-1], [1]], [[2], [4]])
    layer.running_mean = layer.running_var = None
    assert layer(x).tolist() == [[-1], [1]]


def test_pretrained_embeddings_are_frozen_copies():
    table = np.float32([[1, 2], [3, 4]])
    frozen, trained = nn.Embedding.from_pretrained(table), nn.Embedding.from_pretrained(table, False, padding_idx=0)
    table += 1
    assert (frozen([1]).tolist(), frozen.weight.requires_grad) == ([[3, 4]], False)
    trained([0, 1, 1]).sum().backward()
    assert (trained.weight.tolist(), trained.weight.grad.tolist()) == ([[1, 2], [3, 4]], [[0, 0], [2, 2]])
    assert nn.Embedding(3, 2, padding_idx=-1).weight[2].tolist() == [0, 0]


def test_equal_gradients_are_each_clipped_once(run):
    def clipped(a, b):
        (a.requires_grad_() + b.requires_grad_()).sum().backward()
        return nn.utils.clip_grad_norm_([a, b], 1.0), a.grad, b.grad

    norm, *gradients = run(clipped, np.ones(2), np.ones(2))
    assert norm.item() == 2
    np.testing.assert_allclose(gradients, np.full((2, 2), 0.5), rtol=1e-6)


def test_an_infinite_gradient_norm_can_be_an_error():
    x = nb.ones(2, requires_grad=True)
    assert nn.utils.clip_grad_norm_(x, 1.0).item() == 0
    x.grad = [1, math.inf]
    with pytest.raises(RuntimeError, match="the norm of the gradients is inf"):
        nn.utils.clip_grad_norm_(x, 1.0, error_if_nonfinite=True)
    assert x.grad.tolist() == [1, math.inf]


# A reduction over all rows takes a small kernel of its own to finish, and so does the check on labels.
@pytest.mark.parametrize(
    ("source", "forward", "backward"),
    [
        ("gelu(x + y, 'tanh')", 1, 1),
        ("softmax(x) * y", 1, 1),
        ("layer_norm(x, 64, y[0], y[1]) * y", 1, 1),
        ("cross_entropy(x, labels)", 3, 2),
        ("sdpa(x, y, y, is_causal=True)", 1, 3),
    ],
)
def test_kernel_counts(source, forward, backward, rng):
    function = eval(f"lambda x, y, labels: {source}", NAMES)
    gradient = nb.grad(lambda *arguments: function(*arguments).sum())
    arrays = *rng.standard_normal((2, 48, 64), "f"), np.arange(48)
    assert kernels(function, *arrays) <= forward
    assert kernels(gradient, *arrays) <= backward
    assert "scatter" not in nb.xpr(gradient, *arrays)


def test_a_longer_sequence_makes_no_longer_program():
    lstm = nn.LSTM(3, 4)
    short, long = (nb.xpr(lambda x: lstm(x), nb.ones(length, 2, 3)) for length in (5, 500))
    assert short.count("\n") == long.count("\n")
