from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgtune.models.algorithms.base import (
    Algorithm,
    create_adam,
    get_domain_indices,
    register_algorithm,
    step_optimizers,
)
from dgtune.models.built_in_backbones import create_mlp
from dgtune.models.hyperparameters import (
    Bounds,
    CommonHyperparameters,
    choice,
    create_learning_rate_field,
    create_weight_decay_field,
    log_uniform,
    searched,
)


@register_algorithm
class DANN(Algorithm):
    """Ganin et al., Domain-Adversarial Training of Neural Networks, 2016."""

    @dataclass(frozen=True)
    class Hyperparameters(CommonHyperparameters):
        lr_g: float = create_learning_rate_field()
        lr_d: float = create_learning_rate_field()
        weight_decay_g: float = create_weight_decay_field()
        weight_decay_d: float = searched(log_uniform(1e-6, 1e-2, default=0.0))
        lambda_: float = searched(log_uniform(0.01, 100, default=1.0))
        d_steps_per_g_step: int = searched(log_uniform(1, 8, default=1))
        grad_penalty: float = searched(log_uniform(0.01, 10, default=0.0))
        beta1: float = searched(choice(0.0, 0.5, default=0.5), bounds=Bounds(0, 0.999))
        mlp_width: int = searched(log_uniform(64, 1024, default=256), bounds=Bounds(1, 65_536))
        mlp_depth: int = searched(choice(3, 4, 5, default=3), bounds=Bounds(2, 100))
        mlp_dropout: float = searched(choice(0.0, 0.1, 0.5, default=0.0), bounds=Bounds(0, 0.99))

    hp: Hyperparameters
    supports_cuda_graphs = True
    supports_domain_sampling = False

    def build(self) -> None:
        hp = self.hp
        self.discriminator = create_mlp(
            self.sizes.features, self.sizes.domains, hp.mlp_width, hp.mlp_depth, hp.mlp_dropout
        )

    def get_adversary_parameters(self) -> list[nn.Parameter]:
        return list(self.discriminator.parameters())

    def make_optimizers(self) -> list[torch.optim.Optimizer]:
        hp, betas = self.hp, (self.hp.beta1, 0.9)
        return [
            create_adam(
                [*self.featurizer.parameters(), *self.classifier.parameters()], hp.lr_g, hp.weight_decay_g, betas
            ),
            create_adam(self.get_adversary_parameters(), hp.lr_d, hp.weight_decay_d, betas),
        ]

    def get_discriminator_inputs(self, features: Tensor, labels: Tensor) -> Tensor:
        return features

    def reduce_losses(self, losses: Tensor, labels: Tensor) -> Tensor:
        return losses.mean()

    def update(self, inputs: Tensor, labels: Tensor, step: int) -> None:
        generator_optimizer, adversary_optimizer = self.optimizers
        domains = get_domain_indices(labels)
        inputs, labels = inputs.flatten(0, 1), labels.flatten()
        if (step + 1) % (self.hp.d_steps_per_g_step + 1) < self.hp.d_steps_per_g_step:
            with torch.no_grad():
                features = self.featurizer(inputs)
            step_optimizers(
                self._compute_discriminator_loss(features.requires_grad_(), labels, domains), adversary_optimizer
            )
        else:
            features = self.featurizer(inputs)
            risk = cross_entropy(self.classifier(features), labels)
            step_optimizers(
                risk - self.hp.lambda_ * self._compute_discriminator_loss(features, labels, domains),
                generator_optimizer,
            )

    def _compute_discriminator_loss(self, features: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
        discriminator_inputs = self.get_discriminator_inputs(features, labels)
        losses = cross_entropy(self.discriminator(discriminator_inputs), domains, reduction="none")
        loss = self.reduce_losses(losses, labels)
        if self.hp.grad_penalty:
            (gradients,) = torch.autograd.grad(losses.sum(), discriminator_inputs, create_graph=True)
            loss = loss + self.hp.grad_penalty * gradients.square().sum(dim=1).mean()
        return loss
