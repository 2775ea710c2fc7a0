import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from dgtune.models.algorithms.base import (
    Algorithm,
    register_algorithm,
)

_FEATURE_LOSS_WEIGHT = 0.3
_RESNET50_WIDTH = 2048


@register_algorithm
class SelfReg(Algorithm):
    """Kim et al., SelfReg: Self-supervised Contrastive Regularization for Domain Generalization, 2021."""

    supports_cuda_graphs = True
    supports_domain_sampling = True

    def build(self) -> None:
        width = self.sizes.features
        hidden_width = width if width == _RESNET50_WIDTH else 2 * width
        layers: list[nn.Module] = []
        for input_width, output_width in pairwise((width, hidden_width, hidden_width, width)):
            # Batch norm would cancel a bias.
            linear = nn.Linear(input_width, output_width, bias=False)
            layers += [linear, nn.BatchNorm1d(output_width, track_running_stats=False), nn.ReLU()]
        self.projection = nn.Sequential(*layers[:-1])

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        features, labels = self.featurizer(inputs.flatten(0, 1)), labels.flatten()
        logits = self.classifier(features)
        mixing_weight, first_partners, second_partners = sample_partners(labels, features.dtype)

        def compute_penalty(values: Tensor, targets: Tensor) -> Tensor:
            first_targets = targets[first_partners]
            mixed_targets = targets[second_partners].lerp(first_targets, mixing_weight)
            return mse_loss(values, mixed_targets).lerp(mse_loss(values, first_targets), mixing_weight)

        feature_penalty = compute_penalty(features, self.projection(features))
        risk = cross_entropy(logits, labels)
        return risk + risk.detach().clamp(max=1) * (
            compute_penalty(logits, logits) + _FEATURE_LOSS_WEIGHT * feature_penalty
        )


def sample_partners(labels: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """Sample a Beta(0.5, 0.5) mixing weight, and two permutations that map each example to one of the same class."""
    # The squared sine of a uniform angle has that distribution, and is sampled without leaving the device.
    mixing_weight = (torch.rand((), dtype=dtype, device=labels.device) * math.pi / 2).sin().square()
    sort_keys = labels + torch.rand(2, len(labels), dtype=torch.float64, device=labels.device)
    first_partners, second_partners = sort_keys.argsort(dim=1)[:, labels.argsort(stable=True).argsort()]
    return mixing_weight, first_partners, second_partners
