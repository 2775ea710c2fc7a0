from itertools import count

import pytest
from trials import CPU, register_batch_norm_backbone

from dgtune.models import timing
from dgtune.models.config import TrainingConfig
from dgtune.models.timing import DataShape, measure_frozen_cost, measure_trial_cost


@pytest.fixture(autouse=True)
def one_second_per_call(monkeypatch):
    monkeypatch.setattr(timing.time, "perf_counter", count().__next__)


def test_a_small_head_is_timed_at_full_size():
    shape = DataShape((10,), class_count=2, seen_domain_count=3, seen_row_count=300, test_row_count=40)
    cost = measure_trial_cost(TrainingConfig(), "IRM", {"head": "linear"}, shape, CPU)
    assert (cost.step_seconds, cost.evaluation_seconds) == (1, 1)
    assert cost.weight_bytes == 4 * (11 * 128 + 129 * 2)


def test_a_large_backbone_is_timed_on_few_examples_and_scaled(isolated_registries):
    training = TrainingConfig(register_batch_norm_backbone("batch-norm"), image_size=8, augment=True)
    shape = DataShape((3, 8, 8), class_count=2, seen_domain_count=2, seen_row_count=4000, test_row_count=0)
    cost = measure_trial_cost(training, "ERM", {"batch_size": 32}, shape, CPU)
    assert (cost.step_seconds, cost.evaluation_seconds) == (64 / 8, 800 / 8)
    assert measure_frozen_cost(training, CPU) == (1 / 8, 16)
