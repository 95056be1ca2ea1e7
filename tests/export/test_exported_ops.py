"""The op table, through ONNX Runtime and through C."""

import gc

import numpy as np
import pytest
from exported import c_function, onnx_function
from helpers import assert_same, numpy_backend, typical
from op_table import OPS

import nabla_lite as nb
from nabla_lite._export.onnx.formulas import FORMULAS
from nabla_lite._export.onnx.translations import REASONS, TRANSLATIONS
from nabla_lite.compiler.ir import Kind, Primitive
from nabla_lite.compiler.linalg.ops import MatrixOp
from nabla_lite.compiler.regions.calls import INLINED

# Every eighth is quick.
rows = pytest.mark.parametrize(
    "op", [pytest.param(op, marks=[pytest.mark.long] * bool(n % 8), id=op.name) for n, op in enumerate(OPS)]
)


def on_pairs(op, arrays):
    """With each complex argument and result as its two parts."""

    def function(*given):
        result = op.function(
            *(nb.view_as_complex(x) if a.dtype.kind == "c" else x for x, a in zip(given, arrays, strict=True))
        )
        return nb.view_as_real(result) if result.is_complex() else result

    return function, tuple(np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in arrays)


def evaluated(function, arrays):
    with numpy_backend():
        return function(*map(nb.tensor, arrays)).numpy()


@rows
def test_in_onnx_runtime(op, rng, tmp_path):
    """ONNX Runtime lacks many operators in float64."""
    dtypes = [x for x in op.dtypes if x not in ("float64", "complex128")] or ["float32"]
    cases = [(op.shapes[0], dtype) for dtype in dtypes] + [(op.shapes[OPS.index(op) % len(op.shapes)], dtypes[0])]
    for shapes, dtype in cases:
        function, arrays = on_pairs(op, op.arguments(rng, shapes, dtype))
        try:
            run = onnx_function(function, arrays, tmp_path / "op.onnx")
        except NotImplementedError as refusal:
            assert str(refusal).rpartition("): ")[2] in REASONS.values()  # noqa: PT017
            continue
        expected = evaluated(function, arrays)
        assert_same(run(*arrays)[0], expected, slack=1 if dtype == "float16" else 10, terms=typical(expected))


@rows
def test_in_c(op, rng, tmp_path):
    arrays = op.arguments(rng, op.shapes[0], op.dtypes[0])
    try:
        call = c_function(op.function, arrays, tmp_path / "op.o")
    except NotImplementedError as refusal:
        assert "LAPACK" in str(refusal)  # noqa: PT017
        return
    expected = nb.jit(op.function)(*arrays).numpy()
    got = np.zeros_like(expected)
    assert call(arrays, [got]) == 0
    np.testing.assert_array_equal(got, expected)


def test_every_primitive_has_a_translation_or_a_reason():
    rewritten = {"conv", "fft", "composite", "complex", "real", "imag", *FORMULAS, *(op.name for op in INLINED)}
    structural = {"parameter", "literal", "size", "broadcast", "result"}
    of_later_passes = {"fail_if_nonzero", "partial_argsort", "merge_sort", "sort_key", "fft_pass", "verdict"}
    gc.unfreeze()  # or those that were imported earlier are not listed
    primitives = [x for x in gc.get_objects() if issubclass(type(x), Primitive) and not isinstance(x, MatrixOp)]
    primitives = [x for x in primitives if "test_" not in getattr(x.infer, "__module__", "")]  # other tests make some
    names = {x.name for x in primitives if x.kind is not Kind.ALIAS and not x.name.startswith("function_")}
    assert len(names) > 100
    assert names - {*TRANSLATIONS, *REASONS} - rewritten - structural - of_later_passes == set()
