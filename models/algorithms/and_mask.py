from dataclasses import dataclass

from torch import Tensor

from dgtune.models.algorithms.base import register_algorithm
from dgtune.models.algorithms.gradient_masking import GradientMasking
from dgtune.models.hyperparameters import AdamHyperparameters, Bounds, searched, uniform

# A GPU divides by multiplying with a reciprocal, so unanimous agreement can round to just below 1.
_AGREEMENT_TOLERANCE = 1e-6


@register_algorithm
class ANDMask(GradientMasking):
    """Parascandolo, Neitz, Orvieto, Gresele and Schölkopf, Learning Explanations That Are Hard to Vary, 2021."""

    @dataclass(frozen=True)
    class Hyperparameters(AdamHyperparameters):
        tau: float = searched(uniform(0.5, 1, default=1.0), bounds=Bounds(0, 1))

    hp: Hyperparameters
    supports_cuda_graphs = False
    supports_domain_sampling = True

    def compute_mask(self, gradients: Tensor, agreement: Tensor) -> Tensor:
        return (agreement >= self.hp.tau - _AGREEMENT_TOLERANCE).to(gradients.dtype)
