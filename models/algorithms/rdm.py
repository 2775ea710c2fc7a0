from dataclasses import dataclass

from torch import Tensor

from dgtune.models.algorithms.base import compute_example_losses, register_algorithm
from dgtune.models.algorithms.warmup import WarmupAlgorithm, WarmupHyperparameters
from dgtune.models.discrepancies import mmd
from dgtune.models.hyperparameters import Bounds, Dimension, Range, log_uniform, searched, uniform

# RDM's kernel has this term in addition to the seven of `mmd`.
_EXTRA_GAMMA = 1e-4


@register_algorithm
class RDM(WarmupAlgorithm):
    """Nguyen, Do, Duong and Nguyen, Domain Generalisation via Risk Distribution Matching, 2024."""

    @dataclass(frozen=True)
    class Hyperparameters(WarmupHyperparameters):
        batch_size: int = searched(
            log_uniform(8, 512, default=64), fine_tuning=uniform(70, 100, default=88), bounds=Bounds(2, 65_536)
        )
        rdm_lambda: float = searched(uniform(0.1, 10, default=5.0))
        rdm_penalty_anneal_iters: int = searched(uniform(800, 2700, default=1500))
        variance_weight: float = searched(uniform(0.001, 0.007, default=0.004))
        rdm_lr: float = searched(uniform(8e-6, 2e-5, default=1.5e-5))

        @property
        def penalty_start(self) -> int:
            return self.rdm_penalty_anneal_iters

        @property
        def penalty_lr(self) -> float:
            return self.rdm_lr

        @classmethod
        def get_penalty_space(cls, warmup_steps: Range, penalty_lr: Range) -> dict[str, Dimension]:
            return {
                "rdm_lambda": log_uniform(10, 1e4, default=1e3),
                "rdm_penalty_anneal_iters": warmup_steps,
                "rdm_lr": penalty_lr,
            }

    hp: Hyperparameters
    supports_cuda_graphs = True
    supports_domain_sampling = True

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        example_losses = compute_example_losses(self.logits(inputs), labels)
        risks = example_losses.mean(dim=1)
        if step < self.hp.penalty_start:
            return risks.mean()
        worst_losses = example_losses.index_select(0, risks.argmax()[None]).view(-1, 1)
        pooled_losses = example_losses.view(-1, 1)
        discrepancy = mmd([worst_losses, pooled_losses], batch_size=None) + (
            _compute_extra_kernel_mean(worst_losses, worst_losses)
            + _compute_extra_kernel_mean(pooled_losses, pooled_losses)
            - 2 * _compute_extra_kernel_mean(worst_losses, pooled_losses)
        )
        variance = pooled_losses.var() + worst_losses.var()
        return risks.mean() + self.hp.rdm_lambda * discrepancy + self.hp.variance_weight * variance


def _compute_extra_kernel_mean(first: Tensor, second: Tensor) -> Tensor:
    # The MMD is unchanged by subtracting 1 from the kernel, and expm1 keeps the small differences in float32.
    return (-_EXTRA_GAMMA * (first - second.T).square()).expm1().mean()
