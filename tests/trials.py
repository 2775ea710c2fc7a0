"""Small trials on the CPU, shared by the tests of `dgtune.models`."""

import numpy as np
import torch
from PIL import Image
from torch import nn

from dgtune.models.backbones import register_backbone
from dgtune.models.config import DataConfig, TrainingConfig, TrialSpec
from dgtune.models.trainer import Trainer

CPU = torch.device("cpu")


def create_data_config(path, seen_domains="abc", test_domains="d", **options):
    return DataConfig(str(path), tuple(seen_domains), tuple(test_domains), **options)


def create_spec(data, algorithm="ERM", hyperparameters=None, **training):
    """`data` is a `DataConfig`, or the path of a dataset with the domains a to d."""
    data = data if isinstance(data, DataConfig) else create_data_config(data)
    config = TrainingConfig(**{"precision": "float32", "max_discrepancy_examples": 90} | training)
    return TrialSpec(data, config, algorithm, hyperparameters or {})


def train_model(spec, step_count=0):
    trainer = Trainer(spec, CPU)
    trainer.train_until(step_count)
    return trainer


def flatten_parameters(trainer):
    return torch.cat([parameter.detach().flatten() for parameter in trainer.networks["plain"].parameters()])


def write_images(root, count_per_domain=20, size=8):
    """Write dark and bright images for the domains a to d."""
    generator = np.random.default_rng(0)
    for domain in "abcd":
        for index in range(count_per_domain):
            (directory := root / domain / f"brightness{index % 2}").mkdir(parents=True, exist_ok=True)
            pixels = generator.integers(180, size=(size, size, 3), dtype=np.uint8) + 70 * (index % 2)
            Image.fromarray(pixels).save(directory / f"{index}.png")
    return root


def register_batch_norm_backbone(name, **options):
    """Register a backbone for any input shape. Use it with the fixture `isolated_registries`."""

    @register_backbone(name, **options)
    def create_layers(input_shape):
        return nn.Sequential(nn.Flatten(), nn.LazyLinear(16), nn.BatchNorm1d(16), nn.ReLU())

    return name
