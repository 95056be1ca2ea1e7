import pytest
from random_programs import check


@pytest.mark.parametrize("seed", range(300))
def test_compiled_results_match_the_evaluator(seed):
    check(seed)
