from torch import Tensor

from dgtune.models.algorithms.base import register_algorithm
from dgtune.models.algorithms.causirl import RandomSplitAlignment
from dgtune.models.discrepancies import compute_coral


@register_algorithm
class CausIRL_CORAL(RandomSplitAlignment):
    """Chevalley, Bunne, Krause and Bauer, Invariant Causal Mechanisms through Distribution Matching, 2022."""

    supports_cuda_graphs = True
    supports_domain_sampling = True

    def compute_discrepancy(self, feature_groups: tuple[Tensor, ...]) -> Tensor:
        return compute_coral(feature_groups)
