from torch import Tensor

from dgtune.models.algorithms.base import Algorithm, domain_losses, register_algorithm


@register_algorithm
class ERM(Algorithm):
    """Empirical risk minimisation. Vapnik, Statistical Learning Theory, 1998."""

    supports_cuda_graphs = True
    supports_domain_sampling = True
    supports_domain_pooling = True

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        return domain_losses(self.logits(inputs), labels).mean()
