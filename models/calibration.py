"""Temperature scaling over all seen domains, and each domain's overconfidence at that temperature."""

from collections.abc import Sequence

import torch
from torch import Tensor

_MAX_NEWTON_STEPS = 30
# Without a bound, perfectly separated validation data would make the inverse temperature diverge.
_MAX_INVERSE_TEMPERATURE = 100.0


def fit_inverse_temperature(logits: Sequence[Tensor], labels: Sequence[Tensor]) -> float:
    """Fit the non-negative logit scale that minimizes the mean over domains of the cross-entropy."""
    weights = torch.cat([part.new_full((len(part),), 1 / len(part)) for part in logits])
    pooled_logits = torch.cat(list(logits))
    margins = pooled_logits - pooled_logits.gather(1, torch.cat(list(labels))[:, None])
    # The class axis comes first, because softmax over a short last axis is slow on a CPU.
    margins = margins.T.contiguous()
    low, high, scale = 0.0, _MAX_INVERSE_TEMPERATURE, 1.0
    for _ in range(_MAX_NEWTON_STEPS):
        weighted_margins = (scale * margins).softmax(dim=0).mul_(margins)
        mean_margins = weighted_margins.sum(dim=0)
        slope = float(mean_margins @ weights)
        curvature = float((weighted_margins.mul_(margins).sum(dim=0) - mean_margins.square()) @ weights)
        low, high = (low, scale) if slope > 0 else (scale, high)
        proposal = scale - slope / max(curvature, 1e-30)
        if abs(proposal - scale) < 1e-4 * scale:
            break
        scale = proposal if low < proposal < high else (low + high) / 2
    return scale


def compute_overconfidence(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """Compute the mean of confidence minus correctness, and the sampling variance of that mean."""
    errors, _ = _compute_confidence_errors(logits, labels)
    return float(errors.mean()), float(errors.var()) / len(errors) if len(errors) > 1 else 1.0


def compute_probe_statistics(
    features: Sequence[Tensor], calibrated_logits: Sequence[Tensor], labels: Sequence[Tensor]
) -> list[dict[str, float]]:
    """Compute the part of each domain's overconfidence that a linear probe on `features` explains.

    The probe is fitted without an invariance penalty, so it uses any shortcut that the features contain. A model that
    uses the shortcut too is overconfident on the examples that the probe misclassifies. That dependence is estimated
    from all domains pooled, so it is far less noisy than the difference between two domains' means.

    Args:
        features: One (examples, width) tensor per seen domain, on any device.
        calibrated_logits: One (examples, classes) CPU tensor per seen domain, scaled by the inverse temperature.
        labels: One CPU tensor of class indices per seen domain.

    Returns:
        Each domain's `DomainMetrics.statistics`: `probe_component`, its sampling variance `probe_component_variance`,
        and `residual_variance`, the sampling variance of the overconfidence minus that component. They are empty if
        there is one domain, a value is not finite, or the probe's predictions are all correct or all incorrect.
    """
    no_statistics: list[dict[str, float]] = [{} for _ in labels]
    if len(labels) < 2:
        return no_statistics
    example_counts, pooled_labels = [len(part) for part in labels], torch.cat(list(labels))
    scores = compute_leave_one_out_scores(torch.cat(list(features)), pooled_labels, calibrated_logits[0].shape[1])
    probe_logits = scores * fit_inverse_temperature(scores.split(example_counts), labels)
    probe_errors, is_probe_correct = _compute_confidence_errors(probe_logits, pooled_labels)
    errors, _ = _compute_confidence_errors(torch.cat(list(calibrated_logits)), pooled_labels)
    # An instrumental-variable slope. Least squares would also fit the correlation between the two confidences.
    instrument = is_probe_correct - is_probe_correct.mean()
    components = probe_errors * (errors @ instrument) / (probe_errors @ instrument)
    if not components.isfinite().all():
        return no_statistics
    # Pooled variances, because a domain with few examples can have a sample variance of 0.
    component_variance, residual_variance = float(components.var()), float((errors - components).var())
    return [
        {
            "probe_component": float(part.mean()),
            "probe_component_variance": component_variance / len(part),
            "residual_variance": residual_variance / len(part),
        }
        for part in components.split(example_counts)
    ]


def compute_leave_one_out_scores(features: Tensor, labels: Tensor, class_count: int) -> Tensor:
    """Compute each example's class scores under a ridge regression on the other examples' one-hot labels.

    The ridge penalty is the total variance of the features, so the scores do not depend on the features' scale.
    """
    example_count = len(features)
    design = features - features.mean(dim=0)
    if design.shape[1] > example_count:
        # An orthogonal change of basis leaves the regression unchanged and bounds the width by `example_count`.
        design = torch.linalg.qr(design.T, mode="r").R.T
    gram = (design.T @ design).double()
    gram.diagonal().add_(gram.trace() / example_count + 1e-30)
    solution = design @ torch.linalg.inv_ex(gram).inverse.to(design.dtype)
    targets = torch.nn.functional.one_hot(labels, class_count).to(design)
    fitted = design @ (solution.T @ targets) + targets.mean(dim=0)
    leverages = torch.linalg.vecdot(design, solution)[:, None] + 1 / example_count
    return ((fitted - leverages * targets) / (1 - leverages)).cpu()


def _compute_confidence_errors(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Compute each example's confidence minus correctness, and its correctness as 0 or 1."""
    confidences, predictions = logits.softmax(dim=1).max(dim=1)
    correctness = (predictions == labels).to(confidences.dtype)
    return confidences - correctness, correctness
