"""Captures a backbone's training pass as CUDA graphs, because launching its kernels takes longer than running them."""

import gc
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from dgtune.models.backbones import is_timm_backbone
from dgtune.models.config import TrainingConfig
from dgtune.models.network import Featurizer


def supports_cuda_graphs(featurizer: Featurizer, training: TrainingConfig) -> bool:
    """Whether the backbone is known to use no random numbers, buffer updates or CPU work, which capture would break."""
    if not training.fine_tunes:
        return training.backbone == "cnn"
    if not (is_timm_backbone(training.backbone) and featurizer.freeze_batch_norm):
        return False
    from timm.models import ResNet

    return isinstance(featurizer.backbone, ResNet)


class CudaGraphRunner:
    """Each call overwrites the previous call's features and gradients. Second derivatives are not supported."""

    def __init__(self, backbone: nn.Module, memory_format: torch.memory_format) -> None:
        self._backbone, self._memory_format = backbone, memory_format
        self._parameters = dict(backbone.named_parameters())
        self._graphs: dict[torch.Size, Callable[..., Tensor]] = {}

    def __call__(self, inputs: Tensor) -> Tensor:
        if inputs.shape not in self._graphs:
            self._graphs[inputs.shape] = self._capture_graphs(inputs)
        return self._graphs[inputs.shape](inputs, *self._parameters.values())

    @torch.enable_grad()
    def _capture_graphs(self, inputs: Tensor) -> Any:
        def forward(batch: Tensor, *parameters: Tensor) -> Tensor:
            with FastNormalizationMode():
                named_parameters = dict(zip(self._parameters, parameters, strict=True))
                return torch.func.functional_call(self._backbone, named_parameters, batch)

        # Garbage collection of an earlier trial's graphs during a capture would invalidate the capture.
        gc.collect()
        # Aliases share the parameters' memory, but keep the capture stream out of their autograd history.
        aliases = [parameter.detach().requires_grad_() for parameter in self._parameters.values()]
        sample_inputs = inputs.clone(memory_format=self._memory_format)
        with torch.autocast("cuda", torch.bfloat16, torch.is_autocast_enabled("cuda"), cache_enabled=False):
            return torch.cuda.make_graphed_callables(forward, (sample_inputs, *aliases))


class FastNormalizationMode(TorchFunctionMode):
    """Replaces frozen batch norm and group norm, whose default implementations take half of a GPU step."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        options = kwargs or {}
        if function is functional.batch_norm and not options["training"]:
            return _FrozenBatchNorm.apply(*args, options["weight"], options["bias"], options["eps"])
        if function is functional.group_norm:
            inputs, group_count = args
            # Autocast would copy the inputs to float32, although the kernel accumulates in float32 anyway.
            with torch.autocast(inputs.device.type, enabled=False):
                weight, bias = options["weight"].to(inputs.dtype), options["bias"].to(inputs.dtype)
                return function(inputs, group_count, weight, bias, options["eps"])
        return function(*args, **options)


class _FrozenBatchNorm(torch.autograd.Function):
    """PyTorch's backward pass returns a channels-first gradient, which costs two transposes per layer."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, eps: float
    ) -> Any:
        ctx.save_for_backward(inputs, mean, variance, weight)
        ctx.eps = eps
        return torch.native_batch_norm(inputs, weight, bias, mean, variance, False, 0.0, eps)[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (gradient,), (inputs, mean, variance, weight), eps = gradients, ctx.saved_tensors, ctx.eps
        _, weight_gradient, bias_gradient = torch.ops.aten.native_batch_norm_backward(
            gradient, inputs, weight, mean, variance, mean, (variance + eps).rsqrt(), False, eps, [False, True, True]
        )
        # The layer is affine, so its input gradient is the same layer with zero mean and no bias.
        zero_mean = torch.zeros_like(mean)
        input_gradient = torch.native_batch_norm(gradient, weight, None, zero_mean, variance, False, 0.0, eps)[0]
        return input_gradient, None, None, weight_gradient, bias_gradient, None
