"""Temperature scaling and the probe statistics."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from torch.nn.functional import cross_entropy

from dgtune.models.calibration import (
    compute_leave_one_out_scores,
    compute_overconfidence,
    compute_probe_statistics,
    fit_inverse_temperature,
)


def sample_shortcut_data(seed, example_count=3000):
    """Sample two domains. Feature 0 matches the label in 75% of both, and feature 1 in 90% and 80%."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(2, (2, example_count), generator=generator)
    match_rates = torch.tensor([[[0.75, 0.9]], [[0.75, 0.8]]])
    is_match = torch.rand(2, example_count, 2, generator=generator) < match_rates
    return (2.0 * labels[..., None] - 1) * (2.0 * is_match - 1), labels


def compute_logits(features, feature_index, accuracy):
    margins = features[..., feature_index] * np.log(accuracy / (1 - accuracy))
    return torch.stack([torch.zeros_like(margins), margins], dim=-1)


def test_the_inverse_temperature_minimizes_the_mean_of_the_domains_losses():
    generator = torch.Generator().manual_seed(0)
    logits = [3 * torch.randn(count, 4, generator=generator) for count in (40, 300)]
    labels = [(part + 4 * torch.randn(part.shape, generator=generator)).argmax(dim=1) for part in logits]

    def compute_loss(scale):
        return sum(cross_entropy(scale * logits[index].double(), labels[index]).item() for index in (0, 1))

    expected = minimize_scalar(compute_loss, bounds=(0, 10)).x
    assert fit_inverse_temperature(logits, labels) == pytest.approx(expected, rel=1e-3)


def test_overconfidence_is_confidence_minus_accuracy():
    logits = torch.tensor([[0.8, 0.2]] * 4).log()
    assert compute_overconfidence(logits, torch.tensor([0, 0, 1, 1])) == pytest.approx((0.3, 1 / 3 / 4))


@pytest.mark.parametrize("width", [3, 30])
def test_leave_one_out_scores_equal_those_of_refitting_without_each_example(width):
    random = np.random.RandomState(0)
    features, labels = random.randn(12, width) + 5, random.randint(3, size=12)
    scores = compute_leave_one_out_scores(torch.tensor(features), torch.tensor(labels), 3)
    design, targets = np.c_[features, np.ones(12)], np.eye(3)[labels]
    penalty = np.diag([*[features.var(axis=0).sum()] * width, 0])
    for index in range(12):
        other_rows, other_targets = np.delete(design, index, axis=0), np.delete(targets, index, axis=0)
        coefficients = np.linalg.solve(other_rows.T @ other_rows + penalty, other_rows.T @ other_targets)
        np.testing.assert_allclose(scores[index], design[index] @ coefficients, atol=1e-8)


def test_the_probe_component_measures_a_shortcut_with_less_noise_than_the_domain_means():
    def get_component_gap(features, logits, labels):
        first, second = compute_probe_statistics(features, logits, labels)
        return second["probe_component"] - first["probe_component"]

    shortcut_gaps, invariant_gaps, direct_gaps = [], [], []
    for seed in range(10):
        features, labels = sample_shortcut_data(seed)
        invariant_logits = compute_logits(features, 0, 0.75)
        shortcut_gaps.append(get_component_gap(features, compute_logits(features, 1, 0.85), labels))
        invariant_gaps.append(get_component_gap(features, invariant_logits, labels))
        first, second = (compute_overconfidence(invariant_logits[index], labels[index])[0] for index in (0, 1))
        direct_gaps.append(second - first)
    assert np.mean(shortcut_gaps) == pytest.approx(0.1, abs=0.02)
    assert np.linalg.norm(invariant_gaps) < np.linalg.norm(direct_gaps) / 4


@pytest.mark.parametrize("case", ["one domain", "not finite", "separable"])
def test_there_are_no_probe_statistics_where_they_are_undefined(case):
    features, labels = sample_shortcut_data(0, 50)
    if case == "one domain":
        features, labels = features[:1], labels[:1]
    else:
        features[..., 0] = torch.nan if case == "not finite" else labels
    assert compute_probe_statistics(features, compute_logits(features, 1, 0.85), labels) == [{}] * len(labels)


def test_constant_features_give_finite_statistics():
    features, labels = sample_shortcut_data(0, 50)
    statistics = compute_probe_statistics(torch.ones_like(features), compute_logits(features, 1, 0.85), labels)
    assert np.isfinite([values["probe_component"] for values in statistics]).all()
