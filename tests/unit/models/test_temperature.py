import numpy as np
import pytest
from scipy.special import softmax

from dgtune.models.temperature import fit_regularized_inverse_temperature


def fit_unweighted(logits, labels):
    return fit_regularized_inverse_temperature(logits, labels, np.ones(len(labels)))


def sample_calibrated_logits(count, class_count):
    generator = np.random.default_rng(0)
    logits = 2 * generator.normal(size=(count, class_count))
    return logits, (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("scale", [0.05, 1, 40])
@pytest.mark.parametrize("class_count", [2, 6])
def test_the_fit_recovers_the_true_scale(scale, class_count):
    logits, labels = sample_calibrated_logits(5000, class_count)
    assert scale * fit_unweighted(scale * logits, labels) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("margin", [0.2, 50])
def test_separable_data_gives_platts_confidence(margin):
    labels = np.arange(8) % 2
    logits = margin * np.eye(2)[labels]
    assert softmax(fit_unweighted(logits, labels) * logits[0])[0] == pytest.approx(9 / 10, abs=1e-3)


def test_an_anticorrelated_model_keeps_distinct_probabilities():
    logits, labels = sample_calibrated_logits(200, 2)
    probabilities = softmax(fit_unweighted(-logits, labels) * -logits, axis=1)[:, 0]
    assert 0.01 < probabilities.std() < 0.05


def test_examples_count_by_their_weights():
    logits, labels = sample_calibrated_logits(4000, 2)
    labels[2000:] = 1 - labels[2000:]
    weights = np.repeat([1, 1e-6], 2000)
    assert fit_regularized_inverse_temperature(logits, labels, weights) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("value", [0.0, np.nan])
def test_constant_or_non_finite_logits_are_not_scaled(value):
    assert fit_unweighted(np.full((4, 2), value), np.arange(4) % 2) == 1
