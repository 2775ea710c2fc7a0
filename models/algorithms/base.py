"""The base class of algorithms, their registry, and the optimizer helpers that they share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgtune.models.hyperparameters import AdamHyperparameters, CommonHyperparameters
from dgtune.models.network import Head
from dgtune.models.optimizers import FusedAdam
from dgtune.utils.registry import Registry

_CAPABILITY_FLAGS = ("supports_cuda_graphs", "supports_domain_sampling", "supports_domain_pooling")


@dataclass(frozen=True)
class Sizes:
    """The number of features, classes and seen domains."""

    features: int
    classes: int
    domains: int


class Algorithm(nn.Module):
    """Trains a featurizer and a classifier.

    Most algorithms define only `loss`. Inputs have shape (domains, batch, ...) and labels (domains, batch).
    State that a resumed trial needs must be in parameters, buffers or the optimizers.

    Args:
        featurizer: Maps a batch of inputs to features.
        classifier: Maps features to logits.
        sizes: The number of features, classes and seen domains.
        hp: An instance of the algorithm's `Hyperparameters`.

    Attributes:
        supports_cuda_graphs: Whether the backbone's training pass may be replayed as a CUDA graph. That requires
            each forward pass to be finished with before the next one, and no second derivative of the backbone.
            It is not inherited.
        supports_domain_sampling: Whether a step may receive a random subset of the seen domains. That requires
            the algorithm to keep no per-domain state. It is not inherited.
        supports_domain_pooling: Whether a step may receive one batch that mixes all seen domains. That requires the
            update to ignore which domain an example is from. It is not inherited.

    Example:
        >>> class SummedRisk(Algorithm):
        ...     def loss(self, inputs, labels, step):
        ...         return domain_losses(self.logits(inputs), labels).sum()
    """

    Hyperparameters: ClassVar[type[CommonHyperparameters]] = AdamHyperparameters
    head: ClassVar[Head] = "linear"
    supports_cuda_graphs: ClassVar[bool] = False
    supports_domain_sampling: ClassVar[bool] = False
    supports_domain_pooling: ClassVar[bool] = False
    hp: Any

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A subclass can change the update in ways that invalidate its parent's declarations.
        for flag in _CAPABILITY_FLAGS:
            setattr(cls, flag, vars(cls).get(flag, False))

    def __init__(self, featurizer: nn.Module, classifier: nn.Module, sizes: Sizes, hp: CommonHyperparameters) -> None:
        super().__init__()
        self.featurizer, self.classifier, self.sizes, self.hp = featurizer, classifier, sizes, hp
        self.build()
        self.optimizers = self.make_optimizers()

    def build(self) -> None:
        """Add the algorithm's own modules and buffers."""

    def make_optimizers(self) -> list[torch.optim.Optimizer]:
        """Create the optimizers. The default is one Adam over all parameters."""
        return [create_adam(self.parameters(), self.hp.lr, self.hp.weight_decay)]

    def loss(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        """Compute the scalar loss that the default `update` minimizes."""
        raise NotImplementedError(f"{type(self).__name__} must define loss or update.")

    def update(self, inputs: Tensor, labels: Tensor, step: int) -> None:
        """Apply update number `step`, counted from 0. It should not synchronize with the device, as `.item()` does."""
        step_optimizers(self.loss(inputs, labels, step), *self.optimizers)

    def features(self, inputs: Tensor) -> Tensor:
        """Compute features of shape (domains, batch, features) in one forward pass."""
        return self.featurizer(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])

    def logits(self, inputs: Tensor) -> Tensor:
        """Compute logits of shape (domains, batch, classes) in one forward pass."""
        return self.classifier(self.features(inputs))

    def predict(self, inputs: Tensor) -> Tensor:
        """Compute logits for a batch with no domain axis. Evaluation and export ignore an override of this method."""
        return self.classifier(self.featurizer(inputs))

    def get_trainable_parameters(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def compute_gradients(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        """Compute the gradient of one batch's cross-entropy with respect to each trainable parameter."""
        risk = cross_entropy(self.predict(inputs), labels)
        return torch.autograd.grad(risk, self.get_trainable_parameters(), materialize_grads=True)

    def apply_gradients(self, gradients: Iterable[Tensor]) -> None:
        """Step the optimizers with one gradient per trainable parameter."""
        for parameter, gradient in zip(self.get_trainable_parameters(), gradients, strict=True):
            # Fused Adam pairs elements by memory offset, so the gradient must have the parameter's strides.
            parameter.grad = torch.empty_like(parameter).copy_(gradient)
        for optimizer in self.optimizers:
            optimizer.step()


ALGORITHMS: Registry[type[Algorithm]] = Registry("algorithm")


def register_algorithm[AlgorithmClass: type[Algorithm]](algorithm: AlgorithmClass) -> AlgorithmClass:
    """Register an algorithm under its class name.

    Args:
        algorithm: A subclass of `Algorithm`.

    Returns:
        The same class, so that the function can be used as a decorator.

    Example:
        >>> @register_algorithm
        ... class WorstRisk(Algorithm):
        ...     def loss(self, inputs, labels, step):
        ...         return domain_losses(self.logits(inputs), labels).max()
    """
    ALGORITHMS.add(algorithm.__name__, algorithm)
    return algorithm


def compute_example_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Compute the cross-entropy of each example, with shape (domains, batch)."""
    return cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels)


def domain_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Compute the mean cross-entropy of each domain.

    Args:
        logits: Shape (domains, batch, classes).
        labels: Shape (domains, batch).

    Returns:
        A tensor of shape (domains,).

    Example:
        >>> domain_losses(torch.zeros(2, 8, 3), torch.zeros(2, 8, dtype=torch.int64)).shape
        torch.Size([2])
    """
    return compute_example_losses(logits, labels).mean(dim=1)


def get_domain_indices(labels: Tensor) -> Tensor:
    """Return the domain index of each example in the flattened batch, from `labels` of shape (domains, batch)."""
    return torch.arange(len(labels), device=labels.device)[:, None].expand_as(labels).flatten()


def create_adam(
    parameters: Iterable[nn.Parameter], lr: float, weight_decay: float, betas: tuple[float, float] = (0.9, 0.999)
) -> torch.optim.Adam:
    return FusedAdam(parameters, lr, betas, weight_decay)


def step_optimizers(loss: Tensor, *optimizers: torch.optim.Optimizer) -> None:
    """Backpropagate `loss` to the parameters of `optimizers` only, then step each optimizer."""
    parameters = [
        parameter
        for optimizer in optimizers
        for group in optimizer.param_groups
        for parameter in group["params"]
        if parameter.requires_grad
    ]
    for parameter in parameters:
        parameter.grad = None
    loss.backward(inputs=parameters)
    for optimizer in optimizers:
        optimizer.step()
