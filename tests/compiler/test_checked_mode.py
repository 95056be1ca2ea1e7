import sys

import pytest
from helpers import ROOT, python

LONG_LOADS = "load = Pointer.load; Pointer.load = lambda self, lanes=1, mask=None: load(self, lanes)"
LONG_STORES = "store = Pointer.store; Pointer.store = lambda self, value, mask=None: store(self, value)"
DOUBLED = "(nb.tensor(np.ones(2007, np.float32)) * 2).numpy().sum()"  # LLVM can shorten a load for a tail of one
THROUGH_A_TEMPORARY = "nb.jit(lambda x: (x.exp()[:, None] * x.exp()).mean())(np.zeros(2001)).item()"


@pytest.mark.skipif(sys.platform != "linux", reason="expects Linux's signal")
@pytest.mark.parametrize(
    ("fault", "program", "outcome"),
    [
        ("pass", f"{DOUBLED}, {THROUGH_A_TEMPORARY}", "4014.0 1.0"),
        ("Scope.store = lambda *_: None", DOUBLED, "nan"),
        (LONG_LOADS, DOUBLED, "Segmentation"),
        (LONG_STORES, DOUBLED, "Segmentation"),
        (LONG_STORES, THROUGH_A_TEMPORARY, "Segmentation"),
    ],
    ids=["none", "no store", "long loads", "long stores", "long stores to a temporary"],
)
def test_checked_memory_shows_planted_faults(tmp_path, fault, program, outcome):
    source = f"""
    import faulthandler, resource, sys
    sys.path.insert(0, {str(ROOT / "tests")!r})
    from checked_mode import checked_memory
    from nabla_lite.compiler.llvm.memory import Pointer
    from nabla_lite.compiler.llvm.scope import Scope
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    {fault}
    with checked_memory(apart=True):
        print({program})
    """
    try:
        printed = python(source, NABLA_LITE_CACHE_DIR=tmp_path)
    except AssertionError as error:
        printed = str(error)
    assert outcome in printed
