from torch import Tensor

from dgtune.models.algorithms.alignment import FeatureAlignment
from dgtune.models.algorithms.base import register_algorithm
from dgtune.models.discrepancies import compute_coral


@register_algorithm
class CORAL(FeatureAlignment):
    """Sun and Saenko, Deep CORAL: Correlation Alignment for Deep Domain Adaptation, 2016."""

    supports_cuda_graphs = True
    supports_domain_sampling = True

    def compute_discrepancy(self, feature_groups: tuple[Tensor, ...]) -> Tensor:
        return compute_coral(feature_groups)
