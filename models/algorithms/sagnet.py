from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgtune.models.algorithms.base import Algorithm, create_adam, register_algorithm, step_optimizers
from dgtune.models.hyperparameters import AdamHyperparameters, log_uniform, searched

_EPSILON = 1e-5


@register_algorithm
class SagNet(Algorithm):
    """Nam, Lee, Park, Yoon and Yoo, Reducing Domain Gap by Reducing Style Bias, 2021.

    An example's style is the mean and variance of its features, and its content is the features without them.
    """

    @dataclass(frozen=True)
    class Hyperparameters(AdamHyperparameters):
        sag_w_adv: float = searched(log_uniform(0.01, 10, default=0.1))

    hp: Hyperparameters
    supports_cuda_graphs = True
    supports_domain_sampling = True

    def build(self) -> None:
        self.style_classifier = nn.Linear(self.sizes.features, self.sizes.classes)

    def make_optimizers(self) -> list[torch.optim.Optimizer]:
        modules = self.featurizer, self.classifier, self.style_classifier
        return [create_adam(module.parameters(), self.hp.lr, self.hp.weight_decay) for module in modules]

    def update(self, inputs: Tensor, labels: Tensor, step: int) -> None:
        featurizer_optimizer, content_optimizer, style_optimizer = self.optimizers
        inputs, labels = inputs.flatten(0, 1), labels.flatten()
        step_optimizers(
            cross_entropy(self.classifier(_mix_styles(self.featurizer(inputs))), labels),
            featurizer_optimizer,
            content_optimizer,
        )
        # The featurizer does not change between the last two steps, so they share one forward pass.
        features = self.featurizer(inputs)
        step_optimizers(
            cross_entropy(self.style_classifier(_swap_contents(features.detach())), labels), style_optimizer
        )
        adversarial_loss = -self.style_classifier(_swap_contents(features)).log_softmax(dim=1).mean()
        step_optimizers(self.hp.sag_w_adv * adversarial_loss, featurizer_optimizer)


def _split_content_and_style(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    mean = features.mean(dim=1, keepdim=True)
    centred = features - mean
    variance = centred.square().sum(dim=1, keepdim=True) / (features.shape[1] - 1) + _EPSILON
    return centred * variance.rsqrt(), mean, variance


def _mix_styles(features: Tensor) -> Tensor:
    content, mean, variance = _split_content_and_style(features)
    mixing_weight = torch.rand_like(mean)
    permutation = torch.randperm(len(features), device=features.device)
    return content * variance[permutation].lerp(variance, mixing_weight).sqrt() + mean[permutation].lerp(
        mean, mixing_weight
    )


def _swap_contents(features: Tensor) -> Tensor:
    content, mean, variance = _split_content_and_style(features)
    return content.detach()[torch.randperm(len(features), device=features.device)] * variance.sqrt() + mean
