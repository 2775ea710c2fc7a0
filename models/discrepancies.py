"""Discrepancies between the domains' feature distributions, each a mean over pairs of domains."""

from collections.abc import Callable, Sequence
from itertools import combinations, combinations_with_replacement
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from dgtune.utils.registry import Registry

Discrepancy = Callable[[Sequence[Tensor]], Tensor]

DISCREPANCIES: Registry[Discrepancy] = Registry("discrepancy")
GAMMAS = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)
# The paper chose α for the scale that the biased estimate has on batches of this size.
PAPER_BATCH_SIZE = 32
# Up to this many domains, pairs are summed one by one, with the rounding of format-1 sweeps.
MAX_PAIRWISE_DOMAINS = 6
_PAIRWISE_BLOCK_SIZE = 512
_POOLED_BLOCK_SIZES = {"cpu": 256, "cuda": 4096}
# exp(-60) is far below rounding error, and vectorized exp is slow where its result is denormal.
_MIN_EXPONENT = -60.0
# Features that vary by less than this fraction of their magnitude are constant up to float32 rounding.
_MIN_RELATIVE_SPREAD = 1e-6
_SEPARATION_DISTANCE = 1000.0


def register_discrepancy(name: str) -> Callable[[Discrepancy], Discrepancy]:
    """Register a function for `--discrepancy NAME`, which replaces the validation MMD.

    Args:
        name: The discrepancy's name.

    Returns:
        A decorator for a function that maps one (count, width) tensor per seen domain to a scalar tensor.

    Example:
        >>> @dgtune.register_discrepancy("mean-gap")
        ... def compute_mean_gap(features):
        ...     return torch.pdist(torch.stack([part.mean(dim=0) for part in features])).mean()
    """
    return lambda function: DISCREPANCIES.add(name, function)


def mmd(features: Sequence[Tensor], batch_size: int | None = PAPER_BATCH_SIZE) -> Tensor:
    """Compute the validation MMD of Lyu et al. (2023), averaged over pairs of domains.

    Args:
        features: One (count, width) tensor per domain, for at least two domains.
        batch_size: The result is the exact expectation of the biased estimate on random batches of this size, so it
            has that estimate's scale without its noise. None gives the biased estimate on the whole sets.

    Returns:
        A differentiable scalar tensor, in float32 or the inputs' wider dtype.

    Example:
        >>> round(float(dgtune.mmd([torch.zeros(8, 1), torch.ones(8, 1)])), 2)
        7.48
    """
    if len(features) < 2 or any(part.ndim != 2 or not len(part) for part in features):
        shapes = [tuple(part.shape) for part in features]
        raise ValueError(f"MMD needs features of shape (count, width) from two or more domains, not {shapes}.")
    features = [part.to(torch.promote_types(part.dtype, torch.float32)) for part in features]
    with torch.autocast(features[0].device.type, enabled=False):
        if len(features) > MAX_PAIRWISE_DOMAINS:
            return compute_pooled_mmd(features, [1.0] * len(features), list(map(len, features)), batch_size)
        within = torch.stack([_compute_kernel_mean(part, part) for part in features]).mean()
        across = torch.stack([_compute_kernel_mean(*pair) for pair in combinations(features, 2)]).mean()
    if batch_size is not None:
        within = within + (len(GAMMAS) - within) / batch_size
    return 2 * (within - across)


def compute_pooled_mmd(
    features: Sequence[Tensor],
    weights: Sequence[float],
    reference_counts: Sequence[int],
    batch_size: int | None = PAPER_BATCH_SIZE,
) -> Tensor:
    """Compute `mmd` in one pass over the upper triangle of all domains' kernel matrix.

    A pair of domains has the product of their `weights`. If `features[i]` is a random sample of `reference_counts[i]`
    rows, the expectation of the result is the `mmd` of those larger sets.
    """
    pooled = torch.cat(list(features))
    counts, domain_weights, references = (
        torch.tensor(values, dtype=torch.float64) for values in (list(map(len, features)), weights, reference_counts)
    )
    pair_weights = torch.outer(domain_weights, domain_weights).fill_diagonal_(0)
    pair_weights /= pair_weights.sum()
    within_weights = 2 * pair_weights.sum(dim=1)
    # The probability that two draws are different rows. Otherwise the kernel is len(GAMMAS).
    distinct_fractions = (1 - 1 / references) * (1 - 1 / batch_size if batch_size else 1)
    diagonal_term = len(GAMMAS) * float(within_weights @ (1 - distinct_fractions))
    # The coefficient of a kernel value between two different rows, by their domains.
    coefficients = -2 * pair_weights / torch.outer(counts, counts)
    coefficients.diagonal().copy_(within_weights * distinct_fractions / (counts * (counts - 1)).clamp(min=1))
    coefficients = coefficients.to(pooled, non_blocking=True)
    block_size = _POOLED_BLOCK_SIZES.get(pooled.device.type, _PAIRWISE_BLOCK_SIZE)
    domain_blocks = torch.repeat_interleave(counts.long()).to(pooled.device, non_blocking=True).split(block_size)
    blocks = (pooled - pooled.detach().mean(dim=0)).split(block_size)
    total = pooled.new_full((), diagonal_term)
    for i, j in combinations_with_replacement(range(len(blocks)), 2):
        block_weights = (coefficients[domain_blocks[i]] * (1 if i == j else 2)).index_select(1, domain_blocks[j])
        if i == j:
            block_weights.fill_diagonal_(0)
        total = total + _GaussianKernelSum.apply(_compute_squared_distances(blocks[i], blocks[j]), block_weights)
    return total


def compute_scaled_mmd(features: Sequence[Tensor]) -> Tensor:
    """Compute `mmd` after `normalize_scale`, so that a model cannot reduce it by shrinking its features."""
    return mmd(normalize_scale(features))


def normalize_scale(features: Sequence[Tensor]) -> list[Tensor]:
    """Scale all domains' features, in float64, to a root mean square distance of 1 from their pooled mean.

    Constant features are replaced by points so far apart that the kernel is 0, since they would have an MMD of 0.
    """
    pooled = torch.cat(list(features)).double()
    centered = pooled - pooled.mean(dim=0)
    if centered.norm() <= _MIN_RELATIVE_SPREAD * pooled.norm():
        scaled = _SEPARATION_DISTANCE * torch.arange(len(pooled)).to(pooled)[:, None]
    else:
        scaled = centered * (len(pooled) ** 0.5 / centered.norm())
    return list(scaled.split([len(part) for part in features]))


def compute_coral(features: Sequence[Tensor]) -> Tensor:
    """Compute the mean squared differences of the domains' feature means and covariances (Sun and Saenko, 2016)."""
    if len(features) <= MAX_PAIRWISE_DOMAINS:
        means = [part.mean(dim=0) for part in features]
        centered = [part - mean for part, mean in zip(features, means, strict=True)]
        covariances = list(map(_compute_covariance, centered))
        differences = [
            mse_loss(means[i], means[j]) + mse_loss(covariances[i], covariances[j])
            for i, j in combinations(range(len(features)), 2)
        ]
        return torch.stack(differences).mean()
    has_equal_counts = len(set(map(len, features))) == 1
    groups = [torch.stack(list(features))] if has_equal_counts else [part[None] for part in features]
    means = [group.mean(dim=1, keepdim=True) for group in groups]
    covariances = [_compute_covariance(group - mean) for group, mean in zip(groups, means, strict=True)]
    return _compute_mean_pair_difference(torch.cat(means)) + _compute_mean_pair_difference(torch.cat(covariances))


def _compute_covariance(centered: Tensor) -> Tensor:
    return centered.mT @ centered / max(centered.shape[-2] - 1, 1)


def _compute_mean_pair_difference(values: Tensor) -> Tensor:
    """The mean squared difference over pairs along the first axis, which is twice the sample variance."""
    return (values - values.detach().mean(dim=0)).square().mean() * (2 * len(values) / (len(values) - 1))


class _GaussianKernelSum(torch.autograd.Function):
    """Sums the kernel over a matrix of squared distances. It saves one derivative in place of seven activations."""

    @staticmethod
    def forward(ctx: Any, distances: Tensor, weights: Tensor | None) -> Tensor:
        total, kernel = distances.new_zeros(()), torch.empty_like(distances)
        derivative = torch.zeros_like(distances) if distances.requires_grad else None
        for gamma in GAMMAS:
            torch.mul(distances, -gamma, out=kernel).clamp_(_MIN_EXPONENT, 0).exp_()
            total += kernel.sum() if weights is None else kernel.flatten() @ weights.flatten()
            if derivative is not None:
                derivative.sub_(kernel, alpha=gamma)
        if derivative is not None:
            ctx.save_for_backward(derivative if weights is None else derivative.mul_(weights))
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0] * ctx.saved_tensors[0], None


def _compute_squared_distances(rows: Tensor, columns: Tensor) -> Tensor:
    norms = rows.square().sum(dim=1, keepdim=True) + columns.square().sum(dim=1)
    return torch.addmm(norms, rows, columns.T, alpha=-2)


def _compute_kernel_mean(first: Tensor, second: Tensor) -> Tensor:
    # Centering keeps the norms small, and with them the rounding error that γ = 1000 magnifies.
    center = first.detach().mean(dim=0)
    row_blocks = (first - center).split(_PAIRWISE_BLOCK_SIZE)
    column_blocks = (second - center).split(_PAIRWISE_BLOCK_SIZE)
    total = first.new_zeros(())
    for i, rows in enumerate(row_blocks):
        for j, columns in enumerate(column_blocks):
            distances = _compute_squared_distances(rows, columns)
            if first is second and i == j:
                distances.diagonal().zero_()
            total = total + _GaussianKernelSum.apply(distances, None)
    return total / (len(first) * len(second))


DISCREPANCIES.add("mmd", mmd)
DISCREPANCIES.add("coral", compute_coral)
DISCREPANCIES.add("scaled-mmd", compute_scaled_mmd)
# Plug-ins written for dgtune 0.1 may register this name.
DISCREPANCIES.seal_built_ins(replaceable=("scaled-mmd",))
