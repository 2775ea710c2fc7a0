"""The built-in backbones, `mlp` and `cnn`."""

import math

from torch import Tensor, nn

from dgtune.models.cpu_layers import NarrowGroupNorm, WinogradConv

FEATURE_WIDTH = 128


def create_mlp(
    input_width: int,
    output_width: int = FEATURE_WIDTH,
    width: int = FEATURE_WIDTH,
    depth: int = 3,
    dropout: float = 0.0,
) -> nn.Sequential:
    layers: list[nn.Module] = []
    for layer_input_width in [input_width] + [width] * (depth - 2):
        layers += [nn.Linear(layer_input_width, width), *([nn.Dropout(dropout)] if dropout else []), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(width, output_width))


class FlattenPixels(nn.Module):
    """Flattens in channels-last order, which avoids a copy."""

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs.permute(0, 2, 3, 1).flatten(1) if inputs.ndim == 4 else inputs


class GlobalAveragePool(nn.Module):
    def forward(self, feature_maps: Tensor) -> Tensor:
        if feature_maps.is_cuda:
            return feature_maps.mean(dim=(2, 3))
        # Reducing over these axes gives a channels-last gradient, which avoids a copy in the previous layer.
        return feature_maps.permute(0, 2, 3, 1).mean(dim=(1, 2))


def create_cnn(channel_count: int) -> nn.Sequential:
    """Create DomainBed's four-layer network for the digit datasets."""
    layers: list[nn.Module] = []
    for convolution, normalization in (
        (nn.Conv2d(channel_count, 64, 3, padding=1), NarrowGroupNorm(8, 64)),
        (nn.Conv2d(64, FEATURE_WIDTH, 3, stride=2, padding=1), nn.GroupNorm(8, FEATURE_WIDTH)),
        (WinogradConv(FEATURE_WIDTH, FEATURE_WIDTH), nn.GroupNorm(8, FEATURE_WIDTH)),
        (WinogradConv(FEATURE_WIDTH, FEATURE_WIDTH), nn.GroupNorm(8, FEATURE_WIDTH)),
    ):
        layers += [convolution, nn.ReLU(inplace=True), normalization]
    return nn.Sequential(*layers, GlobalAveragePool())


def create_built_in_backbone(name: str, input_shape: tuple[int, ...]) -> nn.Module:
    if name == "cnn":
        return create_cnn(input_shape[0])
    return nn.Sequential(FlattenPixels(), create_mlp(math.prod(input_shape)))
