"""A later process finds whole programs on disk. These run with the verifier off, which would build them again."""

import pytest
from helpers import python

NO_PASSES = """
from nabla_lite.runtime import program_cache
program_cache.build_program = None
"""
WORK = """
class Scaled(nb.Op):
    def compute(self, x):
        return x * {factor}
@nb.jit(dynamic=True)
def f(x, i):
    return nb.scan(lambda total, row: (total + Scaled()(row)[i], None), 0.0, x)[0]
print([f(nb.tensor(np.ones((n, 3), "f"), device="{device}"), np.array(1)).item() for n in (2, 5, 9)])
try:
    f(nb.tensor(np.ones((4, 3), "f"), device="{device}"), np.array(3)).item()
except IndexError as error:
    print(error.__notes__[0].split(":")[-1])
"""


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_later_process_runs_no_pass_and_has_its_own_functions_and_lines(tmp_path, device):
    settings = {"NABLA_LITE_CACHE_DIR": tmp_path, "NABLA_LITE_VERIFY": 0}
    start = "import simulated_gpu; simulated_gpu.install()" * (device == "cuda")
    assert python(start + WORK.format(factor=2, device=device), **settings) == "[4.0, 10.0, 18.0]\n9."
    assert python(start + NO_PASSES + WORK.format(factor=3, device=device), **settings) == "[6.0, 15.0, 27.0]\n12."


def test_a_program_whose_kernels_are_gone_is_built_again(tmp_path):
    source = "print(nb.jit(lambda x: nb.sort(x * 2)[-1])(np.arange(5)).item(), nb.stats().compiled)"
    first = python(source, NABLA_LITE_CACHE_DIR=tmp_path, NABLA_LITE_VERIFY=0)
    for entry in tmp_path.iterdir():
        if b"ELF" in entry.read_bytes():
            entry.unlink()
    assert python(source, NABLA_LITE_CACHE_DIR=tmp_path, NABLA_LITE_VERIFY=0) == first != "8 0"


def test_programs_that_differ_in_little_are_kept_apart(tmp_path):
    source = """
    x, y = np.arange(4.0).reshape(2, 2), np.ones((2, 2))
    state = nb.tensor(x)
    functions = [
        lambda x, y: x - y, lambda x, y: y - x, lambda x, y: x * 0.0 - y, lambda x, y: (x - y, x)[1],
        lambda x, y: x.sum(0), lambda x, y: x.sum(1), lambda x, y: state + y, lambda x, y: state.add_(y),
        lambda x, y: nb.cond(x[0, 0] > 0, nb.abs, nb.negative, y),
        lambda x, y: nb.cond(x[0, 0] > 0, nb.negative, nb.abs, y),
    ]
    print([nb.jit(f)(x, y).tolist() for f in functions])
    """
    expected = python(source, NABLA_LITE_BACKEND="numpy")
    assert [python(source, NABLA_LITE_CACHE_DIR=tmp_path, NABLA_LITE_VERIFY=0) for _ in "12"] == [expected] * 2


def test_a_thread_can_compile_after_the_main_one_has_ended(tmp_path):
    source = """
    import threading
    def work():
        threading.main_thread().join()
        print(nb.sort(nb.cumsum(nb.ones(3)) * 2).tolist())
    threading.Thread(target=work).start()
    """
    assert python(source, NABLA_LITE_CACHE_DIR=tmp_path) == "[2.0, 4.0, 6.0]"
