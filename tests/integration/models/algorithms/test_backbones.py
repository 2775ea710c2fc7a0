"""Every built-in algorithm on convolutional and attention backbones."""

import pytest
import timm
import torch
from algorithm_contract import get_full_coverage_values

from dgtune.models.algorithms import ALGORITHMS, Sizes
from dgtune.models.built_in_backbones import create_cnn
from dgtune.models.network import HEADS, Featurizer

# Each entry is a narrow instance of a backbone family, and its feature width.
BACKBONES = {
    "resnet": (lambda: timm.create_model("resnet18", num_classes=0, channels=(8, 8, 16, 16)), 16),
    "vit": (lambda: timm.models.VisionTransformer(28, 14, num_classes=0, embed_dim=16, depth=1, num_heads=2), 16),
    "cnn": (lambda: create_cnn(3), 128),
}


@pytest.mark.parametrize("name", ALGORITHMS.built_in)
@pytest.mark.parametrize("backbone_name", BACKBONES)
def test_trains_the_backbone_with_frozen_batch_norm(backbone_name, name):
    torch.manual_seed(0)
    create_backbone, width = BACKBONES[backbone_name]
    backbone, algorithm_class = create_backbone(), ALGORITHMS[name]
    algorithm = algorithm_class(
        Featurizer(backbone),
        HEADS[algorithm_class.head](width, 3),
        Sizes(width, 3, 3),
        algorithm_class.Hyperparameters.from_values(get_full_coverage_values(name)),
    ).to(memory_format=torch.channels_last)
    first_kernel = next(parameter for parameter in backbone.parameters() if parameter.ndim == 4)
    initial_kernel, initial_buffers = first_kernel.clone(), [buffer.clone() for buffer in backbone.buffers()]
    for step in (3, 4):
        algorithm.update(torch.rand(3, 2, 3, 28, 28), torch.randint(3, (3, 2)), step)
    assert all(parameter.isfinite().all() for parameter in algorithm.parameters())
    assert not torch.equal(first_kernel, initial_kernel)
    assert all(map(torch.equal, backbone.buffers(), initial_buffers, strict=True))
