"""The `invariance` rule."""

import math
from collections.abc import Sequence
from functools import cache

from dgtune.models.results import DomainMetrics, ValidationMetrics
from dgtune.rules.base import Rule
from dgtune.utils.statistics import get_t_critical_value

# A between-domain standard deviation of this many standard errors is shrunk by half.
HALF_SHRINKAGE_STANDARD_ERRORS = 4.0
# The penalty cancels at most this fraction of a model's gain over a constant model. A model with less than a quarter of
# another's gain is therefore never preferred to it.
MAX_PENALTY_FRACTION = 0.75
# The loss is a weighted mean of the error rate and the calibrated cross-entropy.
ERROR_RATE_WEIGHT = 2 / 3
# `exp` of a larger cross-entropy exceeds any class count.
_MAX_CROSS_ENTROPY = 20.0


class Invariance(Rule):
    """The validation loss plus a bounded penalty on how much overconfidence varies between the seen domains."""

    sees_averages = True

    def get_missing_metric(self, checkpoint: ValidationMetrics) -> str | None:
        domains = checkpoint.domains.values()
        if any(domain.overconfidence is None for domain in domains) or not domains:
            return "calibration by domain"
        return "second seen domain with validation examples" if len(domains) < 2 else None

    def score(self, checkpoint: ValidationMetrics) -> float:
        domains = list(checkpoint.domains.values())
        total_weight = sum(domain.weight for domain in domains)
        weights = [domain.weight / total_weight for domain in domains]
        cross_entropy = math.sumprod(weights, [domain.calibrated_cross_entropy or 0.0 for domain in domains])
        loss = _compute_loss(checkpoint.accuracy, cross_entropy)
        gain = _compute_constant_model_loss(checkpoint, cross_entropy) - loss
        half_width = _get_prediction_interval_factor(len(domains)) * _estimate_overconfidence_spread(domains, weights)
        return loss + min(half_width, MAX_PENALTY_FRACTION * max(gain, 0.0))


def _compute_loss(accuracy: float, cross_entropy: float) -> float:
    return ERROR_RATE_WEIGHT * (1 - accuracy) + (1 - ERROR_RATE_WEIGHT) * cross_entropy


def _compute_constant_model_loss(checkpoint: ValidationMetrics, cross_entropy: float) -> float:
    if checkpoint.majority_accuracy is not None and checkpoint.prior_cross_entropy is not None:
        return _compute_loss(checkpoint.majority_accuracy, checkpoint.prior_cross_entropy)
    # Format 1 records no class frequencies. A calibrated cross-entropy is at most the logarithm of the class count, so
    # this assumes the fewest classes that are consistent with `cross_entropy`.
    class_count = max(2, math.ceil(math.exp(min(_MAX_CROSS_ENTROPY, cross_entropy))))
    minority_fraction, balanced_error_rate = 1 - 1 / class_count, 1 - (checkpoint.balanced_accuracy or 1.0)
    if 0 < 1 - checkpoint.accuracy < balanced_error_rate:
        # Exact for balanced classes, and for a model that makes no error on the majority class.
        minority_fraction *= (1 - checkpoint.accuracy) / balanced_error_rate
    log_frequencies = math.log(1 - minority_fraction), math.log(minority_fraction / (class_count - 1))
    return _compute_loss(
        1 - minority_fraction, -math.sumprod((1 - minority_fraction, minority_fraction), log_frequencies)
    )


def _estimate_overconfidence_spread(domains: Sequence[DomainMetrics], weights: Sequence[float]) -> float:
    """Estimate the between-domain standard deviation of overconfidence, without the part due to sampling noise.

    The probe component and the residual are shrunk separately. Without probe statistics, everything is residual.
    """
    components, component_variances, residuals, residual_variances = [], [], [], []
    for domain in domains:
        statistics = domain.statistics
        components.append(statistics.get("probe_component", 0.0))
        component_variances.append(statistics.get("probe_component_variance", 0.0))
        residuals.append((domain.overconfidence or 0.0) - components[-1])
        residual_variances.append(statistics.get("residual_variance", domain.overconfidence_variance or 0.0))
    component_factor = _compute_shrinkage_factor(components, component_variances, weights)
    residual_factor = _compute_shrinkage_factor(residuals, residual_variances, weights)
    estimates = [
        component_factor * component + residual_factor * residual
        for component, residual in zip(components, residuals, strict=True)
    ]
    return math.sqrt(_compute_variance(estimates, weights))


def _compute_shrinkage_factor(
    values: Sequence[float], sampling_variances: Sequence[float], weights: Sequence[float]
) -> float:
    variance = _compute_variance(values, weights)
    noise_variance = HALF_SHRINKAGE_STANDARD_ERRORS**2 * math.sumprod(weights, sampling_variances)
    return variance / (variance + noise_variance) if variance else 0.0


def _compute_variance(values: Sequence[float], weights: Sequence[float]) -> float:
    """Compute the sample variance of `values`, with `weights` that sum to 1."""
    mean = math.sumprod(weights, values)
    return math.sumprod(weights, [(value - mean) ** 2 for value in values]) * len(values) / (len(values) - 1)


@cache
def _get_prediction_interval_factor(domain_count: int) -> float:
    """Return the half-width of the 95% prediction interval for one more domain, in standard deviations."""
    return get_t_critical_value(domain_count) * math.sqrt(1 + 1 / domain_count)
