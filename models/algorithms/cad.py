from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from dgtune.models.algorithms.base import Algorithm, domain_losses, get_domain_indices, register_algorithm
from dgtune.models.hyperparameters import AdamHyperparameters, Bounds, choice, fixed, searched

_BASE_TEMPERATURE = 0.07
_PROJECTION_WIDTH = 128


@register_algorithm
class CAD(Algorithm):
    """Contrastive adversarial domain bottleneck.

    Ruan, Dubois and Maddison, Optimal Representations for Covariate Shift, 2022.
    """

    @dataclass(frozen=True)
    class Hyperparameters(AdamHyperparameters):
        lmbda: float = searched(choice(1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0, default=0.1))
        temperature: float = searched(choice(0.05, 0.1, default=0.1), bounds=Bounds(minimum=1e-4))
        is_normalized: bool = searched(fixed(False))
        is_project: bool = searched(fixed(False))
        is_flipped: bool = searched(fixed(True))

    hp: Hyperparameters
    supports_cuda_graphs = True
    supports_domain_sampling = True

    def build(self) -> None:
        width = self.sizes.features
        self.projection = (
            nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, _PROJECTION_WIDTH))
            if self.hp.is_project
            else nn.Identity()
        )

    def get_contrast_mask(self, is_other_example: Tensor, is_same_class: Tensor) -> Tensor:
        """Return, for each anchor, the examples that its softmax is normalized over."""
        return is_other_example

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        features = self.features(inputs)
        risk = domain_losses(self.classifier(features), labels).mean()
        return risk + self.hp.lmbda * self._compute_bottleneck(features.flatten(0, 1), labels)

    def _compute_bottleneck(self, features: Tensor, labels: Tensor) -> Tensor:
        domains, labels = get_domain_indices(labels), labels.flatten()
        is_other_example = ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
        is_same_class = (labels[:, None] == labels) & is_other_example
        is_other_domain = domains[:, None] != domains
        contrast_mask = self.get_contrast_mask(is_other_example, is_same_class)
        # Flipped: maximize the probability of other domains. Otherwise: minimize that of the anchor's domain.
        target_mask = contrast_mask & (is_other_domain if self.hp.is_flipped else ~is_other_domain)
        is_valid_anchor = target_mask.any(dim=1) & is_same_class.any(dim=1)

        embeddings = self.projection(features)
        if self.hp.is_normalized:
            embeddings = normalize(embeddings, dim=1)
        similarities = embeddings @ embeddings.T / self.hp.temperature
        # A finite fill value keeps the gradient of a fully masked row finite.
        target_term, contrast_term = (
            similarities.masked_fill(~mask, -1e30).logsumexp(dim=1) for mask in (target_mask, contrast_mask)
        )
        log_probabilities = torch.where(is_valid_anchor, target_term - contrast_term, 0)
        scale = (-1 if self.hp.is_flipped else 1) * self.hp.temperature / _BASE_TEMPERATURE
        return scale * log_probabilities.sum() / is_valid_anchor.sum().clamp(min=1)
