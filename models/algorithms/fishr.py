from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dgtune.models.algorithms.base import domain_losses, register_algorithm
from dgtune.models.algorithms.warmup import LrFactorHyperparameters, WarmupAlgorithm
from dgtune.models.hyperparameters import (
    Bounds,
    Dimension,
    Range,
    log_uniform,
    searched,
    uniform,
)


@register_algorithm
class Fishr(WarmupAlgorithm):
    """Ramé, Dancette and Cord, Fishr: Invariant Gradient Variances for Out-of-Distribution Generalization, 2022."""

    @dataclass(frozen=True)
    class Hyperparameters(LrFactorHyperparameters):
        lambda_: float = searched(log_uniform(10, 1e4, default=1000.0))
        penalty_anneal_iters: int = searched(uniform(0, 5000, default=1500))
        ema: float = searched(uniform(0.9, 0.99, default=0.95), bounds=Bounds(0, 0.999))

        @property
        def penalty_start(self) -> int:
            return self.penalty_anneal_iters

        @classmethod
        def get_penalty_space(cls, warmup_steps: Range, penalty_lr: Range) -> dict[str, Dimension]:
            return {"lambda": log_uniform(1e4, 1e6, default=1e5), "penalty_anneal_iters": warmup_steps}

    hp: Hyperparameters
    supports_cuda_graphs = True
    supports_domain_sampling = False

    def build(self) -> None:
        # The last column is for the classifier's bias.
        self.running_variances = nn.Buffer(torch.zeros(self.sizes.domains, self.sizes.classes, self.sizes.features + 1))

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        features = self.features(inputs)
        logits = self.classifier(features)
        risk = domain_losses(logits, labels).mean()
        variances = compute_gradient_variances(features, logits, labels).lerp(
            self.running_variances.clone(), self.hp.ema
        )
        self.running_variances.copy_(variances.detach())
        if step < self.hp.penalty_start:
            return risk
        # The division makes the gradient's scale independent of `ema`.
        deviations = (variances - variances.mean(dim=0)) / (1 - self.hp.ema)
        return risk + self.hp.lambda_ * deviations.square().mean()


def compute_gradient_variances(features: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """Compute the variance of a linear classifier's per-example gradients, with shape (domains, classes, features + 1).

    An example's gradient is the outer product of its softmax residual and its features, so both moments are matrix
    products and no per-example gradient is stored.
    """
    one_hot_labels = torch.zeros_like(logits).scatter_(2, labels[..., None], 1.0)
    residuals = (logits.softmax(dim=2) - one_hot_labels).mT
    features = nn.functional.pad(features, (0, 1), value=1.0)
    batch_size = labels.shape[1]
    return residuals.square() @ features.square() / batch_size - (residuals @ features / batch_size).square()
