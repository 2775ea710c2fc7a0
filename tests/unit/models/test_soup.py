from dataclasses import replace

import pytest
import torch
from trials import CPU, create_spec, register_batch_norm_backbone, train_model

from dgtune.models.serialization import load_weights, save_weights
from dgtune.models.soup import evaluate_soup


@pytest.fixture
def spec(toy, isolated_registries):
    name = register_batch_norm_backbone("batch-norm", pretrained=True)
    return replace(create_spec(toy, hyperparameters={"lr": 0.01}, backbone=name, steps=30), head_seed=0)


def train_ingredient(spec, seed, step_count):
    return train_model(replace(spec, seed=seed), step_count).serialize_weights("plain")


@pytest.mark.parametrize(("step_counts", "expected_count"), [((10, 10, 30), 3), ((30, 30, 0), 2)])
def test_the_soup_is_the_prefix_mean_with_the_lowest_cross_entropy(spec, step_counts, expected_count):
    ingredients = [train_ingredient(spec, seed, step_count) for seed, step_count in enumerate(step_counts)]
    evaluation, content = evaluate_soup(spec, iter(ingredients), CPU)
    states = [load_weights(ingredient)[0] for ingredient in ingredients[:expected_count]]
    expected = {
        name: (sum(state[name] for state in states) / expected_count).to(value.dtype)
        for name, value in states[0].items()
    }
    torch.testing.assert_close(load_weights(content)[0], expected)
    assert (evaluation.validation.variant, evaluation.validation.step) == ("soup", 30)
    trainer = train_model(spec)
    trainer.networks["plain"].load_state_dict(load_weights(content)[0])
    assert trainer.evaluate()[0].test == evaluation.test


def test_a_non_finite_ingredient_is_left_out(spec):
    ingredients = [train_ingredient(spec, seed, 5) for seed in range(2)]
    diverged = train_model(spec)
    torch.nn.init.constant_(diverged.algorithm.classifier.bias, torch.nan)
    diverged_content = save_weights(diverged.networks["plain"], diverged.model_config)
    assert evaluate_soup(spec, [*ingredients, diverged_content], CPU) == evaluate_soup(spec, ingredients, CPU)
