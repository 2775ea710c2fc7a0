"""A network: a featurizer f and a classifier g."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dgtune.models.config import Precision

Head = Literal["linear", "marginal"]


def uses_bfloat16(precision: Precision, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Without these instructions bfloat16 is emulated, and slower than float32.
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(flag) for flag in ("avx512_bf16", "amx_bf16"))


def exact_float32() -> AbstractContextManager[None]:
    """A context that disables TF32, in which cuDNN rounds the inputs of convolutions to a 10-bit mantissa."""
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


def find_batch_norms(module: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]


class Featurizer(nn.Module):
    """Runs a backbone with dropout, optionally under bfloat16 autocast. Features have the dtype of the inputs."""

    def __init__(
        self,
        backbone: nn.Module,
        dropout: float = 0.0,
        bfloat16: bool = False,
        input_dropout: float = 0.0,
        freeze_batch_norm: bool = True,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.dropout, self.input_dropout = dropout, input_dropout
        self.uses_autocast, self.freeze_batch_norm = bfloat16, freeze_batch_norm
        # If set, it replaces the backbone in training mode.
        self.cuda_graph_runner: Callable[[Tensor], Tensor] | None = None
        self.train()

    def forward(self, inputs: Tensor) -> Tensor:
        backbone = self.cuda_graph_runner if self.cuda_graph_runner and self.training else self.backbone
        if self.input_dropout and self.training:
            # On a CPU this is over twice as fast as `dropout`, which would take a large part of a linear head's step.
            inputs = inputs * torch.rand_like(inputs).ge_(self.input_dropout).div_(1 - self.input_dropout)
        if self.uses_autocast:
            with torch.autocast(inputs.device.type, torch.bfloat16):
                features = backbone(inputs).to(inputs.dtype)
        else:
            features = backbone(inputs)
        return nn.functional.dropout(features, self.dropout) if self.dropout and self.training else features

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.freeze_batch_norm:
            for layer in find_batch_norms(self):
                layer.eval()
        return self


class MarginalClassifier(nn.Linear):
    """Classifies features concatenated with a domain embedding, which defaults to the mean of `features`."""

    def __init__(self, feature_count: int, class_count: int) -> None:
        super().__init__(2 * feature_count, class_count)

    def forward(self, features: Tensor, embedding: Tensor | None = None) -> Tensor:
        if embedding is None:
            embedding = features.mean(dim=-2, keepdim=True)
        return super().forward(torch.cat([features, embedding.expand_as(features)], dim=-1))


HEADS: dict[Head, Callable[[int, int], nn.Linear]] = {"linear": nn.Linear, "marginal": MarginalClassifier}


class Network(nn.Module):
    def __init__(self, featurizer: Featurizer, classifier: nn.Module) -> None:
        super().__init__()
        self.featurizer = featurizer
        self.classifier = classifier

    def forward(self, inputs: Tensor) -> Tensor:
        return self.classifier(self.featurizer(inputs))


@torch.no_grad()
def get_feature_width(backbone: nn.Module, input_shape: tuple[int, ...]) -> int:
    """Run one example through `backbone`, which is left in evaluation mode."""
    return backbone.eval()(torch.zeros(1, *input_shape)).shape[1]
