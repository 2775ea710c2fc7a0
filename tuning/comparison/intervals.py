"""95% confidence intervals for a metric on one site."""

import math
from statistics import NormalDist

from dgtune.models.results import ClassificationMetrics
from dgtune.utils.statistics import CONFIDENCE_LEVEL

Interval = tuple[float, float]

_Z = NormalDist().inv_cdf((1 + CONFIDENCE_LEVEL) / 2)


def compute_accuracy_interval(metrics: ClassificationMetrics) -> Interval | None:
    return compute_wilson_interval(metrics.accuracy, (metrics.count or 0) / metrics.design_effect)


def compute_wilson_interval(accuracy: float, count: float) -> Interval | None:
    """Wilson's score interval for a proportion of `count` independent examples, or None if that is 0."""
    if not count:
        return None
    center = accuracy + _Z**2 / (2 * count)
    half_width = _Z * math.sqrt(accuracy * (1 - accuracy) / count + _Z**2 / (4 * count**2))
    scale = 1 + _Z**2 / count
    return max(0.0, (center - half_width) / scale), min(1.0, (center + half_width) / scale)


def compute_auroc_interval(auroc: float | None, positive_count: float, negative_count: float) -> Interval | None:
    """Hanley and McNeil's interval for a two-class AUROC.

    None if a class has fewer than two examples, or if `auroc` is 0 or 1, where the variance estimate is zero.
    """
    if auroc is None or not 0 < auroc < 1 or min(positive_count, negative_count) < 2:
        return None
    variance = (
        auroc * (1 - auroc)
        + (positive_count - 1) * (auroc / (2 - auroc) - auroc**2)
        + (negative_count - 1) * (2 * auroc**2 / (1 + auroc) - auroc**2)
    ) / (positive_count * negative_count)
    half_width = _Z * math.sqrt(variance)
    return max(0.0, auroc - half_width), min(1.0, auroc + half_width)
