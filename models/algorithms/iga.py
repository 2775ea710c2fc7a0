from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy

from dgtune.models.algorithms.base import Algorithm, register_algorithm
from dgtune.models.hyperparameters import AdamHyperparameters, log_uniform, searched


@register_algorithm
class IGA(Algorithm):
    """Inter-environmental gradient alignment. Koyama and Yamaguchi, arXiv:2008.01883, 2020."""

    @dataclass(frozen=True)
    class Hyperparameters(AdamHyperparameters):
        penalty: float = searched(log_uniform(10, 1e5, default=1000.0))

    hp: Hyperparameters
    supports_cuda_graphs = False
    supports_domain_sampling = True

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        # The fused attention kernels have no second derivative.
        with sdpa_kernel(SDPBackend.MATH):
            risks = [cross_entropy(self.predict(inputs[domain]), labels[domain]) for domain in range(len(inputs))]
        parameters = self.get_trainable_parameters()
        domain_gradients = [
            torch.autograd.grad(risk, parameters, create_graph=True, materialize_grads=True) for risk in risks
        ]
        squared_deviations = [
            (gradients - gradients.detach().mean(dim=0)).square().sum()
            for gradients in map(torch.stack, zip(*domain_gradients, strict=True))
        ]
        return torch.stack(risks).mean() + self.hp.penalty * torch.stack(squared_deviations).sum()
