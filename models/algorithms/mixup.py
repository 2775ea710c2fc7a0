from dataclasses import dataclass

import torch
from torch import Tensor

from dgtune.models.algorithms.base import Algorithm, domain_losses, register_algorithm
from dgtune.models.hyperparameters import AdamHyperparameters, Bounds, log_uniform, searched


@register_algorithm
class Mixup(Algorithm):
    """Yan, Song, Li, Zou and Ren, Improve Unsupervised Domain Adaptation with Mixup Training, 2020."""

    @dataclass(frozen=True)
    class Hyperparameters(AdamHyperparameters):
        mixup_alpha: float = searched(log_uniform(0.1, 10, default=0.2), bounds=Bounds(minimum=1e-3))

    hp: Hyperparameters
    supports_cuda_graphs = True
    supports_domain_sampling = True

    def sample_pairs(self, domain_count: int) -> tuple[list[int], list[float]]:
        """Sample each domain's successor in a random cycle, and the mixing weight of the domain's own examples."""
        cycle = torch.randperm(domain_count)
        alpha = torch.full((domain_count,), self.hp.mixup_alpha, dtype=torch.float64)
        mixing_weights = torch.distributions.Beta(alpha, alpha, validate_args=False).sample()
        return cycle.roll(-1)[cycle.argsort()].tolist(), mixing_weights.tolist()

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        partners, mixing_weights = self.sample_pairs(len(inputs))
        mixed_inputs = torch.empty_like(inputs)
        for domain, (partner, mixing_weight) in enumerate(zip(partners, mixing_weights, strict=True)):
            torch.lerp(inputs[partner], inputs[domain], mixing_weight, out=mixed_inputs[domain])
        logits = self.logits(mixed_inputs)
        risks = domain_losses(logits, labels)
        partner_risks = domain_losses(logits, torch.stack([labels[partner] for partner in partners]))
        risk_weights = torch.tensor(mixing_weights, dtype=risks.dtype).to(risks.device, non_blocking=True)
        return partner_risks.lerp(risks, risk_weights).mean()
