"""The base class of algorithms that minimize the risk plus a discrepancy between groups of features."""

from dataclasses import dataclass

from torch import Tensor

from dgtune.models.algorithms.base import Algorithm, domain_losses
from dgtune.models.hyperparameters import AdamHyperparameters, log_uniform, searched


class FeatureAlignment(Algorithm):
    @dataclass(frozen=True)
    class Hyperparameters(AdamHyperparameters):
        mmd_gamma: float = searched(log_uniform(0.1, 10, default=1.0))

    hp: Hyperparameters

    def get_feature_groups(self, features: Tensor) -> tuple[Tensor, ...]:
        """Split `features` of shape (domains, batch, features) into the groups to align: by default, the domains."""
        return features.unbind()

    def compute_discrepancy(self, feature_groups: tuple[Tensor, ...]) -> Tensor:
        raise NotImplementedError

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        features = self.features(inputs)
        risk = domain_losses(self.classifier(features), labels).mean()
        feature_groups = self.get_feature_groups(features)
        # A leave-one-out trial may have a single domain.
        if len(feature_groups) < 2:
            return risk
        return risk + self.hp.mmd_gamma * self.compute_discrepancy(feature_groups)
