from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dgtune.models.algorithms.base import Algorithm, domain_losses, register_algorithm
from dgtune.models.hyperparameters import AdamHyperparameters, log_uniform, searched


@register_algorithm
class GroupDRO(Algorithm):
    """Sagawa, Koh, Hashimoto and Liang, Distributionally Robust Neural Networks for Group Shifts, 2020."""

    @dataclass(frozen=True)
    class Hyperparameters(AdamHyperparameters):
        groupdro_eta: float = searched(log_uniform(1e-3, 0.1, default=0.01))

    hp: Hyperparameters
    supports_cuda_graphs = True
    supports_domain_sampling = False

    def build(self) -> None:
        self.log_weights = nn.Buffer(torch.zeros(self.sizes.domains))

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        losses = domain_losses(self.logits(inputs), labels)
        self.log_weights.copy_((self.log_weights + self.hp.groupdro_eta * losses.detach()).log_softmax(dim=0))
        return losses @ self.log_weights.exp()
