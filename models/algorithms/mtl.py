from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dgtune.models.algorithms.base import Algorithm, domain_losses, register_algorithm
from dgtune.models.hyperparameters import AdamHyperparameters, Bounds, choice, searched


@register_algorithm
class MTL(Algorithm):
    """Blanchard, Deshmukh, Dogan, Lee and Scott, Domain Generalization by Marginal Transfer Learning, 2021."""

    @dataclass(frozen=True)
    class Hyperparameters(AdamHyperparameters):
        mtl_ema: float = searched(choice(0.5, 0.9, 0.99, 1.0, default=0.99), bounds=Bounds(0, 1))

    hp: Hyperparameters
    head = "marginal"
    supports_cuda_graphs = True
    supports_domain_sampling = False

    def build(self) -> None:
        self.embeddings = nn.Buffer(torch.zeros(self.sizes.domains, 1, self.sizes.features))

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        features = self.features(inputs)
        embeddings = self.hp.mtl_ema * features.mean(dim=1, keepdim=True) + (1 - self.hp.mtl_ema) * self.embeddings
        self.embeddings.copy_(embeddings.detach())
        return domain_losses(self.classifier(features, embeddings), labels).sum()
