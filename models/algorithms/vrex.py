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
class VREx(WarmupAlgorithm):
    """Krueger et al., Out-of-Distribution Generalization via Risk Extrapolation, 2021."""

    @dataclass(frozen=True)
    class Hyperparameters(LrFactorHyperparameters):
        vrex_lambda: float = searched(log_uniform(0.1, 1e5, default=10.0))
        vrex_penalty_anneal_iters: int = searched(log_uniform(1, 10_000, default=500))

        @property
        def penalty_start(self) -> int:
            return self.vrex_penalty_anneal_iters

        @classmethod
        def get_penalty_space(cls, warmup_steps: Range, penalty_lr: Range) -> dict[str, Dimension]:
            return {"vrex_lambda": log_uniform(3e3, 1e5, default=1e4), "vrex_penalty_anneal_iters": warmup_steps}

    hp: Hyperparameters
    supports_cuda_graphs = True
    supports_domain_sampling = True

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        risks = domain_losses(self.logits(inputs), labels)
        penalty_weight = self.hp.vrex_lambda if step >= self.hp.penalty_start else 1.0
        return risks.mean() + penalty_weight * risks.var(correction=0)
