from dataclasses import dataclass

from torch import Tensor

from dgtune.models.algorithms.base import Algorithm, domain_losses, register_algorithm
from dgtune.models.hyperparameters import AdamHyperparameters, log_uniform, searched


@register_algorithm
class SD(Algorithm):
    """Spectral decoupling. Pezeshki et al., Gradient Starvation: A Learning Proclivity in Neural Networks, 2021."""

    @dataclass(frozen=True)
    class Hyperparameters(AdamHyperparameters):
        sd_reg: float = searched(log_uniform(1e-5, 0.1, default=0.1))

    hp: Hyperparameters
    supports_cuda_graphs = True
    supports_domain_sampling = True

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        logits = self.logits(inputs)
        return domain_losses(logits, labels).mean() + self.hp.sd_reg * logits.square().mean()
