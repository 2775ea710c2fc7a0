"""Classification metrics from logits. Trials, baselines and `dgtune evaluate` share them."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from dgtune.models.results import ClassificationMetrics

CONFIDENCE_BIN_COUNT = 10


def compute_metrics(logits: ArrayLike, labels: ArrayLike, inverse_temperature: float = 1.0) -> ClassificationMetrics:
    """Compute every metric from (count, classes) `logits` and one class index per example.

    A negative label is a class that the model lacks: it counts as an error, and is left out of `cross_entropy`.
    `cross_entropy` uses the raw logits. AUROC, Brier score and ECE use softmax(`inverse_temperature` * logits), and are
    None if a logit is not finite. Balanced accuracy, macro F1 and AUROC are None if `labels` has only one class.
    """
    logits, labels = np.asarray(logits), np.asarray(labels, np.int64)
    predictions = logits.argmax(axis=1)
    is_correct = predictions == labels
    metrics = ClassificationMetrics(int(is_correct.sum()) / len(labels), count=len(labels))
    if (is_known := labels >= 0).any():
        # PyTorch's kernel, so that the value equals that of format-1 records bit for bit.
        known_logits, known_labels = torch.from_numpy(logits[is_known]), torch.from_numpy(labels[is_known])
        metrics.cross_entropy = float(torch.nn.functional.cross_entropy(known_logits, known_labels))
    # Shifted so that negative labels are valid indices.
    offset = min(int(labels.min()), 0)
    bin_count = logits.shape[1] - offset
    label_counts = np.bincount(labels - offset, minlength=bin_count)
    if (is_present := label_counts > 0).sum() > 1:
        correct_counts = np.bincount(labels[is_correct] - offset, minlength=bin_count)
        union_counts = label_counts + np.bincount(predictions - offset, minlength=bin_count)
        metrics.balanced_accuracy = float((correct_counts[is_present] / label_counts[is_present]).mean())
        metrics.macro_f1 = float((2 * correct_counts[union_counts > 0] / union_counts[union_counts > 0]).mean())
    if np.isfinite(logits).all():
        probabilities = compute_probabilities(logits, inverse_temperature)
        metrics.auroc = _compute_auroc(logits, probabilities, labels)
        metrics.brier = _compute_brier_score(probabilities, labels)
        confidence_sums, correct_sums, _ = compute_confidence_bins(probabilities, is_correct)
        metrics.ece = float(np.abs(confidence_sums - correct_sums).sum()) / len(labels)
    return metrics


def compute_probabilities(logits: np.ndarray, inverse_temperature: float) -> np.ndarray:
    """Return float64 probabilities of shape (classes, count). Reductions over a short last axis are slow."""
    values = np.multiply(logits.T, inverse_temperature, dtype=np.float64, order="C")
    values -= values.max(axis=0)
    np.exp(values, out=values)
    values /= values.sum(axis=0)
    return values


def compute_confidence_bins(probabilities: np.ndarray, is_correct: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the sum of confidences, the correct count and the example count of each equal-width confidence bin."""
    confidences = probabilities.max(axis=0)
    bins = np.minimum((confidences * CONFIDENCE_BIN_COUNT).astype(np.int64), CONFIDENCE_BIN_COUNT - 1)
    return tuple(np.bincount(bins, weights, CONFIDENCE_BIN_COUNT) for weights in (confidences, is_correct, None))


def get_one_vs_rest_scores(
    logits: np.ndarray, probabilities: np.ndarray, labels: np.ndarray
) -> list[tuple[int, np.ndarray]]:
    """Return (class, scores) for each class with an ROC curve. Two classes have one curve, that of the second."""
    classes = np.unique(labels).tolist()
    if len(classes) < 2:
        return []
    if len(probabilities) == 2 and classes == [0, 1]:
        # The log-odds have the probabilities' order, and do not saturate to ties.
        return [(1, np.subtract(logits[:, 1], logits[:, 0], dtype=np.float64))]
    return [(label, probabilities[label]) for label in classes if label >= 0]


def _compute_auroc(logits: np.ndarray, probabilities: np.ndarray, labels: np.ndarray) -> float | None:
    areas = []
    for label, scores in get_one_vs_rest_scores(logits, probabilities, labels):
        is_positive = labels == label
        positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
        # The Mann-Whitney statistic, with half a count for a tie.
        twice_u = negatives.searchsorted(positives, "left").sum() + negatives.searchsorted(positives, "right").sum()
        areas.append(int(twice_u) / (2 * len(positives) * len(negatives)))
    return sum(areas) / len(areas) if areas else None


def _compute_brier_score(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The squared error summed over classes. It is halved for two classes, as in scikit-learn."""
    known_rows = np.flatnonzero(labels >= 0)
    true_class_sum = probabilities[labels[known_rows], known_rows].sum()
    score = max(0.0, 1 + float(np.square(probabilities).sum() - 2 * true_class_sum) / len(labels))
    return score / 2 if len(probabilities) == 2 else score
