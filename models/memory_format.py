"""Lets a registered backbone that assumes contiguous tensors run with channels-last inputs and weights."""

import copy

import torch
from torch import Tensor, nn


@torch.no_grad()
def ensure_channels_last_support(backbone: nn.Module, input_shape: tuple[int, ...]) -> nn.Module:
    """Make the activations of `backbone` contiguous if it fails otherwise, as `x.view(len(x), -1)` does."""
    if len(input_shape) != 3:
        return backbone
    probe = copy.deepcopy(backbone).eval().to(memory_format=torch.channels_last)
    try:
        probe(torch.zeros(2, *input_shape).to(memory_format=torch.channels_last))
    except RuntimeError:
        backbone.register_forward_pre_hook(_make_input_contiguous)
        for layer in backbone.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                layer.register_forward_hook(_make_output_contiguous)
    return backbone


def _make_input_contiguous(module: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    # torch.export would omit `contiguous()`, because its example input is already contiguous.
    return inputs[0].clone(memory_format=torch.contiguous_format)


def _make_output_contiguous(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return output.contiguous()
