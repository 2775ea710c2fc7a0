from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgtune.models.algorithms.base import Algorithm, register_algorithm, step_optimizers
from dgtune.models.hyperparameters import AdamHyperparameters, choice, searched


@register_algorithm
class Fish(Algorithm):
    """Shi et al., Gradient Matching for Domain Generalization, 2022."""

    @dataclass(frozen=True)
    class Hyperparameters(AdamHyperparameters):
        meta_lr: float = searched(choice(0.05, 0.1, 0.5, default=0.5))

    hp: Hyperparameters
    supports_cuda_graphs = True
    supports_domain_sampling = True

    def update(self, inputs: Tensor, labels: Tensor, step: int) -> None:
        # The inner loop updates the network in place. The outer step interpolates with the initial weights.
        weights = [parameter.detach() for parameter in self.parameters()]
        initial_weights = [weight.clone() for weight in weights]
        for domain_inputs, domain_labels in zip(inputs, labels, strict=True):
            step_optimizers(cross_entropy(self.predict(domain_inputs), domain_labels), *self.optimizers)
        torch._foreach_lerp_(weights, initial_weights, 1 - self.hp.meta_lr)
