"""The update of ANDMask and SANDMask: the mean gradient, masked where the domains' gradient signs disagree."""

import torch
from torch import Tensor

from dgtune.models.algorithms.base import Algorithm


class GradientMasking(Algorithm):
    """A subclass defines `compute_mask`."""

    def compute_mask(self, gradients: Tensor, agreement: Tensor) -> Tensor:
        """Compute weights in [0, 1] from one parameter's per-domain `gradients` and their absolute mean sign."""
        raise NotImplementedError

    def update(self, inputs: Tensor, labels: Tensor, step: int) -> None:
        domain_gradients = list(map(self.compute_gradients, inputs, labels))
        self.apply_gradients(map(self._mask_gradients, zip(*domain_gradients, strict=True)))

    def _mask_gradients(self, domain_gradients: tuple[Tensor, ...]) -> Tensor:
        gradients = torch.stack(domain_gradients)
        mask = self.compute_mask(gradients, gradients.sign().sum(dim=0).abs() / len(gradients))
        return mask * gradients.mean(dim=0) / (mask.mean() + 1e-10)
