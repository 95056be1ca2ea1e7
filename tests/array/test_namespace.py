"""The array API's functions that make tensors or answer questions, and the list of names itself."""

import array
import inspect
import re

import numpy as np
import pytest
from helpers import ROOT, assert_same

import nabla_lite as nb
from nabla_lite._array import namespace


def test_every_name_is_exported_and_documented():
    text = (ROOT / "docs" / "functions.md").read_text()
    assert [name for name in namespace.__all__ if getattr(nb, name) is not getattr(namespace, name)] == []
    assert [name for name in namespace.__all__ if not re.search(rf"`{name}[`(]", text)] == []


@pytest.mark.parametrize(("sizes", "k"), [((3,), 0), ((2, 5), 2), ((5, 2), -1), ((0,), 0), ((3, 3), 2**70)])
def test_eye(sizes, k, run):
    assert_same(run(lambda: nb.eye(*sizes, k=k)), np.eye(*sizes, k=k, dtype=np.float32))
    assert_same(nb.eye(*sizes, k=k, dtype=bool), np.eye(*sizes, k=k, dtype=bool))


@pytest.mark.parametrize("endpoint", [True, False])
@pytest.mark.parametrize("arguments", [(0, 1, 50), (0.3, -7.1, 19), (2, 3, 1), (2, 3, 0), (4, 4, 3)])
def test_linspace_gives_numpys_bits(arguments, endpoint):
    for dtype in (None, "float64", "int32"):
        expected = np.linspace(*arguments, endpoint=endpoint, dtype=dtype or "float32")
        for linspace in (nb.linspace, nb.jit(nb.linspace, static_argnames=["dtype"])):
            np.testing.assert_array_equal(linspace(*arguments, endpoint=endpoint, dtype=dtype), expected, strict=True)


def test_empty_has_the_shape_and_dtype():
    assert (nb.empty((2, 3)).shape, nb.empty(2).dtype) == ((2, 3), np.float32)
    assert (nb.empty_like(np.ones(4, "i2")).shape, nb.empty_like(np.ones(4, "i2")).dtype) == ((4,), np.int16)


def test_new_tensors_can_be_leaves():
    for x in (nb.eye(2, requires_grad=True), nb.linspace(0, 1, 3, requires_grad=True)):
        (x * 2).sum().backward()
        assert_same(x.grad, np.full(x.shape, 2, np.float32))


@pytest.mark.parametrize("convert", [nb.asarray, nb.from_dlpack])
@pytest.mark.parametrize("copy", [None, False, True])
def test_memory_is_shared_unless_a_copy_is_asked_for(convert, copy):
    source = np.zeros((2, 3))
    x = convert(source, copy=copy)
    before = x.sum()
    source += 1
    assert (x.dtype, before.item(), x.sum().item()) == (np.float64, 0, 0 if copy else 6)


@pytest.mark.parametrize(("convert", "refusal"), [(nb.asarray, ValueError), (nb.from_dlpack, BufferError)])
def test_a_strided_array_is_copied_or_refused(convert, refusal):
    source = np.arange(6).reshape(2, 3).T
    assert_same(convert(source), source)
    with pytest.raises(refusal, match=r"copy=False.*\(3, 2\).*row-major"):
        convert(source, copy=False)


def test_asarray_of_other_things():
    assert_same(nb.asarray([[1.5], [2]]), np.float32([[1.5], [2]]))
    assert_same(nb.asarray(0.1, dtype=nb.float64), np.float64(0.1))
    assert_same(nb.asarray(np.arange(3, dtype=">i2")), np.int16([0, 1, 2]))
    assert_same(nb.asarray(array.array("h", [1, 2]), copy=False), np.int16([1, 2]))
    assert_same(nb.asarray(b"ab"), np.uint8([97, 98]))
    for source, dtype in [([1], None), (1.0, None), (np.ones(2), "float32"), (nb.ones(2), "float64")]:
        with pytest.raises(ValueError, match="asarray: copy=False"):
            nb.asarray(source, dtype=dtype, copy=False)
    with pytest.raises(TypeError, match=r"datetime64.* is not supported"):
        nb.asarray(np.datetime64("2020"))
    with pytest.raises(TypeError, match="from_dlpack: a list"):
        nb.from_dlpack([1])


def test_a_tensor_is_returned_itself_only_without_a_copy():
    x = nb.ones(2, requires_grad=True)
    assert nb.asarray(x) is x
    assert nb.astype(x, nb.float32, copy=False) is x
    for made in (nb.asarray(x, copy=True), nb.astype(x, nb.float32), nb.reshape(x, (2,), copy=True), nb.clip(x)):
        made += 1
        made.sum().backward()
    assert (x.tolist(), x.grad.tolist()) == ([1, 1], [4, 4])


ARGUMENTS = {
    **dict.fromkeys(["arange", "empty", "eye", "ones", "zeros"], (2,)),
    **dict.fromkeys(["asarray", "empty_like", "from_dlpack", "ones_like", "tensor", "zeros_like"], (np.ones(2),)),
    "astype": (np.ones(2), "int8"),
    "full": (2, 1),
    "full_like": (np.ones(2), 1),
    "linspace": (0, 1, 2),
}
FUNCTIONS = {name: value for name in namespace.__all__ if inspect.isfunction(value := getattr(namespace, name))}


@pytest.mark.parametrize("name", [name for name, f in FUNCTIONS.items() if "device" in inspect.signature(f).parameters])
def test_devices(name):
    for device in (None, "cpu", nb.cpu(), nb.Device("cpu", 0)):
        assert len(FUNCTIONS[name](*ARGUMENTS[name], device=device)) == 2
    for device in ("cuda", "cuda:0", nb.cuda(), nb.Device("cuda", 0)):
        made = FUNCTIONS[name](*ARGUMENTS[name], device=device)
        assert (made.device, made.tolist()) == (nb.cuda(0), FUNCTIONS[name](*ARGUMENTS[name]).tolist())
    with pytest.raises(ValueError, match="device mps is not supported"):
        FUNCTIONS[name](*ARGUMENTS[name], device="mps")


def test_result_type_is_the_dtype_of_a_sum():
    dtypes = [*nb.__array_namespace_info__().dtypes().values(), nb.float16]
    for first in dtypes:
        for second in [*(nb.ones(1, dtype=dtype) for dtype in dtypes), True, 1, 1.0]:
            assert nb.result_type(first, second) == (nb.ones(1, dtype=first) + second).dtype


def test_questions_about_dtypes():
    assert nb.finfo(nb.ones(1)) == (32, 2.0**-23, 2.0**128 - 2.0**104, 2.0**104 - 2.0**128, 2.0**-126, nb.float32)
    assert (nb.ones(1, dtype="float16") + nb.finfo(nb.float64).eps).dtype == nb.float16
    assert nb.iinfo(nb.int8) == (8, 127, -128, nb.int8)
    assert [nb.can_cast(nb.uint8, to) for to in (nb.int8, nb.int16, nb.bool)] == [False, True, False]
    kinds = ["integral", "signed integer", ("bool", "numeric"), nb.uint8, "complex floating"]
    assert [nb.isdtype(nb.uint8, kind) for kind in kinds] == [True, False, True, True, False]
    for question, dtype in [(nb.finfo, "int8"), (nb.iinfo, "bool")]:
        with pytest.raises(TypeError, match=f"{question.__name__}: {dtype} is not"):
            question(dtype)


def test_the_namespace_describes_itself():
    info = nb.__array_namespace_info__()
    assert info.devices()[:2] == [info.default_device(), nb.cuda()] == [nb.cpu(), nb.cuda()]
    assert info.default_dtypes()["real floating"] == nb.asarray(1.0).dtype
    assert info.default_dtypes()["indexing"] == nb.argmax([1]).dtype
    assert list(info.dtypes(kind=("bool", "real floating"))) == ["bool", "float32", "float64"]
    assert nb.ones((1,) * info.capabilities()["max dimensions"]).size == 1
