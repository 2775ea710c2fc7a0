import torch

from dgtune.models.config import TrainingConfig
from dgtune.models.timing import DataShape, measure_frozen_cost, measure_trial_cost


def test_costs_are_measured_without_pretrained_weights():
    training, device = TrainingConfig("resnet18.tv_in1k", image_size=64, augment=True), torch.device("cuda")
    cost = measure_trial_cost(training, "CORAL", {"batch_size": 8}, DataShape((3, 64, 64), 7, 3, 3000, 1000), device)
    assert 44e6 < cost.weight_bytes < 46e6
    assert measure_frozen_cost(training, device)[1] == 512
