from torch import Tensor, nn

from dgtune.models.algorithms.base import register_algorithm
from dgtune.models.algorithms.dann import DANN


@register_algorithm
class CDANN(DANN):
    """Li et al., Deep Domain Generalization via Conditional Invariant Adversarial Networks, 2018."""

    supports_cuda_graphs = True
    supports_domain_sampling = False

    def build(self) -> None:
        super().build()
        self.class_embedding = nn.Embedding(self.sizes.classes, self.sizes.features)

    def get_adversary_parameters(self) -> list[nn.Parameter]:
        return [*super().get_adversary_parameters(), *self.class_embedding.parameters()]

    def get_discriminator_inputs(self, features: Tensor, labels: Tensor) -> Tensor:
        return features + self.class_embedding(labels)

    def reduce_losses(self, losses: Tensor, labels: Tensor) -> Tensor:
        class_counts = (labels[:, None] == labels).sum(dim=1)
        # The published code divides by the highest label in the batch plus one, not by the number of classes.
        return (losses / class_counts).sum() / (labels.max() + 1)
