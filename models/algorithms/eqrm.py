import math
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from dgtune.models.algorithms.base import (
    domain_losses,
    register_algorithm,
)
from dgtune.models.algorithms.warmup import WarmupAlgorithm, WarmupHyperparameters
from dgtune.models.hyperparameters import (
    Bounds,
    Dimension,
    Range,
    log_uniform,
    searched,
    uniform,
)

# Four rounds over 256 grid points locate the quantile as precisely as 32 bisections, with fewer kernel launches.
_GRID_SIZE = 256
_GRID_ROUNDS = 4


@register_algorithm
class EQRM(WarmupAlgorithm):
    """Eastwood et al., Probable Domain Generalization via Quantile Risk Minimization, 2022.

    A negative `eqrm_quantile` is log(1 - quantile), for quantiles that are too close to 1 to represent.
    """

    @dataclass(frozen=True)
    class Hyperparameters(WarmupHyperparameters):
        eqrm_quantile: float = searched(uniform(0.5, 0.99, default=0.75), bounds=Bounds(-1e9, 0.999_999))
        eqrm_burnin_iters: int = searched(log_uniform(10**2.5, 10**3.5, default=2500))
        eqrm_lr: float = searched(log_uniform(1e-7, 1e-5, default=1e-6))

        @property
        def penalty_start(self) -> int:
            return self.eqrm_burnin_iters

        @property
        def penalty_lr(self) -> float:
            return self.eqrm_lr

        @classmethod
        def get_penalty_space(cls, warmup_steps: Range, penalty_lr: Range) -> dict[str, Dimension]:
            return {
                "eqrm_quantile": uniform(-2000, -100, default=-1000.0),
                "eqrm_burnin_iters": warmup_steps,
                "eqrm_lr": penalty_lr,
            }

    hp: Hyperparameters
    supports_cuda_graphs = True
    supports_domain_sampling = True

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        risks = domain_losses(self.logits(inputs), labels)
        # A leave-one-out trial may have one domain, whose risks have no standard deviation.
        if step < self.hp.penalty_start or len(risks) == 1:
            return risks.mean()
        return compute_kde_quantile(risks, self.hp.eqrm_quantile)


def compute_kde_quantile(risks: Tensor, quantile: float) -> Tensor:
    """Compute a quantile of the Gaussian kernel density estimate of `risks`.

    As in DomainBed, the gradient flows through the bounds of the search interval only: the smallest risk, the largest
    risk and the bandwidth.
    """
    bandwidth = 1.06 * risks.std() * len(risks) ** -0.2
    if quantile <= 0:
        return risks.mean() + bandwidth * math.sqrt(-2 * quantile)
    offset = bandwidth * NormalDist().inv_cdf(quantile)
    lower_bound, upper_bound = risks.amin() + offset, risks.amax() + offset
    with torch.no_grad():
        fraction = torch.zeros_like(lower_bound)
        grid = torch.arange(1, _GRID_SIZE, dtype=risks.dtype, device=risks.device)
        for round_number in range(1, _GRID_ROUNDS + 1):
            spacing = _GRID_SIZE**-round_number
            points = lower_bound.lerp(upper_bound, fraction + spacing * grid)
            cumulative_probabilities = torch.special.ndtr((points[:, None] - risks) / bandwidth).mean(dim=1)
            fraction += spacing * (cumulative_probabilities <= quantile).sum(dtype=risks.dtype)
    return lower_bound.lerp(upper_bound, fraction)
