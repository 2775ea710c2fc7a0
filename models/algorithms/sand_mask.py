from dataclasses import dataclass

from torch import Tensor

from dgtune.models.algorithms.base import register_algorithm
from dgtune.models.algorithms.gradient_masking import GradientMasking
from dgtune.models.hyperparameters import AdamHyperparameters, Bounds, log_uniform, searched, uniform


@register_algorithm
class SANDMask(GradientMasking):
    """Shahtalebi et al., SAND-mask: An Enhanced Gradient Masking Strategy, arXiv:2106.02266, 2021."""

    @dataclass(frozen=True)
    class Hyperparameters(AdamHyperparameters):
        # DomainBed's default of 1 masks every gradient, because the agreement is at most 1.
        tau: float = searched(uniform(0, 1, default=0.5), bounds=Bounds(0, 1))
        k: float = searched(log_uniform(1e-3, 1e5, default=10.0))

    hp: Hyperparameters
    supports_cuda_graphs = False
    supports_domain_sampling = True

    def compute_mask(self, gradients: Tensor, agreement: Tensor) -> Tensor:
        # On a CPU, `var(dim=0)` is several times slower than these elementwise operations.
        variance = (gradients - gradients.mean(dim=0)).square().sum(dim=0) / max(len(gradients) - 1, 1)
        return (self.hp.k * (agreement - self.hp.tau).relu() / variance.clamp(min=1e-30)).tanh()
