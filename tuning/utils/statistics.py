"""Summary statistics for rules and comparisons."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

CONFIDENCE_LEVEL = 0.95


def compute_mean(values: Sequence[float]) -> float | None:
    return math.fsum(values) / len(values) if values else None


def compute_standard_error(values: Sequence[float]) -> float | None:
    """The sample standard deviation divided by √n, or None for fewer than two values."""
    return float(np.std(values, ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else None


def get_t_critical_value(count: int) -> float:
    """The half-width of Student's 95% interval from `count` values, in standard errors."""
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, (1 + CONFIDENCE_LEVEL) / 2))


def compute_confidence_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% interval for the mean, or None for fewer than two values."""
    mean, error = compute_mean(values), compute_standard_error(values)
    if mean is None or error is None:
        return None
    half_width = get_t_critical_value(len(values)) * error
    return mean - half_width, mean + half_width


def compute_rank_correlation(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Spearman's coefficient, or None for fewer than three pairs or a constant input."""
    # The standard library's version avoids the import of scipy.stats, which would double the time of `compare`.
    if len(first) < 3 or len(set(first)) == 1 or len(set(second)) == 1:
        return None
    return statistics.correlation(first, second, method="ranked")
