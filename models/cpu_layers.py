"""Faster CPU implementations of two of the CNN's layers."""

import math
from functools import cache

import torch
from torch import Tensor, nn

_TILE_SIZE = 7
_POINT_COUNT = _TILE_SIZE + 2
# The interpolation points besides infinity. They keep the relative error near 2e-5.
_FINITE_POINTS = (0.4, -0.4, 0.8, -0.8, 1.25, -1.25, 2.5, -2.5)
# The transforms are dense matrices, which cost more than they save on large feature maps.
_SUPPORTED_SIZES = range(12, 22)


class NarrowGroupNorm(nn.GroupNorm):
    """For groups of few channels, where PyTorch's CPU kernel for channels-last bfloat16 is ten times slower."""

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.dtype != torch.bfloat16 or inputs.device.type != "cpu":
            return super().forward(inputs)
        group_count, group_size = self.num_groups, inputs[0].numel() // self.num_groups

        def compute_group_means(values: Tensor) -> Tensor:
            # Only the first sum is rounded to bfloat16, and the float32 sums average out those errors.
            return (
                values.sum(dim=1).float().sum(dim=1).unflatten(1, (group_count, -1)).sum(dim=2, keepdim=True)
                / group_size
            )

        pixels = inputs.permute(0, 2, 3, 1)
        mean = compute_group_means(pixels)
        variance = (compute_group_means(pixels * pixels) - mean.square()).clamp(min=0)
        scale = self.weight.view(group_count, -1) * (variance + self.eps).rsqrt()
        shift = self.bias.view(group_count, -1) - mean * scale
        scale, shift = (value.view(len(inputs), 1, 1, -1).to(inputs.dtype) for value in (scale, shift))
        return torch.addcmul(shift, pixels, scale).permute(0, 3, 1, 2)


class WinogradConv(nn.Conv2d):
    """A 3×3 convolution with a quarter of the multiplications (Lavin and Gray, 2016), for small float32 images."""

    def __init__(self, input_channels: int, output_channels: int) -> None:
        super().__init__(input_channels, output_channels, 3, padding=1)

    def forward(self, inputs: Tensor) -> Tensor:
        count, channels, height, width = inputs.shape
        is_plain_float32 = inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not is_plain_float32 or torch.compiler.is_exporting() or height != width or width not in _SUPPORTED_SIZES:
            return super().forward(inputs)
        input_transform, kernel_transform, output_transform = _compute_transforms(width)
        row_count = len(input_transform)
        tile_count = row_count // _POINT_COUNT
        kernels = kernel_transform @ self.weight.permute(2, 3, 1, 0).reshape(9, -1)
        # With the two image axes first, transforming either one is a single matrix product.
        values = input_transform @ inputs.permute(2, 3, 0, 1).reshape(width, -1)
        values = torch.bmm(input_transform.expand(row_count, -1, -1), values.view(row_count, width, -1))
        values = (
            values.view(_POINT_COUNT, tile_count, _POINT_COUNT, -1)
            .transpose(1, 2)
            .reshape(_POINT_COUNT**2, -1, channels)
        )
        values = torch.bmm(values, kernels.view(_POINT_COUNT**2, channels, -1))
        values = (
            values.view(_POINT_COUNT, _POINT_COUNT, tile_count, -1).transpose(1, 2).reshape(row_count, row_count, -1)
        )
        values = output_transform @ torch.bmm(output_transform.expand(row_count, -1, -1), values).view(row_count, -1)
        outputs = values.view(width, width, count, -1).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
        return outputs.add_(self.get_parameter("bias")[:, None, None])


@cache
@torch.inference_mode(False)
def _compute_transforms(width: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the input transform (padding included), the kernel transform and the output transform."""

    def create_vandermonde(coefficient_count: int) -> Tensor:
        powers = torch.tensor(_FINITE_POINTS, dtype=torch.float64)[:, None] ** torch.arange(coefficient_count)
        return torch.cat([powers, torch.eye(coefficient_count)[-1:]])

    tile_count = math.ceil(width / _TILE_SIZE)
    input_transform = torch.zeros(_POINT_COUNT, tile_count, tile_count * _TILE_SIZE + 2)
    output_transform = torch.zeros(tile_count, _TILE_SIZE, _POINT_COUNT, tile_count)
    for tile in range(tile_count):
        input_transform[:, tile, tile * _TILE_SIZE : tile * _TILE_SIZE + _POINT_COUNT] = (
            create_vandermonde(_POINT_COUNT).inverse().T
        )
        output_transform[tile, :, :, tile] = create_vandermonde(_TILE_SIZE).T
    return (
        input_transform.flatten(0, 1)[:, 1 : width + 1].contiguous(),
        torch.kron(create_vandermonde(3), create_vandermonde(3)).float(),
        output_transform.view(tile_count * _TILE_SIZE, -1)[:width],
    )
