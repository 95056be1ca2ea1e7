"""The stand-in driver against NVIDIA's real bindings, as far as those can be examined with no driver."""

import importlib.metadata
import inspect
import json
import os
import subprocess
import sys

import pytest
from helpers import ROOT

from simulated_gpu import driver, driver_types

# In a process of its own, where the stand-in has not taken the bindings' place.
DESCRIBE = r"""
import json, re, sys
from cuda.bindings import driver

def describe(thing):
    if isinstance(thing, type):
        return {name: int(member.value) for name, member in thing.__members__.items()}
    parameters = re.sub(r"\[.*?\]", "", thing.__doc__.splitlines()[0].partition("(")[2].rpartition(")")[0])
    results = thing.__doc__.partition("Returns\n")[2].partition("See Also")[0]
    return [len(parameters.split(",")) if parameters else 0, len(re.findall(r"^ {0,4}\w+ : ", results, re.M))]

assert int(driver.CUstream(2)) == 2 and not driver.CUresult.CUDA_SUCCESS and driver.CUresult(2).name.endswith("MEMORY")
print(json.dumps({name: describe(getattr(driver, name)) for name in sys.argv[1:]}))
"""


needs_bindings = pytest.mark.skipif(
    not list(importlib.metadata.distributions(name="cuda-bindings")), reason="needs cuda-bindings"
)


@needs_bindings
def test_names_argument_counts_results_and_constants():
    functions = {name: thing for name, thing in vars(driver).items() if name.startswith("cu")}
    enumerations = {name: thing for name, thing in vars(driver_types).items() if name.startswith("CU")}
    real = json.loads(subprocess.check_output([sys.executable, "-c", DESCRIBE, *functions, *enumerations]))
    for name, function in functions.items():
        assert [len(inspect.signature(function).parameters), function.results] == real[name], name
    for name, enumeration in enumerations.items():
        assert {member.name: member.value for member in enumeration}.items() <= real[name].items()


@needs_bindings
@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="the stub is a Linux library")
def test_the_runtimes_tests_pass_through_the_real_bindings():
    tests = ["tests/runtime/cuda/test_gpu_runtime.py", "tests/inspection/test_profile.py", "-k", "gpu or cuda"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    command = [sys.executable, "-m", "pytest", "-q", "--real-bindings", *tests]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
