import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import ROOT, create_toy_arrays
from trials import create_spec, flatten_parameters, register_batch_norm_backbone, train_model, write_images

from dgtune.data.decode import ImagePreprocessing
from dgtune.models.algorithms import ALGORITHMS
from dgtune.models.factory import DeployableModel, assemble_model, create_hyperparameters
from dgtune.models.labeled_split import load_dataset
from dgtune.models.metrics import compute_metrics
from dgtune.models.model_config import ModelConfig


def assert_export_reproduces_validation(trainer, inputs):
    """`inputs` holds every row of the dataset as `DeployableModel` takes it."""
    validation = trainer.evaluate()[0].validation
    model = assemble_model(trainer.serialize_weights("plain"), trainer.spec.training, validation.inverse_temperature)
    reloaded = DeployableModel(ModelConfig.from_json(json.loads(json.dumps(model.config.to_json()))))
    reloaded.load_state_dict(model.state_dict())
    assert reloaded.config == model.config
    indices = trainer.data.split.seen["a"].validation_indices
    logits = reloaded(torch.as_tensor(inputs[indices], dtype=torch.float32)).detach()
    actual = compute_metrics(logits, trainer.data.split.labels[indices], reloaded.config.inverse_temperature)
    expected = validation.domains["a"]
    assert (actual.cross_entropy, actual.brier) == pytest.approx((expected.cross_entropy, expected.brier), abs=1e-5)


@pytest.mark.parametrize(("algorithm", "head"), [("ERM", "mlp"), ("ERM", "linear"), ("MTL", "linear")])
def test_a_model_for_features_reproduces_validation(toy, algorithm, head):
    trainer = train_model(create_spec(toy, algorithm, {"head": head, "resnet_dropout": 0.25}), 5)
    assert_export_reproduces_validation(trainer, create_toy_arrays()["x"])


@pytest.mark.parametrize("freeze", [False, True])
def test_a_registered_backbone_for_image_files_reproduces_validation(tmp_path, isolated_registries, freeze):
    name = register_batch_norm_backbone("batch-norm", mean=[0.4], std=[0.2], pretrained=freeze)
    training = {"backbone": name, "freeze": freeze, "image_size": 6, "interpolation": "bicubic"}
    trainer = train_model(create_spec(write_images(tmp_path), min_relative_std=1e-6, **training), 5)
    assert trainer.model_config.image_preprocessing == ImagePreprocessing(6, "bicubic")
    assert (trainer.model_config.feature_normalization is not None) == freeze
    pixels = load_dataset(trainer.spec.data).inputs.get_pixels(ImagePreprocessing(6, "bicubic"))
    assert_export_reproduces_validation(trainer, np.array(pixels).transpose(0, 3, 1, 2) / 255)


def test_a_model_for_a_table_reproduces_validation(tmp_path):
    arrays = create_toy_arrays()
    rows = (f"{x[0]},{'uv'[int(x[1] > 0)]},{y},{domain}\n" for x, y, domain in zip(*arrays.values(), strict=True))
    (path := tmp_path / "table.csv").write_text("size,kind,label,domain\n" + "".join(rows))
    trainer = train_model(create_spec(path), 5)
    inputs = trainer.model_config.table_encoder.transform(load_dataset(trainer.spec.data).inputs)
    assert_export_reproduces_validation(trainer, inputs)


@pytest.mark.parametrize(("name", "reads_image_files"), [("model", False), ("image-model", True)])
def test_a_format_1_model_loads(name, reads_image_files):
    directory = ROOT / "tests/stored/format-1" / name
    model = DeployableModel(ModelConfig.from_json(json.loads((directory / "model.json").read_text())))
    model.load_state_dict(safetensors.torch.load_file(directory / "model.safetensors"))
    assert (model.config.image_preprocessing is not None, model.config.inverse_temperature) == (reads_image_files, 1)


def test_a_linear_head_is_affine_and_drops_inputs(toy):
    network = train_model(create_spec(toy, hyperparameters={"head": "linear", "resnet_dropout": 0.5})).networks["plain"]
    first, second = torch.randn(2, 4000, 8)
    zeros = torch.zeros(1, 8)
    assert not torch.equal(network(first), network(first))
    assert torch.equal(network(zeros), network(zeros))
    mean_with_dropout = network(torch.ones(4000, 8)).mean(dim=0)
    network.eval()
    torch.testing.assert_close(mean_with_dropout, network(torch.ones(1, 8))[0], atol=0.03, rtol=0)
    torch.testing.assert_close(network((first + second) / 2), (network(first) + network(second)) / 2)


@pytest.mark.parametrize(("head", "drops_inputs"), [({"head": "mlp"}, True), ({}, False)])
def test_an_mlp_drops_inputs_only_in_the_small_data_space(toy, head, drops_inputs):
    network = train_model(create_spec(toy, hyperparameters=head | {"resnet_dropout": 0.5})).networks["plain"]
    ones, zeros = torch.ones(50, 8), torch.zeros(50, 8)
    assert not torch.equal(network(ones), network(ones))
    assert torch.equal(network(zeros), network(zeros)) == drops_inputs


@pytest.mark.parametrize("algorithm", ALGORITHMS.built_in)
def test_every_algorithm_trains_a_linear_head(toy, algorithm):
    spec = create_spec(toy, algorithm, {"head": "linear", "batch_size": 4})
    initial = flatten_parameters(trainer := train_model(spec))
    trainer.train_until(2)
    assert 0 < (flatten_parameters(trainer) - initial).norm() < torch.inf
    assert create_hyperparameters(algorithm, spec.hyperparameters).batch_size == 4


def test_head_seed_sets_the_classifier_and_seed_sets_an_untrained_backbone(toy, isolated_registries):
    spec = replace(create_spec(toy, backbone=register_batch_norm_backbone("batch-norm")), head_seed=5)
    first, repeated, second = (train_model(replace(spec, seed=seed)) for seed in (0, 0, 1))
    assert torch.equal(flatten_parameters(first), flatten_parameters(repeated))
    assert not torch.equal(flatten_parameters(first), flatten_parameters(second))
    assert torch.equal(first.algorithm.classifier.weight, second.algorithm.classifier.weight)
    other_head = train_model(replace(spec, head_seed=6)).algorithm.classifier
    assert not torch.equal(first.algorithm.classifier.weight, other_head.weight)
