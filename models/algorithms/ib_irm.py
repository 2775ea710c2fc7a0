from dataclasses import dataclass

from torch import Tensor

from dgtune.models.algorithms.base import domain_losses, register_algorithm
from dgtune.models.algorithms.ib_erm import IB_ERM, compute_bottleneck_penalty
from dgtune.models.algorithms.irm import IRM, compute_irm_penalty
from dgtune.models.algorithms.warmup import WarmupAlgorithm
from dgtune.models.hyperparameters import (
    Dimension,
    Range,
)


@register_algorithm
class IB_IRM(WarmupAlgorithm):
    """Ahuja et al., Invariance Principle Meets Information Bottleneck for Out-of-Distribution Generalization, 2021."""

    @dataclass(frozen=True)
    class Hyperparameters(IRM.Hyperparameters, IB_ERM.Hyperparameters):
        @property
        def optimizer_reset_steps(self) -> tuple[int, ...]:
            return self.irm_penalty_anneal_iters, self.ib_penalty_anneal_iters

        @property
        def penalty_start(self) -> int:
            return max(self.optimizer_reset_steps)

        @classmethod
        def get_penalty_space(cls, warmup_steps: Range, penalty_lr: Range) -> dict[str, Dimension]:
            irm_space = IRM.Hyperparameters.get_penalty_space(warmup_steps, penalty_lr)
            return irm_space | IB_ERM.Hyperparameters.get_penalty_space(warmup_steps, penalty_lr)

    hp: Hyperparameters
    supports_cuda_graphs = True
    supports_domain_sampling = True

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        features = self.features(inputs)
        logits = self.classifier(features)
        irm_weight = self.hp.irm_lambda if step >= self.hp.irm_penalty_anneal_iters else 1.0
        loss = domain_losses(logits, labels).mean() + irm_weight * compute_irm_penalty(logits, labels)
        if step < self.hp.ib_penalty_anneal_iters:
            return loss
        return loss + self.hp.ib_lambda * compute_bottleneck_penalty(features)
