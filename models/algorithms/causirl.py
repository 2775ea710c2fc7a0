"""The base class of CausIRL_CORAL and CausIRL_MMD."""

import torch
from torch import Tensor

from dgtune.models.algorithms.alignment import FeatureAlignment


class RandomSplitAlignment(FeatureAlignment):
    """Aligns two random mixtures of the domains instead of every pair of domains."""

    def get_feature_groups(self, features: Tensor) -> tuple[Tensor, ...]:
        domain_count, batch_size = features.shape[:2]
        split_indices = torch.randint(batch_size, (domain_count,)).tolist()
        parts = [features[domain].tensor_split([index]) for domain, index in enumerate(split_indices)]
        groups = map(torch.cat, zip(*parts, strict=True))
        # A covariance needs two examples.
        return tuple(group for group in groups if len(group) > 1)
