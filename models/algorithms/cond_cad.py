from torch import Tensor

from dgtune.models.algorithms.base import register_algorithm
from dgtune.models.algorithms.cad import CAD


@register_algorithm
class CondCAD(CAD):
    """CAD conditioned on the label. Ruan, Dubois and Maddison, Optimal Representations for Covariate Shift, 2022."""

    supports_cuda_graphs = True
    supports_domain_sampling = True

    def get_contrast_mask(self, is_other_example: Tensor, is_same_class: Tensor) -> Tensor:
        return is_same_class
