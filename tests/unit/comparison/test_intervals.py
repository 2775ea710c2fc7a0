import numpy as np
import pytest
from scipy import stats

from dgtune.comparison.intervals import compute_auroc_interval, compute_wilson_interval


@pytest.mark.parametrize(("correct_count", "count"), [(0, 5), (5, 5), (1, 3), (81, 263)])
def test_wilson_interval_agrees_with_scipy(correct_count, count):
    expected = stats.binomtest(correct_count, count).proportion_ci(method="wilson")
    assert compute_wilson_interval(correct_count / count, count) == pytest.approx(tuple(expected), abs=1e-12)


def test_auroc_interval_covers_the_true_value():
    generator, true_auroc = np.random.default_rng(0), stats.norm.cdf(1 / np.sqrt(2))
    positives, negatives = generator.normal(1, 1, (500, 40, 1)), generator.normal(0, 1, (500, 1, 60))
    intervals = [compute_auroc_interval(auroc, 40, 60) for auroc in (positives > negatives).mean(axis=(1, 2))]
    assert np.mean([low <= true_auroc <= high for low, high in intervals]) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("arguments", [(None, 10, 10), (1.0, 10, 10), (0.7, 1, 10)])
def test_auroc_interval_is_undefined_without_a_variance_estimate(arguments):
    assert compute_auroc_interval(*arguments) is None
