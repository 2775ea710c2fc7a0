"""The regularized temperature that is recorded with a checkpoint and applied by its export."""

import numpy as np

from dgtune.models.metrics import compute_probabilities

MAX_INVERSE_TEMPERATURE = 100.0
# Scaling stops at this root mean square of the centered logits, so that predictions keep their order after rounding.
MIN_LOGIT_SPREAD = 0.05
_MAX_NEWTON_STEPS = 30


def fit_regularized_inverse_temperature(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Fit the logit scale that minimizes the cross-entropy, with one of `weights` per example.

    Following Platt (1999), the targets are smoothed: with n examples, the true class has probability (n + 1)/(n + 2).
    The fit is therefore finite on separable data. It is 1 if `logits` are constant or not finite.
    """
    example_count, class_count = logits.shape
    if not np.isfinite(logits).all():
        return 1.0
    centered = logits.T.astype(np.float64, order="C")
    centered -= centered.mean(axis=0)
    if not (spread := float(np.sqrt(np.square(centered).mean()))):
        return 1.0
    weights = weights / weights.sum()
    # The other classes' centered logits sum to minus that of the true class.
    target_factor = 1 - class_count / ((class_count - 1) * (example_count + 2))
    target_mean = target_factor * float(centered[labels, np.arange(example_count)] @ weights)
    low, high, scale = min(1.0, MIN_LOGIT_SPREAD / spread), MAX_INVERSE_TEMPERATURE, 1.0
    for _ in range(_MAX_NEWTON_STEPS):
        weighted_logits = compute_probabilities(centered.T, scale) * centered
        means = weighted_logits.sum(axis=0)
        slope = float(means @ weights) - target_mean
        curvature = float(((weighted_logits * centered).sum(axis=0) - means**2) @ weights)
        low, high = (low, scale) if slope > 0 else (scale, high)
        proposal = scale - slope / max(curvature, 1e-30)
        if min(abs(proposal - scale), high - low) < 1e-3 * scale:
            break
        scale = proposal if low < proposal < high else (low * high) ** 0.5
    return scale
