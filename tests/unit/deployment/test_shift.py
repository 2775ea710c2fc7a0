import numpy as np
import pytest

from dgtune.deployment.shift import DistanceAccumulator, FeatureSummary, fit_feature_summary


def sample_domain(random, count, width):
    return 3 + 0.3 * random.randn(width) + random.randn(count, width)


def compute_score(summary, features, batch_count=1):
    accumulator = DistanceAccumulator(summary.whitening)
    for batch in np.array_split(features, batch_count):
        accumulator.add_batch(batch)
    return summary.compute_shift_score(accumulator)


@pytest.mark.parametrize("width, is_embedding", [(2, False), (20, False), (64, True)])
@pytest.mark.parametrize("count", [1, 2, 5, 30, 300])
def test_a_new_domain_like_the_seen_ones_rarely_warns(width, is_embedding, count):
    random = np.random.RandomState(0)
    summary = fit_feature_summary([sample_domain(random, 100, width) for _ in range(4)], is_embedding)
    assert np.mean([compute_score(summary, sample_domain(random, count, width)) > 1 for _ in range(100)]) <= 0.05


def test_an_offset_and_a_change_of_scale_are_detected():
    random = np.random.RandomState(0)
    summary = fit_feature_summary([sample_domain(random, 100, 20) for _ in range(4)], is_embedding=False)
    features = sample_domain(random, 50, 20)
    assert compute_score(summary, features) < 1
    assert compute_score(summary, features + 1) > 1
    assert compute_score(summary, 3 * (features - features.mean(axis=0)) + 3) > 1
    assert compute_score(summary, features[:1] + 10) > 1


def test_the_score_is_independent_of_batching_and_serialization():
    random = np.random.RandomState(0)
    summary = fit_feature_summary([sample_domain(random, 100, 64) for _ in range(3)], is_embedding=True)
    features, restored = random.rand(40, 64), FeatureSummary.deserialize(summary.serialize())
    assert compute_score(restored, features, batch_count=7) == pytest.approx(compute_score(summary, features), rel=1e-4)


def test_the_summary_is_too_small_to_contain_the_examples():
    features = np.random.RandomState(0).randn(40, 500).astype(np.float32)
    assert len(fit_feature_summary([features], is_embedding=True).serialize()) < features.nbytes / 6
    assert fit_feature_summary([features[:19]], is_embedding=True) is None


def test_constant_features_warn_only_for_another_value():
    summary = fit_feature_summary([np.ones((20, 3))] * 2, is_embedding=False)
    assert compute_score(summary, np.ones((5, 3))) < 1 < compute_score(summary, np.zeros((5, 3)))
