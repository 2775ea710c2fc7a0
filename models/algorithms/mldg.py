from dataclasses import dataclass
from itertools import cycle

import torch
from torch import Tensor

from dgtune.models.algorithms.base import Algorithm, register_algorithm
from dgtune.models.hyperparameters import AdamHyperparameters, Bounds, choice, log_uniform, searched

_ADAM_EPSILON = 1e-8


@register_algorithm
class MLDG(Algorithm):
    """Li, Yang, Song and Hospedales, Learning to Generalize: Meta-Learning for Domain Generalization, 2018.

    This is the first-order variant, which does not differentiate through the inner step.
    """

    @dataclass(frozen=True)
    class Hyperparameters(AdamHyperparameters):
        mldg_beta: float = searched(log_uniform(0.1, 10, default=1.0))
        n_meta_test: int = searched(choice(1, 2, default=2), bounds=Bounds(minimum=1))

    hp: Hyperparameters
    supports_cuda_graphs = False
    supports_domain_sampling = True

    def sample_domain_pairs(self, domain_count: int) -> list[tuple[int, int]]:
        """Sample (meta-train, meta-test) pairs. At least one domain is meta-train; a single domain is both."""
        domains = torch.randperm(domain_count).tolist()
        train_count = max(domain_count - self.hp.n_meta_test, 1)
        return list(zip(domains[:train_count], cycle(domains[train_count:] or domains), strict=False))

    def update(self, inputs: Tensor, labels: Tensor, step: int) -> None:
        weights = [parameter.detach() for parameter in self.get_trainable_parameters()]
        initial_weights = [weight.clone() for weight in weights]
        outer_gradients = [torch.zeros_like(weight) for weight in weights]
        for train_domain, test_domain in self.sample_domain_pairs(len(inputs)):
            train_gradients = self.compute_gradients(inputs[train_domain], labels[train_domain])
            for weight, gradient in zip(weights, train_gradients, strict=True):
                # The first step of a new Adam optimizer, in closed form.
                decayed_gradient = gradient.add(weight, alpha=self.hp.weight_decay)
                weight.addcdiv_(decayed_gradient, decayed_gradient.abs() + _ADAM_EPSILON, value=-self.hp.lr)
            test_gradients = self.compute_gradients(inputs[test_domain], labels[test_domain])
            torch._foreach_copy_(weights, initial_weights)
            torch._foreach_add_(outer_gradients, train_gradients, alpha=1 / len(inputs))
            torch._foreach_add_(outer_gradients, test_gradients, alpha=self.hp.mldg_beta / len(inputs))
        self.apply_gradients(outer_gradients)
