from dataclasses import replace

import pytest
import torch
from trials import CPU, create_spec, flatten_parameters, register_batch_norm_backbone, train_model, write_images

from dgtune.models.baselines import evaluate_baseline


@pytest.fixture
def spec(tmp_path, isolated_registries):
    name = register_batch_norm_backbone("pretrained", pretrained=True)
    return create_spec(write_images(tmp_path), backbone=name, image_size=8, min_relative_std=1e-6, linear_probe=True)


@pytest.mark.parametrize("algorithm", ["ERM", "MTL"])
def test_the_initial_network_equals_the_linear_baseline(spec, algorithm):
    expected = evaluate_baseline("linear", spec.data, spec.training.get_frozen_config(), CPU).validation
    actual = train_model(replace(spec, algorithm=algorithm)).evaluate()[0].validation
    assert actual.cross_entropy == pytest.approx(expected.cross_entropy, abs=1e-5)
    assert actual.cross_entropy < 0.5 * actual.prior_cross_entropy


def test_a_cached_probe_gives_the_same_trial(spec):
    spec = replace(spec, hyperparameters={"resnet_dropout": 0.5})
    first, second = (flatten_parameters(train_model(spec, 3)) for _ in range(2))
    assert torch.equal(first, second)
