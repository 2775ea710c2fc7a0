from dataclasses import dataclass

from torch import Tensor

from dgtune.models.algorithms.base import domain_losses, register_algorithm
from dgtune.models.algorithms.warmup import LrFactorHyperparameters, WarmupAlgorithm
from dgtune.models.hyperparameters import (
    Dimension,
    Range,
    log_uniform,
    searched,
)


@register_algorithm
class IB_ERM(WarmupAlgorithm):
    """Ahuja et al., Invariance Principle Meets Information Bottleneck for Out-of-Distribution Generalization, 2021."""

    @dataclass(frozen=True)
    class Hyperparameters(LrFactorHyperparameters):
        ib_lambda: float = searched(log_uniform(0.1, 1e5, default=100.0))
        ib_penalty_anneal_iters: int = searched(log_uniform(1, 10_000, default=500))

        @property
        def penalty_start(self) -> int:
            return self.ib_penalty_anneal_iters

        @classmethod
        def get_penalty_space(cls, warmup_steps: Range, penalty_lr: Range) -> dict[str, Dimension]:
            return {"ib_lambda": log_uniform(1, 1e3, default=100.0), "ib_penalty_anneal_iters": warmup_steps}

    hp: Hyperparameters
    supports_cuda_graphs = True
    supports_domain_sampling = True

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        features = self.features(inputs)
        risk = domain_losses(self.classifier(features), labels).mean()
        if step < self.hp.penalty_start:
            return risk
        return risk + self.hp.ib_lambda * compute_bottleneck_penalty(features)


def compute_bottleneck_penalty(features: Tensor) -> Tensor:
    """Compute the within-domain variance of `features`, averaged over domains and features."""
    return features.var(dim=1).mean()
