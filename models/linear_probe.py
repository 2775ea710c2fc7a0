"""Starts fine-tuning from a classifier that is fitted on the pretrained features (Kumar et al., 2022)."""

from functools import lru_cache

import torch
from torch import Tensor, nn

from dgtune.models.baselines import fit_logistic_regression
from dgtune.models.config import DataConfig, TrainingConfig
from dgtune.models.prepared_data import load_prepared_data


@torch.no_grad()
def load_linear_probe(classifier: nn.Linear, data: DataConfig, training: TrainingConfig) -> None:
    """Set `classifier` to the `linear` baseline of the frozen backbone. MTL's embedding weights become 0."""
    weight, bias = _fit_linear_probe(data, training.get_frozen_config(), classifier.weight.device)
    classifier.weight.zero_()[:, : weight.shape[1]] = weight
    classifier.bias.copy_(bias)


@lru_cache(maxsize=8)
def _fit_linear_probe(data: DataConfig, training: TrainingConfig, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the weight and bias for features that are not standardized."""
    from threadpoolctl import threadpool_limits

    prepared_data = load_prepared_data(data, training, device)
    # The BLAS thread count changes rounding, and must not make a trial depend on its worker's resources.
    with threadpool_limits(1):
        weight, bias = map(torch.from_numpy, fit_logistic_regression(prepared_data))
    normalization = prepared_data.feature_normalization
    assert normalization is not None
    weight = weight / torch.tensor(normalization.std)
    return weight, bias - weight @ torch.tensor(normalization.mean)
