"""A new algorithm in one file. Run it with: dgtune run examples/spectral-decoupling.yaml"""

from dataclasses import dataclass

from torch import Tensor

from dgtune.models.algorithms import Algorithm, domain_losses, register_algorithm
from dgtune.models.hyperparameters import AdamHyperparameters, log_uniform, searched


@register_algorithm
class SpectralDecoupling(Algorithm):
    """Pezeshki et al., Gradient Starvation: A Learning Proclivity in Neural Networks, 2021."""

    @dataclass(frozen=True)
    class Hyperparameters(AdamHyperparameters):
        sd_reg: float = searched(log_uniform(1e-5, 0.1, default=0.1))

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        logits = self.logits(inputs)  # (domains, batch, classes)
        return domain_losses(logits, labels).mean() + self.hp.sd_reg * logits.square().mean()
