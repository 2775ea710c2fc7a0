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
class IRM(WarmupAlgorithm):
    """Arjovsky, Bottou, Gulrajani and Lopez-Paz, Invariant Risk Minimization, 2019."""

    @dataclass(frozen=True)
    class Hyperparameters(LrFactorHyperparameters):
        irm_lambda: float = searched(log_uniform(0.1, 1e5, default=100.0))
        irm_penalty_anneal_iters: int = searched(log_uniform(1, 10_000, default=500))

        @property
        def penalty_start(self) -> int:
            return self.irm_penalty_anneal_iters

        @classmethod
        def get_penalty_space(cls, warmup_steps: Range, penalty_lr: Range) -> dict[str, Dimension]:
            return {"irm_lambda": log_uniform(3e3, 1e5, default=1e4), "irm_penalty_anneal_iters": warmup_steps}

    hp: Hyperparameters
    supports_cuda_graphs = True
    supports_domain_sampling = True

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        logits = self.logits(inputs)
        risks = domain_losses(logits, labels)
        penalty_weight = self.hp.irm_lambda if step >= self.hp.penalty_start else 1.0
        return risks.mean() + penalty_weight * compute_irm_penalty(logits, labels)


def compute_irm_penalty(logits: Tensor, labels: Tensor) -> Tensor:
    """Compute the squared derivative of each domain's risk with respect to a logit scale, averaged over domains."""
    # The closed form of the derivative avoids a second backward pass.
    derivatives = (logits.softmax(dim=2) * logits).sum(dim=2) - logits.gather(2, labels[..., None]).squeeze(2)
    # The product over two halves of the batch is an unbiased estimate of the square.
    return (derivatives[:, ::2].mean(dim=1) * derivatives[:, 1::2].mean(dim=1)).mean()
