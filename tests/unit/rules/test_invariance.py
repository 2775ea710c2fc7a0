"""The `invariance` rule."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgtune.models.results import DomainMetrics, ValidationMetrics
from dgtune.rules import Invariance, TrialCurve

RULE = Invariance()
EXAMPLE_VARIANCE = 0.15


def create_checkpoint(accuracy, cross_entropy, overconfidences, example_count=math.inf, class_count=2, step=1):
    """With `class_count=None`, the checkpoint lacks a constant model's scores, as in format 1."""
    domains = {
        f"d{index}": DomainMetrics(
            accuracy,
            cross_entropy,
            calibrated_cross_entropy=cross_entropy,
            overconfidence=overconfidence,
            overconfidence_variance=EXAMPLE_VARIANCE / example_count,
        )
        for index, overconfidence in enumerate(overconfidences)
    }
    checkpoint = ValidationMetrics.from_domains(step, domains, 0.3)
    if class_count:
        checkpoint.majority_accuracy, checkpoint.prior_cross_entropy = 1 / class_count, math.log(class_count)
    return checkpoint


def select_step(*checkpoints):
    return RULE.find_best(TrialCurve(0, checkpoints)).step


@pytest.mark.parametrize(("domain_count", "t_value"), [(2, 12.706), (3, 4.303), (10, 2.262)])
def test_the_penalty_is_the_shrunk_half_width_of_a_prediction_interval(domain_count, t_value):
    overconfidences = np.linspace(-0.02, 0.02, domain_count)
    spread = overconfidences.std(ddof=1)
    half_width = t_value * math.sqrt(1 + 1 / domain_count) * spread
    for example_count, shrinkage_factor in ((math.inf, 1), (EXAMPLE_VARIANCE / (spread / 4) ** 2, 0.5)):
        checkpoint = create_checkpoint(0.85, 0.45, overconfidences.tolist(), example_count, class_count=10)
        assert RULE.score(checkpoint) == pytest.approx(0.25 + shrinkage_factor * half_width, rel=1e-3)
    assert RULE.score(create_checkpoint(0.85, 0.45, [0.02] * domain_count)) == pytest.approx(0.25)


@pytest.mark.parametrize("domain_count", [2, 10])
@pytest.mark.parametrize(("example_count", "expected_step"), [(100_000, 2), (3, 1)])
def test_a_spread_counts_only_if_it_exceeds_sampling_noise(domain_count, example_count, expected_step):
    shortcut = create_checkpoint(0.85, 0.42, [0.1, -0.1] * (domain_count // 2), example_count)
    invariant = create_checkpoint(0.7, 0.58, [0.0] * domain_count, example_count, step=2)
    invariant.variant = "averaged"
    assert select_step(shortcut, invariant) == expected_step


@pytest.mark.parametrize("class_count", [2, None], ids=["format-2", "format-1"])
@pytest.mark.parametrize(("accuracy", "cross_entropy"), [(0.6, 0.67), (0.5, math.log(2)), (0.49, 0.6932)])
def test_a_shortcut_model_is_preferred_to_a_nearly_constant_one(class_count, accuracy, cross_entropy):
    constant = create_checkpoint(accuracy, cross_entropy, [0.0, 0.0], class_count=class_count)
    shortcut = create_checkpoint(0.85, 0.42, [-0.05, 0.05], class_count=class_count, step=2)
    assert select_step(constant, shortcut) == 2


def test_the_probe_component_reveals_a_spread_that_is_within_sampling_noise():
    def score_with_component(component):
        checkpoint = create_checkpoint(0.8, 0.5, [0.0, 0.0], 4000)
        for sign, domain in zip((-1, 1), checkpoint.domains.values(), strict=True):
            domain.statistics = {
                "probe_component": sign * component,
                "probe_component_variance": (component / 10) ** 2,
                "residual_variance": EXAMPLE_VARIANCE / 4000,
            }
        return RULE.score(checkpoint)

    assert score_with_component(0.0) == pytest.approx(0.3)
    assert score_with_component(0.005) > 0.38


def test_a_domain_with_a_small_weight_has_little_effect():
    checkpoint = create_checkpoint(0.8, 0.5, [0.0, 0.0, 0.9])
    outlier = checkpoint.domains["d2"]
    outlier.calibrated_cross_entropy, outlier.weight = 3.0, 1e-8
    assert RULE.score(checkpoint) == pytest.approx(0.3, abs=1e-3)


@settings(max_examples=50)
@given(st.floats(0, 1), st.floats(0, 5), st.lists(st.floats(-1, 1), min_size=2, max_size=40), st.integers(2, 100))
def test_a_quarter_of_the_gain_over_a_constant_model_is_retained(accuracy, cross_entropy, overconfidences, class_count):
    loss = (2 * (1 - accuracy) + cross_entropy) / 3
    gain = (2 * (1 - 1 / class_count) + math.log(class_count)) / 3 - loss
    score = RULE.score(create_checkpoint(accuracy, cross_entropy, overconfidences, 100, class_count))
    assert loss - 1e-9 <= score <= loss + 0.75 * max(gain, 0) + 1e-9


@pytest.mark.parametrize("class_count", [2, None], ids=["format-2", "format-1"])
def test_checkpoints_without_two_calibrated_domains_or_finite_values_are_not_selected(class_count):
    checkpoints = [create_checkpoint(0.8, 0.5, values, 100, class_count) for values in ([0.0], [None, None], [0, 0])]
    checkpoints[-1].domains["d0"].calibrated_cross_entropy = math.nan
    for checkpoint in checkpoints:
        assert RULE.find_best(TrialCurve(0, [checkpoint])) is None


def test_format_1_prefers_a_useful_model_to_a_constant_one_on_imbalanced_classes():
    constant = create_checkpoint(0.9, 0.325, [0.0, 0.0], class_count=None)
    useful = create_checkpoint(0.95, 0.16, [0.03, -0.03], class_count=None, step=2)
    constant.balanced_accuracy, useful.balanced_accuracy = 0.5, 0.78
    assert select_step(constant, useful) == 2
