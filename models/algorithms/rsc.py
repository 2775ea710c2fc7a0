import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgtune.models.algorithms.base import Algorithm, register_algorithm
from dgtune.models.hyperparameters import AdamHyperparameters, Bounds, searched, uniform


@register_algorithm
class RSC(Algorithm):
    """Huang, Wang, Xing and Huang, Self-Challenging Improves Cross-Domain Generalization, 2020."""

    @dataclass(frozen=True)
    class Hyperparameters(AdamHyperparameters):
        rsc_f_drop_factor: float = searched(uniform(0, 0.5, default=1 / 3), bounds=Bounds(0, 1))
        rsc_b_drop_factor: float = searched(uniform(0, 0.5, default=1 / 3), bounds=Bounds(0, 1))

    hp: Hyperparameters
    supports_cuda_graphs = True
    supports_domain_sampling = True

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        features, labels = self.featurizer(inputs.flatten(0, 1)), labels.flatten()
        with torch.no_grad():
            # The classifier is linear, so the gradient of the true logit is that class's weight vector.
            feature_mask = _is_below_quantile(self.classifier.get_parameter("weight"), self.hp.rsc_f_drop_factor)[
                labels
            ]
            probabilities = self.classifier(torch.stack([features, features * feature_mask])).softmax(dim=2)
            confidence_drop = (probabilities[0] - probabilities[1]).gather(1, labels[:, None]).squeeze(1)
            keep_mask = feature_mask | _is_below_quantile(confidence_drop, self.hp.rsc_b_drop_factor)[:, None]
        return cross_entropy(self.classifier(features * keep_mask), labels)


def _is_below_quantile(values: Tensor, drop_fraction: float) -> Tensor:
    """Return which `values` are below the interpolated (1 - drop_fraction) quantile of the last axis."""
    rank = math.ceil((1 - drop_fraction) * (values.shape[-1] - 1))
    return values < values.kthvalue(rank + 1, dim=-1, keepdim=True).values
