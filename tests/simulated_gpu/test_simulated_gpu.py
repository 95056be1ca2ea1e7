"""The PTX interpreter, on kernels that NVIDIA's compiler made from the sources in simulated_gpu/fixtures."""

import math
from fractions import Fraction

import numpy as np
import pytest

from nabla_lite.runtime.cuda.driver import Arguments
from nabla_lite.runtime.cuda.errors import CudaError
from simulated_gpu import Fault
from simulated_gpu.testing import assert_same_bits, fixture_ptx, run_kernel, simulated_device

CORRECT, FAULTY = fixture_ptx("correct"), fixture_ptx("faulty")


def test_block_reductions_in_a_called_function_over_several_batches(rng):
    x = rng.normal(1, 1, (300, 600)).astype("f4")
    _, out = run_kernel(CORRECT, "normalize", 300, 128, x, np.zeros_like(x), 150)
    np.testing.assert_allclose(out, (x - x.mean(1)[:, None]) / np.linalg.norm(x, axis=1)[:, None], atol=1e-7, rtol=1e-6)


def test_a_tiled_transpose_with_ragged_edges(rng):
    x = rng.random((37, 50))
    assert_same_bits(run_kernel(CORRECT, "transpose", (4, 3, 1), (16, 16, 1), x, np.zeros((50, 37)), 37, 50)[1], x.T)


def test_divergent_loops_with_local_and_constant_memory():
    def collatz(thread, start):
        n, tally = start, [0] * 5
        while n != 1:
            if n > 2000:
                return start
            tally[n % 5] += [3, -1, 4, -1, 5][n % 5]
            n = 3 * n + 1 if n % 2 else n // 2
        return tally[thread % 5]

    (out,) = run_kernel(CORRECT, "collatz", 1, 70, np.arange(1, 71, dtype="i4"))
    assert out.tolist() == [collatz(thread, thread + 1) for thread in range(70)]


def test_shuffles_and_votes(rng):
    x = rng.permutation(64).astype("i4").reshape(2, 32)
    _, out = run_kernel(CORRECT, "warps", 1, 64, x, np.zeros((2, 32, 9), "i4"))
    lanes = np.arange(32)
    for warp, got in zip(x, out, strict=True):
        odd = warp % 2 == 1
        expected = [warp.cumsum(), warp[::-1], warp[lanes // 8 * 8 + 3], np.packbits(odd, bitorder="little").view("i4")]
        expected += [(0 in warp) + 2 * (1 not in warp), np.where(odd, warp[odd][0], -1), warp[lanes ^ 5], 43]
        expected += [np.where(odd, warp[odd].sum(), warp[~odd].sum())]
        np.testing.assert_array_equal(got.T, np.broadcast_arrays(*expected))


def test_atomics(rng):
    x, totals = rng.integers(-999, 999, 192, "i4"), np.array([0] * 13 + [1], "i4")
    _, totals, sums, tickets = run_kernel(CORRECT, "atomics", 3, 64, x, totals, np.zeros(2, "f4"), np.zeros(384, "i4"))
    assert totals[:12].tolist() == [*np.bincount(x & 7), x.max(), x.min(), np.bitwise_or.reduce(x & 0xF0F), 192]
    assert sums.tolist() == [x[x % 2 == 0].sum(), x[x % 2 == 1].sum()]
    assert sorted(tickets[::2]) == list(range(192))
    assert sorted([*tickets[1::2], totals[12]]) == list(range(193))
    assert totals[13] == 3**12


def test_integer_instructions(rng):
    def signed(n, bits):
        return (n + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)

    def expected(a, b):
        c, d = a % 2**32, b % 2**32
        pair, divisor = d << 32 | c, signed(d | 1, 32)
        quotient = math.trunc(Fraction(signed(a, 64), divisor))
        return [
            *(a * b >> 64, signed(a, 64) * signed(b, 64) >> 64, signed(c, 32) * signed(d, 32) >> 32),
            *(64 - (a >> b % 64).bit_length(), a.bit_count(), int(f"{c:032b}"[::-1], 2)),
            *((pair << d % 32 >> 32) % 2**32, (pair >> min(d % 64, 32)) % 2**32),
            int.from_bytes([pair.to_bytes(8, "little")[place] for place in (3, 7, 2, 5)], "little"),
            *(c & d | ~c & c >> 3, d % 2**28 | c % 16 << 28, signed(signed(c, 32) >> d % 32, 9)),
            *(quotient, signed(a, 64) - quotient * divisor, ((a << 64 | b) - (b << 64 | a)) >> 64, signed(c, 8)),
        ]

    x = rng.integers(2**64, size=(256, 2), dtype="u8")
    x[:16] = [(a, b) for a in (0, 1, 2**63 + 1, 2**64 - 1) for b in (0, 1, 2**63, 2**64 - 1)]
    _, out = run_kernel(CORRECT, "integers", 1, 256, x, np.zeros((256, 16), "u8"))
    assert out.tolist() == [[n % 2**64 for n in expected(a, b)] for a, b in x.tolist()]


def rounded(exact, dtype, to_whole):
    """By exact arithmetic. `to_whole` picks the direction."""
    exact, limits = Fraction(exact), np.finfo(dtype)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    return float(to_whole(exact / unit) * unit)


def test_conversions_round_and_saturate(rng):
    def expected(d, n):
        f = float(np.float32(d))
        return [
            *(rounded(d, "f4", direction) for direction in (math.floor, math.ceil, math.trunc)),
            *(rounded(n, "f4", math.floor), rounded(n, "f8", math.ceil), rounded(n, "f4", round)),
            *(min(max(round(f), -(2**31)), 2**31 - 1), min(max(math.ceil(f), 0), 2**32 - 1)),
            float(min(max(math.floor(d), -(2**63)), 2**63 - 1)),
            *(rounded(f, "f2", round) if abs(f) < 65520 else f * math.inf, min(max(f, 0), 1), max(f, 0)),
        ]

    x = np.array(
        [np.nan, 0.5, 1.5, -2.5, 1e-42, -1e-60, 2.0**31, *rng.normal(size=249) * 10 ** rng.uniform(-9, 22, 249)]
    )
    whole = np.array([2**63 - 1, -(2**63), 2**60 + 2**36 + 1, *rng.integers(-(2**63), 2**63, 253)])
    *_, out = run_kernel(CORRECT, "roundings", 1, 256, x, whole, np.zeros((256, 12)))
    assert out[1:].tolist() == [expected(d, n) for d, n in zip(x[1:].tolist(), whole[1:].tolist(), strict=True)]
    assert_same_bits(out[0, 6:], np.array([0, 0, -(2.0**63), np.nan, 0, -0.0]))


def test_fma_rounds_once(rng):
    singles, doubles = rng.normal(size=(128, 3)).astype("f4"), rng.normal(size=(128, 3))
    for x in (singles, doubles):
        x[:40, 2] = -x[:40, 0] * x[:40, 1]
        x[40:80] *= np.finfo(x.dtype).tiny ** np.array([0.5, 0.51, 1], x.dtype)
    singles[80] = 1 + 2**-12, 1 + 2**-12, 2**-80  # a tie in float32, but for an addend that float64 would lose
    for x, out in zip((singles, doubles), run_kernel(CORRECT, "fused", 1, 128, singles, doubles), strict=True):
        exact = [Fraction(a) * Fraction(b) + Fraction(c) for a, b, c in x.tolist()]
        assert out[:, 0].tolist() == [rounded(each, x.dtype, round) for each in exact]


@pytest.mark.parametrize(
    ("kernel", "fault", "message"),
    [
        ("load_at", 1, "out of bounds: bytes 4 to 260"),
        ("load_at", -1, "out of bounds: bytes -4"),
        ("load_at", 2**40, "out of bounds"),
        ("store_at", 1, "out of bounds.*st.global"),
        ("vector_at", 2, "misaligned: 16 bytes at byte 8"),
        ("divide", 1, "division by zero"),
        ("shared_at", 1, "unwritten memory: byte 256 of .*staged"),
        ("shared_at", 2, "out of bounds: .*staged"),
        ("exchange", 1, "race in shared memory: read by thread 0 of block 0 and write by thread 32"),
        ("exchange", 2, "race in shared memory: write by thread 0 of block 0 and read by thread 32"),
        ("exchange", 3, "race in shared memory: read by thread 0 of block 0 and write by thread 32"),
        ("exchange", 4, "race in shared memory: read by thread 0 of block 0 and write by thread 1 "),
        ("barrier_in_branch", 1, "divergence.*bar.sync"),
        ("barrier_in_branch", 32, "divergence.*bar.sync"),
        ("shuffle_in_branch", 2, "divergence.*shfl"),
        ("shuffle_from_outside", 1, "a lane that takes no part"),
        ("write_together", 1, "race in global memory: write by thread 0 of block 0 and write by thread 1 "),
        ("write_over_a_byte", 1, "race in global memory: write .* and write .* at byte 5"),
        ("shift_in_place", 1, "race in global memory: write .* and read"),
        ("add_and_read", 1, "race in global memory: read .* and atomic"),
        ("stale_read", 1, "non-coherent read"),
        ("across_blocks", 1, "write by thread 0 of block 599 and read by thread 0 of block 0"),
        ("across_blocks", 2, "write by thread 0 of block 599 and write by thread 0 of block 0"),
    ],
)
def test_a_planted_fault_is_found(kernel, fault, message):
    launch = FAULTY, kernel, 600 if kernel == "across_blocks" else 1, 64, np.arange(64, dtype="i4"), np.zeros(64, "i4")
    run_kernel(*launch, 0)
    with pytest.raises(Fault, match=message):
        run_kernel(*launch, fault)


def test_a_read_of_unwritten_global_memory_is_found():
    device = simulated_device()
    x, out = device.allocate(256), device.allocate(256)
    device.memset(x, 0, 255)
    device.launch(device.function(device.load_module(FAULTY), "load_at"), 1, 64, Arguments([x, out, 0]))
    with pytest.raises(Fault, match="unwritten memory: byte 252"):
        device.synchronize()


def kernel_of(body, directives=""):
    return f""".version 8.0\n.target sm_80\n.address_size 64
        .visible .entry k(.param .u64 p) {directives} {{
        .reg .pred %p<2>; .reg .b16 %h<2>; .reg .b32 %r<4>; .reg .b64 %rd<2>; ld.param.u64 %rd0, [p]; {body} ret; }}"""


@pytest.mark.parametrize(
    ("body", "bits"),
    [
        ("max.NaN.f32 %r0, 0f7FC00000, 0f3F800000;", 0x7FFFFFFF),
        ("max.f32 %r0, 0f7F800001, 0f3F800000;", 0x3F800000),
        ("min.f32 %r0, 0f00000000, 0f80000000;", 0x80000000),
        ("sub.rn.f32 %r0, 0f7F800000, 0f7F800000;", 0x7FFFFFFF),
        ("add.ftz.f32 %r0, 0f00000001, 0f00000001;", 0),
        ("ex2.approx.f32 %r0, 0f40400000;", 0x41000000),
        ("cvt.sat.s8.s32 %r0, -300;", 0xFFFFFF80),
        ("shr.s32 %r0, -8, 4000000000;", 0xFFFFFFFF),
        ("mov.b32 {%h0, %h1}, 0x12345678; mov.b32 %r0, {%h1, %h0};", 0x56781234),
        (
            "mov.b32 %r0, 1; setp.ltu.f32 %p0, 0f7FC00000, 0f00000000; @!%p0 mov.b32 %r0, 2; @%p0 shl.b32 %r0, %r0, 4;",
            16,
        ),
        ("cvt.rn.f16x2.f32 %r1, 0f3F800000, 0fC0000000; add.rn.f16x2 %r0, %r1, %r1;", 0x4000C400),
        ("atom.global.add.f32 %r1, [%rd0], 0f00000001; ld.u32 %r0, [%rd0];", 0),
        ("mov.b32 %r0, 1; cases: .branchtargets a, b; brx.idx %r0, cases; a: mov.b32 %r0, 7; b:", 1),
        ("mov.b32 %r0, 1; { .reg .b32 %r0; mov.b32 %r0, 2; }", 1),
    ],
)
def test_corners_of_single_instructions(body, bits):
    assert run_kernel(kernel_of(f"{body} st.u32 [%rd0], %r0;"), "k", 1, 1, np.zeros(1, "u4"))[0] == bits


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("frobnicate.b32 %r0, %r1;", "unknown instruction: 'frobnicate"),
        ("add.rz.f32 %r0, %r1, %r2;", "unknown instruction: 'add.rz"),
        ("ld.mmio.u32 %r0, [%rd0];", "unknown instruction: 'ld.mmio"),
        ("add.s64 %r0, %r1, 1;", "not a register that can hold"),
        ("call.uni fmodf, ();", "unresolved extern function 'fmodf'"),
        (".shared .b8 tile[49153];", "too much shared memory"),
        ("bra nowhere;", "no label"),
    ],
)
def test_what_is_not_understood_is_refused_with_a_log(body, message):
    with pytest.raises(CudaError, match=f"INVALID_PTX\n.*{message}"):
        simulated_device().load_module(kernel_of(body))


@pytest.mark.parametrize(
    ("directives", "grid", "block"),
    [
        ("", 0, 1),
        ("", (1, 65536, 1), 1),
        ("", 1, (32, 33, 1)),
        ("", 1, (1, 1, 65)),
        (".maxntid 64, 1, 1", 1, 65),
        (".reqntid 64", 1, 32),
    ],
)
def test_launch_limits(directives, grid, block):
    run_kernel(kernel_of("", directives), "k", 1, 64, 0)
    with pytest.raises(CudaError, match="cuLaunchKernel failed with CUDA_ERROR_INVALID_VALUE"):
        run_kernel(kernel_of("", directives), "k", grid, block, 0)


def test_parameters_are_counted_and_limited():
    with pytest.raises(Fault, match="takes 1 parameters, and was given 2"):
        run_kernel(kernel_of(""), "k", 1, 1, 0, 0)
    with pytest.raises(CudaError, match="too much parameter space"):
        run_kernel(kernel_of("").replace(".u64 p)", ".u64 p, .param .b8 more[4089])"), "k", 1, 1, 0, 0)


def test_an_endless_loop_is_stopped(monkeypatch):
    monkeypatch.setattr("simulated_gpu.kernels.MOST_BLOCKS_RUN", 100)
    with pytest.raises(Fault, match="loop for ever"):
        run_kernel(kernel_of("again: bra again;"), "k", 1, 1, 0)
