"""Comparing a selection's validation accuracy with that of a constant model."""

from dgtune.models.results import ValidationMetrics

# For records without `majority_accuracy` (format 1 and DomainBed): the benchmarks whose classes are balanced.
_CHANCE_ACCURACIES = {"ColoredDigits": 0.5, "ColoredMNIST": 0.5, "RotatedMNIST": 0.1}
# A model is near-constant if its gain over the majority class is below either of these.
MIN_GAIN = 0.02
MIN_FRACTION_OF_BEST_GAIN = 0.3
# A constant model's balanced accuracy is at most 0.5. This exempts useful models on imbalanced classes.
MIN_BALANCED_ACCURACY = 0.6


def get_majority_accuracy(dataset: str, validation: ValidationMetrics) -> float | None:
    recorded = validation.majority_accuracy
    return _CHANCE_ACCURACIES.get(dataset) if recorded is None else recorded


def is_near_constant(validation: ValidationMetrics, majority_accuracy: float | None, best_accuracy: float) -> bool:
    """`best_accuracy` is the highest validation accuracy of any checkpoint in the cell."""
    if majority_accuracy is None or (validation.balanced_accuracy or 0.0) >= MIN_BALANCED_ACCURACY:
        return False
    threshold = max(MIN_GAIN, MIN_FRACTION_OF_BEST_GAIN * (best_accuracy - majority_accuracy))
    return validation.accuracy - majority_accuracy < threshold
