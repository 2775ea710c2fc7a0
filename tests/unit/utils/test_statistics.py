import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dgtune.utils.statistics import compute_rank_correlation


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=3, max_size=12))
def test_rank_correlation_agrees_with_scipy(pairs):
    first, second = zip(*pairs, strict=True)
    is_constant = len(set(first)) == 1 or len(set(second)) == 1
    expected = None if is_constant else pytest.approx(stats.spearmanr(first, second)[0])
    assert compute_rank_correlation(first, second) == expected
