from torch import Tensor

from dgtune.models.algorithms.alignment import FeatureAlignment
from dgtune.models.algorithms.base import register_algorithm
from dgtune.models.discrepancies import mmd


@register_algorithm
class MMD(FeatureAlignment):
    """Li, Pan, Wang and Kot, Domain Generalization with Adversarial Feature Learning, 2018."""

    supports_cuda_graphs = True
    supports_domain_sampling = True

    def compute_discrepancy(self, feature_groups: tuple[Tensor, ...]) -> Tensor:
        return mmd(feature_groups, batch_size=None)
