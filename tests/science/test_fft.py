"""FFTs against NumPy's, on each path: across a batch, in four steps, and by convolution."""

import numpy as np
import pytest
from helpers import assert_close, check_derivatives, normal, numpy_backend

import nabla_lite as nb


def signal(rng, name, dtype, *shape):
    return normal(rng, dtype if name.startswith(("r", "ih")) else np.result_type(dtype, "complex64"), *shape)


def check(name, x, *arguments, **options):
    expected = getattr(np.fft, name)(x * np.float64(1), *arguments, **options)
    dtype = x.real.dtype if expected.dtype.kind == "f" else np.result_type(x, "complex64")
    assert_close(getattr(nb.fft, name)(x, *arguments, **options), expected.astype(dtype), slack=0.5)


@pytest.mark.usefixtures("checked")
@pytest.mark.parametrize("shape", [(1,), (3, 2), (9, 7), (17, 48), (5, 286), (1000,), (2, 37), (0, 4)], ids=str)
def test_lengths(shape, rng):
    for name in ("fft", "rfft", "irfft"):
        check(name, signal(rng, name, "float32", *shape), shape[-1])


@pytest.mark.long
@pytest.mark.usefixtures("checked")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_every_path(name, dtype, rng):
    for shape, axis in [((33, 1024), 1), ((30030,), 0), ((1009,), 0), ((3, 20, 13), 1), ((4100, 5), 0), ((9, 2), 0)]:
        check(name, signal(rng, name, dtype, *shape), axis=axis, norm=rng.choice(["backward", "ortho", "forward"]))
    for n in (1, 5, 16):
        check(name, signal(rng, name, dtype, 5, 8), n)


@pytest.mark.parametrize(("n", "device"), [(8, "cpu"), (9, "cpu"), (34, "cpu"), (1000, "cpu"), (12, "cuda")])
def test_the_terms_that_are_their_own_mirror_images_are_real(n, device, rng):
    x, own = normal(rng, "float64", 2, n), [0] if n % 2 else [0, n // 2]
    spectrum = nb.fft.rfft(nb.tensor(x, device=device)).cpu().numpy().copy()
    assert not spectrum.imag[:, own].any()
    spectrum.imag[:, own] = [[np.nan], [1e30]]
    assert_close(nb.fft.irfft(nb.tensor(spectrum, device=device), n).cpu(), x)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "fft2", "irfft2"])
def test_several_axes(name, rng):
    x = signal(rng, name, "float64", 3, 6, 10)
    check(name, x)
    with numpy_backend():
        check(name, x, (7, 2), (2, 0), "ortho")


@pytest.mark.parametrize("n", [1, 2, 7, 8])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft"])
def test_derivatives(name, n, rng):
    with numpy_backend():
        check_derivatives(lambda x: getattr(nb.fft, name)(x, n, 0) ** 2, [signal(rng, name, "float64", 6, 2)], rng)


def test_under_every_transform(rng):
    def smooth(x):
        return nb.scan(
            lambda u, _: (
                nb.fft.irfft(nb.fft.rfft(u) * nb.exp(-1j * nb.fft.rfftfreq(12, dtype=u.dtype, device=u.device))),
                None,
            ),
            x,
            length=3,
        )[0]

    x = normal(rng, "float64", 5, 12)
    assert_close(nb.jit(nb.vmap(smooth))(x), np.stack([smooth(nb.tensor(row)).numpy() for row in x]))
    check_derivatives(smooth, [x[0]], rng, orders=1)
    assert_close(smooth(nb.tensor(x, device="cuda")).cpu(), smooth(nb.tensor(x)))


def test_a_batch_of_any_size_is_one_trace(rng):
    spectrum = nb.jit(nb.fft.rfft, dynamic=True)
    for rows in (20, 9, 2, 3000):
        x = normal(rng, "float64", rows, 30)
        assert_close(spectrum(x), np.fft.rfft(x))


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies_and_shifts(n, rng):
    for name in ("fftfreq", "rfftfreq"):
        assert_close(getattr(nb.fft, name)(n, d=0.1), getattr(np.fft, name)(n, 0.1).astype("float32"))
    x = normal(rng, "complex64", n, 3)
    assert_close(nb.fft.fftshift(x), np.fft.fftshift(x))
    assert_close(nb.fft.ifftshift(x, axes=0), np.fft.ifftshift(x, 0))


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: nb.fft.fft(nb.ones(0)), ValueError, "fft: the length must be at least 1"),
        (lambda: nb.fft.irfft(nb.ones(1)), ValueError, "irfft: the length must be at least 1"),
        (lambda: nb.fft.rfft(nb.ones(2) * 1j), TypeError, "rfft: needs a real signal"),
        (lambda: nb.fft.fft(nb.ones(2), norm="unit"), ValueError, "norm must be"),
        (lambda: nb.fft.fftn(nb.ones(2, 2), s=(2,), axes=(0, 1)), ValueError, "do not pair up"),
        (lambda: nb.fft.fft(nb.ones(())), ValueError, "axis -1 is out of range"),
    ],
)
def test_mistakes(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake()
