"""Helpers for tests that run PTX on the simulated GPU, through the product's driver layer."""

from pathlib import Path

import numpy as np

from nabla_lite.runtime.cuda import driver

from . import install


def simulated_device(ordinal=0):
    install()
    return driver.device(ordinal)


def to_device(device, array):
    address = device.allocate(array.nbytes)
    device.upload(address, array)
    return address


def from_device(device, address, shape, dtype):
    array = np.empty(shape, dtype)
    device.download(array, address)
    return array


def run_kernel(ptx, name, grid, block, *arguments):
    """Arrays are passed by the address of a copy, and ints as they are. Gives each array as the kernel left it."""
    device = simulated_device()
    module = device.load_module(ptx)
    values = [to_device(device, each) if isinstance(each, np.ndarray) else each for each in arguments]
    arrays = [(value, each) for value, each in zip(values, arguments, strict=True) if isinstance(each, np.ndarray)]
    try:
        device.launch(device.function(module, name), grid, block, driver.Arguments(values))
        device.synchronize()
        return [from_device(device, address, array.shape, array.dtype) for address, array in arrays]
    finally:
        device.unload(module)
        for address, _ in arrays:
            device.free(address)


def assert_same_bits(got, expected, message=""):
    """Any NaN equals any other, since processors differ in which they make."""
    np.testing.assert_array_equal(got, expected, message, strict=True)
    if got.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]), message)


def fixture_ptx(name):
    return (Path(__file__).parent / "fixtures" / f"{name}.ptx").read_text()
