"""Converts any model's logits on a split to an `Evaluation`. Trials and baselines share it."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgtune.models.calibration import compute_overconfidence, compute_probe_statistics, fit_inverse_temperature
from dgtune.models.diagnostics import compute_diagnostics
from dgtune.models.labeled_split import LabeledSplit
from dgtune.models.metrics import compute_metrics
from dgtune.models.results import (
    ClassificationMetrics,
    DomainMetrics,
    Evaluation,
    TestMetrics,
    ValidationMetrics,
    compute_weighted_mean,
)
from dgtune.models.temperature import fit_regularized_inverse_temperature

# Maps row indices of one domain to a CPU tensor of logits.
type LogitFunction = Callable[[np.ndarray], Tensor]


def get_validation_indices(split: LabeledSplit) -> list[np.ndarray]:
    """Return the validation rows of each domain of `split.validation_weights`."""
    return [split.seen[domain].validation_indices for domain in split.validation_weights]


def compute_example_weights(split: LabeledSplit) -> np.ndarray:
    """Return a weight for each row of `get_validation_indices`, such that a domain's rows sum to its weight."""
    counts = np.array(list(map(len, get_validation_indices(split))))
    return np.repeat(np.array(list(split.validation_weights.values())) / counts, counts)


def score_model(
    split: LabeledSplit,
    validation_logits: Sequence[Tensor],
    compute_test_logits: LogitFunction,
    validation_features: Sequence[Tensor] | None = None,
    calibrate: bool = True,
) -> Evaluation:
    """Score a model. The sequences follow `get_validation_indices`. The caller sets `step`, `mmd` and `variant`."""
    labels = [split.labels[indices] for indices in get_validation_indices(split)]
    pooled_logits, pooled_labels = torch.cat(list(validation_logits)).numpy(), np.concatenate(labels)
    example_weights = compute_example_weights(split)
    inverse_temperature = (
        fit_regularized_inverse_temperature(pooled_logits, pooled_labels, example_weights) if calibrate else 1.0
    )
    validation = _score_validation(split, validation_logits, labels, validation_features, inverse_temperature)
    if not split.test:
        diagnostics = compute_diagnostics(
            "validation", pooled_logits, pooled_labels, split.classes, inverse_temperature
        )
        return Evaluation(validation, None, diagnostics)
    return _score_test_domains(split, compute_test_logits, validation, inverse_temperature)


def _score_validation(
    split: LabeledSplit,
    logits: Sequence[Tensor],
    labels: Sequence[np.ndarray],
    features: Sequence[Tensor] | None,
    inverse_temperature: float,
) -> ValidationMetrics:
    label_tensors = [torch.from_numpy(part) for part in labels]
    # The `invariance` rule is defined on the unregularized fit.
    logit_scale = fit_inverse_temperature(logits, label_tensors)
    calibrated_logits = [logit_scale * part for part in logits]
    statistics = None if features is None else compute_probe_statistics(features, calibrated_logits, label_tensors)
    domains = {}
    for index, (domain, weight) in enumerate(split.validation_weights.items()):
        metrics = _convert_metrics(compute_metrics(logits[index], labels[index], inverse_temperature), DomainMetrics)
        calibrated = calibrated_logits[index], label_tensors[index]
        metrics.calibrated_cross_entropy = float(cross_entropy(*calibrated))
        metrics.overconfidence, metrics.overconfidence_variance = compute_overconfidence(*calibrated)
        metrics.weight, metrics.statistics = weight, statistics[index] if statistics else {}
        metrics.design_effect = split.design_effects.get(domain, 1.0)
        domains[domain] = metrics
    validation = ValidationMetrics.from_domains(0, domains, None)
    validation.inverse_temperature = inverse_temperature
    weighted_labels = list(zip(labels, split.validation_weights.values(), strict=True))
    majority_label = split.prior_logits.argmax()
    validation.majority_accuracy = compute_weighted_mean(
        (int((part == majority_label).sum()) / len(part), weight) for part, weight in weighted_labels
    )
    validation.prior_cross_entropy = compute_weighted_mean(
        (-float(split.prior_logits[part].mean()), weight) for part, weight in weighted_labels
    )
    return validation


def _score_test_domains(
    split: LabeledSplit, compute_logits: LogitFunction, validation: ValidationMetrics, inverse_temperature: float
) -> Evaluation:
    def score(logits: np.ndarray, labels: np.ndarray) -> ClassificationMetrics:
        metrics = compute_metrics(logits, labels, inverse_temperature)
        if not math.isfinite(metrics.cross_entropy or 0.0):
            metrics.cross_entropy = None
        return metrics

    logits = [compute_logits(rows.train_indices).numpy() for rows in split.test.values()]
    labels = [split.labels[rows.train_indices] for rows in split.test.values()]
    pooled_logits, pooled_labels = np.concatenate(logits), np.concatenate(labels)
    test = _convert_metrics(score(pooled_logits, pooled_labels), TestMetrics)
    test.excluded_count = split.excluded_count
    if len(split.test) > 1:
        test.domains = dict(zip(split.test, map(score, logits, labels), strict=True))
    for domain in split.test:
        test.domains.get(domain, test).design_effect = split.design_effects.get(domain, 1.0)
    if oracle_indices := [rows.validation_indices for rows in split.test.values() if len(rows.validation_indices)]:
        predictions = np.concatenate([compute_logits(indices).argmax(dim=1).numpy() for indices in oracle_indices])
        test.oracle_accuracy = float(np.mean(predictions == split.labels[np.concatenate(oracle_indices)]))
    diagnostics = compute_diagnostics("test", pooled_logits, pooled_labels, split.classes, inverse_temperature)
    return Evaluation(validation, test, diagnostics)


def _convert_metrics[T: ClassificationMetrics](metrics: ClassificationMetrics, subclass: type[T]) -> T:
    return subclass(*(getattr(metrics, name) for name in ClassificationMetrics.__match_args__))
