"""The confusion matrix, ROC curve and reliability diagram of one checkpoint, bounded in size."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from dgtune.models.metrics import compute_confidence_bins, compute_probabilities, get_one_vs_rest_scores
from dgtune.models.results import Diagnostics

MAX_CLASSES = 20
MAX_ROC_POINTS = 25
OTHER_CLASS = "(other)"
_DECIMALS = 3
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")
# Denser near 0, where ROC curves are steepest. The point (0, 0) is added to these.
_FALSE_POSITIVE_RATES = np.linspace(0, 1, MAX_ROC_POINTS - 1) ** 2


def compute_diagnostics(
    split: Literal["validation", "test"],
    logits: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    inverse_temperature: float,
) -> Diagnostics | None:
    """Return None if a logit is not finite."""
    if not np.isfinite(logits).all():
        return None
    predictions, probabilities = logits.argmax(axis=1), compute_probabilities(logits, inverse_temperature)
    bins = np.column_stack(compute_confidence_bins(probabilities, predictions == labels)).tolist()
    reliability = [
        (round(confidence_sum / count, _DECIMALS), round(correct_count / count, _DECIMALS), int(count))
        for confidence_sum, correct_count, count in bins
        if count
    ]
    names, confusion = _compute_confusion(predictions, labels, classes)
    return Diagnostics(split, names, confusion, _compute_roc(logits, probabilities, labels), reliability)


def _compute_confusion(
    predictions: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> tuple[list[str], list[list[int]]]:
    """Keep the `MAX_CLASSES` most frequent classes. The rest, and negative labels, are merged into `OTHER_CLASS`."""
    label_counts = np.bincount(labels[labels >= 0], minlength=len(classes))
    kept_labels = np.sort(np.argsort(-label_counts, kind="stable")[:MAX_CLASSES])
    names = [classes[label] for label in kept_labels.tolist()]
    # The additional last element is for the label -1.
    index_map = np.full(len(classes) + 1, len(names))
    index_map[kept_labels] = np.arange(len(names))
    if len(names) < len(classes) or labels.min() < 0:
        names.append(OTHER_CLASS)
    cells = index_map[np.maximum(labels, -1)] * len(names) + index_map[predictions]
    return names, np.bincount(cells, minlength=len(names) ** 2).reshape(len(names), -1).tolist()


def _compute_roc(logits: np.ndarray, probabilities: np.ndarray, labels: np.ndarray) -> list[tuple[float, float]]:
    curves = [
        _interpolate_roc(scores, labels == label)
        for label, scores in get_one_vs_rest_scores(logits, probabilities, labels)
    ]
    if not curves:
        return []
    points = np.column_stack([_FALSE_POSITIVE_RATES, np.mean(curves, axis=0)]).round(_DECIMALS).tolist()
    return list(dict.fromkeys([(0.0, 0.0), *map(tuple, points)]))


def _interpolate_roc(scores: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """Return the true positive rate at each of `_FALSE_POSITIVE_RATES`. Tied scores give a diagonal segment."""
    # Negated, so that ascending order starts with the highest score.
    positives, negatives = np.sort(-scores[is_positive]), np.sort(-scores[~is_positive])
    false_positive_counts = _FALSE_POSITIVE_RATES * len(negatives)
    thresholds = negatives[np.minimum(false_positive_counts.astype(np.int64), len(negatives) - 1)]
    negative_start, negative_end = (negatives.searchsorted(thresholds, side) for side in _SIDES)
    positive_start, positive_end = (positives.searchsorted(thresholds, side) for side in _SIDES)
    fractions = (false_positive_counts - negative_start) / (negative_end - negative_start)
    rates = (positive_start + fractions * (positive_end - positive_start)) / len(positives)
    rates[-1] = 1.0
    return rates
